"""Integer division, shifts and powers. No operand that would trap or is undefined reaches an op."""

from loopwise._ir.types import BOOL, INT64
from loopwise.onnx._export.elementwise_ops import converted, number, through, unsigned, where
from loopwise.onnx._export.graphs import Graph, Tensor, declared


def _test(graph: Graph, op: str, x: Tensor, value: int) -> Tensor:
    return graph.add(op, x, graph.constant(value, x.dtype), dtype=BOOL)


def truncate_divide(graph: Graph, a: Tensor, b: Tensor) -> Tensor:
    if number(graph, b) not in (None, 0, -1):
        return graph.add("Div", a, b)
    traps = _test(graph, "Equal", b, 0)
    if a.dtype.kind == "i":
        traps = graph.add("Or", traps, _test(graph, "Equal", b, -1))
    quotient = graph.add("Div", a, where(graph, traps, graph.constant(1, b.dtype), b))
    return where(graph, traps, graph.add("Mul", a, b), quotient)


def _shift(graph: Graph, a: Tensor, count: Tensor, direction: str) -> Tensor:
    width, word = 8 * a.dtype.itemsize, unsigned(a.dtype)

    def shifted(bits: Tensor, by: Tensor) -> Tensor:
        known = number(graph, by)
        if known is not None and known < width:
            return graph.add("BitShift", bits, by, direction=direction)
        fits = converted(graph, _test(graph, "Less", by, width), word)
        moved = graph.add("BitShift", bits, graph.add("Mul", by, fits), direction=direction)
        return graph.add("Mul", moved, fits)

    return through(graph, word, shifted, a, count)


def left_shift(graph: Graph, a: Tensor, count: Tensor) -> Tensor:
    return _shift(graph, a, count, "LEFT")


def right_shift(graph: Graph, a: Tensor, count: Tensor) -> Tensor:
    if a.dtype.kind == "u":
        return _shift(graph, a, count, "RIGHT")
    signs = graph.add("Neg", converted(graph, _test(graph, "Less", a, 0), a.dtype))
    moved = _shift(graph, graph.add("BitwiseXor", a, signs), count, "RIGHT")
    return graph.add("BitwiseXor", moved, signs)


def power(graph: Graph, base: Tensor, exponent: Tensor) -> Tensor:
    """By squaring, since onnxruntime's `Pow` goes through float64."""
    zero, one, two = (graph.constant(n, base.dtype) for n in range(3))
    known = number(graph, exponent)
    if known is not None and known > 0 and graph.constants[exponent].ndim == 0:
        result = base
        for bit in f"{known:b}"[1:]:
            result = graph.add("Mul", result, result)
            result = graph.add("Mul", result, base) if bit == "1" else result
        return result

    zeros = graph.add("Mul", graph.add("BitwiseXor", base, exponent), zero)
    exponent = where(graph, _test(graph, "Less", exponent, 0), zero, exponent)
    start = [graph.add("BitwiseOr", zeros, x) for x in (one, base, exponent)]
    with graph.scope():
        step, go_on = graph.fresh(INT64), graph.fresh(BOOL)
        product, square, bits = carried = [graph.fresh(base.dtype) for _ in start]
        is_odd = _test(graph, "Equal", graph.add("BitwiseAnd", bits, one), 1)
        results = [
            go_on,
            graph.add("Mul", product, where(graph, is_odd, square, one)),
            graph.add("Mul", square, square),
            graph.add("Div", bits, two),
        ]
        inputs = [declared(step, []), declared(go_on, []), *map(declared, carried)]
        body = graph.subgraph("power", inputs, results)
    trips = [graph.constant(8 * base.dtype.itemsize), graph.constant(True, BOOL)]
    return graph.add_many("Loop", [*trips, *start], [base.dtype] * 3, body=body)[0]
