"""Lowers regions and the structured ops."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from loopwise._codegen.lowering import arrays as forms
from loopwise._codegen.lowering import plan, products, reductions, routines, windows
from loopwise._codegen.lowering.arrays import Array, Axis, Entries, Formula, View
from loopwise._codegen.lowering.ordering import reads_first
from loopwise._codegen.lowering.ranges import Position
from loopwise._codegen.lowering.reductions import PARTIALS
from loopwise._codegen.lowering.scope import Scope, elementwise
from loopwise._codegen.lowering.writer import Writer
from loopwise._codegen.memory import Add
from loopwise._codegen.work import wants_lanes_inside
from loopwise._ir.graph import TRUE, Constant, Node, Region, Undefined, Value, Var
from loopwise._ir.ops import arrays
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply, Primitive
from loopwise._ir.ops.structured import AddTo, Branch, Call, Check, Loop, Map
from loopwise._ir.types import FLOAT64, DType
from loopwise._transforms.routines import Routine

_MOST_TOTALS_TO_REPEAT = 2**12  # entries, which an inner map keeps once for each partial sum

Targets = Sequence[View | None]  # for each result: its memory, or `None` if it is scalars


class Lowering:
    def __init__(self, body: Region, *, has_blas: bool) -> None:
        self.w = Writer()
        self.most = plan.most_in_registers(body)
        self.in_memory = plan.written_at_traced_indices(body)
        self.totals: dict[int, View] = {}  # of the innermost map, by result
        self.rules: dict[Primitive, Callable[[Scope, Apply], Array]] = {
            arrays.iota: windows.iota,
            arrays.broadcast: windows.broadcast,
            arrays.reshape: windows.reshape,
            arrays.transpose: windows.transpose,
            arrays.concat: windows.concat,
            arrays.index: windows.index,
            arrays.matmul: functools.partial(products.matmul, has_blas=has_blas),
            **dict.fromkeys(arrays.WRITES, self.write),
            **dict.fromkeys(arrays.REDUCTIONS, reductions.reduction),
        }

    def region(
        self,
        region: Region,
        params: Sequence[Value | Array],
        targets: Targets,
        outer: Scope | None = None,
    ) -> list[Value]:
        """Write the results that have targets, and return the scalars of the others."""
        region = reads_first(region)
        scope = Scope(self.w, self.most, region, targets, outer)
        for param, value in zip(region.params, params, strict=True):
            scope.bind(param, value)
        for node in region.nodes:
            scope.advance()
            for output, value in zip(node.outputs, self.node(scope, node), strict=True):
                scope.bind(output, value)
        pairs = list(zip(region.results, targets, strict=False))
        scalars = self.scalars(scope, [result for result, target in pairs if not target])
        scope.move((scope.array(result), target) for result, target in pairs if target)
        return scalars

    def scalars(self, scope: Scope, values: Sequence[Value]) -> list[Value]:
        parts = (
            scope.array(x).scalars(self.w).flat if x.type.shape else [scope.scalar(x)]
            for x in values
        )
        return [scalar for part in parts for scalar in part]

    def assembled(
        self, variables: Sequence[Var], targets: Targets, scalars: Sequence[Value]
    ) -> list[Value | Array]:
        """Undo `scalars`, with the targets in their places."""
        rest, values = iter(scalars), list[Value | Array]()
        for var, target in zip(variables, targets, strict=True):
            if target or not var.type.shape:
                values.append(target or next(rest))
            else:
                own = forms.pack([next(rest) for _ in range(var.type.size)], var.type.sizes)
                values.append(Entries(self.w, var.type.dtype, own))
        return values

    def needs_memory(self, var: Var) -> bool:
        return var.type.size > self.most or (var in self.in_memory and var.type.size > 1)

    def node(self, scope: Scope, node: Node) -> Sequence[Value | Array]:
        match node:
            case Apply():
                return [self.apply(scope, node)]
            case Loop():
                return self.loop(scope, node)
            case Map():
                return self.map(scope, node)
            case Routine():
                return routines.routine(scope, node)
            case AddTo():
                terms = self.converted(scope, scope.array(node.inputs[0]), FLOAT64)
                total = self.totals[node.result]
                windows.write_window(scope, total, node.key, terms, node.inputs[1:], Add)
                return []
            case Check() if scope.scalar(node.inputs[0]) == TRUE:
                return []
            case Branch() | Call(catches=True):
                return self.branch(scope, node)
        assert isinstance(node, Check | Call)  # any other call is `rare`, and all scalars
        return self.w.append(replace(node, inputs=self.scalars(scope, node.inputs)))

    def apply(self, scope: Scope, node: Apply) -> Value | Array:
        type = node.outputs[0].type
        if not type.size:
            return forms.filled(Undefined(type.dtype), type.sizes)
        if not node.primitive.is_elementwise:
            return self.rules[node.primitive](scope, node)
        if type.shape:
            return elementwise(scope, node)
        inputs = map(scope.scalar, node.inputs)
        return self.w.apply(node.primitive, *inputs, fast_math=node.fast_math, **node.params)

    def write(self, scope: Scope, node: Apply) -> Array:
        return windows.write(scope, node, in_memory=node.outputs[0] in self.in_memory)

    def converted(self, scope: Scope, x: Array, dtype: DType) -> Array:
        if x.dtype == dtype:
            return x
        cast = Formula(dtype, x.shape, functools.partial(self.w.apply, op.cast, dtype=dtype), [x])
        return scope.entries(cast) if scope.is_small(x.shape) else cast

    def loop(self, scope: Scope, node: Loop) -> list[Value | Array]:
        w, (step, *params), initial = self.w, node.body.params, node.inputs[2:]
        in_memory = [self.needs_memory(param) for param in params]
        first = [x for x, is_kept in zip(initial, in_memory, strict=True) if not is_kept]
        inputs = self.scalars(scope, [*node.inputs[:2], *first])
        captures = node.body.captures() if any(in_memory) else []
        homes: list[View | None] = []
        for n, (value, output) in enumerate(zip(initial, node.outputs[1:], strict=True)):
            pending = [*initial[n + 1 :], *captures]
            homes.append(scope.claim(value, output, pending) if in_memory[n] else None)

        variables = [Var(step.type), *(Var(value.type) for value in inputs[2:])]
        w.ranges.limit(variables[0], w.ranges.of(inputs[0]).high)
        with w.block() as nodes:
            given = self.assembled(node.body.params, [None, *homes], variables)
            results = self.region(node.body, given, [None, *homes], scope)
        outputs = w.append(Loop(inputs=inputs, body=Region(variables, nodes, results)))
        return self.assembled(node.outputs, [None, *homes], outputs)

    def branch(self, scope: Scope, node: Branch | Call) -> list[Value | Array]:
        """A call that catches is like a branch with one arm."""
        w, targets = self.w, list[View | None]()
        for position, output in enumerate(node.outputs):
            targets.append(
                self.target(scope, node, position) if self.needs_memory(output) else None
            )
        arms = []
        for arm in node.regions:
            given = [scope.array(x) for x in node.inputs[: len(arm.params)]]
            with w.block() as nodes:
                results = self.region(arm, given, targets, scope)
            arms.append(Region([], nodes, results, arm.is_unlikely))
        lowered: Node
        if isinstance(node, Branch):
            condition = scope.scalar(node.inputs[0])
            lowered = Branch(inputs=[condition], if_true=arms[0], if_false=arms[1])
        else:
            lowered = replace(node, inputs=[], body=arms[0])
        return self.assembled(node.outputs, targets, w.append(lowered))

    def target(self, scope: Scope, node: Node, position: int) -> View:
        """For an output of a branch: if possible, the memory of what an arm would write over."""
        output, used = node.outputs[position], plan.used_values(node)
        origins = [x for arm in node.regions for x in plan.origins(arm, arm.results[position])]
        for value in [*origins, *scope.holders(output, used)]:
            if value.type == output.type and (view := scope.take_over(value, ())):
                return view
        return scope.room(output, used)

    def map(self, scope: Scope, node: Map) -> list[Value | Array]:
        w, size = self.w, node.size
        assert isinstance(size, int)
        entries = sum(node.outputs[position].type.size for position in node.summed)
        # Sums have lanes only if each lane can have totals of its own.
        parts = PARTIALS if size >= 4 * PARTIALS and entries <= _MOST_TOTALS_TO_REPEAT else 1
        targets = []
        for position, output in enumerate(node.outputs):
            if position in node.summed:
                targets.append(scope.allocate(FLOAT64, (*output.type.sizes, parts)))
                scope.write([(forms.filled(Constant(0, FLOAT64), targets[-1].shape), targets[-1])])
            else:
                targets.append(scope.room(output, node.inputs))

        if not node.summed or parts == 1:
            has_lanes = not node.summed and _may_have_lanes
            w.loop(size, lambda n: self.element(scope, node, targets, n), is_independent=has_lanes)
        else:
            w.loop(-(-size // parts), functools.partial(self.round, scope, node, targets, size))

        results = list[Value | Array](targets)
        for position in node.summed:
            type, total = node.outputs[position].type, targets[position]
            if type.size:
                summed = reductions.reduce_axis(scope, op.add, total, len(type.shape))
                results[position] = self.converted(scope, summed, type.dtype)
            else:
                results[position] = forms.filled(Undefined(type.dtype), type.sizes)
        return results

    def round(self, scope: Scope, node: Map, targets: list[View], size: int, n: Position) -> None:
        """One element for each partial sum. The last round steps back, and skips what is done."""
        w, first = self.w, self.w.value(n * PARTIALS)
        start = w.clamped(first, size - PARTIALS + 1)

        def one(part: Position) -> None:
            if not size % PARTIALS:
                self.element(scope, node, targets, start + part, part)
                return
            with w.when(w.apply(op.less_equal, first, w.value(start + part))):
                self.element(scope, node, targets, start + part, part)

        w.loop(PARTIALS, one, is_independent=_may_have_lanes)

    def element(
        self,
        scope: Scope,
        node: Map,
        outputs: list[View],
        position: Position,
        part: Position = Position(),  # noqa: B008
    ) -> None:
        params: list[Value | Array] = []
        for value, is_mapped in zip(node.inputs, node.is_batched, strict=True):
            x = scope.array(value)
            if is_mapped and all(x.shape):
                x = scope.rearranged(x, x.shape[1:], forms.leading((position,), len(x.shape)))
            elif is_mapped:
                x = forms.filled(Undefined(x.dtype), x.shape[1:])
            params.append(x)
        outer, self.totals = self.totals, {}
        targets = []
        for number, view in enumerate(outputs):
            rank = len(view.shape)
            if number in node.summed:
                axes = [*forms.leading((), rank - 1), Axis(part)]
                self.totals[number] = view.rearranged(view.shape[:-1], axes)
            else:
                targets.append(view.rearranged(view.shape[1:], forms.leading((position,), rank)))
        stacked = [x for number, x in enumerate(node.body.results) if number not in node.summed]
        self.region(replace(node.body, results=stacked), params, targets)
        self.totals = outer


def _may_have_lanes(body: Region) -> bool:
    """A failure that is caught outside must hide any later one, which lanes would not do."""
    kinds = {node.recoverable for node in body.walk() if isinstance(node, Check)}
    return not (len(kinds) > 1 and _lets_failures_out(body)) and not wants_lanes_inside(body)


def _lets_failures_out(region: Region) -> bool:
    return any(
        node.recoverable if isinstance(node, Check) else any(map(_lets_failures_out, node.regions))
        for node in region.nodes
        if not isinstance(node, Call)
    )
