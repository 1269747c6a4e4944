"""Crosses a loop of any length in fixed memory, by running its trips again from saved states.

There are three levels. The loop itself saves its state at a stride that doubles whenever the slots
run out, so its length need not be known. Each span between those is run again with a finer stride,
and each span of that is recorded on a tape. So a trip runs three times, besides its way back. Past
about `slots**3` trips a fine span outgrows the tape, and each part of it is reached from its start.
"""

from collections.abc import Callable
from dataclasses import replace

from loopwise._ir.graph import TRUE, Region, Value
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.structured import Loop
from loopwise._trace import shaping
from loopwise._trace.builder import emit
from loopwise._transforms import structures
from loopwise._transforms.jvp import inline
from loopwise._transforms.prune import prune
from loopwise._transforms.reverse.bounded import (
    Substitute,
    Trip,
    Values,
    play_back,
    record,
    tapes_for,
)
from loopwise._transforms.reverse.residuals import unchecked
from loopwise._transforms.structures import integer

_LEVELS = 3
_BYTES_A_LEVEL = 2**24
_FEWEST_SLOTS, _MOST_SLOTS = 8, 128
_ZERO, _ONE = integer(0), integer(1)


class Checkpointer:
    def __init__(self, loop: Loop, trip: Trip) -> None:
        self.loop, self.size = loop, len(loop.inputs) - 2
        known = unchecked(trip.forward)  # and how many trips there are is known too
        self.trip = Trip(replace(known, results=[TRUE, *known.results[1:]]), trip.backward)
        state_bytes, given = max(_needed_bytes(self.trip), 1), loop.reversal.checkpoints
        affordable = min(max(_BYTES_A_LEVEL // state_bytes, _FEWEST_SLOTS), _MOST_SLOTS)
        slots = affordable if isinstance(given, str) else given // _LEVELS
        self.slots = max(slots + slots % 2, 2)
        # The tape gets as much memory as a level, which is many trips if the state is a buffer.
        self.tape_length = max(self.slots * state_bytes // max(trip.bytes, 1), 1)

    def reverse(self, cotangents: Values, substitute: Substitute) -> Values:
        steps, stride, *tables = substitute(self._saving)
        return self._from_tables(_ZERO, steps, stride, tables, cotangents, self._coarse_span)

    def _saving(self) -> Values:
        """The loop's outputs, its number of trips, the stride, and a table for each value."""
        bound, enter, *initial = self.loop.inputs

        def span(_: Value, wish: Value, steps: Value, *values: Value) -> Values:
            state, saved = values[: self.size], values[self.size :]
            is_full = emit(op.equal, saved[0], integer(self.slots))
            slot, stride, *tables = structures.branch(
                is_full, lambda: self._thinned(*saved), lambda: saved
            )
            tables, start = _stored(tables, state, slot), emit(op.multiply, slot, stride)

            def trip(done: Value, _: Value, *state: Value) -> Values:
                step = emit(op.add, start, done)
                wish, *following = inline(self.loop.body, [step, *state])
                return [wish, emit(op.add, step, _ONE), *following]

            allowed = emit(op.minimum, stride, emit(op.subtract, bound, start))
            wish, steps, *after = structures.loop(allowed, TRUE, [start, *state], trip)
            goes_on = emit(op.bitwise_and, wish, emit(op.less, steps, bound))
            return [goes_on, wish, steps, *after, emit(op.add, slot, _ONE), stride, *tables]

        saved = [_ZERO, integer(self.tape_length), *tapes_for(initial, self.slots)]
        _, wish, steps, *rest = structures.loop(
            bound, enter, [enter, _ZERO, *initial, *saved], span
        )
        return [wish, *rest[: self.size], steps, *rest[self.size + 1 :]]

    def _thinned(self, slot: Value, stride: Value, *tables: Value) -> Values:
        def move(to: Value, *tables: Value) -> Values:
            return _stored(tables, [shaping.index(x, emit(op.add, to, to)) for x in tables], to)

        half = integer(self.slots // 2)
        return [half, emit(op.add, stride, stride), *structures.repeat(half, tables, move)]

    def _advanced(self, start: Value, count: Value, state: Values) -> Values:
        def trip(done: Value, *state: Value) -> Values:
            return inline(self.trip.forward, [emit(op.add, start, done), *state])[1 : self.size + 1]

        return structures.repeat(count, state, trip)

    def _from_tables(
        self,
        start: Value,
        length: Value,
        stride: Value,
        tables: Values,
        cotangents: Values,
        cross: Callable[[Value, Value, Values, Values], Values],
    ) -> Values:
        def visit(slot: Value, offset: Value, span: Value, cotangents: Values) -> Values:
            state = [shaping.index(table, slot) for table in tables]
            return cross(emit(op.add, start, offset), span, state, cotangents)

        return _last_to_first(length, stride, cotangents, visit)

    def _coarse_span(
        self, start: Value, length: Value, state: Values, cotangents: Values
    ) -> Values:
        stride = emit(op.maximum, _parts(length, integer(self.slots)), integer(self.tape_length))
        last = emit(op.subtract, _parts(length, stride), _ONE)

        def save(slot: Value, *values: Value) -> Values:
            tables = _stored(values[self.size :], values[: self.size], slot)
            count = emit(op.select, emit(op.less, slot, last), stride, _ZERO)
            first = emit(op.add, start, emit(op.multiply, slot, stride))
            return [*self._advanced(first, count, values[: self.size]), *tables]

        initial = [*state, *tapes_for(state, self.slots)]
        tables = structures.repeat(emit(op.add, last, _ONE), initial, save)[self.size :]
        return self._from_tables(start, length, stride, tables, cotangents, self._fine_span)

    def _fine_span(self, start: Value, length: Value, state: Values, cotangents: Values) -> Values:
        def visit(_: Value, offset: Value, span: Value, cotangents: Values) -> Values:
            first, there = emit(op.add, start, offset), self._advanced(start, offset, state)
            tapes = record(self.trip, first, span, [TRUE, *there], self.tape_length)[2]
            return play_back(self.trip, first, span, tapes, cotangents)

        return _last_to_first(length, integer(self.tape_length), cotangents, visit)


def _stored(tables: Values, state: Values, slot: Value) -> list[Value]:
    return [shaping.update(table, x, slot) for table, x in zip(tables, state, strict=True)]


def _parts(length: Value, stride: Value) -> Value:
    return emit(op.truncate_divide, emit(op.add, length, emit(op.subtract, stride, _ONE)), stride)


def _last_to_first(
    length: Value,
    stride: Value,
    cotangents: Values,
    visit: Callable[[Value, Value, Value, Values], Values],
) -> Values:
    """`visit(number, offset, length, cotangents)` gives the cotangents before one span."""
    count = _parts(length, stride)

    def one(done: Value, *cotangents: Value) -> Values:
        number = emit(op.subtract, emit(op.subtract, count, _ONE), done)
        offset = emit(op.multiply, number, stride)
        span = emit(op.minimum, stride, emit(op.subtract, length, offset))
        return visit(number, offset, span, cotangents)

    return structures.repeat(count, cotangents, one)


def _needed_bytes(trip: Trip) -> int:
    """Of the state that the residuals depend on. The rest, and its tables, will be pruned."""
    body, needed = trip.forward, list[int]()
    while True:
        results = [*trip.residuals, *(body.results[n] for n in needed)]
        used = set(prune(Region(body.params, body.nodes, results).closed()).uses())
        found = [n for n in range(1, len(body.params)) if body.params[n] in used]
        if found == needed:
            return sum(body.params[n].type.bytes for n in needed)
        needed = found
