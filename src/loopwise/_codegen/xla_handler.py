"""The function that XLA calls to run a kernel, written against `xla/ffi/api/c_api.h`.

One handler serves every kernel. A call's only attribute is the key of a *plan*: a context that is
complete but for the addresses of the buffers. XLA may run the tasks of its pool one after another,
so none waits: whichever ends last completes the call's future.
"""

from enum import IntEnum

from loopwise._codegen.abi import FOREVER, Context, Share, Worker
from loopwise._codegen.llvm_text import (
    NULL,
    RARELY,
    FunctionText,
    Operand,
    Register,
    i64,
    is_set,
    return_early,
    symbol,
)
from loopwise._codegen.scheduler import fill_shares

API_VERSION = (0, 3)
BUCKETS = 1024
SYMBOLS = ("handler", "new_error", "plans", "reporter")


class Plan(IntEnum):
    """What is known of a call when it is lowered. `@plans` holds chains of these, by key."""

    KEY = 0
    NEXT = 1
    WORK = 2  # the address of the runtime's `work`
    SIZE = 3
    SOLO_FUEL = 4
    THREADS = 5
    WORKER_WORDS = 6
    CONTEXT = 7  # the address of one to copy
    CONTEXT_WORDS = 8
    TOTALS_WORDS = 9
    POSITIONS = 10  # from here: where in the context each buffer's address goes


class Call(IntEnum):
    """One execution. After the context come the workers, the shares, and then any totals."""

    PLAN = 0
    API = 1
    FUTURE = 2
    WORKERS = 3  # their address
    NEXT_HOME = 4
    RUNNING = 5  # the threads that have yet to finish
    ERROR = 6  # where `@reporter(call)` leaves what `new_error(api, text)` gave it
    CONTEXT = 16


class _Frame(IntEnum):
    """The words of `XLA_FFI_CallFrame`."""

    EXTENSION = 1
    API = 2
    CONTEXT = 3
    ARGUMENT_COUNT = 7
    ARGUMENTS = 9
    RESULT_COUNT = 12
    RESULTS = 14
    ATTRIBUTES = 20
    FUTURE = 21


class _Api(IntEnum):
    """The words of `XLA_FFI_Api`."""

    ERROR_CREATE = 6
    ERROR_DESTROY = 8
    POOL_SCHEDULE = 17
    POOL_SIZE = 18
    FUTURE_CREATE = 19
    FUTURE_SET_AVAILABLE = 20
    FUTURE_SET_ERROR = 21


_EXTENSION_TYPE, _EXTENSION_METADATA, _METADATA_QUERY = 1, 3, 1
_BUFFER_DATA, _SCALAR_VALUE = 3, 1
_FIRST_FIELD = 2  # every struct starts with its size and its extensions
_INVALID_ARGUMENT = 3

_MESSAGES = {
    "no_plan": "loopwise: this program calls a kernel that was compiled in another process",
    "no_memory": "loopwise: out of memory",
    "failed": "loopwise: an element failed; call the function outside jax.jit to see why",
}


def handler_text() -> str:
    data = [
        f"@plans = global [{BUCKETS} x ptr] zeroinitializer",
        "@reporter = global ptr null",
        *(
            f'@{name} = private constant [{len(text) + 1} x i8] c"{text}\\00"'
            for name, text in _MESSAGES.items()
        ),
        "declare ptr @calloc(i64, i64)",
        "declare void @free(ptr)",
    ]
    functions = _handler(), _new_call(), _share_out(), _help(), _leave(), _finish(), _new_error()
    return "\n".join([*data, *map(str, functions), RARELY, ""])


def _struct(f: FunctionText, *fields: Operand) -> Register:
    return f.words([8 * (_FIRST_FIELD + len(fields)), NULL, *fields])


def _succeeds(f: FunctionText, api: Register, entry: _Api, arguments: Register) -> Register:
    error = f.call("ptr", f.word(api, entry, "ptr").name, arguments)
    with f.when(is_set(f, error), rarely=True):
        f.call_void(f.word(api, _Api.ERROR_DESTROY, "ptr").name, _struct(f, error))
    return f.invert(is_set(f, error))


def _work(f: FunctionText, call: Register, home: Operand, fuel: Operand) -> Register:
    """Run one worker, and tell whether it ran out of fuel."""
    plan = f.word(call, Call.PLAN, "ptr")
    distance = f.binary("mul", f.word(plan, Plan.WORKER_WORDS), home)
    worker = f.offset(f.word(call, Call.WORKERS, "ptr"), "i64", distance)
    f.set_word(worker, Worker.HOME, home)
    f.set_word(worker, Worker.FUEL, fuel)
    work, context = f.word(plan, Plan.WORK, "ptr"), f.offset(call, "i64", Call.CONTEXT)
    return f.compare("ne", f.call("i64", work.name, context, worker), 0)


