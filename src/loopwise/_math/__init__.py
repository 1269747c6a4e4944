"""Primitives that are composed from simpler ones, written in loopwise so that they vectorise."""

import importlib
from collections.abc import Container

from loopwise._ir.graph import Constant, Region, Var, types_of
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.types import FLOAT16
from loopwise._math.toolkit import subgraph

# Each function has its primitive's name. A module is only imported when a kernel needs it.
_MODULES = {
    "arithmetic": (
        *(op.floor_divide, op.remainder, op.integer_pow),
        *(op.add_overflows, op.maximum, op.minimum),
    ),
    "floats": (op.fmod, op.mantissa, op.exponent, op.ldexp, op.nextafter),
    "exponential": (op.exp, op.exp2, op.expm1),
    "logarithm": (op.log, op.log2, op.log10, op.log1p, op.logaddexp),
    "power": (op.power, op.cbrt, op.hypot),
    "trigonometric": (op.sin, op.cos, op.tan),
    "inverse_trigonometric": (op.asin, op.acos, op.atan, op.atan2),
    "hyperbolic": (op.sinh, op.cosh, op.tanh, op.asinh, op.acosh, op.atanh),
    "error_function": (op.erf, op.erfc),
    "gamma": (op.gamma, op.lgamma),
}
COMPOSED = {primitive: module for module, held in _MODULES.items() for primitive in held}
_QUICKER = op.exp, op.log, op.sin, op.cos, op.tanh


def composition(node: Apply, by_reciprocal: Container[Var] = ()) -> Region | None:
    """The subgraph that computes a node, unless its primitive is one that CPUs have.

    The quotients in `by_reciprocal` become products.
    """
    if node.fast_math and node.primitive is op.power and isinstance(node.inputs[1], Constant):
        power_with = importlib.import_module(f"{__name__}.fast").power_with
        if function := power_with(float(node.inputs[1].value)):
            return subgraph(function, *types_of(node.inputs))
    source, target = node.inputs[0].type.dtype, node.params.get("dtype", node.inputs[0].type.dtype)
    if node.primitive is op.cast and FLOAT16 in (source, target):
        # Not every CPU converts float16, and LLVM would then call a C runtime that we lack.
        module, name = "half", "from_half" if source == FLOAT16 else "to_half"
    elif node.primitive is op.fmod and source.kind != "f":
        module, name = "arithmetic", "integer_fmod"
    elif node.fast_math and (
        node.primitive in _QUICKER or any(output in by_reciprocal for output in node.outputs)
    ):
        module, name = "fast", node.primitive.name
    elif node.primitive in COMPOSED:
        module, name = COMPOSED[node.primitive], node.primitive.name
    else:
        return None
    function = getattr(importlib.import_module(f"{__name__}.{module}"), name)
    return subgraph(function, *types_of(node.inputs))
