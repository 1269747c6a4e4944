"""The functions of `xp` that are not elementwise, by name, on traced values.

An entry here is all that a new function needs for tracing. NumPy's function of the same name is
registered from it too, unless `numpy_spellings` gives that another meaning.
"""

from collections.abc import Callable
from typing import Any

from loopwise._trace import creation, elementwise, linear_algebra, manipulation, reductions
from loopwise._trace.layout import keeping_order

Implementation = Callable[..., Any]


def named(module: Any, names: str) -> dict[str, Implementation]:
    return {name: keeping_order(getattr(module, name)) for name in names.split()}


# These make an array out of nothing, which need not be concrete just because their arguments are.
CREATION: dict[str, Implementation] = {
    **named(creation, "zeros ones full zeros_like ones_like full_like arange linspace eye"),
    "empty": creation.zeros,
    "empty_like": keeping_order(creation.zeros_like),
}
REDUCTIONS = named(reductions, "sum prod mean var std max min argmax argmin any all count_nonzero")

FUNCTIONS: dict[str, Implementation] = {
    **CREATION,
    **REDUCTIONS,
    **named(manipulation, "reshape permute_dims matrix_transpose moveaxis expand_dims squeeze"),
    **named(manipulation, "flip roll broadcast_to broadcast_arrays stack unstack concat take"),
    **named(manipulation, "tril triu"),
    **named(linear_algebra, "matmul vecdot"),
    **named(creation, "asarray"),
    "astype": elementwise.astype,
    "trace": linear_algebra.trace_along,
}
