"""Runs a call on this thread and its helpers. They start on demand, also in a forked child."""

import ctypes
import functools
import os
import threading
from collections.abc import Callable

from loopwise._backends.native import cache, context, llvm, shortcuts
from loopwise._backends.native.code import Code, runtime
from loopwise._backends.native.context import Words
from loopwise._backends.native.target import Target, host
from loopwise._codegen import cpython, scheduler
from loopwise._codegen.abi import Context, Tally, Worker
from loopwise._codegen.scheduler import Order
from loopwise._locks import COMPILING

MOST_THREADS = 1024  # each call finds room for all that it may use
# The work that a process does alone before it compiles the scheduler and a faster runtime.
_allowance = scheduler.BETWEEN_SIGNALS


def default_size() -> int:
    """The cores that this process may use, lowered by the environment's variables."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    if text := os.environ.get("LOOPWISE_NUM_THREADS", "").strip():
        if not text.isdecimal() or not int(text):
            raise ValueError(f"LOOPWISE_NUM_THREADS must be a positive integer; got {text!r}")
        return min(cores, int(text))
    # OpenMP's variable may list a count for each level, and is not ours to find fault with.
    text = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, int(text)) if text.isdecimal() and int(text) else cores


def order(work: int, code: Code, evidence_count: int, threads: int | None) -> Words:
    fields = {
        Order.WORK: work,
        Order.TALLY: ctypes.addressof(code.tally),
        Order.THREADS: min(threads or 0, MOST_THREADS),
        Order.WORKER_WORDS: len(context.new_worker(evidence_count).words),
        Order.WHILE_WAITING: id(code.while_waiting),
    }
    return Words([fields[field] for field in Order], keep_alive=code)


def run(order: Words, call: Words, begin: int, end: int) -> None:
    """`call` records any failure."""
    _launch()(order.address, call.address, begin, end)


def run_alone(target: Target, call: Words, code: Code, size: int) -> int:
    """Run a small job with as little compiling as can be. Return how far the allowance went."""
    global _allowance
    fuel, tally = _allowance, code.tally
    if tally[Tally.FUEL] * size // tally[Tally.ELEMENTS] >= min(fuel, scheduler.TRIAL):
        return 0
    own = context.new_worker(call.words[Context.EVIDENCE_COUNT])
    own.words[Worker.END], own.words[Worker.FUEL] = size, fuel
    is_spent = _Work(runtime(target, is_hasty=True).address)(call.address, own.address)
    _allowance = min(_allowance, own.words[Worker.FUEL])
    reached = own.words[Worker.BEGIN] if is_spent else size
    tally[Tally.FUEL], tally[Tally.ELEMENTS] = fuel - own.words[Worker.FUEL], max(reached, 1)
    return reached


_Work = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)


def load_for_ever(name: str, text: Callable[[], str], *symbols: str) -> llvm.Library:
    """Code that calls CPython. Other threads may still be inside it as the interpreter exits."""
    code = cache.cached(name, f"{host()}\n{name}", lambda: llvm.object_code(text(), host()))
    library = llvm.Library(code, *symbols, imports=cpython.addresses())
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))
    return library


def launch_address() -> int:
    with COMPILING:
        return _scheduler().address


@functools.cache
def _launch() -> Callable[[int, int, int, int], int]:
    word, address = ctypes.c_int64, ctypes.c_void_p
    return ctypes.PYFUNCTYPE(word, address, address, word, word)(launch_address())


@functools.cache
def _scheduler() -> llvm.Library:
    global _allowance
    text = functools.partial(scheduler.scheduler_text, host().triple)
    library = load_for_ever("the scheduler", text, *scheduler.SYMBOLS)
    helpers = ctypes.c_void_p.from_address(library.addresses["helpers"])
    main_thread = ctypes.c_ulong.from_address(library.addresses["main_thread"])
    main_thread.value = threading.main_thread().ident or 0
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(default_size))
    ctypes.c_void_p.from_address(library.addresses["default_size"]).value = id(default_size)

    def forget_threads() -> None:
        helpers.value, main_thread.value = None, threading.get_ident()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=forget_threads)
    _allowance = 0
    shortcuts.stop_waiting()
    return library
