"""The state of one attempt to trace a function, and the retries that unroll loops."""

import inspect
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

import numpy as np

from loopwise._environment import current_environment
from loopwise._errors import Location, TraceError, traceback_through
from loopwise._ir.graph import FALSE, Value, Var
from loopwise._ir.ops.structured import Branch, Draw, Failure, Loop
from loopwise._options import Options
from loopwise._syntax.constant_tensors import ConstantTensors
from loopwise._syntax.frame import Frame
from loopwise._syntax.heap import Heap
from loopwise._syntax.outside import History, Outside
from loopwise._trace.builder import Builder, active
from loopwise._trace.scalars import Scalar, blame
from loopwise._trees import attributes

T = TypeVar("T")

LONGEST_UNROLLED = 4096
# Powers and factorials of Python integers soon pass 64 bits, and are exact only when concrete.
LONGEST_EXACT_SERIES = 256
_UNROLLED_TRIPS = 20_000

# The errors that data can cause. Any other is a mistake in the program, reported when compiling.
_DATA_ERRORS = (ArithmeticError, LookupError, ValueError, UnboundLocalError, AssertionError)


class Unreachable(BaseException):
    """Ends the trace of a path on which every element has failed."""


class Position(NamedTuple):
    frame: Frame
    node: Any

    def location(self) -> Location:
        source, line = self.frame.source, self.node.lineno
        text = source.lines[line - 1].strip()
        return Location(source.filename, line, self.frame.scope.name, text)


@dataclass(frozen=True)
class LoopSite:
    """A loop that could be unrolled, as reached through one chain of calls."""

    nodes: tuple[Any, ...]
    trips: int | None


@dataclass(frozen=True)
class Remedy:
    """A choice that an error can blame by name, since it unrolls nothing."""

    action: Literal["trace the arrays made here", "peel the first trip", "use torch's dialect"]
    site: LoopSite


