"""Turns a check's exception into a template, which code without Python can fill in.

The exception is built from stand-ins that leave marks in its message. They can only be shown, and
the template is held against the messages that real numbers give.
"""

import functools
import math
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from loopwise._errors import Location
from loopwise._ir.ops.structured import Failure
from loopwise._ir.types import FLOAT64, DType
from loopwise._trace.conversions import unrepresentable

_OPEN, _CLOSE = "\ufdd0", "\ufdd1"  # noncharacters, which Unicode keeps for such uses
_MARK = re.compile(f"{_OPEN}([0-9]+):(.*?){_CLOSE}")
# The formats that mean the same to Python and to printf.
_OF_FLOATS = re.compile(r"[+ ]?0?[0-9]{0,2}(\.[0-9]{1,2})?[eEfFgG]")
_OF_INTEGERS = re.compile(r"[+ ]?0?[0-9]{0,2}d")
_FINITE = 1.5, -3.25, 0.0, 640.0
_SAMPLES = {
    "f": (*_FINITE, math.nan, math.inf, -math.inf),
    "i": (7, -3, 0, 127, 1, -128, 12),
    "u": (7, 3, 0, 255, 1, 128, 12),
    "b": (True, False),
}


class Report(NamedTuple):
    """In the `message`, `{0}` or `{0:.3f}` stands for evidence, and `{{` and `}}` for braces.

    `evidence` has a letter for each value: i, u, b, f for float64, or g for a narrower float.
    """

    kind: type[BaseException]
    message: str
    evidence: str
    location: Location


def reports(failure: Failure, dtypes: Sequence[DType]) -> list[tuple[str, Report]]:
    """Each with a function of the first evidence that tells if it applies. The last has none."""
    exception = failure.exception
    if isinstance(exception, functools.partial) and exception.func is unrepresentable:
        return [
            ("std::isnan", _report(failure, dtypes, [math.nan])),
            ("std::isinf", _report(failure, dtypes, [math.inf, -math.inf])),
            ("", _report(failure, dtypes, _FINITE)),
        ]
    return [("", _report(failure, dtypes))]


class _Shown:
    """Stands for a NumPy scalar, or if it is weak for a Python number."""

    def __init__(self, position: int, dtype: DType, *, is_weak: bool = False) -> None:
        self._position, self._dtype, self._is_weak = position, dtype, is_weak

    def item(self) -> "_Shown":
        return _Shown(self._position, self._dtype, is_weak=True)

    def __format__(self, specification: str) -> str:
        formats = _OF_FLOATS if self._dtype.kind == "f" else _OF_INTEGERS
        if specification and (self._dtype.kind == "b" or not formats.fullmatch(specification)):
            self._refuse()
        return f"{_OPEN}{self._position}:{specification}{_CLOSE}"

    def __str__(self) -> str:
        return format(self)

    def __repr__(self) -> str:
        if self._is_weak:
            return str(self)
        return f"np.{self}_" if self._dtype.kind == "b" else f"np.{self._dtype}({self})"

    def _refuse(self, *args: object) -> NoReturn:
        raise TypeError("this value can only be shown")

    __eq__ = __bool__ = __hash__ = _refuse


class _ShownInClass(_Shown):
    """For a message that asks only whether a float is NaN, infinite or neither."""

    def __init__(self, dtype: DType, example: float) -> None:
        super().__init__(0, dtype)
        self._example = example

    def __float__(self) -> float:
        return self._example


def _report(failure: Failure, dtypes: Sequence[DType], floats: Sequence[float] = ()) -> Report:
    letters = "".join("g" if x.kind == "f" and x != FLOAT64 else x.kind for x in dtypes)
    stand_ins = [_Shown(n, dtype) for n, dtype in enumerate(dtypes)]
    if floats:
        stand_ins = [_ShownInClass(dtypes[0], floats[0])]
    kind, marked = _outcome(failure, stand_ins)
    found = [(row, _outcome(failure, row)) for row in _samples(dtypes, floats)]
    if marked is not None and all(real == (kind, _filled(marked, row)) for row, real in found):
        path = failure.location.filename
        text = marked.replace(f"{path}:", f"{os.path.basename(path)}:") if path else marked
        text = text.replace("{", "{{").replace("}", "}}")
        message = _MARK.sub(lambda mark: f"{{{mark[1]}{':' * bool(mark[2])}{mark[2]}}}", text)
        return Report(kind, message, letters, failure.location)
    kinds = [own for _, (own, _) in found]
    kind = next(base for base in kinds[0].__mro__ if all(issubclass(x, base) for x in kinds))
    shown = ", ".join(f"{{{n}}}" for n in range(len(dtypes)))
    message = "only Python can write this message" + f", from the values {shown}" * bool(shown)
    return Report(kind, message, letters, failure.location)


def _samples(dtypes: Sequence[DType], floats: Sequence[float]) -> Iterator[list[Any]]:
    columns = [floats or _SAMPLES[dtype.kind] for dtype in dtypes]
    for row in range(max(map(len, columns), default=1)):
        pairs = enumerate(zip(dtypes, columns, strict=True))
        yield [dtype.type(column[(row + n) % len(column)]) for n, (dtype, column) in pairs]


def _outcome(failure: Failure, evidence: Sequence[Any]) -> tuple[type[BaseException], str | None]:
    """What would be raised, and its message unless building that fails."""
    try:
        with np.errstate(all="ignore"):
            error = failure.exception(*evidence)
    except Exception as problem:
        return type(problem), None
    try:
        return type(error), str(error)
    except Exception:
        return type(error), None


def _filled(marked: str, evidence: Sequence[Any]) -> str | None:
    try:
        return _MARK.sub(lambda mark: format(evidence[int(mark[1])].item(), mark[2]), marked)
    except (IndexError, ValueError):  # the user's own text looks like a mark
        return None
