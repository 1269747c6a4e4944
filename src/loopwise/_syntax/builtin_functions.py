"""The builtins whose meaning on traced values needs the interpreter."""

import contextlib
import functools
import itertools
import operator
import sys
import warnings
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from loopwise._errors import TraceError
from loopwise._syntax import (
    access,
    calls,
    iteration,
    opaque,
    operators,
    prelude,
    summation,
    tensors,
)
from loopwise._syntax.deferred import Deferred, is_traced
from loopwise._syntax.heap import side_effect
from loopwise._syntax.objects import UNBOUND
from loopwise._syntax.session import current
from loopwise._trace.builder import check
from loopwise._trace.comparisons import where
from loopwise._trace.conversions import to_index
from loopwise._trace.elementwise import Masked
from loopwise._trace.protocol import BINARY, COMPARISONS, UNARY, native_operator
from loopwise._trace.scalars import ONE_AT_A_TIME, Traced, kind_of, value_of
from loopwise._trace.storage import TracedArray
from loopwise._trace.table import Table

Builtin = Callable[..., Any]


def interpreted(function: Builtin) -> Builtin:
    return lambda *args, **kwargs: calls.call(function, args, kwargs)


def _range(*bounds: Any) -> Any:
    current().outside.expose(bounds)
    return iteration.Range(*bounds) if is_traced(bounds) else range(*bounds)


def _count(start: Any = 0, step: Any = 1) -> Any:
    if kind_of(start).is_float or kind_of(step).is_float:  # it would add up its own rounding
        return opaque.call(itertools.count, [start, step], {})
    return iteration.IndexedIterator(
        iteration.Indexed(iteration.ENDLESS, lambda k: start + k * step)
    )


def _len(value: Any, /) -> Any:
    if isinstance(value, Traced):
        raise TypeError(f"a single {value.kind} has no len(); {ONE_AT_A_TIME}")
    if isinstance(value, TracedArray) and value.clamped:
        value = value.clamped()
    if isinstance(value, iteration.Indexed):
        return value.length
    if current().outside.holds(value):
        return current().outside.read(value, _length_of)
    method = access.special_method(value, "__len__")
    return calls.call(method, [], {}) if method else len(value)


def _length_of(value: Any, key: None) -> int:
    return len(value)


def _sequence(iterable: Any) -> iteration.Indexed | None:
    sequence = iteration.as_indexed(iterable)
    if sequence is not None:
        iteration.use_up(iterable)
    return sequence


def _enumerate(iterable: Any, start: Any = 0) -> Any:
    start = to_index(start)
    if (sequence := _sequence(iterable)) is None:
        pairs = ((start + count, item) for count, item in enumerate(iteration.items(iterable)))
        return current().heap.new(pairs)
    numbered = iteration.Indexed(sequence.length, lambda k: (start + k, sequence.item(k)))
    return iteration.IndexedIterator(numbered)


def _reversed(iterable: Any, /) -> Any:
    if tensors.is_module(iterable):
        iterable = tuple(iteration.items(iterable))
    if isinstance(iterable, iteration.Lazy) or (sequence := _sequence(iterable)) is None:
        return opaque.call(reversed, [iterable], {}, only_moves=True)
    last = sequence.length - 1
    backwards = iteration.Indexed(sequence.length, lambda k: sequence.item(last - k))
    return iteration.IndexedIterator(backwards)


def _zip(*iterables: Any, strict: bool = False) -> Any:
    found = [iteration.as_indexed(each) for each in iterables]
    is_traced_length = any(each and isinstance(each.length, Traced) for each in found)
    can_roll = all(
        sequence or (is_traced_length and isinstance(iterable, list | tuple))
        for sequence, iterable in zip(found, iterables, strict=True)
    )
    if not iterables or not can_roll:
        return current().heap.new(zip(*map(iteration.items, iterables), strict=strict))
    sequences = [
        _sequence(each) or iteration.Indexed(len(each), functools.partial(access.load_item, each))
        for each in iterables
    ]
    length = sequences[0].length
    for other in sequences[1:]:
        if strict:
            check(value_of(length == other.length), lambda: ValueError("zip() lengths differ"))
        length = where(other.length < length, other.length, length)
    rows = iteration.Indexed(length, lambda k: tuple(each.item(k) for each in sequences))
    return iteration.IndexedIterator(rows)


def _collection(cls: type) -> Builtin:
    def collect(iterable: Any = (), /) -> Any:
        return current().heap.adopt(cls(iteration.items(iterable)))

    return collect


def _extreme(beats: Builtin) -> Builtin:
    def extreme(*args: Any, **kwargs: Any) -> Any:
        if not args:
            raise TypeError("min() and max() need at least one argument")
        return calls.call(prelude.extreme, [args if len(args) > 1 else args[0], beats], kwargs)

    return extreme


