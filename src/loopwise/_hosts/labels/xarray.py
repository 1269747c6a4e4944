"""xarray's objects, which it aligns and broadcasts as for its own arithmetic."""

from typing import Any

import numpy as np
import xarray as xr

from loopwise import _hosts as hosts
from loopwise._hosts.labels import Call, Named, require_scalars
from loopwise._hosts.numpy import class_name


def around(call: Call, arguments: Named) -> list[Any]:
    rows: list[list[Any]] = []  # one, or one for each variable of a Dataset

    def first_result(*arrays: Any) -> Any:
        """xarray must be told the number of results, which is only known after the call."""
        rows.append(call(dict(zip(arguments, arrays, strict=True))))
        shape = max((np.shape(array) for array in arrays), key=len)
        for result in rows[-1]:
            require_scalars(result, shape)
            _require_holdable(result)
        return rows[-1][0]

    join = xr.get_options()["arithmetic_join"]
    first = xr.apply_ufunc(first_result, *arguments.values(), join=join, dask="allowed")
    if not rows:
        raise ValueError("a Dataset with no variables gives the function nothing to run on")
    others: list[Any] = rows[0][1:]
    if isinstance(first, xr.Dataset):
        columns = list(zip(*rows, strict=True))[1:]
        others = [dict(zip(first.data_vars, column, strict=True)) for column in columns]
    return [first, *(first.copy(deep=False, data=data) for data in others)]


def _require_holdable(result: Any) -> None:
    """xarray would turn any other into NumPy's, without its device and its derivatives."""
    protocols = ("__array_function__", "__array_namespace__")
    if hosts.host_of(result) and not any(hasattr(result, name) for name in protocols):
        raise TypeError(f"the result is a {class_name(result)}, which xarray cannot label")
