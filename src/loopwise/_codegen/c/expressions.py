"""The C++ expression for each primitive that has one.

An expression has exactly its value's type, so that overloads and templates pick the right one.
Only an integer literal may not, and that is given its type wherever nothing else would.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from loopwise._codegen.c.spelling import number, value_type
from loopwise._ir.graph import Constant, Node, Value
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply, Primitive
from loopwise._ir.types import BOOL, FLOATS, DType

# How tightly an expression holds together. Compilers want brackets around any of the `BITWISE`.
CHOICE, BITWISE, OR, AND, COMPARISON, SUM, PRODUCT, PREFIX, ATOM = range(9)


class Expression(NamedTuple):
    text: str
    binding: int = ATOM
    reads: frozenset[str] = frozenset()  # the variables and memories, of those that can change
    cast: str = ""  # the type that a literal should have, if it may not
    opposite: "Expression | None" = None  # what it puts a `-` or a `!` before

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"

    @property
    def typed(self) -> "Expression":
        return Expression(f"{self.cast}{{{self.text}}}") if self.cast else self


Form = Callable[..., Expression]  # (node, *operands)


def literal(constant: Constant) -> Expression:
    value, dtype = constant.value, constant.type.dtype
    if dtype in FLOATS and value != value and abs(value).tobytes() != dtype.type("nan").tobytes():
        bits = literal(Constant(value.view(f"u{dtype.itemsize}"), np.dtype(f"u{dtype.itemsize}")))
        return call(f"loopwise::bit_cast<{value_type(dtype)}>", bits)
    text = number(value)
    if dtype in FLOATS and value < 0:
        return prefix("-", literal(Constant(-value, dtype)))
    is_exact = dtype in FLOATS or dtype == BOOL or "::" in text
    binding = PREFIX if text.startswith("-") else ATOM
    return Expression(text, binding, cast="" if is_exact else value_type(dtype))


def combined(text: str, binding: int, operands: Sequence[Expression]) -> Expression:
    return Expression(text, binding, frozenset().union(*(x.reads for x in operands)))


def call(name: str, *operands: Expression) -> Expression:
    texts = [x.text if n else x.typed.text for n, x in enumerate(operands)]
    return combined(f"{name}({', '.join(texts)})", ATOM, operands)


def infix(a: Expression, symbol: str, b: Expression, binding: int) -> Expression:
    left, right = {
        BITWISE: (PREFIX, PREFIX),
        OR: (OR if a.binding == OR else COMPARISON, COMPARISON),
        AND: (AND, AND),
        COMPARISON: (SUM, SUM),
    }.get(binding, (binding, binding + 1))
    a = a.typed if b.cast else a
    return combined(f"{a.within(left)} {symbol} {b.within(right)}", binding, (a, b))


def prefix(symbol: str, x: Expression) -> Expression:
    if symbol == "~":
        return combined(symbol + x.typed.within(ATOM), PREFIX, [x])
    return x.opposite or Expression(symbol + x.within(ATOM), PREFIX, x.reads, opposite=x)


def converted(x: Expression, dtype: DType) -> Expression:
    return combined(f"static_cast<{value_type(dtype)}>({x.text})", ATOM, [x])


def from_memory(x: Expression, dtype: DType) -> Expression:
    return infix(x, "!=", Expression("0"), COMPARISON) if dtype == BOOL else x


def _dtype(node: Apply) -> DType:
    return node.inputs[0].type.dtype


def _unpromoted(node: Apply, x: Expression) -> Expression:
    """C++ computes with narrow integers as `int`."""
    return converted(x, _dtype(node)) if _dtype(node).itemsize < 4 else x


def _function(name: str) -> Form:
    return lambda node, *operands: call(name, *operands)


OPERATORS = {op.add: ("+", SUM), op.subtract: ("-", SUM), op.multiply: ("*", PRODUCT)}


def plain_arithmetic(node: Apply, a: Expression, b: Expression) -> Expression:
    """For signed integers, only where the result is known to fit."""
    symbol, binding = OPERATORS[node.primitive]
    if _dtype(node) in FLOATS:  # derivatives subtract by way of a factor of -1
        if symbol == "*" and node.inputs[1] == Constant(-1, _dtype(node)):
            return prefix("-", a)
        if symbol == "+" and b.opposite:
            symbol, b = "-", b.opposite
    return _unpromoted(node, infix(a, symbol, b, binding))


def _arithmetic(node: Apply, a: Expression, b: Expression) -> Expression:
    if _dtype(node).kind != "i" and _dtype(node).itemsize >= 4:
        return plain_arithmetic(node, a, b)
    return call(f"loopwise::{node.primitive.name}", a, b)


def _negative(node: Apply, x: Expression) -> Expression:
    return prefix("-", x) if _dtype(node) in FLOATS else call("loopwise::negative", x)


def _absolute(node: Apply, x: Expression) -> Expression:
    kind = _dtype(node).kind
    return x if kind == "u" else call("std::abs" if kind == "f" else "loopwise::absolute", x)


def _bitwise(symbol: str, on_bools: str, binding: int) -> Form:
    def form(node: Apply, a: Expression, b: Expression) -> Expression:
        if _dtype(node) == BOOL:
            return infix(a, on_bools, b, binding)
        return _unpromoted(node, infix(a, symbol, b, BITWISE))

    return form


def _invert(node: Apply, x: Expression) -> Expression:
    return prefix("!", x) if _dtype(node) == BOOL else _unpromoted(node, prefix("~", x))


def _shift(node: Apply, x: Expression, count: Expression) -> Expression:
    dtype, by, is_left = _dtype(node), node.inputs[1], node.primitive is op.bitwise_left_shift
    is_in_range = isinstance(by, Constant) and 0 <= by.value < 8 * dtype.itemsize
    if is_in_range and dtype.itemsize >= 4 and not (is_left and dtype.kind == "i"):
        return infix(x, "<<" if is_left else ">>", count, BITWISE)
    return call("loopwise::shift_left" if is_left else "loopwise::shift_right", x, count)


def _comparison(symbol: str, mirrored: str) -> Form:
    def form(node: Apply, a: Expression, b: Expression) -> Expression:
        if symbol == "!=" and node.inputs[0] is node.inputs[1] and _dtype(node) in FLOATS:
            return call("std::isnan", a)
        if isinstance(node.inputs[0], Constant):
            return infix(b, mirrored, a, COMPARISON)
        return infix(a, symbol, b, COMPARISON)

    return form


def _select(node: Apply, condition: Expression, a: Expression, b: Expression) -> Expression:
    if node.outputs[0].type.dtype.itemsize < 4:
        a, b = a.typed, b.typed
    elif b.cast:
        a = a.typed
    text = f"{condition.within(OR)} ? {a.within(OR)} : {b.within(OR)}"
    return combined(text, CHOICE, (condition, a, b))


def _cast(node: Apply, x: Expression) -> Expression:
    source, target = _dtype(node), node.params["dtype"]
    if source == target:
        return x
    if target == BOOL:
        return infix(x, "!=", literal(Constant(0, source)), COMPARISON)
    if source.kind == "f" and target.kind != "f":
        return call(f"loopwise::to_integer<{value_type(target)}>", x)
    return converted(x, target)


def _bitcast(node: Apply, x: Expression) -> Expression:
    return call(f"loopwise::bit_cast<{value_type(node.params['dtype'])}>", x)


# `std::lgamma` is missing because it writes a global variable, which threads would race for.
_IN_CMATH = (
    *(op.fma, op.sqrt, op.floor, op.ceil, op.trunc, op.rint, op.copysign, op.nextafter, op.fmod),
    *(op.exp, op.exp2, op.expm1, op.log, op.log2, op.log10, op.log1p, op.power, op.cbrt, op.hypot),
    *(op.sin, op.cos, op.tan, op.asin, op.acos, op.atan, op.atan2),
    *(op.sinh, op.cosh, op.tanh, op.asinh, op.acosh, op.atanh, op.erf, op.erfc),
)
_IN_THE_HEADER = (
    *(op.truncate_divide, op.add_overflows, op.maximum, op.minimum),
    *(op.mantissa, op.exponent, op.ldexp),
)
COMPARISONS: dict[Primitive, Form] = {
    op.equal: _comparison("==", "=="),
    op.not_equal: _comparison("!=", "!="),
    op.less: _comparison("<", ">"),
    op.less_equal: _comparison("<=", ">="),
}
FORMS: dict[Primitive, Form] = {
    **{primitive: _function(f"std::{primitive.name}") for primitive in _IN_CMATH},
    **{primitive: _function(f"loopwise::{primitive.name}") for primitive in _IN_THE_HEADER},
    **dict.fromkeys(OPERATORS, _arithmetic),
    **COMPARISONS,
    op.gamma: _function("std::tgamma"),
    op.divide: lambda node, a, b: infix(a, "/", b, PRODUCT),
    op.negative: _negative,
    op.absolute: _absolute,
    op.bitwise_and: _bitwise("&", "&&", AND),
    op.bitwise_or: _bitwise("|", "||", OR),
    op.bitwise_xor: _bitwise("^", "!=", COMPARISON),
    op.bitwise_invert: _invert,
    op.bitwise_left_shift: _shift,
    op.bitwise_right_shift: _shift,
    op.select: _select,
    op.cast: _cast,
    op.bitcast: _bitcast,
}


def wants_names(node: Apply) -> bool:
    """Whether a compiler had better not see the text of its operands."""
    if _dtype(node) in FLOATS:  # GCC takes `0.0 - double(n)` for `-double(n)`, which can be -0.0
        has_zero = any(isinstance(x, Constant) and not x.value for x in node.inputs)
        return has_zero and node.primitive in (op.add, op.subtract)
    # It would warn of a test whose outcome it could tell.
    is_test = node.primitive in (*COMPARISONS, op.cast, op.bitwise_xor)
    return is_test and node.outputs[0].type.dtype == BOOL


def overlapping_tests(nodes: Sequence[Node]) -> Iterator[Value]:
    """One of each pair like `n > 3 && n < 1`, which must have a name or Clang may warn of it."""
    subjects: dict[Value, set[Value]] = {}
    for node in nodes:
        if not isinstance(node, Apply):
            continue
        if node.primitive in COMPARISONS and _dtype(node) not in FLOATS:
            subjects[node.outputs[0]] = {x for x in node.inputs if not isinstance(x, Constant)}
        elif node.primitive in (op.bitwise_and, op.bitwise_or):
            a, b = (subjects.get(x, set()) for x in node.inputs)
            if len(a) == 1 and a == b:
                yield node.inputs[0]
