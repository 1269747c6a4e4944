"""Reductions and running totals that `xp` lacks."""

from collections.abc import Callable
from typing import Any

from loopwise import xp
from loopwise._api.rules.stop import stop_gradient
from loopwise._trace.values import shape_of


def logsumexp(x: Any, axis: tuple[int, ...]) -> Any:
    if 0 in shape_of(x):
        return xp.log(xp.sum(x, axis=axis))
    top = stop_gradient(xp.max(x, axis=axis, keepdims=True))
    top = xp.where(xp.isinf(top), 0, top)
    return xp.log(xp.sum(xp.exp(x - top), axis=axis, keepdims=True)) + top


def scanned(combine: Callable[[Any, Any], Any], rows: Any) -> Any:
    """Running results of an associative `combine(earlier, later)`, by doubling."""
    for level in range(max(rows.shape[-1] - 1, 0).bit_length()):
        span = 2**level
        rows = xp.concat([rows[..., :span], combine(rows[..., :-span], rows[..., span:])], axis=-1)
    return rows
