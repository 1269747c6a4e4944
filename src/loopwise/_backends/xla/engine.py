"""Evaluates a kernel on JAX's arrays or tracers, where nothing can be raised."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from loopwise._backends.kernel import Kernel, Shape
from loopwise._backends.xla.staging import stage
from loopwise._backends.xla.status import RUNNING, Quiet
from loopwise._ir.types import BOOL, FLOAT64


class LaxEngine:
    """A failed element acts as under `on_error="nan"`. Dtypes are the kernel's, x64 or not."""

    def map(self, kernel: Kernel, arrays: Sequence[Any]) -> Sequence[Any]:
        variant = kernel.variant([array.ndim for array in arrays])
        shape = kernel.batch_shape([array.shape for array in arrays])
        body, count = variant.node.body, variant.batched_count
        with jax.enable_x64(True):
            pairs = zip(variant.order, body.params, strict=True)
            inputs = [jnp.asarray(arrays[n], param.type.dtype) for n, param in pairs]
            everyone = jnp.ones(shape, BOOL)
            results, status = stage(body, inputs[:count], inputs[count:], everyone, Quiet())
            fills = [math.nan if result.type.dtype.kind == "f" else 0 for result in body.results]
            return [
                jnp.where(status.codes == RUNNING, result, result.dtype.type(fill))
                for result, fill in zip(results, fills, strict=True)
            ]

    def sum_to(self, array: Any, shape: Shape) -> Any:
        if array.shape == shape:
            return array
        padded = (1,) * (array.ndim - len(shape)) + shape
        axes = tuple(axis for axis, size in enumerate(padded) if size == 1)
        with jax.enable_x64(True):
            return jnp.sum(array.astype(FLOAT64), axes).astype(array.dtype).reshape(shape)
