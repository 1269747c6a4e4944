"""Lowers a routine that is one of NumPy's gufuncs."""

import math
import re
from collections.abc import Sequence

from loopwise._codegen.abi import GUFUNCS
from loopwise._codegen.lowering import arrays as forms
from loopwise._codegen.lowering.arrays import View
from loopwise._codegen.lowering.scope import Scope
from loopwise._codegen.memory import Gufunc
from loopwise._ir.graph import Constant, Value
from loopwise._transforms.routines import Routine

_CALLING = 1000  # in `Primitive.cost`: it allocates, and asks LAPACK how much


def routine(scope: Scope, node: Routine) -> Sequence[View]:
    """Any output beyond the gufunc's own comes first, and is an input that it writes over."""
    w, dtype = scope.w, node.types[0].dtype
    signature = GUFUNCS[node.name, dtype.char]
    overwritten = len(node.inputs) + len(node.outputs) - signature.count("(")
    views = [
        x if isinstance(x, View) and n >= overwritten else scope.stored(x)
        for n, x in enumerate(map(scope.array, node.inputs))
    ]
    for output in node.outputs[overwritten:]:
        views.append(view := scope.allocate(dtype, output.type.sizes))
        # A gufunc that cannot allocate its workspace writes nothing.
        scope.write([(forms.filled(Constant(math.nan, dtype), view.shape), view)])
    lengths = [size for view in views for size in view.shape]
    sizes = dict(zip(re.findall(r"\w", signature), lengths, strict=True))
    inputs: list[Value] = []
    for view in views:
        assert view.memory
        inputs += view.memory, w.value(view.offset)
    entries = sum(map(forms.size_of, views))
    w.append(
        Gufunc(
            inputs=inputs,
            name=node.name,
            dtype=dtype,
            sizes=tuple(sizes.values()),
            strides=tuple(stride for view in views for stride in view.strides),
            cost=_CALLING + entries * (4 + min(views[0].shape) // 16),
        )
    )
    return [*views[:overwritten], *views[len(node.inputs) :]]
