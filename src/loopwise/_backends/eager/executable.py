"""Runs a map on NumPy's arrays, which it hands to its library a block at a time."""

import math
from typing import Any

from loopwise._backends import batches
from loopwise._backends.eager.interpreter import Interpreter
from loopwise._backends.eager.library import Library, NumpyLibrary
from loopwise._backends.eager.maps import run_blocks
from loopwise._backends.interface import Batch, Failed
from loopwise._backends.routines import for_library
from loopwise._ir.graph import types_of
from loopwise._ir.ops.structured import Map


class EagerExecutable:
    library: Library = NumpyLibrary()

    def __init__(self, name: str, node: Map, target: object) -> None:
        self._node = for_library(node)
        self._interpreter = Interpreter(self.library, self._node)

    def run(self, batch: Batch, threads: int | None) -> Failed | None:
        library, node = self.library, self._node
        params, results = types_of(node.body.params), types_of(node.body.results)
        arrays = [*batch.inputs, *batch.shared]
        uniform = {
            n: library.from_numpy(array.reshape(type.sizes))
            for n, (array, type) in enumerate(zip(arrays, params, strict=True))
            if n >= len(batch.inputs) or (type.shape and array.size == type.size)
        }

        def read(start: int, stop: int) -> list[Any]:
            return [
                uniform[n]
                if n in uniform
                else library.from_numpy(batches.read(array, batch.shape, type.sizes, start, stop))
                for n, (array, type) in enumerate(zip(arrays, params, strict=True))
            ]

        def write(n: int, start: int, stop: int, column: Any) -> None:
            values = library.to_numpy(column, results[n].dtype)
            batches.write(batch.outputs[n], batch.shape, start, stop, values)

        is_own = [n not in uniform for n in range(len(arrays))]
        with library.running():
            size = math.prod(batch.shape)
            totals, failed, _ = run_blocks(self._interpreter, node, size, is_own, read, write)
        for n, total in totals.items():
            batch.outputs[n][...] = library.to_numpy(total, results[n].dtype)
        return failed

    def describe(self, threads: int | None) -> dict[str, str]:
        if not any(self._node.is_batched):
            return {"lanes": "1", "loops": "run by the interpreter, a trip at a time"}
        block = self._interpreter.block_size(self._node, self._node.is_batched)
        return {"lanes": f"blocks of {block:,}", "loops": "finished elements are dropped"}

    def listing(self, form: str) -> str:
        return ""
