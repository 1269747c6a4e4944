"""NumPy's masked arrays. Only the elements that no argument masks are run."""

from typing import Any

import numpy as np

from loopwise import _hosts as hosts
from loopwise._backends import batches
from loopwise._backends.interface import Array
from loopwise._backends.reporting import move_to
from loopwise._hosts.labels import Call, Named
from loopwise._hosts.numpy import class_name


def around(call: Call, arguments: Named) -> list[Any]:
    """As from a ufunc, a result with no dimensions is a scalar or `np.ma.masked`."""
    results, mask = unmasked_only(call, arguments)
    return [each if each.ndim else each[()] for each in (_masked(x, mask) for x in results)]


def unmasked_only(call: Call, arguments: Named) -> tuple[list[Array], Array]:
    """The results, with NaN or 0 where they are masked, and the batch's mask."""
    arrays = {name: plain_array(value, name) for name, value in arguments.items()}
    shapes = [array.shape for array in arrays.values()]
    mask = np.zeros(batches.broadcast_shape(shapes, lambda: list(arrays), shapes), bool)
    for value in arguments.values():
        mask |= np.ma.getmask(value)
    if not mask.any():
        return [_plain(result, "a result") for result in call(arrays)], mask
    kept = ~mask
    try:
        results = call({n: np.broadcast_to(x, mask.shape)[kept] for n, x in arrays.items()})
    except Exception as error:
        if index := vars(error).get("index"):
            move_to(error, tuple(np.argwhere(kept)[index[0]].tolist()))
        raise
    return [_spread(_plain(result, "a result"), kept) for result in results], mask


def plain_array(value: Any, name: str) -> Array:
    data = value.data if isinstance(value, np.ma.MaskedArray) else value
    return _plain(hosts.as_array(data, name)[0], f"argument {name!r}")


def _plain(array: Any, subject: str) -> Array:
    if hosts.host_of(array):
        raise TypeError(
            f"{subject} is a {class_name(array)}, but only NumPy's arrays go with masked arrays "
            "and pandas objects; that counts any that the function reads from outside"
        )
    return np.asarray(array)


def _spread(result: Array, kept: Array) -> Array:
    blank = np.nan if result.dtype.kind == "f" else 0
    whole = np.full((*kept.shape, *result.shape[1:]), blank, result.dtype)
    whole[kept] = result
    return whole


def _masked(result: Array, mask: Array) -> Any:
    column = mask.reshape(mask.shape + (1,) * (result.ndim - mask.ndim))
    return np.ma.MaskedArray(result, np.broadcast_to(column, result.shape).copy())
