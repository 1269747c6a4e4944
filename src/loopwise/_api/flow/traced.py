"""Control flow as functions, inside compiled code."""

from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any

from loopwise._api.cores import is_list_of_numbers
from loopwise._api.flow import forms
from loopwise._api.flow.trips import REPEATS, Trip
from loopwise._api.maps import as_array
from loopwise._api.regions import call_on_copies, trace_apart, trace_region
from loopwise._api.results import Results, checked, localised, private
from loopwise._errors import StepLimitError
from loopwise._ir.graph import FALSE, TRUE, Constant, Undefined, Value, Var
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.structured import UNBOUNDED, Call, Reversal
from loopwise._ir.types import INT64, Type
from loopwise._syntax import calls, control
from loopwise._syntax.session import Unreachable, current
from loopwise._syntax.source import Owner, owner_of
from loopwise._trace import shaping
from loopwise._trace.builder import check, emit
from loopwise._trace.comparisons import logical_not, truth, where
from loopwise._trace.conversions import to_int
from loopwise._trace.scalars import Scalar, Traced, value_of, wrap
from loopwise._trace.values import from_graph, graph_value
from loopwise._trees import flatten

Options = Mapping[str, Any]


def _start_at(function: Any) -> None:
    """When called from outside, no line is the loop's own, so errors point at its function."""
    is_ours = isinstance(function, FunctionType) and owner_of(function) is Owner.COMPILER
    if current().position is None and not is_ours:
        current().start_at(function, getattr(function, "__name__", "the function"))


def _reversal(options: Options, most_steps: int | None) -> Reversal:
    own = current().options._replace(**options)
    return Reversal(own.gradient, own.checkpoints, most_steps, current().locate())


def _condition(subject: str, value: Any) -> Scalar:
    return truth(forms.require_scalar(subject, localised(value)))


def while_loop(cond: Any, body: Any, init: Any, options: Options) -> Any:
    session = current()
    _start_at(body)
    trip = Trip("while_loop", lambda _, state: (calls.call(body, [state], {}), None), init)
    subject = "the condition of while_loop"

    def test(*numbers: Any) -> Scalar:
        return _condition(subject, call_on_copies(cond, [trip.rebuilt(numbers)], {}))

    # It is traced once, and called both before the loop and at the end of each trip.
    region = trace_region(subject, test, trip.numbers(trip.initial), REPEATS).region.closed()

    def holds(state: Sequence[Value]) -> Value:
        inputs = [*state, *region.params[len(state) :]]
        return session.append(Call(inputs=inputs, name="cond", body=region))[0]

    enter = holds(trip.initial)
    with session.inside(trip.block):
        go_on = holds(trip.following)
    own = session.options._replace(**options)
    limit = own.max_steps
    bound = UNBOUNDED if limit is None else Constant(limit, INT64)
    cut_short, state, _ = trip.repeat(bound, enter, go_on, _reversal(options, own.given_max_steps))
    if limit is not None:
        problem = f"the loop at {session.locate()} had not ended after {limit:,} steps"
        check(value_of(logical_not(wrap(cut_short))), lambda: StepLimitError(problem))
    return state


def fori_loop(lower: Any, upper: Any, body: Any, init: Any, options: Options) -> Any:
    _start_at(body)
    lower = to_int(forms.require_integer("the lower bound of fori_loop", localised(lower)))
    upper = to_int(forms.require_integer("the upper bound of fori_loop", localised(upper)))
    count = (
        where(upper > lower, upper, lower) - lower
        if _any_traced(lower, upper)
        else max(upper - lower, 0)
    )
    most_steps = current().options.given_max_steps if isinstance(count, Traced) else count
    reversal = _reversal(options, most_steps)
    if reversal.gradient == "bounded":
        current().prefer_concrete(count, 0, numbers=True)

    def step(number: Scalar, state: Any) -> tuple[Any, None]:
        if _any_traced(lower) or lower:
            number = wrap(emit(op.add, value_of(lower), value_of(number)), weak=True)
        return calls.call(body, [number, state], {}), None

    return Trip("fori_loop", step, init).repeat(value_of(count), TRUE, TRUE, reversal)[1]


def _any_traced(*scalars: Scalar) -> bool:
    return any(isinstance(scalar, Traced) for scalar in scalars)


def with_arrays(xs: Any) -> Any:
    """A list of numbers in a scan's inputs is an array."""
    leaves, structure = flatten(localised(xs), is_list_of_numbers)
    return structure.build(as_array(leaf) if type(leaf) is list else leaf for leaf in leaves)


