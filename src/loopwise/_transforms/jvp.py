"""Forward-mode differentiation, in several directions at once.

Tangents ride along in loops and branches, so nothing is stored and a derivative follows exactly
the steps that its value took. The result is ordinary graph, and so can be differentiated again.
"""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace

from loopwise._errors import TraceError
from loopwise._ir.flow import closure
from loopwise._ir.graph import Constant, Region, Undefined, Value, Var, types_of
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Branch, Call, Check, Draw, Dual, Emitters, Loop, Map, Rule
from loopwise._trace import shaping
from loopwise._trace.builder import Block, active, emit
from loopwise._trace.scalars import cast
from loopwise._transforms.activity import dependences, is_differentiable
from loopwise._transforms.linearity import has_transpose, is_linear
from loopwise._transforms.primitive_rules import tangents_of
from loopwise._transforms.prune import prune
from loopwise._transforms.structures import closed_region
from loopwise._transforms.tangents import Tangent, dot, is_float, or_zero, plus, rounding_as, scaled

Direction = Sequence[Tangent]  # one tangent for each input, or for each result
Pushed = tuple[list[Value], list[list[Tangent]]]

Slots = list[tuple[int, int]]  # the direction and the position of each of some tangents


def push_forward(
    region: Region,
    inputs: Sequence[Value],
    directions: Sequence[Direction],
    is_linear: bool = False,
    is_directional: bool = False,
) -> Pushed:
    """Emit a copy of a closed region; return its results, and their tangents in each direction.

    One that `is_linear` in what varies is its own derivative, so it needs no call's rule.
    With `is_directional` there is one direction, and calls use their rules for that case.
    """
    pusher = _Pusher(region, inputs, directions, is_linear, is_directional)
    pusher.nodes(region)
    results = [pusher.value(result) for result in region.results]
    return results, [[known.get(result) for result in region.results] for known in pusher.tangents]


def inline(region: Region, inputs: Sequence[Value]) -> list[Value]:
    return push_forward(region, inputs, [])[0]


