"""Evaluates a kernel on JAX's arrays or tracers, where nothing can be raised."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from loopwise._backends import analysis
from loopwise._backends.batching import aligned
from loopwise._backends.kernel import Kernel
from loopwise._backends.routines import for_library
from loopwise._backends.totals import Sums, Totals
from loopwise._backends.xla import chunks
from loopwise._backends.xla.library import LIBRARY
from loopwise._backends.xla.staging import stage
from loopwise._backends.xla.status import RUNNING, Policy
from loopwise._ir.types import FLOAT64, Shape


class LaxEngine:
    """A failed element acts as under `on_error="nan"`. Dtypes are the kernel's, x64 or not."""

    def map(self, kernel: Kernel, arrays: Sequence[Any]) -> Sequence[Any]:
        variant = kernel.variant([array.ndim for array in arrays])
        node, shapes = for_library(variant.node), [array.shape for array in arrays]
        shape, dimensions = kernel.batch_shape(shapes), kernel.batch_dimensions(shapes)
        size, is_own = math.prod(shape), [math.prod(dimensions[n]) > 1 for n in variant.order]
        result_shapes = variant.result_shapes(shape)

        def column(position: int, own: bool) -> Any:
            type = kernel.input_types[position]
            array = jnp.asarray(arrays[position], type.dtype)
            if not own:
                return array.reshape(type.sizes)
            return jnp.broadcast_to(array, shape + type.sizes).reshape(size, *type.sizes)

        def run(sums: Sums, part: Callable[..., Any], mask: Any) -> tuple[Sums, list[Any]]:
            totals.sums, lanes = sums, mask if size > 1 else mask[0]
            inputs = [part(x, 0) if own else x for x, own in zip(columns, is_own, strict=True)]
            results, status = stage(node.body, inputs, lanes, Policy(), totals)
            ok = jnp.broadcast_to(status.codes == RUNNING, mask.shape)
            stacked = [
                _unless(aligned(jnp, ok, 0, len(type.shape)), x)
                for n, (x, type) in enumerate(zip(results, kernel.output_types, strict=True))
                if n not in node.summed
            ]
            return {n: _unless(ok.all(), total) for n, total in totals.sums.items()}, stacked

        with jax.enable_x64(True):
            if not size:
                return [*map(jnp.zeros, result_shapes, kernel.output_dtypes)]
            columns, totals = [*map(column, variant.order, is_own)], Totals(LIBRARY, node)
            most = chunks.most_lanes(analysis.footprint(node, is_own, masked=True))
            totals.sums, stacked = chunks.in_chunks(size, most, run, totals.sums)
            return [*map(jnp.reshape, totals.among(stacked), result_shapes)]

    def sum_to(self, array: Any, shape: Shape) -> Any:
        if array.shape == shape:
            return array
        padded = (1,) * (array.ndim - len(shape)) + shape
        axes = tuple(axis for axis, size in enumerate(padded) if size == 1)
        with jax.enable_x64(True):
            return jnp.sum(array.astype(FLOAT64), axes).astype(array.dtype).reshape(shape)


def _unless(ok: Any, result: Any) -> Any:
    return jnp.where(ok, result, result.dtype.type(math.nan if result.dtype.kind == "f" else 0))
