"""Looping over anything: as a loop in the graph where that is possible, and unrolled if not."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn, Protocol

import numpy as np

from loopwise._errors import TraceError
from loopwise._ir.graph import Constant
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.structured import UNBOUNDED
from loopwise._ir.types import INT64, UINT64
from loopwise._syntax import access, calls, control
from loopwise._syntax.objects import StandIn, is_container, is_inert, usable
from loopwise._syntax.session import LONGEST_UNROLLED, Remedy, current
from loopwise._syntax.source import has_user_methods
from loopwise._trace import indexing
from loopwise._trace.builder import check, emit
from loopwise._trace.comparisons import logical_not, where
from loopwise._trace.conversions import to_index
from loopwise._trace.functions import clip, maximum
from loopwise._trace.scalars import Scalar, Traced, blame, cast, value_of, wrap
from loopwise._trace.storage import TracedArray
from loopwise._trace.table import Table
from loopwise._trace.values import is_array, viewable

Visit = Callable[[Any], None]
ENDLESS = int(UNBOUNDED.value)  # the length of `itertools.count()`, told apart by `is`
_LONGEST_UNROLLED_ARRAY = 16  # of concrete numbers


class Exit(Protocol):
    """How a `for` statement tells that it has been left, by `break` or `return`."""

    def has_left(self) -> Scalar: ...

    def unless_left(self, trip: Callable[[], Any]) -> None: ...

    def repeat(self, trip: Callable[[Scalar], Scalar]) -> None:
        """Loop until it is left, as `while True` does."""


class Indexed(StandIn):
    """A sequence whose length and positions may be traced."""

    def __init__(self, length: Scalar, item: Callable[[Scalar], Any]) -> None:
        self.length = length
        self.item = item

    def __iter__(self) -> Iterator[Any]:
        if isinstance(self.length, Traced):
            raise TraceError(
                "the number of items here is only known at run time",
                "Use a `for` loop, or sum, min, max, any or all, which need no list.",
                _blame=blame(self.length),
            )
        return map(self.item, range(self.length))

    def __getitem__(self, key: Any) -> Any:
        raise TraceError(
            "a range or a slice with traced bounds can be looped over, but not indexed",
            "Compute the position in the whole.",
            _blame=blame(self.length),
        )


class Range(Indexed):
    """`range` with traced bounds. Its own arithmetic wraps, since every item is within them."""

    def __init__(self, *bounds: Scalar) -> None:
        if not 1 <= len(bounds) <= 3:
            raise TypeError(f"range expected 1 to 3 arguments, got {len(bounds)}")
        given = [to_index(bound) for bound in bounds]
        self.start, self.stop, self.step = (0, *given, 1) if len(given) == 1 else (*given, 1)[:3]
        check(value_of(self.step != 0), lambda: ValueError("range() arg 3 must not be zero"))
        rises = self.step > 0
        low, high = where(rises, self.start, self.stop), where(rises, self.stop, self.start)
        span = cast(emit(op.subtract, value_of(high), value_of(low)), UINT64)
        if isinstance(self.step, Traced) or abs(self.step) != 1:
            one, stride = Constant(1, UINT64), cast(emit(op.absolute, value_of(self.step)), UINT64)
            span = emit(op.add, emit(op.truncate_divide, emit(op.subtract, span, one), stride), one)
        count = cast(emit(op.minimum, span, Constant(2**63 - 1, UINT64)), INT64)
        length = where(low < high, wrap(count, weak=True), 0)
        super().__init__(length, functools.partial(_term, self.start, self.step))


class Part(Indexed):
    """`array[start:stop]` with traced bounds, which can be looped over, but has no shape."""

    description = "a slice whose length depends on traced values"

    def __init__(self, array: Any, bounds: slice) -> None:
        self._bounds = bounds.start, bounds.stop, bounds.step
        if bounds.step is not None:
            raise self.refusal()
        size = len(array)

        def clamped(bound: Scalar, default: int) -> Scalar:
            bound = default if bound is None else to_index(bound)
            return clip(where(bound < 0, clip(bound, -size, 0) + size, bound), 0, size)

        start, stop = clamped(bounds.start, 0), clamped(bounds.stop, size)
        super().__init__(maximum(stop - start, 0), lambda position: array[start + position])

    def refusal(self, use: str = "") -> TraceError:
        return indexing.varying_slice_error(*self._bounds)

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise self.refusal()

    __setitem__ = __array__ = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        if not name.startswith("_") and hasattr(np.ndarray, name):
            raise self.refusal()
        raise AttributeError(f"an array has no attribute {name!r}")


def part_of(array: Table | TracedArray, bounds: slice) -> Any:
    part = indexing.unchecked_slice(array, bounds) if isinstance(array, TracedArray) else None
    if part is None:
        return Part(array, bounds)
    if bounds.step is None:
        part.clamped = lambda: Part(array, bounds)
    return part


def _term(start: Scalar, step: Scalar, position: Scalar) -> Scalar:
    offset = emit(op.multiply, value_of(position), value_of(step))
    return wrap(emit(op.add, value_of(start), offset), weak=True)


class Lazy(StandIn):
    """An iterator that can run as loops in the graph, so long as nothing has taken an item."""

    _started: Iterator[Any] | None = None

    def push(self, visit: Visit, exit: Exit, node: Any) -> None:
        raise NotImplementedError

    def pull(self) -> Iterator[Any]:
        raise NotImplementedError

    def __new__(cls, *args: Any) -> Any:
        return current().heap.new(super().__new__(cls))

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        current().heap.consume(self)
        if self._started is None:
            self._started = self.pull()
        return next(self._started)


class IndexedIterator(Lazy):
    """What `enumerate`, `zip` and `reversed` make of ranges and arrays."""

    def __init__(self, sequence: Indexed) -> None:
        self.sequence = sequence

    def push(self, visit: Visit, exit: Exit, node: Any) -> None:
        for_each(self.sequence, visit, exit, node)

    def pull(self) -> Iterator[Any]:
        return iter(self.sequence)


def as_indexed(value: Any) -> Indexed | None:
    if isinstance(value, Table):
        return Indexed(len(value), value.__getitem__)
    is_long = type(value) is np.ndarray and is_array(value) and len(value) > _LONGEST_UNROLLED_ARRAY
    if is_long and not current().prefers_concrete:
        current().has_traced_early, value = True, viewable(value)
    if isinstance(value, TracedArray):
        if value.clamped:
            part: Part = value.clamped()
            return part
        return Indexed(value.shape[0], functools.partial(indexing.row, value))
    if isinstance(value, range):
        numbers = value[: 2**63 - 1]
        return Indexed(len(numbers), functools.partial(_range_item, numbers))
    if isinstance(value, IndexedIterator) and value._started is None:
        return value.sequence
    return value if isinstance(value, Indexed) else None


def _range_item(numbers: range, position: Scalar) -> Scalar:
    if not isinstance(position, Traced):
        return numbers[position]
    value_of(numbers[-1])  # raises if the items do not fit in 64 bits
    return _term(numbers.start, numbers.step, position)


def use_up(iterable: Any) -> None:
    """Note that a lazy iterator has run in the graph, and so cannot be asked for more."""
    if isinstance(iterable, Lazy):
        current().heap.consume(iterable)
        current().heap.record(iterable).is_spent = True


def items(iterable: Any) -> Iterator[Any]:
    """The items one at a time, for uses that need each as a Python value."""
    session = current()
    if method := access.special_method(usable(iterable), "__iter__"):
        iterable = session.outside.settle(calls.call(method, [], {}))
    elif session.outside.holds(iterable) and not isinstance(iterable, Iterator):
        iterable = session.outside.settle(session.outside.read(iterable, _listed))
    if isinstance(iterable, Iterator) and not is_inert(iterable):
        session.heap.consume(iterable)
    if not (is_inert(iterable) or is_container(iterable)) and has_user_methods(iterable):
        session.outside.reads.is_volatile = True
    if isinstance(iterable, Traced):
        raise TypeError(f"'{iterable.kind}' object is not iterable")
    return _counted(iterable)


def _listed(iterable: Any, key: None) -> list[Any]:
    return list(iterable)


def _counted(iterable: Iterable[Any]) -> Iterator[Any]:
    session = current()
    is_finite = is_container(iterable)
    for item in iterable:
        if not is_finite:
            session.count_unrolled_trip()
        yield session.heap.adopt(item)


def for_each(iterable: Any, visit: Visit, exit: Exit, node: Any) -> None:
    """Visit each item in turn, until the loop is left."""
    if isinstance(iterable, Lazy) and iterable._started is None:
        use_up(iterable)
        iterable.push(visit, exit, node)
        return
    session = current()
    if (sequence := as_indexed(iterable)) is not None:
        length = sequence.length
        can_unroll = not isinstance(length, Traced) and length <= LONGEST_UNROLLED
        site = session.site(node, length) if can_unroll else None

        def trip(step: Scalar) -> Scalar:
            visit(sequence.item(step))
            return logical_not(exit.has_left())

        if length is ENDLESS:
            exit.repeat(trip)
            return
        if not can_unroll or (length > 1 and site not in session.pinned):
            peeling = None
            if not isinstance(length, Traced):
                peeling = Remedy("peel the first trip", session.site(node, length))
            if peeling not in session.pinned:
                control.loop(value_of(length), True, trip, site, peeling=peeling)
                return
            visit(sequence.item(0))
            rest = value_of(length - 1), True, lambda step: trip(step + 1), site
            exit.unless_left(lambda: control.loop(*rest))
            return
    for item in items(iterable):
        exit.unless_left(functools.partial(visit, item))
        if exit.has_left() is True:
            break
    if isinstance(exit.has_left(), Traced) and isinstance(iterable, Iterator):
        session.heap.spend_iterators()
