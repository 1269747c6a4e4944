"""Cuts a map into blocks. An inner map joins the batch of the elements that reach it."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from loopwise._backends.eager.columns import Held, held, is_batched
from loopwise._backends.eager.library import Piece
from loopwise._backends.interface import Failed
from loopwise._backends.totals import Totals
from loopwise._ir.graph import types_of
from loopwise._ir.ops.structured import Map

if TYPE_CHECKING:
    from loopwise._backends.eager.interpreter import Block, Group, Interpreter


class Outcome(NamedTuple):
    outputs: dict[int, Any]  # by position
    lowest: Failed | None = None
    escaped: Any = None  # for each element, as a block has it


def run_blocks(
    interpreter: "Interpreter",
    node: Map,
    size: int,
    is_own: Sequence[bool],
    read: Callable[[int, int], Sequence[Any]],
    write: Callable[[int, int, int, Any], None],
) -> Outcome:
    """Run up to the first block in which an element fails. The outputs are the summed ones.

    `read(start, stop)` gives a column for each parameter, which is uniform unless it `is_own`.
    `write(position, start, stop, column)` takes each result that is not summed.
    """
    totals, step = Totals(interpreter.library, node), interpreter.block_size(node, is_own)
    for start in range(0, size, step):
        stop = min(start + step, size)
        block = interpreter.block(stop - start, totals)
        results = block.run(node.body, read(start, stop))
        if block.escaped is not None and not _is_real(block.lowest, block.escaped):
            return Outcome({}, None, block.escaped)
        if block.lowest:
            return Outcome({}, block.lowest._replace(position=start + block.lowest.position))
        for position, column in enumerate(results):
            if position not in node.summed:
                write(position, start, stop, column)
    return Outcome(totals.finished())


def _is_real(lowest: Failed | None, escaped: Any) -> bool:
    """An element's failure does not count if an earlier sibling's kept it from running at all."""
    return lowest is not None and (escaped is None or not escaped[lowest.position])


def run_stacked(
    interpreter: "Interpreter",
    node: Map,
    size: int,
    is_own: Sequence[bool],
    read: Callable[[int, int], Sequence[Any]],
) -> Outcome:
    """`run_blocks`, with a new array for every output."""
    library, xp, types = interpreter.library, interpreter.library.xp, types_of(node.body.results)
    parts = {
        n: [library.zeros((0, *type.sizes), type.dtype)]
        for n, type in enumerate(types)
        if n not in node.summed
    }

    def write(n: int, start: int, stop: int, column: Any) -> None:
        parts[n].append(xp.broadcast_to(column, (stop - start, *types[n].sizes)))

    outcome = run_blocks(interpreter, node, size, is_own, read, write)
    if outcome.lowest is None and outcome.escaped is None:
        outcome.outputs.update({n: xp.concat(parts.pop(n)) for n in list(parts)})
    return outcome


def run_inner(block: "Block", node: Map, group: "Group", inputs: Sequence[Any]) -> list[Any]:
    """The group's elements are the owners, and they are taken a few at a time."""
    interpreter, library, size = block.interpreter, block.library, node.size
    assert isinstance(size, int)
    differs = [is_batched(x, var.type) for x, var in zip(inputs, node.inputs, strict=True)]
    is_own = [a or b for a, b in zip(differs, node.is_batched, strict=True)]
    step = max(interpreter.block_size(node, is_own, has_owners=True) // max(size, 1), 1)
    pieces: list[Piece] = []
    waiting, start = block.living(group), 0
    is_alike = not any(differs) or not size  # so one owner stands for them all
    while start < waiting.shape[0]:
        count = waiting.shape[0] - start if is_alike else min(step, waiting.shape[0] - start)
        owners = waiting[start : start + count]
        members = library.take(group.members, owners)
        if is_alike or count == 1:
            outputs, lowest, escaped = _for_one(interpreter, node, inputs, int(owners[0]))
            if escaped is not None:
                block.recover(members)
        else:
            outputs, lowest, escaped = _for_several(
                interpreter, node, inputs, owners, block.families(members)
            )
            if escaped is not None:
                if lowest and not _is_real(lowest, escaped):
                    # It cancelled the owners above its own, which have to start again.
                    count, lowest = lowest.position // size + 1, None
                    owners = owners[:count]
                    outputs = {n: x[:count, ...] for n, x in outputs.items()}
                below = lowest.position // size if lowest else count
                last = library.xp.reshape(escaped, (-1, size))[:below, -1]
                block.recover(library.take(members, library.places(last, below)))
        pieces.append((owners, [outputs.get(n) for n in range(len(node.outputs))]))
        if lowest:
            block.end(lowest._replace(position=int(members[lowest.position // size])))
            break
        start += count
        if escaped is not None:  # which may have cancelled owners that are waiting
            waiting = block.living(group)
            start = int(library.xp.searchsorted(waiting, owners[-1:], side="right")[0])
    if len(pieces) == 1 and pieces[0][0].shape[0] == group.size and block.failed is None:
        return list(pieces[0][1])
    return block.columns.merged(group.size, types_of(node.outputs), pieces, [])


def _for_one(interpreter: "Interpreter", node: Map, inputs: Sequence[Any], owner: int) -> Outcome:
    """The outputs are uniform, as what the elements share is."""
    whole = []
    for column, var in zip(inputs, node.inputs, strict=True):
        array, rows, right = held(column)
        if is_batched(column, var.type):
            array = array[owner if rows is None else int(rows[owner]), ...]
        whole.append(Held(array, None, right))

    def read(start: int, stop: int) -> list[Any]:
        columns = [
            x._replace(array=x.array[start:stop, ...]) if is_mapped else x
            for x, is_mapped in zip(whole, node.is_batched, strict=True)
        ]
        pairs = zip(columns, node.body.params, strict=True)
        return [x if param.type.shape else interpreter.columns.frozen(x) for x, param in pairs]

    assert isinstance(node.size, int)
    return run_stacked(interpreter, node, node.size, node.is_batched, read)


def _for_several(
    interpreter: "Interpreter", node: Map, inputs: Sequence[Any], owners: Any, families: Any
) -> Outcome:
    library, xp, columns = interpreter.library, interpreter.library.xp, interpreter.columns
    count, size = owners.shape[0], node.size
    assert isinstance(size, int)
    totals = Totals(library, node, count)
    numbers = library.arange(count * size)
    block = interpreter.block(count * size, totals, library.take(families, numbers // size))
    joined = []
    for x, var, param in zip(inputs, node.inputs, node.body.params, strict=True):
        if var.type == param.type:
            joined.append(columns.subset(x, var.type, library.take(owners, numbers // size)))
        elif is_batched(x, var.type):
            rows = columns.dense(columns.subset(x, var.type, owners))
            joined.append(xp.reshape(rows, (count * size, *param.type.sizes)))
        else:
            whole = x if param.type.shape else columns.dense(x)
            joined.append(columns.subset(whole, param.type, numbers % size))
    outputs = {}
    for n, column in enumerate(block.run(node.body, joined)):
        if n not in node.summed:
            core = node.body.results[n].type.sizes
            spread = xp.broadcast_to(column, (count * size, *core))
            outputs[n] = xp.reshape(spread, (count, size, *core))
    return Outcome(outputs | totals.finished(), block.lowest, block.escaped)
