"""Padding, resizing, and sampling on a grid."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from loopwise import xp
from loopwise._neural import grids, padding, resizing
from loopwise._neural.toolkit import full, iota, reshape
from loopwise.onnx._operators.table import UnsupportedError, chosen, implements


def _axes(axes: Any, x: Any) -> tuple[int, ...]:
    return normalize_axis_tuple(range(x.ndim) if axes is None else list(axes), x.ndim)


def _halves(name: str, values: Any, count: int) -> list[tuple[Any, Any]]:
    """Pairs, from all of the starts and then all of the ends."""
    if values.shape != (2 * count,):
        raise ValueError(f"{name} must have {2 * count} entries, not the shape {values.shape}")
    return list(zip(values[:count].tolist(), values[count:].tolist(), strict=True))


@implements("Pad", static=("pads", "axes"))
def pad(x: Any, pads: Any, value: Any, axes: Any, *, mode: str) -> Any:
    chosen("mode", mode, dict.fromkeys(["constant", "edge", "reflect", "wrap"]))
    axes = _axes(axes, x)
    given = dict(zip(axes, _halves("pads", pads, len(axes)), strict=True))
    widths = [given.get(axis, (0, 0)) for axis in range(x.ndim)]
    if any(length + sum(pair) < 0 for length, pair in zip(x.shape, widths, strict=True)):
        raise ValueError(f"pads of {pads} take away more than the shape {x.shape} has")
    if mode == "constant":
        return padding.pad(x, widths, 0 if value is None else reshape(value, ()))
    # What is cropped is not there to be repeated.
    x = padding.pad(x, [(min(before, 0), min(after, 0)) for before, after in widths])
    widths = [(max(before, 0), max(after, 0)) for before, after in widths]
    if any(any(pair) and not length for length, pair in zip(x.shape, widths, strict=True)):
        raise ValueError(f"mode={mode!r} cannot extend an empty axis")
    return padding.extend(x, widths, mode)


class _Axis(NamedTuple):
    """How one is resized."""

    length: int
    wanted: int
    scale: Fraction
    start: float = 0.0
    end: float = 1.0

    def unscaled(self, at: Any) -> Any:
        """With one rounding, so that a coordinate halfway between two entries is just that."""
        return at * float(self.scale.denominator) / float(self.scale.numerator)


def _centred(at: Any, axis: _Axis) -> Any:
    return axis.unscaled(at + 0.5) - 0.5


def _symmetric(at: Any, axis: _Axis) -> Any:
    return _centred(at, axis) + float(axis.length - axis.wanted / axis.scale) / 2


def _aligned(at: Any, axis: _Axis) -> Any:
    return at * (axis.length - 1) / max(axis.wanted - 1, 1)


def _cropped(at: Any, axis: _Axis) -> Any:
    way = _aligned(at, axis) if axis.wanted > 1 else at + (axis.length - 1) / 2
    return axis.start * (axis.length - 1) + way * (axis.end - axis.start)


_COORDINATES: dict[str, Callable[[Any, _Axis], Any]] = {
    "half_pixel": _centred,
    "half_pixel_symmetric": _symmetric,
    "pytorch_half_pixel": lambda at, axis: _centred(at, axis) if axis.wanted > 1 else at,
    "align_corners": _aligned,
    "asymmetric": lambda at, axis: axis.unscaled(at),
    "tf_crop_and_resize": _cropped,
}
_ROUNDINGS: dict[str, Callable[[Any], Any]] = {
    "round_prefer_floor": lambda at: xp.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: xp.floor(at + 0.5),
    "floor": xp.floor,
    "ceil": xp.ceil,
}


def _planned(lengths: Sequence[int], scales: Any, sizes: Any, policy: str) -> list[_Axis]:
    given = [each for each in (scales, sizes) if each is not None and each.size]
    if len(given) != 1 or given[0].shape != (len(lengths),) or not np.all(given[0] >= 0):
        raise ValueError(f"either scales or sizes must be {len(lengths)} numbers, none negative")
    pairs = list(zip(lengths, given[0].tolist(), strict=True))
    if given[0] is scales:  # as in ONNX's inference of shapes, `roi` has no part in the size
        return [_Axis(n, math.floor(n * scale), Fraction(scale)) for n, scale in pairs]
    ratios = [Fraction(size, n) if n else Fraction(1) for n, size in pairs]
    choices = {"stretch": None, "not_larger": min, "not_smaller": max}
    if pick := chosen("keep_aspect_ratio_policy", policy, choices):
        ratio = pick(ratios)
        return [_Axis(n, math.floor(n * ratio + Fraction(1, 2)), ratio) for n in lengths]
    return [_Axis(*pair, ratio) for pair, ratio in zip(pairs, ratios, strict=True)]


@implements("Resize", static=("roi", "scales", "sizes"))
def resize(
    x: Any,
    roi: Any,
    scales: Any,
    sizes: Any,
    *,
    antialias: int,
    axes: Any,
    coordinate_transformation_mode: str,
    cubic_coeff_a: float,
    exclude_outside: int,
    extrapolation_value: float,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str,
    nearest_mode: str,
) -> Any:
    locate = chosen("coordinate_transformation_mode", coordinate_transformation_mode, _COORDINATES)
    radius = chosen("mode", mode, {"nearest": 0, "linear": 1, "cubic": 2})
    if radius and x.dtype.kind != "f":
        raise UnsupportedError(f"ONNX does not say how mode={mode!r} rounds to {x.dtype}")
    axes = _axes(axes, x)
    plans = _planned([x.shape[axis] for axis in axes], scales, sizes, keep_aspect_ratio_policy)
    if locate is _cropped and roi is not None and roi.size:
        regions = zip(plans, _halves("roi", roi, len(axes)), strict=True)
        plans = [plan._replace(start=start, end=end) for plan, (start, end) in regions]
    is_outside = None
    for axis, plan in zip((axis - x.ndim for axis in axes), plans, strict=True):
        if plan == _Axis(plan.length, plan.length, Fraction(1)):
            continue
        if not plan.wanted:
            x = padding.pad(x, [(0, -plan.length), *[(0, 0)] * (-axis - 1)])
            continue
        if not plan.length:
            raise ValueError("an empty axis cannot be enlarged")
        at = locate(xp.astype(iota(plan.wanted), xp.float64), plan)
        width = max(float(1 / plan.scale), 1.0) if antialias else 1
        if not radius:
            x = resizing.picked(x, axis, chosen("nearest_mode", nearest_mode, _ROUNDINGS)(at))
        elif width > 1 or exclude_outside:
            kernel = resizing.triangle if radius == 1 else partial(resizing.cubic, a=cubic_coeff_a)
            x = resizing.filtered(x, axis, at, kernel, radius, width, extends=not exclude_outside)
        else:
            taps = (
                resizing.linear_taps(at) if radius == 1 else resizing.cubic_taps(at, cubic_coeff_a)
            )
            x = resizing.resampled(x, axis, [(a, xp.astype(w, x.dtype)) for a, w in taps])
        if locate is _cropped:
            own = reshape((at < 0) | (at > plan.length - 1), (plan.wanted, *[1] * (-axis - 1)))
            is_outside = own if is_outside is None else is_outside | own
    if is_outside is None or not x.size:
        return x
    return xp.where(is_outside, full((), extrapolation_value, x.dtype), x)


@implements("GridSample")
def grid_sample(
    x: Any, grid: Any, *, align_corners: int, mode: str, padding_mode: str, version: int
) -> Any:
    prefix = "bi" if version < 20 else ""
    modes = {"nearest": "rounded", f"{prefix}linear": "linear", f"{prefix}cubic": "cubic"}
    mode = chosen("mode", mode, modes)
    chosen("padding_mode", padding_mode, dict.fromkeys(grids.PADDINGS))
    if (grid.ndim, grid.shape[0], grid.shape[-1]) != (x.ndim, x.shape[0], x.ndim - 2):
        raise ValueError(f"a grid of shape {grid.shape} does not fit {x.shape}")
    if mode != "rounded" and x.dtype.kind != "f":
        raise UnsupportedError(f"ONNX does not say how mode={mode!r} rounds to {x.dtype}")
    return xp.astype(grids.sample(x, grid, mode, padding_mode, bool(align_corners)), x.dtype)
