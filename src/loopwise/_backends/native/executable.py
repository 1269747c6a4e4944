"""A compiled map, and how one call of it is shared out among threads."""

import ctypes
import functools
import math
import threading
import weakref
from collections.abc import Callable

from loopwise._backends.interface import Batch, Failed
from loopwise._backends.native import cache, context, llvm, pool
from loopwise._backends.native.context import Words
from loopwise._backends.native.target import Target
from loopwise._codegen.abi import FOREVER, Context, Worker
from loopwise._codegen.body import body_text
from loopwise._codegen.runtime import runtime_text
from loopwise._ir.flow import cost
from loopwise._ir.ops.structured import Check, Loop, Map, failures
from loopwise._ir.printer import format_program
from loopwise._locks import COMPILING

# Fuel burns at very roughly one unit a nanosecond.
_WORTH_WAKING = 150_000
_BETWEEN_SIGNALS = 2**25

_VECTORS_IN_FLIGHT = 2  # hides the latency of one vector's chain of operations behind another's
_MOST_LANES = 64

_LOADED: weakref.WeakValueDictionary[str, llvm.Library] = weakref.WeakValueDictionary()


def load(
    name: str, key: str, text: Callable[[], str], target: Target, *symbols: str
) -> llvm.Library:
    key = f"{target}\n{key}"
    with COMPILING:
        if (library := _LOADED.get(key)) is None:
            code = cache.cached(name, key, lambda: llvm.object_code(text(), target))
            library = _LOADED[key] = llvm.Library(code, *symbols)
    return library


@functools.cache
def runtime(target: Target) -> tuple[Callable[[int, int], int], llvm.Library]:
    library = load("the runtime", "runtime", lambda: runtime_text(target.triple), target, "work")
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)
    return signature(library.address), library


def _lane_count(node: Map, target: Target) -> int:
    """Enough to fill the vectors of the widest float, or failing that of the widest operand."""
    dtypes = [output.type.dtype for inner in node.body.walk() for output in inner.outputs]
    operands = [value.type.dtype for value in (*node.inputs, *node.outputs)]
    batched = [d for d, is_batched in zip(operands, node.is_batched, strict=False) if is_batched]
    floats = [dtype for dtype in (*dtypes, *batched) if dtype.kind == "f"]
    widest = max((dtype.itemsize for dtype in floats or [*dtypes, *operands]), default=8)
    loops = [inner.body for inner in node.body.walk() if isinstance(inner, Loop)]
    carried = max((len(set(body.params[1:]) & set(body.uses())) for body in loops), default=0)
    # Spilling a loop's state, as that of a derivative can, costs more than latency does.
    vectors = _VECTORS_IN_FLIGHT if _VECTORS_IN_FLIGHT * carried < target.registers else 1
    return min(vectors * target.vector_bits // (8 * widest), _MOST_LANES)


class NativeExecutable:
    """Compiles on its first run, so that code for another CPU can still be listed."""

    def __init__(self, name: str, node: Map, target: Target) -> None:
        self._name, self._node, self._target = name, node, target
        self._lanes = _lane_count(node, target)
        self._vector_cost = cost(node.body.nodes) + len(node.inputs) + len(node.outputs)
        checks = {each.failure: each for each in node.body.walk() if isinstance(each, Check)}
        self._evidence = [
            [value.type.dtype for value in checks[failure].inputs[1:]]
            for failure in failures(node.body)
        ]
        self.evidence_count = max(map(len, self._evidence), default=0)
        self._body: llvm.Library | None = None

    def _text(self) -> str:
        return body_text(self._node, self._lanes)

    def run(self, batch: Batch, threads: int | None) -> Failed | None:
        call = self.new_context(batch)
        self._share_out(call, math.prod(batch.shape), threads)
        return self.failure(call)

    def new_context(self, batch: Batch) -> Words:
        if self._body is None:
            key = f"{self._lanes} {self._node.is_batched}\n{format_program(self._node.body)}"
            self._body = load(self._name, key, self._text, self._target, "body")
        return context.new_context(batch, self._body, self._lanes, self.evidence_count)

    def solo_fuel(self, size: int) -> int:
        """The work to try alone before waking helpers: none, if the batch is plainly large."""
        return _WORTH_WAKING if size // self._lanes * self._vector_cost < _WORTH_WAKING else 0

    def failure(self, call: Words) -> Failed | None:
        if (position := call.words[Context.FAILED]) == FOREVER:
            return None
        number = call.words[Context.FAILURE]
        return Failed(position, number, context.evidence(call, self._evidence[number]))

    def _share_out(self, call: Words, size: int, threads: int | None) -> None:
        native_work = runtime(self._target)[0]

        def work(worker: Words, fuel: int) -> bool:
            worker.words[Worker.FUEL] = fuel
            return bool(native_work(call.address, worker.address))

        own = context.new_worker(self.evidence_count, home=0)
        if fuel := self.solo_fuel(size):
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
            # Signal handlers only run on the main thread, and only outside native code. So once
            # a call has proved long, that thread hands its share over and waits.
            is_main = threading.current_thread() is threading.main_thread()
            if work(own, _BETWEEN_SIGNALS if is_main else FOREVER):
                tasks.append(pool.Task(functools.partial(work, own, FOREVER)))
            for task in tasks:
                task.wait()
        except BaseException:
            call.words[Context.LIMIT] = -1
            for task in tasks:
                task.wait()
            raise

    def describe(self, threads: int | None) -> dict[str, str]:
        has_loops = any(isinstance(node, Loop) for node in self._node.body.walk())
        return {
            "cpu": f"{self._target.cpu}, with {self._target.vector_bits}-bit vectors",
            "lanes": str(self._lanes),
            "threads": f"up to {threads or pool.default_size()}",
            "loops": "masked: a vector runs until its last lane ends" if has_loops else "none",
        }

    def listing(self, form: str) -> str:
        with COMPILING:
            if form == "llvm":
                return str(llvm.optimised(self._text(), self._target))
            return llvm.assembly(self._text(), self._target)
