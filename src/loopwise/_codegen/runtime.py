"""The part of native code that all kernels share: claiming work, strides, and the error record.

A body only sees contiguous vectors. Any other operand, and the last partial vector, is staged
through a tile on the stack, so memory does not grow with the batch, and one body serves
every layout.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from loopwise._codegen.abi import (
    FOREVER,
    MAX_RANK,
    NO_MEMORY,
    TILE,
    Context,
    Operand,
    Share,
    Worker,
)
from loopwise._codegen.choice import choice_function
from loopwise._codegen.llvm_text import HEAP, NULL, RARELY, FunctionText, Register, i64

_TRUE, _FALSE = Register("i1", "true"), Register("i1", "false")
_CACHE_LINE = 64
_HUGE_PAGE = 2**21
_MADV_HUGEPAGE = 14


def runtime_text(triple: str) -> str:
    functions = _work(), _find_scratch(triple), _kernel(triple), _transfer(), _copy(), _report()
    declarations = *HEAP, "declare i32 @madvise(ptr, i64, i32)", str(choice_function())
    return "\n".join([*declarations, *map(str, functions), RARELY, ""])


def _work() -> FunctionText:
    f = FunctionText("i64", "work", "ptr", "ptr", is_public=True)
    context, worker = f.params
    shares, chunk = f.word(context, Context.SHARES, "ptr"), f.word(context, Context.CHUNK)
    count, exhausted = f.word(context, Context.SHARE_COUNT), f.label()
    memory, size = f.slot(NULL), f.word(context, Context.SCRATCH_SIZE)
    with f.when(f.compare("ne", size, 0)):
        f.set(memory, f.call("ptr", "@find_scratch", worker, size))
        is_refused = f.compare("eq", f.get(memory), NULL)
        with f.when(is_refused, rarely=True):
            f.set_word(worker, Worker.FAILED, NO_MEMORY)
            f.call_void("@report", context, worker)
        f.jump_if(is_refused, exhausted, rarely=True)

    def finish_own_range() -> Register:
        """Tell whether it stopped short, at a failure or above one."""
        end = f.word(worker, Worker.END)
        reached = f.call("i64", "@kernel", context, f.word(worker, Worker.BEGIN), end, worker)
        f.set_word(worker, Worker.BEGIN, reached)
        f.jump_if(f.compare("slt", f.word(worker, Worker.FUEL), 0), exhausted)
        return f.compare("slt", reached, end)

    finish_own_range()
    with f.count(0, count) as turn:
        number = f.binary("urem", f.binary("add", f.word(worker, Worker.HOME), turn), count)
        share = f.offset(shares, f"[{Share.WORDS:d} x i64]", number)
        cursor, end = f.offset(share, "i64", Share.NEXT), f.word(share, Share.END)
        with f.forever() as after:
            begin = f.define("i64", 0, f"atomicrmw add {cursor}, {chunk} monotonic")
            f.jump_if(f.compare("sge", begin, end), after)
            f.set_word(worker, Worker.BEGIN, begin)
            f.set_word(worker, Worker.END, f.intrinsic("smin", f.binary("add", begin, chunk), end))
            f.jump_if(finish_own_range(), after)
    f.place(exhausted)
    f.call_void("@free", f.get(memory))
    is_exhausted = f.compare("slt", f.word(worker, Worker.FUEL), 0)
    f.do(f"ret {f.convert('zext', is_exhausted, 'i64')}")
    return f


def _find_scratch(triple: str) -> FunctionText:
    """Give a worker aligned scratch, and return what to free: null if there is no memory."""
    f = FunctionText("ptr", "find_scratch", "ptr", "i64")
    worker, size = f.params
    is_large = f.compare("sge", size, 2 * _HUGE_PAGE)
    alignment = f.select(is_large, i64(_HUGE_PAGE), i64(_CACHE_LINE))
    memory = f.call("ptr", "@malloc", f.binary("add", size, alignment))
    start = f.binary("or", f.convert("ptrtoint", memory, "i64"), f.binary("sub", alignment, 1))
    scratch = f.convert("inttoptr", f.binary("add", start, 1), "ptr")
    f.set_word(worker, Worker.SCRATCH, scratch)
    if "linux" in triple:  # as NumPy does, since faulting small pages in can outlast the work
        with f.when(f.binary("and", is_large, f.compare("ne", memory, NULL))):
            f.call("i32", "@madvise", scratch, size, Register("i32", str(_MADV_HUGEPAGE)))
    f.do(f"ret {memory}")
    return f


def _kernel(triple: str) -> FunctionText:
    f = FunctionText("i64", "kernel", "ptr", "i64", "i64", "ptr", is_public=True)
    context, begin, end, worker = f.params
    inputs, operands = f.word(context, Context.INPUT_COUNT), f.word(context, Context.OPERAND_COUNT)
    lanes = f.word(context, Context.LANES)
    tiles = f.define("ptr", 0, f"alloca ptr, {operands}")
    scratch = f.define("ptr", 0, f"alloca [{TILE} x i64], {operands}, align 64")
    position, chunk = f.slot(begin), f.word(context, Context.CHUNK)
    has_sums = f.compare("ne", f.word(context, Context.BLOCKS), 0)
    f.set_word(worker, Worker.FAILED, FOREVER)
    with _default_float_mode(f, triple), f.forever() as after:
        first = f.get(position)
        f.jump_if(f.compare("sge", first, end), after)
        stop, restart = f.slot(end), f.slot(i64(FOREVER))
        with f.when(has_sums):
            f.set(restart, _enter_block(f, context, worker, first))
            f.set(stop, f.intrinsic("smin", end, f.binary("add", f.get(restart), chunk)))
        left = f.intrinsic("smin", f.binary("sub", f.get(stop), first), i64(TILE))
        whole = f.binary("and", left, f.binary("sub", i64(0), lanes))
        is_whole = f.compare("ne", whole, 0)
        count = f.select(is_whole, whole, left)

        def staging(number: Register) -> tuple[Register, Register, Register]:
            operand = _operand(f, context, number)
            is_direct = f.compare("ne", f.word(operand, Operand.IS_DIRECT), 0)
            is_staged = f.invert(f.binary("and", is_direct, is_whole))
            return operand, f.offset(scratch, f"[{TILE} x i64]", number), is_staged

        with f.count(0, operands) as number:
            operand, tile, is_staged = staging(number)
            distance = f.binary("mul", first, f.word(operand, Operand.ITEM_SIZE))
            direct = f.offset(f.word(operand, Operand.ADDRESS, "ptr"), "i8", distance)
            f.set_word(tiles, number, f.select(is_staged, tile, direct))
            with f.when(f.binary("and", is_staged, f.compare("slt", number, inputs))):
                # What lay on the stack would be subnormal or huge, and so slow in idle lanes.
                with f.when(f.invert(is_whole)):
                    size = f.binary("mul", lanes, 8)
                    f.call_void("@llvm.memset", tile, Register("i8", "0"), size, _FALSE)
                f.call_void("@transfer", context, operand, tile, first, count, _FALSE)
        done = f.call("i64", "@run_tile", context, tiles, first, count, worker)
        with f.count(inputs, operands) as number:
            operand, tile, is_staged = staging(number)
            with f.when(is_staged):
                f.call_void("@transfer", context, operand, tile, first, done, _TRUE)
        reached, is_cut_short = f.binary("add", first, done), f.compare("slt", done, count)
        f.set(
            position, f.select(is_cut_short, f.intrinsic("smin", reached, f.get(restart)), reached)
        )
        f.jump_if(is_cut_short, after)
        with f.when(f.binary("and", has_sums, f.compare("eq", reached, f.get(stop)))):
            _leave_block(f, context)
    with f.when(f.compare("ne", f.word(worker, Worker.FAILED), FOREVER), rarely=True):
        f.call_void("@report", context, worker)
    f.do(f"ret {f.get(position)}")
    return f


def _enter_block(f: FunctionText, context: Register, worker: Register, first: Register) -> Register:
    """Point the worker at the totals for an element, and return where their block starts."""
    chunk, size = f.word(context, Context.CHUNK), f.word(context, Context.TOTALS_SIZE)
    number = f.binary("udiv", first, chunk)
    totals = f.offset(f.word(context, Context.TOTALS, "ptr"), "i8", f.binary("mul", number, size))
    f.set_word(worker, Worker.TOTALS, totals)
    start = f.binary("mul", number, chunk)
    with f.when(f.compare("eq", first, start)):
        f.call_void("@llvm.memset", totals, Register("i8", "0"), size, _FALSE)
    return start


def _leave_block(f: FunctionText, context: Register) -> None:
    counter = f.offset(context, "i64", Context.BLOCKS_DONE)
    before = f.define("i64", 0, f"atomicrmw add {counter}, i64 1 acq_rel")
    with f.when(f.compare("eq", f.binary("add", before, 1), f.word(context, Context.BLOCKS))):
        f.call_void(f.word(context, Context.COMBINE, "ptr").name, context)


def _part(f: FunctionText, context: Register, position_word: Context) -> Register:
    return f.offset(context, "i64", f.word(context, position_word))


def _operand(f: FunctionText, context: Register, number: Register) -> Register:
    words = f.binary("add", f.word(context, Context.RANK), Operand.STRIDES)
    return f.offset(_part(f, context, Context.OPERANDS_AT), "i64", f.binary("mul", number, words))


@contextmanager
def _default_float_mode(f: FunctionText, triple: str) -> Iterator[None]:
    """Round to nearest and keep subnormals, whatever the calling thread does; then restore it."""
    if triple.startswith("x86_64"):
        saved, default = f.allocate("i32"), f.slot(Register("i32", str(0x1F80)))
        f.call_void("@llvm.x86.sse.stmxcsr", saved)
        f.call_void("@llvm.x86.sse.ldmxcsr", default.address)
        yield
        f.call_void("@llvm.x86.sse.ldmxcsr", saved)
    elif triple.startswith(("aarch64", "arm64")):
        saved = f.call("i64", "@llvm.aarch64.get.fpcr")
        f.call_void("@llvm.aarch64.set.fpcr", i64(0))
        yield
        f.call_void("@llvm.aarch64.set.fpcr", saved)
    else:  # through the C library; no `fenv_t` is this large
        saved = f.call("i512", "@llvm.get.fpenv")
        f.call_void("@llvm.reset.fpenv")
        yield
        f.call_void("@llvm.set.fpenv", saved)


def _transfer() -> FunctionText:
    """Copy `count` elements between an operand and a tile, one run of the last axis at a time."""
    f = FunctionText("void", "transfer", "ptr", "ptr", "ptr", "i64", "i64", "i1")
    context, operand, tile, first, count, is_output = f.params
    rank, shape = f.word(context, Context.RANK), _part(f, context, Context.SHAPE_AT)
    strides, item_size = (
        f.offset(operand, "i64", Operand.STRIDES),
        f.word(operand, Operand.ITEM_SIZE),
    )
    is_swapped = f.compare("ne", f.word(operand, Operand.IS_SWAPPED), 0)
    spacing = f.select(f.compare("eq", item_size, 0), i64(8), item_size)
    index, last = f.allocate(f"[{MAX_RANK} x i64]"), f.binary("sub", rank, 1)
    offset, moved = f.slot(i64(0)), f.slot(i64(0))

    def advance(elements: Register) -> None:
        """Add to the index, carrying towards the first axis."""
        carry, axis_slot = f.slot(elements), f.slot(last)
        with f.forever() as after:
            axis = f.get(axis_slot)
            is_done = f.binary("or", f.compare("eq", f.get(carry), 0), f.compare("slt", axis, 0))
            f.jump_if(is_done, after)
            old, size = f.word(index, axis), f.word(shape, axis)
            total = f.binary("add", old, f.get(carry))
            f.set(carry, f.convert("zext", f.compare("eq", total, size), "i64"))
            with f.when(f.compare("sgt", total, size), rarely=True):  # only on the way to `first`
                f.set(carry, f.binary("udiv", total, size))
            new = f.binary("sub", total, f.binary("mul", f.get(carry), size))
            f.set_word(index, axis, new)
            distance = f.binary("mul", f.binary("sub", new, old), f.word(strides, axis))
            f.set(offset, f.binary("add", f.get(offset), distance))
            f.set(axis_slot, f.binary("sub", axis, 1))

    with f.count(0, rank) as axis:
        f.set_word(index, axis, 0)
    step = f.slot(first)
    with f.forever() as after:
        left = f.binary("sub", count, f.get(moved))
        f.jump_if(f.compare("sle", left, 0), after)
        advance(f.get(step))
        run = f.intrinsic("smin", left, f.binary("sub", f.word(shape, last), f.word(index, last)))
        outer = f.offset(f.word(operand, Operand.ADDRESS, "ptr"), "i8", f.get(offset))
        inner = f.offset(tile, "i8", f.binary("mul", f.get(moved), spacing))
        ends = (outer, f.word(strides, last)), (inner, spacing)
        target = [f.select(is_output, a, b) for a, b in zip(*ends, strict=True)]
        source = [f.select(is_output, b, a) for a, b in zip(*ends, strict=True)]
        f.call_void("@copy", *target, *source, run, item_size, is_swapped)
        f.set(moved, f.binary("add", f.get(moved), run))
        f.set(step, run)
    f.do("ret void")
    return f


def _copy() -> FunctionText:
    f = FunctionText("void", "copy", "ptr", "i64", "ptr", "i64", "i64", "i64", "i1")
    target, target_stride, source, source_stride, count, item_size, is_swapped = f.params
    for size in (8, 4, 2, 1):
        with f.when(f.compare("eq", item_size, size)), f.count(0, count) as n:
            item = f.load(f.offset(source, "i8", f.binary("mul", n, source_stride)), f"i{8 * size}")
            if size > 1:
                item = f.select(is_swapped, f.intrinsic("bswap", item), item)
            f.store(f.offset(target, "i8", f.binary("mul", n, target_stride)), item)
    with f.when(f.compare("eq", item_size, 0)):  # the addresses of cores, eight at a time
        whole = f.binary("and", count, -8)
        for lanes, start, stop in ((8, i64(0), whole), (0, whole, count)):
            distances = f.binary("mul", f.iota("i64", lanes), f.spread(source_stride, lanes))
            with f.count(start, stop, max(lanes, 1)) as n:
                first = f.offset(source, "i8", f.binary("mul", n, source_stride))
                f.set_word(target, n, f.offset(first, "i8", distances))
    f.do("ret void")
    return f


def _report() -> FunctionText:
    """Keep a worker's failure if it is the lowest so far, and cancel the elements above it."""
    f = FunctionText("void", "report", "ptr", "ptr")
    context, worker = f.params
    lock, failed = f.offset(context, "i64", Context.LOCK), f.word(worker, Worker.FAILED)
    with f.forever() as locked:
        was_held = f.define("i64", 0, f"atomicrmw xchg {lock}, i64 1 acquire")
        f.jump_if(f.compare("eq", was_held, 0), locked)
    with f.when(f.compare("slt", failed, f.word(context, Context.FAILED))):
        f.set_word(context, Context.FAILED, failed)
        f.set_word(context, Context.FAILURE, f.word(worker, Worker.FAILURE))
        evidence = _part(f, context, Context.EVIDENCE_AT)
        with f.count(0, f.word(context, Context.EVIDENCE_COUNT)) as n:
            f.set_word(evidence, n, f.word(worker, f.binary("add", n, Worker.EVIDENCE)))
        limit = f.offset(context, "i64", Context.LIMIT)
        f.define("i64", 0, f"atomicrmw min {limit}, {failed} monotonic")
    f.do(f"store atomic i64 0, {lock} release, align 8")
    f.do("ret void")
    return f
