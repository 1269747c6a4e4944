"""Turns torch's views of a tensor into views of the traced array that it holds."""

from typing import Any

import numpy as np

from loopwise._trace import indexing, manipulation
from loopwise._trace.storage import TracedArray


def same_view(array: TracedArray, base: Any, view: Any) -> Any:
    """What is to `array` as `view` is to the contiguous `base`; `None` if that is not simple."""
    if view.dtype != base.dtype or not view.numel() or tuple(base.shape) != array.shape:
        return None
    axes = sorted((n for n in range(view.ndim) if view.shape[n] > 1), key=lambda n: -view.stride(n))
    sizes, strides = [view.shape[n] for n in axes], [view.stride(n) for n in axes]
    offset = view.storage_offset() - base.storage_offset()
    is_dense = strides == [int(np.prod(sizes[n + 1 :])) for n in range(len(sizes))]
    if is_dense and not offset and view.numel() == base.numel():
        part = array
    elif (part := _window(array, base, offset, dict(zip(strides, sizes, strict=True)))) is None:
        return None
    if part.size != view.numel():
        return None
    in_order = manipulation.reshape(part, sizes or [1])
    if axes:
        in_order = manipulation.permute_dims(in_order, np.argsort(axes).tolist())
    return manipulation.reshape(in_order, tuple(view.shape))


def _window(array: TracedArray, base: Any, offset: int, sizes: dict[int, int]) -> Any:
    """The slices from an offset, with these sizes along the axes that have these strides."""
    if not 0 <= offset < base.numel():
        return None
    key = []
    starts = map(int, np.unravel_index(offset, array.shape))
    for start, size, stride in zip(starts, array.shape, base.stride(), strict=True):
        key.append(slice(start, start + (sizes.get(stride, 1) if size > 1 else 1)))
    return indexing.get_item(array, tuple(key))
