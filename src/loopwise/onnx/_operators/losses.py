"""The losses of a classifier."""

from typing import Any

from loopwise import xp
from loopwise._neural.losses import negative_likelihoods
from loopwise._neural.normalization import log_softmax
from loopwise.onnx._operators.table import chosen, implements


@implements("NegativeLogLikelihoodLoss")
def likelihood_loss(
    x: Any, target: Any, weight: Any, *, ignore_index: int | None, reduction: str
) -> Any:
    if x.ndim < 2 or target.shape != (x.shape[0], *x.shape[2:]):
        raise ValueError(f"targets of shape {target.shape} do not fit scores of {x.shape}")
    if weight is not None and weight.shape != x.shape[1:2]:
        raise ValueError(f"weights of shape {weight.shape} do not fit {x.shape[1]} classes")
    losses, weights = negative_likelihoods(x, target, weight, ignore_index)
    total = xp.sum(losses)
    choices = {"none": losses, "sum": total, "mean": total / xp.sum(weights)}
    return chosen("reduction", reduction, choices)


@implements("SoftmaxCrossEntropyLoss")
def cross_entropy_loss(
    x: Any, target: Any, weight: Any, *, ignore_index: int | None, reduction: str
) -> Any:
    x = log_softmax(x, 1)
    return likelihood_loss(x, target, weight, ignore_index=ignore_index, reduction=reduction), x
