"""The native code that runs a range of elements, alone or with helper threads.

`launch(order, context, begin, end)` is called with the GIL, and returns nonzero if it has set an
exception. It expects each element to cost what one did in the last call, and wakes as many helpers
as that repays. Fuel corrects a guess that was too low.

A helper is a thread that never runs Python. It spins for a moment after each job, and then sleeps.
A job that it has not begun can be taken back, so nobody waits for a thread to wake.
"""

from enum import IntEnum

from loopwise._codegen import cpython
from loopwise._codegen.abi import FOREVER, Context, Share, Tally, Worker
from loopwise._codegen.cpython import LONG
from loopwise._codegen.llvm_text import (
    NULL,
    RARELY,
    FunctionText,
    Operand,
    Register,
    i64,
    is_null,
    is_set,
    return_if,
    symbol,
)

SYMBOLS = ("launch", "helpers", "main_thread", "default_size")

# Fuel burns at between one and ten units a nanosecond.
WORTH_A_HELPER = 150_000  # less than this is also not worth releasing the GIL for
TRIAL = 600_000
BETWEEN_SIGNALS = 2**25
_SPINS = 3000  # some tens of microseconds
_MICROSECONDS_BETWEEN_SIGNALS = 50_000


class Order(IntEnum):
    """What the scheduler needs beside a context."""

    WORK = 0  # the address of the runtime's `work`
    TALLY = 1  # the address of the code's
    THREADS = 2  # 0 leaves it to the Python function in `@default_size`
    WORKER_WORDS = 3
    WHILE_WAITING = 4  # a Python function for the main thread to call now and then, or null


class _Event(IntEnum):
    """One thread posts it, and another waits for it."""

    STATE = 0
    LOCK = 1  # always held, but for the moment when it wakes a sleeper


_CLEAR, _POSTED, _AWAITED = 0, 1, -1


class _Helper(IntEnum):
    """`@helpers` heads a list of these, which only grows."""

    NEXT = 0
    IS_HIRED = 1
    WORK = 2
    CONTEXT = 3
    JOB = 4  # a worker, until one side or the other takes it
    START = 5  # an event
    DONE = 16  # another, in a cache line of its own
    WORDS = 32


def scheduler_text(triple: str) -> str:
    data = [
        "@helpers = global i64 0",
        f"@main_thread = global {LONG} 0",
        "@default_size = global ptr null",
        "declare ptr @calloc(i64, i64)",
        "declare void @free(ptr)",
    ]
    functions = _launch(), _together(), _hire(), _new_helper(), _serve(), _post(), _wait(triple)
    return "\n".join([*data, *cpython.DECLARATIONS, *map(str, functions), RARELY, ""])


def _swap(f: FunctionText, address: Register, position: int, value: Operand) -> Register:
    word = f.offset(address, "i64", position)
    return f.define("i64", 0, f"atomicrmw xchg {word}, {i64(value)} seq_cst")


def _replace(f: FunctionText, address: Register, old: Operand, new: Operand) -> Register:
    """Tell whether the word was `old`, and so is now `new`."""
    pair = f.define("{i64, i1}", 0, f"cmpxchg {address}, {i64(old)}, {i64(new)} seq_cst seq_cst")
    return f.define("i1", 0, f"extractvalue {pair}, 1")


def _scaled(f: FunctionText, value: Register, times: Register, over: Register) -> Register:
    a, b, c = (f.convert("sitofp", each, "double") for each in (value, times, over))
    scaled = f.binary("fdiv", f.binary("fmul", a, b), c)
    is_huge = f.compare("ogt", scaled, scaled.like(float(2**50)))
    return f.select(is_huge, i64(2**50), f.convert("fptosi", scaled, "i64"))


def _work(
    f: FunctionText, order: Register, context: Register, own: Register, fuel: Operand
) -> tuple[Register, Register]:
    """Whether the calling thread ran out of fuel, and how much it burnt."""
    f.set_word(own, Worker.FUEL, fuel)
    is_spent = f.call("i64", f.word(order, Order.WORK, "ptr").name, context, own)
    return f.compare("ne", is_spent, 0), f.binary("sub", i64(fuel), f.word(own, Worker.FUEL))


