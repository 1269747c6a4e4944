"""The LLVM instructions for each primitive of the loop program, on scalars and vectors alike."""

import struct
from collections.abc import Callable

import numpy as np

from loopwise._codegen import integers
from loopwise._codegen.llvm_text import FunctionText, Register
from loopwise._codegen.masks import VectorText
from loopwise._ir.graph import Constant
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply, Primitive
from loopwise._ir.types import BOOL, FLOAT32, FLOAT64, INT64, DType, Type

Emitter = Callable[..., Register]  # (function, node, *operands)


def element_type(dtype: DType) -> str:
    """float16 is only moved and cast, so its bits will do."""
    return {BOOL: "i1", FLOAT32: "float", FLOAT64: "double"}.get(dtype) or stored_type(dtype)


def stored_type(dtype: DType) -> str:
    return element_type(dtype) if dtype in (FLOAT32, FLOAT64) else f"i{8 * dtype.itemsize}"


def from_memory(f: FunctionText, stored: Register, dtype: DType) -> Register:
    return f.compare("ne", stored, 0) if dtype == BOOL else stored


def to_memory(f: FunctionText, value: Register) -> Register:
    return f.convert("zext", value, "i8") if value.element == "i1" else value


def literal(constant: Constant) -> Register:
    dtype = constant.type.dtype
    if dtype in (FLOAT32, FLOAT64):
        text = "0x" + struct.pack(">d", constant.value).hex()
    elif dtype == BOOL:
        text = str(bool(constant.value)).lower()
    else:
        text = str(constant.value.view(np.dtype(f"i{dtype.itemsize}")))
    return Register(element_type(dtype), text)


def _kind(node: Apply) -> str:
    return node.inputs[0].type.dtype.kind


def _arithmetic(opcode: str) -> Emitter:
    def emit(f: FunctionText, node: Apply, a: Register, b: Register) -> Register:
        on_floats = f"f{opcode} contract" if node.fast_math else f"f{opcode}"
        return f.binary(on_floats if _kind(node) == "f" else opcode, a, b)

    return emit


def _opcode(opcode: str) -> Emitter:
    return lambda f, node, a, b: f.binary(opcode, a, b)


def _intrinsic(name: str) -> Emitter:
    return lambda f, node, *operands: f.intrinsic(name, *operands)


def _comparison(on_floats: str, on_signed: str, on_unsigned: str) -> Emitter:
    predicates = {"f": on_floats, "i": on_signed, "u": on_unsigned, "b": on_unsigned}
    return lambda f, node, a, b: f.compare(predicates[_kind(node)], a, b)


def _negative(f: FunctionText, node: Apply, a: Register) -> Register:
    if _kind(node) == "f":
        return f.define(a.element, a.lanes, f"fneg {a}")
    return f.binary("sub", a.like(0), a)


def _absolute(f: FunctionText, node: Apply, a: Register) -> Register:
    if _kind(node) == "f":
        return f.intrinsic("fabs", a)
    return f.intrinsic("abs", a, "i1 false") if _kind(node) == "i" else a


def _vector_bits(f: FunctionText, a: Register) -> int:
    """Of the registers that hold it, if it is a vector."""
    return f.vectors.bits if a.lanes and isinstance(f, VectorText) else 0


def _truncate_divide(f: FunctionText, node: Apply, a: Register, b: Register) -> Register:
    """The divisors that would trap are replaced, in masked and padding lanes too."""
    is_zero, is_signed = f.compare("eq", b, 0), _kind(node) == "i"

    def divided(divisor: Register) -> Register:
        if _vector_bits(f, a) >= 256 and not isinstance(node.inputs[1], Constant):
            return integers.quotient(f, a, divisor, is_signed=is_signed)
        return f.binary("sdiv" if is_signed else "udiv", a, divisor)

    if not is_signed:
        quotient = divided(f.select(is_zero, b.like(1), b))
    else:
        is_minus_one = f.compare("eq", b, -1)
        divisor = f.select(f.binary("or", is_zero, is_minus_one), b.like(1), b)
        quotient = f.select(is_minus_one, _negative(f, node, a), divided(divisor))
    return f.select(is_zero, a.like(0), quotient)


def _shift(f: FunctionText, node: Apply, a: Register, count: Register) -> Register:
    width = 8 * node.inputs[0].type.dtype.itemsize
    is_left = node.primitive is op.bitwise_left_shift
    if not is_left and _kind(node) == "i":
        return f.binary("ashr", a, f.intrinsic("umin", count, count.like(width - 1)))
    shifted = f.binary("shl" if is_left else "lshr", a, count)
    return f.select(f.compare("ult", count, width), shifted, a.like(0))


def _cast(f: FunctionText, node: Apply, a: Register) -> Register:
    source, target = node.inputs[0].type.dtype, node.params["dtype"]
    element, widens = element_type(target), source == BOOL or source.itemsize < target.itemsize
    if target == BOOL:
        return f.compare("une", a, a.like(0.0)) if source.kind == "f" else f.compare("ne", a, 0)
    if a.element == element:
        return a
    if source.kind == "f" and target.kind == "f":
        return f.convert("fpext" if widens else "fptrunc", a, element)
    if source.kind == "f":
        converted = f.convert("fptosi" if target.kind == "i" else "fptoui", a, element)
        return f.define(element, a.lanes, f"freeze {converted}")  # out of range would be poison
    if (source, target) == (INT64, FLOAT64) and _vector_bits(f, a) == 256:  # AVX lacks this one
        return integers.to_double(f, a)
    if target.kind == "f":
        return f.convert("sitofp" if source.kind == "i" else "uitofp", a, element)
    return f.convert(("sext" if source.kind == "i" else "zext") if widens else "trunc", a, element)


INSTRUCTIONS: dict[Primitive, Emitter] = {
    op.add: _arithmetic("add"),
    op.subtract: _arithmetic("sub"),
    op.multiply: _arithmetic("mul"),
    op.divide: _opcode("fdiv"),
    op.truncate_divide: _truncate_divide,
    op.negative: _negative,
    op.absolute: _absolute,
    op.fma: _intrinsic("fma"),
    op.sqrt: _intrinsic("sqrt"),
    op.floor: _intrinsic("floor"),
    op.ceil: _intrinsic("ceil"),
    op.trunc: _intrinsic("trunc"),
    op.rint: _intrinsic("rint"),
    op.copysign: _intrinsic("copysign"),
    op.bitwise_and: _opcode("and"),
    op.bitwise_or: _opcode("or"),
    op.bitwise_xor: _opcode("xor"),
    op.bitwise_invert: lambda f, node, a: f.invert(a),
    op.bitwise_left_shift: _shift,
    op.bitwise_right_shift: _shift,
    op.equal: _comparison("oeq", "eq", "eq"),
    op.not_equal: _comparison("une", "ne", "ne"),
    op.less: _comparison("olt", "slt", "ult"),
    op.less_equal: _comparison("ole", "sle", "ule"),
    op.select: lambda f, node, *operands: f.select(*operands),
    op.cast: _cast,
    op.bitcast: lambda f, node, a: f.convert("bitcast", a, element_type(node.params["dtype"])),
}


def load_entry(f: FunctionText, table: Type, address: Register, index: Register) -> Register:
    """The `index` primitive, on a packed array of one dimension."""
    above = f.intrinsic("smax", index, index.like(0))
    element, inside = (
        stored_type(table.dtype),
        f.intrinsic("smin", above, index.like(table.size - 1)),
    )
    return from_memory(f, f.gather(f.offset(address, element, inside), element), table.dtype)
