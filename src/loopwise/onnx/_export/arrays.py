"""Applies a primitive, or a routine that ONNX has, to columns."""

from collections.abc import Sequence

from loopwise._backends.recurrences import by_doubling
from loopwise._ir.ops import arrays
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Call
from loopwise._ir.types import BOOL, FLOATS, INT32, INT64, Shape
from loopwise._transforms.routines import Routine, as_it_is
from loopwise._transforms.structures import Body
from loopwise.onnx._export import elementwise, windows
from loopwise.onnx._export.columns import Column, Lanes
from loopwise.onnx._export.graphs import Tensor


def apply(lanes: Lanes, node: Apply, inputs: Sequence[Column]) -> Column:
    primitive, params, output = node.primitive, node.params, node.outputs[0].type
    if not output.size or (inputs and not any(x.size for x in inputs)):
        return lanes.zeros(output)  # nothing, or sums of nothing
    if primitive.is_elementwise:
        tensors = [lanes.aligned(x, len(output.shape)) for x in inputs]
        result = elementwise.emit(lanes.graph, node, tensors)
        return Column(result, output.sizes, any(x.varies for x in inputs))
    if primitive is arrays.iota:
        return lanes.iota(params["size"])
    x, *others = inputs
    if primitive in arrays.REDUCTIONS:
        return reduce(lanes, primitive.name, x, params["axes"])
    if primitive in arrays.WRITES:
        adds = primitive is arrays.accumulate
        return windows.write(lanes, x, params["key"], others[1:], others[0], adds=adds)
    return {
        arrays.reshape: lambda: lanes.reshape(x, output.sizes),
        arrays.transpose: lambda: lanes.transpose(x, params["axes"]),
        arrays.broadcast: lambda: lanes.spread(x, x.varies, output.sizes),
        arrays.concat: lambda: lanes.concat(inputs, params["axis"]),
        arrays.index: lambda: windows.read(lanes, x, params["key"], others),
        arrays.matmul: lambda: matmul(lanes, x, others[0]),
    }[primitive]()


def reduce(lanes: Lanes, name: str, x: Column, axes: Shape) -> Column:
    if not axes:
        return x
    result = elementwise.reduce(lanes.graph, name, x.tensor, tuple(n + x.varies for n in axes))
    return Column(result, tuple(size for n, size in enumerate(x.core) if n not in axes), x.varies)


def matmul(lanes: Lanes, a: Column, b: Column) -> Column:
    """A shared matrix goes on the right, where it meets the rows of all lanes in one product."""
    if b.varies and not a.varies:
        *stack, rows, columns = range(len(a.core))
        axes = (*stack, columns, rows)
        turned = matmul(lanes, lanes.transpose(b, axes), lanes.transpose(a, axes))
        return lanes.transpose(turned, axes)
    product = elementwise.matmul(lanes.graph, a.tensor, b.tensor)
    return Column(product, (*a.core[:-1], b.core[-1]), a.varies)


def emitter_of(call: Call) -> Body | None:
    """A loop that writes an entry at a time copies its array as often, so these go without."""
    if call.routine == "recurrence":
        return by_doubling
    is_served = call.inputs[0].type.dtype in {*FLOATS, INT32, INT64}
    return as_it_is(call) if is_served and call.routine in ("cumsum", "argsort") else None


def routine(lanes: Lanes, node: Routine, x: Column) -> Column:
    graph = lanes.graph
    if node.name == "cumsum":
        return x._replace(tensor=graph.add("CumSum", x.tensor, graph.constant(-1)))

    def order(keys: Tensor) -> Tensor:
        inputs = [keys, graph.constant(x.core)]
        return graph.add_many("TopK", inputs, [keys.dtype, INT64], largest=0)[1]

    if x.dtype not in FLOATS:
        return x._replace(tensor=order(x.tensor))
    # TopK is stable, but has no place for NaN.
    is_nan = lanes.negated(lanes.apply("Equal", x, x, dtype=BOOL))
    first = order(lanes.where(is_nan, lanes.constant(0, x.dtype), x).tensor)
    second = order(graph.add("GatherElements", lanes.cast(is_nan, INT32).tensor, first, axis=-1))
    return x._replace(tensor=graph.add("GatherElements", first, second, axis=-1))
