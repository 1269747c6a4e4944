"""The array programs that are measured. loopwise runs the examples as they stand."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from benchmarks.contenders import RIVALS
from examples import conjugate_gradients, plasticity

DURATION, STEP_TOLERANCE = 10.0, 1e-6
RESIDUAL_TOLERANCE = 1e-10


@dataclass(frozen=True)
class ArrayWorkload:
    name: str
    program: str  # the function's name in each contender's module
    draw: Callable[[np.random.Generator, int], tuple[np.ndarray, ...]]
    size: int
    unit: str  # what `size` counts
    # How many times as fast loopwise should be as the best of each group of peers.
    targets: dict[tuple[str, ...], float]
    tolerance: float = 1e-11

    @property
    def peers(self):
        return [peer for group in self.targets for peer in group]

    def inputs(self, size=None):
        return self.draw(np.random.default_rng(0), size or self.size)

    def check(self, actual, expected, source):
        check_close(actual, expected, self.tolerance, f"{source} disagrees on {self.name}")


def check_close(actual, expected, tolerance, message):
    """Errors count against each result's largest entry, since single entries can cancel."""
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(
            np.asarray(got),
            np.asarray(wanted),
            rtol=0,
            atol=tolerance * np.abs(wanted).max(),
            equal_nan=False,
            strict=True,
            err_msg=message,
        )


def _oscillators(rng, size):
    return np.array([2.0, 0.0]), rng.uniform(0.1, 10, size)


def _many_series(rng, size):
    return (rng.normal(size=(round(size**0.5),) * 2),)


def _one_series(rng, size):
    return (rng.normal(size=(1, size)),)


ARRAY_WORKLOADS = {
    workload.name: workload
    for workload in [
        ArrayWorkload(
            "plasticity",
            "stress",
            plasticity.random_points,
            100_000,
            "point",
            {("JAX",): 3, ("numba",): 1.3},
            tolerance=1e-9,  # rounding can save or cost Newton's last step
        ),
        ArrayWorkload(
            "plasticity-tangent",
            "stress_with_tangent",
            plasticity.random_points,
            100_000,
            "point",
            {("JAX",): 4},
            tolerance=1e-9,
        ),
        ArrayWorkload(
            "dormand-prince",
            "van_der_pol",
            _oscillators,
            10_000,
            "trajectory",
            {("JAX",): 3, ("numba",): 2.5},
            tolerance=1e-8,  # each step's size comes from a difference that cancels
        ),
        ArrayWorkload("scan", "scan", _many_series, 1_000_000, "step", {RIVALS: 2}),
        ArrayWorkload("scan-long", "scan", _one_series, 1_000_000, "step", {RIVALS: 0.95}),
        ArrayWorkload(
            "conjugate-gradients",
            "solve",
            conjugate_gradients.random_system,
            2000,
            "unknown",
            {("NumPy",): 1 / 1.2},
            tolerance=1e-9,
        ),
    ]
}
