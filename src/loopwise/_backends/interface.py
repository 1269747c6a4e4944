"""What a backend is given and what it gives back."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]


class Batch(NamedTuple):
    """The arrays of one call to a map. Its batched inputs come before its shared ones."""

    shape: tuple[int, ...]
    inputs: Sequence[Array]  # each broadcasts to `shape` and then its core's
    shared: Sequence[Array]
    outputs: Sequence[Array]  # the same; but a summed result has just its core's, and is not zeroed


class Failed(NamedTuple):
    """The lowest element that failed."""

    position: int  # in C order
    failure: int  # as numbered by `structured.failures`
    evidence: Sequence[Any]


class Executable(Protocol):
    def run(self, batch: Batch, threads: int | None) -> Failed | None: ...

    def describe(self, threads: int | None) -> dict[str, str]:
        """How it runs, for `explain`."""

    def listing(self, form: str) -> str:
        """Its code as "llvm" or "asm"; empty if it has no such form."""
