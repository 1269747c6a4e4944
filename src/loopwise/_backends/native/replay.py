"""The part of a plan that takes a kernel's inputs, finds room for its results, and runs it."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from loopwise._backends import batches
from loopwise._backends.interface import Array
from loopwise._backends.kernel import Kernel
from loopwise._backends.native import context
from loopwise._backends.native.executable import NativeExecutable
from loopwise._backends.native.plans import Held, Writer
from loopwise._backends.native.shortcuts import Plan, UnplannableError
from loopwise._codegen.abi import Bodies, Context
from loopwise._codegen.entry import Op
from loopwise._ir.types import FLOAT64, INT64


def kernel_plan(kernel: Kernel, inputs: Sequence[Array], outputs: Sequence[Array]) -> Plan:
    """From a tuple of arrays, as the entry's first argument, to a tuple of arrays."""
    replay = Replay(kernel, inputs, outputs)
    writer = replay.writer
    for position, array in enumerate(inputs):
        replay.take(position, Held(writer.give(Op.MEMBER, 0, position), array))
    return writer.finish(writer.new_tuple(replay.run(gives_scalars=False)))


def _is_plain(array: Any) -> bool:
    return type(array) is np.ndarray and array.dtype.isnative and array.flags.aligned


def _may_write(count: int, arrays: Sequence[Any]) -> bool:
    """To the first few. None may overlap another, since Python repeats a call that fails."""
    for n in range(count):
        if type(out := arrays[n]) is not np.ndarray or not out.flags.writeable:
            return False
        for other in arrays[n + 1 :]:
            if type(other) is not np.ndarray or np.may_share_memory(out, other):
                return False
    return True


class Replay:
    """For calls whose arrays have the layouts of these, and nearly as many rows."""

    def __init__(self, kernel: Kernel, inputs: Sequence[Any], results: Sequence[Any]) -> None:
        outputs = [np.asarray(x) if isinstance(x, np.generic) else x for x in results]
        if not all(map(_is_plain, [*inputs, *outputs])):
            raise UnplannableError
        variant = kernel.variant([array.ndim for array in inputs])
        shape = kernel.batch_shape([array.shape for array in inputs])
        size, native = math.prod(shape), variant.executable
        if not size or variant.summed or not isinstance(native, NativeExecutable):
            raise UnplannableError
        for array, own in zip(outputs, variant.result_shapes(shape), strict=True):
            if array.shape != own or not array.flags.c_contiguous:  # as one from `out` may be
                raise UnplannableError
        self._inputs, self._outputs = inputs, outputs
        self._taken: list[int] = []  # the registers of the inputs that are arrays
        arrays = [*(inputs[n] for n in variant.order), *self._outputs]
        code = native.code(arrays, size)
        call = context.new_context(shape, arrays, native.roles, code, native.evidence_count)
        positions = context.address_positions(call, native.roles)
        self._positions = dict(zip(variant.order, positions, strict=False))
        self._output_positions = positions[len(inputs) :]
        self.writer = writer = Writer(call.words)
        writer.keep(order := native.order(code, kernel.options.threads))
        self._order = order.address
        # Once the work has repaid better code, one call must go through Python to compile it.
        writer.do(Op.IS_UNSPENT, 0, code.address + 8 * Bodies.PATIENCE)

        # A context hardly depends on the first size, unless that is 1 and so is dropped.
        self._rows = shape[0] if shape and shape[0] > 1 else 0
        self._least = 1 << self._rows.bit_length() >> 1
        batched = kernel.batch_dimensions([array.shape for array in inputs])
        self._stretched = [
            n
            for n, own in enumerate(batched)
            if len(own) == len(shape) and own[:1] == (self._rows,)
        ]
        self._size = writer.new_word(size)

    def take(self, position: int, given: Held) -> None:
        """An input, as an array or a number whose type has been checked. Take them in order."""
        writer, like, word = self.writer, self._inputs[position], self._positions[position]
        register, value = given
        if type(value) is np.ndarray and value.dtype == like.dtype:
            if [position] == self._stretched[:1]:
                writer.do(Op.HAS_ROWS, register, self._least, 2 * self._least - 1)
            writer.do(Op.ARRAY, register, writer.record(like, position in self._stretched), word)
            self._taken.append(register)
        elif type(value) is like.dtype.type:
            writer.do(Op.SCALAR, register, 0, word)
        elif (type(value), like.dtype) in ((float, FLOAT64), (int, INT64)):
            number = writer.new_word()
            writer.do(Op.FLOAT if type(value) is float else Op.INTEGER, register, number)
            writer.do(Op.POINT, 0, number, word)
        else:
            dtype = like.dtype
            converted = writer.call(lambda value: np.asarray(value, dtype), register)
            self.take(position, Held(converted, like))

    def run(self, out: Sequence[int] = (), *, gives_scalars: bool) -> list[int]:
        """Return the registers of the results, which start with those of `out`."""
        writer = self.writer
        if self._rows:
            for word in (self._size, writer.words[Context.SHAPE_AT]):
                writer.words[word] //= self._rows
                writer.do(Op.STRETCH, 0, 0, word)
        if out:
            arrays = writer.new_tuple([*out, *self._taken])
            writer.require(arrays, functools.partial(_may_write, len(out)))
        registers, numbers = dict(zip(self._output_positions, out, strict=False)), {}
        for like, word in zip(self._outputs, self._output_positions, strict=True):
            if word in registers:
                writer.do(Op.ARRAY, registers[word], writer.record(like, bool(self._rows)), word)
            elif gives_scalars and not like.ndim:
                numbers[word] = writer.keep(like.dtype), writer.new_word()
                writer.do(Op.POINT, 0, numbers[word][1], word)
            else:
                registers[word] = self._new_array(like, word)
        writer.do(Op.RUN, 0, self._order, self._size)
        for word, number in numbers.items():
            registers[word] = writer.give(Op.NEW_SCALAR, 0, *number)
        return [registers[word] for word in self._output_positions]

    def _new_array(self, like: Array, word: int) -> int:
        writer, stretches = self.writer, bool(self._rows)
        record = writer.record(like, stretches)
        if like.nbytes < batches.WORTH_RECYCLING:
            return writer.give(Op.NEW_ARRAY, 0, record, word)
        shape, dtype = like.shape, like.dtype
        array = writer.call(
            lambda rows: batches.empty((rows or shape[0], *shape[1:]), dtype),
            writer.give(Op.NEW_LENGTH),
        )
        writer.do(Op.ARRAY, array, record, word)
        return array
