"""The losses that torch does not decompose well."""

from typing import Any

from loopwise import xp
from loopwise._neural.losses import negative_likelihoods, targets
from loopwise._neural.toolkit import full, iota, require, reshape
from loopwise.torch._aten.indexing import inside
from loopwise.torch._aten.table import aten, implements

NONE, MEAN, SUM = range(3)


@implements(aten.nll_loss_forward, aten.nll_loss2d_forward)
def nll_loss(x: Any, target: Any, weight: Any, reduction: int, ignored: int) -> Any:
    losses, weights = negative_likelihoods(x, target, weight, ignored)
    if reduction == NONE and x.ndim > 1:
        return losses, xp.astype(0, x.dtype)
    total, total_weight = xp.sum(losses), xp.sum(weights)
    return total / total_weight if reduction == MEAN else total, total_weight


@implements(aten.nll_loss_backward, aten.nll_loss2d_backward)
def nll_loss_backward(
    grad: Any, x: Any, target: Any, weight: Any, reduction: int, ignored: int, total_weight: Any
) -> Any:
    axis, classes, weights, counts = targets(x, target, weight, ignored)
    grad = reshape(grad, classes.shape if reduction == NONE else ())
    grad = grad / total_weight if reduction == MEAN else grad
    return xp.where(counts & (classes == iota(x.shape[axis], axis, x.ndim)), -grad * weights, 0)


def _rows(x: Any) -> Any:
    return reshape(x, (1, 1, *x.shape)[-2:])


def _hinge(x: Any) -> Any:
    """0 for NaN too."""
    return xp.where(x > 0, x, 0)


def _reduced(losses: Any, reduction: int, shape: Any) -> Any:
    if reduction == NONE:
        return reshape(losses, shape)
    return xp.mean(losses) if reduction == MEAN else xp.sum(losses)


@implements(aten.multi_margin_loss)
def multi_margin_loss(
    x: Any, target: Any, power: Any, margin: Any, weight: Any, reduction: int, *, result: Any
) -> Any:
    x = _rows(x)
    target = inside(reshape(target, (target.size, 1)), classes := x.shape[1], RuntimeError)
    gaps = _hinge(margin - xp.take_along_axis(x, target, axis=1) + x)
    terms = xp.where(target == iota(classes), 0, gaps if power == 1 else gaps * gaps)
    terms = terms if weight is None else terms * reshape(weight, classes)[target]
    return _reduced(xp.sum(terms, axis=1) / classes, reduction, result.shape)


@implements(aten.multilabel_margin_loss_forward)
def multilabel_margin_loss(x: Any, target: Any, reduction: int, *, result: Any) -> Any:
    """Each row of targets ends at its first -1."""
    x, target = _rows(x), _rows(target)
    classes = x.shape[1]
    require((target >= -1) & (target < classes), lambda: RuntimeError("target is out of range"))
    is_listed = xp.cumulative_sum(xp.astype(target < 0, xp.int64), axis=1) == 0
    counts = xp.at(full(x.shape, 0, x.dtype))[iota(x.shape[0], -2), target].add(is_listed)
    gaps = _hinge(1 - x[:, :, None] + x[:, None, :]) * counts[:, :, None]
    terms = xp.where((counts[:, :, None] > 0) & (counts[:, None, :] == 0), gaps, 0)
    losses = _reduced(xp.sum(terms, axis=(1, 2)) / classes, reduction, result[0].shape)
    return losses, reshape(counts > 0, result[1].shape)
