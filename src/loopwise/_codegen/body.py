"""A kernel's body: the loop over the vectors of one tile.

`body(context, tiles, first, count, worker)` reads and writes whole vectors at the contiguous
addresses in `tiles`, and returns how many elements it finished. It stops before storing a vector
that fails, is cancelled or runs out of fuel, so running that vector again is always safe.
"""

from loopwise._codegen.abi import Context, Worker
from loopwise._codegen.instructions import from_memory, stored_type, to_memory
from loopwise._codegen.lanes import Lanes, Module
from loopwise._codegen.llvm_text import RARELY, FunctionText, Register, i64
from loopwise._codegen.lowering import lower
from loopwise._ir.flow import cost
from loopwise._ir.graph import Var
from loopwise._ir.ops.structured import Check, Map, failures


def body_text(node: Map, lanes: int) -> str:
    return _Body(node, lanes).text


class _Body:
    def __init__(self, node: Map, lanes: int) -> None:
        self.f = f = FunctionText("i64", "body", "ptr", "ptr", "i64", "i64", "ptr", is_public=True)
        self.context, tiles, first, count, self.worker = f.params
        self.lanes = lanes
        self.numbers = {failure: n for n, failure in enumerate(failures(node.body))}
        self.iota = Register("i8", f"<{', '.join(f'i8 {lane}' for lane in range(lanes))}>", lanes)
        self.stop = f.label()
        self.fuel = f.slot(f.word(self.worker, Worker.FUEL))
        self.failed_lane = f.slot(Register("i8", str(lanes)))

        program, module = lower(node.body), Module()
        batched = [
            p for p, is_batched in zip(program.params, node.is_batched, strict=True) if is_batched
        ]
        emitter = Lanes(module, f, program, lanes=lanes, varying_params=batched, supervisor=self)
        scalars = self._load_shared([p for p in program.params if p not in batched], emitter)
        addresses = [f.word(tiles, n, "ptr") for n in range(len(batched) + len(program.results))]
        done = f.slot(i64(0))
        with f.count(0, count, lanes) as position:
            f.set(done, position)
            self.element = f.binary("add", first, position)
            self.poll(cost(program.nodes) + len(addresses))
            for param, address in zip(batched, addresses, strict=False):
                element = stored_type(param.type.dtype)
                stored = f.load(f.offset(address, element, position), element, lanes)
                scalars[param] = from_memory(f, stored, param.type.dtype)
            left = f.intrinsic("smin", f.binary("sub", count, position), i64(lanes))
            mask = f.compare("ult", self.iota, f.spread(f.convert("trunc", left, "i8"), lanes))
            f.set(emitter.failed, emitter.no_lanes)
            results = emitter.run([scalars[p] for p in program.params if p in scalars], mask)
            self._stop_if_failed()
            for result, address in zip(results, addresses[len(batched) :], strict=True):
                stored = to_memory(f, f.spread(result, lanes))
                f.store(f.offset(address, stored.element, position), stored)
        f.set(done, count)
        f.place(self.stop)
        f.set_word(self.worker, Worker.FUEL, f.get(self.fuel))
        f.do(f"ret {f.get(done)}")
        self.text = "\n".join([str(f), *module.definitions, RARELY, ""])

    def _load_shared(self, params: list[Var], emitter: Lanes) -> dict[Var, Register]:
        f, position, scalars = self.f, int(Context.SHARED), {}
        for param in params:
            dtype, rank = param.type.dtype, len(param.type.shape)
            address = f.word(self.context, position, "ptr")
            if rank:
                strides = [f.word(self.context, position + 1 + axis) for axis in range(rank)]
                emitter.arrays[param] = address, strides
            else:
                scalars[param] = from_memory(f, f.load(address, stored_type(dtype)), dtype)
            position += 1 + rank
        return scalars

    def _stop_if_failed(self) -> None:
        f, lane = self.f, self.f.get(self.failed_lane)
        has_failed = f.compare("ult", lane, self.lanes)
        with f.when(has_failed, rarely=True):
            element = f.binary("add", self.element, f.convert("zext", lane, "i64"))
            f.set_word(self.worker, Worker.FAILED, element)
        f.jump_if(has_failed, self.stop, rarely=True)

    def record_failure(self, node: Check, lane: Register, evidence: list[Register]) -> None:
        """Lanes above a failure are cancelled, so each new one is the lowest so far."""
        f = self.f
        if lane.element != "i8":
            lane = f.convert("zext" if self.lanes < 8 else "trunc", lane, "i8")
        f.set(self.failed_lane, lane)
        f.set_word(self.worker, Worker.FAILURE, self.numbers[node.failure])
        for position, value in enumerate(evidence, Worker.EVIDENCE):
            f.set_word(self.worker, position, to_memory(f, value))

    def aborted_lanes(self) -> Register:
        lane = self.f.spread(self.f.get(self.failed_lane), self.lanes)
        return self.f.compare("uge", self.iota, lane)

    def poll(self, work: int) -> None:
        f = self.f
        fuel = f.binary("sub", f.get(self.fuel), work)
        f.set(self.fuel, fuel)
        margin = f.binary("sub", f.shared_word(self.context, Context.LIMIT), self.element)
        f.jump_if(f.compare("slt", f.binary("or", fuel, margin), 0), self.stop, rarely=True)
