"""Goes through a copy of a program from its last node to its first, and emits the way back.

The copy is its own to change: a branch or a loop gains outputs for what its way back needs.
An array's cotangent is threaded through branches and loops, and added to in place.
"""

import functools
from collections.abc import Callable, Sequence, Set
from dataclasses import replace

from loopwise._ir.graph import FALSE, Constant, Node, Region, Undefined, Value, Var, types_of
from loopwise._ir.ops import arrays
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Branch, Call, Dual, Emitters, Loop, Map, Rule
from loopwise._ir.types import Type
from loopwise._trace import shaping
from loopwise._trace.builder import Block, active, emit
from loopwise._trace.scalars import cast
from loopwise._transforms import activity, structures, tidy
from loopwise._transforms.jvp import inline, push_forward
from loopwise._transforms.linearity import has_transpose
from loopwise._transforms.primitive_rules import Cotangents, add_to, cotangent_type, pull_through
from loopwise._transforms.reverse import forward, loops
from loopwise._transforms.reverse.bounded import Trip, Values
from loopwise._transforms.reverse.residuals import buffers_of, split, unchecked
from loopwise._transforms.structures import region_of
from loopwise._transforms.tangents import Tangent, dot, or_zero, rounding_as, scaled

Weights = Sequence[Tangent]  # a cotangent, or `None`, for each of some outputs


def gradients(
    region: Region, inputs: Values, wanted: Sequence[int], weights: Weights
) -> tuple[Values, Values]:
    """As `pull_back`, but the wanted inputs must be distinct variables, and float16 is widened."""
    cotangents: Cotangents = {}
    sources = [inputs[position] for position in wanted]
    results = _there_and_back(region, inputs, sources, weights, cotangents, is_linear=False)
    return results, _found(cotangents, sources)


def _there_and_back(
    region: Region,
    inputs: Values,
    sources: Values,
    weights: Weights,
    cotangents: Cotangents,
    is_linear: bool,
) -> Values:
    builder, back = active(), Block()
    copy = region_of([], lambda: inline(region, inputs))
    targets = [result for result, weight in zip(copy.results, weights, strict=True) if weight]
    moving = {x for x in activity.between(copy, sources, targets) if isinstance(x, Var)}
    with builder.inside(back):
        _Sweep(moving, cotangents, set(), is_linear).region(copy, weights)
    builder.block.nodes += [*copy.nodes, *back.nodes]
    return copy.results


def _found(cotangents: Cotangents, values: Values) -> list[Value]:
    return [or_zero(cotangents.get(value), cotangent_type(value)) for value in values]


