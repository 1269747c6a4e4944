"""Takes a map a part at a time, if its elements would hold too much memory between them."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

Carry = TypeVar("Carry")

_CPU_ENTRIES, _DEVICE_ENTRIES = 2**23, 2**27
_FUSED_AWAY = 128  # an element that holds no more entries than this seldom stores them


def most_lanes(footprint: int) -> int:
    """For elements that each hold this many entries."""
    entries = _CPU_ENTRIES if jax.default_backend() == "cpu" else _DEVICE_ENTRIES
    return max(entries // footprint, 1) if footprint > _FUSED_AWAY else 2**62


def in_chunks(
    size: int,
    most: int,
    run: Callable[[Carry, Callable[[Any, int], Any], Any], tuple[Carry, list[Any]]],
    carry: Carry,
) -> tuple[Carry, list[Any]]:
    """`run(carry, part, mask)` gives the next carry, and arrays with a row for each in the mask.

    `part(array, axis)` is the chunk's share of an axis that is `size` long.
    """
    if size <= most:
        return run(carry, lambda array, axis: array, jnp.ones(size, bool))
    count = -(-size // most)
    length = -(-size // count)

    def step(carry: Carry, positions: Any) -> tuple[Carry, list[Any]]:
        return run(
            carry, lambda x, axis: jnp.take(x, positions, axis, mode="clip"), positions < size
        )

    carry, parts = lax.scan(step, carry, jnp.arange(count * length).reshape(count, length))
    return carry, [part.reshape(count * length, *part.shape[2:])[:size] for part in parts]
