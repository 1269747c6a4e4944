"""Sums, slopes and values between samples."""

import math
import operator
from typing import Any

import numpy as np

from loopwise._trace import sequences, shaping
from loopwise._trace.gathering import standing
from loopwise._trace.layout import laid_out_like
from loopwise._trace.manipulation import along, axes_in, axis_in
from loopwise._trace.numpy_only.toolkit import inexact, is_float, nx, unsupported
from loopwise._trace.values import from_graph, graph_value, operand


def cumsum(a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    return nx.cumulative_sum(nx.ravel(operand(a)) if axis is None else a, axis=axis, dtype=dtype)


def cumprod(a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    return nx.cumulative_prod(nx.ravel(operand(a)) if axis is None else a, axis=axis, dtype=dtype)


def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if operator.index(n) == 0:  # NumPy then ignores the ends
        return a
    return sequences.diff(a, n=n, axis=axis, prepend=prepend, append=append)


def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    flat = nx.ravel(operand(ary))
    parts = [nx.asarray(x) for x in (to_begin, flat[1:] - flat[:-1], to_end) if x is not None]
    if not all(np.can_cast(x.dtype, flat.dtype, "same_kind") for x in parts):
        raise TypeError(f"the ends must be of the same kind as {flat.dtype}")
    return nx.concatenate(parts, None, dtype=flat.dtype)


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = nx.asarray(y)
    place = axis_in(axis, y.ndim)
    if x is not None and nx.ndim(x) == 1:
        dx = standing(nx.diff(x), place, y.ndim)
    elif x is not None:
        dx = nx.diff(x, axis=axis)
    after, before = along(y, place, slice(1, None)), along(y, place, slice(-1))
    heights = after | before if y.dtype == bool else after + before
    return nx.sum(operand(dx) * heights / 2.0, axis)


def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f = inexact(f)
    axes, spacings = axes_in(axis, nx.ndim(f)), [operand(x) for x in varargs] or [1.0]
    if len(spacings) == 1 and not nx.ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError("gradient takes one spacing, or one for each axis")
    if edge_order not in (1, 2) or any(f.shape[n] <= edge_order for n in axes):
        raise ValueError("edge_order is 1 or 2, and each axis needs more entries than that")
    slopes = tuple(_slopes(f, *pair, edge_order) for pair in zip(axes, spacings, strict=True))
    return slopes[0] if len(slopes) == 1 else slopes


def _slopes(f: Any, axis: int, spacing: Any, edge_order: int) -> Any:
    """Those of the parabola through each three neighbours."""
    y = nx.moveaxis(f, axis, -1)
    y0, y1, y2 = y[..., :-2], y[..., 1:-1], y[..., 2:]
    if not nx.ndim(spacing):
        first = last = spacing
        inner = (y2 - y0) / (2.0 * spacing)
    elif spacing.shape == y.shape[-1:]:
        steps = nx.diff(inexact(spacing))
        before, after, first, last = steps[:-1], steps[1:], steps[0], steps[-1]
        lower, upper = -after / (before * (before + after)), before / (after * (before + after))
        middle = (after - before) / (before * after)
        is_even = nx.all(steps == first)  # NumPy then leaves out the middle, which may be infinite
        inner = lower * y0 + middle * nx.where(is_even & ~nx.isfinite(y1), 0, y1) + upper * y2
    else:
        raise ValueError("a spacing is a number, or a coordinate for each entry of its axis")
    if edge_order == 1:
        ends = (y[..., 1:2] - y[..., :1]) / first, (y[..., -1:] - y[..., -2:-1]) / last
    else:
        second, penultimate = (after[0], before[-1]) if nx.ndim(spacing) else (spacing, spacing)
        ends = _at_end(y, first, second), -_at_end(y[..., ::-1], last, penultimate)
    joined = nx.concatenate([ends[0], inner, ends[1]], -1, dtype=f.dtype)
    return laid_out_like(nx.copy(nx.moveaxis(joined, -1, axis)), [f])


def _at_end(y: Any, near: Any, far: Any) -> Any:
    span = near + far
    weights = -(near + span) / (near * span), span / (near * far), -near / (far * span)
    return weights[0] * y[..., :1] + weights[1] * y[..., 1:2] + weights[2] * y[..., 2:3]


def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    x, xp, fp = (nx.asarray(each, np.float64) for each in (x, xp, fp))
    if nx.ndim(xp) != 1 or nx.shape(xp) != nx.shape(fp) or not xp.size:
        raise ValueError("xp and fp must be vectors of one length, with at least one entry")
    if period is not None:
        return _periodic(x, xp, fp, abs(float(period)))
    if len(xp) == 1:
        inside = nx.full_like(x, fp[0])
    else:
        knot = nx.maximum(nx.searchsorted(xp, x, "right") - 1, 0)
        inside = _on_segment(x, xp, fp, knot)
    left, right = fp[0] if left is None else left, fp[-1] if right is None else right
    return nx.where(x > xp[-1], right, nx.where(x < xp[0], left, inside))


def _on_segment(x: Any, xp: Any, fp: Any, knot: Any) -> Any:
    """The last knot has the slope of the segment before it."""

    def at(table: Any, position: Any) -> Any:
        return from_graph(shaping.index(graph_value(table), graph_value(position)))

    start = nx.minimum(knot, len(xp) - 2)
    x0, x1, y0, y1 = (at(table, start + n) for table in (xp, fp) for n in (0, 1))
    slope, is_last = (y1 - y0) / (x1 - x0), knot != start
    anchor, height = nx.where(is_last, x1, x0), nx.where(is_last, y1, y0)
    value = slope * (x - anchor) + height
    # Where something is infinite, the knot itself or the other end may still give a number.
    other = nx.where(x == anchor, height, slope * (x - x1) + y1)
    other = nx.where(nx.isnan(other) & (y0 == y1) & ~nx.isnan(x), y0, other)
    return nx.where(nx.isnan(value), other, value)


def _periodic(x: Any, xp: Any, fp: Any, period: float) -> Any:
    if not period:
        raise ValueError("the period cannot be zero")
    order = nx.argsort(xp % period)
    xp, fp = (xp % period)[order], fp[order]
    xp = nx.concatenate([xp[-1:] - period, xp, xp[:1] + period])
    return interp(nx.remainder(x, period), xp, nx.concatenate([fp[-1:], fp, fp[:1]]))


def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Any:
    p = nx.asarray(p)
    if not is_float(p) and not is_float(period):
        raise unsupported("numpy.unwrap with an integer period", "Pass it as a float.", p)
    jumps, half = nx.diff(p, axis=axis), period / 2
    wrapped = (jumps + half) % period - half
    wrapped = nx.where((wrapped == -half) & (jumps > 0), half, wrapped)
    turns = nx.where(abs(jumps) < (half if discont is None else discont), 0, wrapped - jumps)
    if not p.size:
        return nx.astype(p, turns.dtype)
    return p + nx.cumulative_sum(turns, axis=axis, include_initial=True)
