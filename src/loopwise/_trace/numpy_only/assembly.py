"""Cuts arrays up, turns them, and puts them together."""

import itertools
import operator
from typing import Any

import numpy as np

from loopwise._trace import gathering, layout
from loopwise._trace.manipulation import along, axes_in, axis_in
from loopwise._trace.numpy_only.toolkit import nx, unsupported
from loopwise._trace.values import operand, viewable


def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    axis = axis_in(axis, nx.ndim(ary := viewable(ary)))
    if nx.ndim(indices_or_sections):
        cuts = list(indices_or_sections)
    elif (count := int(indices_or_sections)) > 0:
        size, longer = divmod(ary.shape[axis], count)
        cuts = [n * size + min(n, longer) for n in range(1, count)]
    else:
        raise ValueError("an array is split into at least one section")
    return [along(ary, axis, slice(*ends)) for ends in itertools.pairwise([0, *cuts, None])]


def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    parts = array_split(ary, indices_or_sections, axis)
    if not nx.ndim(indices_or_sections) and parts[0].shape != parts[-1].shape:
        raise ValueError(f"the shape {nx.shape(ary)} does not split into {len(parts)} equal parts")
    return parts


def hsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    return split(ary, indices_or_sections, int(nx.ndim(ary) > 1))


def vsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    return split(_of_rank(2, ary), indices_or_sections)


def dsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    return split(ary, indices_or_sections, 2)


def _of_rank(least: int, x: Any) -> Any:
    if nx.ndim(x) < least:
        raise ValueError(f"at least {least} dimensions are needed, not the shape {nx.shape(x)}")
    return x


def atleast_3d(*arys: Any) -> Any:
    results = tuple(x if x.ndim > 2 else x[..., None] for x in map(nx.atleast_2d, arys))
    return results[0] if len(results) == 1 else results


def dstack(tup: Any) -> Any:
    return nx.concatenate([atleast_3d(x) for x in tup], 2)


def joined_by(joiner: Any, key: Any) -> Any:
    """`np.r_[key]` or `np.c_[key]`, of numbers and arrays. Python's numbers promote weakly."""
    parts = [operand(x) for x in (key if isinstance(key, tuple) else [key])]
    dtype = nx.result_type(*parts)
    if joiner is np.r_:
        return nx.concatenate([nx.atleast_1d(nx.asarray(x, dtype)) for x in parts])
    columns = [x if nx.ndim(x) > 1 else nx.reshape(x, (-1, 1)) for x in parts]
    return nx.concatenate(columns, -1, dtype=dtype)


def block(arrays: Any) -> Any:
    def joined(item: Any) -> tuple[Any, int]:
        """With the depth of its lists, which is how far from the end their axis lies."""
        if isinstance(item, tuple):
            raise TypeError("only lists arrange blocks, not tuples")
        if not isinstance(item, list):
            return nx.copy(item), 0
        if not item:
            raise ValueError("a list of blocks cannot be empty")
        parts, depths = zip(*map(joined, item), strict=True)
        if len(set(depths)) > 1:
            raise ValueError("the lists of blocks differ in depth")
        depth = depths[0] + 1
        ndim = max(depth, *map(nx.ndim, parts))
        return nx.concatenate([nx.array(x, ndmin=ndim) for x in parts], -depth), depth

    return joined(arrays)[0]


def pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    x = nx.array(array)
    values = options.pop("constant_values", 0) if mode == "constant" else 0
    if options or mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise unsupported(
            f"numpy.pad in mode {mode!r}" + "".join(f", with {name}=," for name in options),
            "Use the mode constant, edge, reflect, symmetric or wrap, or concatenate the parts.",
            array,
        )
    values = nx.broadcast_to(nx.asarray(values, x.dtype), (x.ndim, 2))
    for axis, widths in enumerate(np.broadcast_to(pad_width, (x.ndim, 2)).tolist()):
        size, leading, trailing = x.shape[axis], x.shape[:axis], x.shape[axis + 1 :]
        if mode == "constant":
            pairs = zip(widths, values[axis], strict=True)
            ends = [nx.full((*leading, width, *trailing), value) for width, value in pairs]
        else:
            sources = np.pad(np.arange(size), widths, mode)
            ends = [
                nx.take(x, n, axis) for n in np.split(sources, [widths[0], widths[0] + size])[::2]
            ]
        x = nx.concatenate([ends[0], x, ends[1]], axis)
    return x


def flipud(m: Any) -> Any:
    return nx.flip(m, 0)


def fliplr(m: Any) -> Any:
    return nx.flip(m, 1)


def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    first, second = axes_in(axes, nx.ndim(m := viewable(m)))
    for _ in range(operator.index(k) % 4):
        m = nx.swapaxes(nx.flip(m, second), first, second)
    return m


def tri(N: int, M: int | None = None, k: Any = 0, dtype: Any = float) -> Any:
    return nx.tril(nx.ones((N, N if M is None else M), dtype), k)


def diagflat(v: Any, k: int = 0) -> Any:
    return nx.diag(nx.ravel(v), k)


def ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    a = nx.atleast_1d(nx.asarray(viewable(a), dtype))
    if not a.storage.is_in_c_order:
        return layout.view_or_copy(a, a.shape)
    return a if layout.is_contiguous(a) else nx.reshape(a, a.shape, copy=True)


def logspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: Any = 10.0, dtype: Any = None
) -> Any:
    if nx.ndim(base):
        start, stop, base = nx.broadcast_arrays(start, stop, base)
    return nx.asarray(nx.power(base, nx.linspace(start, stop, num, endpoint)), dtype)


def meshgrid(*xi: Any, **options: Any) -> Any:
    """NumPy gives a tuple, where the standard gives a list."""
    return tuple(gathering.meshgrid(*xi, **options))
