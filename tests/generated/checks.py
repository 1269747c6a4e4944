"""What is checked on which backend, and on how many programs."""

import functools
import itertools
from collections.abc import Callable
from random import Random
from typing import NamedTuple

import support
from generated import (
    array_checks,
    bounded,
    calculus,
    comparison,
    onnx_checks,
    selection,
    strategy_checks,
)
from generated.array_programs import array_case
from generated.cases import random_case, smooth_case
from generated.comparison import Setup


class Check(NamedTuple):
    draw: Callable  # from a number to a case
    steps: Callable  # from that number to the functions that take the case, by name
    programs: int  # in a normal run, and in each round of fuzzing
    library: str = "numpy"


def _exact_values(number):
    setups = comparison.setups(number)
    return {str(setup): functools.partial(_check_exact, setup) for setup in setups}


def _check_exact(setup, case):
    comparison.check(case, setup, comparison.expected_outcomes(case, setup.rules))


def _check_on_torch(case):
    if "sqrt" in case.program.source:  # still bit for bit, in all that no root has touched
        bounded.check_values(case, "torch")
    else:
        for method in ("attempt", "call"):
            _check_exact(Setup("torch", method), case)


def _check_on_jax(case):
    bounded.check_values(case, "jax")


def _derivatives(*backends, order, programs):
    draw = functools.partial(selection.case_for_derivatives, backend=backends[0], order=order)
    steps = {
        f"{backend} (order {order})": functools.partial(
            calculus.check_derivatives, backend=backend, order=order
        )
        for backend in backends
    }
    return Check(draw, lambda number: steps, programs, library=backends[0])


def _in_turn(choices, number):
    """Compiling is the cost, so each program gets one of these."""
    return Random(number).choice(list(choices))


def _array_values(*backends, programs):
    def steps(number):
        forms = "blockwise", _in_turn(["jit", "vmap"], number)
        return {
            f"{backend} ({form})": functools.partial(
                array_checks.check_values, backend=backend, form=form
            )
            for backend in backends
            for form in forms
        }

    draw = functools.partial(selection.array_case_for, backend=backends[0])
    return Check(draw, steps, programs, library=backends[0])


def _array_derivatives(*backends, order, programs):
    def steps(number):
        route, backend = _in_turn(itertools.product(array_checks.ROUTES, backends), number)
        kinds = (
            "auto",
            _in_turn([each for each in array_checks.GRADIENTS if each != "auto"], number),
        )
        gradients = functools.partial(
            array_checks.check_gradients, backend=backend, route=route, order=order, kinds=kinds
        )
        found = {f"{backend} ({route}, order {order}, {kinds[1]})": gradients}
        if order == 1:
            tangents = functools.partial(array_checks.check_tangents, backend=backend)
            found[f"{backend} (jvp)"] = tangents
        return found

    draw = functools.partial(selection.array_case_for, backend=backends[0])
    return Check(draw, steps, programs, library=backends[0])


def _strategies(draw, check, variants, programs):
    def steps(number):
        targets = [None, None, *support.RUNNABLE_TARGETS[:1]]
        variant, target = _in_turn(itertools.product(variants, targets), number)
        name = f"every strategy ({variant}, for {target.cpu if target else 'this machine'})"
        return {name: functools.partial(strategy_checks.run, check, variant, target)}

    return Check(draw, steps, programs)


def _exported(draw, check, programs, **variants):
    def steps(number):
        choices = _in_turn(itertools.product(*variants.values()), number)
        chosen = dict(zip(variants, choices, strict=True))
        return {
            f"ONNX {runtime} {chosen}": functools.partial(check, runtime=runtime, **chosen)
            for runtime in onnx_checks.RUNTIMES
        }

    return Check(draw, steps, programs, library="onnxruntime")


CHECKS = {
    "values": Check(random_case, _exact_values, 9),
    "derivatives": _derivatives("numpy", "native", order=1, programs=3),
    "second_derivatives": _derivatives("numpy", "native", order=2, programs=3),
    "torch_values": Check(random_case, lambda number: {"torch": _check_on_torch}, 10, "torch"),
    "torch_derivatives": _derivatives("torch", order=1, programs=4),
    "jax_values": Check(selection.case_for_xla, lambda number: {"jax": _check_on_jax}, 5, "jax"),
    "jax_derivatives": _derivatives("jax", order=1, programs=2),
    "array_values": _array_values("numpy", "native", "python", programs=5),
    "array_derivatives": _array_derivatives("numpy", "native", order=1, programs=4),
    "array_second_derivatives": _array_derivatives("numpy", "native", order=2, programs=2),
    "torch_array_values": _array_values("torch", programs=3),
    "torch_array_derivatives": _array_derivatives("torch", order=1, programs=1),
    "jax_array_values": _array_values("jax", programs=1),
    "jax_array_derivatives": _array_derivatives("jax", order=1, programs=1),
    "strategy_values": _strategies(
        functools.partial(random_case, is_uneven=True),
        strategy_checks.values,
        strategy_checks.SECOND_CALLS,
        programs=6,
    ),
    "strategy_derivatives": _strategies(
        functools.partial(smooth_case, is_uneven=True),
        strategy_checks.derivatives,
        strategy_checks.DERIVATIVES,
        programs=2,
    ),
    "strategy_array_values": _strategies(
        array_case, strategy_checks.array_values, ["call", "attempt"], programs=3
    ),
    "strategy_array_derivatives": _strategies(
        array_case, strategy_checks.array_derivatives, strategy_checks.ARRAY_DERIVATIVES, programs=2
    ),
    "onnx_values": _exported(random_case, onnx_checks.values, programs=2),
    "onnx_derivatives": _exported(smooth_case, onnx_checks.derivatives, programs=1),
    "onnx_array_values": _exported(
        array_case, onnx_checks.array_values, programs=2, form=["blockwise", "vmap"]
    ),
    "onnx_array_derivatives": _exported(
        array_case,
        onnx_checks.array_derivatives,
        programs=1,
        route=["grad", "vmap"],
        kind=array_checks.GRADIENTS,
    ),
}
