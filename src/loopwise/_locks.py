"""The one lock under which loopwise traces and compiles."""

import os
import sys
import threading

# The interpreter takes several Python frames for each level of nesting in the user's code.
_EXTRA_FRAMES = 4000


class _Compiling:
    """Re-entrant. LLVM's state is not thread-safe, and a fork must not split it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._limits: list[int] = []
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._lock.acquire,
                after_in_parent=self._lock.release,
                after_in_child=self._lock.release,
            )

    def __enter__(self) -> None:
        self._lock.acquire()
        self._limits.append(sys.getrecursionlimit())
        sys.setrecursionlimit(self._limits[0] + _EXTRA_FRAMES)

    def __exit__(self, *exception: object) -> None:
        try:
            sys.setrecursionlimit(self._limits.pop())
        finally:
            self._lock.release()


COMPILING = _Compiling()
