"""Runs a map as whole-array operations, on just the elements that need each.

One interpreter serves every array library; with NumPy it is the `numpy` backend. It works through
the batch in blocks, so its temporaries stay in cache and do not grow with the batch.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from loopwise._backends.interface import Array, Batch, Failed
from loopwise._ir.graph import Constant, Node, Region, Value, Var
from loopwise._ir.numpy_namespace import NUMPY
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Branch, Call, Check, Loop, Map, failures
from loopwise._ir.types import BOOL, DType

# Some places, in ascending order, and for each of several columns the values that belong there.
Piece: TypeAlias = tuple[Any, Sequence[Any]]


class Library(Protocol):
    """What the interpreter needs from an array library, on one device.

    A column has one value for each element, or no dimensions if that is the same for them all.
    No column is changed once it is made.
    """

    block_size: int

    def operation(self, node: Apply) -> Callable[..., Any]:
        """The node's primitive, as a function of columns."""

    def from_numpy(self, array: Any) -> Any: ...

    def to_numpy(self, column: Any, dtype: DType) -> Any: ...

    def scalar(self, column: Any, dtype: DType) -> Any:
        """A column of no dimensions, as NumPy's scalar."""

    def arange(self, size: int) -> Any: ...

    def all(self, condition: Any) -> bool: ...

    def places(self, condition: Any, size: int) -> Any:
        """Where it is true, among that many elements."""

    def take(self, column: Any, places: Any) -> Any: ...

    def assemble(self, size: int, dtypes: Sequence[DType], pieces: Sequence[Piece]) -> list[Any]:
        """Columns from pieces that do not overlap, with zeros in any gaps."""


class NumpyLibrary:
    block_size = 2**14

    def operation(self, node: Apply) -> Callable[..., Any]:
        return functools.partial(node.primitive.evaluate, NUMPY, **node.params)

    def from_numpy(self, array: Any) -> Any:
        return array

    def to_numpy(self, column: Any, dtype: DType) -> Any:
        return column

    def scalar(self, column: Any, dtype: DType) -> Any:
        return column[()]

    def arange(self, size: int) -> Array:
        return np.arange(size)

    def all(self, condition: Any) -> bool:
        return bool(condition.all())

    def places(self, condition: Any, size: int) -> Array:
        return condition.nonzero()[0] if condition.ndim else np.arange(size if condition else 0)

    def take(self, column: Any, places: Array) -> Any:
        return column[places] if column.ndim else column

    def assemble(self, size: int, dtypes: Sequence[DType], pieces: Sequence[Piece]) -> list[Any]:
        columns = [np.zeros(size, dtype) for dtype in dtypes]
        for places, parts in pieces:
            for column, part in zip(columns, parts, strict=True):
                column[places] = part
        return columns


class Interpreter:
    """The body of a map, ready to run with one library."""

    def __init__(self, library: Library, body: Region) -> None:
        self.library, self.body = library, body
        self.failure_numbers = {failure: n for n, failure in enumerate(failures(body))}
        self.captures = functools.cache(Region.captures)
        self.operation = functools.cache(library.operation)
        self._constants: dict[int, Any] = {}

    def constant(self, constant: Constant) -> Any:
        key = id(constant)  # quicker than its hash, and the body keeps it alive
        if key not in self._constants:
            self._constants[key] = self.library.from_numpy(constant.value)
        return self._constants[key]

    def run(self, start: int, stop: int, inputs: Sequence[Any]) -> list[Any] | Failed:
        """One block of the batch, given a column or a table for each parameter."""
        block = _Block(self, stop - start)
        values = dict(zip(self.body.params, inputs, strict=True))
        with np.errstate(all="ignore"):
            results = block.region(self.body, _Group(self, block.members, values))
        if block.lowest:
            return block.lowest._replace(position=start + block.lowest.position)
        return results

    def blocks(self, size: int) -> list[tuple[int, int]]:
        step = self.library.block_size
        return [(start, min(start + step, size)) for start in range(0, size, step)]


class EagerExecutable:
    """Runs on NumPy's arrays, which it hands to its library a block at a time."""

    library: Library = NumpyLibrary()

    def __init__(self, name: str, node: Map, target: object) -> None:
        self._interpreter = Interpreter(self.library, node.body)

    def run(self, batch: Batch, threads: int | None) -> Failed | None:
        library, interpreter = self.library, self._interpreter
        # `flat` takes at most 32 dimensions, and no array in memory has more that are not 1.
        inputs = [np.broadcast_to(array, batch.shape).squeeze() for array in batch.inputs]
        shared = [library.from_numpy(array) for array in batch.shared]
        for start, stop in interpreter.blocks(math.prod(batch.shape)):
            columns = [a.flat[start:stop].astype(a.dtype.newbyteorder("=")) for a in inputs]
            results = interpreter.run(start, stop, [*map(library.from_numpy, columns), *shared])
            if isinstance(results, Failed):
                return results
            for output, result, value in zip(
                batch.outputs, results, interpreter.body.results, strict=True
            ):
                output.squeeze().flat[start:stop] = library.to_numpy(result, value.type.dtype)
        return None

    def describe(self, threads: int | None) -> dict[str, str]:
        lanes = f"blocks of {self.library.block_size:,}"
        return {"lanes": lanes, "loops": "finished elements are dropped"}

    def listing(self, form: str) -> str:
        return ""


