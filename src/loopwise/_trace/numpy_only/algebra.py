"""Products and polynomials."""

import operator
from typing import Any

import numpy as np

from loopwise._ir.types import BOOL, INT64
from loopwise._trace import contractions, linear_algebra
from loopwise._trace.manipulation import along
from loopwise._trace.numpy_only.toolkit import nx, unsupported
from loopwise._trace.written import written


def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    return contractions.tensordot(a, b, axes)


def matvec(x1: Any, x2: Any, /) -> Any:
    return nx.matmul(_matrices(x1), nx.asarray(x2)[..., :, None])[..., 0]


def vecmat(x1: Any, x2: Any, /) -> Any:
    return nx.matmul(nx.asarray(x1)[..., None, :], _matrices(x2))[..., 0, :]


def _matrices(x: Any) -> Any:
    if nx.ndim(x) < 2:
        raise ValueError(f"a matrix is needed, not the shape {nx.shape(x)}")
    return x


def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = nx.moveaxis(nx.asarray(a), axisa, 0), nx.moveaxis(nx.asarray(b), axisb, 0)
    if {len(a), len(b)} - {2, 3}:
        raise ValueError("a cross product needs vectors of 2 or 3 entries")
    if len(a) != len(b):
        raise unsupported("numpy.cross of 2 entries with 3", "Append a zero.", a, b)
    if len(a) == 2:
        return nx.subtract(nx.multiply(a[0], b[1]), nx.multiply(a[1], b[0]))
    product = linear_algebra.cross(nx.moveaxis(a, 0, -1), nx.moveaxis(b, 0, -1))
    return nx.moveaxis(product, -1, axisc)


def polyval(p: Any, x: Any) -> Any:
    p, x = nx.asarray(p), nx.asarray(x)
    total = nx.zeros_like(x)
    for coefficient in p:
        total = nx.add(nx.multiply(total, x), coefficient)
    return nx.astype(total, BOOL) if p.dtype == x.dtype == BOOL else total


def polyder(p: Any, m: int = 1) -> Any:
    if operator.index(m) < 0:
        raise ValueError("the order of a derivative cannot be negative")
    p = nx.asarray(p)
    for _ in range(m):
        p = p[:-1] * nx.arange(len(p) - 1, 0, -1)
    return p


def vander(x: Any, N: int | None = None, increasing: bool = False) -> Any:
    if nx.ndim(x := nx.asarray(x)) != 1:
        raise ValueError("vander needs a vector")
    count, dtype = len(x) if N is None else operator.index(N), np.promote_types(x.dtype, INT64)
    factors = nx.broadcast_to(x[:, None], (len(x), count))[:, 1:]
    powers = nx.cumulative_prod(factors, axis=1, dtype=dtype, include_initial=True)[:, :count]
    return nx.copy(powers if increasing else powers[:, ::-1])


def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    long, short = sorted(_signals(a, v), key=len, reverse=True)
    return _convolved(long, short, mode)


def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = _signals(a, v)
    if len(a) < len(v):  # which end loses an odd entry is then the other way round
        return nx.copy(_convolved(v, a[::-1], mode)[::-1])
    return _convolved(a, v[::-1], mode)


def _signals(a: Any, v: Any) -> list[Any]:
    a, v = nx.atleast_1d(nx.copy(a)), nx.atleast_1d(nx.copy(v))
    if a.ndim != 1 or v.ndim != 1 or not a.size or not v.size:
        raise ValueError(f"two vectors with entries are needed, not {a.shape} and {v.shape}")
    return [nx.astype(x, nx.result_type(a, v)) for x in (a, v)]


def _convolved(long: Any, short: Any, mode: str) -> Any:
    n, m = len(long), len(short)
    kept = {"full": (0, n + m), "same": ((m - 1) // 2, (m - 1) // 2 + n), "valid": (m - 1, n)}
    if mode not in kept:
        raise ValueError(f"mode must be 'full', 'same' or 'valid'; got {mode!r}")
    numbers = (nx.astype(x, INT64) if x.dtype == BOOL else x for x in (long, short))
    full = written("running.convolved")(*numbers)
    return nx.astype(along(full, 0, slice(*kept[mode])), long.dtype)
