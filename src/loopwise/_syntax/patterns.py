"""The patterns of a `match` statement."""

import ast
from collections.abc import Sequence
from typing import Any

from loopwise._syntax import calls, control, expressions, names, operators
from loopwise._syntax.frame import Frame
from loopwise._syntax.session import current
from loopwise._trace.scalars import Scalar
from loopwise._trace.table import Table


def matches(pattern: ast.pattern, subject: Any, frame: Frame) -> Scalar:
    """Whether the subject fits. Names are bound along the way, as Python allows."""
    current().at(frame, pattern)
    match pattern:
        case ast.MatchValue():
            expected = expressions.evaluate(pattern.value, frame)
            return operators.truth(operators.binary("eq", subject, expected))
        case ast.MatchSingleton():
            return operators.is_same(subject, pattern.value)
        case ast.MatchOr():
            return _any_matches(pattern.patterns, subject, frame)
        case ast.MatchAs() | ast.MatchStar():
            inner = getattr(pattern, "pattern", None)
            fits = matches(inner, subject, frame) if inner else True
            control.branch(fits, lambda: _capture(pattern.name, subject, frame), lambda: None)
            return fits
        case ast.MatchSequence() if not isinstance(subject, Table):
            return _matches_sequence(pattern.patterns, subject, frame)
        case ast.MatchClass(patterns=[]):
            if not calls.call(isinstance, [subject, expressions.evaluate(pattern.cls, frame)], {}):
                return False
            parts = [calls.call(getattr, [subject, name], {}) for name in pattern.kwd_attrs]
            return _all_match(pattern.kwd_patterns, parts, frame)
    raise expressions.unsupported(pattern)


def _capture(name: str | None, value: Any, frame: Frame) -> None:
    if name:
        names.store(frame, name, value)


def _any_matches(options: Sequence[ast.pattern], subject: Any, frame: Frame) -> Scalar:
    if not options:
        return False
    fits = matches(options[0], subject, frame)
    return control.branch(fits, lambda: True, lambda: _any_matches(options[1:], subject, frame))


def _all_match(parts: Sequence[ast.pattern], items: Sequence[Any], frame: Frame) -> Scalar:
    if not parts:
        return True
    fits = matches(parts[0], items[0], frame)
    return control.branch(fits, lambda: _all_match(parts[1:], items[1:], frame), lambda: False)


def _matches_sequence(parts: Sequence[ast.pattern], subject: Any, frame: Frame) -> Scalar:
    if not isinstance(subject, list | tuple | range):
        return False
    items = list(subject)
    star = next((n for n, part in enumerate(parts) if isinstance(part, ast.MatchStar)), None)
    if star is not None and len(items) >= len(parts) - 1:
        end = star + len(items) - len(parts) + 1
        items[star:end] = [current().heap.new(items[star:end])]
    return len(items) == len(parts) and _all_match(parts, items, frame)
