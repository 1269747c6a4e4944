"""`for` and `while`, and the statements that jump: `break`, `continue` and `return`."""

import ast
from collections.abc import Callable
from typing import Any

from loopwise._errors import StepLimitError
from loopwise._ir.graph import Constant
from loopwise._ir.ops.structured import UNBOUNDED
from loopwise._ir.types import INT64
from loopwise._syntax import control, expressions, iteration, names, statements
from loopwise._syntax.frame import BROKE, CONTINUED, FLAGS, JUMPED, RESULT, RETURNED, Frame
from loopwise._syntax.session import Unreachable, current
from loopwise._trace.builder import check
from loopwise._trace.comparisons import logical_not
from loopwise._trace.scalars import Scalar, value_of

_NO_JUMP = dict.fromkeys(FLAGS, False)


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
    elif _while(node, frame):  # only a jump ends it
        if variables[JUMPED] is False:
            raise Unreachable
        names.update(frame, {JUMPED: True})
        unless_jumped(frame, lambda: None)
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
    iteration.for_each(iterable, visit, lambda: frame.variables[JUMPED], node)


def _while(node: ast.While, frame: Frame) -> bool:
    """Run the loop, and tell whether its test is always true."""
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

    enter, site = test(), session.site(node, None)
    limit = None if frame.source.is_library else session.options.max_steps
    trips = 0
    while site in session.pinned and enter is True and trips != limit:
        session.count_unrolled_trip()
        enter, trips = trip(), trips + 1
    if enter is False:
        return is_endless
    session.at(frame, node)
    bound = UNBOUNDED if limit is None else Constant(limit - trips, INT64)
    if trips == limit:
        cut_short = enter
    else:
        cut_short = control.loop(bound, enter, trip, site if enter is True else None)
    if limit is not None:
        problem = f"the loop at {session.locate()} had not ended after {limit:,} steps"
        check(value_of(logical_not(cut_short)), lambda: StepLimitError(problem))
    return is_endless
