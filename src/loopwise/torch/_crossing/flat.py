"""A function of trees as a function of a list of arrays, and the arrays' way across."""

import dis
import functools
from collections.abc import Callable, Iterator, Sequence
from types import CellType, FunctionType
from typing import Any

import jax
import numpy as np
import torch
from torch.utils import _pytree as torch_trees

from loopwise._backends.interface import Array
from loopwise._errors import TraceError
from loopwise._hosts.torch.tensors import Tensor, describe
from loopwise._syntax.source import nested_codes
from loopwise._trace.scalars import Traced
from loopwise._trace.storage import TracedArray
from loopwise._trees import split
from loopwise.torch._copies import numpy_from

Flat = Callable[..., Sequence[Any]]
Build = Callable[[Sequence[Any]], Any]
_Part = Callable[[Iterator[Any]], Any]


def take(tree: Any, kinds: Any) -> tuple[list[Any], Build]:
    """The leaves of these kinds, and what makes the tree again with others in their places."""
    taken: list[Any] = []

    def visit(node: Any) -> _Part:
        if isinstance(node, kinds):
            taken.append(node)
            return next
        if isinstance(node, Traced | TracedArray):
            raise TraceError(
                "call_jax and call_torch cannot take traced values",
                "Call them outside compiled code.",
            )
        if (level := _split(node)) is None:
            kept = node.copy() if isinstance(node, np.ndarray) else node
            return lambda _: kept
        build, parts = level[0], list(map(visit, level[1]))
        return lambda leaves: build([part(leaves) for part in parts])

    whole = visit(tree)
    return taken, lambda leaves: whole(iter(leaves))


def _split(node: Any) -> tuple[Build, Sequence[Any]] | None:
    """One level of a tree, of any class that torch, loopwise or JAX knows."""
    if type(node) in torch_trees.SUPPORTED_NODES:
        rules = torch_trees.SUPPORTED_NODES[type(node)]
        children, context = rules.flatten_fn(node)
        return lambda children: rules.unflatten_fn(children, context), children
    if parts := split(node):
        return parts[0].build, parts[1]
    if jax.tree_util.all_leaves([node]):
        return None
    children, level = jax.tree.flatten(node, lambda each: each is not node)
    return level.unflatten, children


class Flattened:
    """`results` is known once the function has run."""

    results: Build

    def __init__(self, function: Callable[..., Any], arguments: Build, kinds: Any) -> None:
        self.name = getattr(function, "__name__", type(function).__name__)
        self._function, self._arguments, self._kinds = _as_of_now(function), arguments, kinds

    def __call__(self, *arrays: Any) -> list[Any]:
        args, kwargs = self._arguments(arrays)
        outputs, self.results = take(self._function(*args, **kwargs), self._kinds)
        return outputs


def _as_of_now(function: Any) -> Any:
    """A lambda in a loop runs again after the loop's variables have moved on, so it gets copies."""
    if isinstance(function, functools.partial):
        return functools.partial(_as_of_now(function.func), *function.args, **function.keywords)
    if not isinstance(function, FunctionType) or _assigns_outside(function.__code__):
        return function
    try:
        cells = tuple(CellType(cell.cell_contents) for cell in function.__closure__ or ())
    except ValueError:  # a variable that has no value yet
        return function
    namespace = dict(function.__globals__)
    copy = FunctionType(function.__code__, namespace, None, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


@functools.lru_cache(maxsize=256)
def _assigns_outside(code: Any) -> bool:
    return any(
        step.opname == "STORE_GLOBAL"
        or (step.opname == "STORE_DEREF" and step.argval in code.co_freevars)
        for each in nested_codes(code)
        for step in dis.get_instructions(each)
    )


def replaced(items: Sequence[Any], positions: Sequence[int], others: Sequence[Any]) -> list[Any]:
    new = dict(zip(positions, others, strict=True))
    return [new.get(position, item) for position, item in enumerate(items)]


def restricted(
    function: Flat, primals: Sequence[Any], inputs: Sequence[int], outputs: Sequence[int]
) -> Flat:
    """As a function of some of its inputs, with some of its outputs."""

    def part(*arrays: Any) -> tuple[Any, ...]:
        results = function(*replaced(primals, inputs, arrays))
        return tuple(results[n] for n in outputs)

    return part


def dtype_of(tensor: Tensor) -> Any:
    """Raises `TypeError` for a tensor that cannot cross."""
    return (
        np.dtype(jax.numpy.bfloat16) if tensor.dtype is torch.bfloat16 else describe(tensor).dtype
    )


def values_of(tensor: Tensor, dtype: Any) -> Array:
    """A copy with this dtype, which is narrower than the tensor's only for integers."""
    values = numpy_from(tensor)
    narrowed: Array = values.astype(dtype, copy=False)
    if values.dtype.kind in "iu" and values.dtype != dtype and (narrowed != values).any():
        raise OverflowError(
            f"a tensor holds an integer that does not fit in {dtype}; turn on jax_enable_x64"
        )
    return narrowed
