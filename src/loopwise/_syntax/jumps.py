"""`for` and `while`, and the statements that jump: `break`, `continue` and `return`."""

import ast
from collections.abc import Callable, Hashable
from typing import Any

from loopwise._errors import StepLimitError
from loopwise._ir.graph import Constant
from loopwise._ir.ops.structured import UNBOUNDED
from loopwise._ir.types import INT64
from loopwise._syntax import control, expressions, iteration, names, statements
from loopwise._syntax.frame import BROKE, CONTINUED, FLAGS, JUMPED, RESULT, RETURNED, Frame
from loopwise._syntax.objects import IRRELEVANT
from loopwise._syntax.session import Remedy, Unreachable, current
from loopwise._trace.builder import check
from loopwise._trace.comparisons import logical_not
from loopwise._trace.scalars import Scalar, value_of

_NO_JUMP = {**dict.fromkeys(FLAGS, False), RESULT: IRRELEVANT}


def jump(node: ast.Break | ast.Continue | ast.Return, frame: Frame) -> None:
    if isinstance(node, ast.Return):
        result = expressions.evaluate(node.value, frame) if node.value else None
        current().at(frame, node)
        return_with(frame, result)
    else:
        names.update(
            frame, {BROKE if isinstance(node, ast.Break) else CONTINUED: True, JUMPED: True}
        )


def return_with(frame: Frame, result: Any) -> None:
    current().heap.note_stored(result, frame.variables)
    names.update(frame, {RESULT: result, RETURNED: True, JUMPED: True})


def unless_jumped(frame: Frame, rest: Callable[[], None]) -> None:
    """Run what follows a possible jump. Each arm notes what it can tell about the flags."""

    def skip() -> None:
        possible = [f for f in (BROKE, CONTINUED, RETURNED) if frame.variables[f] is not False]
        certain = [JUMPED, *possible] if len(possible) == 1 else [JUMPED]
        names.update(frame, dict.fromkeys(certain, True))

    def proceed() -> None:
        names.update(frame, _NO_JUMP)
        rest()

    control.branch(frame.variables[JUMPED], skip, proceed)


def run_loop(node: ast.For | ast.While, frame: Frame) -> None:
    variables = frame.variables
    if isinstance(node, ast.For):
        _for(node, frame)
    else:
        _while(node, frame)
    broke = variables[BROKE]
    if broke is not False:
        names.update(frame, {BROKE: False, JUMPED: variables[RETURNED]})
    if node.orelse:
        control.branch(broke, lambda: None, lambda: statements.execute(node.orelse, frame))


def _trip(node: ast.For | ast.While, frame: Frame) -> None:
    """Run the body, after which `JUMPED` tells whether the loop has been left."""
    statements.execute(node.body, frame)
    variables = frame.variables
    if variables[CONTINUED] is not False:
        broke, returned = variables[BROKE], variables[RETURNED]
        has_left = broke if returned is False else returned | broke
        names.update(frame, {CONTINUED: False, JUMPED: has_left})


def _for(node: ast.For, frame: Frame) -> None:
    def visit(item: Any) -> None:
        names.update(frame, _NO_JUMP)
        current().at(frame, node)
        statements.assign(node.target, item, frame)
        _trip(node, frame)

    iterable = expressions.evaluate(node.iter, frame)
    current().at(frame, node)
    iteration.for_each(iterable, visit, _Exit(frame), node)


class _Exit:
    def __init__(self, frame: Frame) -> None:
        self._frame = frame

    def has_left(self) -> Scalar:
        return self._frame.variables[JUMPED]

    def unless_left(self, trip: Callable[[], Any]) -> None:
        unless_jumped(self._frame, trip)

    def repeat(self, trip: Callable[[Scalar], Scalar]) -> None:
        _limited_loop(current().options.max_steps, True, trip, 0)
        _must_have_left(self._frame)


def _while(node: ast.While, frame: Frame) -> None:
    session = current()
    is_endless = True

    def test() -> Scalar:
        nonlocal is_endless
        holds = expressions.condition(node.test, frame)
        is_endless = is_endless and holds is True
        return holds

    def trip(step: Scalar = None) -> Scalar:
        names.update(frame, _NO_JUMP)
        _trip(node, frame)
        if isinstance(node.test, ast.Constant):
            return logical_not(frame.variables[JUMPED])
        return control.branch(frame.variables[JUMPED], lambda: False, test)

    limit = None if frame.source.is_library else session.options.max_steps
    enter, site, trips = test(), session.site(node, None), 0
    peeling = Remedy("peel the first trip", site)
    while enter is True and trips != limit and session.pinned & {site, None if trips else peeling}:
        session.count_unrolled_trip()
        enter, trips = trip(), trips + 1
    if enter is not False:
        session.at(frame, node)
        choices = (site, peeling) if enter is True else (None, None)
        _limited_loop(limit, enter, trip, trips, *choices)
    if is_endless:
        _must_have_left(frame)


def _limited_loop(
    limit: int | None,
    enter: Scalar,
    trip: Callable[[Scalar], Scalar],
    taken: int,
    site: Hashable = None,
    peeling: Remedy | None = None,
) -> None:
    """Run a loop that has already `taken` some trips, and fail it if it passes the step limit."""
    if limit is None:
        control.loop(UNBOUNDED, enter, trip, site, is_open=True, peeling=peeling)
        return
    left = Constant(limit - taken, INT64)
    cut_short = (
        control.loop(left, enter, trip, site, is_open=True, peeling=peeling)
        if taken < limit
        else enter
    )
    problem = f"the loop at {current().locate()} had not ended after {limit:,} steps"
    check(value_of(logical_not(cut_short)), lambda: StepLimitError(problem))


def _must_have_left(frame: Frame) -> None:
    """After a loop that only a jump can end."""
    if frame.variables[JUMPED] is False:
        raise Unreachable
    names.update(frame, {JUMPED: True})
    unless_jumped(frame, lambda: None)
