"""The method of T. R. Chandrupatla, Advances in Engineering Software 28 (1997), 145."""

import math
from typing import Any

import numpy as np

import loopwise as lw
from loopwise import xp
from loopwise.solve._equations import Equation, Found, Number, equation, solution, working_dtype


@lw.elementwise(fast_math=False)
def find_root(
    f: Any, lower: Any, upper: Any, atol: Any, rtol: Any, max_steps: Any, *args: Any
) -> Found:
    dtype = working_dtype(f, args, lower, upper)
    info, residual = xp.finfo(dtype), equation(f, args, dtype)
    atol = xp.astype(4 * info.smallest_normal if atol is None else atol, dtype)
    rtol = xp.astype(4 * info.eps if rtol is None else rtol, dtype)
    if max_steps is None:
        max_steps = 2 * int(math.log2(info.max) - math.log2(info.smallest_normal))
    lower, upper = xp.astype(lower, dtype), xp.astype(upper, dtype)
    with np.errstate(all="ignore"):
        return solution(residual, _search(residual, lower, upper, atol, rtol, max_steps))


def _search(f: Equation, a: Number, b: Number, atol: Number, rtol: Number, max_steps: Any) -> Found:
    """`a` is the newest point, `b` the bracket's other end, and `c` the end that was dropped.

    Across a root, the rise of `f` shrinks with the bracket. Across a jump it stays, and across a
    pole it grows. So it must come to under half of the rise over a *neighbourhood*: a width that
    is well above the tolerance, and above the jumps that rounding makes in any function.
    """
    fa, fb = f(a), f(b)
    best = a if abs(fa) < abs(fb) or fa == 0 else b
    is_finite = xp.isfinite(a) & xp.isfinite(b)
    converged = is_finite & ((fa == 0) | (fb == 0))
    steps = 0
    if not is_finite or not (fa < 0 < fb or fb < 0 < fa):
        return best, converged, steps
    root_eps, unit = math.sqrt(xp.finfo(a.dtype).eps), min(abs(b - a), 1)
    rise_nearby, x = abs(fb - fa), 0.5 * a + 0.5 * b
    for _ in range(max_steps):
        fx = f(x)
        steps += 1
        if (fx < 0) == (fa < 0):
            c, fc = a, fa
        else:
            c, fc, b, fb = b, fb, a, fa
        a, fa = x, fx
        best = a if abs(fa) < abs(fb) else b
        width, rise, tolerance = abs(b - a), abs(fb - fa), atol + rtol * abs(best)
        converged = (fa == 0) | ((width <= tolerance) & (rise < 0.5 * rise_nearby))
        neighbourhood = max(root_eps * max(abs(best), unit), 8 * tolerance)
        if width >= neighbourhood:
            rise_nearby = rise * (neighbourhood / width)
        low, high = min(a, b), max(a, b)
        x = _interpolated(a, b, c, fa, fb, fc)
        x = min(max(x, low + 0.5 * tolerance), high - 0.5 * tolerance)
        if not ((low < x) & (x < high) & (width > tolerance)):
            x = 0.5 * a + 0.5 * b
        if converged | xp.isnan(fa) | (x <= low) | (x >= high):
            break
    return best, converged, steps


def _interpolated(a: Number, b: Number, c: Number, fa: Number, fb: Number, fc: Number) -> Number:
    """The zero of the inverse parabola through three points, or NaN unless that is monotonic."""
    scale = 1 / (fc - fb)
    xi, phi = (a - b) / (c - b), (fa - fb) * scale
    move = (b - a) * (fa / (fa - fb) * (fc * scale)) + (c - a) * (fa / (fc - fa) * (fb * scale))
    return a + move if (phi * phi < xi) & ((1 - phi) * (1 - phi) < 1 - xi) else math.nan
