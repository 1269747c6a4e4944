"""The functions of `xp` that are not elementwise, by name, on traced values.

An entry here is all that a new function needs for tracing. NumPy's function of the same name is
registered from it too, unless `numpy_spellings` gives that another meaning.
"""

import importlib
from collections.abc import Callable
from typing import Any, NoReturn

from loopwise._trace import creation, elementwise, linear_algebra, manipulation, reductions
from loopwise._trace.indexing import varying_shape_error
from loopwise._trace.layout import keeping_order
from loopwise._trace.scalars import blame

Implementation = Callable[..., Any]


def named(module: Any, names: str) -> dict[str, Implementation]:
    return {name: keeping_order(getattr(module, name)) for name in names.split()}


def _lazy(module: str, name: str) -> Implementation:
    def call(*args: Any, **kwargs: Any) -> Any:
        return getattr(importlib.import_module(f"loopwise._trace.{module}"), name)(*args, **kwargs)

    call.__name__ = name
    return keeping_order(call)


def lazily(module: str, names: str) -> dict[str, Implementation]:
    """As `named`, for a module of this package that is imported on first use."""
    return {name: _lazy(module, name) for name in names.split()}


def _selective(name: str, plain: Implementation) -> Implementation:
    def reduce(x: Any, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(x, elementwise.Masked) or "where" in kwargs or "initial" in kwargs:
            return _lazy("selections", "reduced")(name, x, *args, **kwargs)
        return plain(x, *args, **kwargs)

    reduce.__name__ = name
    return reduce


def refused(names: str) -> dict[str, Implementation]:
    """For functions whose results have shapes that depend on values."""

    def refusal(name: str) -> Implementation:
        def refuse(*args: Any, **kwargs: Any) -> NoReturn:
            raise varying_shape_error(name, blame(*args, *kwargs.values()))

        return refuse

    return {name: refusal(name) for name in names.split()}


# These make an array out of nothing, which need not be concrete just because their arguments are.
CREATION: dict[str, Implementation] = {
    **named(creation, "zeros ones full zeros_like ones_like full_like arange linspace eye"),
    "empty": creation.zeros,
    "empty_like": keeping_order(creation.zeros_like),
}
_PLAIN = named(reductions, "sum prod mean var std max min argmax argmin any all count_nonzero")
REDUCTIONS = {name: _selective(name, function) for name, function in _PLAIN.items()}
VARYING = refused("nonzero unique_all unique_counts unique_inverse unique_values")

FUNCTIONS: dict[str, Implementation] = {
    **CREATION,
    **REDUCTIONS,
    **named(manipulation, "reshape permute_dims matrix_transpose moveaxis expand_dims squeeze"),
    **named(manipulation, "flip roll broadcast_to broadcast_arrays stack unstack concat take"),
    **named(manipulation, "tril triu"),
    **named(linear_algebra, "matmul vecdot"),
    **named(creation, "asarray from_dlpack"),
    **lazily("contractions", "tensordot einsum"),
    **lazily("gathering", "take_along_axis tile repeat meshgrid"),
    **lazily("sequences", "cumulative_sum cumulative_prod diff"),
    **lazily("sorting", "sort argsort searchsorted"),
    **VARYING,
    "astype": elementwise.astype,
    "trace": linear_algebra.trace_along,
}
