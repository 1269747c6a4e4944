"""What is checked on which backend, and on how many programs."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from generated import bounded, calculus, comparison, selection
from generated.cases import random_case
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


CHECKS = {
    "values": Check(random_case, _exact_values, 28),
    "derivatives": _derivatives("numpy", "native", order=1, programs=8),
    "second_derivatives": _derivatives("numpy", "native", order=2, programs=3),
    "torch_values": Check(random_case, lambda number: {"torch": _check_on_torch}, 10, "torch"),
    "torch_derivatives": _derivatives("torch", order=1, programs=4),
    "jax_values": Check(selection.case_for_xla, lambda number: {"jax": _check_on_jax}, 5, "jax"),
    "jax_derivatives": _derivatives("jax", order=1, programs=2),
}
