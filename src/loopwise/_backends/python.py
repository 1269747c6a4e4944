"""The `python` backend: calls the function itself on each element, for debugging."""

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from loopwise._backends.interface import Array
from loopwise._errors import LoopwiseError
from loopwise._trace.scalars import is_scalar, kind_of
from loopwise._trees import Structure, flatten

# While set, a compiled function that this one calls is also just Python.
IS_RUNNING: ContextVar[bool] = ContextVar("python_backend", default=False)

FAILED = object()


def run(
    function: Callable[[tuple[int, ...], list[Any]], Any],
    shape: tuple[int, ...],
    inputs: Sequence[Array],
) -> tuple[list[Any], Structure | None, Array]:
    """Stack each leaf of the results. `function(index, scalars)` gives a result, or `FAILED`.

    The structure is `None` if no element succeeded.
    """
    arrays = [np.broadcast_to(array, shape) for array in inputs]
    succeeded = np.zeros(math.prod(shape), np.bool)
    structure, rows = None, []
    token = IS_RUNNING.set(True)
    try:
        for position, index in enumerate(np.ndindex(shape)):
            result = function(index, [array[index] for array in arrays])
            if result is not FAILED:
                succeeded[position] = True
                leaves, own = flatten(result)
                if own != (structure := structure or own):
                    raise LoopwiseError(
                        f"element {index} returns another form than those before it"
                    )
                rows.append(leaves)
    finally:
        IS_RUNNING.reset(token)
    columns = [_stack(column, succeeded, shape) for column in zip(*rows, strict=True)]
    return columns, structure, succeeded.reshape(shape)


def _stack(column: Sequence[Any], succeeded: Array, shape: tuple[int, ...]) -> Any:
    column = [each[()] if isinstance(each, np.ndarray) else each for each in column]
    if all(isinstance(each, str | None) and each == column[0] for each in column):
        return column[0]
    if strange := [each for each in column if not is_scalar(each)]:
        raise LoopwiseError(f"results must be real numbers; one element returned {strange[0]!r}")
    examples = (each if isinstance(each, np.generic) else kind_of(each).type() for each in column)
    dtype = np.result_type(*{type(each): each for each in examples}.values())
    stacked = np.full(succeeded.shape, np.nan if dtype.kind == "f" else 0, dtype)
    with np.errstate(all="ignore"):
        stacked[succeeded] = np.array([dtype.type(each) for each in column], dtype)
    return stacked.reshape(shape)
