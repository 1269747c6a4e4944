"""Finds the values of tensors that follow from constants and shapes alone."""

import functools
from collections.abc import Iterable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

import numpy as np

from loopwise._api.decorators import jit
from loopwise._contexts import holding
from loopwise._ir.graph import Constant, Node, Region, Value, Var
from loopwise._ir.ops.structured import Effect
from loopwise._syntax.session import current
from loopwise._trace.builder import untraced
from loopwise._trace.values import from_graph, graph_value
from loopwise._transforms import tidy
from loopwise._transforms.jvp import inline
from loopwise._transforms.reverse.residuals import unchecked
from loopwise.onnx._operators.table import UnsupportedError

_INPUTS: ContextVar[frozenset[Value]] = ContextVar("model_inputs", default=frozenset())


class VaryingError(UnsupportedError):
    """A shape would change from one call or trip to the next."""


def starting_from(inputs: Iterable[Value]) -> AbstractContextManager[None]:
    """Look no further back than these, since a trace may be reused for other arguments."""
    return holding(_INPUTS, frozenset(inputs))


def known(x: Any) -> Any:
    """A tensor as NumPy's array, or `None` if it may depend on data."""
    if isinstance(x, np.ndarray | np.generic):
        return np.asarray(x)
    region = _history(graph_value(x))
    return None if region.params else _evaluated(region)


def required(x: Any, what: str) -> Any:
    """A tensor as NumPy's array. The trace starts again if pinning arguments would give that."""
    if (found := known(x)) is not None:
        return found
    region = _history(graph_value(x))
    pruned = tidy(unchecked(region))  # a loop's count need not depend on all that it carries
    used = set(pruned.uses())
    causes = [old for old, new in zip(region.params, pruned.params, strict=True) if new in used]
    if not causes:
        return _evaluated(Region([], pruned.nodes, pruned.results))
    raise VaryingError(
        f"{what} depends on data, but shapes must be known when compiling",
        "Such a value may follow from shapes, constants and integer inputs that are not traced.",
        _blame=causes,
    )


def _history(value: Value) -> Region:
    """The nodes that lead to a value, with what they start from as parameters."""
    producers, inputs = current().producers, _INPUTS.get()
    params: list[Var] = []
    nodes: list[Node] = []
    seen: set[Var] = set()
    pending: list[Value | Node] = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, Node):
            nodes.append(item)
        elif isinstance(item, Var) and item not in seen:
            node = producers.get(item)
            if node is None or item in inputs or isinstance(node, Effect):
                seen.add(item)
                params.append(item)
            else:
                seen.update(node.outputs)
                pending += [node, *Region([], [node], []).uses()]
    return Region(params, nodes, [value])


def _evaluated(region: Region) -> Any:
    if isinstance(result := region.results[0], Constant):
        return np.asarray(result.value)
    with untraced():
        return np.asarray(jit(functools.partial(_emitted, region), backend="numpy")())


def _emitted(region: Region) -> Any:
    return from_graph(inline(region, [])[0])
