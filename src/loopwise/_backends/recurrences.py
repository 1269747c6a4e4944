"""The routine `recurrence`, which no library has, in a few operations on whole vectors."""

from loopwise._ir.graph import Constant, Value
from loopwise._ir.ops import primitives as op
from loopwise._ir.types import INT64
from loopwise._trace import shaping
from loopwise._trace.builder import emit


def by_doubling(factors: Value, totals: Value) -> list[Value]:
    """Each round carries the totals twice as far as the last, with products of as many factors.

    Those may overflow where no total does, so they keep their exponents apart.
    """
    size, reach = totals.type.size, 1
    zero = Constant(0, totals.type.dtype)

    def times(a: Value, b: Value) -> Value:
        counts = emit(op.bitwise_and, emit(op.not_equal, a, zero), emit(op.not_equal, b, zero))
        return emit(op.select, counts, emit(op.multiply, a, b), zero)

    fractions, powers = _split(factors)
    while True:
        carried = emit(op.ldexp, times(fractions, _part(totals, slice(-reach))), powers)
        later = emit(op.add, _part(totals, slice(reach, None)), carried)
        totals = shaping.concat([_part(totals, slice(reach)), later])
        if 2 * reach >= size:
            return [totals]
        ends = slice(-reach), slice(reach, None)
        fractions, gained = _split(times(*(_part(fractions, end) for end in ends)))
        powers = emit(op.add, emit(op.add, *(_part(powers, end) for end in ends)), gained)
        reach *= 2


def _part(x: Value, bounds: slice) -> Value:
    return shaping.index(x, key=(range(x.type.size)[bounds],))


def _split(x: Value) -> tuple[Value, Value]:
    return emit(op.mantissa, x), emit(op.cast, emit(op.exponent, x), dtype=INT64)
