"""Writes out what only derivatives need, so that a loaded model has the function's slopes.

A backend would drop these primitives, or keep just their values.
"""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from loopwise._ir.flow import with_regions
from loopwise._ir.graph import Constant, Node, Region, Value, types_of
from loopwise._ir.ops import arrays
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply, Primitive
from loopwise._ir.ops.structured import Call, Rule
from loopwise._ir.types import FLOAT64, UINT64, Type
from loopwise._trace.builder import emit
from loopwise._trace.scalars import cast
from loopwise._transforms.jvp import inline
from loopwise._transforms.products import guarded_product
from loopwise._transforms.structures import closed_region


def with_slopes(body: Region) -> Region:
    overruled = set(_overruled(body))

    def changed(region: Region) -> Region:
        return replace(region, nodes=[*map(written_out, region.nodes)])

    def written_out(node: Node) -> Node:
        if not isinstance(node, Apply) or node.primitive not in _FORMS or node in overruled:
            return with_regions(node, changed)
        form = _form(node.primitive, *types_of(node.inputs))
        return Call(inputs=node.inputs, outputs=node.outputs, name=node.primitive.name, body=form)

    return changed(body)


def _overruled(body: Region) -> Iterator[Apply]:
    """Each `stop_gradient` whose work a rule undoes. A model has no rules, so it goes without."""
    stops = _stops(body)
    for call in body.walk():
        if not (isinstance(call, Call) and isinstance(call.rule, Rule)):
            continue
        yield from _stops(call.body)
        used = {*call.body.results}
        for node in call.body.walk():
            if any(x.type.dtype.kind == "f" for x in node.outputs):  # a test passes no slope on
                used.update(node.inputs, *(region.results for region in node.regions))
        for x, param in zip(call.inputs, call.body.params, strict=True):
            if call.rule.is_implicit and param in call.body.results:  # a solution found outside
                yield from (stop for stop in stops if x in stop.outputs)
            elif not call.rule.is_implicit and param not in used:  # it is there for its slope
                yield from (stop for stop in stops if x in stop.inputs)


def _stops(region: Region) -> list[Apply]:
    return [x for x in region.walk() if isinstance(x, Apply) and x.primitive is op.stop_gradient]


@functools.lru_cache(maxsize=256)
def _form(primitive: Primitive, *types: Type) -> Region:
    return closed_region(types, lambda *inputs: [_FORMS[primitive](*inputs)])


def _frozen(x: Value) -> Value:
    """Bits have no slope. Those of a float64 stay the same when `compute_dtype` widens a model."""
    bits = emit(op.bitcast, cast(x, FLOAT64), dtype=UINT64)
    return cast(emit(op.bitcast, bits, dtype=FLOAT64), x.type.dtype)


def _matmul(a: Value, b: Value) -> Value:
    return inline(with_slopes(guarded_product(a.type, b.type)), [a, b])[0]


def _product(a: Value, b: Value, *absorbing: Value) -> Value:
    """0 where one of the `absorbing` is. The product stands unless it is NaN, for its slope."""
    zero, product = Constant(0, a.type.dtype), emit(op.multiply, a, b)
    tests = (emit(op.not_equal, x, zero) for x in absorbing)
    counts = functools.reduce(functools.partial(emit, op.bitwise_and), tests)
    stands = emit(op.bitwise_or, counts, emit(op.equal, product, product))
    return emit(op.select, stands, product, zero)


def _nan_unless(ok: Value, x: Value) -> Value:
    one, nan = (Constant(each, x.type.dtype) for each in (1, math.nan))
    return emit(op.multiply, x, emit(op.select, ok, one, nan))


_FORMS: dict[Primitive, Callable[..., Value]] = {
    op.scale: lambda t, factor: _product(t, factor, t),
    op.weigh: lambda a, b: _product(a, b, a, b),
    op.nan_unless: _nan_unless,
    op.stop_gradient: _frozen,
    arrays.weighed_matmul: _matmul,
}
