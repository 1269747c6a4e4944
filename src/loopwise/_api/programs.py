"""The programs that a function has been traced into, and the choice of one for a call."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from loopwise._api import tracing
from loopwise._api.parameters import Arguments
from loopwise._api.tracing import Request, Trace
from loopwise._backends.eager import EagerExecutable
from loopwise._backends.interface import Executable
from loopwise._backends.native import target
from loopwise._backends.native.executable import NativeExecutable
from loopwise._environment import current_environment
from loopwise._ir.ops.structured import Failure, Map, failures
from loopwise._ir.types import DType
from loopwise._locks import COMPILING
from loopwise._syntax.outside import History

_MOST_KEYS = 256
_MOST_FOR_A_KEY = 32


@dataclass(frozen=True)
class Program:
    trace: Trace
    executable: Executable
    dtypes: list[DType]
    failures: list[Failure]


class Programs:
    def __init__(self) -> None:
        self._known: dict[Hashable, tuple[Program, ...]] = {}
        self._history = History()

    def find(
        self, function: Any, name: str, arguments: Arguments, request: Request
    ) -> tuple[Program, list[Any]]:
        """A program that holds for this call, and its hidden arguments."""
        environment, cpu = current_environment(), target.current()
        key = arguments.key, request.options.key(), request[1:], environment._registry_key(), cpu
        roots = [*arguments.roots, function]
        if found := self._replay(key, roots):
            return found
        with COMPILING:
            if found := self._replay(key, roots):  # another thread may have got here first
                return found
            environment._log("trace %s", name)
            trace, hidden = tracing.trace(function, name, arguments, request, self._history)
            (node,) = trace.program.nodes
            assert isinstance(node, Map)
            is_eager = request.options.backend == "numpy"
            executable = EagerExecutable(node) if is_eager else NativeExecutable(name, node, cpu)
            dtypes = [output.type.dtype for output in node.outputs]
            program = Program(trace, executable, dtypes, failures(node.body))
            # A volatile one is never reused, but keeping it keeps its machine code loaded.
            self._known[key] = (program, *self._known.get(key, ()))[:_MOST_FOR_A_KEY]
            if len(self._known) > _MOST_KEYS:
                del self._known[next(iter(self._known))]
        return program, hidden

    def _replay(self, key: Hashable, roots: list[Any]) -> tuple[Program, list[Any]] | None:
        for program in self._known.get(key, ()):
            reads = program.trace.reads
            if not reads.is_volatile and (hidden := reads.replay(roots)) is not None:
                return program, hidden
        return None
