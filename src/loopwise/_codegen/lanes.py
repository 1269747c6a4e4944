"""Runs a loop program on several elements at once, as explicit vectors with masks.

Each region has a mask of the lanes that run it. The others compute harmless garbage, which a
select discards where paths join. Uniform values stay scalars, and uniform control flow stays
plain branches.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Protocol

from loopwise._codegen import loops, work
from loopwise._codegen.abi import GUFUNCS, Context
from loopwise._codegen.addressing import Layout, Memory, Place
from loopwise._codegen.instructions import INSTRUCTIONS, element_type, literal, load_entry
from loopwise._codegen.llvm_text import FunctionText, Operand, Register, Slot, i64, splat_constant
from loopwise._codegen.memory import (
    Access,
    Allocate,
    Gufunc,
    Independent,
    Load,
    Store,
    is_independent,
    trip_count,
)
from loopwise._codegen.module import Module
from loopwise._codegen.occupancy import Meter
from loopwise._codegen.scratch import last_uses
from loopwise._codegen.uniformity import varying_values
from loopwise._ir.graph import Constant, Node, Region, Undefined, Value, Var
from loopwise._ir.ops import arrays
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Branch, Call, Check, Loop, can_fail
from loopwise._transforms.simplify import is_cheap


class Supervisor(Protocol):
    """The kernel's side of failures, of cancelling, and of memory."""

    context: Register
    scratch: Register
    vectors: work.Vectors

    def record_failure(self, node: Check, evidence: list[Register]) -> None: ...
    def poll(self, work: Operand) -> None: ...

    def burn(self, work: Operand) -> Register:
        """Tell whether to stop. If so, every later poll does."""


def scalar_lanes(
    module: Module, f: FunctionText, region: Region, inputs: Sequence[Register]
) -> list[Register]:
    """Emit a closed region that cannot fail, for one element."""
    emitter = Lanes(module, f, region, 0, varying=[], supervisor=None)
    emitter.registers.update(zip(region.params, inputs, strict=True))
    return emitter.run(Register("i1", "true"))


