"""`x[i]`, where `i` is a traced integer, which torch would ask Python for."""

from typing import Any

import torch

from loopwise._hosts.torch.tensors import Tensor
from loopwise._trace.builder import Block
from loopwise.torch._aten.table import aten
from loopwise.torch._running import tensors
from loopwise.torch._running.rewrites import FUNCTIONS, rewrites


@rewrites(torch.Tensor.__getitem__, table=FUNCTIONS)
def _get(x: Tensor, index: Any) -> Any:
    if (found := _first_traced(x, index)) is None:
        return NotImplemented
    position, rest = found
    row = aten.index(x, position)
    if content := tensors.content_of(row):
        content.block = Block()  # it is no view, so a write to it must be refused
    return row[rest] if (result := _get(row, rest)) is NotImplemented else result


@rewrites(torch.Tensor.__setitem__, table=FUNCTIONS)
def _set(x: Tensor, index: Any, value: Any) -> Any:
    if (found := _first_traced(x, index)) is None:
        return NotImplemented
    position, rest = found
    row = aten.index(x, position)
    if _set(row, rest, value) is NotImplemented:
        row[rest] = value
    aten.index_put_(x, position, row)
    return None


def _first_traced(x: Tensor, index: Any) -> tuple[list[Any], tuple[Any, ...]] | None:
    """The indices that pick just that position, and what remains of `index` afterwards."""
    parts = index if type(index) is tuple else (index,)
    for n, part in enumerate(parts):
        content = tensors.content_of(part)
        is_traced = content is not None and not tensors.is_concrete(content.array)
        if is_traced and not part.ndim and part.dtype in (torch.int32, torch.int64):
            if any(each is ... for each in parts[:n]):
                axis = x.ndim - sum(map(_axes_taken, parts[n:]))
            else:
                axis = sum(map(_axes_taken, parts[:n]))
            return [*[None] * axis, part], (*parts[:n], *parts[n + 1 :])
    return None


def _axes_taken(part: Any) -> int:
    if part is None or isinstance(part, slice):
        return int(part is not None)
    array = torch.as_tensor(part)
    return int(array.ndim) if array.dtype in (torch.bool, torch.uint8) else 1
