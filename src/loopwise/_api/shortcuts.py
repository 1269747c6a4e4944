"""The plans of one function, and the choice of when to make another."""

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from loopwise._api.parameters import Arguments
from loopwise._api.tracing import Trace
from loopwise._environment import current_environment

if TYPE_CHECKING:
    from loopwise._backends.native.plans import Entry, Plan

_MOST_PLANS = 16
_LONGEST_WAIT = 64  # calls, so that those which no plan ever serves do not pay for making them
# The entry takes as long to compile as some hundreds of calls do, and no first call should wait.
_calls_before_any = 100


def _decline(*call: object) -> Any:
    return NotImplemented


class Shortcuts:
    def __init__(self) -> None:
        self.enter: Entry = _decline  # takes the fields of a `planning.Call`
        self._plans: list[Plan] = []
        self._wait = self._interval = 1

    def clear(self) -> None:
        self._plans.clear()

    def note(
        self,
        function: Any,
        call: tuple[Any, ...],
        arguments: Arguments,
        trace: Trace,
        inputs: Sequence[Any],
    ) -> None:
        """Learn from a call that went the long way."""
        global _calls_before_any
        self._wait -= 1
        if (
            self._wait >= 0
            or trace.kernel.options.backend not in (None, "native")
            or any(type(each) is not np.ndarray for each in inputs)
            or trace.reads.is_volatile
            or current_environment().debug
        ):
            return
        if _calls_before_any > 0:
            _calls_before_any -= 1
            return
        self._wait = self._interval
        self._interval = min(2 * self._interval, _LONGEST_WAIT)

        from loopwise._api import planning
        from loopwise._backends.native import plans, replay

        if self.enter is _decline:
            self.enter = plans.entry_for(self._plans) or _decline
        if self.enter is not _decline:
            with contextlib.suppress(replay.UnplannableError, MemoryError):
                plan = planning.plan(function, planning.Call(*call), arguments, trace, inputs)
                self._plans[:] = [plan, *self._plans][:_MOST_PLANS]
