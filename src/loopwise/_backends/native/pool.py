"""Worker threads. They are started on demand, and a forked child starts its own."""

import os
import threading
from collections.abc import Callable
from queue import SimpleQueue

_idle: list[SimpleQueue["Task"]] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def default_size() -> int:
    """The cores that this process may use, lowered by the environment's variables."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    if text := os.environ.get("LOOPWISE_NUM_THREADS", "").strip():
        if not text.isdecimal() or not int(text):
            raise ValueError(f"LOOPWISE_NUM_THREADS must be a positive integer; got {text!r}")
        return min(cores, int(text))
    # OpenMP's variable may list a count for each level, and is not ours to find fault with.
    text = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, int(text)) if text.isdecimal() and int(text) else cores


class Task:
    """Runs a function on a thread of its own, so that no caller ever queues behind another."""

    def __init__(self, function: Callable[[], object]) -> None:
        self._function: Callable[[], object] | None = function
        self._is_done = False
        self._is_running = threading.Lock()
        self._is_running.acquire()
        try:
            inbox = _idle.pop()
        except IndexError:
            inbox = SimpleQueue()
            try:
                threading.Thread(target=_serve, args=(inbox,), name="loopwise", daemon=True).start()
            except RuntimeError:  # the interpreter is shutting down, or has no more threads
                self._run()
                self._finish()
                return
        inbox.put(self)

    def _run(self) -> None:
        function, self._function = self._function, None
        assert function
        function()

    def wait(self) -> None:
        # A signal may reach another thread, or on Windows not wake this one, so look up often.
        while not self._is_done:
            self._is_running.acquire(timeout=0.05)

    def _finish(self) -> None:
        self._is_done = True
        self._is_running.release()


def _serve(inbox: SimpleQueue[Task]) -> None:
    while True:
        task = inbox.get()
        try:
            task._run()
            _idle.append(inbox)
        finally:
            task._finish()
