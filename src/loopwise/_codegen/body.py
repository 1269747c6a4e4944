"""A kernel's body: the loop over the vectors of one tile.

`body(context, tiles, first, count, worker)` reads and writes whole vectors at the contiguous
addresses in `tiles`, and returns how many elements it finished. A tile for cores holds their
addresses. It stops before storing the scalars of a vector that fails, is cancelled or runs out of
fuel, and no core is both read and written, so running that vector again is always safe.
"""

from loopwise._codegen import totals
from loopwise._codegen.abi import Context, Worker
from loopwise._codegen.addressing import Layout, Memory
from loopwise._codegen.instructions import from_memory, stored_type, to_memory
from loopwise._codegen.lanes import Lanes, scalar_lanes
from loopwise._codegen.llvm_text import RARELY, FunctionText, Register, i64
from loopwise._codegen.lowering import LoopProgram, expand
from loopwise._codegen.module import Module
from loopwise._codegen.work import Vectors, fuel
from loopwise._ir.graph import Region, Var
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Check, Failure
from loopwise._ir.types import FLOAT64, DType, Type

# `needs` is two words: the bytes of scratch for each worker, and of totals for each block.
SYMBOLS = ("body", "combine", "needs")
_MOST_SCRATCH = 2**62  # which no allocator will give


def body_text(program: LoopProgram, failures: list[Failure], lanes: int, vectors: Vectors) -> str:
    """Without `lanes`, elements run one at a time, and their own loops have lanes."""
    return _Body(program, failures, lanes, vectors).text


class _Body:
    def __init__(
        self, program: LoopProgram, failures: list[Failure], lanes: int, vectors: Vectors
    ) -> None:
        self.f = f = FunctionText("i64", "body", "ptr", "ptr", "i64", "i64", "ptr", is_public=True)
        self.context, tiles, first, count, self.worker = f.params
        self.lanes, self.vectors, self.module = lanes, vectors, Module()
        self.numbers = {failure: n for n, failure in enumerate(failures)}
        self.stop = f.label()
        self.fuel = f.slot(f.word(self.worker, Worker.FUEL))
        self.scratch = f.word(self.worker, Worker.SCRATCH, "ptr")

        body = expand(program.body)
        batched, shared, cores, summed = program.split(body.params)
        tiled = list(zip([*batched, *cores], [*program.batched, *program.cores], strict=True))
        emitter = Lanes(self.module, f, body, lanes, varying=[*batched, *cores], supervisor=self)
        first_total = self._load_shared(shared, program.shared, emitter)
        sums = totals.lay_out(body, summed, program.totals, lanes, emitter.varying)
        for param, total in zip(summed, sums, strict=True):
            address = f.offset(f.word(self.worker, Worker.TOTALS, "ptr"), "i64", total.start)
            layout = Layout.INTERLEAVED if total.copies > 1 else Layout.COMMON
            emitter.memories[param] = Memory(address, layout)

        addresses = [f.word(tiles, n, "ptr") for n in range(len(tiled) + len(body.results))]
        done = f.slot(i64(0))
        with f.count(0, count, max(lanes, 1)) as position:
            f.set(done, position)
            self.element = f.binary("add", first, position)
            self.poll(fuel(body.nodes) + len(addresses))
            mask = self._first_lanes(f.binary("sub", count, position))
            for (param, type), address in zip(tiled, addresses, strict=False):
                if type.shape:
                    emitter.memories[param] = self._cores(f.offset(address, "ptr", position), mask)
                else:
                    element = stored_type(type.dtype)
                    stored = f.load(f.offset(address, element, position), element, lanes)
                    emitter.registers[param] = from_memory(f, stored, type.dtype)
            results = emitter.run(mask)
            self._stop_if_failed(emitter)
            for result, address in zip(results, addresses[len(tiled) :], strict=True):
                stored = to_memory(f, f.spread(result, lanes))
                f.store(f.offset(address, stored.element, position), stored)
        f.set(done, count)
        f.place(self.stop)
        f.set_word(self.worker, Worker.FUEL, f.get(self.fuel))
        f.do(f"ret {f.get(done)}")

        combine = totals.combine_text(sums, first_total, self._rounded)
        sizes = min(self.module.scratch_size, _MOST_SCRATCH), 8 * sums[-1].stop if sums else 0
        needs = f"@needs = constant [2 x i64] [{', '.join(f'i64 {size}' for size in sizes)}]"
        self.text = "\n".join([str(f), combine, needs, *self.module.definitions, RARELY, ""])

    def _load_shared(self, params: list[Var], types: list[Type], emitter: Lanes) -> int:
        """Return the position in the context of what follows them."""
        f = self.f
        for position, (param, type) in enumerate(zip(params, types, strict=True), Context.SHARED):
            address = f.word(self.context, position, "ptr")
            if type.shape:
                emitter.memories[param] = Memory(address)
            else:
                stored = f.load(address, stored_type(type.dtype))
                emitter.registers[param] = from_memory(f, stored, type.dtype)
        return Context.SHARED + len(params)

    def _first_lanes(self, count: Register) -> Register:
        f, lanes = self.f, self.lanes
        if not lanes:
            return Register("i1", "true")
        left = f.convert("trunc", f.intrinsic("smin", count, i64(lanes)), "i8")
        return f.compare("ult", f.iota("i8", lanes), f.spread(left, lanes))

    def _cores(self, addresses: Register, mask: Register) -> Memory:
        f, first = self.f, self.f.load(addresses, "ptr")
        if not self.lanes:
            return Memory(first)
        # Lanes beyond the last element load too, so they need something to load from.
        with f.when(f.any(f.invert(mask)), rarely=True):
            given = f.load(addresses, "ptr", self.lanes)
            f.store(addresses, f.select(mask, given, f.spread(first, self.lanes)))
        return Memory(addresses, Layout.SEPARATE, divergence=0)

    def _rounded(self, f: FunctionText, total: Register, dtype: DType) -> Register:
        node = Apply(
            inputs=[param := Var(Type(FLOAT64))], primitive=op.cast, params={"dtype": dtype}
        )
        cast = expand(Region([param], [node], node.define_outputs()))
        return scalar_lanes(self.module, f, cast, [total])[0]

    def _stop_if_failed(self, emitter: Lanes) -> None:
        f, has_failed = self.f, emitter.has_aborted()
        with f.when(has_failed, rarely=True):
            lane = f.convert("zext", f.get(emitter.first_aborted), "i64")
            f.set_word(self.worker, Worker.FAILED, f.binary("add", self.element, lane))
        f.jump_if(has_failed, self.stop, rarely=True)

    def record_failure(self, node: Check, evidence: list[Register]) -> None:
        """Lanes above a failure are cancelled, so each new one is the lowest so far."""
        self.f.set_word(self.worker, Worker.FAILURE, self.numbers[node.failure])
        for position, value in enumerate(evidence, Worker.EVIDENCE):
            self.f.set_word(self.worker, position, to_memory(self.f, value))

    def poll(self, work: int) -> None:
        f = self.f
        left = f.binary("sub", f.get(self.fuel), work)
        f.set(self.fuel, left)
        margin = f.binary("sub", f.shared_word(self.context, Context.LIMIT), self.element)
        f.jump_if(f.compare("slt", f.binary("or", left, margin), 0), self.stop, rarely=True)
