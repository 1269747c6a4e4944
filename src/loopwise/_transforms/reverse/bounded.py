"""Crosses a loop by storing what each trip's way back needs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from loopwise._errors import StepLimitError
from loopwise._ir.graph import TRUE, Constant, Region, Undefined, Value, types_of
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.structured import Failure, Loop
from loopwise._ir.types import Type
from loopwise._trace import shaping
from loopwise._trace.builder import active, emit
from loopwise._transforms import structures
from loopwise._transforms.jvp import inline
from loopwise._transforms.structures import integer

Values = Sequence[Value]
# Emits code in place of the loop, which gives the loop's outputs and then those that this returns.
Substitute = Callable[[Callable[[], Values]], Values]


@dataclass
class Trip:
    """One trip of a loop, each way. Both regions may use enclosing values."""

    forward: Region  # the loop's body, with the residuals as further results
    backward: Region  # (residuals, step, cotangents) -> cotangents

    @property
    def residuals(self) -> Values:
        return self.forward.results[len(self.forward.params) :]

    @property
    def bytes(self) -> int:
        return sum(type.bytes for type in types_of(self.residuals))


def tapes_for(values: Values, length: int) -> list[Value]:
    types = [Type(value.type.dtype, (length, *value.type.sizes)) for value in values]
    if any(type.bytes >= 2**62 for type in types):
        raise MemoryError(f"no memory can hold {length:,} steps of a loop; use another gradient=")
    return [Undefined.of(type) for type in types]


def record(
    trip: Trip, start: Value, bound: Value, state: Values, length: int
) -> tuple[Values, Value, Values]:
    """Run trips from step `start`. Return the loop's outputs, the number of trips and the tapes.

    `state` is the wish to go on, and then the carried values.
    """
    size, params = len(state), trip.forward.params

    def one(slot: Value, _: Value, *values: Value) -> list[Value]:
        inputs, tapes = [emit(op.add, start, slot), *values[: size - 1]], list(values[size - 1 :])
        for n, residual in enumerate(trip.residuals):
            if residual in params:  # first, so that the trip may change it in place
                tapes[n] = shaping.update(tapes[n], inputs[params.index(residual)], slot)
        results = inline(trip.forward, inputs)
        for n, residual in enumerate(trip.residuals):
            if residual not in params:
                tapes[n] = shaping.update(tapes[n], results[size + n], slot)
        return [results[0], emit(op.add, slot, integer(1)), *results[1:size], *tapes]

    initial = [integer(0), *state[1:], *tapes_for(trip.residuals, length)]
    wish, count, *rest = structures.loop(bound, state[0], initial, one)
    never_leaves = state[0] == trip.forward.results[0] == TRUE  # so all elements keep in step
    return [wish, *rest[: size - 1]], bound if never_leaves else count, rest[size - 1 :]


def play_back(trip: Trip, start: Value, count: Value, tapes: Values, cotangents: Values) -> Values:
    last = emit(op.subtract, count, integer(1))

    def one(done: Value, *cotangents: Value) -> Values:
        slot = emit(op.subtract, last, done)
        residuals = [shaping.index(tape, slot) for tape in tapes]
        return inline(trip.backward, [*residuals, emit(op.add, start, slot), *cotangents])

    return structures.repeat(count, cotangents, one)


def reverse(
    loop: Loop, trip: Trip, cotangents: Values, substitute: Substitute, length: int
) -> Values:
    """The tapes hold `length` trips."""
    bound, location = loop.inputs[0], loop.reversal.location

    def recording() -> Values:
        outputs, count, tapes = record(trip, integer(0), bound, loop.inputs[1:], max(length, 1))
        if tapes and location and not (isinstance(bound, Constant) and bound.value <= length):
            problem = f"the loop at {location} took more steps than the {length:,} that are stored"
            failure = Failure(location, lambda: StepLimitError(problem))
            active().append_check(emit(op.less_equal, count, integer(length)), failure, [])
        return [*outputs, count, *tapes]

    count, *tapes = substitute(recording)
    return play_back(trip, integer(0), count, tapes, cotangents)
