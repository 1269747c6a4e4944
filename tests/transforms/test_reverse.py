"""Forward and reverse mode on graphs, against finite differences of the plain interpreter."""

import numpy as np
import pytest

from graphs import CASES, evaluate, floats, random_inputs
from loopwise._ir.ops.structured import Loop, Reversal
from loopwise._transforms import optimise
from loopwise._transforms.derivatives import build, pullback_program, tangent_program
from loopwise._transforms.jvp import inline

STRATEGIES = {
    "auto": Reversal(),
    "forward": Reversal("forward"),
    "bounded": Reversal("bounded", most_steps=200),
    "checkpointed": Reversal("checkpointed"),
    "few checkpoints": Reversal("checkpointed", checkpoints=4),
}


def stamped(region, reversal):
    copy = build([param.type for param in region.params], lambda *values: inline(region, values))
    for node in copy.walk():
        if isinstance(node, Loop):
            node.reversal = reversal
    return copy


def float_positions(values):
    return [n for n, value in enumerate(values) if value.type.dtype.kind == "f"]


def assert_derivatives_are_right(region, rng):
    """Along a random direction, with random weights. Returns the pullback."""
    inputs, results = float_positions(region.params), float_positions(region.results)
    at = random_inputs(region, rng)
    along = {n: rng.normal(size=at[n].shape) for n in inputs}
    weights = [rng.normal(size=region.results[n].type.shape) for n in results]

    def weighted(outputs):
        return sum(np.sum(weight * x) for weight, x in zip(weights, outputs, strict=True))

    def moved(step):
        outputs = evaluate(
            region, [x + step * along[n] if n in along else x for n, x in enumerate(at)]
        )
        return weighted([outputs[n] for n in results])

    slope = weighted(evaluate(tangent_program(region, inputs, results), [*at, *along.values()]))
    np.testing.assert_allclose(slope, (moved(1e-7) - moved(-1e-7)) / 2e-7, rtol=2e-5, atol=1e-6)
    pullback = pullback_program(region, inputs, results)
    gradients = evaluate(optimise(pullback), [*at, *weights])
    pairs = zip(gradients, along.values(), strict=True)
    np.testing.assert_allclose(sum(np.sum(g * v) for g, v in pairs), slope, rtol=1e-10, atol=1e-12)
    return pullback


def has_loop(name):
    return any(isinstance(node, Loop) for node in CASES[name].walk())


@pytest.mark.parametrize(
    ("name", "strategy"),
    [
        (name, strategy)
        for name in CASES
        for strategy in (STRATEGIES if has_loop(name) else ["bounded"])
        if strategy != "forward" or name.endswith(", 3")
    ],
)
def test_first_derivatives(name, strategy):
    region = stamped(CASES[name], STRATEGIES[strategy])
    assert_derivatives_are_right(region, np.random.default_rng(1))


@pytest.mark.parametrize("strategy", ["bounded", "few checkpoints"])
@pytest.mark.parametrize("name", [name for name in CASES if name.endswith(", 3")])
def test_second_and_third_derivatives(name, strategy):
    region, rng = stamped(CASES[name], STRATEGIES[strategy]), np.random.default_rng(2)
    for _ in range(3):
        region = assert_derivatives_are_right(region, rng)


def test_the_tape_of_a_buffer_holds_only_what_was_read():
    pullback = optimise(pullback_program(CASES["recurrence, 150"], [0], [0]))
    types = {output.type for node in pullback.walk() for output in node.outputs}
    assert max(types, key=lambda type: type.bytes) == floats(150)
