"""Products of vectors and matrices, and distances between rows."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from loopwise import xp
from loopwise._neural.activations import known, scaled
from loopwise.torch._aten.reductions import norm
from loopwise.torch._aten.table import aten, implements

implements(aten.mm.default, aten.bmm.default, aten.mv, aten.dot, aten.vdot)(lambda a, b: a @ b)


def _added(product: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def entry(x: Any, a: Any, b: Any, *, beta: Any = 1, alpha: Any = 1) -> Any:
        """With a `beta` of 0, not even a NaN of `x` counts."""
        term = scaled(product(a, b), alpha)
        if known(beta) is None:
            return term + xp.where(beta == 0, 0, x * beta)
        return term + scaled(x, beta) if known(beta) else term

    return entry


_STACKED = aten.addmm.default, aten.baddbmm.default, aten.addmv
implements(*_STACKED, promotes=True)(_added(xp.matmul))
implements(aten.addbmm, promotes=True)(_added(lambda a, b: xp.sum(a @ b, axis=0)))
implements(aten.addr, promotes=True)(_added(xp.linalg.outer))


@implements(aten.linalg_cross)
def _cross(a: Any, b: Any, *, dim: int) -> Any:
    return xp.linalg.cross(a, b, axis=dim)


@implements(aten._cdist_forward)
def _cdist(a: Any, b: Any, p: float, compute_mode: Any = None) -> Any:
    return norm(a[..., :, None, :] - b[..., None, :, :], p, -1)


@implements(aten._pdist_forward)
def _pdist(x: Any, p: float) -> Any:
    first, second = (xp.take(x, rows, axis=0) for rows in np.triu_indices(len(x), 1))
    return norm(first - second, p, -1)


@implements(aten._trilinear)
def _trilinear(a: Any, b: Any, c: Any, *lists: Any) -> Any:
    """Each operand lacks the dimensions that its list names, and the last list is summed over."""
    *lacking, summed, _ = lists
    rank = a.ndim + len(lacking[0])
    terms = [
        "".join(chr(ord("a") + n) for n in range(rank) if n not in {d % rank for d in dims})
        for dims in (*lacking, summed)
    ]
    return xp.einsum(f"{','.join(terms[:3])}->{terms[3]}", a, b, c)


@implements(aten._cdist_backward)
def _cdist_backward(grad: Any, a: Any, b: Any, p: float, distances: Any) -> Any:
    return xp.sum(_pulls(a[..., :, None, :] - b[..., None, :, :], p, distances, grad), axis=-2)


@implements(aten._pdist_backward)
def _pdist_backward(grad: Any, x: Any, p: float, distances: Any) -> Any:
    first, second = np.triu_indices(len(x), 1)
    pulls = _pulls(x[first] - x[second], p, distances, grad)
    return xp.at(xp.at(xp.zeros_like(x))[first].add(pulls))[second].add(-pulls)


def _pulls(gaps: Any, p: float, distances: Any, grad: Any) -> Any:
    """The gradient in each gap. Unlike a norm's, it is not shared between the largest ones."""
    ratios = abs(gaps) / distances[..., None]
    slopes = xp.astype(ratios == 1, gaps.dtype) if p == math.inf else ratios ** (p - 1)
    return xp.where((gaps == 0) | (p == 0), 0, grad[..., None] * xp.sign(gaps) * slopes)
