"""The forms that an array takes while a program runs over chunks. NumPy's stay as they are."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from loopwise._backends.interface import Array
from loopwise._hosts.dask.chunks import Chunks
from loopwise._ir.types import DType, Shape


@dataclass(eq=False)
class Form:
    shape: Shape
    dtype: DType

    @property
    def size(self) -> int:
        return math.prod(self.shape)


Held: TypeAlias = Array | Form


@dataclass(eq=False)
class Lazy(Form):
    """A Dask array. Every use goes through this, so that all see it once it has been computed."""

    array: Any  # NumPy's, if it has been computed and is small


@dataclass(eq=False)
class Loose(Form):
    """A large array with no chunks of its own, which is made in those of whatever it meets."""

    make: Callable[[Chunks], Lazy]
    in_shape: "Callable[[Shape], Loose] | None" = None  # if it can be made in another shape too
    made: dict[Chunks, Lazy] = field(default_factory=dict)


@dataclass(eq=False)
class Reshaped(Form):
    """A reshape would move entries between chunks, so it waits in case another undoes it."""

    source: "Lazy | Loose"
    made: Lazy | None = None


@dataclass(eq=False)
class Rows(Form):
    """An array with some of its large rows replaced, such as a table of a loop's states."""

    base: Held
    rows: Mapping[int, Held]
    made: Lazy | None = None


def current(value: Held) -> Held:
    is_here = isinstance(value, Lazy) and isinstance(value.array, np.ndarray)
    return value.array if is_here else value  # type: ignore[union-attr]


def is_here(value: Held) -> bool:
    return isinstance(current(value), np.ndarray)


def is_whole(value: Held) -> bool:
    """Whether one task can have all of it without anything being joined."""
    return is_here(value) or (isinstance(value, Lazy) and value.array.npartitions == 1)


def is_chunked(value: Held) -> bool:
    return not is_whole(value) and not isinstance(value, Loose)
