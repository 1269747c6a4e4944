"""Registers the native handler with XLA, and keeps the plans that it runs.

Nothing here is ever freed, since JAX does not say when its last executable for a kernel has gone.
"""

import atexit
import ctypes
import functools
import hashlib
import math
import traceback
import warnings
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from loopwise._backends.kernel import Variant
from loopwise._backends.native import code, context, executable, llvm, pool, target
from loopwise._backends.native.context import Words
from loopwise._codegen import xla_handler
from loopwise._codegen.abi import FOREVER
from loopwise._codegen.xla_handler import Call, Plan
from loopwise._ir.printer import format_program
from loopwise._ir.types import Shape
from loopwise._locks import COMPILING

NAME = "loopwise_kernel"
_REPEATS = 256  # a guess at the calls of a jitted function, times the trips of its loops

_KEYS: dict[tuple[Variant, Sequence[Shape], int], int] = {}
_PLANS: dict[int, "_Plan"] = {}
_is_registered: bool | None = None


@functools.cache
def _library() -> llvm.Library:
    text, symbols = xla_handler.handler_text(), xla_handler.SYMBOLS
    return code.load("the XLA handler", text, lambda: text, target.host(), *symbols)


def _word(address: int, position: int = 0) -> ctypes.c_int64:
    return ctypes.c_int64.from_address(address + 8 * position)


def is_registered() -> bool:
    """Try once, and warn if that fails."""
    global _is_registered
    with COMPILING:
        if _is_registered is None:
            try:
                _register()
                _is_registered = True
            except Exception as error:
                _is_registered = False
                warnings.warn(
                    f"JAX {jax.__version__} refused loopwise's native handler, so inside jax.jit "
                    "kernels run as lax control flow, which is slower and gives NaN for an element "
                    f"that fails. The reason: {error}",
                    RuntimeWarning,
                    stacklevel=1,
                )
        return _is_registered


def _register() -> None:
    # A handler that is refused while the backend starts takes the whole backend down.
    jax.devices("cpu")
    addresses = _library().addresses
    capsule = jax.ffi.pycapsule(ctypes.c_void_p(addresses["handler"]))
    jax.ffi.register_ffi_target(NAME, capsule, platform="cpu")
    reporter = _word(addresses["reporter"])
    reporter.value = ctypes.cast(_REPORTER, ctypes.c_void_p).value or 0
    atexit.register(setattr, reporter, "value", 0)  # XLA's threads outlive the interpreter


def plan_key(variant: Variant, shapes: Sequence[Shape]) -> int:
    """What tells the handler to run `variant` on inputs of these shapes."""
    threads = min(variant.kernel.options.threads or pool.default_size(), pool.MOST_THREADS)
    with COMPILING:
        if (variant, shapes, threads) not in _KEYS:
            # Not an address, which would defeat JAX's disk cache, and crash another process.
            text = f"{variant.order} {shapes}\n{format_program(variant.program)}"
            key = int.from_bytes(hashlib.sha256(text.encode()).digest()[:7])
            while key in _PLANS:  # the same code may have other messages, or other threads
                key += 1
            _PLANS[key] = plan = _Plan(key, variant, shapes, threads)
            head = _word(_library().addresses["plans"], key % xla_handler.BUCKETS)
            plan.record.words[Plan.NEXT] = head.value
            head.value = plan.record.address
            _KEYS[variant, shapes, threads] = key
        return _KEYS[variant, shapes, threads]


class _Plan:
    def __init__(self, key: int, variant: Variant, shapes: Sequence[Shape], threads: int) -> None:
        kernel, native = variant.kernel, variant.executable
        assert isinstance(native, executable.NativeExecutable)
        self._variant, self._native, self._shapes = variant, native, shapes
        self._shape = kernel.batch_shape(shapes)

        # Only their layouts are read, so their pages are never touched.
        inputs = [np.empty(shapes[n], kernel.body.params[n].type.dtype) for n in variant.order]
        outputs = list(map(np.empty, variant.result_shapes(self._shape), kernel.output_dtypes))
        arrays, size = [*inputs, *outputs], math.prod(self._shape)
        compiled, roles = native.code(arrays, size), native.roles
        compiled.improve(size * _REPEATS)  # nothing can compile once XLA runs it
        self._context = context.new_context(
            self._shape, arrays, roles, compiled, native.evidence_count
        )
        self._context.keep_alive.clear()  # the executable holds the code
        self._positions = context.address_positions(self._context, roles)

        fields = {
            Plan.KEY: key,
            Plan.NEXT: 0,
            Plan.WORK: code.runtime(kernel.target).address,
            Plan.SIZE: size,
            Plan.SOLO_FUEL: executable.solo_fuel(compiled, size, FOREVER),
            Plan.THREADS: threads,
            Plan.WORKER_WORDS: len(context.new_worker(native.evidence_count).words),
            Plan.CONTEXT: self._context.address,
            Plan.CONTEXT_WORDS: len(self._context.words),
            Plan.TOTALS_WORDS: context.totals_words(self._context),
        }
        self.record = Words([*(fields[field] for field in sorted(fields)), *self._positions])

    def error(self, call: int) -> BaseException:
        """For a call that failed, while XLA still holds its buffers."""
        words = [_word(call, Call.CONTEXT + n).value for n in range(len(self._context.words))]
        try:
            failed = self._native.failure(Words(words))
        except MemoryError as error:
            return error
        assert failed

        def read(position: int, index: Shape) -> Any:
            shape, core = self._shapes[position], self._variant.kernel.input_types[position]
            dtype = core.dtype
            address = words[self._positions[self._variant.order.index(position)]]
            memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
            array = np.ndarray(shape, dtype, memoryview(memory))
            return np.broadcast_to(array, self._shape + core.sizes)[index]

        return self._variant.error(failed, self._shape, read)


def _report(call: int) -> None:
    """The only Python that XLA runs, and only once an element has failed."""
    error = _PLANS[_word(_word(call, Call.PLAN).value, Plan.KEY).value].error(call)
    text = "".join(traceback.format_exception_only(error)).rstrip().replace("\0", "\\0")
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_char_p)
    new_error = signature(_library().addresses["new_error"])
    api, message = _word(call, Call.API).value, text.encode(errors="backslashreplace")
    _word(call, Call.ERROR).value = new_error(api, message)


_REPORTER = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(_report)
