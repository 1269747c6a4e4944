"""The loop program: a map's body with only the primitives that CPUs have instructions for."""

from loopwise._ir.graph import Region
from loopwise._math import composition
from loopwise._transforms.prune import prune
from loopwise._transforms.simplify import simplify
from loopwise._transforms.sink import sink


def lower(body: Region) -> Region:
    return prune(simplify(sink(body), expand=composition))
