"""Lists of a tile's elements, with a column of memory for each value that they take along."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from loopwise._codegen.abi import TILE
from loopwise._codegen.llvm_text import FunctionText, Operand, Register, i64, splat_constant
from loopwise._codegen.masks import VectorText
from loopwise._codegen.module import Module
from loopwise._ir.graph import Constant

_UNROLLED = 4
_BITS = {"float": 32, "double": 64, "ptr": 64}


def bits_of(element: str) -> int:
    return _BITS.get(element) or int(element[1:])


class Column(NamedTuple):
    base: Register
    offset: int
    element: str
    stored: str

    def at(self, f: FunctionText, position: Operand) -> Register:
        return f.offset(f.offset(self.base, self.stored, position), "i8", self.offset)

    def load(self, f: FunctionText, position: Register, lanes: int) -> Register:
        stored = f.load(self.at(f, position), self.stored, lanes)
        if self.element == "i1":
            return f.compare("ne", stored, 0)
        return stored if self.stored == self.element else f.convert("trunc", stored, self.element)

    def widened(self, f: VectorText, value: Register) -> Register:
        if value.element == "i1" and value.lanes:
            value = f.widened(value)
        return value if value.element == self.stored else f.convert("sext", value, self.stored)

    def store(self, f: VectorText, position: Register, value: Register) -> None:
        f.store(self.at(f, position), self.widened(f, value))


class Columns:
    """Makes them in scratch, and moves lanes between them."""

    def __init__(self, f: VectorText, module: Module, scratch: Register, lanes: int) -> None:
        self.f, self.module, self.scratch, self.lanes = f, module, scratch, lanes

    def new(self, element: str) -> Column:
        """With room for a vector beyond its end. Permutes move no less than 32 bits."""
        stored = element if bits_of(element) >= 32 else f"i{max(self.f.width, 32)}"
        offset = self.module.reserve_below((TILE + 2 * max(self.lanes, 8)) * bits_of(stored) // 8)
        return Column(self.scratch, offset, element, stored)

    def pad(self, columns: Sequence[Column], count: Register) -> None:
        """Repeat the first entry, so that idle lanes hold addresses and indices that are valid."""
        f = self.f
        for column in columns:
            first = f.spread(f.load(column.at(f, 0), column.stored), self.lanes)
            f.store(column.at(f, count), first)

    def unpack(
        self, pairs: Sequence[tuple[Column, Column]], homes: Column, count: Register
    ) -> None:
        """Copy each entry of the second column in a pair to its home in the first."""
        f = self.f
        homes.store(f, count, splat_constant("i32", TILE, _UNROLLED))  # which nothing reads
        with f.count(0, count, _UNROLLED) as first:
            for position in (f.binary("add", first, n) for n in range(_UNROLLED)):
                home = f.convert("zext", homes.load(f, position, 0), "i64")
                for target, source in pairs:
                    f.store(target.at(f, home), f.load(source.at(f, position), source.stored))

    def flag(self, column: Column, homes: Register, mask: Register) -> None:
        """Set booleans at the homes of a few lanes, if any."""
        f = self.f
        with f.when(f.any(mask), rarely=True), f.count(0, i64(self.lanes)) as lane:
            is_on = f.compare("ne", f.lane(f.widened(mask), lane), 0)
            with f.when(is_on):
                column.store(f, f.lane(homes, lane), is_on)

    def append(
        self, pairs: Sequence[tuple[Column, Register]], count: Register, mask: Register
    ) -> Register:
        """Add the lanes of `mask` after `count` entries, and return the new count.

        It writes garbage as far as all the lanes would reach.
        """
        f, vectors, end = self.f, self.f.vectors, count
        for bits in sorted({bits_of(column.stored) for column, _ in pairs}):
            size = min(vectors.bits // bits, self.lanes) if vectors.can_permute else 1
            own = [(c, c.widened(f, x)) for c, x in pairs if bits_of(c.stored) == bits]
            end = count
            for first in range(0, self.lanes, size):
                part = range(first, first + size)
                values, taken = self._packed(
                    [f.shuffle(x, x, part) for _, x in own], f.part(mask, part)
                )
                for (column, _), value in zip(own, values, strict=True):
                    f.store(column.at(f, end), value)
                end = f.binary("add", end, taken)
        return end

    def _packed(self, values: list[Register], mask: Register) -> tuple[list[Register], Register]:
        """Registers with the lanes of `mask` first, and how many those are."""
        f, size = self.f, mask.lanes
        pattern = f.convert("zext", f.bits(mask), "i64")
        if size == 1:
            return values, pattern
        taken = f.intrinsic("ctpop", pattern)
        if f.vectors.has_masks:
            name = "experimental.vector.compress"
            return [f.intrinsic(name, x, mask, f"{x.type} poison") for x in values], taken
        words = size * bits_of(values[0].element) // 32
        table = self.module.constant_array(_orders(size, words // size))
        order = f.convert("zext", f.load(f.offset(table, "i64", pattern), "i8", 8), "i32")
        packed = []
        for value in values:
            whole = f.define("i32", words, f"bitcast {value} to <{words} x i32>")
            whole = f.shuffle(whole, whole, [n % words for n in range(8)])
            moved = f.intrinsic("x86.avx2.permd", whole, order)
            packed.append(f.shuffle(moved, moved, range(words)))
        return packed, taken


def _orders(lanes: int, words: int) -> Constant:
    """For each mask, the 32-bit words of the lanes that are on."""
    table = np.zeros((2**lanes, 8), np.uint8)
    for pattern, row in enumerate(table):
        chosen = [n for n in range(lanes * words) if pattern >> n // words & 1]
        row[: len(chosen)] = chosen
    return Constant(table, table.dtype)
