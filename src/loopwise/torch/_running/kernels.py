"""Turns a function on graph values into a kernel, and runs that on any backend's arrays."""

import functools
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from loopwise import _hosts as hosts
from loopwise._backends.kernel import Kernel
from loopwise._backends.native import target
from loopwise._ir.graph import Value, Var
from loopwise._ir.types import Type
from loopwise._ir.verifier import verified
from loopwise._locks import COMPILING
from loopwise._options import Options
from loopwise._syntax.session import Session, Unreachable, with_retries
from loopwise._trace.builder import untraced
from loopwise._trace.scalars import Traced
from loopwise._trace.storage import TracedArray
from loopwise._trace.values import from_graph, graph_value, operand
from loopwise._transforms import tidy

Body = Callable[..., Sequence[Value]]


def is_traced(value: object) -> bool:
    return isinstance(value, Traced | TracedArray)


def as_value(array: Any) -> Value:
    """Inside a trace. A concrete array is a constant."""
    return graph_value(operand(array if is_traced(array) else np.asarray(array)))


def type_of(array: Any) -> Type:
    return Type(array.dtype, tuple(array.shape))


def build(
    name: str, types: Sequence[Type], body: Body, options: Options, optional: Collection[int] = ()
) -> Kernel:
    """The body gets `None` for an `optional` parameter once it has needed that one's value."""

    def attempt(session: Session) -> Kernel:
        session.origin = session.origin._replace(filename=f"<{name}>", line=1, function=name)
        params = [Var(type) for type in types]
        session.choices.update({params[n]: n for n in optional})
        try:
            results = body(*(None if n in session.pinned else x for n, x in enumerate(params)))
        except Unreachable:  # a check has been recorded that always fails
            results = []
        region = tidy(verified(session.root.region(params, results)))
        shared, summed = (True,) * len(params), (None,) * len(results)
        return Kernel(name, region, options, target.current(), (), shared, summed, is_whole=True)

    with COMPILING:
        return with_retries(attempt, options, None)


def run(kernel: Kernel, arrays: Sequence[Any], *, in_jax: bool = False) -> Sequence[Any]:
    """The results are NumPy's arrays, unless JAX's are given or asked for."""
    if not in_jax and all(type(array) is np.ndarray for array in arrays):
        return kernel.run(arrays)
    from loopwise._hosts.jax import HOST

    # JAX may read an array later, when the tensor that it shows has changed.
    arrays = [array if hosts.host_of(array) else np.array(array) for array in arrays]
    with sys.modules["jax"].enable_x64(True), untraced():
        return HOST.call(kernel, arrays)


def apply(function: Callable[..., Value], arrays: Sequence[Any], *static: Any) -> Any:
    """`function(*static, *arrays)`, where some array is a traced one, or else one of JAX's."""
    if any(map(is_traced, arrays)) or not any(map(hosts.host_of, arrays)):
        return from_graph(function(*static, *map(as_value, arrays)))
    return run(_kernel(function, static, tuple(map(type_of, arrays))), arrays)[0]


@functools.lru_cache(maxsize=1024)
def _kernel(function: Callable[..., Value], static: Sequence[Any], types: Sequence[Type]) -> Kernel:
    options = Options(backend="jax")
    return build(function.__name__, types, lambda *values: [function(*static, *values)], options)


def trimmed(kernel: Kernel) -> tuple[Kernel, list[int]]:
    """Without the parameters that it does not use, and the positions of the others."""
    used = set(kernel.body.uses())
    positions = [n for n, param in enumerate(kernel.body.params) if param in used]
    body = replace(kernel.body, params=[kernel.body.params[n] for n in positions])
    return replace(kernel, body=body, usually_shared=(True,) * len(positions)), positions
