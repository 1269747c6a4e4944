"""Runs a model on other rows than it was saved with."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loopwise._api.maps import over_batch
from loopwise._ir.graph import Var
from loopwise._ir.types import Shape
from loopwise._syntax.session import current
from loopwise._trace.builder import Block
from loopwise._trace.values import from_graph, graph_value, reshaped, shape_of
from loopwise._trees import map_leaves
from loopwise.onnx._load.inputs import Input
from loopwise.onnx._load.interpreter import MismatchError
from loopwise.onnx._load.rows import EntangledError, on_one_row
from loopwise.onnx._operators.constants import VaryingError


def on_any_rows(
    run: Callable[..., list[Any]], inputs: Sequence[Input], values: Sequence[Any]
) -> list[Any]:
    """An argument that lacks its declared shape has a batch in place of the first dimension."""
    given = {n: x for n, x in enumerate(values) if x is not None and inputs[n].shape is not None}
    batched = [n for n, x in given.items() if not inputs[n].fits(shape_of(x))]
    if not batched:
        return run(*values)
    firsts = [_first(inputs[n]) for n in batched if _first(inputs[n]) != (1,)]
    if alike := [n for n in given if n not in batched and _first(inputs[n]) in firsts]:
        # These may be tables, or a batch of the saved size. The program tells, not their values.
        unknown = [_unknown(x) if n in alike else x for n, x in enumerate(values)]
        if not _runs(run, inputs, unknown, batched) and _runs(run, inputs, values, batched + alike):
            batched += alike
    return _on_batch(run, inputs, values, batched)


def _unknown(x: Any) -> Any:
    return from_graph(Var(graph_value(x).type))


def _runs(*arguments: Any) -> bool:
    """Whether `_on_batch` does, in a trial that is left out of the program."""
    try:
        with current().inside(Block()):
            _on_batch(*arguments)
    except (MismatchError, VaryingError) as error:
        if current().choices_behind(error._blame):
            raise
        return False
    return True


def _first(input: Input) -> tuple[int | None, ...]:
    return (input.shape or ())[:1]


def _on_batch(
    run: Callable[..., list[Any]],
    inputs: Sequence[Input],
    values: Sequence[Any],
    batched: Sequence[int],
) -> list[Any]:
    batches: dict[int, Shape] = {}
    sizes, facts = {}, {}
    for n in batched:
        input, shape = inputs[n], shape_of(values[n])
        facts[n] = f"{input}, but is given one of {shape}"
        saved = input.shape or ()
        batches[n] = shape[: max(len(shape) - len(saved) + 1, 0)]
        if not saved or not input.fits((saved[0] or 1, *shape[len(batches[n]) :])):
            raise MismatchError(facts[n], "Only the first dimension may differ.")
        if saved[0] != 1:  # else each row is a call of its own, whatever the others have
            sizes[n] = saved[0]
    try:
        np.broadcast_shapes(*batches.values())
        count = math.prod(np.broadcast_shapes(*(batches[n] for n in sizes)))
        (rows,) = {size for size in sizes.values() if size} or {max(count, 1)}
    except ValueError:
        raise MismatchError("; ".join(facts.values()), "These do not make one batch.") from None

    def element(*cores: Any) -> Any:
        given = dict(enumerate(values))
        given |= {n: reshaped(x, (1, *shape_of(x))) for n, x in zip(batched, cores, strict=True)}

        def on_rows(*arrays: Any) -> list[Any]:
            return run(*(given | dict(zip(sizes, arrays, strict=True))).values())

        arrays = [given[n] for n in sizes]
        outputs = on_rows(*arrays) if rows == 1 else on_one_row(on_rows, arrays, rows)
        return map_leaves(_without_leading_one, outputs)

    try:
        return list(
            over_batch("the model", element, [values[n] for n in batched], [*batches.values()])
        )
    except EntangledError as error:
        n, size = next(iter(sizes.items()))
        raise MismatchError(
            f"{facts[n]}, and its rows may not be independent: {error}",
            "Save the model with a batch of one, or with a dynamic size."
            if size
            else "Give the batch as one dimension.",
            _blame=error._blame,
        ) from None


def _without_leading_one(x: Any) -> Any:
    return reshaped(x, shape_of(x)[1:]) if shape_of(x)[:1] == (1,) else x
