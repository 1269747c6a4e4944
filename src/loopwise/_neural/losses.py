"""The loss of a classifier. Classes lie along the second axis, or along the only one."""

from typing import Any

from loopwise import xp
from loopwise._neural.toolkit import require, reshape


def targets(x: Any, target: Any, weight: Any, ignored: int | None) -> tuple[int, Any, Any, Any]:
    """The axis of the classes, and for each target its class, its weight and whether it counts."""
    axis = min(x.ndim - 1, 1)
    classes, target = x.shape[axis], xp.astype(target, xp.int64)
    target = reshape(target, (*x.shape[:axis], 1, *x.shape[axis + 1 :]))
    counts = xp.ones_like(target, dtype=xp.bool) if ignored is None else target != ignored
    is_valid = ~counts | ((target >= 0) & (target < classes))
    require(is_valid, lambda n: IndexError(f"Target {n} is out of bounds."), target)
    target = xp.where(counts, target, 0)
    weights = xp.astype(counts, x.dtype) if weight is None else xp.where(counts, weight[target], 0)
    return axis, target, weights, counts


def negative_likelihoods(x: Any, target: Any, weight: Any, ignored: int | None) -> tuple[Any, Any]:
    """For each target, its weighted loss and its weight, given the logs of the probabilities."""
    axis, classes, weights, counts = targets(x, target, weight, ignored)
    losses = xp.where(counts, -xp.take_along_axis(x, classes, axis=axis) * weights, 0)
    return xp.squeeze(losses, axis=axis), xp.squeeze(weights, axis=axis)
