"""A small writer of LLVM's text form, with structured control flow.

Mutable state lives in stack slots, which LLVM turns into registers.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple


class Register(NamedTuple):
    """An LLVM value: a scalar if it has no lanes."""

    element: str
    name: str
    lanes: int = 0

    @property
    def type(self) -> str:
        return type_name(self.element, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, literal: object) -> "Register":
        """A constant of the same type."""
        return splat_constant(self.element, literal, self.lanes)


def type_name(element: str, lanes: int) -> str:
    return f"<{lanes} x {element}>" if lanes else element


def splat_constant(element: str, literal: object, lanes: int = 0) -> Register:
    return Register(element, f"splat ({element} {literal})" if lanes else str(literal), lanes)


def i64(value: "int | Register") -> Register:
    return value if isinstance(value, Register) else Register("i64", str(int(value)))


def symbol(name: str) -> Register:
    """The address of a global."""
    return Register("ptr", f"@{name}")


class Slot(NamedTuple):
    address: Register
    element: str
    lanes: int


Operand = Register | int

HEAP = "declare ptr @malloc(i64)", "declare void @free(ptr)"
_LONGEST_BLOCK = 400  # instructions

NULL = Register("ptr", "null")
RARELY = '!0 = !{!"branch_weights", i32 1, i32 2000}'


class FunctionText:
    """One function. Its `params` are registers."""

    def __init__(self, result: str, name: str, *param_types: str, is_public: bool = False) -> None:
        self.params = [Register(type, f"%p{n}") for n, type in enumerate(param_types)]
        linkage = "" if is_public else "internal "
        params = ", ".join(map(str, self.params))
        self._head = [
            f"define {linkage}{result} @{name}({params}) nounwind noinline alignstack(64) {{"
        ]
        self._body: list[str] = []
        self._block_start = 0
        self._numbers = itertools.count()
        self._spares: dict[int, Register] = {}

    def __str__(self) -> str:
        return "\n".join([*self._head, *self._body, "}\n"])

    def do(self, instruction: str) -> None:
        self._body.append(f"  {instruction}")

    def define(self, element: str, lanes: int, instruction: str) -> Register:
        name = f"%v{next(self._numbers)}"
        self._body.append(f"  {name} = {instruction}")
        if len(self._body) - self._block_start > _LONGEST_BLOCK:
            self._cut_block()
        return Register(element, name, lanes)

    def _cut_block(self) -> None:
        """LLVM's time grows with the square of a block's length. It cannot see past this jump."""
        onward = self.label()
        self.do(f'callbr void asm sideeffect "", ""() to label %{onward} []')
        self._open(onward)

    def _open(self, label: str) -> None:
        self._body.append(f"{label}:")
        self._block_start = len(self._body)

    def binary(self, opcode: str, a: Register, b: Operand) -> Register:
        b = b if isinstance(b, Register) else a.like(int(b))
        return self.define(a.element, a.lanes, f"{opcode} {a}, {b.name}")

    def compare(self, predicate: str, a: Register, b: Operand) -> Register:
        b = b if isinstance(b, Register) else a.like(int(b))
        opcode = "fcmp" if a.element in ("float", "double") else "icmp"
        return self.define("i1", a.lanes, f"{opcode} {predicate} {a}, {b.name}")

    def invert(self, a: Register) -> Register:
        return self.binary("xor", a, -1)

    def select(self, condition: Register, a: Register, b: Register) -> Register:
        return self.define(a.element, a.lanes, f"select {condition}, {a}, {b}")

    def convert(self, opcode: str, a: Register, element: str) -> Register:
        return self.define(element, a.lanes, f"{opcode} {a} to {type_name(element, a.lanes)}")

    def intrinsic(self, name: str, first: Register, *rest: object) -> Register:
        """Call one whose result has the type of its first argument."""
        arguments = ", ".join(map(str, (first, *rest)))
        return self.define(
            first.element, first.lanes, f"call {first.type} @llvm.{name}({arguments})"
        )

    def call(self, result: str, callee: str, *args: Register) -> Register:
        return self.define(result, 0, f"call {result} {callee}({', '.join(map(str, args))})")

    def call_void(self, callee: str, *args: Register) -> None:
        self.do(f"call void {callee}({', '.join(map(str, args))})")

    def spread(self, a: Register, lanes: int) -> Register:
        """Give a scalar to every lane."""
        if a.lanes == lanes:
            return a
        if not a.name.startswith(("%", "@")):
            return splat_constant(a.element, a.name, lanes)
        vector = type_name(a.element, lanes)
        first = self.define(a.element, lanes, f"insertelement {vector} poison, {a}, i32 0")
        shuffle = f"shufflevector {first}, {vector} poison, <{lanes} x i32> zeroinitializer"
        return self.define(a.element, lanes, shuffle)

    def iota(self, element: str, lanes: int) -> Register:
        """Each lane's own number."""
        numbers = ", ".join(f"{element} {lane}" for lane in range(lanes))
        return Register(element, f"<{numbers}>" if lanes else "0", lanes)

    def shuffle(self, a: Register, b: Register, chosen: Sequence[int]) -> Register:
        numbers = f"<{len(chosen)} x i32> <{', '.join(f'i32 {n}' for n in chosen)}>"
        return self.define(a.element, len(chosen), f"shufflevector {a}, {b}, {numbers}")

    def lane(self, a: Register, position: Register) -> Register:
        return self.define(a.element, 0, f"extractelement {a}, {position}") if a.lanes else a

    def bits(self, mask: Register) -> Register:
        """A mask as an integer, with the first lane in the lowest bit."""
        return self.define(f"i{mask.lanes}", 0, f"bitcast {mask} to i{mask.lanes}")

    def any(self, mask: Register) -> Register:
        return self.compare("ne", self.bits(mask), 0) if mask.lanes else mask

    def first_lane(self, mask: Register) -> Register:
        """Of a mask in which some lane is on, as an i8."""
        if not mask.lanes:
            return Register("i8", "0")
        lane = self.intrinsic("cttz", self.bits(mask), "i1 true")
        return (
            lane
            if mask.lanes == 8
            else self.convert("zext" if mask.lanes < 8 else "trunc", lane, "i8")
        )

    def offset(self, address: Register, element: str, count: Operand) -> Register:
        count = i64(count)
        return self.define(
            "ptr", count.lanes or address.lanes, f"getelementptr {element}, {address}, {count}"
        )

    def load(self, address: Register, element: str, lanes: int = 0) -> Register:
        return self.define(element, lanes, f"load {type_name(element, lanes)}, {address}, align 1")

    def gather(self, addresses: Register, element: str) -> Register:
        if not (lanes := addresses.lanes):
            return self.load(addresses, element)
        vector, every = type_name(element, lanes), splat_constant("i1", "true", lanes)
        arguments = f"{addresses.type} align 1 {addresses.name}, {every}, {vector} poison"
        return self.define(element, lanes, f"call {vector} @llvm.masked.gather({arguments})")

    def store(self, address: Register, value: Register) -> None:
        self.do(f"store {value}, {address}, align 1")

    def word(self, address: Register, position: Operand, element: str = "i64") -> Register:
        return self.load(self.offset(address, "i64", position), element)

    def set_word(self, address: Register, position: Operand, value: Operand) -> None:
        self.store(self.offset(address, "i64", position), i64(value))

    def shared_word(self, address: Register, position: int) -> Register:
        """Read a word that other threads write."""
        word = self.offset(address, "i64", position)
        return self.define("i64", 0, f"load atomic i64, {word} monotonic, align 8")

    def allocate(self, type: str) -> Register:
        address = Register("ptr", f"%v{next(self._numbers)}")
        self._head.append(f"  {address.name} = alloca {type}")
        return address

    def words(self, values: Iterable[Operand]) -> Register:
        """The address of an array of these, on the stack."""
        listed = list(values)
        address = self.allocate(f"[{len(listed)} x i64]")
        for position, value in enumerate(listed):
            self.set_word(address, position, value)
        return address

    def spare(self, size: int) -> Register:
        """Bytes on the stack that anything may write over."""
        if size not in self._spares:
            self._spares[size] = self.allocate(f"[{size} x i8]")
        return self._spares[size]

    def slot(self, initial: Register) -> Slot:
        slot = Slot(self.allocate(initial.type), initial.element, initial.lanes)
        self.set(slot, initial)
        return slot

    def get(self, slot: Slot) -> Register:
        type = type_name(slot.element, slot.lanes)
        return self.define(slot.element, slot.lanes, f"load {type}, {slot.address}")

    def set(self, slot: Slot, value: Register) -> None:
        self.do(f"store {self.spread(value, slot.lanes)}, {slot.address}")

    def label(self) -> str:
        return f"b{next(self._numbers)}"

    def place(self, label: str) -> None:
        """Fall through to a label."""
        self.do(f"br label %{label}")
        self._open(label)

    def jump_if(self, condition: Register, label: str, *, rarely: bool = False) -> None:
        onward = self.label()
        self.do(f"br {condition}, label %{label}, label %{onward}" + ", !prof !0" * rarely)
        self._open(onward)

    @contextmanager
    def when(self, condition: Register, *, rarely: bool = False) -> Iterator[None]:
        inside, after = self.label(), self.label()
        self.do(f"br {condition}, label %{inside}, label %{after}" + ", !prof !0" * rarely)
        self._open(inside)
        yield
        self.place(after)

    @contextmanager
    def forever(self) -> Iterator[str]:
        """A loop, which is left by jumping to the label that this yields."""
        start, after = self.label(), self.label()
        self.place(start)
        yield after
        self.do(f"br label %{start}")
        self._open(after)

    @contextmanager
    def count(self, start: Operand, stop: Register, step: int = 1) -> Iterator[Register]:
        counter = self.slot(i64(start))
        with self.forever() as after:
            value = self.get(counter)
            self.jump_if(self.compare("sge", value, stop), after)
            yield value
            self.set(counter, self.binary("add", value, step))


def is_null(f: FunctionText, address: Register) -> Register:
    return f.compare("eq", address, NULL)


def is_set(f: FunctionText, address: Register) -> Register:
    return f.compare("ne", address, NULL)


def return_early(f: FunctionText, value: Register) -> None:
    f.do(f"ret {value}")
    f.do(f"{f.label()}:")


def return_if(f: FunctionText, condition: Register, value: Register) -> None:
    with f.when(condition):
        return_early(f, value)
