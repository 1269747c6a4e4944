"""The primitive's rule for `jax.vmap`."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from loopwise._backends.kernel import Kernel
from loopwise._hosts.jax import widths
from loopwise._ir.types import DType


def vmap(
    bind: Callable[..., list[Any]],
    operands: Sequence[Any],
    axes: Sequence[int | None],
    *,
    kernel: Kernel,
    dtypes: Sequence[DType],
    primal_count: int,
) -> tuple[list[Any], list[int]]:
    """The mapped axis joins the batch, unless that would copy a table to each element."""
    mapped = {n: jnp.moveaxis(operands[n], a, 0) for n, a in enumerate(axes) if a is not None}

    def call(replaced: dict[int, Any]) -> list[Any]:
        merged = [replaced.get(n, operand) for n, operand in enumerate(operands)]
        return bind(kernel, merged, dtypes, primal_count)

    size = next(iter(mapped.values())).shape[0]
    avals = [jax.typeof(mapped.get(n, operand)) for n, operand in enumerate(operands)]
    shapes = widths.input_shapes(kernel, avals)
    shapes = [shape[1:] if n in mapped else shape for n, shape in enumerate(shapes)]
    if not kernel.can_join_batch(shapes, mapped):
        return jax.lax.map(call, mapped), [0] * len(dtypes)

    for position in set(kernel.summed_to) - set(mapped):
        if position is not None:  # or else the sum would run over the mapped axis too
            mapped[position] = jax.lax.broadcast(operands[position], (size,))
    ranks = [len(own) for own in kernel.batch_dimensions(shapes)]
    outputs = call(
        {n: jnp.expand_dims(x, range(1, 1 + max(ranks) - ranks[n])) for n, x in mapped.items()}
    )
    pairs = zip(outputs, kernel.output_shapes(shapes), strict=True)
    return [output.reshape(size, *shape) for output, shape in pairs], [0] * len(dtypes)
