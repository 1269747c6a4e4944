"""The graph under construction."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, Self

from loopwise._contexts import holding
from loopwise._errors import Location, TraceError
from loopwise._ir.graph import FALSE, TRUE, Constant, Node, Region, Value, Var
from loopwise._ir.ops.primitive import Apply, Primitive
from loopwise._ir.ops.structured import Check, Failure
from loopwise._options import Options


class Block:
    """The nodes of a region that is being traced. Its values are usable while it is open."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.is_open = False

    def region(self, params: Sequence[Var], results: Sequence[Value]) -> Region:
        return Region(params, self.nodes, results)


class Builder:
    """Collects nodes in the innermost open block, and stamps them with the current options."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.root = self.block = Block()
        self.producers: dict[Var, Node] = {}

    def locate(self) -> Location:
        """The line of the user's program that is being traced. A pass has none to give."""
        raise NotImplementedError

    def append(self, node: Node) -> Sequence[Var]:
        self.block.nodes.append(node)
        for output in node.define_outputs():
            self.producers[output] = node
        return node.outputs

    def append_check(self, condition: Value, failure: Failure, evidence: Sequence[Value]) -> None:
        recoverable = self.options.on_error == "nan"
        self.append(Check(inputs=[condition, *evidence], failure=failure, recoverable=recoverable))

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outer, was_open = self.block, block.is_open
        self.block, block.is_open = block, True
        try:
            yield
        finally:
            self.block, block.is_open = outer, was_open

    @contextmanager
    def activated(self) -> Iterator[Self]:
        with holding(ACTIVE, self), self.inside(self.root):
            yield self


ACTIVE: ContextVar[Builder | None] = ContextVar("builder", default=None)


def active() -> Builder:
    builder = ACTIVE.get()
    if builder is None:
        raise escape_error()
    return builder


def untraced() -> AbstractContextManager[None]:
    """Run code as if no trace were under way."""
    return holding(ACTIVE, None)


def escape_error() -> TraceError:
    return TraceError(
        "a traced value is used outside the branch, loop or call that made it",
        "Hand it on as a variable or a result, not inside a closure, an iterator or a global.",
    )


def emit(primitive: Primitive, *inputs: Value, **params: Any) -> Value:
    """Apply a primitive. Constants give a constant, so this also works outside a trace."""
    if folded := primitive.fold(inputs, params):
        return folded
    builder = active()
    fast_math = builder.options.fast_math
    node = Apply(inputs=inputs, primitive=primitive, params=params, fast_math=fast_math)
    return builder.append(node)[0]


def check(condition: Value, exception: Callable[..., BaseException], *evidence: Value) -> None:
    """Fail each element for which `condition` is false, with `exception(*evidence)`."""
    if condition == TRUE:
        return
    known = [value.value for value in evidence if isinstance(value, Constant)]
    if condition == FALSE and len(known) == len(evidence):
        raise exception(*known)
    builder = active()
    builder.append_check(condition, Failure(builder.locate(), exception), evidence)