def scan(
    name: str, done: Any, f: Any, init: Any, xs: Any, length: int, reverse: bool, options: Options
) -> tuple[Any, Any, Scalar]:
    """The carry, the stacked outputs, and if there is a `done` the number of steps taken."""
    session = current()
    _start_at(f)
    form, arrays = Results.of(checked(name, xs, "has inputs that hold"))
    inputs = list(map(graph_value, arrays))

    def position(step: Value) -> Value:
        return emit(op.subtract, Constant(length - 1, INT64), step) if reverse else step

    def row(array: Value, step: Value) -> Value:
        if length:
            return shaping.index(array, position(step))
        return Var(Type(array.type.dtype, array.type.shape[1:]))  # only its type will matter

    def step(number: Scalar, carry: Any) -> tuple[Any, Any]:
        x = form.build([from_graph(row(array, value_of(number))) for array in inputs])
        return forms.carry_and_output(name, call_on_copies(f, [carry, x], {}))

    trip = Trip(name, step, init)
    go_on = TRUE if done is None else _unless_done(trip, done)
    outputs, numbers = Results.of(trip.output)
    with session.inside(trip.block):
        rows = list(map(graph_value, numbers))
    stacks = [Var(y.type.batched(length)) for y in rows]
    empty = Undefined.of if done is None and length else shaping.zeros
    first: list[Value] = [empty(stack.type) for stack in stacks]
    if not length:
        return trip.state(trip.initial), outputs.build(list(map(from_graph, first))), 0

    with session.inside(trip.block):
        filled = [
            shaping.update(stack, y, position(trip.step))
            for stack, y in zip(stacks, rows, strict=True)
        ]
        extras = list(zip(first, stacks, filled, strict=True))
        if done is not None:
            taken = emit(op.add, trip.step, Constant(1, INT64))
            extras.append((Constant(0, INT64), Var(taken.type), taken))
    bound, reversal = Constant(length, INT64), _reversal(options, length)
    _, carry, last = trip.repeat(bound, TRUE, go_on, reversal, extras)
    if not trip.is_reachable:
        raise Unreachable
    ys = outputs.build(list(map(from_graph, last[: len(stacks)])))
    return carry, ys, length if done is None else wrap(last[-1], weak=True)


def _unless_done(trip: Trip, done: Any) -> Value:
    def goes_on() -> Value:
        result = call_on_copies(done, [trip.state(trip.following)], {})
        return value_of(logical_not(_condition("the result of done", result)))

    path = trace_apart("done", REPEATS, goes_on, trip.block)
    result: Value = path.result if path.is_reachable else FALSE
    return result


class _Arms:
    """Traces the functions that a value chooses among, whose results must agree."""

    def __init__(self, name: str, operands: Sequence[Any]) -> None:
        self._name, self._operands = name, operands
        self._first: tuple[str, Any] | None = None

    def trace(self, label: str, function: Any) -> tuple[Any, ...]:
        _start_at(function)
        result = checked(label, calls.call(function, private(tuple(self._operands)), {}))
        self._first = first = self._first or (label, result)
        result = forms.agreeing(f"branches of {self._name}", (first[0], label), first[1], result)
        return tuple(Results.of(result)[1])

    def result(self, numbers: Sequence[Any]) -> Any:
        assert self._first is not None
        return Results.of(self._first[1])[0].build(numbers)


def cond(pred: Any, if_true: Any, if_false: Any, operands: Sequence[Any]) -> Any:
    _start_at(if_true)
    arms = _Arms("cond", operands)
    numbers = control.branch(
        _condition("the condition of cond", pred),
        lambda: arms.trace("if_true", if_true),
        lambda: arms.trace("if_false", if_false),
    )
    return arms.result(numbers)


def switch(index: Any, branches: Sequence[Callable[..., Any]], operands: Sequence[Any]) -> Any:
    _start_at(branches[0])
    index = forms.require_integer("the index of switch", localised(index))
    arms = _Arms("switch", operands)

    def among(low: int, high: int) -> Any:
        """An index beyond either end finds the branch at that end."""
        if high - low == 1:
            return arms.trace(f"branches[{low}]", branches[low])
        middle = (low + high) // 2
        return control.branch(
            index < middle, lambda: among(low, middle), lambda: among(middle, high)
        )

    return arms.result(among(0, len(branches)))
