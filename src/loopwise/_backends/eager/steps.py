"""Prepares a region to be run many times: what each node does, and when each value dies."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from loopwise._backends import batching
from loopwise._backends.eager.columns import Columns, Held, Right, held, lent
from loopwise._ir.graph import Node, Region, Value, Var
from loopwise._ir.ops import arrays
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply

_VIEWS = (arrays.reshape, arrays.transpose, arrays.broadcast)
# For some types, some library gives these their operand back.
_MAY_ALIAS = (*_VIEWS, *arrays.REDUCTIONS, arrays.concat, op.cast, op.bitcast, op.absolute)


class Step(NamedTuple):
    node: Node
    operation: Callable[..., Any] | None  # for a primitive, as a function of columns
    given: frozenset[Value]  # those that it may write to, since nothing will read them again
    dead: Sequence[Var]  # those to forget after it


def steps(columns: Columns, region: Region, captures: Callable[[Region], list[Var]]) -> list[Step]:
    uses = [
        Counter([*node.inputs, *{var for inner in node.regions for var in captures(inner)}])
        for node in region.nodes
    ]
    last: dict[Value, int] = {var: n for n, node in enumerate(region.nodes) for var in node.outputs}
    last |= {value: n for n, used in enumerate([*uses, region.results]) for value in used}
    reach: dict[Value, int] = {}  # the last use of any view of a value
    seen: dict[Value, int] = {}  # the same, apart from a view that is the value's own last use
    for n, node in reversed(list(enumerate(region.nodes))):
        if _is_view(node):
            source, view = node.inputs[0], node.outputs[0]
            reach[source] = max(reach.get(source, 0), end := max(last[view], reach.get(view, 0)))
            if n < last[source]:
                seen[source] = max(seen.get(source, 0), end)

    prepared = []
    for n, (node, used) in enumerate(zip(region.nodes, uses, strict=True)):
        dead = [var for var in (*used, *node.outputs) if isinstance(var, Var) and last[var] == n]
        given = frozenset[Value](var for var in dead if used[var] == 1 and seen.get(var, -1) < n)
        operation = _operation(columns, node, given) if isinstance(node, Apply) else None
        prepared.append(Step(node, operation, given, dead))
    return prepared


def _is_view(node: Node) -> bool:
    return isinstance(node, Apply) and node.primitive in _VIEWS and bool(node.outputs[0].type.shape)


def _operation(columns: Columns, node: Apply, given: frozenset[Value]) -> Callable[..., Any]:
    if node.primitive is arrays.index:
        return _read(columns, node)
    if node.primitive in (arrays.update, arrays.accumulate):
        return _write(columns, node, node.inputs[0] in given)
    rule = batching.rule(columns.library, node)
    if not any(value.type.shape for value in node.inputs):  # a scalar is never held
        return rule
    if _is_view(node):
        return _view(rule, node.inputs[0] in given and node.primitive is not arrays.broadcast)
    if node.primitive in _MAY_ALIAS and node.outputs[0].type.size == node.inputs[0].type.size:
        return lambda *inputs: rule(*map(columns.frozen, inputs))
    return lambda *inputs: rule(*map(columns.dense, inputs))


def _view(rule: Callable[..., Any], inherits: bool) -> Callable[..., Any]:
    def view(x: Any) -> Any:
        if type(x) is not Held:
            return rule(x)
        return (x if inherits else lent(x))._replace(array=rule(x.array))

    return view


def _read(columns: Columns, node: Apply) -> Callable[..., Any]:
    window = batching.Window(columns.library, node.params["key"], node.inputs[1:])

    def read(x: Any, *indices: Any) -> Any:
        array, rows, right = held(x)
        entries = window.read(array, rows, [*map(columns.dense, indices)])
        return entries if right is Right.FROZEN else columns.library.copy(entries)

    return read


def _write(columns: Columns, node: Apply, in_place: bool) -> Callable[..., Any]:
    window = batching.Window(columns.library, node.params["key"], node.inputs[2:])
    change = window.write if node.primitive is arrays.update else window.add
    type, rank = node.outputs[0].type, len(node.inputs[1].type.shape)

    def write(x: Any, *operands: Any) -> Any:
        values, *indices = map(columns.dense, operands)
        batch = batching.batch_of(values, rank) or window.batch(indices)
        array, rows, right = columns.owned(x if in_place else lent(x), type, batch)
        array = change(array, rows, indices, values, rank)
        return Held(array, rows, right) if type.shape else array

    return write
