"""A plain interpreter of graphs, as the oracle for passes and backends, and programs to run."""

import numpy as np

from loopwise._errors import Location
from loopwise._ir.graph import Constant, Var
from loopwise._ir.numpy_namespace import NUMPY
from loopwise._ir.ops import arrays
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import AddTo, Branch, Check, Failure, Loop, Map
from loopwise._ir.types import BATCH, FLOAT64, INT64, Type
from loopwise._trace import shaping
from loopwise._trace.builder import active, emit
from loopwise._transforms import structures
from loopwise._transforms.structures import branch, integer, loop, mapped, repeat


class CheckFailedError(Exception):
    def __init__(self, check, evidence):
        self.check, self.evidence = check, evidence


def evaluate(region, inputs):
    """Run a closed region, one element and one trip at a time."""
    with np.errstate(all="ignore"):
        return _region(region, inputs, {}, None)


def _region(region, inputs, enclosing, totals):
    values = {**enclosing, **dict(zip(region.params, inputs, strict=True))}

    def get(value):
        return np.asarray(values[value] if isinstance(value, Var) else value.value)

    for node in region.nodes:
        outputs = _node(node, [get(value) for value in node.inputs], values, totals)
        for var, output in zip(node.outputs, outputs, strict=True):
            values[var] = np.asarray(output, var.type.dtype)
            assert BATCH in var.type.shape or values[var].shape == var.type.shape
    return [get(result) for result in region.results]


def _node(node, inputs, values, totals):
    if isinstance(node, Apply):
        return [node.primitive.evaluate(NUMPY, *inputs, **node.params)]
    if isinstance(node, Branch):
        return _region(node.if_true if inputs[0] else node.if_false, [], values, totals)
    if isinstance(node, Loop):
        (bound, *state), step = inputs, np.int64(0)
        while state[0] and step < bound:
            state, step = _region(node.body, [step, *state[1:]], values, totals), step + 1
        return state
    if isinstance(node, Check):
        if not inputs[0]:
            raise CheckFailedError(node, [each[()] for each in inputs[1:]])
        return []
    if isinstance(node, AddTo):
        total = totals[node.result]
        totals[node.result] = arrays.accumulate.evaluate(np, total, *inputs, key=node.key)
        return []
    if isinstance(node, Map):
        return _map(node, inputs)
    try:
        return _region(node.body, inputs, values, totals) + [True] * node.catches
    except CheckFailedError as failure:
        if not (node.catches and failure.check.recoverable):
            raise
        return [np.zeros(output.type.shape) for output in node.outputs]


def _map(node, inputs):
    pairs = list(zip(inputs, node.is_batched, strict=True))
    size = next(len(x) for x, is_own in pairs if is_own) if node.size is BATCH else node.size
    types = [result.type for result in node.body.results]
    totals = {n: np.zeros(types[n].shape) for n in node.summed}
    outputs = [np.zeros((size, *type.shape), type.dtype) for type in types]
    for at in range(size):
        results = _region(node.body, [x[at] if own else x for x, own in pairs], {}, totals)
        for output, result in zip(outputs, results, strict=True):
            output[at] = result
    return [totals[n] + x.sum(0) if n in totals else x for n, x in enumerate(outputs)]


def floats(*shape):
    return Type(FLOAT64, shape)


def number(value):
    return Constant(value, FLOAT64)


def random_inputs(region, rng, batch=()):
    """Floats from 0.5 to 1.5, and small integers."""
    return [
        rng.uniform(0.5, 1.5, (*batch, *type.shape)).astype(type.dtype)
        if type.dtype.kind == "f"
        else rng.integers(0, 6, (*batch, *type.shape)).astype(type.dtype)
        for type in (param.type for param in region.params)
    ]


def _movement(x):
    rows, columns = x.type.shape
    flipped = shaping.index(x, key=(range(rows - 1, -1, -1), range(0, columns, 2)))
    wide = shaping.concat([x, emit(op.sin, flipped)], 1)
    ramp = emit(op.cast, shaping.iota(rows), dtype=FLOAT64)
    turned = emit(op.multiply, shaping.transpose(wide, (1, 0)), ramp)
    return [shaping.reshape(turned, [turned.type.size]), shaping.broadcast(ramp, (2, rows))]


def _reductions(x):
    over = [shaping.reduce(each, x, [n % 2]) for n, each in enumerate(arrays.REDUCTIONS)]
    any_large = shaping.reduce(arrays.reduce_max, emit(op.less, number(1.4), x))
    return [*over, shaping.total(emit(op.multiply, x, x)), any_large]