def _launch() -> FunctionText:
    f = FunctionText("i64", "launch", "ptr", "ptr", "i64", "i64", is_public=True)
    order, context, begin, end = f.params
    tally, words = f.word(order, Order.TALLY, "ptr"), f.word(order, Order.WORKER_WORDS)
    own = f.define("ptr", 0, f"alloca i64, {words}, align 64")
    no = Register("i1", "false")
    f.call_void("@llvm.memset", own, Register("i8", "0"), f.binary("mul", words, 8), no)
    f.set_word(own, Worker.BEGIN, begin)
    f.set_word(own, Worker.END, end)
    size, burnt, counted = f.binary("sub", end, begin), f.slot(i64(0)), f.label()
    expected = _scaled(f, f.word(tally, Tally.FUEL), size, f.word(tally, Tally.ELEMENTS))
    wanted = f.slot(f.binary("add", f.binary("udiv", expected, WORTH_A_HELPER), 1))
    with f.when(f.compare("eq", f.get(wanted), 1)):
        is_spent, used = _work(f, order, context, own, TRIAL)
        f.set(burnt, used)
        f.jump_if(f.invert(is_spent), counted)
        f.set(wanted, i64(FOREVER))

    threads = f.slot(f.word(order, Order.THREADS))
    with f.when(f.compare("eq", f.get(threads), 0)):
        number = cpython.call(f, "PyObject_CallNoArgs", f.load(symbol("default_size"), "ptr"))
        return_if(f, is_null(f, number), i64(-1))
        f.set(threads, cpython.call(f, "PyLong_AsLongLong", number))
        cpython.call(f, "Py_DecRef", number)
    used = f.call("i64", "@together", order, context, own, expected, f.get(wanted), f.get(threads))
    return_if(f, f.compare("slt", used, 0), i64(-1))
    f.set(burnt, f.binary("add", f.get(burnt), used))

    f.place(counted)
    f.set_word(tally, Tally.FUEL, f.get(burnt))
    f.set_word(tally, Tally.ELEMENTS, f.intrinsic("smax", size, i64(1)))
    f.do("ret i64 0")
    return f


