"""Writes the routines that LAPACK has as calls of NumPy's gufuncs, and spells out the rest."""

from collections.abc import Sequence
from dataclasses import replace

from loopwise._backends.native import gufuncs
from loopwise._ir.graph import Constant, Value
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.structured import Call, Map
from loopwise._ir.types import FLOAT64, DType, Shape, Type
from loopwise._trace import shaping
from loopwise._trace.builder import active, emit
from loopwise._transforms.prune import prune
from loopwise._transforms.routines import Routine, delegated, lower_triangle
from loopwise._transforms.simplify import simplify
from loopwise._transforms.structures import Body

_GUFUNCS = {
    "solve": ["solve"],
    "det": ["det"],
    "slogdet": ["slogdet"],
    "cholesky": ["cholesky_lo"],
    "qr": ["qr_r_raw", "qr_reduced"],
    "qr_complete": ["qr_r_raw", "qr_reduced", "qr_complete"],
    "eigh": ["eigh_lo"],
    "eigvalsh": ["eigvalsh_lo"],
    "svd": ["svd_s"],
    "svd_full": ["svd_f"],
    "svdvals": ["svd"],
}


def with_lapack(node: Map) -> Map:
    return replace(node, body=prune(simplify(delegated(node.body, _emitter))))


def _emitter(call: Call) -> Body | None:
    names = _GUFUNCS.get(str(call.routine))
    if not names or not all(gufuncs.is_usable(name, FLOAT64.char) for name in names):
        return None
    shapes, dtype = [x.type.sizes for x in call.outputs], call.inputs[0].type.dtype

    def in_float64(*inputs: Value) -> list[Value]:
        """As `numpy.linalg` works, so the results are its own."""
        wide = [_cast(x, FLOAT64) for x in inputs]
        results = _call(names[0], wide, *shapes) if len(names) == 1 else _qr(wide[0], *shapes)
        return [_cast(x, dtype) for x in results]

    return in_float64


def _cast(x: Value, dtype: DType) -> Value:
    return x if x.type.dtype == dtype else emit(op.cast, x, dtype=dtype)


def _call(name: str, inputs: Sequence[Value], *shapes: Shape) -> Sequence[Value]:
    types = [Type(FLOAT64, shape) for shape in shapes]
    return active().append(Routine(inputs=inputs, name=name, types=types))


def _qr(a: Value, *shapes: Shape) -> Sequence[Value]:
    (rows, columns), (_, width) = a.type.sizes, shapes[0]
    packed, scales = _call("qr_r_raw", [a], (rows, columns), (min(rows, columns),))
    (q,) = _call("qr_complete" if width > columns else "qr_reduced", [packed, scales], shapes[0])
    top = shaping.index(packed, key=(range(width), range(columns)))
    is_upper = shaping.transpose(lower_triangle(columns, width), (1, 0))
    return q, emit(op.select, is_upper, top, Constant(0, FLOAT64))