def _products(a, b):
    product = shaping.matmul(a, b)
    column = shaping.index(product, key=(range(a.type.shape[0]), range(1)))
    return [product, shaping.matmul(shaping.transpose(a, (1, 0)), column)]


def _windows(x, values, at, row):
    columns = (range(x.type.shape[0]), None)
    written = shaping.update(x, shaping.reshape(values, (4, 1)), at)
    added = shaping.accumulate(written, shaping.index(x, at, key=columns), at, key=columns)
    return [written, added, shaping.index(added, row), shaping.index(x, at, row)]


def _scan(xs):
    def trip(step, state, ys):
        state = emit(op.tanh, emit(op.add, state, shaping.index(xs, step)))
        return [state, shaping.update(ys, state, step)]

    start = shaping.zeros(floats(*xs.type.shape[1:]))
    return repeat(integer(xs.type.shape[0]), [start, shaping.zeros(xs.type)], trip)


def _recurrence(xs):
    """It reads the buffer that it fills, in a branch, and needs the original afterwards."""

    def trip(step, ys):
        def write():
            before = shaping.index(ys, emit(op.subtract, step, integer(1)))
            return [shaping.update(ys, emit(op.multiply, emit(op.cos, before), x), step)]

        x = shaping.index(xs, step)
        return branch(emit(op.less, x, number(1.2)), write, lambda: [ys])

    (ys,) = repeat(integer(xs.type.shape[0]), [xs], trip)
    return [emit(op.multiply, ys, xs)]


def _swaps(x, y, limit):
    """Elements leave at different trips, and the two arrays change places on each."""

    def trip(step, a, b, size):
        a, b = b, emit(op.add, emit(op.sin, a), emit(op.multiply, b, number(0.5)))
        size = emit(op.add, size, shaping.reduce(arrays.reduce_max, emit(op.absolute, b)))
        return [emit(op.less, size, emit(op.multiply, limit, number(12))), a, b, size]

    return loop(integer(1000), emit(op.less, number(0.7), limit), [x, y, number(0)], trip)


def _triangle(matrix, x):
    def row(i, y):
        def term(j, y):
            product = emit(op.multiply, shaping.index(matrix, i, j), shaping.index(y, j))
            return [shaping.accumulate(y, emit(op.multiply, product, number(-0.1)), i)]

        return repeat(i, [y], term)

    return repeat(integer(x.type.shape[0]), [x], row)


def _inner_map(rows, weights):
    def element(row):
        def trip(step, x):
            x = emit(op.multiply, x, emit(op.add, shaping.index(weights, step), number(1)))
            return [emit(op.less, x, number(20)), x]

        _, x = loop(integer(100), Constant(True, np.dtype(bool)), [shaping.total(row)], trip)
        at = emit(op.cast, x, dtype=INT64)
        return [emit(op.multiply, row, x), shaping.accumulate(shaping.zeros(weights.type), x, at)]

    return mapped([rows], element, summed=[1])


def _checked_map(xs):
    def element(x):
        failure = Failure(Location("<graph>", 1, "element", ""), ValueError)
        active().append_check(emit(op.less, x, number(1.499)), failure, [x])
        return [emit(op.exp, x)]

    return mapped([xs], element)


_AT = Type(INT64, (4,))
_PROGRAMS = {
    "movement": (_movement, lambda n: [floats(n, 5)]),
    "reductions": (_reductions, lambda n: [floats(3, n)]),
    "products": (_products, lambda n: [floats(n, n + 1), floats(n + 1, 2)]),
    "windows": (_windows, lambda n: [floats(n, 4), floats(4), _AT, Type(INT64)]),
    "scan": (_scan, lambda n: [floats(n)]),
    "scan of vectors": (_scan, lambda n: [floats(5, n)]),
    "recurrence": (_recurrence, lambda n: [floats(n)]),
    "swaps": (_swaps, lambda n: [floats(n), floats(n), floats()]),
    "triangle": (_triangle, lambda n: [floats(min(n, 15), min(n, 15)), floats(min(n, 15))]),
    "inner map": (_inner_map, lambda n: [floats(n, 2), floats(n)]),
}
# Closed regions over core types, each at a size for registers and at one for memory.
CASES = {
    f"{name}, {size}": structures.closed_region(types(size), body)
    for name, (body, types) in _PROGRAMS.items()
    for size in (3, 150)
}
# It fails, with the entry as its evidence, if an entry is 1.499 or more.
CHECKED_MAP = structures.closed_region([floats(40)], _checked_map)
