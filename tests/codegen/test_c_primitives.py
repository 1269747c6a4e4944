"""Every primitive, in every dtype, means in C++ what it does in NumPy."""

import numpy as np

import c_programs
from c_programs import Job, needs_compiler
from loopwise._codegen.c.expressions import FORMS
from loopwise._codegen.instructions import INSTRUCTIONS
from loopwise._ir.graph import Constant, Region, Var
from loopwise._ir.numpy_namespace import NUMPY
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import PRIMITIVES, Apply
from loopwise._ir.types import BOOL, FLOAT16, FLOAT32, FLOATS, INT64, STORED, GraphError, Type
from loopwise._math import COMPOSED

DTYPES = sorted(STORED, key=str)
ELEMENTWISE = [x for x in PRIMITIVES.values() if x.is_elementwise and x not in op.DERIVATIVE_ONLY]
_ULPS = 8  # between two libraries, neither of which rounds correctly
_OPERANDS = "a", "b", "c", "n", "flag"


def test_every_primitive_has_a_form_or_a_composition():
    assert {*FORMS, *COMPOSED} == set(ELEMENTWISE)
    assert set(INSTRUCTIONS) <= set(FORMS)  # which the compositions come down to


def _edges(dtype):
    if dtype == BOOL:
        return np.array([False, True])
    if dtype.kind == "f":
        limits = np.finfo(dtype)
        sizes = [0, 0.1, 0.5, 1, 1.5, 2.5, 3, 127.9, 128, 255.5, 256, 65519, 65520, 2**31, 2**63]
        sizes += [2**64, limits.smallest_subnormal, limits.tiny, limits.eps, limits.max, np.inf]
        with np.errstate(over="ignore"):
            return np.array([*sizes, *(-float(x) for x in sizes), np.nan]).astype(dtype)
    limits, width = np.iinfo(dtype), 8 * dtype.itemsize
    numbers = [0, 1, 2, 3, 7, -1, -2, -7, width - 1, width, limits.max // 2 + 1]
    numbers += [limits.min, limits.min + 1, limits.max - 1, limits.max]
    return np.array([x for x in numbers if x >= limits.min], dtype)


def _columns(dtype):
    a, b = (x.ravel() for x in np.meshgrid(_edges(dtype), _edges(dtype)))
    powers = np.array([0, 1, -1, 60, -150, -1074, 2000, 2**32 + 1, -(2**63), 2**63 - 1])
    return [a, b, np.roll(a, 5), np.resize(powers, a.size), np.resize([True, False], a.size)]


def _uses(dtype, params):
    """On variables, and with a literal on either side, which has a type of its own in C++."""
    a, b, c, n, flag = params
    literals = [Constant(x, dtype) for x in _edges(dtype)]
    literals = (
        literals[6:27:20] + literals[-2:] if dtype.kind == "f" else literals[::4] + literals[-1:]
    )
    pairs = [(a, b), (a, a), *((a, x) for x in literals), *((x, a) for x in literals)]
    for primitive in ELEMENTWISE:
        if primitive in (op.cast, op.bitcast):
            # The tracer takes float16 to anything else by way of a wider float.
            for to in [FLOAT32] if (dtype, primitive) == (FLOAT16, op.cast) else DTYPES:
                if to != FLOAT16 or dtype in FLOATS or primitive is op.bitcast:
                    yield Apply(inputs=[a], primitive=primitive, params={"dtype": to})
        elif primitive is op.select:
            for pair in [*pairs, literals[:2]]:
                yield Apply(inputs=[flag, *pair], primitive=primitive)
        elif primitive is op.ldexp:
            yield Apply(inputs=[a, n], primitive=primitive)
        else:
            own = pairs if primitive in FORMS else pairs[:3]  # a helper's parameters have types
            for inputs in [(a,), *own, (a, b, c)]:
                yield Apply(inputs=inputs, primitive=primitive)


def _is_valid(node):
    try:
        return bool(node.define_outputs())
    except GraphError:
        return False


def _computed():
    """Each use of a primitive with its operands and its result."""
    jobs, uses = [], []
    for dtype in DTYPES:
        params = [Var(Type(each)) for each in (dtype, dtype, dtype, INT64, BOOL)]
        nodes = list(filter(_is_valid, _uses(dtype, params)))
        (node,) = c_programs.batched(Region(params, nodes, [x.outputs[0] for x in nodes])).nodes
        jobs.append(Job(node, _columns(dtype), _OPERANDS))
        columns = dict(zip(params, jobs[-1].columns, strict=True))
        uses.append(
            [(x, [columns[v] if v in columns else v.value for v in x.inputs]) for x in nodes]
        )
    outcomes = c_programs.run(jobs, "-O0 -fsanitize=undefined,float-cast-overflow")
    for own, outcome in zip(uses, outcomes, strict=True):
        yield from ((*use, result) for use, result in zip(own, outcome.results, strict=True))


@needs_compiler
def test_edge_values():
    seen = set()
    for node, operands, actual in _computed():
        dtype = node.inputs[0].type.dtype
        primitive, name = node.primitive, f"{node.primitive.name}{node.inputs}{node.params}"
        seen.add(primitive)
        operands = np.broadcast_arrays(*operands)
        with np.errstate(all="ignore"):
            expected = np.asarray(primitive.evaluate(NUMPY, *operands, **node.params), actual.dtype)
            if primitive is op.cast and dtype.kind == "f" and actual.dtype.kind in "iu":
                limits, whole = np.iinfo(actual.dtype), np.trunc(operands[0])
                fits = (whole >= limits.min) & (whole < float(limits.max + 1))
                actual, expected = actual[fits], expected[fits]
            if primitive.exact or dtype.kind != "f":
                c_programs.assert_same(actual, expected, name=name)
            else:
                limits = np.finfo(dtype)
                # Between its poles lgamma has zeros, near which only its absolute error is small.
                least = limits.eps if primitive is op.lgamma else limits.smallest_subnormal
                bounds = _ULPS * limits.eps, _ULPS * least
                np.testing.assert_allclose(actual, expected, *bounds, err_msg=name)
    assert seen == set(ELEMENTWISE)
