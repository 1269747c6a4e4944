"""Reads an image at scattered points, whose coordinates go from -1 to 1 across it."""

import itertools
from collections.abc import Sequence
from typing import Any

from loopwise import xp
from loopwise._neural import resizing
from loopwise._neural.toolkit import iota

MODES = ("linear", "nearest", "cubic", "rounded")  # which rounds before reflecting, not after
PADDINGS = ("zeros", "border", "reflection")


def sample(x: Any, grid: Any, mode: str, padding: str, aligns: bool) -> Any:
    """A grid lists the last axis first. If it `aligns`, -1 and 1 are the outer entries' centres."""
    lengths = enumerate(x.shape[2:], 1)
    return sampled(x, [_taps(grid[..., -n], size, mode, padding, aligns) for n, size in lengths])


def _brought_in(at: Any, length: int, padding: str, aligns: bool) -> Any:
    if padding == "zeros":
        return at
    if padding == "reflection":
        start, span = (0, length - 1) if aligns else (-0.5, length)
        rest = xp.fmod(xp.abs(at - start), 2 * span) if span else xp.zeros_like(at)
        at = start + xp.where(rest < span, rest, 2 * span - rest)
    return xp.where(at > 0, xp.where(at < length - 1, at, length - 1), 0)  # with no slope at an end


def _taps(fractions: Any, length: int, mode: str, padding: str, aligns: bool) -> resizing.Taps:
    scaled = (fractions + 1) * ((length - aligns) / 2)
    at = scaled if aligns else scaled - 0.5
    if mode == "cubic":
        taps = resizing.cubic_taps(at, resizing.SLOPE)
        return [(_brought_in(at, length, padding, aligns), weight) for at, weight in taps]
    at = _brought_in(xp.round(at) if mode == "rounded" else at, length, padding, aligns)
    return resizing.linear_taps(at) if mode == "linear" else [(xp.round(at), 1)]


def sampled(x: Any, taps: Sequence[resizing.Taps]) -> Any:
    """At scattered points, with taps of shape (batch, *points) for each spatial axis.

    `x` is (batch, channels, *space), and 0 outside that space.
    """
    total = 0
    for corner in itertools.product(*taps):
        key, is_inside, weight = [], True, 1
        for (at, own), length in zip(corner, x.shape[2:], strict=True):
            is_inside = is_inside & (at >= 0) & (at < length)
            key.append(xp.astype(xp.where(is_inside, at, 0), xp.int64))
            weight = weight * own
        entries = xp.moveaxis(x, 1, 0)[:, iota(x.shape[0], 0, key[0].ndim), *key]
        total = total + xp.where(is_inside, entries, 0) * weight
    return xp.moveaxis(total, 0, 1)
