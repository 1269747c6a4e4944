"""Runs a model on other rows than it was saved with."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loopwise._api.maps import over_batch
from loopwise._ir.types import Shape
from loopwise._trace import shaping
from loopwise._trace.values import from_graph, graph_value, shape_of
from loopwise._trees import map_leaves
from loopwise.onnx._load.inputs import Input
from loopwise.onnx._load.interpreter import MismatchError
from loopwise.onnx._load.rows import EntangledError, on_one_row


def on_any_rows(
    run: Callable[..., list[Any]], inputs: Sequence[Input], values: Sequence[Any]
) -> list[Any]:
    """An argument that lacks its declared shape has a batch in place of the first dimension."""
    batches: dict[int, Shape] = {}
    sizes, facts = set(), []
    for n, (input, x) in enumerate(zip(inputs, values, strict=True)):
        if x is None or input.fits(shape := shape_of(x)):
            continue
        facts.append(f"{input}, but is given one of {shape}")
        saved = input.shape or ()
        batches[n] = shape[: max(len(shape) - len(saved) + 1, 0)]
        if not saved or not input.fits((saved[0] or 1, *shape[len(batches[n]) :])):
            raise MismatchError(facts[-1], "Only the first dimension may differ.")
        sizes.add(saved[0])
    if not batches:
        return run(*values)
    try:
        batch = np.broadcast_shapes(*batches.values())
        (rows,) = {size for size in sizes if size} or {max(math.prod(batch), 1)}
    except ValueError:
        raise MismatchError("; ".join(facts), "These do not make one batch.") from None

    def on_rows(*arrays: Any) -> list[Any]:
        given = dict(enumerate(values)) | dict(zip(batches, arrays, strict=True))
        return run(*given.values())

    def element(*cores: Any) -> Any:
        arrays = [_reshaped(x, (1, *shape_of(x))) for x in cores]
        outputs = on_rows(*arrays) if rows == 1 else on_one_row(on_rows, arrays, rows)
        return map_leaves(_without_leading_one, outputs)

    try:
        return list(
            over_batch("the model", element, [values[n] for n in batches], [*batches.values()])
        )
    except EntangledError as error:
        raise MismatchError(
            f"{facts[0]}, and its rows may not be independent: {error}",
            "Save the model with a batch of one, or with a dynamic size.",
            _blame=error._blame,
        ) from None


def _reshaped(x: Any, shape: Shape) -> Any:
    return from_graph(shaping.reshape(graph_value(x), shape))


def _without_leading_one(x: Any) -> Any:
    return _reshaped(x, shape_of(x)[1:]) if shape_of(x)[:1] == (1,) else x
