"""Decides which values the way back is handed, and which it computes again.

It computes again all that it can, since a loop's state is usually smaller than its temporaries.
The exception is a *buffer*: an array that a loop changes a part at a time. Saving one on each trip
would take quadratic time, so what was read from it is saved instead.
"""

from collections.abc import Iterator, Set
from dataclasses import replace

from loopwise._ir.flow import closure, copies
from loopwise._ir.graph import Node, Region, Value, Var
from loopwise._ir.ops import arrays
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Branch, Call, Check, Loop, Map
from loopwise._transforms import tidy
from loopwise._transforms.prune import prune

_KEEP_THE_ARRAY = (arrays.update, arrays.accumulate, arrays.reshape, arrays.transpose)


def buffers_of(loop: Loop, enclosing: Set[Value]) -> set[Value]:
    """Every name that a buffer has in the loop's body, counting those of enclosing loops."""
    edges = list(_same_arrays(loop.body))
    pairs = zip(loop.body.params[1:], loop.body.results[1:], strict=True)
    own = [
        param for param, result in pairs if param.type.shape and result in closure([param], edges)
    ]
    return closure([*own, *enclosing], edges)


def _same_arrays(region: Region) -> Iterator[tuple[Value, Value]]:
    for node in region.walk():
        if isinstance(node, Apply) and node.primitive in _KEEP_THE_ARRAY:
            yield node.inputs[0], node.outputs[0]
        yield from ((old, new) for old, new in copies(node) if isinstance(old, Var))


def split(forward: Region, backward: Region, buffers: Set[Value]) -> tuple[list[Var], Region]:
    """The values of `forward` to save, and `backward` with those as its first parameters.

    A parameter that the two share is not saved. Both may use enclosing values.
    """
    needed = set(prune(backward.closed()).uses())
    saved: list[Var] = []
    repeated: list[Node] = []
    for node in reversed(forward.nodes):
        if outputs := [output for output in node.outputs if output in needed]:
            inputs = Region([], [node], []).captures()
            if _bytes(outputs) < _bytes([each for each in inputs if each in buffers]):
                saved += outputs
            else:
                repeated.insert(0, node)
                needed.update(inputs)
    saved += [param for param in forward.params if param in needed and param not in backward.params]
    nodes = [*unchecked(Region([], repeated, [])).nodes, *backward.nodes]
    whole = Region([*saved, *backward.params], nodes, backward.results).closed()
    tidied = tidy(whole)
    used, count = set(tidied.uses()), len(saved) + len(backward.params)
    kept = [
        n for n in range(len(whole.params)) if tidied.params[n] in used or len(saved) <= n < count
    ]
    call = Call(
        inputs=[whole.params[n] for n in kept],
        name="back",
        body=replace(tidied, params=[tidied.params[n] for n in kept]),
    )
    saved = [saved[n] for n in kept if n < len(saved)]
    return saved, Region([*saved, *backward.params], [call], call.define_outputs())


def _bytes(values: list[Var]) -> int:
    return sum(value.type.bytes for value in values)


def unchecked(region: Region) -> Region:
    """For steps that are taken again, and so are known to pass their checks."""
    nodes: list[Node] = []
    for node in region.nodes:
        if isinstance(node, Branch):
            node = replace(node, if_true=unchecked(node.if_true), if_false=unchecked(node.if_false))
        elif isinstance(node, Loop | Map) or (
            isinstance(node, Call) and not (node.catches or node.rule)
        ):
            node = replace(node, body=unchecked(node.body))
        nodes += [] if isinstance(node, Check) else [node]
    return replace(region, nodes=nodes)
