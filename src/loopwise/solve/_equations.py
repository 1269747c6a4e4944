"""What the solvers share: the dtype that they work in, and the derivatives of a solution."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import loopwise as lw
from loopwise import xp
from loopwise.solve._arguments import is_plainly_false

Number = Any  # a float32 or a float64, traced or not, or a vector of them
Equation = Callable[[Number], Number]
Found = tuple[Number, Any, Any]  # the solution, whether it converged, and the steps taken


def working_dtype(f: Any, args: tuple[Any, ...], *starts: Number) -> Any:
    """That of the starts and the float arguments, or of the values of `f` if it is wider."""
    given = [*starts, *_floats_in(args)]
    dtype = xp.result_type(*given, 1.0)
    # Python's numbers leave the choice to what `f` closes over.
    is_open = dtype != xp.result_type(*given, xp.float32)
    x = float(starts[0]) if is_open and not np.ndim(starts[0]) else xp.astype(starts[0], dtype)
    return xp.result_type(x, _value(f, x, args))


def _floats_in(tree: Any) -> list[Number]:
    if isinstance(tree, dict):
        tree = list(tree.values())
    elif dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        tree = [getattr(tree, field.name) for field in dataclasses.fields(tree)]
    if isinstance(tree, list | tuple):
        return [leaf for branch in tree for leaf in _floats_in(branch)]
    return [tree] if isinstance(tree, float | np.floating) else []


def equation(f: Any, args: tuple[Any, ...], dtype: Any) -> Equation:
    return lambda x: xp.astype(_value(f, x, args), dtype)


def _value(f: Any, x: Number, args: tuple[Any, ...]) -> Number:
    value = f(x.copy() if np.ndim(x) else x, *args)
    if isinstance(value, list | tuple):
        value = xp.asarray(value)
    if value is None or isinstance(value, bool | np.bool):
        raise TypeError(f"f must return a number, not {'None' if value is None else 'a bool'}")
    if np.shape(value) != np.shape(x):
        remedy = "" if np.ndim(x) else "; pass an array that differs by element in args"
        raise TypeError(
            f"f returns the shape {np.shape(value)} where x has the shape {np.shape(x)}{remedy}"
        )
    return value


def solution(residual: Equation, found: Found) -> Found:
    """Swap the derivatives of the search for those of the root of `residual`."""
    x, converged, steps = found
    if is_plainly_false(converged):  # the `python` backend would have to trace `f` to fail
        return x * math.nan, converged, steps
    x = _root(residual, converged, x=lw.stop_gradient(x))
    # The second derivative of a linear equation's root would still be 0, but not that of 1 / x.
    return (x if converged else 1 / x), converged, steps


@lw.elementwise(on_error="nan")
def _root(residual: Equation, converged: Any, *, x: Number) -> Number:
    """A failure makes every derivative NaN, where a mere NaN value would leave some of them 0."""
    if not converged:
        raise ArithmeticError

    def shifted(x: Number, _: Number) -> Number:
        """Zero where the search ended, so that `debug` accepts any tolerance."""
        value = residual(x)
        return value - lw.stop_gradient(value)

    return lw.implicit(shifted)(lambda x: x)(x)
