"""The `python` backend: calls the function itself on each element, for debugging."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

import numpy as np

from loopwise._backends.interface import Array
from loopwise._contexts import holding
from loopwise._errors import LoopwiseError, TraceError
from loopwise._ir.types import STORED, Shape
from loopwise._trace.scalars import is_scalar, kind_of
from loopwise._trees import Structure, flatten

# While set, a compiled function that this one calls is also just Python.
IS_RUNNING: ContextVar[bool] = ContextVar("python_backend", default=False)

FAILED = object()


def suspended() -> AbstractContextManager[None]:
    """Make calls as if from outside any function."""
    return holding(IS_RUNNING, False)


def no_derivatives() -> TraceError:
    return TraceError('backend="python" has no derivatives', "Use any other backend.")


def run(
    function: Callable[[Shape, list[Any]], Any],
    shape: Shape,
    inputs: Sequence[Array],
    cores: Sequence[Shape],
) -> tuple[list[Any], Structure | None, Array]:
    """Stack each leaf of the results. `function(index, cores)` gives a result, or `FAILED`.

    The structure is `None` if no element succeeded.
    """
    arrays = [np.broadcast_to(x, shape + core) for x, core in zip(inputs, cores, strict=True)]
    succeeded = np.zeros(math.prod(shape), np.bool)
    structure, rows = None, []
    with holding(IS_RUNNING, True):
        for position, index in enumerate(np.ndindex(shape)):
            result = function(index, [copied(array[index]) for array in arrays])
            if result is not FAILED:
                succeeded[position] = True
                leaves, own = flatten(result)
                if own != (structure := structure or own):
                    raise LoopwiseError(
                        f"element {index} returns another form than those before it"
                    )
                rows.append([copied(leaf) for leaf in leaves])
    columns = [_stack(column, succeeded, shape) for column in zip(*rows, strict=True)]
    return columns, structure, succeeded.reshape(shape)


def copied(leaf: Any) -> Any:
    """An array that nothing else can see or change. One of no dimensions is a scalar."""
    return np.array(leaf, order="C")[()] if isinstance(leaf, np.ndarray) else leaf


def _is_numeric(leaf: Any) -> bool:
    is_array = isinstance(leaf, np.ndarray) and leaf.dtype.newbyteorder("=") in STORED
    return is_array or is_scalar(leaf)


def _stack(column: Sequence[Any], succeeded: Array, shape: Shape) -> Any:
    if all(isinstance(each, str | None) and each == column[0] for each in column):
        return column[0]
    if strange := [each for each in column if not _is_numeric(each)]:
        raise LoopwiseError(f"results must be real numbers; one element returned {strange[0]!r}")
    core, *others = dict.fromkeys(map(np.shape, column))
    if others:
        raise LoopwiseError(f"one element returns the shape {core}, and another {others[0]}")
    dtype = np.result_type(*{(type(each), each): each for each in map(_type_of, column)}.values())
    stacked = np.full(succeeded.shape + core, np.nan if dtype.kind == "f" else 0, dtype)
    with np.errstate(all="ignore"):
        stacked[succeeded] = np.array([dtype.type(each) for each in column], dtype)
    return stacked.reshape(shape + core)


def _type_of(leaf: Any) -> Any:
    """What promotes as it does."""
    return leaf.dtype if isinstance(leaf, np.ndarray | np.generic) else kind_of(leaf).type()
