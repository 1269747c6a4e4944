"""Messages and exceptions that hold traced values, and so are only built if an element fails."""

from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from loopwise._errors import TraceError
from loopwise._ir.graph import FALSE
from loopwise._ir.ops.structured import Failure
from loopwise._syntax.objects import Unusable, reachable
from loopwise._syntax.session import Unreachable, current
from loopwise._trace.elementwise import Masked
from loopwise._trace.scalars import Traced, blame, value_of
from loopwise._trace.storage import TracedArray
from loopwise._trees import flatten

_LARGEST_SHOWN = 64


class Deferred(Unusable):
    """A call that waits for the values of the traced scalars among its arguments."""

    def __init__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        self._function = function
        leaves, self._structure = flatten((args, kwargs))
        self._leaves = [_entries(x) if isinstance(x, TracedArray) else x for x in leaves]
        objects = [leaf for leaf in self._leaves if not isinstance(leaf, Traced | Deferred)]
        if is_traced(objects):
            raise TraceError(
                "a message cannot show an object that holds traced values",
                "Show its attributes, or make it a dataclass.",
            )
        for leaf in objects:  # it is shown as it is when an element fails
            current().outside.pin(leaf)

    def traced(self) -> Iterator[Traced]:
        for leaf in self._leaves:
            if isinstance(leaf, Deferred):
                yield from leaf.traced()
            elif isinstance(leaf, Traced):
                yield leaf

    def compute(self, values: Iterator[Any]) -> Any:
        args, kwargs = self._structure.build(_known(leaf, values) for leaf in self._leaves)
        return self._function(*args, **kwargs)

    def refusal(self, use: str = "") -> TraceError:
        return TraceError(
            "text that holds a traced value can only be the message of an exception",
            "Compute with the number itself.",
            _blame=blame(*self.traced()),
        )


def _entries(array: Any) -> Any:
    """A check's evidence is scalars, so a large array shows just its type."""
    if array.size > _LARGEST_SHOWN:
        return repr(array)
    return Deferred(np.reshape, Deferred(np.array, list(array.ravel()), array.dtype), array.shape)


def _known(leaf: Any, values: Iterator[Any]) -> Any:
    if isinstance(leaf, Deferred):
        return leaf.compute(values)
    if isinstance(leaf, Traced):
        return next(values).item() if leaf.kind.weak else next(values)
    return leaf


def is_traced(*values: Any) -> bool:
    """Whether any of these holds something that is only known at run time."""
    inside = reachable(values, current().outside.holds)
    return any(isinstance(each, Traced | TracedArray | Masked | Deferred) for each in inside)


def raise_exception(exception: Any) -> NoReturn:
    """The program's own `raise`."""
    session = current()
    if isinstance(exception, Deferred):
        failure = Failure(session.locate(), lambda *values: exception.compute(iter(values)))
        session.append_check(FALSE, failure, [value_of(each) for each in exception.traced()])
        raise Unreachable
    if not isinstance(exception, BaseException):
        raise TypeError("exceptions must derive from BaseException")
    if isinstance(exception, Exception):
        session.raised = exception
        raise exception
    session.fail_with(exception)  # such as SystemExit, which no handler here would stop
    raise Unreachable
