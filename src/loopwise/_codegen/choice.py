"""Chooses a body for each tile, from the occupancy that masked bodies measure as they run.

Each worker starts every call afresh, with a sample. While samples show that compacting pays, it
compacts ever more tiles between them.
"""

from loopwise._codegen.abi import FOREVER, Bodies, Context, Worker
from loopwise._codegen.llvm_text import FunctionText, Register, i64

_SAMPLE = 64  # elements, which is a whole number of any body's vectors
_MOST_CREDIT = 32
_SLACK = 2  # compacted vectors have idle lanes too: one in two to this power


def choice_function() -> FunctionText:
    """`run_tile(context, tiles, first, count, worker)` returns how many elements it finished."""
    return _Choice().f


class _Choice:
    def __init__(self) -> None:
        self.f = f = FunctionText("i64", "run_tile", "ptr", "ptr", "i64", "i64", "ptr")
        context, _, _, count, self.worker = f.params
        self.bodies = bodies = f.word(context, Context.BODIES, "ptr")
        self.done, fuel = f.slot(i64(0)), self._own(Worker.FUEL)
        masked = f.word(bodies, Bodies.MASKED)
        # Another thread may be adding these.
        interleaved, compacted = (
            f.define("i64", 0, f"load atomic i64, {f.offset(bodies, 'i64', n)} acquire, align 8")
            for n in (Bodies.INTERLEAVED, Bodies.COMPACTED)
        )
        self.has_interleaved = f.compare("ne", interleaved, 0)
        widest = f.select(self.has_interleaved, interleaved, masked)
        # A tile only has room for whole vectors of the masked body's lanes.
        lanes = f.word(bodies, Bodies.LANES)
        rounded = f.binary("and", count, f.binary("sub", i64(0), lanes))
        whole = f.select(f.compare("eq", lanes, f.word(context, Context.LANES)), count, rounded)

        has_not_given_up = f.compare("sge", self._own(Worker.STREAK), 0)
        may_compact = f.binary("and", f.compare("ne", compacted, 0), has_not_given_up)
        self.overhead = f.word(bodies, Bodies.OVERHEAD)
        with f.when(f.binary("and", may_compact, f.compare("slt", self.overhead, 0))):
            f.set_word(self.worker, Worker.CREDIT, 1)
        with f.when(f.compare("sle", self._own(Worker.CREDIT), 0)):
            self._measure(widest, whole, may_compact)
        with f.when(f.compare("sgt", self._own(Worker.CREDIT), 0)):
            self._compact(compacted, whole)
        self._run(widest, whole)
        self._run(masked, count)

        with f.when(f.compare("ult", f.shared_word(bodies, Bodies.PATIENCE), FOREVER // 2)):
            burnt = f.binary("sub", fuel, self._own(Worker.FUEL))
            patience = f.offset(bodies, "i64", Bodies.PATIENCE)
            f.define("i64", 0, f"atomicrmw sub {patience}, {burnt} monotonic")
        f.do(f"ret {f.get(self.done)}")

    def _own(self, word: Worker) -> Register:
        return self.f.word(self.worker, word)

    def _run(self, body: Register, end: Register) -> None:
        """Go on to `end`, unless an element has failed or the fuel is gone."""
        f, done = self.f, self.f.get(self.done)
        context, tiles, first, _, worker = f.params
        has_not_failed = f.compare("eq", self._own(Worker.FAILED), FOREVER)
        may_run = f.binary("and", has_not_failed, f.compare("sge", self._own(Worker.FUEL), 0))
        with f.when(f.binary("and", may_run, f.compare("slt", done, end))):
            callee = f.convert("inttoptr", body, "ptr").name
            f.set(self.done, f.call("i64", callee, context, tiles, first, done, end, worker))

    def _measure(self, body: Register, end: Register, may_compact: Register) -> None:
        """On the whole tile if the last one was best left masked, and otherwise on a sample."""
        f, worker, streak = self.f, self.worker, self._own(Worker.STREAK)
        is_first = f.compare("eq", self._own(Worker.SPENT), 0)
        samples = f.binary(
            "and", may_compact, f.binary("or", is_first, f.compare("sgt", streak, 0))
        )
        f.set_word(worker, Worker.USEFUL, 0)
        f.set_word(worker, Worker.SPENT, 0)
        self._run(body, f.select(samples, f.intrinsic("smin", end, i64(_SAMPLE)), end))

        useful, spent = self._own(Worker.USEFUL), self._own(Worker.SPENT)
        price = f.binary("add", useful, f.binary("lshr", useful, _SLACK))
        price = f.binary("add", price, f.binary("mul", self.overhead, f.get(self.done)))
        pays = f.binary("and", may_compact, f.compare("slt", price, spent))
        longer = f.binary("add", f.binary("shl", streak, 1), 1)
        longer = f.intrinsic("smin", longer, i64(_MOST_CREDIT))
        for word in (Worker.STREAK, Worker.CREDIT):
            f.set_word(worker, word, f.select(pays, longer, f.intrinsic("smin", streak, i64(0))))

        other = f.select(self.has_interleaved, i64(Bodies.INTERLEAVED), i64(Bodies.MASKED))
        chosen = f.select(pays, i64(Bodies.COMPACTED), other)
        is_reporter = f.compare("eq", self._own(Worker.HOME), 0)  # so the table stays in caches
        with f.when(f.binary("and", is_reporter, f.compare("ne", spent, 0))):
            for position, value in enumerate((useful, spent, chosen), Bodies.USEFUL):
                address = f.offset(self.bodies, "i64", position)
                f.do(f"store atomic {value}, {address} monotonic, align 8")

    def _compact(self, body: Register, end: Register) -> None:
        f, worker = self.f, self.worker
        f.set_word(worker, Worker.CREDIT, f.binary("sub", self._own(Worker.CREDIT), 1))
        self._run(body, end)
        has_fuel = f.compare("sge", self._own(Worker.FUEL), 0)
        with f.when(f.binary("and", has_fuel, f.compare("slt", f.get(self.done), end))):
            f.set_word(worker, Worker.STREAK, -1)
            f.set_word(worker, Worker.CREDIT, 0)
