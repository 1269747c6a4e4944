"""Constants, and sequences and optionals, which are Python's lists and `None` while tracing."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from loopwise import xp
from loopwise._neural.toolkit import along
from loopwise.onnx._operators.table import implements


@implements("Identity")
def identity(x: Any) -> Any:
    return x


@implements("Constant")
def constant(
    *, value: Any, value_float: Any, value_floats: Any, value_int: Any, value_ints: Any
) -> Any:
    floats = [np.array(x, np.float32) for x in (value_float, value_floats) if x is not None]
    integers = [np.array(x, np.int64) for x in (value_int, value_ints) if x is not None]
    given = [x for x in (value, *floats, *integers) if x is not None]
    if len(given) != 1:
        raise ValueError(f"one value is needed, not {len(given)}")
    return given[0]


@implements("Optional")
def optional(x: Any, *, type: Any) -> Any:
    return x


@implements("OptionalHasElement")
def optional_has_element(x: Any) -> Any:
    return np.bool(x is not None)


@implements("OptionalGetElement")
def optional_get_element(x: Any) -> Any:
    if x is None:
        raise LookupError("the optional is empty")
    return x


@implements("SequenceEmpty")
def sequence_empty(*, dtype: int | None) -> list[Any]:
    return []


@implements("SequenceConstruct")
def sequence_construct(*tensors: Any) -> list[Any]:
    return list(tensors)


@implements("SequenceLength")
def sequence_length(sequence: list[Any]) -> Any:
    return np.int64(len(sequence))


def _place(position: Any, length: int, last: int) -> int:
    """Without a position it is the last that is allowed."""
    number = last if position is None else int(position.item())
    if not -length <= number <= last:
        raise IndexError(f"position {number} is outside a sequence of {length}")
    return number + length if number < 0 else number


@implements("SequenceAt", static="position")
def sequence_at(sequence: list[Any], position: Any) -> Any:
    return sequence[_place(position, len(sequence), len(sequence) - 1)]


@implements("SequenceInsert", static="position")
def sequence_insert(sequence: list[Any], tensor: Any, position: Any) -> list[Any]:
    at = _place(position, len(sequence), len(sequence))
    return [*sequence[:at], tensor, *sequence[at:]]


@implements("SequenceErase", static="position")
def sequence_erase(sequence: list[Any], position: Any) -> list[Any]:
    at = _place(position, len(sequence), len(sequence) - 1)
    return [*sequence[:at], *sequence[at + 1 :]]


@implements("ConcatFromSequence")
def concat_from_sequence(sequence: list[Any], *, axis: int, new_axis: int) -> Any:
    return (xp.stack if new_axis else xp.concat)(sequence, axis=axis)


@implements("SplitToSequence", static="split")
def split_to_sequence(x: Any, split: Any, *, axis: int, keepdims: int) -> list[Any]:
    size = x.shape[axis]
    if split is None:
        return [x[along(axis, slice(n, n + 1) if keepdims else n)] for n in range(size)]
    if split.ndim and split.sum() == size and (split >= 0).all():
        edges = [0, *itertools.accumulate(split.tolist())]
    elif not split.ndim and split > 0:
        edges = [*range(0, size, int(split)), size]
    else:
        raise ValueError(f"a size of {size} cannot be split by {split}")
    return [x[along(axis, slice(*pair))] for pair in itertools.pairwise(edges)]


@implements("SequenceMap")
def sequence_map(
    first: list[Any], *others: Any, body: Callable[..., list[Any]], outputs: int
) -> tuple[list[Any], ...]:
    columns = [x if isinstance(x, list) else [x] * len(first) for x in others]
    results = [body(*items) for items in zip(first, *columns, strict=True)]
    return tuple([each[n] for each in results] for n in range(outputs))