def _together() -> FunctionText:
    """Finish the range of `own` without the GIL. Return the fuel burnt, or -1 for an exception."""
    f = FunctionText("i64", "together", "ptr", "ptr", "ptr", "i64", "i64", "i64")
    order, context, own, expected, wanted, threads = f.params
    begin, end = f.word(own, Worker.BEGIN), f.word(own, Worker.END)
    chunk, size = f.word(context, Context.CHUNK), f.binary("sub", end, begin)
    chunks = f.binary("add", f.binary("sdiv", f.binary("sub", size, 1), chunk), 1)
    most = f.intrinsic("smax", f.intrinsic("smin", threads, chunks), i64(1))
    count, words = f.intrinsic("smin", wanted, most), f.word(order, Order.WORKER_WORDS)

    # For each seat there is a share, a worker and a helper. The first seat is the caller's.
    shares = f.call(
        "ptr", "@calloc", most, f.binary("mul", f.binary("add", words, Share.WORDS + 1), 8)
    )
    with f.when(is_null(f, shares), rarely=True):
        cpython.call(f, "PyErr_NoMemory")
    return_if(f, is_null(f, shares), i64(-1))
    workers = f.offset(shares, f"[{Share.WORDS:d} x i64]", most)
    helpers = f.offset(workers, "i64", f.binary("mul", most, words))
    state = f.slot(cpython.call(f, "PyEval_SaveThread"))

    with f.when(f.compare("sgt", most, 1)):
        fill_shares(f, shares, count, (begin, end), chunk, chunks)
        f.set_word(own, Worker.END, begin)
        f.set_word(context, Context.SHARES, shares)
        f.set_word(context, Context.SHARE_COUNT, count)

    def worker_at(seat: Register) -> Register:
        is_first = f.compare("eq", seat, 0)
        return f.select(is_first, own, f.offset(workers, "i64", f.binary("mul", seat, words)))

    def hire(first: Operand, last: Register) -> None:
        with f.count(first, last) as seat:
            worker = worker_at(seat)
            f.set_word(worker, Worker.HOME, seat)
            f.set_word(worker, Worker.FUEL, FOREVER)
            f.set_word(helpers, seat, f.call("ptr", "@hire", order, context, worker))

    burnt, finished = f.slot(i64(0)), f.label()

    def work(fuel: Operand) -> None:
        is_spent, used = _work(f, order, context, own, fuel)
        f.set(burnt, f.binary("add", f.get(burnt), used))
        f.jump_if(f.invert(is_spent), finished)

    # Signal handlers only run on the main thread, and only outside native code. So once a call
    # has proved long, that thread hands its seat over and waits. What it had done of its last
    # vector or block is lost, so it does not start if it expects those to be long.
    thread = cpython.call(f, "PyThread_get_thread_ident")
    is_main = f.compare("eq", thread, f.load(symbol("main_thread"), LONG))
    is_coarse = f.compare("sgt", f.binary("udiv", expected, chunks), BETWEEN_SIGNALS // 2)
    hire(1, count)
    with f.when(f.compare("slt", count, most)):
        work(f.intrinsic("smin", f.binary("add", expected, TRIAL), i64(BETWEEN_SIGNALS)))
        hire(count, most)
    with f.when(is_main):
        with f.when(f.invert(is_coarse)):
            work(BETWEEN_SIGNALS)
        hire(0, i64(1))
        f.jump_if(is_set(f, f.word(helpers, 0, "ptr")), finished)
    work(FOREVER)
    f.place(finished)

    # By the time that the first seat's work has ended, every chunk has been claimed.
    is_interrupted = f.slot(Register("i1", "false"))
    with f.count(0, most) as seat, f.when(is_set(f, helper := f.word(helpers, seat, "ptr"))):
        dismissed = f.label()
        with f.when(f.compare("ne", seat, 0)):
            f.jump_if(f.compare("ne", _swap(f, helper, _Helper.JOB, 0), 0), dismissed)
        with f.forever() as done:
            is_watching = f.binary("and", is_main, f.invert(f.get(is_interrupted)))
            patience = f.select(is_watching, i64(_MICROSECONDS_BETWEEN_SIGNALS), i64(-1))
            f.jump_if(f.call("i1", "@wait", f.offset(helper, "i64", _Helper.DONE), patience), done)
            cpython.call(f, "PyEval_RestoreThread", f.get(state))
            with f.when(_look_up(f, order)):
                f.set(is_interrupted, Register("i1", "true"))
                _swap(f, context, Context.LIMIT, -1)
            f.set(state, cpython.call(f, "PyEval_SaveThread"))
        used = f.binary("sub", i64(FOREVER), f.word(worker_at(seat), Worker.FUEL))
        f.set(burnt, f.binary("add", f.get(burnt), used))
        f.place(dismissed)
        _swap(f, helper, _Helper.IS_HIRED, 0)
    f.call_void("@free", shares)
    cpython.call(f, "PyEval_RestoreThread", f.get(state))
    total = f.intrinsic("smax", f.get(burnt), i64(0))
    f.do(f"ret {f.select(f.get(is_interrupted), i64(-1), total)}")
    return f


def fill_shares(
    f: FunctionText,
    shares: Register,
    count: Register,
    span: tuple[Register, Register],
    chunk: Register,
    chunks: Register,
) -> None:
    """Divide a span of elements, which has so many `chunks`, into `count` runs of whole ones."""
    begin, end = span

    def start_of(number: Register) -> Register:
        before = f.binary("udiv", f.binary("mul", chunks, number), count)
        return f.intrinsic("smin", f.binary("add", begin, f.binary("mul", before, chunk)), end)

    with f.count(0, count) as number:
        share = f.offset(shares, f"[{Share.WORDS:d} x i64]", number)
        f.set_word(share, Share.NEXT, start_of(number))
        f.set_word(share, Share.END, start_of(f.binary("add", number, 1)))


def _look_up(f: FunctionText, order: Register) -> Register:
    """Let Python run, and tell whether it raised."""
    has_raised = f.slot(f.compare("ne", cpython.call(f, "PyErr_CheckSignals"), 0))
    function = f.word(order, Order.WHILE_WAITING, "ptr")
    with f.when(f.binary("and", is_set(f, function), f.invert(f.get(has_raised)))):
        result = cpython.call(f, "PyObject_CallNoArgs", function)
        f.set(has_raised, is_null(f, result))
        cpython.call(f, "Py_DecRef", result)
    return f.get(has_raised)


def _hire() -> FunctionText:
    """Give a job to an idle helper or a new one, so that no caller ever queues behind another.

    Null if there can be no more threads. The others then take that share.
    """
    f = FunctionText("ptr", "hire", "ptr", "ptr", "ptr")
    order, context, worker = f.params
    first = f.define("ptr", 0, "load atomic ptr, ptr @helpers acquire, align 8")
    candidate, found = f.slot(first), f.label()
    with f.forever() as none_is_idle:
        f.jump_if(is_null(f, f.get(candidate)), none_is_idle)
        f.jump_if(f.compare("eq", _swap(f, f.get(candidate), _Helper.IS_HIRED, 1), 0), found)
        f.set(candidate, f.word(f.get(candidate), _Helper.NEXT, "ptr"))
    f.set(candidate, f.call("ptr", "@new_helper"))
    return_if(f, is_null(f, f.get(candidate)), NULL)
    f.place(found)
    helper = f.get(candidate)
    f.set_word(helper, _Helper.WORK, f.word(order, Order.WORK))
    f.set_word(helper, _Helper.CONTEXT, context)
    _swap(f, helper, _Helper.JOB, f.convert("ptrtoint", worker, "i64"))
    f.call_void("@post", f.offset(helper, "i64", _Helper.START))
    f.do(f"ret {helper}")
    return f


def _new_helper() -> FunctionText:
    f = FunctionText("ptr", "new_helper")
    helper, refused = f.call("ptr", "@calloc", i64(_Helper.WORDS), i64(8)), f.label()
    return_if(f, is_null(f, helper), NULL)
    f.set_word(helper, _Helper.IS_HIRED, 1)
    locks = _Helper.START + _Event.LOCK, _Helper.DONE + _Event.LOCK
    for position in locks:
        f.set_word(helper, position, lock := cpython.call(f, "PyThread_allocate_lock"))
        f.jump_if(is_null(f, lock), refused)
        _acquire(f, lock, i64(0))
    thread = cpython.call(f, "PyThread_start_new_thread", symbol("serve"), helper)
    f.jump_if(f.compare("eq", thread, -1), refused)
    with f.forever() as listed:
        f.set_word(helper, _Helper.NEXT, first := f.shared_word(symbol("helpers"), 0))
        address = f.convert("ptrtoint", helper, "i64")
        f.jump_if(_replace(f, symbol("helpers"), first, address), listed)
    f.do(f"ret {helper}")
    f.do(f"{refused}:")
    for position in locks:
        with f.when(is_set(f, lock := f.word(helper, position, "ptr"))):
            cpython.call(f, "PyThread_release_lock", lock)
            cpython.call(f, "PyThread_free_lock", lock)
    f.call_void("@free", helper)
    f.do(f"ret {NULL}")
    return f


def _serve() -> FunctionText:
    f = FunctionText("void", "serve", "ptr")
    (helper,) = f.params
    with f.forever():
        f.call("i1", "@wait", f.offset(helper, "i64", _Helper.START), i64(-1))
        job = f.convert("inttoptr", _swap(f, helper, _Helper.JOB, 0), "ptr")
        with f.when(is_set(f, job)):
            work = f.word(helper, _Helper.WORK, "ptr")
            f.call("i64", work.name, f.word(helper, _Helper.CONTEXT, "ptr"), job)
            f.call_void("@post", f.offset(helper, "i64", _Helper.DONE))
    f.do("ret void")
    return f


def _acquire(f: FunctionText, lock: Register, microseconds: Register) -> Register:
    status = cpython.call(
        f, "PyThread_acquire_lock_timed", lock, microseconds, Register("i32", "0")
    )
    return f.compare("eq", status, 1)


def _post() -> FunctionText:
    f = FunctionText("void", "post", "ptr")
    (event,) = f.params
    with f.when(f.compare("eq", _swap(f, event, _Event.STATE, _POSTED), _AWAITED)):
        cpython.call(f, "PyThread_release_lock", f.word(event, _Event.LOCK, "ptr"))
    f.do("ret void")
    return f


def _wait(triple: str) -> FunctionText:
    """Tell whether the event came within some microseconds, or -1 for ever; if so, clear it."""
    f = FunctionText("i1", "wait", "ptr", "i64")
    event, microseconds = f.params
    lock, posted = f.word(event, _Event.LOCK, "ptr"), f.label()
    with f.count(0, i64(_SPINS)):
        f.jump_if(f.compare("eq", f.shared_word(event, _Event.STATE), _POSTED), posted)
        if triple.startswith("x86_64"):
            f.call_void("@llvm.x86.sse2.pause")
        elif triple.startswith(("aarch64", "arm64")):
            f.call_void("@llvm.aarch64.isb", Register("i32", "15"))
    f.jump_if(f.invert(_replace(f, event, _CLEAR, _AWAITED)), posted)
    f.jump_if(_acquire(f, lock, microseconds), posted)
    return_if(f, _replace(f, event, _AWAITED, _CLEAR), Register("i1", "false"))
    _acquire(f, lock, i64(-1))  # it came just too late, and the lock is being released
    f.place(posted)
    _swap(f, event, _Event.STATE, _CLEAR)
    f.do("ret i1 true")
    return f
