"""Short forward Fourier transforms, as matrix products. A last axis holds complex parts."""

import math
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from loopwise import xp
from loopwise._neural.toolkit import iota
from loopwise._neural.windows import Slide, windows
from loopwise.onnx._operators.table import UnsupportedError, implements

_LONGEST = 4096  # the matrix grows with the square


def _transformed(parts: Any, length: int, onesided: int) -> Any:
    """`parts` has one or two on the axis before the signal's."""
    if parts.shape[-2] not in (1, 2) or length < 1:
        raise ValueError("a signal needs entries, each of them one number or two")
    if onesided and parts.shape[-2] == 2:
        raise ValueError("onesided=1 needs a real signal")
    if length > _LONGEST:
        raise UnsupportedError(f"a transform of {length} entries is longer than {_LONGEST}")
    parts = xp.astype(parts[..., :length], xp.float64)
    turns = iota(parts.shape[-1], -2) * iota(length // 2 + 1 if onesided else length) % length
    angles = xp.astype(iota(length), xp.float64) * (-math.tau / length)
    cosines, sines = parts @ xp.cos(angles)[turns], parts @ xp.sin(angles)[turns]
    real, imaginary = cosines[..., 0, :], sines[..., 0, :]
    if parts.shape[-2] == 2:
        real, imaginary = real - sines[..., 1, :], imaginary + cosines[..., 1, :]
    return xp.stack([real, imaginary], axis=-1)


@implements("DFT", static=("length", "axis"))
def dft(x: Any, length: Any, axis: Any = -2, *, onesided: int) -> Any:
    if (axis := normalize_axis_index(int(axis), x.ndim)) == x.ndim - 1:
        raise ValueError("the last axis holds the parts of a number, and cannot be transformed")
    length = x.shape[axis] if length is None else length.item()
    y = _transformed(xp.moveaxis(x, axis, -1), length, onesided)
    return xp.astype(xp.moveaxis(y, -2, axis), x.dtype)


@implements("STFT", static=("step", "length"))
def stft(x: Any, step: Any, window: Any, length: Any, *, onesided: int) -> Any:
    usual = x.shape[1] if window is None else window.size
    length, step = usual if length is None else length.item(), step.item()
    if step < 1 or not 0 < length <= x.shape[1] or (window is not None and length != usual):
        raise ValueError(f"frames of {length} in steps of {step} do not fit the signal or window")
    frames = xp.moveaxis(windows(x.mT, [Slide(length, step)], place=2), -1, 1)
    frames = frames if window is None else frames * window
    return xp.astype(_transformed(frames, length, onesided), x.dtype)
