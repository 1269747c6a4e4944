"""A kernel's body: the loop over the vectors of one tile.

`body(context, tiles, first, begin, end, worker)` reads and writes whole vectors at the contiguous
addresses in `tiles`, from `begin` on, and returns how far it got. A tile for cores holds their
addresses. It stops before storing the scalars of a vector that fails, is cancelled or runs out of
fuel, and no core is both read and written, so running that vector again is always safe.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from loopwise._codegen import totals
from loopwise._codegen.abi import Context, Worker
from loopwise._codegen.addressing import Layout, Memory
from loopwise._codegen.instructions import from_memory, stored_type, to_memory
from loopwise._codegen.lanes import Lanes, scalar_lanes
from loopwise._codegen.llvm_text import (
    HEAP,
    RARELY,
    FunctionText,
    Operand,
    Register,
    i64,
    symbol,
)
from loopwise._codegen.lowering import LoopProgram, expand
from loopwise._codegen.masks import VectorText
from loopwise._codegen.module import Module
from loopwise._codegen.occupancy import Meter
from loopwise._codegen.scratch import MOST_SCRATCH
from loopwise._codegen.stages import Cuts
from loopwise._codegen.uniformity import varying_values
from loopwise._codegen.work import Vectors, fuel, widest
from loopwise._ir.graph import Region, Var
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Check, Failure
from loopwise._ir.types import FLOAT64, DType, Type

# `needs` is the bytes of scratch for each worker, of totals for each block, and below the scratch.
SYMBOLS = ("body", "combine", "needs")


class Body:
    """Without `lanes`, elements run one at a time, and their own loops have lanes.

    One that `is_extra` finds its own scratch, and does nothing if it cannot.
    """

    def __init__(
        self,
        program: LoopProgram,
        failures: list[Failure],
        lanes: int,
        vectors: Vectors,
        *,
        is_extra: bool = False,
    ) -> None:
        types = "ptr", "ptr", "i64", "i64", "i64", "ptr"
        self.body = body = expand(program.body)
        width = 8 * widest(body, [type.dtype for type in program.batched])
        self.f = f = VectorText("i64", "body", *types, vectors=vectors, width=width)
        self.context, tiles, self.first, self.begin, self.count, self.worker = f.params
        self.program, self.lanes, self.vectors, self.module = program, lanes, vectors, Module()
        self.numbers = {failure: n for n, failure in enumerate(failures)}
        self.stop, self.element = f.label(), self.first
        self.fuel, self.done = f.slot(f.word(self.worker, Worker.FUEL)), f.slot(self.begin)

        batched, self.shared, cores, self.summed = program.split(body.params)
        self.tiled = list(zip([*batched, *cores], [*program.batched, *program.cores], strict=True))
        self.varying = varying_values(body, [*batched, *cores]) if lanes else set()
        self.cuts = Cuts(body, self.varying)
        self.meter = Meter(f, self.cuts.prices)
        self.sums = sums = totals.lay_out(body, self.summed, program.totals, lanes, self.varying)
        self.addresses = [
            f.word(tiles, n, "ptr") for n in range(len(self.tiled) + len(body.results))
        ]
        with self._own_scratch() if is_extra else nullcontext() as scratch:
            self.scratch: Register = scratch or f.word(self.worker, Worker.SCRATCH, "ptr")
            self.emit()
            f.place(self.stop)
            self.settle()
        f.do(f"ret {f.get(self.done)}")

        combine = totals.combine_text(sums, Context.SHARED + len(self.shared), self._rounded)
        scratch_size = min(self.module.scratch.size, MOST_SCRATCH)
        sizes = scratch_size, 8 * sums[-1].stop if sums else 0, self.module.size_below
        needs = f"@needs = constant [3 x i64] [{', '.join(f'i64 {size}' for size in sizes)}]"
        parts = str(f), combine, needs, *self.module.definitions, *HEAP
        self.text = "\n".join([*parts, RARELY, ""])

    @contextmanager
    def _own_scratch(self) -> Iterator[Register]:
        f, needs = self.f, symbol("needs")
        size = f.binary("add", f.word(needs, 0), below := f.word(needs, 2))
        memory = f.call("ptr", "@malloc", f.binary("add", size, 64))
        with f.when(f.compare("ne", memory, Register("ptr", "null"))):
            padding = f.binary(
                "urem", f.binary("sub", i64(0), f.convert("ptrtoint", memory, "i64")), 64
            )
            yield f.offset(memory, "i8", f.binary("add", padding, below))
            f.call_void("@free", memory)

    def emit(self) -> None:
        f, body, lanes = self.f, self.body, self.lanes
        emitter = self.emitter(body, [param for param, _ in self.tiled])
        emitter.meter = self.meter
        with f.count(self.begin, self.count, max(lanes, 1)) as position:
            f.set(self.done, position)
            self.element = f.binary("add", self.first, position)
            self.poll(fuel(body.nodes) + len(self.addresses))
            mask = self.first_lanes(f.binary("sub", self.count, position))
            for (param, type), address in zip(self.tiled, self.addresses, strict=False):
                if type.shape:
                    emitter.memories[param] = self.separate(
                        f.offset(address, "ptr", position), mask
                    )
                else:
                    element = stored_type(type.dtype)
                    stored = f.load(f.offset(address, element, position), element, lanes)
                    emitter.registers[param] = from_memory(f, stored, type.dtype)
            results = emitter.run(mask)
            self._stop_if_failed(emitter)
            self.store_results(position, results)
        f.set(self.done, self.count)

    def settle(self) -> None:
        self.f.set_word(self.worker, Worker.FUEL, self.f.get(self.fuel))
        if self.cuts.prices:
            self.meter.report(self.worker)

    def emitter(self, region: Region, varying: list[Var]) -> Lanes:
        """One that has the shared inputs and the totals."""
        f = self.f
        emitter = Lanes(self.module, f, region, self.lanes, varying=varying, supervisor=self)
        pairs = zip(self.shared, self.program.shared, strict=True)
        for position, (param, type) in enumerate(pairs, Context.SHARED):
            address = f.word(self.context, position, "ptr")
            if type.shape:
                emitter.memories[param] = Memory(address)
            else:
                stored = f.load(address, stored_type(type.dtype))
                emitter.registers[param] = from_memory(f, stored, type.dtype)
        for param, total in zip(self.summed, self.sums, strict=True):
            address = f.offset(f.word(self.worker, Worker.TOTALS, "ptr"), "i64", total.start)
            layout = Layout.INTERLEAVED if total.copies > 1 else Layout.COMMON
            emitter.memories[param] = Memory(address, layout, is_total=True)
        return emitter

    def store_results(self, position: Register, results: list[Register]) -> None:
        f = self.f
        for result, address in zip(results, self.addresses[len(self.tiled) :], strict=True):
            stored = to_memory(f, f.spread(result, self.lanes))
            f.store(f.offset(address, stored.element, position), stored)

    def first_lanes(self, count: Register) -> Register:
        f, lanes, element = self.f, self.lanes, f"i{self.f.width}"
        if not lanes:
            return Register("i1", "true")
        left = f.intrinsic("smin", count, i64(lanes))
        left = left if element == "i64" else f.convert("trunc", left, element)
        return f.compare("slt", f.iota(element, lanes), f.spread(left, lanes))

    def separate(self, addresses: Register, mask: Register) -> Memory:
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

    def poll(self, work: Operand) -> None:
        self.f.jump_if(self.burn(work), self.stop, rarely=True)

    def burn(self, work: Operand) -> Register:
        f = self.f
        left = f.binary("sub", f.get(self.fuel), work)
        f.set(self.fuel, left)
        margin = f.binary("sub", f.shared_word(self.context, Context.LIMIT), self.element)
        return f.compare("slt", f.binary("or", left, margin), 0)
