"""The structured ops: `loop`, `branch`, `map`, `call` and `check`; and other effects."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import ClassVar, NamedTuple

from loopwise._errors import Location
from loopwise._ir.graph import Constant, Node, Region, Value, types_of
from loopwise._ir.ops.arrays import Key
from loopwise._ir.ops.routines import ROUTINES
from loopwise._ir.types import BATCH, BOOL, FLOATS, INT64, Type, require
from loopwise._locks import COMPILING

UNBOUNDED = Constant(2**63 - 1, INT64)


class Reversal(NamedTuple):
    """How reverse mode is to cross a loop. No backend looks at it."""

    gradient: str = "auto"
    checkpoints: int | str = "auto"
    most_steps: int | None = None  # what the user's program vouches for, if anything
    location: Location | None = None


@dataclass(eq=False, kw_only=True)
class Loop(Node):
    """Repeats its body while it asks to go on, at most `bound` times.

    ::

        bound, go_on, *carried = inputs
        step = 0
        while go_on and step < bound:
            go_on, *carried = body(step, *carried)
            step += 1
        outputs = go_on, *carried

    So the first output tells whether the bound cut the loop short. The body reads a slice of an
    enclosing array with `index(array, step)`, and a count of steps is one more carried value.
    """

    body: Region
    reversal: Reversal = Reversal()  # noqa: RUF009

    @property
    def regions(self) -> Sequence[Region]:
        return (self.body,)

    def output_types(self) -> list[Type]:
        bound, go_on, *carried = types_of(self.inputs)
        require(bound == Type(INT64), "a loop's bound must be an i64")
        require(go_on == Type(BOOL), "a loop's condition must be a bool")
        require(types_of(self.body.params) == [bound, *carried], "a loop's parameters differ")
        require(types_of(self.body.results) == [go_on, *carried], "a loop changes a type")
        return [go_on, *carried]


@dataclass(eq=False, kw_only=True)
class Branch(Node):
    """Runs one of two regions, by its one input, and yields that region's results."""

    if_true: Region
    if_false: Region

    @property
    def regions(self) -> Sequence[Region]:
        return (self.if_true, self.if_false)

    def output_types(self) -> list[Type]:
        require(types_of(self.inputs) == [Type(BOOL)], "a branch takes one bool")
        require(not self.if_true.params and not self.if_false.params, "an arm has no parameters")
        types = types_of(self.if_true.results)
        require(types == types_of(self.if_false.results), "a branch's arms differ in type")
        return types


@dataclass(eq=False, kw_only=True)
class Map(Node):
    """Applies its body to each of `size` elements, as if in turn, and stacks the results.

    An input with one more axis than its parameter gives each element its own part. Any other is
    shared: it reaches every element whole. The body uses no enclosing values. A whole program is
    one map over the `BATCH`; in any other, an element that fails makes the enclosing one fail.

    The results at the positions in `summed` are added up, and not stacked. For a backend, each of
    those is `Undefined`, and `AddTo` nodes give the terms.
    """

    body: Region
    size: int | EllipsisType = BATCH
    summed: tuple[int, ...] = ()

    @property
    def regions(self) -> Sequence[Region]:
        return (self.body,)

    @property
    def is_batched(self) -> list[bool]:
        return [a.type != b.type for a, b in zip(self.inputs, self.body.params, strict=True)]

    def output_types(self) -> list[Type]:
        require(len(self.inputs) == len(self.body.params), "a map's parameters differ")
        for outer, inner in zip(types_of(self.inputs), types_of(self.body.params), strict=True):
            require(outer in (inner, inner.batched(self.size)), "a map's parameters differ")
        types = types_of(self.body.results)
        require(all(types[n].dtype.kind == "f" for n in self.summed), "only floats are summed")
        return [t if n in self.summed else t.batched(self.size) for n, t in enumerate(types)]


@dataclass(eq=False, kw_only=True)
class Effect(Node):
    """The base of nodes that touch memory. No pass shares, reorders or speculates one."""

    removable: ClassVar[bool] = False  # if nothing uses its outputs

    def describe(self) -> str:
        """All that it is, apart from its inputs and outputs."""
        raise NotImplementedError


@dataclass(eq=False, kw_only=True)
class AddTo(Effect):
    """Does `accumulate(total, *inputs, key=key)` to a summed result of the innermost map.

    Totals start at 0. The values may be of another float dtype than the result.
    """

    result: int
    key: Key

    def output_types(self) -> list[Type]:
        require(self.inputs[0].type.dtype in FLOATS, "only floats are summed")
        return []

    def describe(self) -> str:
        return f"add_to#{self.result}[{format_key(self.key)}]"


