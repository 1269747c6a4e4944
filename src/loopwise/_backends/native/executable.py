"""A compiled map, and how one call of it is shared out among threads."""

import functools
import math
import threading

import numpy as np

from loopwise._backends.interface import Array, Batch, Failed
from loopwise._backends.native import context, llvm, pool
from loopwise._backends.native.code import Code, Lowered, runtime
from loopwise._backends.native.context import Roles, Words
from loopwise._backends.native.target import Target
from loopwise._codegen.abi import FOREVER, NO_MEMORY, Context, Worker
from loopwise._ir.ops.structured import Check, Loop, Map, failures
from loopwise._ir.types import Shape
from loopwise._locks import COMPILING

# Fuel burns at very roughly one unit a nanosecond.
_WORTH_WAKING = 150_000
_BETWEEN_SIGNALS = 2**25
_CALLS_REMEMBERED = 8  # after a long one, this many are expected to be long too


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
        self._long_calls_expected = 0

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
        self._share_out(call, code, size, threads)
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

    def _share_out(self, call: Words, code: Code, size: int, threads: int | None) -> None:
        native_work = runtime(self._target)[0]

        def work(worker: Words, fuel: int) -> bool:
            worker.words[Worker.FUEL] = fuel
            return bool(native_work(call.address, worker.address))

        own = context.new_worker(self.evidence_count, home=0)
        # Signal handlers only run on the main thread, and only outside native code. So once a
        # call has proved long, that thread hands its share over and waits. What it had done of
        # its last vector is lost, so it does not start on a call that it expects to be long.
        is_main = threading.current_thread() is threading.main_thread()
        ration = _BETWEEN_SIGNALS if is_main else FOREVER
        if is_main and (self._long_calls_expected or code.fuel > ration):
            self._long_calls_expected = max(self._long_calls_expected - 1, 0)
            ration = 0
        if fuel := solo_fuel(code, size, ration):
            # Loops may still make it long, so start alone, and see how far a little fuel goes.
            own.words[Worker.END] = size
            if not work(own, fuel):
                return
        begin = own.words[Worker.END] = own.words[Worker.BEGIN]
        shares = context.share_out(call, begin, size, threads or pool.default_size())
        tasks = []
        try:
            for home in range(1, shares):
                helper = context.new_worker(self.evidence_count, home)
                tasks.append(pool.Task(functools.partial(work, helper, FOREVER)))
            if not ration or fuel == ration or work(own, ration):
                tasks.append(pool.Task(functools.partial(work, own, FOREVER)))
            for task in tasks:
                task.wait()
        except BaseException:
            call.words[Context.LIMIT] = -1
            for task in tasks:
                task.wait()
            raise
        burnt = FOREVER - own.words[Worker.FUEL]
        if is_main and burnt < FOREVER // 2 and (ration or burnt > _BETWEEN_SIGNALS):
            self._long_calls_expected = _CALLS_REMEMBERED

    def describe(self, threads: int | None) -> dict[str, str]:
        has_loops = any(isinstance(node, Loop) for node in self._node.body.walk())
        return {
            "cpu": f"{self._target.cpu}, with {self._target.vector_bits}-bit vectors",
            "lanes": str(self._lower().lanes or "across the loops inside each element"),
            "threads": f"up to {threads or pool.default_size()}",
            "loops": "masked: a vector runs until its last lane ends" if has_loops else "none",
        }

    def listing(self, form: str) -> str:
        with COMPILING:
            text = self._lower().text(self._lower().lanes)
            if form == "llvm":
                return str(llvm.optimised(text, self._target))
            return llvm.assembly(text, self._target)


def solo_fuel(code: Code, size: int, most: int) -> int:
    """The work to try before waking helpers: none, if the batch is plainly large.

    If helpers could have no part in it, as much as the thread may do.
    """
    if most and size <= code.chunk(size):
        return most
    return _WORTH_WAKING if -(-size // code.lanes) * code.fuel < _WORTH_WAKING else 0


def _core_strides(array: Array, rank: int) -> Shape:
    pairs = zip(array.shape[-rank:], array.strides[-rank:], strict=True)
    return tuple(stride if size > 1 else 0 for size, stride in pairs)
