"""The templates for arrays, and the aliasing between the copies that a merge makes of them."""

import itertools
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from loopwise._ir.graph import TRUE, Constant, Value, types_of
from loopwise._ir.ops import primitives as op
from loopwise._ir.types import BOOL, INT64, Type
from loopwise._syntax.heap import Changes, Heap
from loopwise._trace.builder import active, emit
from loopwise._trace.layout import is_contiguous
from loopwise._trace.scalars import cast
from loopwise._trace.storage import Content, Stale, Storage, TracedArray
from loopwise._trace.values import converted, is_array, kind_of_any
from loopwise._trace.views import View


@dataclass(eq=False)
class Held:
    """What one storage holds, which some path has written to."""

    type: Type


@dataclass(eq=False)
class Window:
    """Views of one storage that differ only in where they start, such as `A[i]` and `A[j]`."""

    example: TracedArray
    changes: Changes

    @property
    def type(self) -> Type:
        return self.example.type

    def fits(self, x: Any) -> bool:
        like = self.example
        return (
            isinstance(x, TracedArray)
            and (x.storage, x.is_writeable, x.fits) == (like.storage, like.is_writeable, TRUE)
            and x.unchecked_view.form == like.unchecked_view.form
        )


@dataclass(eq=False)
class Copy:
    """Any arrays of one shape. The merged one has a storage of its own."""

    label: int  # the same however the template widens
    type: Type
    may_not_fit: bool = False

    def joined(self, x: Any) -> "Copy":
        dtype = np.result_type(self.type.dtype, type_of(x).dtype)
        may_not_fit = self.may_not_fit or (isinstance(x, TracedArray) and x.fits is not TRUE)
        is_same = (dtype, may_not_fit) == (self.type.dtype, self.may_not_fit)
        return self if is_same else Copy(self.label, Type(dtype, self.type.shape), may_not_fit)


ArrayTemplate = Held | Window | Copy


def is_mergeable(value: object) -> bool:
    return isinstance(value, TracedArray) or (isinstance(value, np.ndarray) and is_array(value))


def type_of(x: Any) -> Type:
    return x.type if isinstance(x, TracedArray) else Type(kind_of_any(x).dtype, x.shape)


def content_of(x: TracedArray, changes: Changes) -> Content | Stale:
    """As it was at the end of a path."""
    key = id(x.storage)
    content: Content | Stale = changes[key][1]["content"] if key in changes else x.storage.content
    return content


def array_types(template: ArrayTemplate) -> list[Type]:
    if isinstance(template, Window):
        return types_of(template.example.unchecked_view.offsets())
    if isinstance(template, Held):
        return [template.type]
    return [template.type, Type(INT64), *[Type(BOOL)] * template.may_not_fit]


@dataclass
class _Origins:
    """What a copy may really be, on any path."""

    storages: dict[Storage, bool] = field(default_factory=dict)  # as in `Storage.aliases`
    parts: dict[Storage, frozenset[View]] = field(default_factory=dict)
    copies: dict[int, bool] = field(default_factory=dict)  # by label
    concrete: dict[Hashable, Any] = field(default_factory=dict)  # one for each maker
    is_outside: bool = False
    is_writeable: bool = True
    is_contiguous: bool = True


