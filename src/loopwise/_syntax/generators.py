"""Generator functions, which are run to their end at once where nothing could tell."""

import ast
from collections.abc import Callable, Iterable
from typing import Any

from loopwise._errors import TraceError
from loopwise._syntax import expressions, iteration, opaque
from loopwise._syntax.frame import Frame
from loopwise._syntax.objects import VALUES
from loopwise._syntax.session import current
from loopwise._trace.scalars import Traced

_YIELDED = "<yielded>"


def refusal(name: str, what: str) -> TraceError:
    return TraceError(
        f"{name} is a generator or a coroutine that {what}, which compiled code cannot call",
        "Return a list or a generator expression instead.",
    )


def _is_frozen(value: Any) -> bool:
    """Whether neither the generator nor its consumer can change it."""
    if isinstance(value, tuple):
        return all(map(_is_frozen, value))
    return isinstance(value, (*VALUES, Traced)) or current().outside.holds(value)


def run(frame: Frame, arguments: Iterable[Any], body: Callable[[], Any]) -> Any:
    """An iterator over all that `body` yields."""
    session, name = current(), frame.scope.name
    if frame.parent or not all(map(_is_frozen, arguments)):
        raise refusal(name, "shares variables, lists or arrays with its caller")
    items = frame.variables[_YIELDED] = session.heap.new([])
    try:
        result = body()
    except TraceError:
        raise
    except Exception as error:  # Python would raise it later, or never
        raise refusal(name, f"raises {error!r}") from error
    if result is not None:
        raise refusal(name, "returns a value")
    return session.heap.new(iter(items))


def evaluate(node: ast.Yield | ast.YieldFrom, frame: Frame) -> None:
    value = expressions.evaluate(node.value, frame) if node.value else None
    items = [value] if isinstance(node, ast.Yield) else list(iteration.items(value))
    current().at(frame, node)
    if not all(map(_is_frozen, items)):
        raise refusal(frame.scope.name, "yields lists or arrays")
    opaque.call(frame.variables[_YIELDED].extend, [tuple(items)], {}, only_moves=True)
