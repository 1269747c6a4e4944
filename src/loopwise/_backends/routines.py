"""Runs routines on columns, for the backends that are an array library."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

from loopwise._backends.batching import Arrays, batch_of
from loopwise._backends.outer_products import with_outer_products
from loopwise._backends.recurrences import by_doubling
from loopwise._ir.ops.structured import Call, Map
from loopwise._transforms.routines import Routine, as_it_is, delegated, has_routines
from loopwise._transforms.structures import Body

Table: TypeAlias = dict[str, Callable[..., Any]]

_PREPARED: WeakKeyDictionary[Map, Map | None] = WeakKeyDictionary()


def for_library(node: Map) -> Map:
    """The map, with whatever a library does better at one go left to it."""
    if node not in _PREPARED:
        changed = with_outer_products(node)
        if has_routines(changed.body):
            changed = replace(changed, body=delegated(changed.body, _emitter))
        _PREPARED[node] = None if changed is node else changed  # a key must not keep itself alive
    return _PREPARED[node] or node


def _emitter(call: Call) -> Body:
    return by_doubling if call.routine == "recurrence" else as_it_is(call)


def run(library: Arrays, node: Routine, columns: Sequence[Any]) -> list[Any]:
    function = library.routine(node.name, node.inputs[0].type.dtype)
    if node.name == "solve":
        function = functools.partial(_solve, library.xp, function)
    results = function(*columns)
    return list(results) if len(node.outputs) > 1 else [results]


def _solve(xp: Any, solve: Callable[..., Any], a: Any, b: Any) -> Any:
    """A uniform matrix is factorised once, for the columns of all the elements."""
    if a.ndim >= b.ndim:
        return solve(a, xp.broadcast_to(b, (*batch_of(a, 2), *b.shape[-2:])))
    size, rows, columns = b.shape
    x = solve(a, xp.reshape(xp.moveaxis(b, 0, 1), (rows, size * columns)))
    return xp.moveaxis(xp.reshape(x, (rows, size, columns)), 1, 0)


def standard_table(xp: Any) -> Table:
    """As the Array API spells them. Nothing is looked up until it is used."""
    return {
        "solve": lambda a, b: xp.linalg.solve(a, b),
        "det": lambda a: xp.linalg.det(a),
        "slogdet": lambda a: xp.linalg.slogdet(a),
        "cholesky": lambda a: xp.linalg.cholesky(_mirrored(xp, a)),
        "qr": lambda a: xp.linalg.qr(a),
        "qr_complete": lambda a: xp.linalg.qr(a, mode="complete"),
        "eigh": lambda a: xp.linalg.eigh(_mirrored(xp, a)),
        "eigvalsh": lambda a: xp.linalg.eigvalsh(_mirrored(xp, a)),
        "svd": lambda a: xp.linalg.svd(a, full_matrices=False),
        "svd_full": lambda a: xp.linalg.svd(a),
        "svdvals": lambda a: xp.linalg.svdvals(a),
        "cumsum": lambda x: xp.cumulative_sum(x, axis=-1, dtype=x.dtype),
        "cumprod": lambda x: xp.cumulative_prod(x, axis=-1, dtype=x.dtype),
        "argsort": functools.partial(_order, xp),
    }


def _order(xp: Any, x: Any) -> Any:
    keys = xp.astype(x, xp.int8) if x.dtype == xp.bool else x  # the standard sorts only numbers
    return xp.astype(xp.argsort(keys, stable=True), xp.int64)


def _mirrored(xp: Any, a: Any) -> Any:
    """The standard does not say which triangle is read."""
    return xp.tril(a) + xp.tril(a, k=-1).mT
