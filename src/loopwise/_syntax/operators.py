"""Operators and truth, on any values."""

import operator
from collections.abc import MappingView
from typing import Any

import numpy as np

from loopwise._errors import TraceError
from loopwise._syntax import access, calls, iteration, opaque, prelude, writes
from loopwise._syntax.deferred import Deferred, is_traced
from loopwise._syntax.objects import is_container, is_inert, usable
from loopwise._syntax.session import LONGEST_EXACT_SERIES, current
from loopwise._trace import array_protocol, comparisons, creation, reductions
from loopwise._trace.elementwise import Masked, store_result
from loopwise._trace.protocol import BINARY, COMPARISONS, UNARY, native_operator
from loopwise._trace.scalars import (
    PYTHON_BOOL,
    PYTHON_INT,
    Scalar,
    Traced,
    blame,
    is_scalar,
    kind_of,
)
from loopwise._trace.storage import TracedArray
from loopwise._trace.table import Table
from loopwise._trace.values import is_array

_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_ON_SCALARS = BINARY | COMPARISONS
_PLAIN_SCALARS = {Traced, bool, int, float}  # with no operators of the user's


def _is_python_number(value: object) -> bool:
    return type(value) in (bool, int, float)


def binary(name: str, a: Any, b: Any) -> Any:
    """An arithmetic operator or a comparison, named as in its special method."""
    are_scalars = is_scalar(a) and is_scalar(b) and name in _ON_SCALARS
    if are_scalars and type(a) in _PLAIN_SCALARS and type(b) in _PLAIN_SCALARS:
        return _on_scalars(name, a, b)
    if _are_array_operands(a, b):
        return array_protocol.ON_ARRAYS[name](a, b)
    if name in ("eq", "ne") and {type(a), type(b)} == {TracedArray, type(None)}:
        return creation.full((a if b is None else b).shape, name == "ne")
    for operand in (a, b):
        if isinstance(usable(operand), Table | iteration.Part):
            raise operand.refusal("operators")
    if isinstance(a, str | Deferred) and name in ("add", "mod") and is_traced(a, b):
        return Deferred(native_operator(name), a, b)
    attempts = [(a, name, b), (b, _MIRRORED.get(name, f"r{name}"), a)]
    if type(a) is not type(b) and isinstance(b, type(a)):
        attempts.reverse()
    for receiver, special, other in attempts:
        method = access.special_method(receiver, f"__{special}__")
        if method and (result := calls.call(method, [other], {})) is not NotImplemented:
            return result
    if name == "ne" and any(access.special_method(each, "__eq__") for each in (a, b)):
        return negation(binary("eq", a, b))
    if are_scalars:
        return _on_scalars(name, a, b)
    if name in BINARY and (a is None or b is None) and is_traced(a, b):
        raise TraceError(
            "arithmetic cannot take None",
            "Test for it with `is None`. In a derivative rule, it is the tangent of an integer.",
        )
    if name in COMPARISONS and _compare_by_items(a, b):
        return calls.call(prelude.compare_sequences, [a, b, native_operator(name)], {})
    return opaque.call(native_operator(name), [a, b], {}, only_moves=name in ("add", "mul", "or"))


def _are_array_operands(a: Any, b: Any) -> bool:
    """Whether an operator acts on the entries of arrays, and NumPy cannot do it by itself."""
    has_array = any(isinstance(x, TracedArray | Masked | np.ndarray) for x in (a, b))
    if not has_array or not all(map(array_protocol.is_operand, (a, b))):
        return False
    return is_traced(a, b) or isinstance(a, Table) or isinstance(b, Table)


def _compare_by_items(a: Any, b: Any) -> bool:
    are_alike = any(isinstance(a, cls) and isinstance(b, cls) for cls in (list, tuple))
    return are_alike and is_traced(a, b)


def _on_scalars(name: str, a: Scalar, b: Scalar) -> Scalar:
    if _is_python_number(a) and _is_python_number(b):
        try:  # Python's own result keeps large integers exact
            if not isinstance(result := native_operator(name)(a, b), complex):
                return result
        except (ZeroDivisionError, OverflowError):
            if current().is_trying:
                raise
    elif name in ("pow", "lshift") and kind_of(a) == kind_of(b) == PYTHON_INT:
        current().prefer_concrete(b, LONGEST_EXACT_SERIES, numbers=True)
    return _ON_SCALARS[name](a, b)


