"""The losses that torch does not decompose well."""

from typing import Any

from loopwise import xp
from loopwise._neural.toolkit import iota, require, reshape
from loopwise.torch._aten.table import aten, implements

NONE, MEAN, SUM = range(3)


def _targets(x: Any, target: Any, weight: Any, ignored: int) -> tuple[int, Any, Any, Any]:
    """The axis of the classes, and for each target its class, its weight and whether it counts."""
    axis = min(x.ndim - 1, 1)
    classes, target = x.shape[axis], xp.astype(target, xp.int64)
    target = reshape(target, (*x.shape[:axis], 1, *x.shape[axis + 1 :]))
    counts = target != ignored
    is_valid = ~counts | ((target >= 0) & (target < classes))
    require(is_valid, lambda n: IndexError(f"Target {n} is out of bounds."), target)
    target = xp.where(counts, target, 0)
    weights = xp.astype(counts, x.dtype) if weight is None else xp.where(counts, weight[target], 0)
    return axis, target, weights, counts


@implements(aten.nll_loss_forward, aten.nll_loss2d_forward)
def nll_loss(x: Any, target: Any, weight: Any, reduction: int, ignored: int) -> Any:
    axis, classes, weights, counts = _targets(x, target, weight, ignored)
    losses = xp.where(counts, -xp.take_along_axis(x, classes, axis=axis) * weights, 0)
    if reduction == NONE and axis:
        return xp.squeeze(losses, axis=axis), xp.astype(0, x.dtype)
    total, total_weight = xp.sum(losses), xp.sum(weights)
    return total / total_weight if reduction == MEAN else total, total_weight


@implements(aten.nll_loss_backward, aten.nll_loss2d_backward)
def nll_loss_backward(
    grad: Any, x: Any, target: Any, weight: Any, reduction: int, ignored: int, total_weight: Any
) -> Any:
    axis, classes, weights, counts = _targets(x, target, weight, ignored)
    grad = reshape(grad, classes.shape if reduction == NONE else ())
    grad = grad / total_weight if reduction == MEAN else grad
    return xp.where(counts & (classes == iota(x.shape[axis], axis, x.ndim)), -grad * weights, 0)
