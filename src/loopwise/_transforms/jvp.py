"""Forward-mode differentiation, in several directions at once.

Tangents ride along in loops and branches, so nothing is stored and a derivative follows exactly
the steps that its value took. The result is ordinary graph, and so can be differentiated again.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from loopwise._errors import TraceError
from loopwise._ir.flow import closure, copies
from loopwise._ir.graph import Constant, Node, Region, Undefined, Value, Var
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Branch, Call, Check, Loop, Rule
from loopwise._trace.builder import Block, active, emit
from loopwise._trace.scalars import cast, convert, value_of
from loopwise._transforms.tangents import (
    NAMESPACE,
    Tangent,
    is_float,
    operand,
    or_zero,
    plus,
    scaled,
)

Direction = Sequence[Tangent]  # one tangent for each input, or for each result
Pushed = tuple[list[Value], list[list[Tangent]]]

_LINEAR = (op.add, op.subtract, op.negative, op.select, op.cast, op.ldexp, op.nan_unless)


def push_forward(
    region: Region,
    inputs: Sequence[Value],
    directions: Sequence[Direction],
    is_linear: bool = False,
) -> Pushed:
    """Emit a copy of a closed region; return its results, and their tangents in each direction.

    One that `is_linear` in what varies is its own derivative, so it needs no call's rule.
    """
    pusher = _Pusher(region, inputs, directions, is_linear)
    pusher.nodes(region)
    results = [pusher.value(result) for result in region.results]
    return results, [[known.get(result) for result in region.results] for known in pusher.tangents]


def inline(region: Region, inputs: Sequence[Value]) -> list[Value]:
    return push_forward(region, inputs, [])[0]


def _spreads(region: Region) -> Iterator[tuple[Value, Value]]:
    for node in region.walk():
        is_custom = isinstance(node, Call) and node.rule
        if is_custom or (isinstance(node, Apply) and node.primitive.partials):
            yield from ((value, output) for value in node.inputs for output in node.outputs)
        else:
            yield from copies(node)


class _Pusher:
    def __init__(
        self,
        region: Region,
        inputs: Sequence[Value],
        directions: Sequence[Direction],
        is_linear: bool,
    ) -> None:
        self.builder, self.is_linear = active(), is_linear
        self.values: dict[Value, Value] = dict(zip(region.params, inputs, strict=True))
        self.tangents: list[dict[Value, Tangent]] = [
            dict(zip(region.params, direction, strict=True)) for direction in directions
        ]
        edges = (
            [pair for pair in _spreads(region) if all(map(is_float, pair))] if directions else []
        )
        # What may have a tangent, which loops and branches must know before they are rebuilt.
        self.varying = [
            closure((param for param, tangent in known.items() if tangent is not None), edges)
            for known in self.tangents
        ]

    def value(self, old: Value) -> Value:
        return self.values.get(old, old)

    def nodes(self, region: Region) -> None:
        for node in region.nodes:
            inputs = [self.value(value) for value in node.inputs]
            match node:
                case Apply():
                    self.apply(node, inputs)
                case Check():
                    self.builder.append(replace(node, inputs=inputs))
                case Branch():
                    self.branch(node, inputs)
                case Loop():
                    self.loop(node, inputs)
                case Call() if node.catches:
                    self.catching_call(node)
                case Call():
                    self.call(node, inputs)

    def apply(self, node: Apply, inputs: list[Value]) -> None:
        (output,) = node.outputs
        (result,) = self.builder.append(replace(node, inputs=inputs))
        self.values[output] = result
        directions = [[known.get(value) for value in node.inputs] for known in self.tangents]
        if not any(map(any, directions)):
            return
        if not node.primitive.partials or not is_float(output):
            return
        options = self.builder.options
        self.builder.options = options._replace(fast_math=node.fast_math)
        partials = node.primitive.partials(NAMESPACE, *map(operand, (result, *inputs)))
        for known, direction in zip(self.tangents, directions, strict=True):
            known[output] = _combined(node, inputs, partials, direction)
        self.builder.options = options

    def slots(self, variables: Sequence[Value]) -> list[tuple[int, int]]:
        """The direction and the position of each tangent that goes with these variables."""
        return [
            (direction, position)
            for direction, varying in enumerate(self.varying)
            for position, var in enumerate(variables)
            if var in varying
        ]

    def gather(self, values: Sequence[Value], slots: list[tuple[int, int]]) -> list[Value]:
        """The new values, and then their tangents."""
        tangents = []
        for direction, position in slots:
            old = values[position]
            is_undefined = isinstance(old, Undefined)
            tangent = old if is_undefined else self.tangents[direction].get(old)
            tangents.append(or_zero(tangent, old.type.dtype))
        return [*map(self.value, values), *tangents]

    def scatter(
        self, old: Sequence[Value], slots: list[tuple[int, int]], new: Sequence[Value]
    ) -> None:
        """The inverse of `gather`."""
        self.values.update(zip(old, new, strict=False))
        for (direction, position), tangent in zip(slots, new[len(old) :], strict=True):
            self.tangents[direction][old[position]] = tangent

    def rebuilt(self, region: Region, params: list[Var], slots: list[tuple[int, int]]) -> Region:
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
        outputs = self.builder.append(Loop(inputs=[inputs[0], *initial], body=body))
        self.scatter(node.outputs, slots, outputs)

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
        # A linear function's rule applies that function to the tangent, which must not recur.
        if node.rule is None or self.is_linear:
            results, tangents = push_forward(node.body, inputs, directions, self.is_linear)
        elif node.rule.region is None:
            raise _rule_error(node.rule, node.rule.problem)
        else:
            by_rule = _by_residual if node.rule.is_implicit else _by_rule
            results, tangents = by_rule(node, node.rule, node.rule.region, inputs, directions)
        self.values.update(zip(node.outputs, results, strict=True))
        for known, direction in zip(self.tangents, tangents, strict=True):
            known.update(zip(node.outputs, direction, strict=True))


def _combined(
    node: Apply, inputs: list[Value], partials: Sequence[object], direction: Direction
) -> Tangent:
    dtype = node.outputs[0].type.dtype
    if node.primitive is op.select and all(direction[1:]):  # one select, and not the sum of two
        return emit(op.select, inputs[0], *(or_zero(each, dtype) for each in direction[1:]))
    total = None
    for partial, tangent in zip(partials, direction, strict=True):
        if partial is None or tangent is None:
            continue
        if callable(partial):
            term = partial(operand(tangent))
            total = plus(total, cast(value_of(term), dtype))
        else:
            total = plus(total, scaled(tangent, convert(partial, dtype)))
    return total


def _by_rule(
    node: Call, rule: Rule, region: Region, inputs: list[Value], directions: Sequence[Direction]
) -> Pushed:
    """Differentiating the rule in its own tangents applies it to all directions at once."""
    args, captures = inputs[: rule.arity], inputs[rule.arity :]
    floats = [position for position, arg in enumerate(args) if is_float(arg)]
    changes = region.params[rule.arity : rule.arity + len(floats)]
    if not _is_linear(region, changes, region.results[len(node.outputs) :]):
        raise _rule_error(rule, "its rule is not linear in the tangents")
    zeros = [Constant(0, args[position].type.dtype) for position in floats]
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
    # The rule says nothing of what the function closes over, so for that its body must do.
    enclosed = [[*[None] * rule.arity, *each[rule.arity :]] for each in directions]
    if any(map(any, enclosed)):
        pairs = zip(tangents, push_forward(node.body, inputs, enclosed)[1], strict=True)
        tangents = [list(map(plus, ruled, rest)) for ruled, rest in pairs]
    return results[:count], tangents


def _by_residual(
    node: Call, rule: Rule, region: Region, inputs: list[Value], directions: Sequence[Direction]
) -> Pushed:
    """The implicit function theorem. The solution is this same call, so it holds at every order."""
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


def _is_linear(region: Region, tangents: Sequence[Var], results: Sequence[Value]) -> bool:
    """Whether `results`, and all that the region computes from `tangents`, are linear in them."""
    varying = closure(tangents, (pair for pair in _spreads(region) if all(map(is_float, pair))))

    def are_linear(terms: Sequence[Value]) -> bool:
        return all(
            x in varying or isinstance(x, Undefined) or (isinstance(x, Constant) and not x.value)
            for x in terms
        )

    def is_linear(node: Node) -> bool:
        inputs = node.inputs
        if isinstance(node, Call) and node.rule:  # its body is shared with calls on other values
            params = [
                new for old, new in zip(inputs, node.body.params, strict=True) if old in varying
            ]
            return not params or _is_linear(node.body, params, [])
        if not isinstance(node, Apply):
            return are_linear([old for old, new in copies(node) if new in varying])
        if varying.isdisjoint(inputs):
            return True
        if node.primitive in (op.multiply, op.scale, op.fma):
            is_product = sum(factor in varying for factor in inputs[:2]) == 1
            return is_product and are_linear(inputs[2:])
        if node.primitive is op.divide:
            return inputs[1] not in varying
        return node.primitive in _LINEAR and are_linear([x for x in inputs if is_float(x)])

    return all(map(is_linear, region.walk())) and are_linear(results)


def _rule_error(rule: Rule, problem: str) -> TraceError:
    error = TraceError(f"this call cannot be differentiated: {problem}")
    error._locate(rule.location)
    return error
