"""`If`, `Loop` and `Scan`. A graph attribute is a function that returns a list of its outputs."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loopwise import xp
from loopwise._api.flow import cond, scan
from loopwise._api.flow.trips import Trip
from loopwise._ir.graph import TRUE, Constant, Undefined, Value, Var
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.structured import UNBOUNDED, Reversal
from loopwise._ir.types import INT64
from loopwise._syntax.session import LONGEST_UNROLLED, current
from loopwise._trace import shaping
from loopwise._trace.builder import Block, emit
from loopwise._trace.scalars import strong
from loopwise._trace.values import from_graph, graph_value, kind_of_any, reshaped, shape_of
from loopwise.onnx._operators.constants import VaryingError, known, required
from loopwise.onnx._operators.table import UnsupportedError, implements

Body = Callable[..., list[Any]]


def _scalar(x: Any) -> Any:
    if set(shape_of(x)) - {1}:
        raise ValueError(f"a condition or a count must be one value, not of shape {shape_of(x)}")
    return reshaped(x, ())


def _form(x: Any) -> str:
    if isinstance(x, list | tuple):
        return f"({', '.join(map(_form, x))})"
    return "nothing" if x is None else f"{kind_of_any(x).dtype}{list(shape_of(x))}"


def _require_alike(what: str, first: Any, second: Any, decides: Any = None) -> None:
    if _form(first) != _form(second):
        raise VaryingError(
            f"{what} {_form(first)} and {_form(second)}, but shapes must be known when compiling",
            _blame=[] if decides is None else [graph_value(decides)],
        )


@implements("If")
def if_(condition: Any, *, then_branch: Body, else_branch: Body) -> tuple[Any, ...]:
    condition = _scalar(condition)
    if (taken := known(condition)) is not None:
        return tuple(then_branch() if taken else else_branch())
    results: list[Any] = []

    def arm(body: Body) -> tuple[Any, ...]:
        results.append(tuple(body()))
        _require_alike("data chooses between", results[0], results[-1], condition)
        return tuple(results[-1])

    return tuple(cond(condition, lambda: arm(then_branch), lambda: arm(else_branch)))


@implements("Loop")
def loop(most: Any, go_on: Any, *state: Any, body: Body, outputs: int) -> tuple[Any, ...]:
    """As in onnxruntime, the body's condition counts even if the node is given none."""
    most = None if most is None else _scalar(most)
    go_on = np.True_ if go_on is None else go_on
    in_body = np.ones(shape_of(go_on), bool)

    def trip(number: Any, state: Sequence[Any]) -> tuple[Any, tuple[Any, ...], list[Any]]:
        again, *results = body(number, in_body, *state)
        return _scalar(again), tuple(results[: len(state)]), results[len(state) : outputs]

    try:
        return _rolled(trip, most, _scalar(go_on), state, outputs)
    except VaryingError as error:
        if current().choices_behind(error._blame):
            raise
        try:
            return _unrolled(trip, most, _scalar(go_on), state)
        except VaryingError as second:
            raise (second if current().choices_behind(second._blame) else error) from None


def _rolled(
    trip: Callable[..., Any], most: Any, go_on: Any, state: tuple[Any, ...], outputs: int
) -> tuple[Any, ...]:
    def step(number: Any, state: Any) -> tuple[Any, Any]:
        again, following, rows = trip(strong(number), state)
        _require_alike("a carried value is both", state, following)
        return following, (again, *rows)

    session, traced = current(), Trip("Loop", step, state)
    with session.inside(traced.block):
        # A body that always fails gives only stacks that are empty.
        failing = np.False_, *[np.float32(0)] * (outputs - len(state))
        again, *rows = map(graph_value, traced.output if traced.is_reachable else failing)
    bound, enter = UNBOUNDED if most is None else graph_value(most), graph_value(go_on)
    if rows:
        bound, enter, again = Constant(_count(traced, bound, enter, again), INT64), TRUE, TRUE
    options, steps = session.options, session.options.given_max_steps
    if isinstance(bound, Constant) and bound != UNBOUNDED:
        steps = max(int(bound.value), 0)
    stacks = [Var(row.type.batched(steps or 0)) for row in rows]
    if not steps and rows:
        return *state, *(from_graph(shaping.zeros(stack.type)) for stack in stacks)
    with session.inside(traced.block):
        extras = [
            (Undefined.of(stack.type), stack, shaping.update(stack, row, traced.step))
            for stack, row in zip(stacks, rows, strict=True)
        ]
    reversal = Reversal(options.gradient, options.checkpoints, steps, session.locate())
    _, last, filled = traced.repeat(bound, enter, again, reversal, extras)
    return *last, *map(from_graph, filled)


