"""Linear systems, inverses and powers."""

import operator
from typing import Any

import numpy as np

from loopwise._api.rules.custom import custom_jvp
from loopwise._library.elimination import invert_small, solve_in_loops, solve_small
from loopwise._library.toolkit import factorised, linear, on_cores
from loopwise._trace.creation import eye
from loopwise._trace.matrices import as_floats, is_small, square_size
from loopwise._trace.values import operand, shape_of


def solve(x1: Any, x2: Any, /) -> Any:
    a, b = as_floats(x1, x2)
    size, rank = square_size("solve", a), min(len(shape_of(b)), 2)
    if not rank or b.shape[-rank] != size:
        raise ValueError(
            f"solve needs a vector of {size} entries, or matrices of {size} rows, beside the shape "
            f"{a.shape}, but has the shape {shape_of(b)}"
        )
    if a.ndim == 2 and b.ndim > 2 and b.size and not is_small(a):  # one factorisation serves all
        wide = np.moveaxis(b, -2, 0)
        return np.moveaxis(_solve(a, wide.reshape(size, -1)).reshape(wide.shape), 0, -2)
    return on_cores(_solve, (2, rank), a, b)


def _solve(a: Any, b: Any) -> Any:
    if not b.size:
        return b.copy()
    if is_small(a):
        return solve_small(a, b)
    return _solution(a, b) if b.ndim == 2 else _solution(a, b[:, None])[:, 0]


def _eliminated(a: Any, b: Any) -> Any:
    return factorised("solve", solve_in_loops, a, b)[0]


_solution = linear(_eliminated)


@_solution.defjvp
def _solution_change(primals: Any, tangents: Any) -> Any:
    (a, b), (da, db) = primals, tangents
    x = _solution(a, b)
    return x, _solution(a, db - da @ x)


@_solution.deftranspose
def _solution_transposed(a: Any, weights: Any) -> Any:
    return _solution(a.T, weights)


def inv(x: Any, /) -> Any:
    (a,) = as_floats(x)
    return on_cores(inverse_of, (2,), a) if square_size("inv", a) else a


def inverse_of(a: Any) -> Any:
    """Of one float matrix that is not empty."""
    return invert_small(a) if is_small(a) else _inverse(a)


@custom_jvp
def _inverse(a: Any) -> Any:
    return _eliminated(a, eye(len(a), dtype=a.dtype))


@_inverse.defjvp
def _inverse_change(primals: Any, tangents: Any) -> Any:
    inverse = _inverse(*primals)
    return inverse, -(inverse @ tangents[0] @ inverse)


def matrix_power(x: Any, n: Any, /) -> Any:
    size, n = square_size("matrix_power", a := operand(x)), operator.index(n)
    if n == 0:
        return np.broadcast_to(eye(size, dtype=a.dtype), a.shape).copy()
    power = base = inv(a) if n < 0 else a
    for digit in list(bin(abs(n))[3:]):
        power = power @ power @ base if digit == "1" else power @ power
    return power
