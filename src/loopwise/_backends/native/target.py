"""The CPU to compile for."""

import functools
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import NamedTuple

import llvmlite.binding as llvm

from loopwise._contexts import holding


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str = ""
    strategy: str | None = None  # if one is forced

    @property
    def vector_bits(self) -> int:
        """128 bits is the safe guess: where vectors are narrower or absent, LLVM splits them."""
        features = self.features.split(",")
        return 512 if "+avx512f" in features else 256 if "+avx" in features else 128

    @property
    def registers(self) -> int:
        """How many vectors it holds."""
        return 16 if self.triple.startswith("x86") and self.vector_bits < 512 else 32

    @property
    def divider_bits(self) -> int:
        """Most CPUs divide a wider vector in two halves."""
        return 512 if self.cpu == "znver5" else 256

    @property
    def can_permute(self) -> bool:
        return not {"+avx2", "+avx512f"}.isdisjoint(self.features.split(","))


CHOSEN: ContextVar[Target | None] = ContextVar("target", default=None)


@functools.cache
def host() -> Target:
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every system
        features = ""
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def current() -> Target:
    return CHOSEN.get() or host()


def compiling_for(target: Target) -> AbstractContextManager[None]:
    """For tests and benchmarks. Running code that this CPU lacks the features for will crash."""
    return holding(CHOSEN, target._replace(strategy=target.strategy or current().strategy))