def _count(traced: Trip, bound: Value, enter: Value, again: Value) -> int:
    """How many trips a loop takes, from a copy that is left out of the program."""
    session, zero = current(), Constant(0, INT64)
    with session.inside(traced.block):
        taken = emit(op.add, traced.step, Constant(1, INT64))
    with session.inside(Block()):
        if again == TRUE:
            count = emit(op.select, enter, emit(op.maximum, bound, zero), zero)
        else:
            counter = zero, Var(taken.type), taken
            count = traced.repeat(bound, enter, again, Reversal(), [counter])[2][0]
        length = int(required(from_graph(count), "the length of a stacked output"))
    if length == UNBOUNDED.value:
        raise ValueError("it stacks an output, and never ends")
    return length


def _unrolled(
    trip: Callable[..., Any], most: Any, go_on: Any, state: tuple[Any, ...]
) -> tuple[Any, ...]:
    """For a body whose shapes depend on the trip."""
    limit = None if most is None else int(required(most, "the number of trips"))
    rows = []
    for number in itertools.count() if limit is None else range(limit):
        if not required(go_on, "the number of trips"):
            break
        if number == LONGEST_UNROLLED:
            raise UnsupportedError(f"its shapes vary, over more than {LONGEST_UNROLLED:,} trips")
        go_on, state, row = trip(np.int64(number), state)
        rows.append(row)
    if rows:
        return *state, *(xp.stack(list(column)) for column in zip(*rows, strict=True))
    stacks = scan(lambda *_: (None, trip(np.int64(0), state)[2]), None, length=0)[1]
    return *state, *stacks


@implements("Scan")
def scan_(
    *inputs: Any,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] | None,
    scan_input_directions: Sequence[int] | None,
    scan_output_axes: Sequence[int] | None,
    scan_output_directions: Sequence[int] | None,
) -> tuple[Any, ...]:
    if not 0 < num_scan_inputs <= len(inputs):
        raise ValueError(f"num_scan_inputs is {num_scan_inputs}, of {len(inputs)} inputs")
    count = len(inputs) - num_scan_inputs

    def ways(arrays: Sequence[Any], axes: Any, directions: Any) -> list[tuple[Any, int, int]]:
        zeros = [0] * len(arrays)
        if not set(directions or ()) <= {0, 1}:
            raise ValueError(f"a direction is 0 or 1; got {directions}")
        return list(zip(arrays, axes or zeros, directions or zeros, strict=True))

    def step(state: tuple[Any, ...], rows: tuple[Any, ...]) -> tuple[Any, Any]:
        results = body(*state, *rows)
        _require_alike("a carried value is both", state, results[:count])
        return tuple(results[:count]), results[count:]

    xs = [
        xp.moveaxis(xp.flip(x, axis=axis) if is_reversed else x, axis, 0)
        for x, axis, is_reversed in ways(inputs[count:], scan_input_axes, scan_input_directions)
    ]
    state, stacks = scan(step, inputs[:count], tuple(xs))
    return *state, *(
        xp.moveaxis(xp.flip(y, axis=0) if is_reversed else y, 0, axis)
        for y, axis, is_reversed in ways(stacks, scan_output_axes, scan_output_directions)
    )
