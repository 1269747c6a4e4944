"""The exceptions that loopwise defines, and the source positions they name."""

import sys
from collections.abc import Iterable, Sequence
from types import TracebackType
from typing import Any, NamedTuple


class Location(NamedTuple):
    """A line of the user's program."""

    filename: str
    line: int
    function: str
    text: str

    def __str__(self) -> str:
        return f"{self.filename}:{self.line}"

    @property
    def quotation(self) -> str:
        """The line's text, indented on a line of its own; empty when there is no source."""
        return f"\n    {self.text}" if self.text else ""


class LoopwiseError(Exception):
    """The base of loopwise's own exceptions."""

    __module__ = "loopwise"


class TraceError(LoopwiseError):
    """A function cannot be compiled so that it means what it does in Python.

    The message gives the file, the line, its text, the cause and a way out. The attributes
    `filename` and `lineno` hold the first two, or `None` if no line of yours is at fault.
    """

    __module__ = "loopwise"

    filename: str | None = None
    lineno: int | None = None

    def __init__(self, cause: str, remedy: str = "", *, _blame: Iterable[object] = ()) -> None:
        super().__init__(f"{cause}\n{remedy}" if remedy else cause)
        self._cause = cause
        self._remedy = remedy
        # Graph values that caused this by not being known while compiling.
        self._blame = tuple(_blame)

    def _locate(self, location: Location) -> None:
        if self.filename is None:
            self.filename, self.lineno = location.filename, location.line
            self.args = (f"{location}: {self._cause}{location.quotation}\n{self._remedy}".strip(),)


class StepLimitError(LoopwiseError):
    """A `while` loop took more than `max_steps` trips.

    The attribute `index` is the element's position in the batch, as a tuple.
    """

    __module__ = "loopwise"

    index: tuple[int, ...]


def traceback_through(locations: Sequence[Location]) -> TracebackType | None:
    """A traceback that shows these lines."""
    traceback = None
    for location in reversed(locations):
        code = compile("frame = capture()", location.filename, "exec")
        code = code.replace(co_name=location.function, co_firstlineno=max(location.line, 1))
        namespace: dict[str, Any] = {"capture": lambda: sys._getframe(1)}
        exec(code, namespace)
        traceback = TracebackType(traceback, namespace["frame"], -1, location.line)
    return traceback
