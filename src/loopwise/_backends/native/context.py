"""Lays out one call in the words that `abi` describes."""

import itertools
import math
from array import array
from typing import Any

import numpy as np

from loopwise._backends.interface import Array, Batch
from loopwise._backends.native.llvm import Library
from loopwise._codegen.abi import FOREVER, Context, Operand, Share, Worker

# Small enough to share uneven work out, and large enough that claiming one costs nothing.
_CHUNKS = 256
_LARGEST_CHUNK = 8192


class Words:
    """Memory that native code reads and writes."""

    def __init__(self, words: list[int], keep_alive: object = None) -> None:
        self.words = array("q", words)
        self.address = self.words.buffer_info()[0]
        self.keep_alive = [keep_alive]


def new_worker(evidence_count: int, home: int) -> Words:
    worker = Words([0] * (Worker.EVIDENCE + evidence_count + 16))  # padded to its own cache lines
    worker.words[Worker.HOME] = home
    return worker


def share_out(context: Words, begin: int, end: int, most: int) -> int:
    """Divide a range into shares of whole chunks, and return how many there are."""
    chunk = context.words[Context.CHUNK]
    chunks = -(-(end - begin) // chunk)
    count = min(most, chunks)
    shares = Words([0] * Share.WORDS * count)
    for number in range(count):
        low, high = (begin + chunks * n // count * chunk for n in (number, number + 1))
        shares.words[number * Share.WORDS + Share.NEXT] = low
        shares.words[number * Share.WORDS + Share.END] = min(high, end)
    context.words[Context.SHARES], context.words[Context.SHARE_COUNT] = shares.address, count
    context.keep_alive.append(shares)
    return count


def new_context(batch: Batch, body: Library, lanes: int, evidence_count: int) -> Words:
    operands = [*batch.inputs, *batch.outputs]
    shape, strides = _merged_axes(batch.shape, operands)
    size = math.prod(shape)
    words = [0] * Context.SHARED
    words[Context.LIMIT] = words[Context.FAILED] = FOREVER
    words[Context.BODY] = body.address
    words[Context.CHUNK] = min(size // (_CHUNKS * lanes) * lanes + lanes, _LARGEST_CHUNK)
    words[Context.LANES] = lanes
    words[Context.RANK] = len(shape)
    words[Context.INPUT_COUNT] = len(batch.inputs)
    words[Context.OPERAND_COUNT] = len(operands)
    words[Context.EVIDENCE_COUNT] = evidence_count
    for shared in batch.shared:
        words += shared.ctypes.data, *shared.strides
    words[Context.EVIDENCE_AT] = len(words)
    words += [0] * evidence_count
    words[Context.SHAPE_AT] = len(words)
    words += shape
    words[Context.OPERANDS_AT] = len(words)
    for operand, own in zip(operands, strides, strict=True):
        is_native = operand.dtype.isnative
        is_direct = is_native and operand.size == size and operand.flags.c_contiguous
        words += operand.ctypes.data, operand.itemsize, is_direct, not is_native, *own
    return Words(words, keep_alive=(batch, body))


def address_positions(context: Words, batch: Batch) -> list[int]:
    """Which words hold the addresses of the batched inputs, the shared ones and the outputs."""
    start, step = context.words[Context.OPERANDS_AT], Operand.STRIDES + context.words[Context.RANK]
    operands, count = range(start + Operand.ADDRESS, len(context.words), step), len(batch.inputs)
    sizes = (1 + each.ndim for each in batch.shared)
    *shared, _ = itertools.accumulate(sizes, initial=int(Context.SHARED))
    return [*operands[:count], *shared, *operands[count:]]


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
