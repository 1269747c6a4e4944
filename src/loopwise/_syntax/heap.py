"""Logs every change to a mutable object, so that a branch or a loop can undo and merge it."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from loopwise._errors import Location, TraceError
from loopwise._syntax.objects import contents, is_inert, reachable, refill
from loopwise._trace.builder import Block, active
from loopwise._trace.scalars import Scalar
from loopwise._trace.storage import Storage

Changes = dict[int, tuple[Any, dict[Any, Any]]]  # by id: an object and what it held


@dataclass(eq=False)
class Record:
    holder: Any
    born: int = -1
    block: Block | None = None  # where it was made
    is_outside: bool = False
    is_spent: bool = False
    oldest_owner: float = math.inf  # when the oldest thing was born that it was ever stored in
    resized_at: Location | None = None
    # A merge copies objects. These are the ids of those that this one may really be.
    originals: frozenset[int] = frozenset()
    # Equal for the same object: a number, or for a copy a traced integer, or `None` if unknown.
    identity: Scalar = None
    blame: tuple[object, ...] = ()
    maker: Hashable = None  # for a NumPy array, the choice that would have it traced
    is_lent: bool = False  # whether a traced array may be a view of it

    @property
    def possibilities(self) -> frozenset[int]:
        return self.originals or frozenset({id(self.holder)})


@dataclass
class _Journal:
    since: int
    blame: tuple[object, ...]
    saved: Changes = field(default_factory=dict)


class Heap:
    def __init__(self, is_outside: Callable[[Any], bool], maker: Callable[[], Hashable]) -> None:
        self._is_outside = is_outside
        self._maker = maker
        self._records: dict[int, Record] = {}
        self._merged: list[Record] = []
        self._iterators: list[Record] = []
        self._journals: list[_Journal] = []
        self.tick = itertools.count().__next__

    def record(self, holder: Any) -> Record:
        """An object that was never registered counts as old, which is the safe mistake."""
        if id(holder) not in self._records:
            self._records[id(holder)] = Record(holder, identity=self.tick())
        return self._records[id(holder)]

    def new(self, holder: Any) -> Any:
        born = self.tick()
        self._records[id(holder)] = Record(holder, born, active().block, identity=born)
        return holder

    def adopt(self, value: Any) -> Any:
        """Register whatever is new in a value that code outside the interpreter has made."""
        if is_inert(value):
            return value
        for each in reachable(value, self.is_known):
            if not (is_inert(each) or isinstance(each, tuple) or self.is_known(each)):
                root = root_of(each)
                if not self.is_known(root):
                    self.record(self.new(root)).maker = (
                        isinstance(root, np.ndarray) and self._maker()
                    )
                self.record(each).born = self.record(root).born  # a view is its base
        return value

    def is_known(self, value: Any) -> bool:
        return id(value) in self._records or self._is_outside(value)

    def register(self, storage: Storage) -> int:
        record = self.record(self.new(storage))
        record.oldest_owner = -1  # its views go anywhere unseen
        return record.born

    def maker_of(self, array: Any) -> Hashable:
        return self.record(root_of(array)).maker

    def lend(self, array: Any) -> None:
        self.record(root_of(array)).is_lent = True

    def write_refusal(self, arrays: Sequence[Any], blame: Sequence[object]) -> TraceError:
        if not arrays or any(self.is_read_only(root_of(each)) for each in arrays):
            return TraceError(
                "this writes to an array that may be from outside the function, and so read-only",
                "Write to a .copy() of it, or write x = x + y for x += y.",
                _blame=blame,
            )
        return TraceError(
            "this array cannot take traced values, or be written to under traced control flow",
            "Create it with np.zeros or np.array, with at least one dimension, and a dtype that is "
            "bool, an integer, float32 or float64.",
            _blame=[*blame, *map(self.maker_of, arrays)],
        )

    def new_merged(
        self, copy: Any, sources: Sequence[Any], identity: Scalar, blame: tuple[object, ...]
    ) -> Any:
        record = self.record(self.new(copy))
        record.originals = frozenset().union(*(self.record(s).possibilities for s in sources))
        record.is_outside = any(map(self.is_read_only, sources))
        record.identity, record.blame = identity, blame
        self._merged.append(record)
        return copy

    def originals(self, holder: Any) -> list[Record]:
        return [self._records[key] for key in self.record(holder).possibilities]

    def possible_aliases(self, holder: Any) -> list[Record]:
        """The other objects that stand, for some elements, for the same object as this one."""
        record = self.record(holder)
        copies = [other for other in self._merged if other.originals & record.possibilities]
        originals = sorted(self.originals(holder), key=lambda each: each.born)
        return [other for other in (*originals, *copies) if other is not record]

    def note_stored(self, value: Any, holder: Any) -> None:
        age = self._age(holder)
        for each in reachable(value, self._is_outside):
            if not is_inert(each):
                self.record(each).oldest_owner = min(self.record(each).oldest_owner, age)

    def dies_with(self, holder: Any, variables: Any) -> bool:
        """Whether nothing can reach an object once the call with these variables has returned."""
        return self._age(holder) > self.record(variables).born

    def _age(self, holder: Any) -> float:
        records = [self.record(holder), *self.originals(holder)]
        return min(min(each.born, each.oldest_owner) for each in records)

    def is_read_only(self, holder: Any) -> bool:
        return self.record(holder).is_outside or self._is_outside(holder)

    @contextmanager
    def undone(self, blame: Iterable[object]) -> Iterator[Changes]:
        """Undo a region's changes to older objects, and leave them in the dict that is yielded."""
        journal = _Journal(self.tick(), tuple(blame))
        changes: Changes = {}
        self._journals.append(journal)
        try:
            yield changes
        finally:
            self._journals.pop()
            for key, (holder, before) in journal.saved.items():
                changes[key] = holder, contents(holder)
                refill(holder, before)

    def is_under_control_flow(self) -> bool:
        """Whether a traced value decides if, or how often, the code at hand runs."""
        return any(journal.blame for journal in self._journals)

    def save(self, holder: Any) -> None:
        """Call before changing an object."""
        if self._journals:
            journal = self._journals[-1]
            if id(holder) not in journal.saved and self.record(holder).born < journal.since:
                journal.saved[id(holder)] = holder, contents(holder)

    def replace(self, holder: Any, items: dict[Any, Any]) -> None:
        self.save(holder)
        refill(holder, items)

    def consume(self, holder: Any) -> None:
        """Call before using an object, such as an iterator, whose changes cannot be undone."""
        name, record = type(holder).__name__, self.record(holder)
        if self.is_read_only(holder):
            raise side_effect(f"using a {name} from outside the function may change it")
        blame = [each for j in self._journals if record.born < j.since for each in j.blame]
        is_older = self._journals and record.born < self._journals[-1].since
        if isinstance(holder, np.ndarray):
            root = self.record(root_of(holder))
            if is_older or root.is_lent or root.is_outside:
                raise self.write_refusal([holder], blame)
        elif record.is_spent or is_older:
            raise TraceError(
                f"how much of this {name} is used up or changed would depend on traced values",
                "Make it where it is used, or keep its items in a list.",
                _blame=[*blame, *record.blame],
            )
        if isinstance(holder, Iterator):
            self._iterators.append(record)

    def spend_iterators(self) -> None:
        """Call when a traced value has stopped a loop: an iterator may draw from any other."""
        for record in self._iterators:
            record.is_spent = True


def root_of(value: Any) -> Any:
    """The array whose memory a NumPy array uses. Anything else is its own root."""
    while isinstance(value, np.ndarray) and isinstance(value.base, np.ndarray):
        value = value.base
    return value


def side_effect(what: str, remedy: str = "") -> TraceError:
    return TraceError(
        f"{what}, which would happen once, while compiling, and not for each element",
        remedy or 'Do it before or after the call, or debug with backend="python".',
    )