class _Pusher:
    def __init__(
        self,
        region: Region,
        inputs: Sequence[Value],
        directions: Sequence[Direction],
        is_linear: bool,
        is_directional: bool,
    ) -> None:
        self.builder, self.is_linear, self.is_directional = active(), is_linear, is_directional
        self.values: dict[Value, Value] = dict(zip(region.params, inputs, strict=True))
        self.tangents: list[dict[Value, Tangent]] = [
            dict(zip(region.params, direction, strict=True)) for direction in directions
        ]
        edges = dependences(region) if directions else []
        # What may have a tangent, which loops and branches must know before they are rebuilt.
        self.varying = [
            closure((param for param, tangent in known.items() if tangent is not None), edges)
            for known in self.tangents
        ]

    def value(self, old: Value) -> Value:
        return self.values.get(old, old)

    def within(
        self, body: Region, inputs: Sequence[Value], directions: Sequence[Direction]
    ) -> Pushed:
        return push_forward(body, inputs, directions, self.is_linear, self.is_directional)

    def nodes(self, region: Region) -> None:
        for node in region.nodes:
            inputs = [self.value(value) for value in node.inputs]
            match node:
                case Apply():
                    self.apply(node, inputs)
                case Check() | Draw():
                    outputs = self.builder.append(replace(node, inputs=inputs))
                    self.values.update(zip(node.outputs, outputs, strict=True))
                case Branch():
                    self.branch(node, inputs)
                case Loop():
                    self.loop(node, inputs)
                case Map():
                    self.map(node, inputs)
                case Call() if node.catches:
                    self.catching_call(node)
                case Call():
                    self.call(node, inputs)

    def apply(self, node: Apply, inputs: list[Value]) -> None:
        (output,) = node.outputs
        (self.values[output],) = self.builder.append(copy := replace(node, inputs=inputs))
        moving = [known for known in self.tangents if any(map(known.get, node.inputs))]
        if moving and is_differentiable(node):
            with rounding_as(node):
                found = tangents_of(copy, [list(map(known.get, node.inputs)) for known in moving])
            for known, tangent in zip(moving, found, strict=True):
                known[output] = tangent

    def slots(self, variables: Sequence[Value]) -> Slots:
        return [
            (direction, position)
            for direction, varying in enumerate(self.varying)
            for position, var in enumerate(variables)
            if var in varying
        ]

    def gather(self, values: Sequence[Value], slots: Slots) -> list[Value]:
        """The new values, and then their tangents."""
        tangents = []
        for direction, position in slots:
            old = values[position]
            is_undefined = isinstance(old, Undefined)
            tangent = old if is_undefined else self.tangents[direction].get(old)
            tangents.append(or_zero(tangent, old.type))
        return [*map(self.value, values), *tangents]

    def scatter(self, old: Sequence[Value], slots: Slots, new: Sequence[Value]) -> None:
        """The inverse of `gather`."""
        self.values.update(zip(old, new, strict=False))
        for (direction, position), tangent in zip(slots, new[len(old) :], strict=True):
            self.tangents[direction][old[position]] = tangent

    def rebuilt(self, region: Region, params: list[Var], slots: Slots) -> Region:
        block = Block()
        with self.builder.inside(block):
            self.nodes(region)
            return block.region(params, self.gather(region.results, slots))

    def branch(self, node: Branch, inputs: list[Value]) -> None:
        slots = self.slots(node.outputs)
        if_true, if_false = (self.rebuilt(arm, [], slots) for arm in node.regions)
        outputs = self.builder.append(Branch(inputs=inputs, if_true=if_true, if_false=if_false))
        self.scatter(node.outputs, slots, outputs)

    def loop(self, node: Loop, inputs: list[Value]) -> None:
        slots = self.slots(node.body.params)
        initial = self.gather(node.inputs[1:], slots)
        params = [Var(value.type) for value in (inputs[0], *initial[1:])]
        self.scatter(node.body.params, slots, params)
        body = self.rebuilt(node.body, params, slots)
        outputs = self.builder.append(replace(node, inputs=[inputs[0], *initial], body=body))
        self.scatter(node.outputs, slots, outputs)

    def closed(self, node: Map | Call) -> tuple[Region, Slots, Slots]:
        """The body with tangents as further parameters and results, and which those are."""
        given, wanted, body = self.slots(node.inputs), self.slots(node.outputs), node.body

        def with_tangents(*values: Value) -> list[Value]:
            inputs = values[: len(body.params)]
            directions = _directions(len(self.tangents), len(inputs), given, values[len(inputs) :])
            results, pushed = self.within(body, inputs, directions)
            return [*results, *(or_zero(pushed[d][n], results[n].type) for d, n in wanted)]

        types = types_of([*body.params, *(body.params[position] for _, position in given)])
        return closed_region(types, with_tangents), given, wanted

    def map(self, node: Map, inputs: list[Value]) -> None:
        body, given, wanted = self.closed(node)
        sums = (n for n, (_, own) in enumerate(wanted, len(node.outputs)) if own in node.summed)
        inputs = self.gather(node.inputs, given)
        copy = replace(node, inputs=inputs, body=body, summed=(*node.summed, *sums))
        self.scatter(node.outputs, wanted, self.builder.append(copy))

    def call_with_dual(self, node: Call, dual: Dual) -> None:
        body, given, wanted = self.closed(node)
        rule = Dual(functools.partial(_dual_with_tangents, node, dual, given, wanted))
        copy = replace(node, inputs=self.gather(node.inputs, given), body=body, rule=rule)
        self.scatter(node.outputs, wanted, self.builder.append(copy))

    def catching_call(self, node: Call) -> None:
        slots = self.slots(node.outputs[:-1])
        *outputs, ok = self.builder.append(replace(node, body=self.rebuilt(node.body, [], slots)))
        self.scatter(node.outputs[:-1], slots, outputs)
        self.values[node.outputs[-1]] = ok

    def call(self, node: Call, inputs: list[Value]) -> None:
        directions = [[known.get(value) for value in node.inputs] for known in self.tangents]
        if not any(map(any, directions)):
            outputs = self.builder.append(replace(node, inputs=inputs))
            self.values.update(zip(node.outputs, outputs, strict=True))
            return
        if isinstance(node.rule, Dual):
            self.call_with_dual(node, node.rule)
            return
        if self.is_linear and has_transpose(node, map(any, zip(*directions, strict=True))):
            results, tangents = _by_itself(node, inputs, directions)
        # A linear function's rule applies that function to the tangent, which must not recur.
        elif node.rule is None or self.is_linear:
            results, tangents = self.within(node.body, inputs, directions)
        elif isinstance(node.rule, Emitters):
            results, tangents = node.rule.push(inputs, directions)
        elif (directional := node.rule.traced().directional) and self.is_directional:
            changes = map(or_zero, directions[0], types_of(inputs))
            found = inline(directional, [*inputs, *changes])
            results, tangents = found[: len(node.outputs)], [[*found[len(node.outputs) :]]]
        elif node.rule.region is None:
            raise _rule_error(node.rule, node.rule.problem)
        else:
            by_rule = _by_residual if node.rule.is_implicit else _by_rule
            results, tangents = by_rule(node, node.rule, node.rule.region, inputs, directions)
        self.values.update(zip(node.outputs, results, strict=True))
        for known, direction in zip(self.tangents, tangents, strict=True):
            known.update(zip(node.outputs, direction, strict=True))


