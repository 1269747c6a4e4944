"""`raise`, `assert` and `try`."""

import ast
import contextlib
from collections.abc import Iterator

from loopwise._errors import TraceError
from loopwise._ir.graph import Node, Region
from loopwise._ir.ops.structured import Check
from loopwise._syntax import calls, control, expressions, names, operators, statements
from loopwise._syntax.deferred import raise_exception
from loopwise._syntax.frame import FLAGS, JUMPED, RESULT, Frame
from loopwise._syntax.objects import UNBOUND
from loopwise._syntax.session import current
from loopwise._trace.scalars import Traced


def run_raise(node: ast.Raise, frame: Frame) -> None:
    session = current()
    if node.exc is None:
        raise_exception(session.handled or RuntimeError("no exception is being handled"))
    exception = expressions.evaluate(node.exc, frame)
    cause = node.cause and expressions.evaluate(node.cause, frame)
    session.at(frame, node)
    if isinstance(exception, type):
        exception = calls.call(exception, [], {})
    session.outside.pin(exception)
    if isinstance(exception, BaseException) and isinstance(cause, BaseException):
        exception.__cause__ = cause
    raise_exception(exception)


def run_assert(node: ast.Assert, frame: Frame) -> None:
    def fail() -> None:
        message = [expressions.evaluate(node.msg, frame)] if node.msg else []
        current().at(frame, node)
        raise_exception(calls.call(AssertionError, message, {}))

    if __debug__:
        fails = operators.negation(expressions.condition(node.test, frame))
        control.branch(fails, fail, lambda: None)


def run_try(node: ast.Try, frame: Frame) -> None:
    """A failure at run time does not come back to a handler, so there must be none to catch."""
    session = current()
    position, callers = session.position, session.callers
    try:
        try:
            with _without_traced_code(node, frame):
                statements.execute(node.body, frame)
        except TraceError:
            raise
        except Exception as error:
            handler = next((h for h in node.handlers if _handles(h, error, frame)), None)
            if handler is None:
                raise
            session.position, session.callers = position, callers
            _handle(handler, error, frame)
        else:
            with _without_traced_code(node, frame) if node.finalbody else contextlib.nullcontext():
                statements.execute(node.orelse, frame)
    except TraceError:
        raise
    except Exception:
        if not _finish(node, frame):
            raise
    else:
        _finish(node, frame)


@contextlib.contextmanager
def _without_traced_code(node: ast.Try, frame: Frame) -> Iterator[None]:
    session = current()
    nodes, start = session.block.nodes, len(session.block.nodes)
    was_trying, session.is_trying = session.is_trying, True
    is_harmless = False
    try:
        yield
        is_harmless = len(nodes) > start and _has_nothing_to_catch(node, nodes[start:], frame)
    finally:
        session.is_trying = was_trying
        if (emitted := nodes[start:]) and not is_harmless:
            session.at(frame, node)
            raise TraceError(
                "`try` surrounds code that works on traced values, whose failures cannot be caught",
                "Test for the case with `if`, or call a compiled function's .attempt().",
                _blame=[value for each in emitted for value in (*each.inputs, *each.outputs)],
            )


def _has_nothing_to_catch(node: ast.Try, emitted: list[Node], frame: Frame) -> bool:
    """Whether the code cannot fail, and is only tried for errors that no number can cause."""
    inside = Region([], emitted, []).walk()
    if node.finalbody or any(isinstance(each, Check) for each in inside):
        return False
    caught = [expressions.evaluate(h.type, frame) if h.type else Exception for h in node.handlers]
    classes = [cls for each in caught for cls in (each if isinstance(each, tuple) else [each])]
    return all(cls in (TypeError, AttributeError, ImportError) for cls in classes)


def _handles(handler: ast.ExceptHandler, error: Exception, frame: Frame) -> bool:
    return not handler.type or isinstance(error, expressions.evaluate(handler.type, frame))


def _handle(handler: ast.ExceptHandler, error: Exception, frame: Frame) -> None:
    session = current()
    outer, session.handled = session.handled, error
    if handler.name:
        names.store(frame, handler.name, error)
    try:
        statements.execute(handler.body, frame)
    finally:
        session.handled = outer
    if handler.name:
        names.store(frame, handler.name, UNBOUND)


def _finish(node: ast.Try, frame: Frame) -> bool:
    """Run `finally`, and tell whether it jumped, which overrides whatever was under way."""
    if not node.finalbody:
        return False
    pending = {name: frame.variables[name] for name in (*FLAGS, RESULT)}
    names.update(frame, dict.fromkeys(FLAGS, False))
    statements.execute(node.finalbody, frame)
    if isinstance(jumped := frame.variables[JUMPED], Traced):
        raise expressions.unsupported(node)
    if not jumped:
        names.update(frame, pending)
    return bool(jumped)
