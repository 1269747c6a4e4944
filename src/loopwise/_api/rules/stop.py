"""`stop_gradient`."""

from typing import Any

from loopwise import _hosts as hosts
from loopwise._api.function import Function
from loopwise._api.regions import is_float
from loopwise._api.results import localised
from loopwise._ir.ops import primitives as op
from loopwise._trace.builder import ACTIVE, emit
from loopwise._trace.values import graph_value, like
from loopwise._trees import map_leaves


def stop_gradient(x: Any) -> Any:
    """Return `x`, a number, an array or a tree of them, as a constant to every derivative."""
    if not ACTIVE.get():
        return map_leaves(
            lambda leaf: _CONSTANT(leaf) if hosts.may_be_differentiated(leaf) else leaf, x
        )

    def stopped(leaf: Any) -> Any:
        if not is_float(leaf):
            return leaf
        return like(leaf, emit(op.stop_gradient, graph_value(leaf)))

    return map_leaves(stopped, localised(x))


_CONSTANT = Function(stop_gradient)
