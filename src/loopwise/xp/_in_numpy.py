"""The standard's functions on NumPy's arrays, where NumPy's own take other arguments."""

from collections.abc import Callable
from typing import Any

import numpy as np

from loopwise._trace import library
from loopwise._trace.scalars import is_scalar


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


def _clip(x: Any, /, *bounds: Any, **options: Any) -> Any:
    """NumPy takes both bounds by position, or neither, and Dask takes them no other way."""
    if not bounds and options.keys() & {"min", "max"}:
        bounds = (options.pop("min", None),)
    if len(bounds) == 1 and "a_max" not in options:
        bounds = (*bounds, options.pop("max", None))
    return np.clip(x, *bounds, **options)


def _pinv(x: Any, /, *, rtol: Any = None) -> Any:
    """NumPy only has the standard's default when it is given."""
    return np.linalg.pinv(x, rtol=rtol)


def _astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Any:
    if is_scalar(x):
        return library.FUNCTIONS["astype"](x, dtype)
    return np.asarray(x).astype(dtype, copy=copy)


def _on_scalars_too(name: str) -> Callable[..., Any]:
    """Where NumPy would make a 0-d array of a number, these give a scalar."""
    return lambda x, /, *args, **kwargs: (
        library.FUNCTIONS[name] if is_scalar(x) and "shape" not in kwargs else getattr(np, name)
    )(x, *args, **kwargs)


IN_NUMPY: dict[str, Callable[..., Any]] = {
    **{name: _on_scalars_too(name) for name in ("asarray", "zeros_like", "ones_like", "full_like")},
    "astype": _astype,
    "clip": _clip,
    "expand_dims": lambda x, /, axis=0: np.expand_dims(x, axis),
    "sort": _sort,
    "argsort": _argsort,
    "diff": _diff,
    "from_dlpack": _from_dlpack,
    "meshgrid": lambda *arrays, **options: list(np.meshgrid(*arrays, **options)),
    "take_along_axis": lambda x, indices, /, axis=-1: np.take_along_axis(x, indices, axis),
    "unique_values": lambda x, /: np.unique(x, equal_nan=False),  # in order, like the others
}
IN_NUMPY_LINALG: dict[str, Callable[..., Any]] = {"pinv": _pinv}
