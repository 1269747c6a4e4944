"""Collects the nodes of a loop program."""

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from loopwise._codegen.lowering.fusion import join_to_last
from loopwise._codegen.lowering.ranges import Position, Ranges
from loopwise._codegen.memory import Independent
from loopwise._ir.graph import TRUE, Constant, Node, Region, Value, Var
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply, Primitive
from loopwise._ir.ops.structured import Branch, Loop
from loopwise._ir.types import INT64, Shape, Type
from loopwise._transforms.intervals import Range

_WORTH_LANES = 8  # a last axis this long has the lanes, even if another is longer


Index = tuple[Position, ...]


def integer(number: int) -> Constant:
    return Constant(number, INT64)


class Writer:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._computed: ChainMap[Hashable, Any] = ChainMap()
        self.ranges = Ranges()

    def append(self, node: Node) -> Sequence[Var]:
        self.nodes.append(node)
        return node.define_outputs()

    @contextmanager
    def block(self) -> Iterator[list[Node]]:
        outer = self.nodes, self._computed
        self.nodes, self._computed = [], self._computed.new_child()
        yield self.nodes
        self.nodes, self._computed = outer

    @contextmanager
    def back_in(self, nodes: list[Node]) -> Iterator[None]:
        """Append to an enclosing block, and so before whatever is being written now."""
        inner, self.nodes = self.nodes, nodes
        yield
        self.nodes = inner

    def once(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        for scope in self._computed.maps:
            if key in scope:
                found: Value = scope[key]
                return found
        self._computed[key] = value = compute()
        return value

    def apply(
        self, primitive: Primitive, *inputs: Value, fast_math: bool = False, **params: Any
    ) -> Value:
        if primitive.exact and (folded := primitive.fold(inputs, params)):
            return folded
        if decided := self.ranges.decide(primitive, inputs):
            return decided
        node = Apply(inputs=inputs, primitive=primitive, params=params, fast_math=fast_math)
        (output,) = self.append(node)
        self.ranges.note(primitive, inputs, output)
        return output

    def value(self, position: Position) -> Value:
        total: Value = integer(position.constant)
        for var, factor in position.terms:
            total = self.apply(op.add, total, self.apply(op.multiply, var, integer(factor)))
        return total

    def clamped(self, index: Value, size: int) -> Position:
        if Range(0, size - 1).holds(self.ranges.of(index)):
            return self.ranges.position(index)

        def clamp() -> Value:
            above = self.apply(op.maximum, index, integer(0))
            return self.apply(op.minimum, above, integer(size - 1))

        return self.ranges.position(self.once((index, size), clamp))

    def loop(
        self,
        count: int,
        body: Callable[..., Sequence[Value] | None],
        carried: Sequence[Value] = (),
        *,
        is_independent: bool | Callable[[Region], bool] = False,
    ) -> Sequence[Value]:
        """`body(position, *carried)` gives the next carried values, if there are any."""
        if count <= 1:
            return (body(Position(), *carried) or ()) if count else carried
        step, params = Var(Type(INT64)), [Var(value.type) for value in carried]
        with self.block() as nodes:
            results = body(self.ranges.limit(step, count), *params) or ()
        region = Region([step, *params], nodes, [TRUE, *results])
        if is_independent(region) if callable(is_independent) else is_independent:
            nodes.insert(0, Independent(inputs=[]))
        node = Loop(inputs=[integer(count), TRUE, *carried], body=region)
        return () if join_to_last(self.nodes, node) else self.append(node)[1:]

    def nest(self, shape: Shape, body: Callable[[Index], None], *, ordered: int = 0) -> None:
        """Visit every index. The first `ordered` axes go in order; one of the rest has lanes."""
        free = [axis for axis in range(ordered, len(shape)) if shape[axis] > 1]
        chosen = None
        if free:
            is_long = shape[free[-1]] >= _WORTH_LANES
            chosen = free[-1] if is_long else max(reversed(free), key=shape.__getitem__)

        def visit(index: Index) -> None:
            axis = len(index)
            if axis == len(shape):
                body(index)
            else:
                self.loop(shape[axis], lambda n: visit((*index, n)), is_independent=axis == chosen)

        if all(shape):
            visit(())

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        with self.block() as nodes:
            yield
        arms = Region([], nodes, []), Region([], [], [])
        self.append(Branch(inputs=[condition], if_true=arms[0], if_false=arms[1]))
