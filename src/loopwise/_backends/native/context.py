"""Lays out one call in the words that `abi` describes."""

import ctypes
import math
from array import array
from typing import Any, NamedTuple

import numpy as np

from loopwise._backends.interface import Array, Batch
from loopwise._backends.native import gufuncs
from loopwise._backends.native.code import Code
from loopwise._codegen.abi import FOREVER, Context, Operand, Worker
from loopwise._ir.ops.structured import Map


class Roles(NamedTuple):
    """What each array of a call is. They are numbered: batched inputs, shared ones, outputs."""

    operands: list[int]  # in the order of `abi`
    input_count: int
    whole: list[int]  # the shared inputs, and then the summed outputs
    cores: list[int]  # those whose strides the code is compiled for
    ranks: list[int]  # of every array's core

    @classmethod
    def of(cls, node: Map) -> "Roles":
        ranks = [len(value.type.shape) for value in (*node.body.params, *node.body.results)]
        count, first_output = sum(node.is_batched), len(node.inputs)
        summed = [first_output + position for position in node.summed]
        stacked = [n for n in range(first_output, len(ranks)) if n not in summed]
        read = [*range(count), *(n for n in stacked if ranks[n])]
        return cls(
            operands=[*read, *(n for n in stacked if not ranks[n])],
            input_count=len(read),
            whole=[*range(count, first_output), *summed],
            cores=[n for n, rank in enumerate(ranks) if rank and n not in summed],
            ranks=ranks,
        )


def arrays_of(batch: Batch) -> list[Array]:
    return [*batch.inputs, *batch.shared, *batch.outputs]


class Words:
    """Memory that native code reads and writes."""

    def __init__(self, words: list[int], keep_alive: object = None) -> None:
        self.words = array("q", words)
        self.address = self.words.buffer_info()[0]
        self.keep_alive = [keep_alive]


def new_worker(evidence_count: int) -> Words:
    return Words([0] * (Worker.EVIDENCE + evidence_count + 16))  # padded to its own cache lines


def new_context(
    shape: tuple[int, ...], arrays: list[Array], roles: Roles, code: Code, evidence_count: int
) -> Words:
    """Complete, but for the address of any totals."""
    operands = [_first_entries(arrays[n], roles.ranks[n]) for n in roles.operands]
    sizes, strides = _merged_axes(shape, operands)
    size = math.prod(sizes)
    words = [0] * Context.SHARED
    words[Context.LIMIT] = words[Context.FAILED] = FOREVER
    words[Context.BODIES] = code.address
    words[Context.CHUNK] = chunk = code.chunk(size)
    words[Context.LANES] = code.lanes
    words[Context.RANK] = len(sizes)
    words[Context.INPUT_COUNT] = roles.input_count
    words[Context.OPERAND_COUNT] = len(operands)
    words[Context.EVIDENCE_COUNT] = evidence_count
    words[Context.SCRATCH_SIZE] = code.scratch_size
    if code.has_sums:
        words[Context.TOTALS_SIZE] = code.totals_size
        words[Context.BLOCKS] = -(-size // chunk)
        words[Context.COMBINE] = code.library.addresses["combine"]
    words[Context.GUFUNCS] = ctypes.addressof(gufuncs.TABLE)
    words += [arrays[n].ctypes.data for n in roles.whole]
    words[Context.EVIDENCE_AT] = len(words)
    words += [0] * evidence_count
    words[Context.SHAPE_AT] = len(words)
    words += sizes
    words[Context.OPERANDS_AT] = len(words)
    for number, operand, own in zip(roles.operands, operands, strides, strict=True):
        is_native, item_size = (
            operand.dtype.isnative,
            0 if roles.ranks[number] else operand.itemsize,
        )
        is_direct = is_native and item_size and operand.size == size and operand.flags.c_contiguous
        words += operand.ctypes.data, item_size, is_direct, not is_native, *own
    return Words(words, keep_alive=(arrays, code))


def _first_entries(array: Array, rank: int) -> Array:
    """Of each core. Nothing reads an empty one, so anything can stand for it."""
    if not rank:
        return array
    first: Any = (..., *[0] * rank)
    return array[first] if array.size else np.zeros(())


def totals_words(context: Words) -> int:
    return context.words[Context.BLOCKS] * context.words[Context.TOTALS_SIZE] // 8


def address_positions(context: Words, roles: Roles) -> list[int]:
    """Which word holds the address of each array."""
    start, step = context.words[Context.OPERANDS_AT], Operand.STRIDES + context.words[Context.RANK]
    positions = {n: start + Operand.ADDRESS + step * k for k, n in enumerate(roles.operands)}
    positions.update((n, Context.SHARED + k) for k, n in enumerate(roles.whole))
    return [positions[n] for n in sorted(positions)]


def evidence(context: Words, dtypes: list[Any]) -> list[Any]:
    start = context.words[Context.EVIDENCE_AT]
    return [
        np.frombuffer(context.words, dtype, 1, 8 * position)[0]
        for position, dtype in enumerate(dtypes, start)
    ]


def _merged_axes(shape: tuple[int, ...], operands: list[Array]) -> tuple[list[int], list[Any]]:
    """The shape with as few axes as these strides allow, and each operand's strides in it."""
    if all(each.shape == shape and each.flags.c_contiguous for each in operands):
        return [math.prod(shape)], [[each.itemsize] for each in operands]
    columns = zip(*(_broadcast_strides(each, len(shape)) for each in operands), strict=True)
    sizes: list[int] = []
    steps: list[tuple[int, ...]] = []
    for size, column in zip(shape, columns, strict=True):
        if steps and steps[-1] == tuple(size * stride for stride in column):
            sizes[-1], steps[-1] = sizes[-1] * size, column
        elif size != 1:
            sizes.append(size)
            steps.append(column)
    return sizes or [1], list(zip(*(steps or [(0,) * len(operands)]), strict=True))


def _broadcast_strides(operand: Array, rank: int) -> list[int]:
    own = [
        0 if size == 1 else step for size, step in zip(operand.shape, operand.strides, strict=True)
    ]
    return [0] * (rank - operand.ndim) + own
