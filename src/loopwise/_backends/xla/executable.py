"""Runs a map on NumPy's arrays, in padded blocks so that a new size seldom compiles anything."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from loopwise._backends import analysis, batches
from loopwise._backends.interface import Array, Batch, Failed
from loopwise._backends.routines import for_library
from loopwise._backends.totals import Sums, Totals
from loopwise._backends.xla import chunks
from loopwise._backends.xla.library import LIBRARY
from loopwise._backends.xla.staging import stage
from loopwise._backends.xla.status import Policy, Status
from loopwise._ir.ops.structured import Map
from loopwise._ir.types import Shape

# A block runs for as long as its slowest element, so only a device that needs filling gets more.
_CPU_BLOCKS = (128, 2**12)
_DEVICE_BLOCKS = (2**12, 2**20)


class XlaExecutable:
    def __init__(self, name: str, node: Map, target: object) -> None:
        self._node = node = for_library(node)
        small, large = _CPU_BLOCKS if jax.default_backend() == "cpu" else _DEVICE_BLOCKS
        most = min(large, chunks.most_lanes(analysis.footprint(node, node.is_batched, masked=True)))
        self._blocks = max(most * small // large, 1), most
        self._run_block = jax.jit(self._stage_block, static_argnums=0)

    def _stage_block(
        self, lanes: Shape, count: Any, inputs: Sequence[Any]
    ) -> tuple[dict[int, Any], Sums, Status]:
        node, size = self._node, math.prod(lanes)
        policy, totals = Policy.reporting(node.body, size), Totals(LIBRARY, node)
        mask = jnp.arange(size).reshape(lanes) < count
        results, status = stage(node.body, inputs, mask, policy, totals)
        stacked = {
            n: jnp.broadcast_to(x, (size, *node.body.results[n].type.sizes))
            for n, x in enumerate(results)
            if n not in node.summed
        }
        return stacked, totals.sums, status

    def run(self, batch: Batch, threads: int | None) -> Failed | None:
        # The arrays are concrete, even if the caller is being traced.
        with jax.core.eval_context(), jax.disable_jit(False), jax.enable_x64(True):
            try:
                return self._run(batch)
            except jax.errors.JaxRuntimeError as error:
                if "RESOURCE_EXHAUSTED" in str(error):
                    raise MemoryError(str(error)) from None
                raise

    def _run(self, batch: Batch) -> Failed | None:
        size, (small, large), body = math.prod(batch.shape), self._blocks, self._node.body
        block = small if size <= large // 4 else large
        lanes = (block,) if batch.shape or batch.inputs else ()
        shared = [np.asarray(a, a.dtype.newbyteorder("=")) for a in batch.shared]
        if size > block:  # for a single block, the call itself moves them sooner
            shared = jax.device_put(shared)
        totals = {n: np.zeros(batch.outputs[n].shape) for n in self._node.summed}
        for start in range(0, size, block):
            stop = min(start + block, size)
            columns = [
                _padded(batches.read(array, batch.shape, param.type.sizes, start, stop), block)
                for array, param in zip(batch.inputs, body.params, strict=False)
            ]
            outcome = self._run_block(lanes, stop - start, [*columns, *shared])
            stacked, sums, status = jax.tree.map(np.asarray, outcome)
            if (status.codes >= 0).any():
                return Policy.reporting(body, block).report(body, status, start)
            for n, column in stacked.items():
                batches.write(batch.outputs[n], batch.shape, start, stop, column[: stop - start])
            with np.errstate(all="ignore"):
                for n, total in totals.items():
                    total += sums[n]
                    batch.outputs[n][...] = total
        return None

    def describe(self, threads: int | None) -> dict[str, str]:
        (small, large), platform = self._blocks, jax.default_backend()
        if not any(self._node.is_batched):
            return {"lanes": f"1, with XLA on {platform}", "loops": "lax control flow"}
        return {
            "lanes": f"blocks of {small:,} or {large:,}, with XLA on {platform}",
            "loops": "finished elements are masked",
        }

    def listing(self, form: str) -> str:
        return ""


def _padded(column: Array, size: int) -> Array:
    padded = batches.empty((size, *column.shape[1:]), column.dtype)
    padded[: len(column)], padded[len(column) :] = column, 0
    return padded
