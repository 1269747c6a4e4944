"""Operators that join, repeat, reverse and pad tensors."""

from collections.abc import Sequence
from typing import Any

from loopwise import xp
from loopwise._ir.types import Type
from loopwise._neural import padding
from loopwise._neural.toolkit import along, full, iota, transposed
from loopwise.torch._aten.creation import converted, fitted
from loopwise.torch._aten.table import aten, implements


@implements(aten.cat.default)
def cat(tensors: Sequence[Any], dim: int, *, result: Type) -> Any:
    parts = [xp.astype(x, result.dtype) for x in tensors if x.size]
    return xp.concat(parts, axis=dim) if parts else full(result.shape, 0, result.dtype)


@implements(aten.stack.default)
def stack(tensors: Sequence[Any], dim: int, *, result: Type) -> Any:
    return xp.stack([xp.astype(x, result.dtype) for x in tensors], axis=dim)


@implements(aten.flip)
def flip(x: Any, dims: Sequence[int]) -> Any:
    return xp.flip(x, axis=tuple(dims)) if x.ndim else x


@implements(aten.roll)
def roll(x: Any, shifts: Sequence[int], dims: Sequence[int]) -> Any:
    if x.size <= 1:
        return x
    return xp.roll(x, tuple(shifts), axis=tuple(dims)) if dims else xp.roll(x, shifts[0])


@implements(aten.repeat)
def repeat(x: Any, repeats: Sequence[int]) -> Any:
    return xp.tile(x, tuple(repeats))


@implements(aten.tril)
def tril(x: Any, diagonal: int) -> Any:
    return xp.tril(x, k=diagonal)


@implements(aten.triu)
def triu(x: Any, diagonal: int) -> Any:
    return xp.triu(x, k=diagonal)


@implements(aten.slice_scatter)
def slice_scatter(x: Any, source: Any, dim: int, start: Any, end: Any, step: int) -> Any:
    return _replaced(x, along(dim, slice(start, end, step)), source)


@implements(aten.select_scatter)
def select_scatter(x: Any, source: Any, dim: int, index: int) -> Any:
    return _replaced(x, along(dim % x.ndim, index), source)


def _replaced(x: Any, key: Any, source: Any) -> Any:
    if x[key].shape != source.shape:
        raise RuntimeError(f"expected src to have the size {x[key].shape}, not {source.shape}")
    return xp.at(x)[key].set(converted(source, x.dtype))


@implements(aten.slice_backward)
def slice_backward(grad: Any, sizes: Sequence[int], *where: Any) -> Any:
    return slice_scatter(full(sizes, 0, grad.dtype), grad, *where)


@implements(aten.select_backward)
def select_backward(grad: Any, sizes: Sequence[int], *where: Any) -> Any:
    return select_scatter(full(sizes, 0, grad.dtype), grad, *where)


@implements(aten.unfold_backward)
def unfold_backward(grad: Any, sizes: Sequence[int], dim: int, size: int, step: int) -> Any:
    if not sizes:
        return xp.sum(grad)
    dim %= len(sizes)
    positions = iota(grad.shape[dim], -2) * step + iota(size)
    values = xp.moveaxis(grad, -1, dim + 1)
    return xp.at(full(sizes, 0, grad.dtype))[along(dim, positions)].add(values)


def _widths(pad: Sequence[int]) -> padding.Widths:
    """torch lists the last axis first."""
    return list(zip(pad[::2], pad[1::2], strict=True))[::-1]


@implements(aten.constant_pad_nd)
def constant_pad(x: Any, pad: Sequence[int], value: Any, *, result: Type) -> Any:
    return padding.pad(x, _widths(pad), fitted(value, result.dtype))


def _extending(name: str, mode: str) -> None:
    def forward(x: Any, pad: Sequence[int]) -> Any:
        return padding.extend(x, _widths(pad), mode)

    def backward(grad: Any, x: Any, pad: Sequence[int]) -> Any:
        return transposed(lambda x: forward(x, pad), x.shape, grad)

    for rank in (1, 2, 3):
        implements(getattr(aten, f"{name}_pad{rank}d"))(forward)
        implements(getattr(aten, f"{name}_pad{rank}d_backward"))(backward)


_extending("reflection", "reflect")
_extending("replication", "edge")
