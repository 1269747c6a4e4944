"""Estimates of a loop program's work, which decide where lanes go and when to poll."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from loopwise._codegen.memory import Access, Add, Allocate, Gufunc, is_independent, trip_count
from loopwise._ir.graph import Node, Region, Value
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Call, Loop
from loopwise._ir.types import DType

_BETWEEN_POLLS = 2**20
_USUAL_TRIPS = 16  # of a loop that decides for itself
_LANES_GAIN = 8  # a guess that no CPU changes, so that the order of a sum is the same on all
_MOST_SCRATCH_FOR_LANES = 2**25  # bytes, for all together
_VECTORS_IN_FLIGHT = 2  # hides the latency of one vector's chain of operations behind another's
_MOST_LANES = 64
_COSTLIEST_INSTRUCTION = 20


class Vectors(NamedTuple):
    """What a CPU has."""

    bits: int
    registers: int
    can_permute: bool = False  # the lanes of a register, in an order that is only known at run time
    divider_bits: int = 256

    @property
    def has_masks(self) -> bool:
        return self.bits == 512


def widest(body: Region, operands: list[DType]) -> int:
    """The bytes of the widest float, or failing that of the widest operand.

    A term that is only widened to be added to a total does not count.
    """
    nodes = list(body.walk())
    adds = {x for x in nodes if isinstance(x, Add) and x.inputs[0] in body.params}
    terms = {value for node in adds for value in node.values}
    nodes = [x for x in nodes if x not in adds and not (_is_cast(x) and x.outputs[0] in terms)]
    dtypes = [output.type.dtype for node in nodes for output in node.outputs]
    dtypes += [*operands, *(node.dtype for node in nodes if isinstance(node, Access))]
    floats = [dtype for dtype in dtypes if dtype.kind == "f"]
    return max((dtype.itemsize for dtype in floats or dtypes), default=8)


def _is_cast(node: Node) -> bool:
    return isinstance(node, Apply) and node.primitive is op.cast


def lane_count(
    body: Region, operands: list[DType], vectors: Vectors, in_flight: int | None = None
) -> int:
    """Enough to fill some vectors of the widest values."""
    nodes = list(body.walk())
    if in_flight is None:
        loops = [node.body for node in usual_nodes(body) if isinstance(node, Loop)]
        carried = max((len(set(body.params[1:]) & set(body.uses())) for body in loops), default=0)
        # Spilling a loop's state, as that of a derivative can, costs more than latency does.
        in_flight = _VECTORS_IN_FLIGHT if _VECTORS_IN_FLIGHT * carried < vectors.registers else 1
    affordable = max(_MOST_SCRATCH_FOR_LANES >> _scratch(nodes).bit_length(), _LANES_GAIN)
    return min(in_flight * vectors.bits // (8 * widest(body, operands)), _MOST_LANES, affordable)


def is_rare(arm: Region) -> bool:
    return arm.is_unlikely or any(isinstance(node, Call) and node.rare for node in arm.nodes)


def usual_nodes(region: Region) -> Iterator[Node]:
    """At any depth, but for those in rare arms."""
    for node in region.nodes:
        yield node
        for inner in node.regions:
            yield from () if is_rare(inner) else usual_nodes(inner)


def is_brief(node: Loop) -> bool:
    """Whether a loop is sure to end so soon that it need not poll."""
    trips = trip_count(node)
    return trips is not None and trips * (fuel(node.body.nodes) + 1) <= _BETWEEN_POLLS


def fuel(nodes: Iterable[Node]) -> int:
    """The work up to the next poll, in `Primitive.cost`."""
    total = 0
    for node in nodes:
        inner = sum(fuel(region.nodes) for region in node.regions)
        if isinstance(node, Loop) and (trips := trip_count(node)) is not None:
            whole = trips * (inner + 1)
            inner = whole if whole <= _BETWEEN_POLLS else inner
        total += _own_cost(node) + inner
    return total


def node_size(node: Node) -> int:
    """Roughly, the instructions that it becomes."""
    is_elementary = isinstance(node, Apply) and node.primitive.cost > _COSTLIEST_INSTRUCTION
    return _own_cost(node) if is_elementary else 1


def _own_cost(node: Node) -> int:
    match node:
        case Apply():
            return node.primitive.cost
        case Access():
            return len(node.offsets)
        case Gufunc():
            return node.cost
    return 2


class Work(NamedTuple):
    serial: int
    independent: int  # in loops that could have lanes of their own

    @property
    def total(self) -> int:
        return self.serial + self.independent


def work(nodes: Iterable[Node], usual_trips: int = _USUAL_TRIPS) -> Work:
    serial = independent = 0
    for node in nodes:
        serial += _own_cost(node)
        for region in node.regions:
            trips, inner = _trips(node, usual_trips), work(region.nodes, usual_trips)
            if is_independent(node) and trips >= _LANES_GAIN:
                apart = _accesses_apart(region, region.params[0], usual_trips)
                inner = Work(apart, sum(inner) - apart)
            serial += trips * inner.serial
            independent += trips * inner.independent
    return Work(serial, independent)


def _accesses_apart(region: Region, step: Value, usual_trips: int) -> int:
    """Those that lanes would make one by one, since their entries are not neighbours."""
    count = 0
    for node in region.nodes:
        if isinstance(node, Access):
            stride = sum(by for index, by in node.terms if index is step)
            count += len(node.offsets) * (stride not in (0, node.dtype.itemsize))
        inner = (_accesses_apart(each, step, usual_trips) for each in node.regions)
        count += _trips(node, usual_trips) * sum(inner)
    return count


def _trips(node: Node, usual: int) -> int:
    trips = trip_count(node) if isinstance(node, Loop) else 1
    return usual if trips is None else trips


def _scratch(nodes: Iterable[Node]) -> int:
    return sum(node.size for node in nodes if isinstance(node, Allocate))


def wants_lanes_inside(body: Region) -> bool:
    """Whether elements had better run one at a time, and their own loops have the lanes."""
    nodes = list(body.walk())
    if any(isinstance(node, Gufunc) for node in nodes):
        return True
    if _scratch(nodes) * _LANES_GAIN > _MOST_SCRATCH_FOR_LANES:
        return True
    estimate = work(body.nodes)
    return estimate.independent > _LANES_GAIN * estimate.serial
