"""Functions from graph to graph."""

from loopwise._ir.graph import Region
from loopwise._transforms.counters import impossible_overflows
from loopwise._transforms.prune import prune
from loopwise._transforms.simplify import simplify


def tidy(region: Region) -> Region:
    """Shrink a closed region that may yet be differentiated."""
    return prune(simplify(region, differentiable=True))


def optimise(program: Region) -> Region:
    """What every backend wants done to a freshly traced program."""
    program = simplify(program)
    if known := impossible_overflows(program):
        program = simplify(program, known=known)
    return prune(program)