class _Sweep:
    def __init__(
        self, moving: Set[Value], cotangents: Cotangents, buffers: Set[Value], is_linear: bool
    ) -> None:
        self.moving, self.cotangents = moving, cotangents
        self.buffers, self.is_linear = buffers, is_linear

    def add(self, values: Values, changes: Weights) -> None:
        for value, change in zip(values, changes, strict=True):
            if change and value in self.moving:
                add_to(self.cotangents, value, cast(change, cotangent_type(value).dtype))

    def sources(self, node: Node) -> list[Var]:
        return [var for var in Region([], [node], []).captures() if var in self.moving]

    def region(self, region: Region, weights: Weights) -> None:
        self.add(region.results, weights)
        region.nodes = nodes = list(region.nodes)
        for position, node in reversed(list(enumerate(nodes))):
            own = [self.cotangents.pop(output, None) for output in node.outputs]
            if any(own) and self.sources(node):
                nodes[position] = self.node(node, own) or node

    def node(self, node: Node, weights: Weights) -> Node | None:
        """Emit its way back, and return what is to take its place, if anything."""
        match node:
            case Apply() if weights[0] and activity.is_differentiable(node):
                with rounding_as(node):
                    pull_through(node, weights[0], self.moving, self.cotangents)
            case Branch():
                return self.branch(node, weights)
            case Loop():
                return self.loop(node, weights)
            case Map():
                self.map(node, weights)
            case Call() if node.catches:
                self.catching_call(node, weights)
            case Call(rule=Dual() as dual):
                self.call_with_dual(node, dual, weights)
            case Call(rule=Emitters(pull=pull)):
                moving = [n for n, value in enumerate(node.inputs) if value in self.moving]
                self.add([node.inputs[n] for n in moving], pull(node.inputs, moving, weights))
            case Call() if node.rule and not self.is_linear:
                self.call_with_rule(node, weights)
            case Call(rule=Rule() as rule) if has_transpose(
                node, (value in self.moving for value in node.inputs)
            ):
                self.call_with_transpose(node, rule, weights[0])
            case Call():
                self.again(node.body, node.inputs, self.sources(node), weights, self.cotangents)
        return None

    def again(
        self, body: Region, inputs: Values, sources: Values, weights: Weights, found: Cotangents
    ) -> None:
        _there_and_back(unchecked(body), inputs, sources, weights, found, self.is_linear)

    def known(self, values: Values) -> Cotangents:
        return {value: self.cotangents[value] for value in values if value in self.cotangents}

    def branch(self, node: Branch, weights: Weights) -> Branch:
        sources = self.sources(node)

        def way_back(arm: Region) -> Values:
            found = self.known(sources)
            _Sweep(self.moving, found, self.buffers, self.is_linear).region(arm, weights)
            return _found(found, sources)

        (first, if_true), (second, if_false) = (
            split(arm, region_of([], functools.partial(way_back, arm)), self.buffers)
            for arm in node.regions
        )
        residuals = [Var(var.type) for var in (*first, *second)]
        changes = structures.branch(
            node.inputs[0],
            lambda: inline(if_true, residuals[: len(first)]),
            lambda: inline(if_false, residuals[len(first) :]),
        )
        self.cotangents.update(zip(sources, changes, strict=True))
        unset = [Undefined.of(var.type) for var in residuals]
        return replace(
            node,
            outputs=[*node.outputs, *residuals],
            if_true=_with_results(node.if_true, [*first, *unset[len(first) :]]),
            if_false=_with_results(node.if_false, [*unset[: len(first)], *second]),
        )

    def loop(self, node: Loop, weights: Weights) -> Node | None:
        sources, strategy = self.sources(node), node.reversal.gradient
        if strategy == "forward" or (strategy == "auto" and forward.suits(node.body, sources)):
            self.by_tangents(node, sources, weights)
            return None
        carried = [n for n, param in enumerate(node.body.params) if param in self.moving]
        captured = [var for var in node.body.captures() if var in self.moving]
        after = [or_zero(weights[n], cotangent_type(node.outputs[n])) for n in carried]
        after += _found(self.cotangents, captured)
        substitutes: list[Node] = []

        def substitute(emit_loop: Callable[[], Values]) -> Values:
            body = region_of([], emit_loop).closed()
            extras = [Var(result.type) for result in body.results[len(node.outputs) :]]
            outputs = [*node.outputs, *extras]
            substitutes.append(Call(inputs=body.params, outputs=outputs, name="saving", body=body))
            return extras

        before = loops.reverse(node, self.trip(node, carried, captured), after, substitute)
        self.cotangents.update(zip(captured, before[len(carried) :], strict=True))
        self.add([node.inputs[n + 1] for n in carried], before[: len(carried)])
        return substitutes[0]

    def trip(self, node: Loop, carried: Sequence[int], captured: Values) -> Trip:
        body, buffers = node.body, buffers_of(node, self.buffers)
        threaded = [*(body.params[n] for n in carried), *captured]

        def way_back(*after: Value) -> Values:
            weights = dict(zip(carried, after, strict=False))
            found: Cotangents = dict(zip(captured, after[len(carried) :], strict=True))
            inner = _Sweep(self.moving, found, buffers, self.is_linear)
            inner.region(body, list(map(weights.get, range(len(body.results)))))
            return _found(found, threaded)

        backward = region_of(list(map(cotangent_type, threaded)), way_back)
        backward.params = [body.params[0], *backward.params]
        saved, backward = split(body, backward, buffers)
        return Trip(_with_results(body, saved), backward)

    def by_tangents(self, node: Node, sources: Values, weights: Weights) -> None:
        region = unchecked(Region([], [node], node.outputs)).closed()
        wanted = [region.params.index(source) for source in sources]
        _, changes = forward.gradients(
            region, region.params, wanted, weights, op.weigh, self.is_linear
        )
        self.add(sources, changes)

    def map(self, node: Map, weights: Weights) -> None:
        assert isinstance(node.size, int)
        own = [n for n, is_batched in enumerate(node.is_batched) if is_batched]
        stacked = {n: x for n, x in enumerate(weights) if x and n not in node.summed}
        parts = [n for n in own if node.inputs[n] in self.moving]
        others = [x for n, x in enumerate(node.inputs) if n not in own and x in self.moving]
        shared = list(dict.fromkeys(others))

        def element(_: Value, *values: Value) -> Values:
            inputs = dict(enumerate(node.inputs)) | dict(zip(own, values, strict=False))
            given = dict(enumerate(weights)) | dict(zip(stacked, values[len(own) :], strict=True))
            sources, found = [*(inputs[n] for n in parts), *shared], dict[Value, Value]()
            self.again(node.body, list(inputs.values()), sources, list(given.values()), found)
            return _found(found, sources)

        operands = [shaping.iota(node.size), *(node.inputs[n] for n in own), *stacked.values()]
        changes = structures.mapped(operands, element, range(len(parts), len(parts) + len(shared)))
        self.add([*(node.inputs[n] for n in parts), *shared], changes)

    def catching_call(self, node: Call, weights: Weights) -> None:
        sources, given = self.sources(node), [weight for weight in weights if weight]

        def succeeded() -> Values:
            found = self.known(sources)
            self.again(node.body, node.inputs, sources, weights[:-1], found)
            return _found(found, sources)

        def failed() -> Values:
            """NaN at every order, unless the cotangents are all zero."""
            size = _sum([emit(op.absolute, weight) for weight in given])
            poison = emit(op.nan_unless, FALSE, cast(_sum(sources), size.type.dtype))
            change = scaled(size, poison)
            before = _found(self.cotangents, sources)
            return [emit(op.add, x, cast(change, x.type.dtype)) for x in before]

        changes = structures.branch(node.outputs[-1], succeeded, failed)
        self.cotangents.update(zip(sources, changes, strict=True))

    def call_with_transpose(self, node: Call, rule: Rule, weight: Tangent) -> None:
        assert rule.transpose and weight
        inputs, last = list(node.inputs), rule.arity - 1
        inputs[last] = cast(weight, node.outputs[0].type.dtype)
        self.add([node.inputs[last]], inline(rule.transpose, inputs))

    def call_with_dual(self, node: Call, dual: Dual, weights: Weights) -> None:
        given = {n: cast(x, node.outputs[n].type.dtype) for n, x in enumerate(weights) if x}
        total = dual.region(list(given))
        one = Constant(1, total.results[0].type.dtype)
        inputs = [*node.inputs, *given.values()]
        self.again(total, inputs, self.sources(node), [one], self.cotangents)

    def call_with_rule(self, node: Call, weights: Weights) -> None:
        """The rule gives a linear function of the tangents, whose gradient is the same anywhere."""
        call, sources = Region([], [node], node.outputs).closed(), self.sources(node)

        def linear(*tangents: Value) -> Values:
            direction = list(map(dict(zip(sources, tangents, strict=True)).get, call.params))
            _, (pushed,) = push_forward(call, call.params, [direction])
            return [or_zero(x, output.type) for x, output in zip(pushed, node.outputs, strict=True)]

        region = region_of(types_of(sources), linear).closed()
        zeros = [_variable_zeros(source.type) for source in sources]
        pairs = zip(zeros, sources, strict=True)
        found: Cotangents = {new: self.cotangents[x] for new, x in pairs if x in self.cotangents}
        inputs = [*zeros, *region.params[len(sources) :]]
        _there_and_back(unchecked(tidy(region)), inputs, zeros, weights, found, is_linear=True)
        self.cotangents.update(zip(sources, _found(found, zeros), strict=True))


def _variable_zeros(type: Type) -> Var:
    """Not folded, since only a variable can have a cotangent."""
    zero, params = Constant(0, type.dtype), {"shape": type.shape}
    return active().append(Apply(inputs=[zero], primitive=arrays.broadcast, params=params))[0]


def _with_results(region: Region, extras: Values) -> Region:
    return replace(region, results=[*region.results, *extras])


def _sum(values: Values) -> Value:
    return dot([Constant(1, value.type.dtype) for value in values], values, op.scale)
