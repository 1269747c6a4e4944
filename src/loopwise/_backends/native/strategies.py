"""The ways in which a kernel can be run, and how a test or a benchmark insists on one."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

NAMES = ("masked", "interleaved", "compacted")

_FORCED: ContextVar[str | None] = ContextVar("strategy", default=None)


@contextmanager
def forced(name: str) -> Iterator[None]:
    """Calls made meanwhile use this strategy, or "masked" for a program that it does not suit."""
    if name not in NAMES:
        raise ValueError(f"the strategies are {', '.join(NAMES)}; got {name!r}")
    token = _FORCED.set(name)
    try:
        yield
    finally:
        _FORCED.reset(token)


def current() -> str | None:
    """None, if the choice is automatic."""
    return _FORCED.get()