@dataclass(eq=False, kw_only=True)
class Draw(Effect):
    """Takes as many counters as its input says from the element's stream of random numbers.

    It gives the stream's key and the first of them. Tracing replaces it before any pass runs.
    """

    def output_types(self) -> list[Type]:
        require(types_of(self.inputs) == [Type(INT64)], "a draw takes one i64")
        return [Type(INT64)] * 2

    def describe(self) -> str:
        return "draw"


def format_key(key: Key) -> str:
    return ",".join("_" if x is None else f"{x.start}:{x.stop}:{x.step}" for x in key)


@dataclass(eq=False)
class Rule:
    """How a call is differentiated. It is dropped before a backend sees the graph.

    A call's first `arity` inputs are its arguments, and the rest are values that it closes over,
    which come last among the parameters of `region` too. For an `implicit` call, that maps the
    first outputs and the arguments to a residual, and if that is a vector also to the inverse of
    its Jacobian in those outputs. Otherwise it maps the arguments, and the tangents of those that
    are floats, to the outputs and the tangents of those that are floats.
    It may call the very function that it belongs to, so it is not among a node's regions.
    """

    location: Location
    arity: int
    is_implicit: bool
    region: Region | None = None
    problem: str = ""  # why there is no region
    # For a call that is linear in its last argument: from the other inputs, with the output's
    # cotangent in that argument's place, to the argument's cotangent.
    transpose: Region | None = None
    # Like `region`, for where that has none: it follows one direction, need not be linear in it,
    # and may pick other outputs that are as good, such as another basis of an eigenspace.
    directional: Region | None = None
    pending: Callable[[], None] | None = None  # gives it its regions, which `traced` asks for

    def traced(self) -> "Rule":
        with COMPILING:
            if self.pending:
                self.pending()
                self.pending = None
        return self


@dataclass(eq=False)
class Dual:
    """The rule of a call whose body holds loops in reverse, which multiply if reversed again.

    `region(positions)` maps the call's inputs, and a weight for each of the outputs at those
    positions, to the sum of their products. Its loops all run forwards.
    """

    region: Callable[[Sequence[int]], Region]


@dataclass(eq=False)
class Emitters:
    """The rule of a call that a pass made, as functions that emit its derivatives.

    `push(inputs, directions)` gives the outputs, and their tangents in each direction.
    `pull(inputs, positions, cotangents)` gives the cotangents of the inputs at those positions.
    """

    push: Callable[..., tuple[list[Value], list[list[Value | None]]]]
    pull: Callable[..., Sequence[Value | None]]


@dataclass(eq=False, kw_only=True)
class Call(Node):
    """Runs a named region on its inputs.

    One that `catches` stops recoverable failures. It may use enclosing values, and has one more
    output, last, which is false for an element that failed; the others are then undefined.
    Otherwise the body uses only its parameters. A `rare` call asks for small code, not fast code.
    If it names one of the `routines`, a backend may run its library's own in place of the body.
    """

    name: str
    body: Region
    catches: bool = False
    rare: bool = False
    routine: str | None = None
    rule: Rule | Dual | Emitters | None = None

    @property
    def regions(self) -> Sequence[Region]:
        return (self.body,)

    def output_types(self) -> list[Type]:
        require(self.routine is None or self.routine in ROUTINES, "there is no such routine")
        require(types_of(self.inputs) == types_of(self.body.params), "a call's parameters differ")
        return types_of(self.body.results) + [Type(BOOL)] * self.catches


@dataclass(frozen=True, eq=False)
class Failure:
    """What a failed check reports. No backend looks inside, and it is not part of the hash."""

    location: Location
    exception: Callable[..., BaseException]  # called with the check's evidence


@dataclass(eq=False, kw_only=True)
class Check(Node):
    """Fails the element unless its first input is true. The other inputs are the evidence.

    A failed element runs no further. If the check is `recoverable` it resumes after the nearest
    call that catches. Otherwise the run ends, and reports the lowest element that failed.
    No pass removes or reorders a check that can fail.
    """

    failure: Failure
    recoverable: bool

    def output_types(self) -> list[Type]:
        require(self.inputs[0].type == Type(BOOL), "a check takes a bool")
        require(not any(value.type.shape for value in self.inputs), "evidence must be scalar")
        return []


def can_fail(node: Node) -> bool:
    return isinstance(node, Check) or any(
        isinstance(inner, Check) for region in node.regions for inner in region.walk()
    )


def is_effect(node: Node) -> bool:
    """Whether a node must run even if nothing uses it: it can fail, write, or never end."""
    if isinstance(node, Effect):
        return not node.removable
    return isinstance(node, Check) or (isinstance(node, Loop) and node.inputs[0] == UNBOUNDED)


def failures(program: Region) -> list[Failure]:
    """A program's failures, in the order that numbers them."""
    return list(dict.fromkeys(n.failure for n in program.walk() if isinstance(n, Check)))