def _answer_metadata_query(f: FunctionText, frame: Register) -> None:
    extension = f.word(frame, _Frame.EXTENSION, "ptr")
    with (
        f.when(is_set(f, extension), rarely=True),
        f.when(f.compare("eq", f.word(extension, _EXTENSION_TYPE, "i32"), _METADATA_QUERY)),
    ):
        version = f.offset(f.word(extension, _EXTENSION_METADATA, "ptr"), "i64", 1)
        f.set_word(version, 0, 8 * (_FIRST_FIELD + 1))
        f.set_word(version, 1, NULL)
        numbers, traits = f.offset(version, "i64", _FIRST_FIELD), 0
        for position, number in enumerate([*API_VERSION, traits]):
            f.store(f.offset(numbers, "i32", position), Register("i32", str(number)))
        return_early(f, NULL)


def _find_plan(f: FunctionText, frame: Register, api: Register) -> Register:
    attribute = f.word(f.word(frame, _Frame.ATTRIBUTES, "ptr"), 0, "ptr")
    key = f.word(f.word(attribute, _SCALAR_VALUE, "ptr"), 0)
    plan = f.slot(f.word(symbol("plans"), f.binary("urem", key, BUCKETS), "ptr"))
    with f.forever() as found:
        with f.when(f.invert(is_set(f, f.get(plan))), rarely=True):
            return_early(f, f.call("ptr", "@new_error", api, symbol("no_plan")))
        f.jump_if(f.compare("eq", f.word(f.get(plan), Plan.KEY), key), found)
        f.set(plan, f.word(f.get(plan), Plan.NEXT, "ptr"))
    return f.get(plan)


def _handler() -> FunctionText:
    f = FunctionText("ptr", "handler", "ptr", is_public=True)
    (frame,) = f.params
    _answer_metadata_query(f, frame)
    api, execution = f.word(frame, _Frame.API, "ptr"), f.word(frame, _Frame.CONTEXT, "ptr")
    plan = _find_plan(f, frame, api)
    call = f.call("ptr", "@new_call", frame, plan)
    with f.when(f.invert(is_set(f, call)), rarely=True):
        return_early(f, f.call("ptr", "@new_error", api, symbol("no_memory")))

    own, size = f.word(call, Call.WORKERS, "ptr"), f.word(plan, Plan.SIZE)
    f.set_word(own, Worker.END, size)
    fuel = f.word(plan, Plan.SOLO_FUEL)
    with f.when(f.compare("sgt", fuel, 0)), f.when(f.invert(_work(f, call, 0, fuel))):
        return_early(f, f.call("ptr", "@finish", call))

    pool_size, future = f.slot(i64(1)), _struct(f, NULL)
    _succeeds(f, api, _Api.POOL_SIZE, _struct(f, execution, pool_size.address))
    threads = f.intrinsic("smin", f.word(plan, Plan.THREADS), f.get(pool_size))
    with (
        f.when(f.compare("sgt", threads, 1)),
        f.when(_succeeds(f, api, _Api.FUTURE_CREATE, future)),
    ):
        f.set_word(frame, _Frame.FUTURE, f.word(future, _FIRST_FIELD))
        f.set_word(call, Call.FUTURE, f.word(future, _FIRST_FIELD))
        shares = f.call("i64", "@share_out", call, threads)
        f.set_word(call, Call.RUNNING, shares)
        f.set_word(call, Call.NEXT_HOME, 1)
        with f.count(1, shares):
            task = _struct(f, execution, symbol("help"), call)
            with f.when(f.invert(_succeeds(f, api, _Api.POOL_SCHEDULE, task)), rarely=True):
                f.call_void("@leave", call)  # the others will take its share
        _work(f, call, 0, FOREVER)
        f.call_void("@leave", call)
        return_early(f, NULL)
    _work(f, call, 0, FOREVER)
    f.do(f"ret {f.call('ptr', '@finish', call)}")
    return f