class Guest(Protocol):
    """Another library, whose code Python is running on arrays that hold traced values."""

    def call(self, inline: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """`inline(args, kwargs)`, with its arrays taken to traced values and back."""

    def value_of(self, value: Any) -> Any:
        """What one of those arrays holds; `None` for anything else."""


class Session(Builder):
    def __init__(
        self,
        options: Options,
        history: History | None,
        pinned: set[Hashable],
        prefers_concrete: bool = False,
    ) -> None:
        super().__init__(options)
        self.environment = current_environment()
        self.has_registrations = history is not None and bool(self.environment._registry_key())
        self.compute_dtype = options.compute_dtype
        self.outside = Outside(self, history)
        self.heap = Heap(self.outside.holds, self.array_site)
        self.position: Position | None = None
        self.callers: tuple[Position | None, ...] = ()
        self.origin = Location("<unknown>", 0, "", "")
        self.raised: BaseException | None = None  # by the program's own `raise`
        self.handled: BaseException | None = None  # by the `except` clause that is running
        self.is_trying = False  # inside `try`, where concrete arithmetic raises as in Python
        self.definitions: list[Any] = []  # of functions with their own derivative rules
        self.overridden: list[Any] = []
        self.open_calls: list[tuple[Any, object]] = []
        # A choice is something that is traced but need not be: a loop over a constant range, or
        # a number from outside. Pinned choices stay concrete.
        self.pinned = pinned
        self.choices: dict[Var, Hashable] = {}
        self.dependencies: dict[Var, Sequence[Value]] = {}  # of loops' parameters
        self.unrolled_trips = 0
        # Local arrays are traced as soon as that keeps the graph small, unless that has failed.
        self.prefers_concrete = prefers_concrete
        self.has_traced_early = False
        self.is_elementwise = False
        self.guest: Guest | None = None
        self.has_drawn = False  # a random number with no key
        self.is_torch = False  # the dialect of the code at hand, which its callees inherit
        self.from_torch: set[Value] = set()
        self.entries: dict[int, Any] = {}  # by id, the scalars that torch has as views
        self.constant_tensors = ConstantTensors(are_allowed=False)

    def at(self, frame: Frame, node: Any) -> None:
        self.is_torch = frame.is_torch
        if not frame.source.is_library:
            self.position = Position(frame, node)

    def start_at(self, function: Any, name: str) -> None:
        """Errors that belong to no line of a function point at its definition."""
        if code := getattr(inspect.unwrap(function), "__code__", None):
            self.origin = Location(code.co_filename, code.co_firstlineno, name, "")

    def locate(self) -> Location:
        return self.position.location() if self.position else self.origin

    def site(self, node: Any, trips: int | None) -> LoopSite:
        return LoopSite((*(caller and caller.node for caller in self.callers), node), trips)

    def array_site(self) -> Remedy:
        node = self.position and self.position.node
        return Remedy("trace the arrays made here", self.site(node, None))

    def count_unrolled_trip(self) -> None:
        self.unrolled_trips += 1
        if self.unrolled_trips > _UNROLLED_TRIPS:
            raise TraceError(
                f"this loop must be unrolled, and has not ended after {_UNROLLED_TRIPS:,} trips",
                "Write it with `while`, or with `for` over a range or an array.",
            )

    def is_run_time(self, error: BaseException) -> bool:
        """Whether an exception belongs to the elements that get here, and not to compiling."""
        return not isinstance(error, TraceError) and (
            error is self.raised or isinstance(error, _DATA_ERRORS)
        )

    def fail_with(self, error: BaseException) -> None:
        """Fail every element that gets here with a copy of an exception."""
        cls, args, state, cause = type(error), error.args, attributes(error), error.__cause__

        def copy() -> BaseException:
            fresh = cls.__new__(cls, *args)  # its `__init__` may take other arguments
            fresh.args, fresh.__cause__ = args, cause
            for name, value in state.items():  # some are in slots
                object.__setattr__(fresh, name, value)
            if "__notes__" in state:
                fresh.__notes__ = list(state["__notes__"])
            return fresh

        self.append_check(FALSE, Failure(self.locate(), copy), [])

    def prefer_concrete(self, scalar: Scalar, most_trips: int, *, numbers: bool = False) -> None:
        """Start again, if unrolling short loops, or pinning `numbers`, makes this concrete."""
        choices = self.choices_behind(blame(scalar))
        if choices and all(
            0 < (each.trips or 0) <= most_trips if isinstance(each, LoopSite) else numbers
            for each in choices
        ):
            raise TraceError("this number is needed while compiling", _blame=blame(scalar))

    def choices_behind(self, values: Iterable[object]) -> set[Hashable]:
        """The choices to pin so that `values` become concrete; none if that is not enough."""
        found, seen = set(), set()
        pending = [value for value in values if isinstance(value, Var)]
        while pending:
            if (var := pending.pop()) in seen:
                continue
            seen.add(var)
            if var in self.choices:
                found.add(self.choices[var])
            elif (inputs := self._inputs_of(var)) is None:
                return set()
            else:
                pending.extend(value for value in inputs if isinstance(value, Var))
        return found - self.pinned

    def _inputs_of(self, var: Var) -> Sequence[Value] | None:
        node = self.producers.get(var)
        if node is None:
            return self.dependencies.get(var)
        position = node.outputs.index(var)
        if isinstance(node, Loop):
            decides = [node.body.params[0], node.body.results[0]]
            return [*decides, node.inputs[position + 1], node.body.results[position]]
        if isinstance(node, Branch):
            return [*node.inputs, *(arm.results[position] for arm in node.regions)]
        return None if node.regions or isinstance(node, Draw) else node.inputs


def current() -> Session:
    session = active()
    assert isinstance(session, Session)
    return session


def with_retries(trace: Callable[[Session], T], options: Options, history: History | None) -> T:
    """Trace, pinning the choices that stand in the way, until it works or none is left."""
    pinned: set[Hashable] = set()
    previous: BaseException | None = None
    first_failure: BaseException | None = None  # set once concrete arrays are preferred
    has_traced_early = False
    tensors = ConstantTensors(are_allowed=True)
    while True:
        session = Session(options, history, pinned, prefers_concrete=first_failure is not None)
        session.constant_tensors = tensors
        try:
            with session.activated(), np.errstate(all="ignore"):
                result = trace(session)
            if tensors.have_served():
                return result
            error: BaseException = tensors.give_up()
        except Exception as caught:
            error = _reported(caught, session)
        blamed = vars(error).pop("_blame", ())
        remedies = {each for each in blamed if isinstance(each, Remedy) and each not in pinned}
        others = session.choices_behind(blamed)
        choices = (others or remedies) if first_failure else (remedies or others)
        has_traced_early |= session.has_traced_early or bool(remedies and others)
        if session.unrolled_trips > _UNROLLED_TRIPS:
            error, choices = previous or error, set()
        may_serve = tensors.have_served()
        if choices and may_serve:
            pinned, previous = pinned | choices, error
        elif has_traced_early and not first_failure and may_serve:
            pinned, previous, first_failure = set(), None, error
        elif tensors.are_made:
            pinned, previous, first_failure, has_traced_early = set(), None, None, False
            tensors = ConstantTensors(are_allowed=False)
        else:
            raise first_failure or error


def _reported(error: Exception, session: Session) -> Exception:
    """Make an error name the user's line, and show the user's calls, not the interpreter's."""
    if isinstance(error, RecursionError):
        error = TraceError("calls are nested too deeply to compile", "Write a loop instead.")
    location = session.locate()
    if isinstance(error, TraceError):
        error._locate(location)
    else:
        error.add_note(f"while compiling {location}{location.quotation}")
    if session.environment.debug:
        return error
    calls = [caller.location() for caller in dict.fromkeys(session.callers) if caller]
    return error.with_traceback(traceback_through([*calls, location]))
