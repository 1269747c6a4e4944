"""Checks that a graph is well formed. The tests run it after every pass."""

from collections.abc import Sequence

from loopwise._ir.graph import Node, Region, Value, Var, types_of
from loopwise._ir.ops.structured import Call, Check, Map
from loopwise._ir.types import BATCH, STORED, require

after_every_pass = False


def verified(program: Region) -> Region:
    """Return a pass's result, first verifying it if `after_every_pass` is set."""
    if after_every_pass:
        verify(program)
    return program


def verify(program: Region) -> None:
    """Raise `GraphError` unless every value is defined once, before use, with the right type."""
    # A part of a program may be inside a call that catches; a whole one is a map.
    is_whole = any(isinstance(node, Map) and node.size is BATCH for node in program.nodes)
    _verify_region(program, set(), caught=not is_whole)


def _verify_region(region: Region, enclosing: set[Var], *, caught: bool) -> None:
    visible = set(enclosing)
    _define(region.params, visible)
    for node in region.nodes:
        _use(node.inputs, visible)
        require(types_of(node.outputs) == node.output_types(), "an output has the wrong type")
        if isinstance(node, Check):
            require(caught or not node.recoverable, "nothing catches a recoverable check")
        catches = isinstance(node, Call) and node.catches
        for inner in node.regions:
            _verify_region(inner, set() if _is_closed(node) else visible, caught=caught or catches)
        _define(node.outputs, visible)
    _use(region.results, visible)


def _is_closed(node: Node) -> bool:
    return isinstance(node, Map) or (isinstance(node, Call) and not node.catches)


def _define(variables: Sequence[Var], visible: set[Var]) -> None:
    for var in variables:
        require(var not in visible, "a value is defined twice")
        require(var.type.dtype in STORED, "a value has an unknown dtype")
        require(BATCH not in var.type.shape[1:], "batch dimensions must come first")
        visible.add(var)


def _use(values: Sequence[Value], visible: set[Var]) -> None:
    for value in values:
        require(not isinstance(value, Var) or value in visible, "a value is used out of scope")