def in_place(name: str, a: Any, b: Any) -> Any:
    if isinstance(a, TracedArray | Masked):
        return store_result(a, binary(name, a, b))
    if isinstance(a, np.ndarray) and _are_array_operands(a, b):
        raise current().heap.write_refusal([a], blame(b))
    if method := access.special_method(a, f"__i{name}__"):
        if (result := calls.call(method, [b], {})) is not NotImplemented:
            return result
    elif not is_inert(a) and hasattr(a, f"__i{name}__"):
        return opaque.call(native_operator(f"i{name}"), [a, b], {}, only_moves=True)
    return binary(name, a, b)


def unary(name: str, value: Any) -> Any:
    if is_scalar(value) and not (_is_python_number(value) and type(value) is not bool):
        return UNARY[name](value)
    if isinstance(value, TracedArray | Masked):
        return native_operator(name)(value)
    if isinstance(value, Table | iteration.Part):
        raise value.refusal("operators")
    if method := access.special_method(value, f"__{name}__"):
        return calls.call(method, [], {})
    return opaque.call(native_operator(name), [value], {})


def truth(value: Any) -> Scalar:
    if is_scalar(value):
        return comparisons.truth(value) if isinstance(value, Traced) else bool(value)
    if isinstance(value, TracedArray):
        return array_protocol.truth(value)
    if current().outside.holds(value):
        return current().outside.read(value, _is_true)
    for name in ("__bool__", "__len__"):
        if method := access.special_method(value, name):
            return truth(calls.call(method, [], {}))
    return truth(value.length) if isinstance(value, iteration.Indexed) else bool(value)


def _is_true(value: Any, key: None) -> bool:
    return bool(value)


def negation(value: Any) -> Scalar:
    """`not value`."""
    return comparisons.logical_not(truth(value))


def is_same(a: Any, b: Any) -> Scalar:
    """`a is b`."""
    if isinstance(a, Traced) or isinstance(b, Traced):
        traced, other = (a, b) if isinstance(a, Traced) else (b, a)
        if not is_scalar(other) or (type(other) is bool and not traced.kind.is_bool):
            return False
        if type(other) is bool and traced.kind == PYTHON_BOOL:
            return comparisons.equal(a, b)
        raise TraceError("`is` cannot compare traced numbers", "Use ==.", _blame=blame(a, b))
    session = current()
    if type(a) is type(b) and not is_inert(a) and a is not b:
        records = session.heap.record(a), session.heap.record(b)
        is_unknown = isinstance(a, tuple) or any(record.is_outside for record in records)
        if (answer := None if is_unknown else writes.are_same(*records)) is None:
            raise TraceError(
                f"whether these are the same {type(a).__name__} is not known while compiling",
                "Compare what they hold, or keep a flag.",
                _blame=[each for record in records for each in record.blame],
            )
        if isinstance(answer, Traced):
            return answer
    if isinstance(a, Table) and isinstance(b, Table) and a is not b:
        raise a.refusal("`is`")
    if is_array(a) and is_array(b) and a is not b and _may_share(a, b):
        raise TraceError(
            "whether these are the same array is not known while compiling",
            "Compare what they hold, or keep a flag.",
            _blame=[each for x in (a, b) if isinstance(x, TracedArray) for each in x.storage.blame],
        )
    if type(a) is type(b):
        session.outside.pin(a)
        session.outside.pin(b)
    return a is b


def _may_share(a: Any, b: Any) -> bool:
    storages = [x.storage for x in (a, b) if isinstance(x, TracedArray)]
    if any(each.concrete for each in storages):
        return True
    if len(storages) < 2:
        return False
    return storages[1] in (storages[0], *storages[0].aliases) or all(s.is_outside for s in storages)


def contains(container: Any, item: Any) -> Scalar:
    is_whole = is_array(container) and not getattr(container, "clamped", None)
    if is_whole and _are_array_operands(container, item) and not isinstance(container, Table):
        return truth(reductions.any(binary("eq", container, item)))
    if method := access.special_method(container, "__contains__"):
        return truth(calls.call(method, [item], {}))
    outside = current().outside
    if outside.holds(container) and isinstance(item, str | int | float):
        return outside.read(container, operator.contains, item)
    if isinstance(container, range) and isinstance(item, Traced) and not item.kind.is_float:
        return calls.call(prelude.range_contains, [container, item], {})
    is_finite = is_container(container) or isinstance(container, MappingView | frozenset)
    is_hashed = isinstance(container, dict | set | frozenset | str | range)
    if is_hashed and not is_traced(item):
        outside.expose(item)
        return item in container
    if is_finite or iteration.as_indexed(container) or outside.holds(container):
        return calls.call(prelude.contains, [container, item], {})
    return opaque.call(operator.contains, [container, item], {})
