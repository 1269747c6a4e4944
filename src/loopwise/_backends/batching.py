"""Applies a primitive to many elements at once, for the backends that are an array library.

A *column* holds a value for each element, along a first axis that its type does not have. Without
that axis it is *uniform*: the one value that they all share.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

from loopwise._ir.graph import Value, types_of
from loopwise._ir.ops import arrays
from loopwise._ir.ops.primitive import Apply, Primitive
from loopwise._ir.types import DType, Shape, common_shape

# For each axis, a slice or indices that are in range. Those have all no dimensions, or all one of
# the same length, which then comes first in the window.
Places: TypeAlias = Sequence[Any]


class Arrays(Protocol):
    """An array library, on one device."""

    xp: Any  # with the standard's functions that move entries about
    writes_in_order: bool  # whether `put` keeps the last of repeated indices

    @property
    def widest_float(self) -> DType: ...

    def routine(self, name: str, dtype: DType) -> Callable[..., Any]:
        """It takes operands with the same leading axes, and gives a new array or several."""

    def elementwise(self, node: Apply) -> Callable[..., Any]: ...

    def cast(self, column: Any, source: DType, target: DType) -> Any: ...

    def zeros(self, shape: Shape, dtype: DType) -> Any: ...

    def total(self, rows: Any, dtype: DType) -> Any:
        """Their sum in the widest float, in an order that no number of threads changes."""

    def arange(self, size: int) -> Any: ...

    def clamp(self, indices: Any, size: int) -> Any: ...

    def reduce(self, primitive: Primitive, x: Any, axes: Shape, dtype: DType) -> Any: ...

    def matmul(self, a: Any, b: Any, dtype: DType) -> Any: ...

    def get(self, x: Any, places: Places) -> Any: ...

    def put(self, x: Any, places: Places, values: Any) -> Any:
        """Gives the changed array, and may use `x` for it. `values` has the window's shape."""

    def add(self, x: Any, places: Places, values: Any, is_distinct: bool) -> Any:
        """Like `put`. `is_distinct` promises that no index is repeated."""


def batch_of(column: Any, rank: int) -> Shape:
    """The shape before a core of this rank: one size, or none."""
    return tuple(column.shape[: column.ndim - rank])


def aligned(xp: Any, column: Any, rank: int, wanted: int) -> Any:
    """Ready to broadcast with cores of a higher rank."""
    if column.ndim == rank or rank == wanted:
        return column
    return xp.reshape(column, (column.shape[0], *[1] * (wanted - rank), *column.shape[1:]))


def sum_of_rows(xp: Any, rows: Any) -> Any:
    """It uses no reduction of the library's, so no number of threads changes its order."""
    while half := rows.shape[0] // 2:
        pairs = rows[:half, ...] + rows[half : 2 * half, ...]
        rows = xp.concat([pairs, rows[-1:, ...]]) if rows.shape[0] % 2 else pairs
    return rows[0, ...]


def rule(library: Arrays, node: Apply) -> Callable[..., Any]:
    """The node as a function of columns. Those that take a `Window` are left to the backend."""
    xp, primitive, params = library.xp, node.primitive, node.params
    ranks, output = [len(value.type.shape) for value in node.inputs], node.outputs[0].type
    rank = len(output.shape)
    if primitive.is_elementwise:
        function = library.elementwise(node)
        if all(own == rank for own in ranks):
            return function
        return lambda *xs: function(
            *(aligned(xp, x, own, rank) for x, own in zip(xs, ranks, strict=True))
        )

    def shifted(x: Any) -> Shape:
        return tuple(axis + x.ndim - ranks[0] for axis in params["axes"])

    def concat(*parts: Any) -> Any:
        batch = max(batch_of(part, rank) for part in parts)
        spread = [xp.broadcast_to(x, (*batch, *x.shape[x.ndim - rank :])) for x in parts]
        return xp.concat(spread, axis=params["axis"] + len(batch))

    if primitive in arrays.REDUCTIONS:
        return lambda x: (
            library.reduce(primitive, x, shifted(x), output.dtype) if params["axes"] else x
        )
    rules: dict[Primitive, Callable[..., Any]] = {
        arrays.reshape: lambda x: xp.reshape(x, batch_of(x, ranks[0]) + output.sizes),
        arrays.transpose: lambda x: xp.permute_dims(x, (0,) * (x.ndim - rank) + shifted(x)),
        arrays.broadcast: lambda x: xp.broadcast_to(
            aligned(xp, x, ranks[0], rank), batch_of(x, ranks[0]) + output.sizes
        ),
        arrays.concat: concat,
        arrays.iota: lambda: library.arange(params["size"]),
        arrays.matmul: lambda a, b: matmul(library, a, b, rank, output.dtype),
    }
    return rules[primitive]


