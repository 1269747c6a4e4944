"""The `numpy` backend: runs a map as whole-array operations, on just the elements that need each.

It works through the batch in blocks, so its temporaries stay in cache and do not grow with it.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from loopwise._backends.interface import Array, Batch, Failed
from loopwise._ir.graph import Node, Region, Value, Var
from loopwise._ir.numpy_namespace import NUMPY
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Branch, Call, Check, Loop, Map, failures

_BLOCK = 2**14


class EagerExecutable:
    def __init__(self, name: str, node: Map, target: object) -> None:
        self._body = node.body
        self.failure_numbers = {failure: n for n, failure in enumerate(failures(node.body))}
        self.captures = functools.cache(Region.captures)

    def run(self, batch: Batch, threads: int | None) -> Failed | None:
        size = math.prod(batch.shape)
        # `flat` takes at most 32 dimensions, and no array in memory has more that are not 1.
        inputs = [np.broadcast_to(array, batch.shape).squeeze() for array in batch.inputs]
        for start in range(0, size, _BLOCK):
            stop = min(start + _BLOCK, size)
            columns = [a.flat[start:stop].astype(a.dtype.newbyteorder("=")) for a in inputs]
            values = dict(zip(self._body.params, [*columns, *batch.shared], strict=True))
            block = _Block(self, stop - start)
            with np.errstate(all="ignore"):
                results = block.region(self._body, _Group(np.arange(stop - start), values))
            if block.lowest:
                return block.lowest._replace(position=start + block.lowest.position)
            for output, result in zip(batch.outputs, results, strict=True):
                output.squeeze().flat[start:stop] = result
        return None

    def describe(self, threads: int | None) -> dict[str, str]:
        return {"lanes": f"blocks of {_BLOCK:,}", "loops": "finished elements are dropped"}

    def listing(self, form: str) -> str:
        return ""


class _Group:
    """Some elements of a block, and the values they see: a column each, or one for them all."""

    def __init__(self, members: Array, values: dict[Var, Any]) -> None:
        self.members, self.values = members, values

    def __getitem__(self, value: Value) -> Any:
        return self.values[value] if isinstance(value, Var) else value.value

    def subset(self, chosen: Array, needed: Iterable[Var]) -> "_Group":
        values = {var: self[var] if var.type.shape else _take(self[var], chosen) for var in needed}
        return _Group(self.members[chosen], values)

    def where(self, condition: Any) -> Array:
        return np.flatnonzero(np.broadcast_to(condition, self.members.shape))


def _take(column: Any, chosen: Array) -> Any:
    return column[chosen] if np.ndim(column) else column


class _Block:
    def __init__(self, executable: EagerExecutable, size: int) -> None:
        self.executable = executable
        self.failed = np.zeros(size, np.bool)
        self.any_failed = False
        self.lowest: Failed | None = None

    def region(self, region: Region, group: _Group) -> list[Any]:
        for node in region.nodes:
            outputs = self.node(node, group, [group[value] for value in node.inputs])
            group.values.update(zip(node.outputs, outputs, strict=True))
        return [group[result] for result in region.results]

    def node(self, node: Node, group: _Group, inputs: list[Any]) -> Sequence[Any]:
        match node:
            case Apply():
                return [node.primitive.evaluate(NUMPY, *inputs, **node.params)]
            case Branch():
                return self.branch(node, group, inputs[0])
            case Loop():
                return self.loop(node, group, *inputs)
            case Check():
                return self.check(node, group, *inputs)
        assert isinstance(node, Call)
        return self.call(node, group, inputs)

    def alive(self, group: _Group, condition: Any) -> Any:
        return condition & ~self.failed[group.members] if self.any_failed else condition

    def branch(self, node: Branch, group: _Group, condition: Any) -> Sequence[Any]:
        outputs = [np.zeros(group.members.shape, output.type.dtype) for output in node.outputs]
        for arm, takes in zip(node.regions, (condition, ~condition), strict=True):
            chosen = group.where(self.alive(group, takes))
            if chosen.size == group.members.size:
                return self.region(arm, group)
            if chosen.size:
                results = self.region(arm, group.subset(chosen, self.executable.captures(arm)))
                for output, result in zip(outputs, results, strict=True):
                    output[chosen] = result
        return outputs

    def loop(self, node: Loop, group: _Group, bound: Any, *state: Any) -> Sequence[Any]:
        """`state` is the wish to go on, and then the carried values."""
        outputs = [np.zeros(group.members.shape, output.type.dtype) for output in node.outputs]
        places, step = np.arange(group.members.size), np.int64(0)
        while places.size:
            goes_on = self.alive(group, state[0] & (step < bound))
            if not goes_on.all():
                leaving, staying = group.where(~goes_on), group.where(goes_on)
                for output, column in zip(outputs, state, strict=True):
                    output[places[leaving]] = _take(column, leaving)
                group = group.subset(staying, self.executable.captures(node.body))
                places, bound, *carried = (_take(c, staying) for c in (places, bound, *state[1:]))
            else:
                carried = list(state[1:])
            if places.size:
                group.values.update(zip(node.body.params, (step, *carried), strict=True))
                state, step = tuple(self.region(node.body, group)), step + 1
        return outputs

    def check(self, node: Check, group: _Group, holds: Any, *evidence: Any) -> Sequence[Any]:
        if holds.all() or not (failing := group.where(self.alive(group, ~holds))).size:
            return []
        self.any_failed = True
        self.failed[group.members[failing]] = True
        if not node.recoverable:
            position, number = (
                int(group.members[failing[0]]),
                self.executable.failure_numbers[node.failure],
            )
            self.lowest = Failed(position, number, [_take(c, failing[0])[()] for c in evidence])
            self.failed[position:] = True
        return []

    def call(self, node: Call, group: _Group, inputs: list[Any]) -> Sequence[Any]:
        group.values.update(zip(node.body.params, inputs, strict=True))
        before = self.failed[group.members]
        results = self.region(node.body, group)
        if not node.catches:
            return results
        succeeded = ~self.failed[group.members]
        self.failed[group.members] = before
        if self.lowest:
            self.failed[self.lowest.position :] = True
        return [*results, succeeded]
