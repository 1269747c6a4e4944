"""Who may write to a column, and where its rows are.

A plain array is a column that nobody writes to. The others are `Held`, which is what keeps the
cost of filling an array linear: it is written in place, and the elements that take a branch, or
stay in a loop, keep their rows where they are.
"""

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

from loopwise._backends.eager.library import Library, Piece
from loopwise._ir.types import Type

# A core of up to this many entries is quicker to copy than to reach through its row number.
_WORTH_LEAVING = 32


class Right(enum.Enum):
    OWNED = "no other value sees these rows, so its last user may write to them"
    LENT = "its owner will write to them later, so it must be copied to outlive a region"
    FROZEN = "nobody writes to them"


class Held(NamedTuple):
    array: Any
    rows: Any  # each element's row of the array; `None` if that is the column as it stands
    right: Right


def held(column: Any) -> Held:
    return column if type(column) is Held else Held(column, None, Right.FROZEN)


def lent(column: Any) -> Any:
    is_owned = type(column) is Held and column.right is Right.OWNED
    return column._replace(right=Right.LENT) if is_owned else column


def is_batched(column: Any, type: Type) -> bool:
    return bool(held(column).array.ndim > len(type.shape))


class Columns:
    def __init__(self, library: Library) -> None:
        self.library = library

    def dense(self, column: Any) -> Any:
        """As an array, to be read now."""
        if type(column) is not Held:
            return column
        array, rows, _ = column
        return array if rows is None else self.library.take(array, rows)

    def frozen(self, column: Any) -> Any:
        """As an array that may be kept."""
        if type(column) is Held and column.rows is None and column.right is not Right.FROZEN:
            return self.library.copy(column.array)
        return self.dense(column)

    def owned(self, column: Any, type: Type, batch: tuple[int, ...] = ()) -> Held:
        """One to write to, with a row for each element of `batch`. It may be the same."""
        if batch and not is_batched(column, type):
            spread = self.library.xp.broadcast_to(self.dense(column), batch + type.sizes)
            return Held(self.library.copy(spread), None, Right.OWNED)
        if (own := held(column)).right is Right.OWNED:
            return own
        return Held(self.library.copy(self.dense(column)), None, Right.OWNED)

    def kept(self, column: Any, type: Type) -> Any:
        """One that may outlive the region that it is in."""
        is_lent = isinstance(column, Held) and column.right is Right.LENT
        return self.owned(column, type) if is_lent else column

    def subset(self, column: Any, type: Type, chosen: Any) -> Any:
        """For some of the elements. If one is chosen twice, the column must not be owned."""
        take = self.library.take
        if not type.shape:
            return take(column, chosen)
        if not is_batched(column, type):
            return lent(column)  # the other elements may need it too
        array, rows, right = held(column)
        rows = chosen if rows is None else take(rows, chosen)
        return Held(array, rows, right) if type.size > _WORTH_LEAVING else take(array, rows)

    def is_at(self, column: Any, home: Any) -> bool:
        """Whether it is in the rows that its elements have in an owned column of more elements."""
        return (
            type(column) is Held
            and type(home) is Held
            and column.rows is not None
            and column.right is home.right is Right.OWNED
            and self.library.coincide(column.array, home.array)
        )

    def parted(self, column: Any, home: Any) -> Any:
        """A part for `merged`, which keeps no array alive or in use but its home's."""
        return column if self.is_at(column, home) else self.frozen(column)

    def merged(
        self, size: int, types: Sequence[Type], pieces: Sequence[Piece], homes: Sequence[Any]
    ) -> list[Any]:
        """Columns from pieces of `parted` ones. A part that is `None` can have any value."""
        library, columns = self.library, list[Any]()
        for n, type in enumerate(types):
            given = [(places, parts[n]) for places, parts in pieces if parts[n] is not None]
            first = given[0][1] if given else self.zeros(type)
            if any(isinstance(part, Held) for _, part in given):
                columns.append(self._at_home(homes[n], type, given))
            elif all(part is first for _, part in given) and not is_batched(first, type):
                columns.append(first)
            else:
                columns.append(None)
        if left := [n for n, column in enumerate(columns) if column is None]:
            pieces = [
                (places, [self.zeros(types[n]) if parts[n] is None else parts[n] for n in left])
                for places, parts in pieces
            ]
            assembled = library.assemble(size, [types[n] for n in left], pieces)
            for n, array in zip(left, assembled, strict=True):
                columns[n] = Held(array, None, Right.OWNED) if types[n].shape else array
        return columns

    def _at_home(self, home: Held, type: Type, parts: Sequence[tuple[Any, Any]]) -> Held:
        library, array = self.library, home.array
        for places, part in parts:
            if not isinstance(part, Held):
                rows = places if home.rows is None else library.take(home.rows, places)
                values = library.xp.broadcast_to(part, (rows.shape[0], *type.sizes))
                array = library.put(array, [rows, *map(range, type.sizes)], values)
        return home._replace(array=array)

    def zeros(self, type: Type) -> Any:
        """Uniform, and taking no memory."""
        return self.library.xp.broadcast_to(self.library.zeros((), type.dtype), type.sizes)
