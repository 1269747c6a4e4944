"""Runs a model on more or fewer rows than it was saved with."""

from collections.abc import Callable, Sequence
from typing import Any

from loopwise._api.maps import over_batch
from loopwise._ir.types import Shape
from loopwise._trace import shaping
from loopwise._trace.values import from_graph, graph_value, shape_of
from loopwise._trees import map_leaves
from loopwise.onnx._load.inputs import Input
from loopwise.onnx._load.interpreter import MismatchError

Run = Callable[..., list[Any]]


def on_any_rows(run: Run, inputs: Sequence[Input], values: Sequence[Any]) -> list[Any]:
    """An argument that lacks its declared shape has a batch in place of the first dimension."""
    batches: dict[int, Shape] = {}
    for n, (input, x) in enumerate(zip(inputs, values, strict=True)):
        if x is not None and not input.fits(shape := shape_of(x)):
            batches[n] = shape[: max(len(shape) - len(input.shape or ()) + 1, 0)]
            if not input.shape or not input.fits((input.shape[0] or 1, *shape[len(batches[n]) :])):
                raise MismatchError(f"{input}, but is given one of {shape}")
    if not batches:
        return run(*values)
    raise NotImplementedError