class _Group:
    """Some elements of a block, and the values they see: a column or a table each."""

    def __init__(self, interpreter: Interpreter, members: Any, values: dict[Var, Any]) -> None:
        self.interpreter, self.members, self.values = interpreter, members, values
        self.size: int = members.shape[0]

    def __getitem__(self, value: Value) -> Any:
        return self.values[value] if isinstance(value, Var) else self.interpreter.constant(value)

    def subset(self, chosen: Any, needed: Iterable[Var]) -> "_Group":
        take = self.interpreter.library.take
        values = {var: self[var] if var.type.shape else take(self[var], chosen) for var in needed}
        return _Group(self.interpreter, take(self.members, chosen), values)

    def where(self, condition: Any) -> Any:
        return self.interpreter.library.places(condition, self.size)


class _Block:
    def __init__(self, interpreter: Interpreter, size: int) -> None:
        self.interpreter, self.library, self.size = interpreter, interpreter.library, size
        self.members = self.library.arange(size)
        self.failed: Any = None  # a column, once any element has
        self.lowest: Failed | None = None

    def region(self, region: Region, group: _Group) -> list[Any]:
        for node in region.nodes:
            outputs = self.node(node, group, [group[value] for value in node.inputs])
            group.values.update(zip(node.outputs, outputs, strict=True))
        return [group[result] for result in region.results]

    def node(self, node: Node, group: _Group, inputs: list[Any]) -> Sequence[Any]:
        match node:
            case Apply():
                return [self.interpreter.operation(node)(*inputs)]
            case Branch():
                return self.branch(node, group, inputs[0])
            case Loop():
                return self.loop(node, group, *inputs)
            case Check():
                return self.check(node, group, *inputs)
        assert isinstance(node, Call)
        return self.call(node, group, inputs)

    def alive(self, group: _Group, condition: Any) -> Any:
        if self.failed is None:
            return condition
        return condition & ~self.library.take(self.failed, group.members)

    def outputs(self, node: Node, size: int, pieces: Sequence[Piece]) -> Sequence[Any]:
        return self.library.assemble(size, [output.type.dtype for output in node.outputs], pieces)

    def branch(self, node: Branch, group: _Group, condition: Any) -> Sequence[Any]:
        pieces = []
        for arm, takes in zip(node.regions, (condition, ~condition), strict=True):
            chosen = group.where(self.alive(group, takes))
            if chosen.shape[0] == group.size:
                return self.region(arm, group)
            if chosen.shape[0]:
                subset = group.subset(chosen, self.interpreter.captures(arm))
                pieces.append((chosen, self.region(arm, subset)))
        return self.outputs(node, group.size, pieces)

    def loop(self, node: Loop, group: _Group, bound: Any, *state: Any) -> Sequence[Any]:
        """`state` is the wish to go on, and then the carried values."""
        library, take, size = self.library, self.library.take, group.size
        pieces: list[Piece] = []
        places, trips = library.arange(size), np.int64(0)
        while True:
            step = library.from_numpy(trips)
            goes_on = self.alive(group, state[0] & (step < bound))
            carried = list(state[1:])
            if not library.all(goes_on):
                leaving, staying = group.where(~goes_on), group.where(goes_on)
                if not staying.shape[0]:
                    return self.outputs(node, size, [*pieces, (places, state)]) if pieces else state
                pieces.append((take(places, leaving), [take(c, leaving) for c in state]))
                group = group.subset(staying, self.interpreter.captures(node.body))
                places, bound, *carried = (take(c, staying) for c in (places, bound, *carried))
            group.values.update(zip(node.body.params, (step, *carried), strict=True))
            state, trips = tuple(self.region(node.body, group)), trips + 1

    def check(self, node: Check, group: _Group, holds: Any, *evidence: Any) -> Sequence[Any]:
        library = self.library
        if library.all(holds) or not (failing := group.where(self.alive(group, ~holds))).shape[0]:
            return []
        members = library.take(group.members, failing)
        if node.recoverable:
            piece = members, [library.from_numpy(np.True_)]
            self.fail(library.assemble(self.size, [BOOL], [piece])[0])
            return []
        first = int(failing[0])
        numbers = [
            library.scalar(column[first] if column.ndim else column, value.type.dtype)
            for column, value in zip(evidence, node.inputs[1:], strict=True)
        ]
        number = self.interpreter.failure_numbers[node.failure]
        self.lowest = Failed(int(members[0]), number, numbers)
        self.fail(self.members >= self.lowest.position)
        return []

    def fail(self, condition: Any) -> None:
        self.failed = condition if self.failed is None else self.failed | condition

    def call(self, node: Call, group: _Group, inputs: list[Any]) -> Sequence[Any]:
        group.values.update(zip(node.body.params, inputs, strict=True))
        before = self.failed
        results = self.region(node.body, group)
        if not node.catches:
            return results
        succeeded = self.alive(group, self.library.from_numpy(np.True_))
        self.failed = before
        if self.lowest:
            self.fail(self.members >= self.lowest.position)
        return [*results, succeeded]
