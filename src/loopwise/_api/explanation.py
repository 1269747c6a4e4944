"""What `Function.explain` returns."""

from loopwise._backends.interface import Executable
from loopwise._locks import cached_property


class Explanation:
    """How a call would run. It prints as a summary, and holds the program in three forms.

    Attributes
    ----------
    graph : str
        The traced program, as every backend receives it.
    llvm, asm : str
        The native backend's LLVM IR and assembly; empty for other backends.
    """

    def __init__(
        self, name: str, facts: dict[str, str], graph: str, executable: Executable | None
    ) -> None:
        self._summary = "\n".join([name, *(f"  {key}: {value}" for key, value in facts.items())])
        self._executable = executable
        self.graph = graph

    @cached_property
    def llvm(self) -> str:
        return self._executable.listing("llvm") if self._executable else ""

    @cached_property
    def asm(self) -> str:
        return self._executable.listing("asm") if self._executable else ""

    def __repr__(self) -> str:
        return self._summary
