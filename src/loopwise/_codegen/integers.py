"""Exact work on vectors of integers that CPUs only do a lane at a time, done with floats."""

from loopwise._codegen.llvm_text import FunctionText, Register, splat_constant

_SHIFTER = 0x4338_0000_0000_0000  # 1.5 * 2**52, whose last bits can hold a signed integer
_MODEST_BITS = 51


def _as_double(f: FunctionText, words: Register) -> Register:
    return f.convert("bitcast", words, "double")


def _double(word: int, like: Register) -> Register:
    return splat_constant("double", hex(word), like.lanes)


def to_double(f: FunctionText, a: Register) -> Register:
    """From an i64, as the sum of its halves, so that it is rounded once."""
    low = f.binary("or", f.binary("and", a, 2**32 - 1), 0x4330_0000_0000_0000)  # 2**52 + low
    high = f.binary("xor", f.binary("lshr", a, 32), 0x4530_0000_8000_0000)  # 2**84 + 2**63 + high
    rest = f.binary("fsub", _as_double(f, high), _double(0x4530_0000_8010_0000, a))
    return f.binary("fadd", rest, _as_double(f, low))


def quotient(f: FunctionText, a: Register, b: Register, *, is_signed: bool) -> Register:
    """Of operands that would not trap. Below 2**53, no quotient is rounded up to an integer."""
    if a.element != "i64":
        x, y = (f.convert("sitofp" if is_signed else "uitofp", each, "double") for each in (a, b))
        return f.convert("fptosi" if is_signed else "fptoui", f.binary("fdiv", x, y), a.element)
    sizes = (f.binary("add", each, 2**_MODEST_BITS) if is_signed else each for each in (a, b))
    is_large = f.compare("uge", f.binary("or", *sizes), 2 ** (_MODEST_BITS + is_signed))
    result, has_large = f.slot(a), f.any(is_large)
    with f.when(has_large):
        f.set(result, f.binary("sdiv" if is_signed else "udiv", a, b))
    with f.when(f.invert(has_large)):
        shifter = _double(_SHIFTER, a)
        x, y = (
            f.binary("fsub", _as_double(f, f.binary("add", each, _SHIFTER)), shifter)
            for each in (a, b)
        )
        shifted = f.binary("fadd", f.intrinsic("trunc", f.binary("fdiv", x, y)), shifter)
        f.set(result, f.binary("sub", f.convert("bitcast", shifted, "i64"), _SHIFTER))
    return f.get(result)
