"""Tensors that the function makes from constants: torch's own, unless that stands in the way.

While they are, all of torch works on them, and means what it does in plain Python. If one meets a
traced value, is drawn at random or is changed under traced control flow, the trace starts again
with traced arrays in their place.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from loopwise._errors import TraceError


class ConstantTensors:
    def __init__(self, are_allowed: bool) -> None:
        self.are_allowed = are_allowed
        self._is_spoiled = False
        self._random_state: Any = None  # from before the first was made

    @property
    def are_made(self) -> bool:
        return self._random_state is not None

    def note_made(self) -> None:
        if not self.are_made:
            self._random_state = sys.modules["torch"].get_rng_state()

    def among(self, values: Sequence[Any]) -> list[Any]:
        if not self.are_made:
            return []
        return [each for each in values if isinstance(each, sys.modules["torch"].Tensor)]

    def give_up(self) -> TraceError:
        self._is_spoiled = True  # in case the program catches the error
        return TraceError("a tensor that was made from constants has to be traced")

    @contextmanager
    def unchanged(self, tensors: Sequence[Any]) -> Iterator[None]:
        if any(each.is_inference() for each in tensors):  # whose writes are not counted
            raise self.give_up()
        versions = [each._version for each in tensors]
        yield
        if versions != [each._version for each in tensors]:
            raise self.give_up()

    def have_served(self) -> bool:
        """Whether the trace stands. Any draws are taken back."""
        torch = sys.modules.get("torch")
        if torch and self.are_made and not self._random_state.equal(torch.get_rng_state()):
            torch.set_rng_state(self._random_state)
            self._is_spoiled = True
        return not self._is_spoiled
