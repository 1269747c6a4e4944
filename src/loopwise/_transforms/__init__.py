"""Functions from graph to graph."""

from loopwise._ir.graph import Region
from loopwise._ir.ops.structured import Map
from loopwise._transforms.counters import impossible_overflows
from loopwise._transforms.prune import prune
from loopwise._transforms.ranges import settled_conditions
from loopwise._transforms.simplify import simplify
from loopwise._transforms.totals import with_totals


def tidy(region: Region) -> Region:
    """Shrink a closed region that may yet be differentiated."""
    return prune(simplify(region, differentiable=True))


def optimise(program: Region) -> Region:
    """What every backend wants done to a freshly traced program."""
    program = simplify(program)
    if known := impossible_overflows(program) | settled_conditions(program):
        program = simplify(program, known=known)
    program = prune(program)
    has_sums = any(isinstance(node, Map) and node.summed for node in program.walk())
    return prune(with_totals(program)) if has_sums else program