def _sorted(iterable: Any, /, **kwargs: Any) -> Any:
    items = current().heap.new(list(iteration.items(iterable)))
    if not is_traced(items):
        with contextlib.suppress(TraceError):  # unless the keys are traced
            return opaque.call(sorted, [items], kwargs)
    return calls.call(prelude.in_order, [items], kwargs)


def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return operators.binary("pow", base, exp)
    if is_traced(base, exp, mod):
        return calls.call(prelude.modular_power, [base, exp, mod], {})
    return pow(base, exp, mod)


def _class_of(value: Any) -> Any:
    if isinstance(value, Table):
        raise value.refusal("asking for its type")  # upon which it is read as the list that it is
    if current().is_torch and tensors.is_tensor(value):
        return sys.modules["torch"].Tensor
    if isinstance(value, TracedArray | Masked):
        return np.ndarray
    if isinstance(value, Traced):
        return value.kind.type
    stand_ins = {iteration.Range: range, calls.Closure: FunctionType}
    if isinstance(value, Deferred):
        raise value.refusal()
    return stand_ins.get(type(value), type(value))


def _getattr(holder: Any, name: str, /, *default: Any) -> Any:
    try:
        session = current()
        return session.outside.settle(
            access.load_attribute(holder, name, is_torch=session.is_torch)
        )
    except AttributeError:
        if not default:
            raise
        return default[0]


def _hasattr(holder: Any, name: str, /) -> bool:
    if isinstance(holder, Traced | TracedArray | Table):
        return hasattr(_class_of(holder), name) or name == "__array_namespace__"
    return _getattr(holder, name, UNBOUND) is not UNBOUND


def _text(function: Builtin) -> Builtin:
    def convert(*args: Any) -> Any:
        if args and isinstance(args[0], Table):
            raise args[0].refusal("being turned into text")
        if (
            function is repr
            and args
            and tensors.home_of(type(args[0])).startswith(tensors.DISTRIBUTIONS)
        ):
            return type(args[0]).__name__  # for their errors, since they hold traced values
        return Deferred(function, *args) if is_traced(args) else opaque.call(function, args, {})

    return convert


def _moving(function: Builtin) -> Builtin:
    return lambda *args, **kwargs: opaque.call(function, args, kwargs, only_moves=True)


def _iter(iterable: Any, /) -> Any:
    if isinstance(iterable, iteration.Lazy):
        return iterable
    if (sequence := iteration.as_indexed(iterable)) is not None:
        return iteration.IndexedIterator(sequence)
    return current().heap.new(iteration.items(iterable))


def _warn(message: Any, category: Any = UserWarning, stacklevel: int = 1) -> None:
    """A warning that every element would give is given while compiling."""
    session = current()
    if session.heap.is_under_control_flow() or is_traced(message) or not session.position:
        raise side_effect("this calls warnings.warn")
    places = [*filter(None, session.callers), session.position]
    frame, node = places[-max(stacklevel, 1) :][0]
    module = frame.function.__globals__.get("__name__", "")
    warnings.warn_explicit(
        message, category or UserWarning, frame.source.filename, node.lineno, module
    )


def _operator(name: str, apply: Callable[..., Any]) -> tuple[Builtin, Builtin]:
    return native_operator(name), lambda *operands: apply(name, *operands)


BUILTINS: dict[Any, Builtin] = {
    range: _range,
    itertools.count: _count,
    len: _len,
    enumerate: _enumerate,
    reversed: _reversed,
    zip: _zip,
    iter: _iter,
    sorted: _sorted,
    pow: _pow,
    min: _extreme(prelude.is_less),
    max: _extreme(prelude.is_greater),
    sum: interpreted(
        summation.compensated_total if summation.COMPENSATED else summation.plain_total
    ),
    any: interpreted(prelude.any_true),
    all: interpreted(prelude.all_true),
    map: interpreted(prelude.mapped),
    filter: interpreted(prelude.filtered),
    abs: lambda value, /: operators.unary("abs", value),
    bool: lambda value=False, /: operators.truth(value),
    type: _class_of,
    isinstance: lambda value, classes, /: issubclass(_class_of(value), classes),
    issubclass: issubclass,
    callable: callable,
    warnings.warn: _warn,
    super: super,
    slice: slice,
    getattr: _getattr,
    hasattr: _hasattr,
    setattr: lambda holder, name, value, /: access.store_attribute(holder, name, value),
    object.__setattr__: lambda holder, name, value, /: access.set_field(holder, name, value),
    operator.getitem: lambda holder, key, /: current().outside.settle(
        access.load_item(holder, key)
    ),
    operator.not_: lambda value, /: operators.negation(value),
    **{cls: _collection(cls) for cls in (list, tuple, set)},
    **{function: _moving(function) for function in (dict, next)},
    **{function: _text(function) for function in (str, repr, ascii, format)},
    **dict(_operator(name, lambda *a: operators.binary(*a)) for name in BINARY | COMPARISONS),
    **dict(_operator(name, lambda *a: operators.unary(*a)) for name in UNARY),
}
