"""Tests, choices and functions that act on each entry."""

import math
from typing import Any

import numpy as np

from loopwise._trace.builder import check
from loopwise._trace.conversions import float_dtype_for
from loopwise._trace.numpy_only.toolkit import is_float, nx
from loopwise._trace.scalars import value_of
from loopwise._trace.values import kind_of_any, operand


def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b, rtol, atol = map(operand, (a, b, rtol, atol))
    b = b if is_float(b) else b * 1.0
    is_near = nx.less_equal(abs(a - b), atol + rtol * abs(b)) & nx.isfinite(b) | nx.equal(a, b)
    return is_near | (nx.isnan(a) & nx.isnan(b)) if equal_nan else is_near


def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return nx.all(isclose(a, b, rtol, atol, equal_nan)).item()


def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    a, b = nx.asarray(a1), nx.asarray(a2)
    if a.shape != b.shape:
        return False
    return nx.all((a == b) | (nx.isnan(a) & nx.isnan(b)) if equal_nan else a == b).item()


def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    conditions, choices = ([operand(x) for x in each] for each in (condlist, choicelist))
    if len(conditions) != len(choices) or not conditions:
        raise ValueError("select needs some conditions, and as many choices")
    if not all(kind_of_any(condition).is_bool for condition in conditions):
        raise TypeError("the conditions of select must be bools")
    dtype = nx.result_type(*choices, operand(default))
    result = nx.asarray(default, dtype)
    for condition, choice in reversed(list(zip(conditions, choices, strict=True))):
        result = nx.where(condition, nx.asarray(choice, dtype), result)
    return result


def choose(a: Any, choices: Any, *, mode: str = "raise") -> Any:
    a, choices = nx.asarray(a), list(choices)
    if is_float(a):
        raise TypeError("choose needs integers to choose with")
    a, last = nx.astype(a, np.int64), len(choices) - 1
    if mode == "raise":
        is_inside = nx.all((a >= 0) & (a <= last))
        check(value_of(is_inside), lambda: ValueError(f"a choice is not between 0 and {last}"))
    else:
        a = brought_in_range(a, len(choices), mode)
    return select([a == n for n in range(len(choices))], choices, choices[0])


def brought_in_range(indices: Any, size: int, mode: str) -> Any:
    if mode not in ("wrap", "clip"):
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip'; got {mode!r}")
    return nx.remainder(indices, size or 1) if mode == "wrap" else nx.clip(indices, 0, size - 1)


def _floats(*operands: Any) -> list[Any]:
    """In the dtype in which a ufunc that only takes floats computes."""
    given = [operand(x) for x in operands]
    dtype = nx.result_type(*given)
    if dtype.kind != "f":
        kinds = map(kind_of_any, given)
        dtype = np.result_type(*(float_dtype_for(dtype if k.weak else k.dtype) for k in kinds))
    return [nx.astype(x, dtype) for x in given]


def heaviside(x1: Any, x2: Any, /) -> Any:
    x, at_zero = _floats(x1, x2)
    return nx.where(x == 0, at_zero, nx.where(x > 0, 1, nx.where(x < 0, 0, x)))


def float_power(x1: Any, x2: Any, /) -> Any:
    return nx.power(nx.float64(x1), nx.float64(x2))


def logaddexp2(x1: Any, x2: Any, /) -> Any:
    a, b = _floats(x1, x2)
    # With `maximum` and `abs`, a tie would lose its second derivative.
    high, low = nx.where(a >= b, a, b), nx.where(a >= b, b, a)
    gap = nx.where((a == b) & nx.isinf(a), 0, nx.subtract(low, high))
    return high + nx.log1p(nx.exp2(gap)) / math.log(2)


def fix(x: Any) -> Any:
    return nx.trunc(x)


def isposinf(x: Any) -> Any:
    return nx.equal(x, math.inf)


def isneginf(x: Any) -> Any:
    return nx.equal(x, -math.inf)


def isreal(x: Any) -> Any:
    return nx.ones_like(x, bool)


def iscomplex(x: Any) -> Any:
    return nx.zeros_like(x, bool)


def isrealobj(x: Any) -> bool:
    operand(x)  # which refuses anything else
    return True


def iscomplexobj(x: Any) -> bool:
    return not isrealobj(x)
