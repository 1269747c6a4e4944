"""Chooses a body for each tile, from the occupancy that masked bodies measure as they run.

Each worker starts every call afresh, with a sample. While samples show that compacting pays, it
compacts ever more tiles between them.
"""

from loopwise._codegen.abi import Bodies, Context, Worker
from loopwise._codegen.llvm_text import FunctionText, Register, i64

_SAMPLE = 64  # elements, which is a whole number of any body's vectors
_MOST_CREDIT = 32
_SLACK = 3  # compacted vectors have idle lanes too: one in two to this power


def choice_function() -> FunctionText:
    """`run_tile(context, tiles, first, count, worker)` returns how many elements it finished."""
    f = FunctionText("i64", "run_tile", "ptr", "ptr", "i64", "i64", "ptr")
    context, tiles, first, count, worker = f.params
    bodies, done, fuel = (
        f.word(context, Context.BODIES, "ptr"),
        f.slot(i64(0)),
        f.word(worker, Worker.FUEL),
    )
    overhead = f.word(bodies, Bodies.OVERHEAD)
    # Another thread may be adding these.
    interleaved, compacted = (
        f.define("i64", 0, f"load atomic i64, {f.offset(bodies, 'i64', n)} acquire, align 8")
        for n in (Bodies.INTERLEAVED, Bodies.COMPACTED)
    )
    masked = f.word(bodies, Bodies.MASKED)
    lanes = f.word(bodies, Bodies.LANES)
    is_own_width = f.compare("eq", lanes, f.word(context, Context.LANES))
    whole = f.select(is_own_width, count, f.binary("and", count, f.binary("sub", i64(0), lanes)))

    def run(body: Register, end: Register) -> None:
        has_not_failed = f.compare(
            "sge", f.word(worker, Worker.FAILED), f.binary("add", first, count)
        )
        with f.when(f.binary("and", f.compare("slt", f.get(done), end), has_not_failed)):
            callee = f.convert("inttoptr", body, "ptr").name
            f.set(done, f.call("i64", callee, context, tiles, first, f.get(done), end, worker))

    def publish(word: Bodies, value: Register) -> None:
        address = f.offset(bodies, "i64", word)
        f.do(f"store atomic {value}, {address} monotonic, align 8")

    has_interleaved = f.compare("ne", interleaved, 0)
    may_compact = f.binary(
        "and", f.compare("ne", compacted, 0), f.compare("sge", f.word(worker, Worker.STREAK), 0)
    )
    is_forced = f.binary("and", may_compact, f.compare("slt", overhead, 0))
    f.set_word(worker, Worker.CREDIT, f.select(is_forced, i64(1), f.word(worker, Worker.CREDIT)))
    with f.when(f.compare("sle", f.word(worker, Worker.CREDIT), 0)):
        has_doubts = f.binary(
            "or",
            f.compare("sgt", f.word(worker, Worker.STREAK), 0),
            f.compare("eq", f.word(worker, Worker.SPENT), 0),
        )
        end = f.select(
            f.binary("and", may_compact, has_doubts),
            f.intrinsic("smin", whole, i64(_SAMPLE)),
            whole,
        )
        f.set_word(worker, Worker.USEFUL, 0)
        f.set_word(worker, Worker.SPENT, 0)
        run(f.select(has_interleaved, interleaved, masked), end)
        useful, spent = f.word(worker, Worker.USEFUL), f.word(worker, Worker.SPENT)
        price = f.binary("add", useful, f.binary("lshr", useful, _SLACK))
        price = f.binary("add", price, f.binary("mul", overhead, f.get(done)))
        pays = f.binary("and", may_compact, f.compare("slt", price, spent))
        streak = f.word(worker, Worker.STREAK)
        longer = f.intrinsic(
            "smin", f.binary("add", f.binary("shl", streak, 1), 1), i64(_MOST_CREDIT)
        )
        f.set_word(
            worker,
            Worker.STREAK,
            credit := f.select(pays, longer, f.intrinsic("smin", streak, i64(0))),
        )
        f.set_word(worker, Worker.CREDIT, credit)
        with f.when(
            f.binary(
                "and", f.compare("ne", spent, 0), f.compare("eq", f.word(worker, Worker.HOME), 0)
            )
        ):
            publish(Bodies.USEFUL, useful)
            publish(Bodies.SPENT, spent)
            other = f.select(has_interleaved, i64(Bodies.INTERLEAVED), i64(Bodies.MASKED))
            publish(Bodies.LAST, f.select(pays, i64(Bodies.COMPACTED), other))
    with f.when(f.compare("sgt", credit := f.word(worker, Worker.CREDIT), 0)):
        f.set_word(worker, Worker.CREDIT, f.binary("sub", credit, 1))
        has_fuel = f.compare("sge", f.word(worker, Worker.FUEL), 0)
        with f.when(has_fuel):
            run(compacted, whole)
            with f.when(f.compare("slt", f.get(done), whole), rarely=True):
                f.set_word(worker, Worker.STREAK, -1)
                f.set_word(worker, Worker.CREDIT, 0)
    with f.when(has_interleaved):
        run(interleaved, whole)
    run(masked, count)

    patience = f.offset(bodies, "i64", Bodies.PATIENCE)
    with f.when(f.compare("ult", f.shared_word(bodies, Bodies.PATIENCE), 2**62)):
        burnt = f.binary("sub", fuel, f.word(worker, Worker.FUEL))
        f.define("i64", 0, f"atomicrmw sub {patience}, {burnt} monotonic")
    f.do(f"ret {f.get(done)}")
    return f
