"""Softmax and attention."""

import math
from typing import Any

from loopwise import xp
from loopwise._neural import normalization
from loopwise._neural.toolkit import iota, reshape
from loopwise.torch._aten.indexing import with_axis
from loopwise.torch._aten.table import aten, implements


def _floats(x: Any) -> Any:
    if x.dtype.kind != "f":
        raise NotImplementedError(f"softmax is not implemented for {x.dtype}")
    return with_axis(x)


@implements(aten._softmax)
def softmax(x: Any, dim: int, half_to_float: bool) -> Any:
    return reshape(normalization.softmax(_floats(x), dim), x.shape)


@implements(aten._log_softmax)
def log_softmax(x: Any, dim: int, half_to_float: bool) -> Any:
    return reshape(normalization.log_softmax(_floats(x), dim), x.shape)


@implements(aten._safe_softmax)
def safe_softmax(x: Any, dim: int, dtype: Any) -> Any:
    x = x if dtype is None else xp.astype(x, dtype)
    return reshape(normalization.masked_softmax(_floats(x), dim)[0], x.shape)


def _total(x: Any, dim: int) -> Any:
    return xp.sum(x, axis=dim, keepdims=True) if x.ndim else x


@implements(aten._softmax_backward_data)
def softmax_backward(grad: Any, output: Any, dim: int, input_dtype: Any) -> Any:
    return output * (grad - _total(grad * output, dim))


@implements(aten._log_softmax_backward_data)
def log_softmax_backward(grad: Any, output: Any, dim: int, input_dtype: Any) -> Any:
    return grad - xp.exp(output) * _total(grad, dim)


def _for_each_head(shared: Any, query: Any) -> Any:
    """Several heads of queries may share one of keys and values."""
    heads, own = query.shape[-3], shared.shape[-3]
    return shared if heads == own else xp.repeat(shared, heads // own, axis=-3)


def _scale(query: Any, scale: Any) -> Any:
    return 1 / math.sqrt(max(query.shape[-1], 1)) if scale is None else scale


def _scores(query: Any, keys: Any, is_causal: bool, mask: Any, scale: Any) -> Any:
    scores = query @ _for_each_head(keys, query).mT * _scale(query, scale)
    if is_causal:
        scores = xp.where(iota(query.shape[-2], -2) >= iota(keys.shape[-2]), scores, -math.inf)
    return scores if mask is None else scores + mask


@implements(aten._scaled_dot_product_flash_attention_for_cpu)
def attention(
    query: Any, keys: Any, values: Any, dropout: Any, is_causal: bool, *, attn_mask: Any, scale: Any
) -> Any:
    if dropout:
        return NotImplemented
    scores = _scores(query, keys, is_causal, attn_mask, scale)
    weights, log_total = normalization.masked_softmax(scores, -1)
    return weights @ _for_each_head(values, query), log_total[..., 0]


@implements(aten._scaled_dot_product_flash_attention_for_cpu_backward)
def attention_backward(
    grad: Any,
    query: Any,
    keys: Any,
    values: Any,
    output: Any,
    log_total: Any,
    dropout: Any,
    is_causal: bool,
    *,
    attn_mask: Any,
    scale: Any,
) -> Any:
    def gathered(each: Any, shared: Any) -> Any:
        batch, own, *rest = shared.shape
        return xp.sum(reshape(each, (batch, own, each.shape[1] // own, *rest)), axis=2)

    weights = xp.exp(_scores(query, keys, is_causal, attn_mask, scale) - log_total[..., None])
    to_weights = grad @ _for_each_head(values, query).mT
    to_scores = weights * (to_weights - _total(grad * output, -1)) * _scale(query, scale)
    return (
        to_scores @ _for_each_head(keys, query),
        gathered(to_scores.mT @ query, keys),
        gathered(weights.mT @ grad, values),
    )
