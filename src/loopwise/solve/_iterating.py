"""Newton's method and plain iteration, each for a scalar and for a vector."""

import math
from typing import Any

import numpy as np

import loopwise as lw
from loopwise import xp
from loopwise.solve._equations import Equation, Found, Number, equation, solution, working_dtype


def _by_newton(f: Any, x0: Any, atol: Any, rtol: Any, max_steps: Any, *args: Any) -> Found:
    dtype = working_dtype(f, args, x0)
    residual = equation(f, args, dtype)
    rtol = math.sqrt(xp.finfo(dtype).eps) if rtol is None else rtol
    max_steps = 100 if max_steps is None else max_steps
    return solution(residual, _newton(residual, xp.astype(x0, dtype), atol, rtol, max_steps))


def _newton(f: Equation, x: Number, atol: Any, rtol: Any, max_steps: Any) -> Found:
    """Steps are short beside a pole too, so they only count if they and `f` are shrinking."""
    info, largest = xp.finfo(x.dtype), _norm(x)
    last_size = last_error = xp.astype(math.nan, x.dtype)
    converged, steps = False, 0
    for _ in range(max_steps):
        value, slope = lw.value_and_jacobian(f)(x)
        step = xp.linalg.solve(slope, value) if np.ndim(x) else value / slope
        size, error = _norm(step), _norm(value)
        x = x - step
        steps += 1
        length = _norm(x)
        if not (xp.isfinite(length) & (xp.isfinite(_norm(slope)) | (error == 0))):
            break
        largest, rate = max(largest, length), size / last_size
        is_shrinking = (rate < 1) & (error < last_error)
        is_stuck, tolerance = size <= 4 * info.eps * length, _tolerance(length, largest, atol, rtol)
        # A short step that should have removed all of `f` and changed nothing: that is rounding.
        is_level = (error == last_error) & (error > info.smallest_normal)
        is_noise = is_level & ~is_stuck & (size <= math.sqrt(info.eps) * length)
        converged = (
            (error == 0)
            | (is_shrinking & (size <= (1 - rate) * tolerance))
            | (is_noise & (size <= tolerance))
        )
        if converged:
            break
        if is_stuck & ~is_shrinking:
            x = x * (1 - 256 * info.eps)  # too close to tell: step aside, and see if it comes back
        last_size, last_error = size, error
    return x, converged, steps


def _by_iteration(f: Any, x0: Any, atol: Any, rtol: Any, max_steps: Any, *args: Any) -> Found:
    dtype = working_dtype(f, args, x0)
    image = equation(f, args, dtype)
    rtol = xp.finfo(dtype).eps ** 0.75 if rtol is None else rtol
    max_steps = 10_000 if max_steps is None else max_steps
    with np.errstate(all="ignore"):
        found = _iterate(image, xp.astype(x0, dtype), atol, rtol, max_steps)
        return solution(lambda x: image(x) - x, found)


def _iterate(f: Equation, x: Number, atol: Any, rtol: Any, max_steps: Any) -> Found:
    """Steps that shrink at a rate `r` add up to `step / (1 - r)`.

    A kink or a rounding can make `r` look small once or twice, so that sum must stay small.
    """
    largest, last = _norm(x), x * math.nan
    converged, times_near, steps = False, 0, 0
    for _ in range(max_steps):
        new = f(x)
        step, x = new - x, new
        steps += 1
        size, length = _norm(step), _norm(x)
        if not xp.isfinite(size):
            break
        largest = max(largest, length)
        tolerance = _tolerance(length, largest, atol, rtol)
        is_near = (size <= tolerance) & (size * (_norm(last) / _norm(last - step)) <= tolerance)
        times_near = times_near + 1 if is_near else 0
        converged = (size == 0) | (times_near == 3)
        if converged:
            break
        last = step
    return x, converged, steps


def _norm(x: Number) -> Number:
    return xp.max(abs(x)) if np.ndim(x) else abs(x)


def _tolerance(length: Number, largest: Number, atol: Any, rtol: Any) -> Number:
    """The default `atol` lets a solution be 0, but not pass for 0 because its units are small."""
    dtype = length.dtype
    floor = 4 * xp.finfo(dtype).eps * min(largest, 1) if atol is None else atol
    return xp.astype(floor, dtype) + xp.astype(rtol, dtype) * length


def _vector(x0: Any) -> Number:
    x = xp.asarray(x0)
    if np.ndim(x) != 1 or not x.size:
        raise TypeError(
            f"vector=True needs one vector as x0, not the shape {np.shape(x)}; for many systems, "
            "call the solver inside lw.blockwise or lw.vmap"
        )
    return x


@lw.jit(fast_math=False)
def newton_system(f: Any, x0: Any, atol: Any, rtol: Any, max_steps: Any, *args: Any) -> Found:
    return _by_newton(f, _vector(x0), atol, rtol, max_steps, *args)


@lw.jit(fast_math=False)
def fixed_point_system(f: Any, x0: Any, atol: Any, rtol: Any, max_steps: Any, *args: Any) -> Found:
    return _by_iteration(f, _vector(x0), atol, rtol, max_steps, *args)


@lw.elementwise(fast_math=False)
def newton(f: Any, x0: Any, atol: Any, rtol: Any, max_steps: Any, *args: Any) -> Found:
    return _by_newton(f, x0, atol, rtol, max_steps, *args)


@lw.elementwise(fast_math=False)
def fixed_point(f: Any, x0: Any, atol: Any, rtol: Any, max_steps: Any, *args: Any) -> Found:
    return _by_iteration(f, x0, atol, rtol, max_steps, *args)