def matmul(library: Arrays, a: Any, b: Any, rank: int, dtype: DType) -> Any:
    """A uniform matrix meets the rows, or the columns, of all the elements in one product."""
    xp = library.xp
    if a.ndim == b.ndim:
        return library.matmul(a, b, dtype)
    if b.ndim > rank:
        return matmul(library, b.mT, a.mT, rank, dtype).mT
    size, *leading, rows, inner = a.shape
    stacked = xp.reshape(xp.moveaxis(a, 0, rank - 2), (*leading, size * rows, inner))
    product = xp.reshape(library.matmul(stacked, b, dtype), (*leading, size, rows, b.shape[-1]))
    return xp.moveaxis(product, rank - 2, 0)


class Window:
    """Reads and writes the window of a column that a key and its indices choose.

    With `rows`, each element's value is the row of `x` that those name. An `x` that is written
    to by elements that differ must not be uniform, unless they are all adding to it.
    """

    def __init__(self, library: Arrays, key: arrays.Key, indices: Sequence[Value]) -> None:
        self.library, self.xp, self.key = library, library.xp, key
        self.ranks = [len(index.type.shape) for index in indices]
        self.outer = common_shape(*types_of(indices))
        self.lengths = tuple(len(part) for part in key if part is not None)
        self.rank = len(self.outer) + len(self.lengths)
        self.may_repeat = math.prod(self.outer) > 1
        self._axes = [axis - len(key) for axis, part in enumerate(key) if part is None]

    def batch(self, indices: Sequence[Any]) -> Shape:
        return max(map(batch_of, indices, self.ranks), default=())

    def _places(self, x: Any, rows: Any, indices: Sequence[Any]) -> tuple[Places, Shape]:
        """And the shape that the window has before the slices' lengths."""
        library, xp, rank = self.library, self.xp, len(self.outer)
        key: list[Any] = list(self.key)
        for axis, index, own in zip(self._axes, indices, self.ranks, strict=True):
            key[axis] = aligned(xp, library.clamp(index, x.shape[axis]), own, rank)
        batch = self.batch(indices)
        if x.ndim > len(key):
            if rows is None and not batch and not rank:
                return [range(x.shape[0]), *key], (x.shape[0],)
            rows = library.arange(x.shape[0]) if rows is None else rows
            key, batch = [aligned(xp, rows, 0, rank), *key], (rows.shape[0],)
        if not (lead := batch + self.outer):
            return key, lead
        flat = (math.prod(lead),)
        return [
            at if isinstance(at, range) else xp.reshape(xp.broadcast_to(at, lead), flat)
            for at in key
        ], lead

    def _terms(self, values: Any, rank: int, lead: Shape) -> Any:
        shape = lead + self.lengths
        if values.shape != shape:
            values = self.xp.broadcast_to(aligned(self.xp, values, rank, self.rank), shape)
        return self.xp.reshape(values, (math.prod(lead), *self.lengths)) if lead[1:] else values

    def read(self, x: Any, rows: Any, indices: Sequence[Any]) -> Any:
        places, lead = self._places(x, rows, indices)
        window = self.library.get(x, places)
        return self.xp.reshape(window, lead + self.lengths) if lead[1:] else window

    def write(self, x: Any, rows: Any, indices: Sequence[Any], values: Any, rank: int) -> Any:
        """`rank` is that of the values' type."""
        places, lead = self._places(x, rows, indices)
        values = self._terms(values, rank, lead)
        if self.may_repeat and not self.library.writes_in_order:
            values = self.xp.take(values, self._last_writers(x, places), axis=0)
        return self.library.put(x, places, values)

    def add(
        self,
        x: Any,
        rows: Any,
        indices: Sequence[Any],
        values: Any,
        rank: int,
        *,
        is_shared: bool = False,
    ) -> Any:
        """`is_shared` if several elements may add to one place."""
        places, lead = self._places(x, rows, indices)
        is_distinct = not lead or not (is_shared or self.may_repeat)
        return self.library.add(x, places, self._terms(values, rank, lead), is_distinct)

    def _last_writers(self, x: Any, places: Places) -> Any:
        """For each index, the last that equals it. Given its value, they may write in any order."""
        xp = self.xp
        positions: Any = 0
        for at, size in zip(places, x.shape, strict=True):
            if not isinstance(at, range):
                positions = positions * size + at
        order = xp.argsort(positions, stable=True)
        after = xp.searchsorted(xp.take(positions, order, axis=0), positions, side="right")
        return xp.take(order, after - 1, axis=0)


def tight_slice(part: range) -> slice:
    """The standard allows no stop that is out of range."""
    stop = part[-1] + (1 if part.step > 0 else -1) if part else part.start
    return arrays.as_slice(range(part.start, stop, part.step))


def indexed_first(xp: Any, x: Any, places: Places) -> tuple[Any, tuple[Any, ...]]:
    """A view with the slices taken and the indexed axes first, and the indices for those."""
    is_slice = [isinstance(at, range) for at in places]
    if any(is_slice):
        x = x[tuple(tight_slice(at) if isinstance(at, range) else slice(None) for at in places)]
        if is_slice != sorted(is_slice):
            x = xp.permute_dims(x, tuple(sorted(range(x.ndim), key=is_slice.__getitem__)))
    return x, tuple(at for at in places if not isinstance(at, range))
