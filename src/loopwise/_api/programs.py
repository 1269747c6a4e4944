"""The traces of one function, and the choice of one for a call."""

from collections.abc import Hashable
from typing import Any

from loopwise import _hosts as hosts
from loopwise._api import tracing
from loopwise._api.parameters import Arguments
from loopwise._api.tracing import Request, Trace
from loopwise._backends.native import target
from loopwise._backends.native.shortcuts import Shortcuts
from loopwise._environment import current_environment
from loopwise._locks import COMPILING
from loopwise._syntax.outside import History

_MOST_KEYS = 256
_MOST_FOR_A_KEY = 32


class Programs:
    def __init__(self) -> None:
        self._known: dict[Hashable, tuple[Trace, ...]] = {}
        # What one function that is passed in has read says nothing about another.
        self._histories: dict[Hashable, History] = {}
        self.shortcuts = Shortcuts()

    def find(
        self, function: Any, name: str, arguments: Arguments, request: Request
    ) -> tuple[Trace, list[Any]]:
        """A trace that holds for this call, and the inputs of its kernel."""
        environment = current_environment()
        setting = request.options.key(), request[1:], environment._registry_key(), target.current()
        key, roots = (arguments.key, setting), [*arguments.roots, function]
        if not (found := self._replay(key, roots)):
            with COMPILING:
                # Another thread may have got here first.
                if not (found := self._replay(key, roots)):
                    environment._log("trace %s", name)
                    history = self._histories.setdefault(
                        arguments.functions, History(hosts.describe)
                    )
                    found = tracing.trace(function, name, arguments, request, history)
                    self._keep(key, found[0])
        return found[0], [*arguments.arrays, *found[1]]

    def _keep(self, key: Hashable, trace: Trace) -> None:
        """A volatile one is never reused, but keeping it keeps its machine code loaded."""
        self.shortcuts.clear()  # the latest trace that holds is the one to use
        self._known[key] = (trace, *self._known.get(key, ()))[:_MOST_FOR_A_KEY]
        for kept in (self._known, self._histories):
            if len(kept) > _MOST_KEYS:
                del kept[next(iter(kept))]

    def _replay(self, key: Hashable, roots: list[Any]) -> tuple[Trace, list[Any]] | None:
        for trace in self._known.get(key, ()):
            if not trace.reads.is_volatile and (hidden := trace.reads.replay(roots)) is not None:
                return trace, hidden
        return None
