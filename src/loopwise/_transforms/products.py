"""What `weighed_matmul` becomes for a backend."""

import functools

from loopwise._ir.graph import Constant, Region, Value
from loopwise._ir.ops import arrays
from loopwise._ir.ops import primitives as op
from loopwise._ir.types import Type
from loopwise._trace import shaping
from loopwise._trace.builder import emit
from loopwise._transforms import structures

_FEW_PRODUCTS = 256
_FEW_TERMS = 6
_NOT_WORTH_A_TEST = 64  # products, whose guards cost less than looking for a NaN


@functools.lru_cache(maxsize=256)
def guarded_product(a_type: Type, b_type: Type) -> Region:
    """A plain product, which is done again term by term if a NaN comes of it."""
    *stack, rows, inner = a_type.sizes
    columns, leading = b_type.sizes[-1], arrays.whole(tuple(stack))

    def product(a: Value, b: Value) -> list[Value]:
        if not inner:
            return [shaping.matmul(a, b)]
        if inner == 1:
            return [emit(op.weigh, a, b)]
        if rows * inner * columns <= _FEW_PRODUCTS and inner <= _FEW_TERMS:
            # No array is then larger than the result, which may well be in registers.
            total: Value = Constant(0, a_type.dtype)
            for k in range(inner):
                left = shaping.index(a, key=(*leading, range(rows), range(k, k + 1)))
                right = shaping.index(b, key=(*leading, range(k, k + 1), range(columns)))
                total = emit(op.add, total, emit(op.weigh, left, right))
            return [total]
        if rows * inner * columns <= _NOT_WORTH_A_TEST:
            left = shaping.reshape(a, (*stack, rows, inner, 1))
            right = shaping.reshape(b, (*stack, 1, inner, columns))
            return [shaping.total(emit(op.weigh, left, right), [len(stack) + 1])]

        def add_term(k: Value, total: Value) -> list[Value]:
            left = shaping.index(a, k, key=(*leading, range(rows), None))
            right = shaping.index(b, k, key=(*leading, None, range(columns)))
            left = shaping.reshape(left, (*stack, rows, 1))
            right = shaping.reshape(right, (*stack, 1, columns))
            return [emit(op.add, total, emit(op.weigh, left, right))]

        plain = shaping.matmul(a, b)
        if not plain.type.size:
            return [plain]
        count, start = structures.integer(inner), shaping.zeros(plain.type)
        whole = shaping.total(plain)
        has_nan = emit(op.not_equal, whole, whole)
        again = functools.partial(structures.repeat, count, [start], add_term)
        return list(structures.branch(has_nan, again, lambda: [plain], is_unlikely=True))

    return structures.closed_region([a_type, b_type], product)
