"""The instructions that read and write memory, for one element or for a vector's lanes."""

import enum
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from loopwise._codegen.instructions import from_memory, stored_type, to_memory
from loopwise._codegen.llvm_text import FunctionText, Register, i64
from loopwise._codegen.memory import LINE, Access, Add, Load

_DUMP = 2048  # bytes on the stack, where lanes that are masked off write instead
_SQUARES = (4, 2)  # the sizes of the blocks that are transposed in registers


class Layout(enum.Enum):
    COMMON = enum.auto()  # every lane sees the same memory
    INTERLEAVED = enum.auto()  # each entry is a vector
    SEPARATE = enum.auto()  # the address is that of an address for each lane


class Memory(NamedTuple):
    address: Register
    layout: Layout = Layout.COMMON
    divergence: int | None = None  # how far the lanes had parted when it was allocated
    is_total: bool = False


class Place:
    """Where an access goes, before its own offsets are added."""

    def __init__(self, f: FunctionText, node: Access, memory: Memory, lanes: int) -> None:
        self.f, self.node, self.memory, self.lanes = f, node, memory, lanes
        self.element, self.item_size = stored_type(node.dtype), node.dtype.itemsize
        self.scale = lanes if memory.layout is Layout.INTERLEAVED else 1
        self.uniform = i64(0)
        self.step = self.item_size if memory.layout is Layout.INTERLEAVED else 0  # between lanes
        self.varying: Register | None = None

    def add(self, index: Register, stride: int, *, counts_lanes: bool = False) -> None:
        """An index that `counts_lanes` is given as its value in the first lane."""
        f, distance = self.f, self.f.binary("mul", index, stride * self.scale)
        if index.lanes:
            self.varying = f.binary("add", self.varying, distance) if self.varying else distance
        else:
            self.uniform = f.binary("add", self.uniform, distance)
            self.step += stride * self.scale * counts_lanes

    @property
    def _is_regular(self) -> bool:
        return not self.varying and self.memory.layout is not Layout.SEPARATE

    def _entry(self, offset: int) -> Register:
        """For the first lane."""
        distance = self.f.binary("add", self.uniform, offset * self.scale)
        return self.f.offset(self.memory.address, "i8", distance)

    def _addresses(self, offset: int) -> Register:
        f, lanes, base = self.f, self.lanes, self.memory.address
        distances = f.spread(f.binary("add", self.uniform, offset * self.scale), lanes)
        distances = f.binary("add", distances, f.binary("mul", f.iota("i64", lanes), self.step))
        if self.varying:
            distances = f.binary("add", distances, self.varying)
        if self.memory.layout is Layout.SEPARATE:
            base = f.load(base, "ptr", lanes)
        return f.offset(base, "i8", distances)

    def _each_address(self, offset: int, mask: Register | None = None) -> list[Register]:
        f, lanes = self.f, range(self.lanes)
        if self.varying or mask:
            addresses = self._addresses(offset)
            if mask:
                addresses = f.select(mask, addresses, f.spread(f.spare(_DUMP), self.lanes))
            return [f.lane(addresses, i64(lane)) for lane in lanes]
        if self._is_regular:
            first = self._entry(offset)
            return [f.offset(first, "i8", lane * self.step) for lane in lanes]
        distance = f.binary("add", self.uniform, offset)
        return [f.offset(f.word(self.memory.address, n, "ptr"), "i8", distance) for n in lanes]

    def load(self) -> list[Register]:
        """Indices are in range in every lane, so no load needs a mask."""
        f, offsets = self.f, self.node.offsets
        if self._is_regular and self.step in (0, self.item_size):
            width = self.lanes if self.step else 0
            loaded = [f.load(self._entry(offset), self.element, width) for offset in offsets]
        elif self.varying and len(offsets) == 1:
            loaded = [f.gather(self._addresses(offsets[0]), self.element)]
        else:
            addresses, loaded = self._each_address(0), []
            self._prefetch()
            for first, count in self._runs(offsets):
                places = [f.offset(at, "i8", offsets[first] * self.scale) for at in addresses]
                loaded += _columns(f, [f.load(at, self.element, count) for at in places])
        return [from_memory(f, each, self.node.dtype) for each in loaded]

    def write(self, values: Sequence[Register], mask: Register | None) -> None:
        """Store or add, in the lanes of `mask`, or without one in all."""
        f, offsets = self.f, self.node.offsets
        values = [to_memory(f, f.spread(value, self.lanes)) for value in values]
        if not self._is_regular or self.step not in (0, self.item_size):
            self._scatter(values, mask)
            return
        for offset, value in zip(offsets, values, strict=True):
            address = self._entry(offset)
            if self.lanes and not self.step:  # the lanes share the entry
                assert isinstance(self.node, Add)
                terms = f.select(mask, value, value.like(0.0)) if mask else value
                self._put(address, _total(f, terms))
            elif not mask:
                self._put(address, value)
            elif self.memory.is_total:
                # It is never -0. LLVM would make a blend a masked store, which can be slow.
                self._put(address, f.select(mask, value, value.like(0.0)))
            elif self.memory.layout is Layout.INTERLEAVED:
                old = f.load(address, self.element, self.lanes)
                f.store(address, f.select(mask, self._combined(address, value), old))
            else:
                self._put_some(address, value, mask)

    def _combined(self, address: Register, value: Register) -> Register:
        if not isinstance(self.node, Add):
            return value
        opcode = "fadd" if self.node.dtype.kind == "f" else "add"
        return self.f.binary(opcode, self.f.load(address, self.element, value.lanes), value)

    def _put(self, address: Register, value: Register) -> None:
        self.f.store(address, self._combined(address, value))

    def _put_some(self, address: Register, value: Register, mask: Register) -> None:
        """A masked store is slow, and most often every lane is on."""
        f, value = self.f, self._combined(address, value)
        is_partial = f.any(f.invert(mask))
        with f.when(f.invert(is_partial)):
            f.store(address, value)
        if mask.lanes:
            with f.when(is_partial, rarely=True):
                f.do(f"call void @llvm.masked.store({value}, ptr align 1 {address.name}, {mask})")

    def _scatter(self, values: Sequence[Register], mask: Register | None) -> None:
        f, offsets = self.f, self.node.offsets
        base, addresses = 0, list[Register]()
        self._prefetch()
        for first, count in self._runs(offsets):
            if not addresses or (offsets[first] - base) * self.scale > _DUMP - 64:
                base, addresses = offsets[first], self._each_address(offsets[first], mask)
            rows = _rows(f, values[first : first + max(count, 1)])
            for address, row in reversed(list(zip(addresses, rows, strict=True))):
                self._put(f.offset(address, "i8", (offsets[first] - base) * self.scale), row)

    def _prefetch(self) -> None:
        """Ask for what a loop comes to next, or else the next vector. A wrong guess is harmless."""
        f, node, ahead = self.f, self.node, i64(self.node.ahead)
        if self.memory.layout is not Layout.SEPARATE:
            return
        if not node.ahead:
            if node.strides or len(node.offsets) == 1 or self.lanes == 1:
                return
            first, second = (f.word(self.memory.address, lane) for lane in (0, 1))
            ahead = f.binary("mul", f.binary("sub", second, first), self.lanes)
        addresses = [f.offset(address, "i8", ahead) for address in self._each_address(0)]
        reached, writes = node.offsets[0], int(not isinstance(node, Load))
        for offset in node.offsets:
            if offset >= reached:
                reached = offset + LINE
                for place in (f.offset(address, "i8", offset) for address in addresses):
                    f.do(f"call void @llvm.prefetch({place}, i32 {writes}, i32 3, i32 1)")

    def _runs(self, offsets: Sequence[int]) -> Iterator[tuple[int, int]]:
        """Neighbouring entries, as the first and how many; or 0 for one alone."""
        sizes = [n for n in _SQUARES if n <= self.lanes and self.scale == 1 and self.item_size > 2]
        first = 0
        while first < len(offsets):
            run = range(offsets[first], offsets[first] + 4 * self.item_size, self.item_size)
            count = next((n for n in sizes if [*offsets[first : first + n]] == [*run[:n]]), 0)
            yield first, count
            first += max(count, 1)