def _directions(count: int, size: int, slots: Slots, tangents: Sequence[Value]) -> list[Direction]:
    given = dict(zip(slots, tangents, strict=True))
    return [[given.get((direction, n)) for n in range(size)] for direction in range(count)]


def _dual_with_tangents(
    node: Call, dual: Dual, given: Slots, wanted: Slots, weighted: Sequence[int]
) -> Region:
    """Weighting an output's tangent gives the tangent of weighting that output."""
    size, count = len(node.inputs), max(direction for direction, _ in given) + 1
    outputs = [*((-1, n) for n in range(len(node.outputs))), *wanted]  # -1 for the values

    def total(*values: Value) -> list[Value]:
        inputs, tangents = values[:size], values[size : size + len(given)]
        directions = _directions(count, size, given, tangents)
        pairs = zip((outputs[n] for n in weighted), values[size + len(given) :], strict=True)
        terms: list[Tangent] = []
        for direction, group in itertools.groupby(pairs, lambda pair: pair[0][0]):
            own = {position: weight for (_, position), weight in group}
            seeds = [[*directions[direction], *[None] * len(own)]] * (direction >= 0)
            value, pushed = push_forward(dual.region(list(own)), [*inputs, *own.values()], seeds)
            terms += pushed[0] if seeds else value
        return [dot([each and Constant(1, each.type.dtype) for each in terms], terms, op.scale)]

    inputs = [*node.inputs, *(node.inputs[position] for _, position in given)]
    weights = [node.outputs[outputs[n][1]] for n in weighted]
    return closed_region(types_of([*inputs, *weights]), total)


def _by_itself(node: Call, inputs: list[Value], directions: Sequence[Direction]) -> Pushed:
    """Calling a linear function again, and not its steps, keeps its rule and its routine."""

    def call(given: Direction) -> list[Value]:
        operands = [new or old for old, new in zip(inputs, given, strict=True)]
        return list(active().append(replace(node, inputs=operands)))

    return call(inputs), [[*call(each)] if any(each) else [None] for each in directions]


