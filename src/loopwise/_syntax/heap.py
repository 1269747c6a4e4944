"""Logs every change to a mutable object, so that a branch or a loop can undo and merge it."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from loopwise._errors import Location, TraceError
from loopwise._syntax.objects import Conflict, contents, is_inert, reachable, refill

Changes = dict[int, tuple[Any, dict[Any, Any]]]  # by id: an object and what it held


@dataclass(eq=False)
class Record:
    holder: Any
    born: int = -1
    is_outside: bool = False
    is_spent: bool = False
    resized_at: Location | None = None
    # A merge copies objects. These are the ids of those that this one may really be.
    originals: frozenset[int] = frozenset()
    blame: tuple[object, ...] = ()

    @property
    def identities(self) -> frozenset[int]:
        return self.originals or frozenset({id(self.holder)})


@dataclass
class _Journal:
    since: int
    blame: tuple[object, ...]
    saved: Changes = field(default_factory=dict)


class Heap:
    def __init__(self, locate: Callable[[], Location], is_outside: Callable[[Any], bool]) -> None:
        self._locate = locate
        self._is_outside = is_outside
        self._records: dict[int, Record] = {}
        self._merged: list[Record] = []
        self._journals: list[_Journal] = []
        self.tick = itertools.count().__next__

    def record(self, holder: Any) -> Record:
        """An object that was never registered counts as old, which is the safe mistake."""
        return self._records.setdefault(id(holder), Record(holder))

    def new(self, holder: Any) -> Any:
        self._records[id(holder)] = Record(holder, self.tick())
        return holder

    def adopt(self, value: Any) -> Any:
        """Register whatever is new in a value that code outside the interpreter has made."""
        if is_inert(value):
            return value
        for each in reachable(value, self._is_known):
            if not (is_inert(each) or isinstance(each, tuple) or self._is_known(each)):
                self.new(each)
                if isinstance(each, np.ndarray) and id(each.base) in self._records:
                    self.record(each).born = self.record(each.base).born  # a view is its base
        return value

    def _is_known(self, value: Any) -> bool:
        return id(value) in self._records or self._is_outside(value)

    def new_merged(self, copy: Any, sources: Iterable[Any], blame: tuple[object, ...]) -> Any:
        record = self.record(self.new(copy))
        record.originals = self.identities(sources)
        record.is_outside = any(map(self.is_read_only, sources))
        record.blame = blame
        self._merged.append(record)
        return copy

    def identities(self, holders: Iterable[Any]) -> frozenset[int]:
        return frozenset().union(*(self.record(holder).identities for holder in holders))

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

    def save(self, holder: Any) -> None:
        """Call before changing an object."""
        if self._journals:
            journal = self._journals[-1]
            if id(holder) not in journal.saved and self.record(holder).born < journal.since:
                journal.saved[id(holder)] = holder, contents(holder)

    def replace(self, holder: Any, items: dict[Any, Any]) -> None:
        self.save(holder)
        refill(holder, items)

    def write(self, holder: Any, items: dict[Any, Any]) -> None:
        """Change an object on the program's behalf."""
        if self.is_read_only(holder):
            raise side_effect(f"this changes a {type(holder).__name__} from outside the function")
        record = self.record(holder)
        is_resized = contents(holder).keys() != items.keys()
        if is_resized:
            record.resized_at = self._locate()
        for alias, blame in self._possible_aliases(record):
            conflict = uncertain_alias(holder, blame)
            if is_resized:
                raise conflict.refusal()
            self.replace(alias, dict.fromkeys(contents(alias), conflict))
        self.replace(holder, items)

    def _possible_aliases(self, record: Record) -> list[tuple[Any, tuple[object, ...]]]:
        originals = [(self._records[key].holder, record.blame) for key in record.originals]
        return originals + [
            (other.holder, other.blame)
            for other in self._merged
            if other is not record and other.originals & record.identities
        ]

    def consume(self, holder: Any) -> None:
        """Call before using an object, such as an iterator, whose changes cannot be undone."""
        name, record = type(holder).__name__, self.record(holder)
        if self.is_read_only(holder):
            raise side_effect(f"using a {name} from outside the function may change it")
        blame = [each for j in self._journals if record.born < j.since for each in j.blame]
        if record.is_spent or (self._journals and record.born < self._journals[-1].since):
            raise TraceError(
                f"how much of this {name} is used up or changed would depend on traced values",
                "Make it where it is used, or keep its items in a list.",
                _blame=[*blame, *record.blame],
            )


def side_effect(what: str) -> TraceError:
    return TraceError(
        f"{what}, which would happen once, while compiling, and not for each element",
        'Do it before or after the call, or debug with backend="python".',
    )


def uncertain_alias(holder: Any, blame: Iterable[object]) -> Conflict:
    name = type(holder).__name__
    return Conflict(
        f"a {name} was written to, and a traced value decides whether this is the same {name}",
        "Copy it when choosing it, or assign to its items and not to its name.",
        blame,
    )
