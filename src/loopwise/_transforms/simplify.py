"""One forward pass that folds constants, shares repeated work, inlines calls and flattens
cheap branches. It never changes a bit of any result."""

import math
from collections import ChainMap
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from loopwise._ir.flow import cost
from loopwise._ir.graph import FALSE, TRUE, Constant, Node, Region, Undefined, Value, Var
from loopwise._ir.ops import arrays
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply, Primitive
from loopwise._ir.ops.structured import Branch, Call, Check, Effect, Loop, Map, can_fail
from loopwise._ir.types import BOOL
from loopwise._ir.verifier import verified
from loopwise._transforms.products import guarded_product

# Up to this cost, running an arm regardless is cheaper than testing whether any element needs it.
CHEAP_ARM = 16

Expand = Callable[[Apply], Region | None]
Values = dict[Var, Value]  # what each variable of the old graph has become


def simplify(
    program: Region,
    *,
    known: Mapping[Var, Value] | None = None,
    expand: Expand | None = None,
    differentiable: bool = False,
) -> Region:
    """`known` gives values for some variables; `expand` gives subgraphs for some primitives.

    Unless the result must stay `differentiable`, what only derivatives need is dropped.
    """
    return verified(_Simplifier(known or {}, expand, differentiable).closed(program))


class _Simplifier:
    def __init__(
        self, known: Mapping[Var, Value], expand: Expand | None, differentiable: bool
    ) -> None:
        self.known = dict(known)
        self.expand = expand
        self.differentiable = differentiable
        self.nodes: list[Node] = []
        self.computed: ChainMap[Hashable, Sequence[Value]] = ChainMap()
        self.producers: dict[Value, Apply] = {}
        self.kept_bodies: dict[Region, Region] = {}

    def closed(self, region: Region) -> Region:
        known = {var: value for var, value in self.known.items() if isinstance(value, Constant)}
        return _Simplifier(known, self.expand, self.differentiable).nested(region, {})

    def nested(self, region: Region, values: Values) -> Region:
        outer = self.nodes, self.computed
        self.nodes, self.computed = [], self.computed.new_child()
        params = [Var(param.type) for param in region.params]
        results = self.inline(region, params, values)
        rebuilt = Region(params, self.nodes, results, region.is_unlikely)
        self.nodes, self.computed = outer
        return rebuilt

    def inline(self, region: Region, inputs: Sequence[Value], values: Values) -> list[Value]:
        pairs = zip(region.params, inputs, strict=True)
        values.update((param, self.known.get(param, value)) for param, value in pairs)
        for node in region.nodes:
            outputs = self.node(node, _look_up(node.inputs, values), values)
            values.update(zip(node.outputs, outputs, strict=True))
        return _look_up(region.results, values)

    def node(self, node: Node, inputs: list[Value], values: Values) -> Sequence[Value]:
        match node:
            case Apply() if node.outputs[0] in self.known:
                return [self.known[node.outputs[0]]]
            case Apply():
                return [self.apply(replace(node, inputs=inputs))]
            case Check():
                return self.check(node, inputs)
            case Branch():
                return self.branch(node, inputs[0], values)
            case Loop() if inputs[1] == FALSE:
                return inputs[1:]
            case Loop():
                return self.loop(node, inputs, values)
            case Call() if node.catches:
                return self.catching_call(node, inputs, values)
            case Call():
                return self.once((node.body, *inputs), lambda: self.call(node, inputs))
            case Map():
                return self.append(replace(node, inputs=inputs, body=self.closed(node.body)))
        assert isinstance(node, Effect)
        return self.append(replace(node, inputs=inputs))

    def append(self, node: Node) -> Sequence[Var]:
        self.nodes.append(node)
        return node.define_outputs()

    def once(self, key: Hashable, compute: Callable[[], Sequence[Value]]) -> Sequence[Value]:
        for scope in self.computed.maps:
            if key in scope:
                return scope[key]
        self.computed[key] = outputs = compute()
        return outputs

    def emit(self, primitive: Primitive, *inputs: Value, **params: Any) -> Value:
        return self.apply(Apply(inputs=inputs, primitive=primitive, params=params))

    def apply(self, node: Apply) -> Value:
        # Folding an inexact primitive would give NumPy's rounding, and not the backend's.
        folded = node.primitive.fold(node.inputs, node.params) if node.primitive.exact else None
        if simpler := folded or self.simpler(node):
            return simpler

        def compute() -> Sequence[Value]:
            if self.expand and (subgraph := self.expand(node)):
                return self.inline(subgraph, node.inputs, {})
            self.producers[self.append(node)[0]] = node
            return node.outputs

        return self.once(
            (node.primitive, node.fast_math, *node.params.values(), *node.inputs), compute
        )[0]

    def simpler(self, node: Apply) -> Value | None:
        if not node.primitive.is_elementwise:
            return self.rearranged(node)
        found = self.identity(node)
        if not found or not any(value.type.shape for value in node.inputs):
            return found
        return self.emit(arrays.broadcast, found, shape=node.output_types()[0].shape)

    def rearranged(self, node: Apply) -> Value | None:
        primitive, inputs = node.primitive, node.inputs
        if primitive is arrays.weighed_matmul and not self.differentiable:
            return self.inline(guarded_product(*(x.type for x in inputs)), inputs, {})[0]
        if primitive in (arrays.reshape, arrays.broadcast) and (
            inputs[0].type.shape == node.params["shape"]
        ):
            return inputs[0]
        if not inputs or not (source := self.producers.get(inputs[0])):
            return None
        if primitive is source.primitive and primitive in (arrays.reshape, arrays.broadcast):
            return self.emit(primitive, *source.inputs, **node.params)
        if primitive is source.primitive is arrays.transpose:
            axes = tuple(source.params["axes"][axis] for axis in node.params["axes"])
            is_undone = axes == tuple(sorted(axes))
            return (
                source.inputs[0] if is_undone else self.emit(primitive, *source.inputs, axes=axes)
            )
        if primitive is arrays.index and source.primitive in (op.cast, op.stop_gradient):
            # So that a table is never converted whole.
            entries = self.emit(primitive, *source.inputs, *inputs[1:], **node.params)
            return self.apply(replace(source, inputs=[entries]))
        return None

    def identity(self, node: Apply) -> Value | None:
        primitive, inputs = node.primitive, node.inputs
        if primitive is op.select:
            return self.selection(*inputs)
        if primitive in op.DERIVATIVE_ONLY and not self.differentiable:
            return self.without_derivatives(node)
        if primitive is op.bitwise_invert:
            return self.inverted(inputs[0])
        dtype = inputs[0].type.dtype
        if dtype == BOOL and primitive in (op.bitwise_and, op.bitwise_or):
            a, b = inputs
            neutral, absorbing = (TRUE, FALSE) if primitive is op.bitwise_and else (FALSE, TRUE)
            if absorbing in inputs or self.inverted(a) is b or self.inverted(b) is a:
                return absorbing
            return a if b in (a, neutral) else b if a == neutral else None
        if primitive is op.multiply or (primitive is op.add and dtype.kind in "iu"):
            a, b = inputs
            neutral = Constant(int(primitive is op.multiply), dtype)
            return a if b == neutral else b if a == neutral else None
        if primitive in (op.floor_divide, op.remainder) and dtype.kind == "i":
            return self.by_power_of_two(primitive, *inputs)
        return None

    def by_power_of_two(self, primitive: Primitive, a: Value, b: Value) -> Value | None:
        divisor = int(b.value) if isinstance(b, Constant) and not b.type.shape else 0
        if divisor <= 0 or divisor.bit_count() > 1:
            return None
        if primitive is op.remainder:
            return self.emit(op.bitwise_and, a, Constant(divisor - 1, b.type.dtype))
        return self.emit(
            op.bitwise_right_shift, a, Constant(divisor.bit_length() - 1, b.type.dtype)
        )

    def without_derivatives(self, node: Apply) -> Value:
        primitive, inputs, dtype = node.primitive, node.inputs, node.inputs[-1].type.dtype
        if primitive is op.nan_unless:
            return self.emit(op.select, *inputs, Constant(math.nan, dtype))
        if primitive is op.stop_gradient:
            return inputs[0]
        zero = Constant(0, dtype)
        counts = self.emit(op.not_equal, inputs[0], zero)
        if primitive is op.weigh:
            counts = self.emit(op.bitwise_and, counts, self.emit(op.not_equal, inputs[1], zero))
        product = self.apply(replace(node, primitive=op.multiply))
        return self.emit(op.select, counts, product, zero)

    def inverted(self, value: Value) -> Value | None:
        """The value that this one is the inverse of."""
        producer = self.producers.get(value)
        return producer.inputs[0] if producer and producer.primitive is op.bitwise_invert else None

    def selection(self, condition: Value, a: Value, b: Value) -> Value | None:
        if condition in (TRUE, FALSE) or condition == Undefined(BOOL):
            return a if condition == TRUE else b
        if a == b or isinstance(b, Undefined):
            return a
        if isinstance(a, Undefined):
            return b
        if opposite := self.inverted(condition):
            return self.emit(op.select, opposite, b, a)
        if a in (TRUE, condition) and a.type.dtype == BOOL:
            return self.emit(op.bitwise_or, condition, b)
        if b in (FALSE, condition) and b.type.dtype == BOOL:
            return self.emit(op.bitwise_and, condition, a)
        if a == FALSE:
            return self.emit(op.bitwise_and, self.emit(op.bitwise_invert, condition), b)
        if b == TRUE:
            return self.emit(op.bitwise_or, self.emit(op.bitwise_invert, condition), a)
        return None

    def check(self, node: Check, inputs: list[Value]) -> Sequence[Value]:
        if inputs[0] == TRUE:
            return ()
        return self.once((Check, inputs[0]), lambda: self.append(replace(node, inputs=inputs)))

    def branch(self, node: Branch, condition: Value, values: Values) -> Sequence[Value]:
        if isinstance(condition, Constant):
            return self.inline(node.if_true if condition.value else node.if_false, [], values)
        arms = [self.nested(arm, values) for arm in node.regions]
        pairs = list(zip(arms[0].results, arms[1].results, strict=True))
        if all(map(is_cheap, arms)) and not any(map(_differ, pairs)):
            skips = self.emit(op.bitwise_invert, condition), condition
            results = [self.speculate(arm, skip) for arm, skip in zip(arms, skips, strict=True)]
            return [self.emit(op.select, condition, *pair) for pair in zip(*results, strict=True)]
        # Only what an arm computes has to come out of the branch.
        inner = {output for arm in arms for each in arm.nodes for output in each.outputs}
        kept = [pair for pair in dict.fromkeys(pairs) if _differ(pair) or inner.intersection(pair)]
        if_true, if_false = (replace(arms[n], results=[pair[n] for pair in kept]) for n in (0, 1))
        outputs = self.append(Branch(inputs=[condition], if_true=if_true, if_false=if_false))
        merged = dict(zip(kept, outputs, strict=True))
        return [merged.get(pair) or self.emit(op.select, condition, *pair) for pair in pairs]

    def loop(self, node: Loop, inputs: list[Value], values: Values) -> Sequence[Value]:
        body = node.body
        carried = zip(inputs[2:], body.params[1:], body.results[1:], node.outputs[1:], strict=True)
        for initial, param, result, output in carried:
            never_changes = result in (initial, param)
            if never_changes and not isinstance(initial, Undefined):
                self.known[param] = self.known[output] = initial
        copy = replace(node, inputs=inputs, body=self.nested(body, values))
        rebuilt = _without_repeats(copy, self.append(copy))
        for param in body.params:
            self.known.pop(param, None)
        return [self.known.pop(old, new) for old, new in zip(node.outputs, rebuilt, strict=True)]

    def speculate(self, arm: Region, is_skipped: Value) -> list[Value]:
        """Run an arm for every element. Its checks only bind those that take it."""
        values: Values = {}
        for node in arm.nodes:
            inputs = _look_up(node.inputs, values)
            if isinstance(node, Check):
                inputs[0] = self.emit(op.bitwise_or, is_skipped, inputs[0])
            values.update(zip(node.outputs, self.node(node, inputs, values), strict=True))
        return _look_up(arm.results, values)

    def catching_call(self, node: Call, inputs: list[Value], values: Values) -> Sequence[Value]:
        rebuilt = replace(node, inputs=inputs, body=self.nested(node.body, values))
        if can_fail(rebuilt):
            return self.append(rebuilt)
        return [*self.inline(rebuilt.body, inputs, {}), TRUE]

    def call(self, node: Call, inputs: list[Value]) -> Sequence[Value]:
        if node.rule and self.differentiable:
            return self.append(replace(node, inputs=inputs))
        if not (node.rare or node.routine):
            return self.inline(node.body, inputs, {})
        if node.body not in self.kept_bodies:
            self.kept_bodies[node.body] = self.closed(node.body)
        return self.append(replace(node, inputs=inputs, body=self.kept_bodies[node.body]))


def _without_repeats(loop: Loop, outputs: Sequence[Var]) -> list[Var]:
    """After `return x` in a loop, the result starts undefined and ends as `x`, so it is `x`."""
    slots = list(zip(loop.inputs[1:], loop.body.results, outputs, strict=True))
    defined = {result: out for start, result, out in slots if not isinstance(start, Undefined)}
    return [
        defined.get(result, output) if isinstance(start, Undefined) else output
        for start, result, output in slots
    ]


def _look_up(old: Sequence[Value], values: Values) -> list[Value]:
    return [values.get(value, value) if isinstance(value, Var) else value for value in old]


def _differ(pair: tuple[Value, Value]) -> bool:
    """Whether these are two arrays, which a select would copy where a branch need not."""
    is_free = pair[0] == pair[1] or any(isinstance(each, Undefined) for each in pair)
    return bool(pair[0].type.shape) and not is_free


def is_cheap(arm: Region) -> bool:
    is_plain = all(
        isinstance(node, Check) or (isinstance(node, Apply) and not node.outputs[0].type.shape)
        for node in arm.nodes
    )
    return is_plain and cost(arm.nodes) <= CHEAP_ARM
