"""Runs a loop program on several elements at once, as explicit vectors with masks.

Each region has a mask of the lanes that run it. The others compute harmless garbage, which a
select discards where paths join. Uniform values stay scalars, and uniform control flow stays
plain branches.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol

from loopwise._codegen.instructions import INSTRUCTIONS, element_type, literal, load_entry
from loopwise._codegen.llvm_text import FunctionText, Register, Slot, i64, splat_constant
from loopwise._codegen.uniformity import varying_values
from loopwise._ir.flow import cost
from loopwise._ir.graph import Constant, Node, Region, Undefined, Value, Var
from loopwise._ir.ops import arrays
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Branch, Call, Check, Loop, can_fail
from loopwise._transforms.simplify import is_cheap


class Supervisor(Protocol):
    """The kernel's side of failures and of cancelling."""

    def record_failure(self, node: Check, lane: Register, evidence: list[Register]) -> None: ...
    def aborted_lanes(self) -> Register: ...
    def poll(self, work: int) -> None: ...


class Module:
    """The constant arrays and out-of-line functions that a kernel's body uses."""

    def __init__(self) -> None:
        self.definitions: list[str] = []
        self._names: dict[object, str] = {}

    def constant_array(self, constant: Constant) -> tuple[Register, list[Register]]:
        if constant not in self._names:
            name = self._names[constant] = f"@table{len(self._names)}"
            data = constant.value.tobytes()
            text = "\\" + data.hex("\\")
            self.definitions.append(
                f'{name} = private constant [{len(data)} x i8] c"{text}", align 8'
            )
        return Register("ptr", self._names[constant]), list(map(i64, constant.value.strides))

    def scalar_function(self, node: Call) -> str:
        """A function that takes the inputs, and then an address for each output."""
        key = node.name, *(value.type for value in node.inputs)
        if key not in self._names:
            name = f"rare{len(self._names)}"
            self._names[key] = f"@{name}"
            inputs = [element_type(value.type.dtype) for value in node.inputs]
            f = FunctionText("void", name, *inputs, *["ptr"] * len(node.outputs))
            emitter = Lanes(self, f, node.body, lanes=0, varying_params=[], supervisor=None)
            results = emitter.run(f.params[: len(inputs)], Register("i1", "true"))
            for address, result in zip(f.params[len(inputs) :], results, strict=True):
                f.store(address, result)
            f.do("ret void")
            self.definitions.append(str(f))
        return self._names[key]


