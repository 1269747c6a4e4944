"""Arithmetic, logic, comparisons and the elementary functions, as formulas for scalars."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from loopwise import xp
from loopwise._neural.activations import known
from loopwise._neural.toolkit import quotient, whole_power
from loopwise._trace.elementwise import on_entries
from loopwise.onnx._operators.casts import converted
from loopwise.onnx._operators.table import chosen, implements

Formula = Callable[..., Any]


def entrywise(*ops: str) -> Callable[[Formula], Formula]:
    """Enter a formula for scalars, whose attributes are keyword-only."""

    def enter(formula: Formula) -> Formula:
        @implements(*ops)
        @functools.wraps(formula)
        def entry(*inputs: Any, **attributes: Any) -> Any:
            with np.errstate(all="ignore"):  # constants are NumPy's scalars
                return on_entries(functools.partial(formula, **attributes))(*inputs)

        return formula

    return enter


def _enter_as(op: str, function: Formula) -> None:
    entrywise(op)(lambda *inputs: function(*inputs))


_NAMED_ALIKE = """Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Equal Exp Expm1 Floor
Greater IsNaN Less Log Log1p Reciprocal Round Sign Sin Sinh Sqrt Tan Tanh Where"""
_FORMULAS: dict[str, Formula] = {
    **{op: getattr(xp, op.lower()) for op in _NAMED_ALIKE.split()},
    "Sub": xp.subtract,
    "Mul": xp.multiply,
    "Neg": xp.negative,
    "Erf": lambda x: converted(xp.erf(x), x.dtype),
    "Sum": lambda *terms: functools.reduce(xp.add, terms),
    "Mean": lambda *terms: functools.reduce(xp.add, terms) / len(terms),
    "Max": lambda *terms: functools.reduce(xp.maximum, terms),
    "Min": lambda *terms: functools.reduce(xp.minimum, terms),
    "GreaterOrEqual": xp.greater_equal,
    "LessOrEqual": xp.less_equal,
    "And": xp.logical_and,
    "Or": xp.logical_or,
    "Xor": xp.logical_xor,
    "Not": xp.logical_not,
    "BitwiseAnd": xp.bitwise_and,
    "BitwiseOr": xp.bitwise_or,
    "BitwiseXor": xp.bitwise_xor,
    "BitwiseNot": xp.bitwise_invert,
}
for _op, _function in _FORMULAS.items():
    _enter_as(_op, _function)


@entrywise("Div")
def _divide(a: Any, b: Any) -> Any:
    return quotient(a, b)


@entrywise("Mod")
def _modulo(a: Any, b: Any, *, fmod: int) -> Any:
    return chosen("fmod", fmod, {0: xp.remainder, 1: xp.fmod})(a, b)


@entrywise("Pow")
def _power(x: Any, n: Any) -> Any:
    """The result has the dtype of the base, but the exponent loses no digit on the way."""
    if "f" not in (x.dtype.kind, n.dtype.kind):
        if n.dtype == xp.uint64:  # powers that wrap have a period that divides 2**62
            n = xp.where(n < 2**63, n, n % 2**62 + 2**62)
        return converted(whole_power(converted(x, xp.int64), converted(n, xp.int64)), x.dtype)
    fits = x.dtype.kind == "f" and known(n) is not None and converted(n, x.dtype) == n
    dtype = x.dtype if fits else xp.result_type(x.dtype, n.dtype)
    return converted(xp.pow(converted(x, dtype), converted(n, dtype)), x.dtype)


@entrywise("Clip")
def _clip(x: Any, low: Any = None, high: Any = None) -> Any:
    return xp.clip(x, low, high)


@entrywise("IsInf")
def _is_infinite(x: Any, *, detect_negative: int, detect_positive: int) -> Any:
    return xp.isinf(x) & xp.where(x < 0, np.bool(detect_negative), np.bool(detect_positive))


@entrywise("BitShift")
def _shift(x: Any, count: Any, *, direction: str) -> Any:
    shift = chosen(
        "direction", direction, {"LEFT": xp.bitwise_left_shift, "RIGHT": xp.bitwise_right_shift}
    )
    return shift(x, xp.where(count < 0, 8 * x.dtype.itemsize, count))
