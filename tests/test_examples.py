"""The examples of array programs, at small sizes. Each exits if its own check fails."""

import pytest

from examples import conjugate_gradients, dormand_prince, kalman, plasticity, scan


@pytest.mark.parametrize(
    ("example", "size", "saying"),
    [
        (plasticity, 500, "tangent (3, 3, 3, 3)"),
        (dormand_prince, 150, "150 trajectories"),
        (kalman, 20, "20 tracks"),
        (scan, 70, "the gradient of its energy"),
        (conjugate_gradients, 150, "a gradient through the solve"),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_example(example, size, saying, capsys):
    example.main(size)
    assert saying in capsys.readouterr().out
