"""Emits a loop for the lanes of a vector, which runs until the last of them has left."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from loopwise._codegen import work
from loopwise._codegen.llvm_text import Register, i64
from loopwise._ir.flow import closure
from loopwise._ir.graph import TRUE, Value
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Loop, can_fail

if TYPE_CHECKING:
    from loopwise._codegen.lanes import Lanes


class Ending(NamedTuple):
    outputs: list[Register]
    pending: Register  # the lanes that only the end of the steps has stopped
    carried: list[Register]  # right in those lanes


def together(emitter: "Lanes", node: Loop, mask: Register) -> list[Register]:
    """All lanes leave at the same trip."""
    f, (step_param, *params) = emitter.f, node.body.params
    bound, fails, step = emitter.get(node.inputs[0]), can_fail(node), f.slot(i64(0))
    pairs = zip(node.inputs[2:], params, strict=True)
    carried = [f.slot(emitter.get(value, emitter.width(param))) for value, param in pairs]
    wishing = f.slot(f.binary("and", emitter.get(node.inputs[1]), f.any(mask)))

    def goes_on() -> Register:
        return f.binary("and", f.get(wishing), f.compare("slt", f.get(step), bound))

    with f.when(goes_on()), f.forever() as after:
        active = emitter.surviving(mask) if fails else mask
        emitter.registers[step_param] = f.get(step)
        emitter.registers.update(zip(params, map(f.get, carried), strict=True))
        go_on, *results = emitter.region(node.body, active)
        for slot, result in zip(carried, results, strict=True):
            f.set(slot, result)
        f.set(step, f.binary("add", f.get(step), 1))
        if fails:
            go_on = f.binary("and", go_on, f.any(emitter.surviving(active)))
        f.set(wishing, go_on)
        f.jump_if(f.invert(_polled(emitter, node, goes_on())), after)
    _stop_if_told(emitter, node)
    return [f.get(slot) for slot in (wishing, *carried)]


def apart(emitter: "Lanes", node: Loop, mask: Register, steps: list[Register]) -> Ending:
    """Lanes leave at different trips. Given two `steps`, run only from one up to the other."""
    f, lanes = emitter.f, emitter.lanes
    step_param, *params = node.body.params
    bound, step = emitter.get(node.inputs[0]), f.slot(steps[0] if steps else i64(0))
    limit = i64(2**63 - 1) if bound.lanes else bound
    stop = f.intrinsic("smin", limit, steps[1]) if steps else limit
    pairs = zip(node.inputs[2:], params, strict=True)
    carried = [f.slot(emitter.get(value, emitter.width(param))) for value, param in pairs]
    # Carried values move on in the lanes that have left too, so that the next trip need not
    # wait for this one's test. Those lanes keep their last values in copies, which LLVM
    # drops where nothing reads them.
    finals = [f.slot(f.spread(f.get(slot), lanes)) for slot in carried]
    going = emitter.narrowed(mask, emitter.get(node.inputs[1]))
    wishing, running = f.slot(going), f.slot(going)
    all_wish = f.slot(Register("i1", "true"))
    conditions = [node.body.results[0]] if bound.lanes else _conjuncts(node)
    tally = emitter.meter.start(node, lanes) if emitter.meter else None

    def admit(going: Register) -> Register:
        """Of the lanes that wish to go on, let those run that the bound allows."""
        if bound.lanes:
            stopped = f.binary("and", f.get(wishing), f.invert(f.get(running)))
            f.set(wishing, f.binary("or", stopped, going))
            is_allowed = f.compare("slt", f.spread(f.get(step), lanes), bound)
            going = f.binary("and", going, is_allowed)
        f.set(running, going)
        may_go_on = f.binary("and", f.get(all_wish), f.compare("slt", f.get(step), stop))
        return f.binary("and", may_go_on, f.any(going))

    with f.when(admit(going)), f.forever() as after, emitter.diverging(True):
        going = f.get(running)
        emitter.registers[step_param] = f.get(step)
        emitter.registers.update(zip(params, map(f.get, carried), strict=True))
        _, *results = emitter.region(node.body, going)
        for slot, final, result in zip(carried, finals, results, strict=True):
            f.set(slot, result)
            f.set(final, f.select(going, f.spread(result, lanes), f.get(final)))
        if tally:
            tally.count(going)
        f.set(step, f.binary("add", f.get(step), 1))
        f.set(all_wish, Register("i1", "true"))
        for condition in map(emitter.get, conditions):
            if condition.lanes or bound.lanes:
                going = emitter.narrowed(going, condition)
            else:
                f.set(all_wish, f.binary("and", f.get(all_wish), condition))
        if can_fail(node):
            going = emitter.surviving(going)
        goes_on = admit(going)
        f.jump_if(f.invert(goes_on if steps else _polled(emitter, node, goes_on)), after)
    if not steps:
        _stop_if_told(emitter, node)
    if tally:
        tally.close(f.get(step))
    left = emitter.narrowed(f.get(running), f.get(all_wish))
    outputs = [f.get(wishing) if bound.lanes else left, *map(f.get, finals)]
    pending = emitter.narrowed(left, f.compare("slt", stop, limit))
    return Ending(outputs, pending, list(map(f.get, carried)))


def _conjuncts(node: Loop) -> list[Value]:
    """What must all hold for another trip. A part that all lanes share is tested as a scalar."""
    parts: dict[Value, Sequence[Value]] = {
        each.outputs[0]: each.inputs
        for each in node.body.nodes
        if isinstance(each, Apply) and each.primitive is op.bitwise_and
    }
    found = closure(node.body.results[:1], ((x, y) for x in parts for y in parts[x]))
    values = dict.fromkeys([node.body.results[0], *(y for x in parts for y in parts[x])])
    return [value for value in values if value in found and value not in parts and value != TRUE]


def _polled(emitter: "Lanes", node: Loop, goes_on: Register) -> Register:
    """A second way out would split the trip into blocks, across which LLVM schedules badly."""
    if not emitter.supervisor or work.is_brief(node):
        return goes_on
    must_stop = emitter.supervisor.burn(work.fuel(node.body.nodes) + 2)
    return emitter.f.binary("and", goes_on, emitter.f.invert(must_stop))


def _stop_if_told(emitter: "Lanes", node: Loop) -> None:
    if emitter.supervisor and not work.is_brief(node):
        emitter.supervisor.poll(0)
