"""Chooses how reverse mode crosses a loop."""

from loopwise._errors import TraceError
from loopwise._ir.graph import Constant
from loopwise._ir.ops.structured import Loop
from loopwise._transforms.reverse import bounded
from loopwise._transforms.reverse.bounded import Substitute, Trip, Values
from loopwise._transforms.reverse.checkpointed import Checkpointer

# A tape is worth its memory if it is small, or if the loop may well fill it and it is in proportion
# to the arrays that the loop works on.
_SMALL_TAPE = 2**18
_TAPE_OVER_ARRAYS = 4


def reverse(loop: Loop, trip: Trip, cotangents: Values, substitute: Substitute) -> Values:
    """The cotangents before the first trip, from those after the last."""
    bound, reversal = loop.inputs[0], loop.reversal
    if reversal.gradient == "bounded":
        if reversal.most_steps is None:
            raise _no_bound(loop)
        return bounded.reverse(loop, trip, cotangents, substitute, reversal.most_steps)
    if not trip.residuals:
        return bounded.reverse(loop, trip, cotangents, substitute, 0)
    checkpointer = Checkpointer(loop, trip)
    if isinstance(bound, Constant):
        length = int(bound.value)
        arrays = [*loop.outputs, *loop.body.captures()] if length == reversal.most_steps else []
        touched = sum(each.type.bytes for each in arrays)
        is_cheap = length * trip.bytes <= max(_SMALL_TAPE, _TAPE_OVER_ARRAYS * touched)
        is_free_to_choose = reversal.gradient == reversal.checkpoints == "auto"
        if length <= checkpointer.tape_length or (is_cheap and is_free_to_choose):
            return bounded.reverse(loop, trip, cotangents, substitute, length)
    return checkpointer.reverse(cotangents, substitute)


def _no_bound(loop: Loop) -> TraceError:
    error = TraceError(
        'gradient="bounded" stores every step, but nothing says how many this loop may take',
        'Give max_steps, or use gradient="auto" or "checkpointed", which need no bound.',
    )
    if loop.reversal.location:
        error._locate(loop.reversal.location)
    return error
