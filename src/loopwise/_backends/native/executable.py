"""A compiled map, and one call of it."""

import math

import numpy as np

from loopwise._backends.interface import Array, Batch, Failed
from loopwise._backends.native import context, llvm, pool
from loopwise._backends.native.code import Code, Lowered, runtime
from loopwise._backends.native.context import Roles, Words
from loopwise._backends.native.target import Target
from loopwise._codegen.abi import FOREVER, NO_MEMORY, Context
from loopwise._codegen.scheduler import TRIAL
from loopwise._ir.ops.structured import Check, Map, failures
from loopwise._ir.types import Shape
from loopwise._locks import COMPILING


class NativeExecutable:
    """Compiles on its first run, so that code for another CPU can still be listed."""

    def __init__(self, name: str, node: Map, target: Target) -> None:
        self._name, self._node, self._target = name, node, target
        self.roles = Roles.of(node)
        checks = {each.failure: each for each in node.body.walk() if isinstance(each, Check)}
        self._evidence = [
            [value.type.dtype for value in checks[failure].inputs[1:]]
            for failure in failures(node.body)
        ]
        self.evidence_count = max(map(len, self._evidence), default=0)
        self._lowered: dict[tuple[Shape, ...], Lowered] = {}
        self._orders: dict[tuple[Code, int | None], Words] = {}

    def _lower(self, strides: tuple[Shape, ...] = ()) -> Lowered:
        if strides not in self._lowered:
            with COMPILING:
                if strides not in self._lowered:
                    lowered = Lowered(self._name, self._node, self._target, strides)
                    self._lowered[strides] = lowered
        return self._lowered[strides]

    def code(self, arrays: list[Array], size: int) -> Code:
        cores = ((arrays[n], self.roles.ranks[n]) for n in self.roles.cores)
        is_packed = all(arrays[n].flags.c_contiguous for n in self.roles.cores)
        strides = () if is_packed else tuple(_core_strides(*pair) for pair in cores)
        return self._lower(strides).code(size)

    def run(self, batch: Batch, threads: int | None) -> Failed | None:
        arrays, size = context.arrays_of(batch), math.prod(batch.shape)
        for n in (*self.roles.cores, *self.roles.whole):  # the runtime does not stage these
            if not (arrays[n].dtype.isnative and arrays[n].flags.aligned):
                arrays[n] = arrays[n].astype(arrays[n].dtype.newbyteorder("="), order="C")
        code = self.code(arrays, size)
        call = context.new_context(batch.shape, arrays, self.roles, code, self.evidence_count)
        if code.has_sums:
            call.keep_alive.append(totals := np.empty(context.totals_words(call)))
            call.words[Context.TOTALS] = totals.ctypes.data
        begin = pool.run_alone(self._target, call, code, size)
        if begin < size:
            pool.run(self.order(code, threads), call, begin, size)
        for given, written in zip(reversed(batch.outputs), reversed(arrays), strict=False):
            if given is not written:
                given[...] = written
        return self.failure(call)

    def failure(self, call: Words) -> Failed | None:
        if (position := call.words[Context.FAILED]) == FOREVER:
            return None
        if position == NO_MEMORY:
            size = call.words[Context.SCRATCH_SIZE]
            raise MemoryError(f"cannot allocate {size:,} bytes for the arrays of {self._name}")
        number = call.words[Context.FAILURE]
        return Failed(position, number, context.evidence(call, self._evidence[number]))

    def order(self, code: Code, threads: int | None) -> Words:
        if (code, threads) not in self._orders:
            work = runtime(self._target).address
            self._orders[code, threads] = pool.order(work, code, self.evidence_count, threads)
        return self._orders[code, threads]

    def describe(self, threads: int | None) -> dict[str, str]:
        lowered = next(reversed(self._lowered.values()), None) or self._lower()
        return {
            "cpu": f"{self._target.cpu}, with {self._target.vector_bits}-bit vectors",
            "threads": f"up to {threads or pool.default_size()}",
            **lowered.describe(),
        }

    def listing(self, form: str) -> str:
        with COMPILING:
            text = self._lower().listing()
            if form == "llvm":
                return str(llvm.optimised(text, self._target))
            return llvm.assembly(text, self._target)


def solo_fuel(code: Code, size: int, most: int) -> int:
    """The work to try before waking helpers: none, if the batch is plainly large.

    If helpers could have no part in it, as much as the thread may do.
    """
    if most and size <= code.chunk(size):
        return most
    return TRIAL if -(-size // code.lanes) * code.fuel < TRIAL else 0


def _core_strides(array: Array, rank: int) -> Shape:
    pairs = zip(array.shape[-rank:], array.strides[-rank:], strict=True)
    return tuple(stride if size > 1 else 0 for size, stride in pairs)
