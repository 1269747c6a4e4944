"""Measures how much of the work in divergent loops and arms is done for lanes that need it.

The lanes of the first register stand for them all, so a trip pays one instruction.
"""

from collections.abc import Mapping

from loopwise._codegen.abi import Worker
from loopwise._codegen.llvm_text import Register, i64, splat_constant
from loopwise._codegen.masks import VectorText
from loopwise._ir.graph import Node, Region


class Meter:
    """Adds to a worker's `USEFUL` and `SPENT`."""

    def __init__(self, f: VectorText, prices: Mapping[Node | Region, int]) -> None:
        self.f, self.prices = f, prices
        self.useful, self.spent = f.slot(i64(0)), f.slot(i64(0))

    def start(self, part: Node | Region, lanes: int) -> "Tally | None":
        return Tally(self, self.prices[part], lanes) if part in self.prices else None

    def report(self, worker: Register) -> None:
        f = self.f
        for word, slot in (Worker.USEFUL, self.useful), (Worker.SPENT, self.spent):
            f.set_word(worker, word, f.binary("add", f.word(worker, word), f.get(slot)))


class Tally:
    """For one run of a loop or an arm."""

    def __init__(self, meter: Meter, price: int, lanes: int) -> None:
        self.meter, self.price, self.lanes, f = meter, price, lanes, meter.f
        width = max(f.width, 32)  # a count that wraps can only mislead the choice
        self.trips = f.slot(splat_constant(f"i{width}", 0, min(lanes, f.per_register)))

    def count(self, mask: Register) -> None:
        f = self.meter.f
        sample = f.widened(f.part(mask, range(self.trips.lanes)))
        if sample.element != self.trips.element:
            sample = f.convert("sext", sample, self.trips.element)
        f.set(self.trips, f.binary("sub", f.get(self.trips), sample))

    def close(self, trips: Register) -> None:
        f, meter = self.meter.f, self.meter
        total = f.call(self.trips.element, "@llvm.vector.reduce.add", f.get(self.trips))
        total = total if total.element == "i64" else f.convert("zext", total, "i64")
        for slot, count, lanes in (
            (meter.useful, total, self.lanes // self.trips.lanes),
            (meter.spent, trips, self.lanes),
        ):
            f.set(slot, f.binary("add", f.get(slot), f.binary("mul", count, self.price * lanes)))
