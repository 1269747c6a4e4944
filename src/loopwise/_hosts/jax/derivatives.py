"""The primitive's rules of differentiation. Each binds it again, with a derived kernel."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.interpreters import ad

from loopwise._backends.kernel import Kernel
from loopwise._ir.types import DType


def jvp(
    bind: Callable[..., list[Any]],
    primals: Sequence[Any],
    tangents: Sequence[Any],
    *,
    kernel: Kernel,
    dtypes: Sequence[DType],
    primal_count: int,
) -> tuple[list[Any], list[Any]]:
    """The tangents come from a call of their own, which is linear, so JAX can transpose it."""
    outputs = bind(kernel, primals, dtypes, primal_count)
    moving = tuple(n for n, tangent in enumerate(tangents) if counts(tangent))
    floats = [n for n, dtype in enumerate(dtypes) if dtype.kind == "f"]
    changes = [ad.Zero(jax.typeof(output).to_tangent_aval()) for output in outputs]
    if moving and floats:
        operands = [*primals, *(tangents[n] for n in moving)]
        pushed = bind(kernel.jvp(moving), operands, [dtypes[n] for n in floats], primal_count)
        for position, change in zip(floats, pushed, strict=True):
            changes[position] = change
    return outputs, changes


def transpose(
    bind: Callable[..., list[Any]],
    cotangents: Sequence[Any],
    *operands: Any,
    kernel: Kernel,
    dtypes: Sequence[DType],
    primal_count: int,
) -> list[Any]:
    """A linear function's pullback is the same everywhere, so this takes it at zero."""
    linear = tuple(n for n, operand in enumerate(operands) if ad.is_undefined_primal(operand))
    if any(position < primal_count for position in linear):
        raise TypeError(
            f"{kernel.name} is not known to be linear, so it cannot be transposed; use jax.vjp"
        )
    weighted = tuple(n for n, cotangent in enumerate(cotangents) if counts(cotangent))
    gradients: list[Any] = [None] * len(operands)
    if weighted:
        inputs = [ad.zeros_like_aval(x.aval) if n in linear else x for n, x in enumerate(operands)]
        inputs += [cotangents[n] for n in weighted]
        own = [operands[n].aval.dtype for n in linear]
        pulled = bind(kernel.vjp(linear, weighted), inputs, own, primal_count)
        for position, gradient in zip(linear, pulled, strict=True):
            gradients[position] = gradient
    return gradients


def counts(change: Any) -> bool:
    return type(change) is not ad.Zero and jax.typeof(change).dtype != jax.dtypes.float0
