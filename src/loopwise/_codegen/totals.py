"""A kernel's summed results. Each block of elements has its own totals, in float64."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from loopwise._codegen.abi import Context
from loopwise._codegen.instructions import stored_type
from loopwise._codegen.llvm_text import FunctionText, Register, i64
from loopwise._codegen.memory import Add
from loopwise._ir.graph import Region, Value, Var
from loopwise._ir.types import DType, Type

_MOST_ENTRIES_PER_LANE = 2**13


class Total(NamedTuple):
    type: Type
    start: int  # among a block's totals, in words
    copies: int  # one for each lane, interleaved, or else one for all

    @property
    def stop(self) -> int:
        return self.start + self.type.size * self.copies


def lay_out(
    body: Region, memories: Sequence[Var], types: Sequence[Type], lanes: int, varying: set[Value]
) -> list[Total]:
    """Copies let lanes add at once, which only pays if they all add to the same entry."""
    adds = [node for node in body.walk() if isinstance(node, Add)] if memories else []
    scattered = {node.inputs[0] for node in adds if any(x in varying for x, _ in node.terms)}
    totals: list[Total] = []
    for memory, type in zip(memories, types, strict=True):
        has_copies = lanes and type.size <= _MOST_ENTRIES_PER_LANE and memory not in scattered
        totals.append(Total(type, totals[-1].stop if totals else 0, lanes if has_copies else 1))
    return totals


def combine_text(
    totals: Sequence[Total],
    first_output: int,
    rounded: Callable[[FunctionText, Register, DType], Register],
) -> str:
    """`combine(context)` adds up the blocks in order, into outputs listed from `first_output`."""
    f = FunctionText("void", "combine", "ptr", is_public=True)
    (context,) = f.params
    blocks, memory = f.word(context, Context.BLOCKS), f.word(context, Context.TOTALS, "ptr")
    for position, total in enumerate(totals, first_output):
        output = f.word(context, position, "ptr")
        with f.count(0, i64(total.type.size)) as entry:
            start = f.binary("add", f.binary("mul", entry, total.copies), total.start)
            running = f.slot(Register("double", "0.0"))
            with f.count(0, blocks) as block, f.count(0, i64(total.copies)) as copy:
                within = f.binary("add", start, copy)
                word = f.binary("add", f.binary("mul", block, totals[-1].stop), within)
                f.set(running, f.binary("fadd", f.get(running), f.word(memory, word, "double")))
            address = f.offset(output, stored_type(total.type.dtype), entry)
            f.store(address, rounded(f, f.get(running), total.type.dtype))
    f.do("ret void")
    return str(f)
