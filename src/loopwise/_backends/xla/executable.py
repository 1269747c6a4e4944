"""Runs a map on NumPy's arrays, in padded blocks so that a new size seldom compiles anything."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from loopwise._backends import batches
from loopwise._backends.interface import Array, Batch, Failed
from loopwise._backends.xla.staging import stage
from loopwise._backends.xla.status import Reporting, Status
from loopwise._ir.ops.structured import Map

# A block runs for as long as its slowest element, so only a device that needs filling gets more.
_CPU_BLOCKS = (128, 2**12)
_DEVICE_BLOCKS = (2**12, 2**20)


class XlaExecutable:
    def __init__(self, name: str, node: Map, target: object) -> None:
        self._body, self._policy = node.body, Reporting(node.body)
        self._blocks = _CPU_BLOCKS if jax.default_backend() == "cpu" else _DEVICE_BLOCKS
        self._run_block = jax.jit(self._stage_block, static_argnums=0)

    def _stage_block(
        self, block: int, count: Any, columns: Sequence[Any], shared: Sequence[Any]
    ) -> tuple[list[Any], Status]:
        return stage(self._body, columns, shared, jnp.arange(block) < count, self._policy)

    def run(self, batch: Batch, threads: int | None) -> Failed | None:
        # The arrays are concrete, even if the caller is being traced.
        with jax.core.eval_context(), jax.disable_jit(False), jax.enable_x64(True):
            return self._run(batch)

    def _run(self, batch: Batch) -> Failed | None:
        size, (small, large) = math.prod(batch.shape), self._blocks
        block = small if size <= large // 4 else large
        # `flat` takes at most 32 dimensions, and no array in memory has more that are not 1.
        inputs = [np.broadcast_to(array, batch.shape).squeeze() for array in batch.inputs]
        shared = [jax.device_put(np.asarray(a, a.dtype.newbyteorder("="))) for a in batch.shared]
        for start in range(0, size, block):
            count = min(block, size - start)
            columns = [_padded(array.flat[start : start + count], block) for array in inputs]
            results, status = jax.device_get(self._run_block(block, count, columns, shared))
            if failed := self._policy.report(status, start):
                return failed
            for output, result in zip(batch.outputs, results, strict=True):
                output.squeeze().flat[start : start + count] = result[:count]
        return None

    def describe(self, threads: int | None) -> dict[str, str]:
        small, large = self._blocks
        return {
            "lanes": f"blocks of {small:,} or {large:,}, with XLA on {jax.default_backend()}",
            "loops": "finished elements are masked",
        }

    def listing(self, form: str) -> str:
        return ""


def _padded(column: Array, size: int) -> Array:
    padded = batches.empty((size,), column.dtype.newbyteorder("="))
    padded[: column.size], padded[column.size :] = column, 0
    return padded
