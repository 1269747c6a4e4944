"""Operators that look rows up in a table."""

from typing import Any

from loopwise import xp
from loopwise._neural.toolkit import full, reshape
from loopwise.torch._aten.indexing import inside
from loopwise.torch._aten.table import aten, implements


@implements(aten.embedding)
def embedding(weight: Any, indices: Any, *for_backward: Any) -> Any:
    return weight[inside(indices, weight.shape[0])]


@implements(aten.embedding_dense_backward)
def embedding_backward(grad: Any, indices: Any, rows: int, padding: int, by_frequency: bool) -> Any:
    indices = inside(reshape(indices, indices.size), rows)
    grad = reshape(grad, (indices.size, grad.shape[-1]))
    if by_frequency:
        grad = grad / xp.at(full(rows, 0, grad.dtype))[indices].add(1)[indices, None]
    total = xp.at(full((rows, grad.shape[1]), 0, grad.dtype))[indices].add(grad)
    return xp.at(total)[padding].set(0) if 0 <= padding < rows else total
