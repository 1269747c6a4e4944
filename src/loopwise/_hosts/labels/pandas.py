"""Series and data frames. Their labels must be identical, and `pd.NA` is a mask."""

from typing import Any

import numpy as np
import pandas as pd

from loopwise._backends.interface import Array
from loopwise._backends.reporting import move_to
from loopwise._hosts.labels import Call, Named, kind_of, masks, require_scalars

_NULLABLE = {
    "b": pd.arrays.BooleanArray,
    "i": pd.arrays.IntegerArray,
    "u": pd.arrays.IntegerArray,
    "f": pd.arrays.FloatingArray,
}


def around(call: Call, arguments: Named) -> list[Any]:
    labelled = {name: value for name, value in arguments.items() if kind_of(value)}
    _require_same_labels(labelled)
    first, *others = labelled.values()
    plain = {n: _spread(x, n, first) for n, x in arguments.items() if n not in labelled}
    if first.ndim == 1:
        name = first.name if all(_is_same(each.name, first.name) for each in others) else None
        columns = _columns(call, labelled, plain)
        return [pd.Series(column, first.index, name=name, copy=False) for column in columns]
    if all(map(_is_one_array, labelled.values())):
        blocks = _columns(call, labelled, plain)
        return [pd.DataFrame(block, first.index, first.columns, copy=False) for block in blocks]
    by_column = [_column_of_frames(call, labelled, plain, n) for n in range(first.shape[1])]
    return [
        pd.DataFrame(dict(enumerate(columns)), first.index).set_axis(first.columns, axis=1)
        for columns in zip(*by_column, strict=True)
    ]


def _require_same_labels(labelled: Named) -> None:
    """pandas would fill in NaN, on which a loop may never end."""
    (first_name, first), *others = labelled.items()
    for name, other in others:
        if other.ndim != first.ndim:
            raise TypeError(
                f"{first_name!r} and {name!r} are a Series and a DataFrame, which cannot be mixed; "
                "give both the same axes"
            )
        if not all(a.equals(b) for a, b in zip(first.axes, other.axes, strict=True)):
            raise ValueError(
                f"the labels of {first_name!r} and {name!r} differ; match them first, with "
                ".align() or .reindex_like()"
            )


def _is_same(name: Any, other: Any) -> bool:
    return name is other or (name is not pd.NA and other is not pd.NA and bool(name == other))


def _spread(value: Any, name: str, labelled: Any) -> Array:
    array = masks.plain_array(value, name)
    try:
        return np.broadcast_to(array, labelled.shape)
    except ValueError:
        raise ValueError(
            f"{name!r} has shape {array.shape}, but the labels are for {labelled.shape}"
        ) from None


def _is_one_array(frame: Any) -> bool:
    return len(set(frame.dtypes)) <= 1 and all(isinstance(x, np.dtype) for x in frame.dtypes)


def _column_of_frames(call: Call, frames: Named, plain: Named, column: int) -> list[Any]:
    """Each column keeps its own dtype."""
    series = {name: frame.iloc[:, column] for name, frame in frames.items()}
    try:
        return _columns(call, series, {name: array[:, column] for name, array in plain.items()})
    except Exception as error:
        if index := vars(error).get("index"):
            move_to(error, (*index, column))
        raise


def _columns(call: Call, labelled: Named, plain: Named) -> list[Any]:
    values = {name: _values(each) for name, each in labelled.items()}
    results, mask = masks.unmasked_only(call, {**values, **plain})
    for result in results:
        require_scalars(result, mask.shape)
    if any(isinstance(each, np.ma.MaskedArray) for each in values.values()):
        return [_NULLABLE[result.dtype.kind](result, mask.copy()) for result in results]
    return results


def _values(labelled: Any) -> Any:
    """A NumPy dtype behind pandas' own marks a column that can hold `pd.NA`."""
    dtype = getattr(labelled.dtype, "numpy_dtype", None) if labelled.ndim == 1 else None
    if dtype is None or dtype.kind not in _NULLABLE:
        return labelled.to_numpy()
    data = labelled.to_numpy(dtype, na_value=dtype.type(0))
    return np.ma.MaskedArray(data, labelled.isna().to_numpy())
