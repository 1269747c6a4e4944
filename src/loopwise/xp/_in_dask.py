"""The functions that are left to Dask, outside compiled code.

Its reductions see each chunk once, so an array may be larger than memory; a compiled `var` or
`argmax` would hold every chunk for its second pass. It also keeps undeclared masks.
"""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from loopwise import _hosts as hosts


def follows_numpy(values: Iterable[Any]) -> bool:
    """Whether every array that is not NumPy's is Dask's, which answers NumPy's functions lazily."""
    return all(host.name == "Dask" for host in map(hosts.host_of, values) if host)


def without_empty_chunks(x: Any) -> Any:
    """They make Dask's `max` fail, and its `var` NaN."""
    if not hosts.host_of(x) or not x.size > 0:  # an unknown size is NaN
        return x
    return x.rechunk(tuple(tuple(filter(None, sizes)) for sizes in x.chunks), method="tasks")


def _spread(function: Callable[..., Any], x: Any, /, *args: Any, **options: Any) -> Any:
    if "correction" in options and "ddof" not in options:
        options["ddof"] = options.pop("correction")
    return function(x, *args, **options)


def _first(find: Callable[..., Any], x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Any:
    """Of equal entries Dask takes the one in the first chunk, which may not be the first."""
    if axis is not None or math.isnan(x.size) or math.prod(x.numblocks[1:]) == 1:
        return find(x, axis=axis, keepdims=keepdims)
    ones, empty = (1,) * x.ndim, np.empty((0,) * x.ndim, np.intp)
    entries = x.map_blocks(functools.partial(_entry, find), chunks=ones, meta=x._meta)
    positions = x.map_blocks(functools.partial(_position, find), chunks=ones, meta=empty)
    best = positions.rechunk(-1, method="tasks").map_blocks(
        functools.partial(_best, find), entries.rechunk(-1, method="tasks"), chunks=ones, meta=empty
    )
    return best if keepdims else best[(0,) * x.ndim]


def _entry(find: Callable[..., Any], block: Any) -> Any:
    return block[tuple(slice(n, n + 1) for n in np.unravel_index(find(block), block.shape))].copy()


def _position(find: Callable[..., Any], block: Any, block_info: Any = None) -> Any:
    within, place = np.unravel_index(find(block), block.shape), block_info[0]
    at = [n + start for n, (start, _) in zip(within, place["array-location"], strict=True)]
    return np.full((1,) * block.ndim, np.ravel_multi_index(at, place["shape"]))


def _best(find: Callable[..., Any], positions: Any, entries: Any) -> Any:
    order = np.argsort(positions, axis=None)
    return np.full((1,) * positions.ndim, positions.flat[order[find(entries.ravel()[order])]])


def _astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Any:
    return x.astype(dtype).copy()  # or a write to the result could reach `x`


def _asarray(x: Any, /, dtype: Any = None, *, copy: bool | None = None, device: Any = None) -> Any:
    if not hosts.host_of(x) or dtype is None or copy is False:
        raise TypeError("only a cast is left to Dask")
    return _astype(x, dtype)


def _take(x: Any, indices: Any, /, axis: Any = None) -> Any:
    """Dask's would take rows for want of an axis, and bools for a mask."""
    if hosts.host_of(indices) or np.asarray(indices).dtype.kind not in "iu":
        raise TypeError("only integers that are at hand are left to Dask")
    return np.take(x.ravel(), indices, 0) if axis is None else np.take(x, indices, axis)


def _matmul(x1: Any, x2: Any, /) -> Any:
    """Dask's widens small integers and bools."""
    product: Any = np.matmul(x1, x2)
    dtypes = (x.dtype if hosts.host_of(x) else np.asarray(x).dtype for x in (x1, x2))
    return product.astype(np.result_type(*dtypes))


_AS_IN_NUMPY = (
    *("sum", "prod", "mean", "max", "min", "any", "all", "count_nonzero", "where"),
    *("concat", "stack", "flip", "roll", "permute_dims", "moveaxis", "squeeze", "broadcast_to"),
    *("reshape", "trace", "tril", "triu", "broadcast_arrays"),
    *("zeros_like", "ones_like", "empty_like", "full_like"),
)
# Each raises `TypeError`, `ValueError` or `NotImplementedError` for what Dask does not take.
IN_DASK: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _AS_IN_NUMPY},
    **{name: functools.partial(_spread, getattr(np, name)) for name in ("var", "std")},
    **{name: functools.partial(_first, getattr(np, name)) for name in ("argmax", "argmin")},
    "expand_dims": lambda x, /, axis=0: np.expand_dims(x, axis),
    "take": _take,
    "matmul": _matmul,
    "astype": _astype,
    "asarray": _asarray,
}