def _by_rule(
    node: Call, rule: Rule, region: Region, inputs: list[Value], directions: Sequence[Direction]
) -> Pushed:
    """Differentiating the rule in its own tangents applies it to all directions at once."""
    args, captures = inputs[: rule.arity], inputs[rule.arity :]
    floats = [position for position, arg in enumerate(args) if is_float(arg)]
    changes = region.params[rule.arity : rule.arity + len(floats)]
    if not is_linear(region, changes, region.results[len(node.outputs) :]):
        raise _rule_error(rule, "its rule is not linear in the tangents")
    zeros = [shaping.zeros(args[position].type) for position in floats]
    seeds = [
        [*[None] * len(args), *(each[position] for position in floats), *[None] * len(captures)]
        for each in directions
    ]
    results, pushed = push_forward(region, [*args, *zeros, *captures], seeds, is_linear=True)
    count = len(node.outputs)
    tangents = []
    for direction in pushed:
        given = iter(direction[count:])
        tangents.append([next(given) if is_float(output) else None for output in node.outputs])
    # The rule says nothing of what the function closes over, so for that its body must do. The
    # same goes for a table that a function of scalars looks things up in, if the rule ignores it.
    silent, used = set(range(rule.arity, len(inputs))), set(region.uses())
    if not any(output.type.shape for output in node.outputs):
        silent |= {
            n for n, x in zip(floats, changes, strict=True) if x.type.shape and x not in used
        }
    enclosed = [[x if n in silent else None for n, x in enumerate(each)] for each in directions]
    if any(map(any, enclosed)):
        pairs = zip(tangents, push_forward(node.body, inputs, enclosed)[1], strict=True)
        tangents = [list(map(plus, ruled, rest)) for ruled, rest in pairs]
    return results[:count], tangents


def _by_residual(
    node: Call, rule: Rule, region: Region, inputs: list[Value], directions: Sequence[Direction]
) -> Pushed:
    """The implicit function theorem. The solution is this same call, so it holds at every order."""
    if len(region.results) > 1:
        return _by_system(node, region, inputs, directions)
    solution, *aux = active().append(replace(node, inputs=inputs))
    dtype = solution.type.dtype
    along_solution = [Constant(1, dtype), *[None] * len(inputs)]
    seeds: list[Direction] = [along_solution, *([None, *each] for each in directions)]
    slope, *changes = (each[0] for each in push_forward(region, [solution, *inputs], seeds)[1])
    if slope is None:
        raise _rule_error(rule, "its residual does not depend on the solution")
    factor = emit(op.divide, Constant(-1, slope.type.dtype), slope)
    tangents = [
        [change and cast(scaled(change, factor), dtype), *[None] * len(aux)] for change in changes
    ]
    return [solution, *aux], tangents


def _by_system(
    node: Call, region: Region, inputs: list[Value], directions: Sequence[Direction]
) -> Pushed:
    """The same for several unknowns, where the rule also gives the inverse of the slope."""
    outputs: list[Value] = [*active().append(replace(node, inputs=inputs))]
    parts = outputs[: len(region.params) - len(inputs)]
    _, inverse = inline(region, [*parts, *inputs])
    residual = prune(Region(region.params, region.nodes, region.results[:1]))
    seeds = [[*[None] * len(parts), *each] for each in directions]
    tangents: list[list[Tangent]] = [[None] * len(outputs) for _ in directions]
    pushed = push_forward(residual, [*parts, *inputs], seeds)[1]
    for own, (change,) in zip(tangents, pushed, strict=True):
        if change is not None:
            terms = scaled(cast(change, inverse.type.dtype), emit(op.negative, inverse))
            moves = shaping.split(shaping.total(terms, [1]), [x.type.sizes for x in parts])
            own[: len(parts)] = map(cast, moves, (part.type.dtype for part in parts))
    return outputs, tangents


def _rule_error(rule: Rule, problem: str) -> TraceError:
    error = TraceError(f"this call cannot be differentiated: {problem}")
    error._locate(rule.location)
    return error