class Lanes:
    def __init__(
        self,
        module: Module,
        f: FunctionText,
        program: Region,
        *,
        lanes: int,
        varying_params: Sequence[Var],
        supervisor: Supervisor | None,
    ) -> None:
        self.module, self.f, self.program, self.lanes = module, f, program, lanes
        self.supervisor = supervisor
        self.varying = varying_values(program, varying_params)
        self.registers: dict[Var, Register] = {}
        self.arrays: dict[Value, tuple[Register, list[Register]]] = {}  # address and strides
        self.no_lanes = splat_constant("i1", "false", lanes)
        self.failed = f.slot(self.no_lanes)

    def run(self, scalars: Sequence[Register], mask: Register) -> list[Register]:
        """Emit the program, given its scalar parameters. Its arrays must be in `arrays`."""
        params = [param for param in self.program.params if not param.type.shape]
        self.registers.update(zip(params, scalars, strict=True))
        return self.region(self.program, mask)

    def region(self, region: Region, mask: Register) -> list[Register]:
        for node in region.nodes:
            outputs = self.node(node, mask)
            for output, register in zip(node.outputs, outputs, strict=True):
                self.registers[output] = self.f.spread(register, self.width(output))
            if can_fail(node):
                mask = self.surviving(mask)
        return [self.get(result) for result in region.results]

    def node(self, node: Node, mask: Register) -> Sequence[Register]:
        match node:
            case Apply():
                return [self.apply(node)]
            case Branch():
                return self.branch(node, mask)
            case Loop():
                return self.loop(node, mask)
            case Check():
                return self.check(node, mask)
        assert isinstance(node, Call)
        return self.catching_call(node, mask) if node.catches else self.rare_call(node, mask)

    def width(self, value: Value) -> int:
        return self.lanes if value in self.varying else 0

    def get(self, value: Value, lanes: int | None = None) -> Register:
        register = self.registers[value] if isinstance(value, Var) else literal(value)
        return register if lanes is None else self.f.spread(register, lanes)

    def new_slot(self, output: Var) -> Slot:
        return self.f.slot(self.get(Undefined(output.type.dtype), self.width(output)))

    def narrowed(self, mask: Register, condition: Register) -> Register:
        return self.f.binary("and", mask, self.f.spread(condition, mask.lanes))

    def surviving(self, mask: Register) -> Register:
        return self.narrowed(mask, self.f.invert(self.f.get(self.failed)))

    def apply(self, node: Apply) -> Register:
        if node.primitive is arrays.index:
            array, *indices = node.inputs
            if isinstance(array, Constant):
                self.arrays[array] = self.module.constant_array(array)
            return load_entry(self.f, node, *self.arrays[array], *map(self.get, indices))
        lanes = self.width(node.outputs[0])
        return INSTRUCTIONS[node.primitive](
            self.f, node, *(self.get(v, lanes) for v in node.inputs)
        )

    def branch(self, node: Branch, mask: Register) -> list[Register]:
        f, condition = self.f, self.get(node.inputs[0])
        slots = [self.new_slot(output) for output in node.outputs]
        for arm, takes in zip(node.regions, (condition, f.invert(condition)), strict=True):
            if arm is node.if_false and can_fail(node):  # a failure also cancels the lanes above it
                mask = self.surviving(mask)
            arm_mask = self.narrowed(mask, takes) if condition.lanes else mask
            is_rare = any(isinstance(inner, Call) and inner.rare for inner in arm.nodes)
            guard: AbstractContextManager[None]
            if not condition.lanes:
                guard = f.when(takes, rarely=is_rare)
            elif is_cheap(arm):
                guard = nullcontext()
            else:
                guard = f.when(f.any(arm_mask), rarely=is_rare)
            with guard:
                results = self.region(arm, arm_mask)
                for slot, result, own, first in zip(
                    slots, results, arm.results, node.if_true.results, strict=True
                ):
                    if isinstance(own, Undefined):
                        continue
                    if (
                        condition.lanes
                        and arm is node.if_false
                        and not isinstance(first, Undefined)
                    ):
                        result = f.select(condition, f.get(slot), f.spread(result, slot.lanes))
                    f.set(slot, result)
        return [f.get(slot) for slot in slots]

    def loop(self, node: Loop, mask: Register) -> list[Register]:
        f, (step_param, *params) = self.f, node.body.params
        lanes = self.width(node.outputs[0])  # none if all lanes leave together
        bound, fails = self.get(node.inputs[0]), can_fail(node)
        step = f.slot(i64(0))
        carried = [
            f.slot(self.get(v, self.width(p))) for v, p in zip(node.inputs[2:], params, strict=True)
        ]
        # Carried values move on in the lanes that have left too, so that the next trip need not
        # wait for this one's test. Those lanes keep their last values in copies, which LLVM
        # drops where nothing reads them.
        finals = {
            n: f.slot(f.spread(f.get(slot), lanes)) for n, slot in enumerate(carried) if lanes
        }
        going = self.get(node.inputs[1], lanes)
        going = self.narrowed(mask, going) if lanes else f.binary("and", going, f.any(mask))
        wishing, running = f.slot(going), f.slot(going)

        def admit(going: Register) -> Register:
            """Of the lanes that wish to go on, let those run that the bound allows."""
            is_allowed = f.compare("slt", f.spread(f.get(step), bound.lanes), bound)
            if not bound.lanes:
                f.set(wishing, going)
                f.set(running, going)
                return f.binary("and", f.any(going), is_allowed)
            f.set(wishing, f.select(f.get(running), going, f.get(wishing)))
            f.set(running, f.binary("and", going, is_allowed))
            return f.any(f.get(running))

        with f.when(admit(going)), f.forever() as after:
            active = f.get(running) if lanes else self.surviving(mask) if fails else mask
            self.registers[step_param] = f.get(step)
            self.registers.update(zip(params, map(f.get, carried), strict=True))
            go_on, *results = self.region(node.body, active)
            for slot, result in zip(carried, results, strict=True):
                f.set(slot, result)
            for position, final in finals.items():
                f.set(final, f.select(active, f.spread(results[position], lanes), f.get(final)))
            f.set(step, f.binary("add", f.get(step), 1))
            alive = self.surviving(active) if fails else active
            going = self.narrowed(alive, go_on) if lanes else f.binary("and", go_on, f.any(alive))
            goes_on = admit(going)
            if self.supervisor:
                self.supervisor.poll(cost(node.body.nodes) + 2)
            f.jump_if(f.invert(goes_on), after)
        return [f.get(slot) for slot in (wishing, *(finals.values() if lanes else carried))]

    def check(self, node: Check, mask: Register) -> list[Register]:
        assert self.supervisor
        f = self.f
        failing = self.narrowed(mask, f.invert(self.get(node.inputs[0])))
        with f.when(f.any(failing), rarely=True):
            if not node.recoverable:
                lane = f.intrinsic("cttz", f.bits(failing), "i1 true")
                evidence = [f.lane(self.get(value), lane) for value in node.inputs[1:]]
                self.supervisor.record_failure(node, lane, evidence)
                failing = self.supervisor.aborted_lanes()
            f.set(self.failed, f.binary("or", f.get(self.failed), failing))
        return []

    def catching_call(self, node: Call, mask: Register) -> list[Register]:
        assert self.supervisor
        f, before = self.f, self.f.get(self.failed)
        self.registers.update(zip(node.body.params, map(self.get, node.inputs), strict=True))
        results = self.region(node.body, mask)
        succeeded = f.invert(f.get(self.failed))
        f.set(self.failed, f.binary("or", before, self.supervisor.aborted_lanes()))
        return [*results, succeeded]

    def rare_call(self, node: Call, mask: Register) -> list[Register]:
        f, callee = self.f, self.module.scalar_function(node)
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