def _columns(f: FunctionText, rows: list[Register]) -> list[Register]:
    """From each lane's few entries to each entry's lanes."""
    count = rows[0].lanes
    if not count:
        vector = Register(rows[0].element, "poison", len(rows))
        for lane, row in enumerate(rows):
            inserted = f"insertelement {vector}, {row}, i32 {lane}"
            vector = f.define(vector.element, vector.lanes, inserted)
        return [vector]
    squares = [_transposed(f, rows[n : n + count]) for n in range(0, len(rows), count)]
    while len(squares) > 1:
        both = range(2 * squares[0][0].lanes)
        pairs = zip(squares[::2], squares[1::2], strict=True)
        squares = [[f.shuffle(a, b, both) for a, b in zip(*pair, strict=True)] for pair in pairs]
    return squares[0]


def _rows(f: FunctionText, columns: Sequence[Register]) -> list[Register]:
    count, lanes = len(columns), columns[0].lanes
    if count == 1:
        return [f.lane(columns[0], i64(lane)) for lane in range(lanes)]
    squares = (
        [f.shuffle(x, x, range(first, first + count)) for x in columns]
        for first in range(0, lanes, count)
    )
    return [row for square in squares for row in _transposed(f, square)]


def _transposed(f: FunctionText, square: list[Register]) -> list[Register]:
    """By swapping ever larger blocks across the diagonal."""
    size, square = len(square), list(square)
    for block in (1 << n for n in range(size.bit_length() - 1)):
        upper = [size + n - block if n & block else n for n in range(size)]
        lower = [size + n if n & block else n + block for n in range(size)]
        for row in (n for n in range(size) if not n & block):
            a, b = square[row], square[row + block]
            square[row], square[row + block] = f.shuffle(a, b, upper), f.shuffle(a, b, lower)
    return square


def _total(f: FunctionText, vector: Register) -> Register:
    while (half := vector.lanes // 2) > 0:
        low, high = (f.shuffle(vector, vector, range(n, n + half)) for n in (0, half))
        vector = f.binary("fadd", low, high)
    return f.lane(vector, i64(0))
