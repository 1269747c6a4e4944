"""Gradients from one forward direction for each number, which needs no memory."""

from collections.abc import Sequence

from loopwise._ir.graph import Constant, Region, Value
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply, Primitive
from loopwise._ir.ops.structured import Map
from loopwise._ir.types import Type
from loopwise._trace import shaping
from loopwise._trace.builder import emit
from loopwise._trace.scalars import cast
from loopwise._transforms import structures
from loopwise._transforms.jvp import Direction, inline, push_forward
from loopwise._transforms.structures import integer
from loopwise._transforms.tangents import Tangent, dot

# Up to this many, tangents cost less than storing steps and running them again does.
_FEW = 8
# Each direction is a copy of the code, so more than these are taken in turn.
MOST_AT_ONCE = 16


def suits(region: Region, sources: Sequence[Value]) -> bool:
    """Not where the work on one entry can fail: that is NaN in every entry's direction."""
    if sum(value.type.size for value in sources) > _FEW:
        return False
    parts = [node.body for node in region.walk() if isinstance(node, Map)]
    return not any(
        isinstance(node, Apply)
        and node.primitive is op.nan_unless
        and not (node in region.nodes and node.outputs[0] in region.results)  # the whole fails
        for part in ([region] if any(value.type.shape for value in sources) else parts)
        for node in part.walk()
    )


def unit(inputs: Sequence[Value], position: int, entry: Value) -> Direction:
    """The direction of one entry, counted in C order, of one input."""
    type = inputs[position].type
    tangent: Value = Constant(1, type.dtype)
    if type.shape:
        is_entry = emit(op.equal, shaping.iota(type.size), entry)
        tangent = shaping.reshape(cast(is_entry, type.dtype), type.sizes)
    return [tangent if n == position else None for n in range(len(inputs))]


def units(inputs: Sequence[Value], wanted: Sequence[int]) -> list[Direction]:
    return [unit(inputs, n, integer(k)) for n in wanted for k in range(inputs[n].type.size)]


def gradients(
    region: Region,
    inputs: Sequence[Value],
    wanted: Sequence[int],
    weights: Sequence[Tangent],
    product: Primitive,
    is_linear: bool = False,
) -> tuple[list[Value], list[Value]]:
    """As `pull_back`. The weights multiply the tangents with `product`."""

    def assembled(position: int, slopes: Sequence[Value]) -> Value:
        type = inputs[position].type
        entries = [cast(slope, type.dtype) for slope in slopes]
        if not type.shape:
            return entries[0]
        return (
            shaping.reshape(shaping.stack(entries), type.sizes) if entries else shaping.zeros(type)
        )

    def in_turn(position: int) -> Value:
        type = inputs[position].type

        def one(entry: Value, gradient: Value) -> list[Value]:
            _, (pushed,) = push_forward(region, inputs, [unit(inputs, position, entry)], is_linear)
            return [
                shaping.update(gradient, cast(dot(weights, pushed, product), type.dtype), entry)
            ]

        flat = shaping.zeros(Type(type.dtype, (type.size,)))
        filled = structures.repeat(integer(type.size), [flat], one)[0] if type.size else flat
        return shaping.reshape(filled, type.sizes)

    sizes = [inputs[position].type.size for position in wanted]
    if sum(sizes) > MOST_AT_ONCE:
        return inline(region, inputs), list(map(in_turn, wanted))
    results, pushed = push_forward(region, inputs, units(inputs, wanted), is_linear)
    slopes = (dot(weights, each, product) for each in pushed)
    pairs = zip(wanted, sizes, strict=True)
    return results, [assembled(n, [next(slopes) for _ in range(size)]) for n, size in pairs]
