"""The two ways to evaluate a kernel inside XLA's program. Both need x64 to be on."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from loopwise._backends.kernel import Kernel
from loopwise._backends.xla import LaxEngine
from loopwise._hosts.jax import handler
from loopwise._ir.types import FLOAT64, Shape

_TERMS_AT_A_TIME = 16


class OrderedEngine(LaxEngine):
    """XLA orders a reduction by the size of its pool, so this spells out the additions."""

    def sum_to(self, array: Any, shape: Shape) -> Any:
        if array.shape == shape or not array.size:
            return super().sum_to(array, shape)
        total = array.astype(FLOAT64)
        for axis, size in enumerate((1,) * (array.ndim - len(shape)) + shape):
            while total.shape[axis] != size:
                total = _folded(total, axis)
        return total.astype(array.dtype).reshape(shape)


def _folded(array: Any, axis: int) -> Any:
    """Cut an axis into parts, and add them."""
    count = min(array.shape[axis], _TERMS_AT_A_TIME)
    length, left_over = divmod(array.shape[axis], count)
    *parts, rest = jax.lax.split(array, [*[length] * count, left_over], axis)
    total = functools.reduce(jnp.add, parts)
    return jnp.concatenate([total, rest], axis) if left_over else total


class NativeEngine(OrderedEngine):
    def map(self, kernel: Kernel, arrays: Sequence[Any]) -> Sequence[Any]:
        shapes = tuple(tuple(array.shape) for array in arrays)
        shape = kernel.batch_shape(shapes)
        variant = kernel.variant([len(own) for own in shapes])
        results = list(zip(variant.result_shapes(shape), kernel.output_dtypes, strict=True))
        if 0 in shape or not results:
            return [jnp.zeros(*result) for result in results]
        call = jax.ffi.ffi_call(handler.NAME, [jax.ShapeDtypeStruct(*each) for each in results])
        key = np.int64(handler.plan_key(variant, shapes))
        outputs: Sequence[Any] = call(*(arrays[n] for n in variant.order), plan=key)
        return outputs
