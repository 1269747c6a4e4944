"""Every elementwise primitive, in every dtype, as ops that onnxruntime has kernels for.

A primitive is one op, a few that are put together here, or a function in loopwise that is traced
and then emitted in turn. All rely only on ONNX's broadcasting.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from loopwise import _math
from loopwise._ir.graph import Constant, Region, Value
from loopwise._ir.ops import arrays
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply, Primitive
from loopwise._ir.types import BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, DType, Type
from loopwise._math.toolkit import subgraph
from loopwise.onnx._export import elementwise_forms as forms
from loopwise.onnx._export import elementwise_integers as integers
from loopwise.onnx._export import elementwise_ops as ops
from loopwise.onnx._export.elementwise_ops import where as where
from loopwise.onnx._export.elementwise_reductions import matmul as matmul
from loopwise.onnx._export.elementwise_reductions import reduce as reduce
from loopwise.onnx._export.graphs import Graph, Tensor

Emitter = Callable[..., Tensor]  # (graph, *inputs, **params)


def emit(graph: Graph, node: Apply, inputs: Sequence[Tensor]) -> Tensor:
    pairs = zip(node.inputs, inputs, strict=True)
    graph.numbers.update(x for value, x in pairs if value.type.size == 1 and x in graph.settled)
    if node.fast_math and node.primitive is op.fma:
        return _unfused(graph, *inputs)
    return apply(graph, node.primitive, *inputs, **node.params)


def apply(graph: Graph, primitive: Primitive, *inputs: Tensor, **params: Any) -> Tensor:
    # A number that onnxruntime folded for itself would slip past the precautions in `ops`.
    if all(ops.number(graph, x) is not None for x in inputs):
        folded = primitive.fold([Constant(graph.constants[x], x.dtype) for x in inputs], params)
        if folded is not None:
            return graph.constant(folded.value, folded.type.dtype)
    dtype = inputs[0].dtype
    if dtype == BOOL and primitive in _OF_BOOLS:
        return _OF_BOOLS[primitive](graph, *inputs)
    if dtype.kind == "f" and primitive in _OF_FLOATS:
        return _OF_FLOATS[primitive](graph, *inputs)
    if primitive in _OF_ANY:
        return _OF_ANY[primitive](graph, *inputs, **params)
    if dtype == FLOAT32 and primitive in _OF_FLOAT32:
        return graph.add(primitive.name.capitalize(), *inputs)
    if dtype == FLOAT32 and not primitive.exact:
        return ops.through(graph, FLOAT64, functools.partial(apply, graph, primitive), *inputs)
    if primitive is op.tanh:
        return graph.add("Tanh", *inputs)
    if dtype.kind == "f" and primitive in _FORMS:
        return _traced(graph, getattr(forms, primitive.name), *inputs)
    typed = [Constant(0, x.dtype) for x in inputs]
    region = _math.composition(Apply(inputs=typed, primitive=primitive))
    assert region is not None, f"{primitive.name} has no export"
    return _inline(graph, region, inputs)


def cast(graph: Graph, x: Tensor, dtype: DType) -> Tensor:
    if dtype == FLOAT16 and x.dtype in (FLOAT32, FLOAT64):
        # onnxruntime rounds a float64 twice, and may skip a float16 that lies between two ops.
        x = _traced(graph, forms.nearest_half, x)
    return ops.converted(graph, x, dtype)


def _traced(graph: Graph, function: Callable[..., Any], *inputs: Tensor) -> Tensor:
    return _inline(graph, subgraph(function, *(Type(x.dtype) for x in inputs)), inputs)


def _inline(graph: Graph, region: Region, inputs: Sequence[Tensor]) -> Tensor:
    known: dict[Value, Tensor] = dict(zip(region.params, inputs, strict=True))

    def tensor(x: Value) -> Tensor:
        return graph.constant(x.value, x.type.dtype) if isinstance(x, Constant) else known[x]

    for node in region.nodes:
        assert isinstance(node, Apply)
        emitter = (
            _WITHIN_FORMS.get(node.primitive) if node.inputs[0].type.dtype.kind == "f" else None
        )
        operands = [*map(tensor, node.inputs)]
        if emitter is None:
            result = apply(graph, node.primitive, *operands, **node.params)
        else:
            result = emitter(graph, *operands)
        if all(x in graph.numbers or ops.number(graph, x) is not None for x in operands):
            graph.numbers.add(result)
        known[node.outputs[0]] = result
    return tensor(region.results[0])


def _op(name: str, **options: Any) -> Emitter:
    return lambda graph, *inputs: graph.add(name, *inputs, **options)


def _extreme(name: str) -> Emitter:
    def emitter(graph: Graph, a: Tensor, b: Tensor) -> Tensor:
        dtype = INT32 if a.dtype.itemsize == 2 else a.dtype
        return ops.through(graph, dtype, functools.partial(graph.add, name), a, b)

    return emitter


def _trunc(graph: Graph, x: Tensor) -> Tensor:
    return graph.add("Mul", graph.add("Floor", graph.add("Abs", x)), ops.unit(graph, x))


def _unfused(graph: Graph, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    return apply(graph, op.add, apply(graph, op.multiply, a, b), c)


def _flipped(graph: Graph, x: Tensor, *signs: Tensor) -> Tensor:
    return functools.reduce(
        lambda y, sign: apply(graph, op.multiply, y, ops.unit(graph, sign)), (x, *signs), x
    )


_OF_BOOLS: dict[Primitive, Emitter] = {
    op.bitwise_and: _op("And"),
    op.bitwise_or: _op("Or"),
    op.bitwise_xor: _op("Xor"),
    op.bitwise_invert: ops.negation,
    op.not_equal: _op("Xor"),
    op.less: lambda graph, a, b: graph.add("And", ops.negation(graph, a), b),
    op.less_equal: lambda graph, a, b: graph.add("Or", ops.negation(graph, a), b),
    op.maximum: _op("Or"),
    op.minimum: _op("And"),
}
_OF_FLOATS: dict[Primitive, Emitter] = {op.fmod: _op("Mod", fmod=1)}
_OF_ANY: dict[Primitive, Emitter] = {
    op.add: ops.add,
    op.subtract: ops.subtract,
    op.multiply: ops.multiply,
    op.divide: ops.divide,
    op.negative: ops.negative,
    op.absolute: _op("Abs"),
    op.sqrt: _op("Sqrt"),
    op.truncate_divide: integers.truncate_divide,
    op.integer_pow: integers.power,
    op.bitwise_and: _op("BitwiseAnd"),
    op.bitwise_or: _op("BitwiseOr"),
    op.bitwise_xor: _op("BitwiseXor"),
    op.bitwise_invert: _op("BitwiseNot"),
    op.bitwise_left_shift: integers.left_shift,
    op.bitwise_right_shift: integers.right_shift,
    op.equal: _op("Equal", dtype=BOOL),
    op.not_equal: lambda graph, a, b: ops.negation(graph, graph.add("Equal", a, b, dtype=BOOL)),
    op.less: _op("Less", dtype=BOOL),
    op.less_equal: _op("LessOrEqual", dtype=BOOL),
    op.maximum: _extreme("Max"),
    op.minimum: _extreme("Min"),
    op.floor: _op("Floor"),
    op.ceil: _op("Ceil"),
    op.trunc: _trunc,
    op.rint: _op("Round"),
    op.copysign: ops.copysign,
    op.exp: _op("Exp"),
    op.log: _op("Log"),
    op.power: _op("Pow"),
    op.select: where,
    op.cast: cast,
    op.bitcast: ops.bitcast,
    op.stop_gradient: ops.stop_gradient,
}
# Each has an op of its name, whose only accurate kernel is for float32.
_OF_FLOAT32 = {
    *(op.sin, op.cos, op.tan, op.asin, op.acos, op.atan),
    *(op.sinh, op.cosh, op.asinh, op.acosh, op.atanh, op.erf),
}
# Each has a function of its name in `forms`. What is left is composed as it is for native code.
_FORMS = {
    *(op.remainder, op.mantissa, op.ldexp, op.nextafter, op.fma),
    *(op.exp2, op.expm1, op.log1p, op.log2, op.log10, op.logaddexp, op.cbrt),
    *(op.sin, op.cos, op.tan, op.atan2, op.sinh, op.cosh, op.asinh, op.acosh, op.atanh),
    *(op.erf, op.erfc, op.gamma, op.lgamma),
}
_WITHIN_FORMS: dict[Primitive, Emitter] = {
    # An odd function is `copysign(f(abs(x)), x)`, which must keep its slope at zero.
    op.absolute: _flipped,
    op.copysign: _flipped,
    op.fma: _unfused,
    op.sin: _op("Sin"),
    op.cos: _op("Cos"),
    arrays.index: _op("Gather"),
}
