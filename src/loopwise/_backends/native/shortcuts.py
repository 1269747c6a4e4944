"""The plans of one function or kernel, and the choice of when to make another.

Whatever makes plans is imported only when one is wanted, which a first call never waits for.
"""

import contextlib
from collections.abc import Callable
from typing import Any

from loopwise._environment import current_environment
from loopwise._locks import COMPILING

Plan = tuple[bytes, list[object]]
Entry = Callable[..., Any]

_MOST_PLANS = 16
_LONGEST_WAIT = 64  # calls, so that those which no plan ever serves do not pay for making them
# The entry takes as long to compile as some hundreds of calls do.
_calls_before_any = 200


class UnplannableError(Exception):
    """A call that is left to Python."""


def stop_waiting() -> None:
    """For a process that has done so much work that one more compile hardly shows."""
    global _calls_before_any
    _calls_before_any = 0


def _decline(*arguments: object) -> Any:
    return NotImplemented


class Shortcuts:
    def __init__(self) -> None:
        self.enter: Entry = _decline
        self._plans: list[Plan] = []
        self._wait = self._interval = 1

    def clear(self) -> None:
        self._plans.clear()

    def learn(self, make: Callable[[], Plan]) -> None:
        """From a call that went the long way, now and then."""
        global _calls_before_any
        self._wait -= 1
        if self._wait >= 0 or current_environment().debug:
            return
        if _calls_before_any > 0:
            _calls_before_any -= 1
            return
        self._wait = self._interval
        self._interval = min(2 * self._interval, _LONGEST_WAIT)
        # The first plan imports what makes it, and no fork may split an import.
        lock = COMPILING if self.enter is _decline else contextlib.nullcontext()
        with lock, contextlib.suppress(UnplannableError, MemoryError):
            if self.enter is _decline:
                from loopwise._backends.native.plans import entry_for

                self.enter = entry_for(self._plans) or _decline
            if self.enter is not _decline:
                self._plans[:] = [make(), *self._plans][:_MOST_PLANS]
