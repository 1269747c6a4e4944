"""Interprets a compiled function once for each type signature that another calls it with.

The first call is traced as any other is. If it turns out to be a pure function of its arguments'
values, later ones copy its nodes.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from loopwise._api.regions import Subprogram
from loopwise._api.results import Results
from loopwise._ir.graph import TRUE, Region, Value, Var
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply
from loopwise._syntax import guards
from loopwise._syntax.session import LoopSite, Session, current
from loopwise._trace.scalars import Traced
from loopwise._trace.storage import Content, TracedArray
from loopwise._trace.values import graph_value, kind_of_any
from loopwise._transforms.jvp import inline
from loopwise._trees import flatten, split

_KNOWN: WeakKeyDictionary[Session, dict[Hashable, Subprogram]] = WeakKeyDictionary()
# A copied loop cannot be unrolled. Pinning this in its place has every call interpreted.
_COPIED = LoopSite((), 1)


@dataclass
class _Signature:
    key: Hashable
    params: list[Var]
    state: list[Any]  # every leaf, and what each array holds, to tell whether the call changed any


def call_once(function: Any, arguments: Any, call: Callable[[], Any]) -> Any:
    """`call()`, which must call `function` on the tree `arguments`."""
    session = current()
    is_ordinary = not (session.is_trying or session.overridden or session.definitions)
    if _COPIED in session.pinned or not is_ordinary or not session.outside.holds(function):
        return call()
    if (signature := _signature(session, arguments)) is None:
        return call()
    known = _KNOWN.setdefault(session, {})
    key = id(function), session.options.key(), signature.key
    if traced := known.get(key):
        return _copied(session, traced, signature.params)
    start, since = len(session.block.nodes), session.heap.tick()
    with _origins_hidden(session, signature.params):
        result = call()
    after = _signature(session, arguments)
    is_unchanged = after and after.key == signature.key and _are_same(after.state, signature.state)
    if is_unchanged and _is_new(session, result, since, set()):
        results, numbers = Results.of(result)
        values = list(map(graph_value, numbers))
        region = Region(signature.params, session.block.nodes[start:], values).closed()
        if all(_is_from_outside(session, var) for var in region.params[len(signature.params) :]):
            known[key] = Subprogram(region, results, list(map(kind_of_any, numbers)))
    return result


@contextmanager
def _origins_hidden(session: Session, params: Sequence[Var]) -> Iterator[None]:
    """Nothing may be concluded from how this call's arguments were computed."""
    hidden = {var: node for var in params if isinstance(node := session.producers.get(var), Apply)}
    for var, node in hidden.items():
        session.dependencies[var] = node.inputs
        del session.producers[var]
    try:
        yield
    finally:
        session.producers.update(hidden)


def _copied(session: Session, traced: Subprogram, inputs: Sequence[Var]) -> Any:
    region = traced.region
    given = [*inputs, *region.params[len(inputs) :]]
    outputs = inline(region, given)
    if any(node.regions for node in region.nodes):
        new = [value for value in outputs if isinstance(value, Var) and value not in given]
        session.choices.update(dict.fromkeys(new, _COPIED))
    return session.heap.adopt(traced.build(outputs))


def _are_same(a: Sequence[Any], b: Sequence[Any]) -> bool:
    return all(x is y for x, y in zip(a, b, strict=True))


def _signature(session: Session, arguments: Any) -> _Signature | None:
    leaves, structure = flatten(arguments, session.outside.holds)
    key: list[object] = [structure]
    params: dict[Var, int] = {}
    state = list(leaves)
    for leaf in leaves:
        if session.outside.holds(leaf):
            key.append(id(leaf))
        elif isinstance(leaf, int | float | str | np.generic | None):
            key.append((type(leaf), repr(leaf)))
        elif (value := _value_behind(leaf)) is None:
            return None
        elif isinstance(value, Var) and not _is_from_outside(session, value):
            key.append((leaf.kind, value.type, params.setdefault(value, len(params))))
        else:  # the function may also reach it by another way
            key.append((leaf.kind, value))
        if isinstance(leaf, TracedArray):
            state.append(leaf.storage.content)
    return _Signature(tuple(key), list(params), state)


def _value_behind(leaf: Any) -> Value | None:
    """The one graph value through which a function sees this argument, if there is one."""
    if isinstance(leaf, Traced):
        # Where an integer came from can decide the length of a slice, or whether a loop unrolls.
        is_plain = leaf.fits is TRUE and leaf.kind.dtype.kind not in "iu" and leaf.block.is_open
        return leaf.var if is_plain else None
    if isinstance(leaf, TracedArray) and leaf.fits is TRUE and leaf.view.is_whole:
        content = leaf.storage.content
        if isinstance(content, Content) and content.value.type.shape == leaf.shape:
            return content.value
    return None


def _is_from_outside(session: Session, var: Var) -> bool:
    """Whether it is a hidden argument, or the cast of one that every read of it shares."""
    node = session.producers.get(var)
    if node is None:
        return var in session.outside.hidden
    is_cast = isinstance(node, Apply) and node.primitive is op.cast
    return is_cast and node.inputs[0] in session.outside.hidden


def _is_new(session: Session, value: Any, since: int, seen: set[int]) -> bool:
    """Whether a result is a tree in which nothing that can change has another name."""
    if isinstance(value, Traced):
        return value.fits is TRUE
    if isinstance(value, str | bool | float | np.floating | np.integer | np.bool | None):
        return True
    if isinstance(value, int):
        return guards.fits(value)
    parts, holder = split(value), value
    if isinstance(value, TracedArray):
        holder = value.storage
        if holder.aliases or holder.concrete or value.fits is not TRUE or not value.is_writeable:
            return False
    elif parts is None or session.outside.holds(value):
        return False
    if not isinstance(value, tuple):
        if id(holder) in seen or session.heap.record(holder).born < since:
            return False
        seen.add(id(holder))
    return parts is None or all(_is_new(session, child, since, seen) for child in parts[1])
