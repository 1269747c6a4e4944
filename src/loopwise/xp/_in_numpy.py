"""The standard's functions on NumPy's arrays, where NumPy's own take other arguments."""

from collections.abc import Callable
from typing import Any

import numpy as np


def _sort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Any:
    if not descending:
        return np.sort(x, axis, stable=stable)
    return np.flip(np.sort(np.flip(x, axis), axis, stable=stable), axis)


def _argsort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Any:
    if not descending:
        return np.argsort(x, axis, stable=stable)
    return np.shape(x)[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=stable), axis)


def _diff(x: Any, /, *, axis: int = -1, n: int = 1, prepend: Any = None, append: Any = None) -> Any:
    shape = list(np.shape(x))
    shape[np.lib.array_utils.normalize_axis_index(axis, len(shape))] = 1
    parts = [part for part in (prepend, x, append) if part is not None]
    joined = np.concatenate([p if np.ndim(p) else np.broadcast_to(p, shape) for p in parts], axis)
    return np.diff(joined, n, axis)


def _from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Any:
    return np.from_dlpack(np.asarray(x) if np.isscalar(x) else x, device=device, copy=copy)


IN_NUMPY: dict[str, Callable[..., Any]] = {
    "sort": _sort,
    "argsort": _argsort,
    "diff": _diff,
    "from_dlpack": _from_dlpack,
    "meshgrid": lambda *arrays, **options: list(np.meshgrid(*arrays, **options)),
    "take_along_axis": lambda x, indices, /, axis=-1: np.take_along_axis(x, indices, axis),
    "unique_values": lambda x, /: np.unique(x, equal_nan=False),  # in order, like the others
}