class Lanes:
    """With no `lanes` it emits scalar code, and gives lanes to each independent loop."""

    def __init__(
        self,
        module: Module,
        f: FunctionText,
        program: Region,
        lanes: int,
        *,
        varying: Sequence[Var],
        supervisor: Supervisor | None,
    ) -> None:
        self.module, self.f, self.program, self.lanes = module, f, program, lanes
        self.supervisor = supervisor
        self.varying = varying_values(program, varying) if lanes else set()
        self.meter: Meter | None = None
        self.registers: dict[Var, Register] = {}
        self.spreads: dict[Value, Register] = {}  # uniform values that are at hand as vectors too
        self.memories: dict[Value, Memory] = {}
        self.counters: dict[Value, Register] = {}  # that rise by 1 a lane: the first lane's
        self.divergence = 0  # how many enclosing branches and loops may have parted the lanes
        self.failed = f.slot(splat_constant("i1", "false", lanes))
        self.first_aborted = f.slot(Register("i8", str(max(lanes, 1))))

    def run(self, mask: Register) -> list[Register]:
        """Emit the program. Its parameters must be in `registers` or `memories`."""
        self.f.set(self.failed, Register("i1", "false"))
        self.f.set(self.first_aborted, Register("i8", str(max(self.lanes, 1))))
        return self.region(self.program, mask)

    def has_aborted(self) -> Register:
        """Whether a lane has failed for good, which cancels those above it too."""
        return self.f.compare("ult", self.f.get(self.first_aborted), max(self.lanes, 1))

    def aborted_lanes(self) -> Register:
        f, lanes = self.f, self.lanes
        return f.compare("uge", f.iota("i8", lanes), f.spread(f.get(self.first_aborted), lanes))

    def region(self, region: Region, mask: Register) -> list[Register]:
        releases = last_uses(region)
        for node in region.nodes:
            outputs = self.node(node, mask)
            for output, register in zip(node.outputs, outputs, strict=True):
                self.registers[output] = self.f.spread(register, self.width(output))
            if can_fail(node):
                mask = self.surviving(mask)
            for memory in releases.get(node, ()):
                self.module.scratch.release(memory)
        return [self.get(result) for result in region.results]

    @contextmanager
    def diverging(self, may_diverge: object) -> Iterator[None]:
        self.divergence += bool(may_diverge)
        yield
        self.divergence -= bool(may_diverge)

    @contextmanager
    def spreading_for(self, loop: Loop) -> Iterator[None]:
        """Give the lanes their copies of the shared floats that it computes with, just once.

        Where registers are short, LLVM would spread and spill each one again on every trip.
        """
        outer, outside = self.spreads, set(loop.body.captures()) - self.varying
        self.spreads = dict(outer)
        for node in work.usual_nodes(loop.body) if outside and self.lanes else ():
            if isinstance(node, Apply) and node.outputs[0] in self.varying:
                for x in node.inputs:
                    if x in outside and x.type.dtype.kind == "f":
                        self.spreads[x] = self.get(x, self.lanes)
        yield
        self.spreads = outer

    def node(self, node: Node, mask: Register) -> Sequence[Register]:
        match node:
            case Apply():
                return [self.apply(node)]
            case Branch():
                return self.branch(node, mask)
            case Loop() if not self.lanes and is_independent(node):
                return self.across_lanes(node, mask)
            case Loop() if self.width(node.outputs[0]):
                with self.spreading_for(node):
                    return loops.apart(self, node, mask, []).outputs
            case Loop():
                with self.spreading_for(node):
                    return loops.together(self, node, mask)
            case Check():
                return self.check(node, mask)
            case Access():
                return self.access(node, mask)
            case Allocate():
                return self.allocate(node)
            case Gufunc():
                return self.gufunc(node, mask)
            case Independent():
                return []
        assert isinstance(node, Call)
        return self.catching_call(node, mask) if node.catches else self.rare_call(node, mask)

    def width(self, value: Value) -> int:
        return self.lanes if value in self.varying else 0

    def get(self, value: Value, lanes: int | None = None) -> Register:
        if lanes and value in self.spreads:
            return self.spreads[value]
        register = self.registers[value] if isinstance(value, Var) else literal(value)
        return register if lanes is None else self.f.spread(register, lanes)

    def new_slot(self, output: Var) -> Slot:
        return self.f.slot(self.get(Undefined(output.type.dtype), self.width(output)))

    def narrowed(self, mask: Register, condition: Register) -> Register:
        return self.f.binary("and", mask, self.f.spread(condition, mask.lanes))

    def surviving(self, mask: Register) -> Register:
        return self.narrowed(mask, self.f.invert(self.f.get(self.failed)))

    def apply(self, node: Apply) -> Register:
        if node.primitive is arrays.index:  # into one of the tables of `_math`
            table, index = node.inputs
            return load_entry(self.f, table.type, self.memory(table).address, self.get(index))
        lanes = self.width(node.outputs[0])
        return INSTRUCTIONS[node.primitive](
            self.f, node, *(self.get(v, lanes) for v in node.inputs)
        )

    def memory(self, value: Value) -> Memory:
        if isinstance(value, Constant):
            return Memory(self.module.constant_array(value))
        return self.memories[value]

    def allocate(self, node: Allocate) -> list[Register]:
        assert self.supervisor
        offset = self.module.scratch.reserve(node.outputs[0], node.size * max(self.lanes, 1))
        address = self.f.offset(self.supervisor.scratch, "i8", offset % 2**63)
        layout = Layout.INTERLEAVED if self.lanes else Layout.COMMON
        self.memories[node.outputs[0]] = Memory(address, layout, self.divergence)
        return [i64(0)]

    def access(self, node: Access, mask: Register) -> list[Register]:
        memory = self.memory(node.inputs[0])
        place = Place(self.f, node, memory, self.lanes)
        for index, stride in node.terms:
            first = self.counters.get(index)
            place.add(first or self.get(index), stride, counts_lanes=bool(first))
        if isinstance(node, Load):
            return place.load()
        is_full = mask == mask.like("true")
        needs_mask = not is_full and not self.ignores_idle_lanes(node, memory, place)
        place.write(list(map(self.get, node.values)), mask if needs_mask else None)
        return []

    def ignores_idle_lanes(self, node: Access, memory: Memory, place: Place) -> bool:
        """What an element writes after it has failed is never read, unless it adds to a total."""
        if not self.lanes:
            return isinstance(node, Store)
        if memory.layout is Layout.COMMON or memory.divergence != self.divergence:
            return False
        # Lanes beyond the batch write to the first lane's core, which then writes over that.
        return memory.layout is Layout.INTERLEAVED or (
            isinstance(node, Store) and not place.varying
        )

    def gufunc(self, node: Gufunc, mask: Register) -> list[Register]:
        """Calls its inner loop, as NumPy would for one element."""
        assert self.supervisor and not self.lanes
        f = self.f
        pairs = zip(node.inputs[::2], node.inputs[1::2], strict=True)
        operands = [f.offset(self.memory(x).address, "i8", self.get(at)) for x, at in pairs]
        arguments: tuple[Sequence[Operand], ...] = (
            operands,
            [1, *node.sizes],
            [*[0] * len(operands), *node.strides],
        )
        table = f.word(self.supervisor.context, Context.GUFUNCS, "ptr")
        loop = f.word(table, list(GUFUNCS).index((node.name, node.dtype.char)), "ptr")
        self.supervisor.poll(0)
        with f.when(mask):
            f.call_void(loop.name, *map(f.words, arguments), Register("ptr", "null"))
        return []

    def across_lanes(self, node: Loop, mask: Register) -> list[Register]:
        """The last vector steps back to end with the loop, so every lane's index is in range."""
        assert self.supervisor
        f, (step,), count = self.f, node.body.params, trip_count(node)
        assert count
        lanes = min(
            work.lane_count(node.body, [], self.supervisor.vectors), 1 << count.bit_length() - 1
        )
        inner = Lanes(self.module, f, node.body, lanes, varying=[step], supervisor=self.supervisor)
        inner.registers, inner.memories = self.registers, self.memories
        after = f.label()
        f.jump_if(f.invert(mask), after)
        with f.count(0, i64(count), lanes) as position:
            first, active = position, splat_constant("i1", "true", lanes)
            if count % lanes:
                first = f.intrinsic("smin", position, i64(count - lanes))
                repeated = f.convert("trunc", f.binary("sub", position, first), "i8")
                active = f.compare("uge", f.iota("i8", lanes), f.spread(repeated, lanes))
            inner.counters[step] = first
            self.registers[step] = f.binary("add", f.spread(first, lanes), f.iota("i64", lanes))
            inner.run(active)
            if not work.is_brief(node):
                self.supervisor.poll(work.fuel(node.body.nodes) + 2)
            if can_fail(node):
                f.set(self.failed, has_failed := f.any(f.get(inner.failed)))
                f.set(self.first_aborted, f.convert("zext", f.invert(inner.has_aborted()), "i8"))
                f.jump_if(has_failed, after, rarely=True)
        f.place(after)
        return [Register("i1", "true")]

    def branch(self, node: Branch, mask: Register) -> list[Register]:
        f, condition = self.f, self.get(node.inputs[0])
        slots = [self.new_slot(output) for output in node.outputs]
        arms = [(node.if_true, condition), (node.if_false, f.invert(condition))]
        if not node.if_false.nodes:  # first, so that the blend is skipped with the other arm
            arms.reverse()
        first = arms[0][0]
        for arm, takes in arms:
            if arm is not first and can_fail(node):  # a failure also cancels the lanes above it
                mask = self.surviving(mask)
            arm_mask = self.narrowed(mask, takes) if condition.lanes else mask
            guard: AbstractContextManager[None]
            if not condition.lanes:
                guard = f.when(takes, rarely=work.is_rare(arm))
            elif is_cheap(arm):
                guard = nullcontext()
            else:
                guard = f.when(f.any(arm_mask), rarely=work.is_rare(arm))
            with guard, self.diverging(condition.lanes):
                if self.meter and (tally := self.meter.start(arm, self.lanes)):
                    tally.count(arm_mask)
                    tally.close(i64(1))
                results = self.region(arm, arm_mask)
                for slot, result, own, other in zip(
                    slots, results, arm.results, first.results, strict=True
                ):
                    if isinstance(own, Undefined):
                        continue
                    if condition.lanes and arm is not first and not isinstance(other, Undefined):
                        result = f.select(takes, f.spread(result, slot.lanes), f.get(slot))
                    f.set(slot, result)
        return [f.get(slot) for slot in slots]

    def check(self, node: Check, mask: Register) -> list[Register]:
        assert self.supervisor
        f = self.f
        failing = self.narrowed(mask, f.invert(self.get(node.inputs[0])))
        with f.when(f.any(failing), rarely=True):
            if not node.recoverable:
                lane = f.first_lane(failing)
                evidence = [f.lane(self.get(value), lane) for value in node.inputs[1:]]
                self.supervisor.record_failure(node, evidence)
                f.set(self.first_aborted, lane)
                failing = self.aborted_lanes()
            f.set(self.failed, f.binary("or", f.get(self.failed), failing))
        return []

    def catching_call(self, node: Call, mask: Register) -> list[Register]:
        f, before = self.f, self.f.get(self.failed)
        results = self.region(node.body, mask)
        succeeded = f.invert(f.get(self.failed))
        f.set(self.failed, f.binary("or", before, self.aborted_lanes()))
        return [*results, succeeded]

    def rare_call(self, node: Call, mask: Register) -> list[Register]:
        f, key = self.f, (node.name, *(value.type for value in node.inputs))
        callee = self.module.function(key, lambda name: _scalar_function(self.module, name, node))
        lanes = self.width(node.outputs[0])
        count = max(lanes, 1)
        elements = [element_type(output.type.dtype) for output in node.outputs]
        assert "i1" not in elements, "a vector of i1 is not laid out as an array"
        buffers = [f.allocate(f"[{count} x {element}]") for element in elements]
        pending = f.slot(f.bits(mask) if lanes else f.any(mask))
        with f.forever() as after:
            bits = f.get(pending)
            f.jump_if(f.compare("eq", bits, 0), after)
            lane = f.intrinsic("cttz", bits, "i1 true")
            inputs = [f.lane(self.get(value), lane) for value in node.inputs]
            places = [f.offset(b, e, lane) for b, e in zip(buffers, elements, strict=True)]
            f.call_void(callee, *inputs, *places)
            f.set(pending, f.binary("and", bits, f.binary("sub", bits, 1)))
        loaded = [f.load(b, e, lanes) for b, e in zip(buffers, elements, strict=True)]
        return [f.define(each.element, lanes, f"freeze {each}") for each in loaded]


def _scalar_function(module: Module, name: str, node: Call) -> FunctionText:
    """It takes the inputs, and then an address for each output."""
    inputs = [element_type(value.type.dtype) for value in node.inputs]
    f = FunctionText("void", name, *inputs, *["ptr"] * len(node.outputs))
    results = scalar_lanes(module, f, node.body, f.params[: len(inputs)])
    for address, result in zip(f.params[len(inputs) :], results, strict=True):
        f.store(address, result)
    f.do("ret void")
    return f