class Copies:
    """The copies that one branch or loop makes."""

    def __init__(self, heap: Heap, since: int, blame: tuple[object, ...]) -> None:
        self._heap, self._since, self._blame = heap, since, blame
        self._origins: dict[int, _Origins] = {}
        self._built: dict[int, Storage] = {}
        self._renamed: list[tuple[Storage, Value]] | None = None

    def note_path(self, sources: Sequence[tuple[Copy, Any]]) -> bool:
        """Take in the arrays that one path has, and tell whether anything about them is new."""
        is_new = False
        for copy, x in sources:
            old = self._origins.setdefault(copy.label, _Origins())
            new = self._origins[copy.label] = self._with_source(old, x)
            for other, y in sources:
                if other is not copy and (is_whole := _aliasing(x, y)) is not None:
                    new.copies[other.label] = new.copies.get(other.label, True) and is_whole
            is_new |= _summary(old) != _summary(new)
        return is_new

    def _with_source(self, origins: _Origins, x: Any) -> _Origins:
        new = replace(origins, storages={**origins.storages}, copies={**origins.copies})
        new.parts = {**origins.parts}
        # A concrete array that the path made can have other names too.
        concrete = x.storage.concrete if isinstance(x, TracedArray) else (x,)
        for each in concrete:
            self._heap.lend(each)
        new.concrete = origins.concrete | {self._heap.maker_of(each): each for each in concrete}
        new.is_contiguous &= is_contiguous(x)
        if isinstance(x, TracedArray):
            new.is_outside |= x.storage.is_outside
            new.is_writeable &= x.is_writeable
            for storage, is_whole in itertools.chain(
                [(x.storage, True)], x.storage.aliases.items()
            ):
                if storage.block.is_open and not storage.is_outside:
                    is_whole = is_whole and x.unchecked_view.is_whole
                    new.storages[storage] = new.storages.get(storage, True) and is_whole
                    new.parts[storage] = new.parts.get(storage, frozenset()) | _parts(x, storage)
        return new

    @contextmanager
    def between_trips(self) -> Iterator[None]:
        """For extracting the values that a loop hands to its next trip."""
        self._renamed = []
        yield
        self._renamed = None

    def extract(self, template: ArrayTemplate, x: Any, changes: Changes) -> list[Value]:
        if isinstance(template, Held):
            return [cast(x.value, template.type.dtype)]
        if isinstance(template, Window):
            return list(x.unchecked_view.offsets())
        if isinstance(x, TracedArray):
            content = content_of(x, changes)
            assert isinstance(content, Content)
            value = cast(content.read(x.unchecked_view), template.type.dtype)
            identity, fits = self._identity(template, x.storage), x.fits
        else:
            value, identity, fits = converted(x, template.type.dtype), Constant(-1, INT64), TRUE
        return [value, identity, *[fits] * template.may_not_fit]

    def _identity(self, copy: Copy, storage: Storage) -> Value:
        """A storage made on this trip takes a label, so that the next can reuse its number."""
        if self._renamed is None:
            return storage.identity
        label: Value = Constant(copy.label, INT64)
        for other, taken in self._renamed:
            if other is storage or other in storage.aliases:
                is_same = emit(op.equal, other.identity, storage.identity)
                label = emit(op.select, is_same, taken, label)
        is_older = emit(op.less, storage.identity, Constant(self._since, INT64))
        self._renamed.append((storage, emit(op.select, is_older, storage.identity, label)))
        return self._renamed[-1][1]

    def build(self, template: ArrayTemplate, values: Iterator[Value]) -> Any:
        if isinstance(template, Held):
            return Content(next(values), template.type.dtype, active().block)
        if isinstance(template, Window):
            return template.example.through(template.example.unchecked_view.with_offsets(values))
        array, origins = TracedArray.of(next(values)), self._origins[template.label]
        storage = self._built[template.label] = array.storage
        storage.identity, storage.blame = next(values), self._blame
        storage.is_outside, storage.concrete = origins.is_outside, (*origins.concrete.values(),)
        array.is_writeable, storage.is_in_c_order = origins.is_writeable, origins.is_contiguous
        storage.parts = origins.parts
        array.fits = next(values) if template.may_not_fit else TRUE
        others = {
            self._built[n]: is_whole for n, is_whole in origins.copies.items() if n in self._built
        }
        for alias, is_whole in (origins.storages | others).items():
            if alias.block.is_open:
                storage.aliases[alias] = alias.aliases[storage] = is_whole
        return array


def _parts(x: TracedArray, storage: Storage) -> frozenset[View]:
    """What `x` may show of a storage. A view with traced offsets may show anything."""
    view = x.unchecked_view
    is_fixed = all(isinstance(offset, Constant) for offset in view.offsets())
    return frozenset({view}) if storage is x.storage and is_fixed else x.storage.parts_of(storage)


def _aliasing(x: Any, y: Any) -> bool | None:
    """`None` if two arrays share no entries; else whether, if they do, they are the same."""
    if not isinstance(x, TracedArray) or not isinstance(y, TracedArray):
        return None
    a, b = x.unchecked_view, y.unchecked_view
    if x.storage is y.storage:
        return None if a.is_apart_from(b) else a.is_whole and b.is_whole
    is_whole = x.storage.aliases.get(y.storage)
    return is_whole and a.is_whole and b.is_whole


def _summary(origins: _Origins) -> Any:
    flags = origins.is_outside, origins.is_writeable, origins.is_contiguous
    return origins.storages, origins.parts, origins.copies, origins.concrete.keys(), flags