def _new_call() -> FunctionText:
    """On the heap, since helpers may outlive the handler. Null if there is no memory."""
    f = FunctionText("ptr", "new_call", "ptr", "ptr")
    frame, plan = f.params
    context_words, threads = f.word(plan, Plan.CONTEXT_WORDS), f.word(plan, Plan.THREADS)
    workers_at = f.binary("add", context_words, Call.CONTEXT + Share.WORDS)  # a cache line apart
    worker_words = f.binary("mul", threads, f.word(plan, Plan.WORKER_WORDS))
    shares_at = f.binary("add", workers_at, worker_words)
    totals_at = f.binary("add", shares_at, f.binary("mul", threads, Share.WORDS))
    words = f.binary("add", totals_at, f.word(plan, Plan.TOTALS_WORDS))
    call = f.call("ptr", "@calloc", words, i64(8))
    with f.when(is_set(f, call)):
        f.set_word(call, Call.PLAN, plan)
        f.set_word(call, Call.API, f.word(frame, _Frame.API))
        f.set_word(call, Call.WORKERS, f.offset(call, "i64", workers_at))
        context = f.offset(call, "i64", Call.CONTEXT)
        with f.count(0, context_words) as n:
            f.set_word(context, n, f.word(f.word(plan, Plan.CONTEXT, "ptr"), n))
        f.set_word(context, Context.SHARES, f.offset(call, "i64", shares_at))
        f.set_word(context, Context.TOTALS, f.offset(call, "i64", totals_at))
        positions = f.offset(plan, "i64", Plan.POSITIONS)
        for count, buffers in (
            (_Frame.ARGUMENT_COUNT, _Frame.ARGUMENTS),
            (_Frame.RESULT_COUNT, _Frame.RESULTS),
        ):
            with f.count(0, f.word(frame, count)) as n:
                buffer = f.word(f.word(frame, buffers, "ptr"), n, "ptr")
                f.set_word(context, f.word(positions, n), f.word(buffer, _BUFFER_DATA))
            positions = f.offset(positions, "i64", f.word(frame, count))
    f.do(f"ret {call}")
    return f


def _share_out() -> FunctionText:
    """Divide what the first worker has left into shares of whole chunks; return how many."""
    f = FunctionText("i64", "share_out", "ptr", "i64")
    call, threads = f.params
    context, own = f.offset(call, "i64", Call.CONTEXT), f.word(call, Call.WORKERS, "ptr")
    begin, end = f.word(own, Worker.BEGIN), f.word(own, Worker.END)
    f.set_word(own, Worker.END, begin)
    chunk = f.word(context, Context.CHUNK)
    rounded_up = f.binary("add", f.binary("sub", end, begin), f.binary("sub", chunk, 1))
    chunks = f.binary("udiv", rounded_up, chunk)
    count = f.intrinsic("smax", f.intrinsic("smin", threads, chunks), i64(1))

    fill_shares(f, f.word(context, Context.SHARES, "ptr"), count, (begin, end), chunk, chunks)
    f.set_word(context, Context.SHARE_COUNT, count)
    f.do(f"ret {count}")
    return f


def _help() -> FunctionText:
    f = FunctionText("void", "help", "ptr")
    (call,) = f.params
    next_home = f.offset(call, "i64", Call.NEXT_HOME)
    _work(f, call, f.define("i64", 0, f"atomicrmw add {next_home}, i64 1 monotonic"), FOREVER)
    f.call_void("@leave", call)
    f.do("ret void")
    return f


def _leave() -> FunctionText:
    f = FunctionText("void", "leave", "ptr")
    (call,) = f.params
    running = f.offset(call, "i64", Call.RUNNING)
    before = f.define("i64", 0, f"atomicrmw sub {running}, i64 1 acq_rel")
    with f.when(f.compare("eq", before, 1)):
        api, future = f.word(call, Call.API, "ptr"), f.word(call, Call.FUTURE, "ptr")
        error = f.call("ptr", "@finish", call)
        with f.when(is_set(f, error), rarely=True):
            _succeeds(f, api, _Api.FUTURE_SET_ERROR, _struct(f, future, error))
        with f.when(f.invert(is_set(f, error))):
            _succeeds(f, api, _Api.FUTURE_SET_AVAILABLE, _struct(f, future))
    f.do("ret void")
    return f


def _finish() -> FunctionText:
    """Free a call, and return its error or null."""
    f = FunctionText("ptr", "finish", "ptr")
    (call,) = f.params
    failed = f.word(call, Call.CONTEXT + Context.FAILED)
    with f.when(f.compare("ne", failed, FOREVER), rarely=True):
        reporter = f.load(symbol("reporter"), "ptr")
        with f.when(is_set(f, reporter)):
            f.call_void(reporter.name, call)
        with f.when(f.invert(is_set(f, f.word(call, Call.ERROR, "ptr")))):
            error = f.call("ptr", "@new_error", f.word(call, Call.API, "ptr"), symbol("failed"))
            f.set_word(call, Call.ERROR, error)
    error = f.word(call, Call.ERROR, "ptr")
    f.call_void("@free", call)
    f.do(f"ret {error}")
    return f


def _new_error() -> FunctionText:
    f = FunctionText("ptr", "new_error", "ptr", "ptr", is_public=True)
    api, text = f.params
    arguments = _struct(f, text, Register("i32", str(_INVALID_ARGUMENT)))
    f.do(f"ret {f.call('ptr', f.word(api, _Api.ERROR_CREATE, 'ptr').name, arguments)}")
    return f
