"""Second derivatives of a number that depends on repeated eigenvalues or singular values.

Their vectors have no derivative, so the chain rule gives NaN, though the Hessian of a symmetric
function exists. But along any one direction, some basis of the eigenspace does move smoothly.
A gradient is the same in every basis, so it can be differentiated in that one, a direction at a
time. Only a whole gradient is sure to be so, which is why it is kept together as a call.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from loopwise._ir.graph import FALSE, Region, Value, types_of
from loopwise._ir.ops import arrays
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.structured import Call, Emitters, Rule
from loopwise._trace import shaping
from loopwise._trace.builder import active, emit
from loopwise._trace.scalars import cast
from loopwise._transforms import structures, tidy
from loopwise._transforms.jvp import Direction, Pushed, inline, push_forward
from loopwise._transforms.reverse.residuals import unchecked
from loopwise._transforms.tangents import Tangent, is_float, or_zero, plus

Values = Sequence[Value]
Pulled = tuple[list[Value], list[Value]]
PullBack = Callable[[Region, Values, Sequence[int], Sequence[Tangent]], Pulled]


def needs_directions(region: Region, weights: Sequence[Tangent]) -> bool:
    rules = (node.rule for node in region.walk() if isinstance(node, Call))
    is_of_a_number = [weight.type.size for weight in weights if weight] == [1]
    return is_of_a_number and any(isinstance(x, Rule) and x.traced().directional for x in rules)


def gradient(
    pull_back: PullBack,
    region: Region,
    inputs: Values,
    wanted: Sequence[int],
    weights: Sequence[Tangent],
) -> Pulled:
    """What `pull_back` emits, as a call with a rule."""
    ((position, weight),) = ((n, weight) for n, weight in enumerate(weights) if weight)
    outputs = _Gradient(pull_back, region, position, wanted).call(*inputs, weight)
    return outputs[: len(weights)], outputs[len(weights) :]


@dataclass
class _Gradient:
    """From a region's inputs and the weight of one result, to its results and some gradients."""

    pull_back: PullBack
    region: Region
    position: int
    wanted: Sequence[int]

    def plain(self, *operands: Value) -> list[Value]:
        count = len(self.region.results)
        weights = [operands[-1] if n == self.position else None for n in range(count)]
        results, gradients = self.pull_back(self.region, operands[:-1], self.wanted, weights)
        return [*results, *gradients]

    def call(self, *operands: Value) -> list[Value]:
        body = tidy(structures.closed_region(types_of(operands), self.plain))
        rule = Emitters(functools.partial(_push, body), self.pull)
        return list(active().append(Call(inputs=operands, name="gradient", body=body, rule=rule)))

    def pull(
        self, operands: Values, moving: Sequence[int], weights: Sequence[Tangent]
    ) -> list[Tangent]:
        """A Hessian is symmetric, so the way back is a way forward along the cotangents."""
        count, inputs = len(self.region.results), operands[:-1]
        own = [n for n in moving if n < len(inputs)]
        given = [x and cast(x, y.type.dtype) for x, y in zip(weights, self.outputs(), strict=True)]
        along = dict(zip(self.wanted, given[count:], strict=True))
        other = _Gradient(self.pull_back, self.region, self.position, own)
        whole = unchecked(structures.closed_region(types_of(operands), other.plain))
        _, (pushed,) = _push(tidy(whole), operands, [list(map(along.get, range(len(operands))))])
        found = pushed[count:]
        if any(given[:count]):
            pulled = self.pull_back(unchecked(self.region), inputs, own, given[:count])[1]
            found = list(map(plus, found, pulled))
        return [*found, pushed[self.position]][: len(moving)]

    def outputs(self) -> list[Value]:
        return [*self.region.results, *(self.region.params[n] for n in self.wanted)]


def _push(body: Region, inputs: Values, directions: Sequence[Direction]) -> Pushed:
    """The chain rule is cheaper, so it goes first. Where it fails, it spoils its results too."""
    results = inline(body, inputs)
    _, pushed = push_forward(unchecked(body), inputs, directions)
    used = [d for d, tangents in enumerate(pushed) if any(tangents)]
    slots = [(d, n) for d in used for n, tangent in enumerate(pushed[d]) if tangent]
    found = [or_zero(pushed[d][n], results[n].type) for d, n in slots]

    def one_by_one() -> Values:
        stacks = _each_direction(unchecked(body), inputs, [directions[d] for d in used])
        return [shaping.index(stacks[n], structures.integer(used.index(d))) for d, n in slots]

    if slots:
        has_nan = functools.reduce(functools.partial(emit, op.bitwise_or), map(_has_nan, found))
        chosen = structures.branch(has_nan, one_by_one, lambda: found)
        for (d, n), tangent in zip(slots, chosen, strict=True):
            pushed[d][n] = tangent
    return results, pushed


def _has_nan(x: Value) -> Value:
    return shaping.reduce(arrays.reduce_max, emit(op.not_equal, x, x)) if x.type.size else FALSE


def _each_direction(body: Region, inputs: Values, directions: Sequence[Direction]) -> Values:
    """Each result's tangents, stacked. Their own derivatives are NaN."""
    moving = [n for n in range(len(inputs)) if any(each[n] for each in directions)]
    stacks = [shaping.stack([or_zero(d[n], inputs[n].type) for d in directions]) for n in moving]

    def along(*tangents: Value) -> Values:
        direction = list(map(dict(zip(moving, tangents, strict=True)).get, range(len(inputs))))
        results, (pushed,) = push_forward(body, inputs, [direction], is_directional=True)
        return list(map(or_zero, pushed, types_of(results)))

    region = structures.region_of([], lambda: structures.mapped(stacks, along)).closed()
    return _undifferentiable(region, region.params)


def _undifferentiable(region: Region, inputs: Values) -> list[Value]:
    def nan(like: Value) -> Tangent:
        return shaping.full(like.type.sizes, math.nan, like.type.dtype) if is_float(like) else None

    def push(inputs: Values, directions: Sequence[Direction]) -> Pushed:
        outputs = _undifferentiable(region, inputs)
        return outputs, [[nan(x) if any(each) else None for x in outputs] for each in directions]

    rule = Emitters(push, lambda inputs, moving, _: [nan(inputs[n]) for n in moving])
    return list(active().append(Call(inputs=inputs, name="by directions", body=region, rule=rule)))
