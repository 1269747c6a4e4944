"""Reductions over the entries that a mask selects: `where=`, `initial=` and `x[mask].sum()`."""

from typing import Any

from loopwise._ir.types import BOOL, highest, lowest
from loopwise._trace import creation, reductions
from loopwise._trace.builder import check
from loopwise._trace.elementwise import Masked, astype, on_entries
from loopwise._trace.functions import ELEMENTWISE
from loopwise._trace.manipulation import broadcast_to
from loopwise._trace.scalars import value_of
from loopwise._trace.values import from_graph, kind_of_any, operand, shape_of

_where, _sqrt, _divide = (on_entries(ELEMENTWISE[name]) for name in ("where", "sqrt", "divide"))
_STEPS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


def reduced(name: str, x: Any, /, *args: Any, **options: Any) -> Any:
    if isinstance(x, Masked):
        return _of_selection(name, x, *args, **options)
    options |= zip(("axis", "dtype"), args, strict=False)
    if len(args) > 2 or name not in (*_STEPS, "any", "all", "mean", "var", "std"):
        raise TypeError(f"{name} does not take these arguments")
    x, mask = operand(x), operand(options.pop("where", True))
    if not kind_of_any(mask).is_bool:
        raise TypeError("where= needs a mask of bools")
    if name in ("max", "min") and mask is not True and options.get("initial") is None:
        raise ValueError(f"{name} has no value for an empty selection, so where= needs initial=")
    mask = broadcast_to(mask, shape_of(x))
    if name in ("mean", "var", "std"):
        return (_mean if name == "mean" else _var if name == "var" else _std)(x, mask, **options)
    initial = options.pop("initial", None) if name in _STEPS else None
    if initial is not None and shape_of(operand(initial)):
        raise ValueError("initial= needs a single number")
    if name in ("max", "min") and initial is not None and 0 in shape_of(x):
        shape = shape_of(reductions.sum(x, **options))
        return creation.full(shape, initial, x.dtype)
    result = getattr(reductions, name)(_where(mask, x, _neutral(name, x)), **options)
    if initial is None:
        return result
    dtype = kind_of_any(result).dtype
    return astype(on_entries(ELEMENTWISE[_STEPS[name]])(astype(initial, dtype), result), dtype)


def _neutral(name: str, x: Any) -> Any:
    dtype = kind_of_any(x).dtype
    if name in ("max", "min"):
        return dtype.type(lowest(dtype) if name == "max" else highest(dtype))
    return dtype.type(name in ("prod", "all"))


def _mean(x: Any, mask: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Any:
    x = from_graph(reductions.floats(x, dtype))
    return _averaged(x, mask, axis, keepdims, 0, dtype)


def _averaged(x: Any, mask: Any, axis: Any, keepdims: bool, lost: float, dtype: Any) -> Any:
    total = reductions.sum(_where(mask, x, 0), axis, keepdims=keepdims)
    count = reductions.sum(mask, axis, keepdims=keepdims) - lost
    own = kind_of_any(total).dtype
    result = _divide(total, astype(_where(count > 0, count, 0), own))
    return astype(result, own if dtype is None else dtype)


def _var(
    x: Any,
    mask: Any,
    axis: Any = None,
    dtype: Any = None,
    correction: float = 0,
    ddof: float = 0,
    keepdims: bool = False,
) -> Any:
    x = from_graph(reductions.floats(x, dtype))
    deviation = x - _mean(x, mask, axis, keepdims=True)
    return _averaged(deviation * deviation, mask, axis, keepdims, correction or ddof, None)


def _std(x: Any, mask: Any, **options: Any) -> Any:
    return _sqrt(_var(x, mask, **options))


def _of_selection(name: str, x: Masked, axis: Any = None, **options: Any) -> Any:
    if name in ("argmax", "argmin") or axis is not None or options.keys() & {"where", "keepdims"}:
        raise x.refusal()
    entries: Any = x.entries
    mask = broadcast_to(from_graph(x.mask), entries.shape)
    if name == "count_nonzero":
        name, entries = "sum", astype(entries, BOOL)
    if name in ("max", "min") and options.get("initial") is None:
        check(value_of(reductions.any(mask)), reductions.empty_error)
        options["initial"] = _neutral(name, entries)
    return reduced(name, entries, where=mask, **options)
