"""The one lock under which loopwise traces and compiles."""

import functools
import gc
import os
import sys
import threading
from typing import Any, TypeVar

T = TypeVar("T")

# The interpreter takes several Python frames for each level of nesting in the user's code.
_EXTRA_FRAMES = 4000


class _Compiling:
    """Re-entrant. LLVM's state is not thread-safe, and a fork must not split it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._saved: list[tuple[int, bool, int]] = []
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._lock.acquire,
                after_in_parent=self._lock.release,
                after_in_child=self._lock.release,
            )

    @property
    def is_held(self) -> bool:
        """By this thread."""
        return any(saved[2] == threading.get_ident() for saved in self._saved[:1])

    def __enter__(self) -> None:
        self._lock.acquire()
        self._saved.append((sys.getrecursionlimit(), gc.isenabled(), threading.get_ident()))
        sys.setrecursionlimit(self._saved[0][0] + _EXTRA_FRAMES)
        gc.disable()  # a graph's many objects would set off collections of the whole process

    def __exit__(self, *exception: object) -> None:
        try:
            limit, was_collecting, _ = self._saved.pop()
            if was_collecting:
                gc.enable()
            sys.setrecursionlimit(limit)
        finally:
            self._lock.release()


COMPILING = _Compiling()


class cached_property(functools.cached_property[T]):  # noqa: N801
    """Before Python 3.12 the usual one has a lock, which a fork can leave held for ever."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        return vars(instance).setdefault(self.attrname, self.func(instance))
