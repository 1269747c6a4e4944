"""The one lock under which loopwise traces and compiles."""

import gc
import os
import sys
import threading

# The interpreter takes several Python frames for each level of nesting in the user's code.
_EXTRA_FRAMES = 4000


class _Compiling:
    """Re-entrant. LLVM's state is not thread-safe, and a fork must not split it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._saved: list[tuple[int, bool]] = []
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._lock.acquire,
                after_in_parent=self._lock.release,
                after_in_child=self._lock.release,
            )

    def __enter__(self) -> None:
        self._lock.acquire()
        self._saved.append((sys.getrecursionlimit(), gc.isenabled()))
        sys.setrecursionlimit(self._saved[0][0] + _EXTRA_FRAMES)
        gc.disable()  # a graph's many objects would set off collections of the whole process

    def __exit__(self, *exception: object) -> None:
        try:
            limit, was_collecting = self._saved.pop()
            if was_collecting:
                gc.enable()
            sys.setrecursionlimit(limit)
        finally:
            self._lock.release()


COMPILING = _Compiling()
