"""Upsampling and grid sampling."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from loopwise import xp
from loopwise._neural import grids, resizing
from loopwise._neural.toolkit import iota, pulled_back, transposed
from loopwise.torch._aten.table import aten, implements
from loopwise.torch._running.dtypes import UnservedError

OnAxis = Callable[..., Any]

_SMALL_IMAGE = 128  # the most that its height and width add up to


def _step(
    x: Any, axis: int, count: int, scale: Any, aligns: bool = False, is_general: bool = True
) -> Any:
    """How far apart the result's entries lie in `x`. Its rounding decides which are nearest."""
    length = x.shape[axis]
    number = xp.float64 if is_general and x.dtype == xp.float64 else xp.float32
    if aligns:
        return xp.astype(length - 1, number) / (count - 1) if count > 1 else xp.astype(0, number)
    return (
        xp.astype(1 / scale, number) if scale and scale > 0 else xp.astype(length, number) / count
    )


def _coordinates(count: int, step: Any, aligns: bool) -> Any:
    places = xp.astype(iota(count), step.dtype)
    return step * places if aligns else step * (places + 0.5) - 0.5


def _nearest(x: Any, axis: int, count: int, scale: Any, *, is_general: bool) -> Any:
    if not is_general and count in (x.shape[axis], 2 * x.shape[axis]):
        return xp.repeat(x, count // x.shape[axis], axis=axis)
    step = _step(x, axis, count, scale, is_general=is_general)
    coordinates = _coordinates(count, step, aligns=True)
    return resizing.picked(x, axis, xp.floor(xp.astype(coordinates, xp.float32)))


def _nearest_exact(x: Any, axis: int, count: int, scale: Any, *, is_general: bool) -> Any:
    step = _step(x, axis, count, scale, is_general=is_general)
    centres = step * (iota(count) + 0.5)
    if is_general:
        centres = xp.astype(xp.astype(centres - 0.5, step.dtype), xp.float64) + 0.5
    return resizing.picked(x, axis, xp.floor(xp.astype(centres, xp.float32)))


def _linear(x: Any, axis: int, count: int, scale: Any, aligns: bool) -> Any:
    if count == x.shape[axis]:
        return x
    coordinates = _coordinates(count, _step(x, axis, count, scale, aligns), aligns)
    return resizing.resampled(x, axis, resizing.linear_taps(xp.maximum(coordinates, 0)))


def _cubic(x: Any, axis: int, count: int, scale: Any, aligns: bool) -> Any:
    coordinates = _coordinates(count, _step(x, axis, count, scale, aligns), aligns)
    return resizing.resampled(x, axis, resizing.cubic_taps(coordinates, resizing.SLOPE))


def _filtered(
    kernel: Any,
    radius: int,
    is_forward: bool,
    x: Any,
    axis: int,
    count: int,
    scale: Any,
    aligns: bool,
) -> Any:
    if is_forward and count == x.shape[axis]:
        return x
    step = _step(x, axis, count, scale, aligns)
    coordinates = _coordinates(count, step, aligns=False)
    return resizing.filtered(x, axis, coordinates, kernel, radius, max(float(step), 1))


def _resized(on_axis: OnAxis, x: Any, space: Sequence[int], *rest: Any) -> Any:
    options, scales = rest[: -len(space)], rest[-len(space) :]
    if options and x.dtype.kind != "f":
        # torch has fixed-point kernels, which its own decompositions do not match.
        raise UnservedError(f"with the dtype {x.dtype}")
    for axis in range(-1, -len(space) - 1, -1):
        x = on_axis(x, axis, space[axis], scales[axis], *options)
    return x


def _backward(name: str, on_axis: OnAxis) -> None:
    @implements(getattr(aten, f"{name}_backward").default)
    def backward(grad: Any, space: Sequence[int], shape: Sequence[int], *rest: Any) -> Any:
        return transposed(lambda x: _resized(on_axis, x, space, *rest), shape, grad)


def _interpolating(name: str, on_axis: OnAxis, for_backward: OnAxis | None = None) -> None:
    implements(getattr(aten, name).default)(partial(_resized, on_axis))
    _backward(name, for_backward or on_axis)


def _picking(name: str, on_axis: OnAxis) -> None:
    """torch has two kernels, which pick differently. Small images and gradients take the same."""

    @implements(getattr(aten, name).default)
    def forward(x: Any, space: Sequence[int], *scales: Any) -> Any:
        is_general = len(space) != 2 or sum(space) > _SMALL_IMAGE
        return _resized(partial(on_axis, is_general=is_general), x, space, *scales)

    _backward(name, partial(on_axis, is_general=False))


for _rank, _prefix in enumerate(["", "bi", "tri"], 1):
    _picking(f"upsample_nearest{_rank}d", _nearest)
    _picking(f"_upsample_nearest_exact{_rank}d", _nearest_exact)
    _interpolating(f"upsample_{_prefix}linear{_rank}d", _linear)
_interpolating("upsample_bicubic2d", _cubic)
for _name, _filter in {
    "_upsample_bilinear2d_aa": partial(_filtered, resizing.triangle, 1),
    "_upsample_bicubic2d_aa": partial(_filtered, partial(resizing.cubic, a=-0.5), 2),
}.items():
    _interpolating(_name, partial(_filter, True), partial(_filter, False))


@implements(aten.grid_sampler_2d, aten.grid_sampler_3d)
def grid_sampler(x: Any, grid: Any, mode: int, padding: int, aligns: bool) -> Any:
    return grids.sample(x, grid, grids.MODES[mode], grids.PADDINGS[padding], aligns)


@implements(aten.grid_sampler_2d_backward, aten.grid_sampler_3d_backward)
def grid_sampler_backward(grad: Any, x: Any, grid: Any, *rest: Any) -> Any:
    *options, mask = rest
    to_x, to_grid = pulled_back(lambda pair: grid_sampler(*pair, *options), (x, grid), grad)
    return to_x if mask[0] else None, to_grid
