"""Enters formulas for scalars in the table, and gives them constants and errors."""

from collections.abc import Callable, Mapping
from typing import Any

from loopwise import xp
from loopwise._trace import builder
from loopwise._trace.elementwise import on_entries
from loopwise._trace.scalars import kind_of, value_of
from loopwise._trace.values import shape_of
from loopwise.torch._aten.table import aten, implements

Formula = Callable[..., Any]


def overloads(names: str) -> list[Any]:
    """The packets and overloads that are named as in `"mul pow.Scalar"`."""
    parts = (name.partition(".") for name in names.split())
    return [getattr(getattr(aten, a), b) if b else getattr(aten, a) for a, _, b in parts]


def enter(formulas: Mapping[str, Formula], *, promotes: bool = True) -> None:
    """Each key names the operators that apply its formula to each entry."""
    for names, formula in formulas.items():
        implements(*overloads(names), promotes=promotes)(_on_arrays(formula))


def _on_arrays(formula: Formula) -> Formula:
    def entry(*args: Any, **kwargs: Any) -> Any:
        texts = {name: value for name, value in kwargs.items() if isinstance(value, str)}
        numbers = {name: value for name, value in kwargs.items() if name not in texts}
        return on_entries(lambda *a, **k: formula(*a, **k, **texts))(*args, **numbers)

    return entry


def is_float(x: Any) -> bool:
    return kind_of(x).is_float


def require(
    holds: Any, message: str | Callable[..., str], *evidence: Any, error: Any = RuntimeError
) -> None:
    """Fail unless every entry holds. A message can be made from the evidence, which is scalars."""

    def exception(*values: Any) -> Any:
        return error(message if isinstance(message, str) else message(*values))

    condition = value_of(xp.all(holds) if shape_of(holds) else holds)
    builder.check(condition, exception, *map(value_of, evidence))
