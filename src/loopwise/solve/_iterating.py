"""Newton's method and plain iteration, each for a scalar and for a vector."""

import math
from functools import partial
from typing import Any

import numpy as np

import loopwise as lw
from loopwise import xp
from loopwise.solve._arguments import has_derivatives
from loopwise.solve._equations import Equation, Found, Number, equation, solution, working_dtype


def _by_newton(f: Any, x0: Any, atol: Any, rtol: Any, max_steps: Any, *args: Any) -> Found:
    dtype = working_dtype(f, args, x0)
    residual = equation(f, args, dtype)
    rtol = math.sqrt(xp.finfo(dtype).eps) if rtol is None else rtol
    max_steps = 100 if max_steps is None else max_steps
    with np.errstate(all="ignore"):
        return solution(residual, _newton(residual, xp.astype(x0, dtype), atol, rtol, max_steps))


def _newton(f: Equation, x: Number, atol: Any, rtol: Any, max_steps: Any) -> Found:
    """Steps are short beside a pole too, so they only count if they and `f` are shrinking."""
    info, largest = xp.finfo(x.dtype), abs(x)
    last_size = last_error = xp.astype(math.nan, x.dtype)
    converged, steps, worst_error = False, 0, xp.astype(0, x.dtype)
    linearised = lw.value_and_jacobian(f) if has_derivatives() else partial(_differenced, f)
    for _ in range(max_steps):
        value, slope = linearised(x)
        step = xp.linalg.solve(slope, value) if np.ndim(x) else value / slope
        size, error = _norm(step), _norm(value)
        steps += 1
        if (error == 0) & ~xp.isfinite(size):
            converged = _is_isolated_zero(f, x)
            break
        x = x - step
        length = _norm(x)
        if not (xp.isfinite(length) & (xp.isfinite(_norm(slope)) | (error == 0))):
            break
        largest, worst_error = xp.maximum(largest, abs(x)), max(worst_error, error)
        rate, tolerances = size / last_size, _tolerances(x, largest, atol, rtol)
        is_shrinking = (rate < 1) & (error < last_error)
        is_stuck, is_short = size <= 4 * info.eps * length, size <= math.sqrt(info.eps) * length
        # A short step that should have removed all of `f` and changed nothing: that is rounding.
        is_noise = (error == last_error) & (error > info.smallest_normal) & is_short & ~is_stuck
        allowed = tolerances * (1 - rate if is_shrinking else 1)
        converged = (is_shrinking | is_noise) & (size <= _norm(allowed))
        if np.ndim(x):  # a small unknown is excused only once each equation is down to rounding
            rounding = abs(slope) @ _tolerances(x, largest, atol, 64 * info.eps)
            converged &= xp.all(abs(step) <= allowed) | xp.all(abs(value) <= rounding)
        if converged & (16 * error > worst_error):
            # Far from 0, any step is short beside `x`. Only near a root is `f` much larger nearby.
            converged = is_short and _norm(f(x + 64 * step)) >= 16 * error
        converged |= error == 0
        if converged:
            break
        if is_stuck & ~is_shrinking:
            x = x * (1 - 256 * info.eps)  # too close to tell: step aside, and see if it comes back
        last_size, last_error = size, error
    return x, converged, steps


def _differenced(f: Equation, x: Number) -> tuple[Number, Number]:
    """For the `python` backend, where `f` may print, and so cannot be compiled for its slope."""
    value, columns = f(x), []
    for direction in np.eye(x.size, dtype=x.dtype).reshape(x.size, *x.shape):
        size = _norm(x * direction)
        reach = np.cbrt(np.finfo(x.dtype).eps) * (size or 1)
        while not np.any(rise := f(x + reach * direction) - f(x - reach * direction)):
            if reach >= 1e-3:
                break
            reach *= 1024  # near 0, the reach can be lost in the rounding of `f`
        columns.append(rise / (2 * reach))
    return value, np.transpose(columns) if np.ndim(x) else columns[0]


def _is_isolated_zero(f: Equation, x: Number) -> Any:
    """With no slope, a zero is either a multiple root or a tail that has underflowed."""
    aside = math.sqrt(xp.finfo(x.dtype).eps) * xp.where(x == 0, 1, abs(x))
    is_isolated = xp.isfinite(_norm(x))
    for side in range(-1, 2, 2):
        is_isolated &= _norm(f(x + side * aside)) != 0
    return is_isolated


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
    largest, last, least_excess = abs(x), x * math.nan, xp.astype(math.inf, x.dtype)
    converged, times_near, times_idle, steps = False, 0, 0, 0
    for _ in range(max_steps):
        new = f(x)
        step, x = new - x, new
        steps += 1
        size = _norm(step)
        if not xp.isfinite(size):
            break
        largest = xp.maximum(largest, abs(x))
        tolerances = _tolerances(x, largest, atol, rtol)
        allowed = tolerances * xp.minimum(_norm(last - step) / _norm(last), 1)
        times_near = times_near + 1 if size <= _norm(allowed) else 0
        converged = times_near >= 3
        if np.ndim(x):  # a small unknown is excused only once it idles in the others' rounding
            excess = _norm(xp.where(abs(step) <= allowed, 0, step))
            times_idle = 0 if excess < least_excess else times_idle + 1
            least_excess = min(least_excess, excess) if excess else least_excess
            is_noise = (times_idle >= 32) & (excess <= 64 * xp.finfo(x.dtype).eps * _norm(x))
            converged &= (excess == 0) | is_noise
        converged |= size == 0
        if converged:
            break
        last = step
    return x, converged, steps


def _norm(x: Number) -> Number:
    return xp.max(abs(x)) if np.ndim(x) else abs(x)


def _tolerances(x: Number, largest: Number, atol: Any, rtol: Any) -> Number:
    """The default `atol` lets an unknown be 0, but not pass for 0 because its units are small."""
    floor = 4 * xp.finfo(x.dtype).eps * xp.minimum(largest, 1) if atol is None else atol
    return xp.astype(floor, x.dtype) + xp.astype(rtol, x.dtype) * abs(x)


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
