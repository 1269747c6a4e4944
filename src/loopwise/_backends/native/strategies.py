"""The ways in which a kernel can be run, and how a test or a benchmark insists on one."""

from collections.abc import Iterator
from contextlib import contextmanager

from loopwise._backends.native import target

NAMES = ("masked", "interleaved", "compacted")


@contextmanager
def forced(name: str) -> Iterator[None]:
    """Calls made meanwhile use this strategy, or "masked" for a program that it does not suit."""
    if name not in NAMES:
        raise ValueError(f"the strategies are {', '.join(NAMES)}; got {name!r}")
    with target.compiling_for(target.current()._replace(strategy=name)):
        yield
