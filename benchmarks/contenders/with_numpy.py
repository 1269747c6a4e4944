"""The kernels masked by hand: whole-array steps that drop elements as they finish."""

import math

import numpy as np

from benchmarks import kernels


def build(kernel):
    return globals()[kernel]


def cel(kc, p, c, s):
    out, index = np.empty_like(kc), np.arange(kc.size)
    p = np.sqrt(p)
    s = s / p
    mean = np.ones_like(kc)
    product = kc
    while index.size:
        ratio = product / p
        c, s = c + s / p, 2 * (s + c * ratio)
        p += ratio
        is_done = abs(mean - kc) <= mean * kernels.CEL_TOLERANCE
        mean += kc
        if is_done.any():
            where, m, last_p, last_c, last_s = _select(is_done, index, mean, p, c, s)
            out[where] = math.pi / 2 * (last_s + last_c * m) / (m * (m + last_p))
            index, mean, product, p, c, s = _select(~is_done, index, mean, product, p, c, s)
        kc = 2 * np.sqrt(product)
        product = kc * mean
    return out


def kepler(M, e, tolerance=kernels.KEPLER_TOLERANCE):
    out, index = np.empty_like(M), np.arange(M.size)
    E = M + np.copysign(0.85 * e, np.sin(M))
    while index.size:
        step = (E - e * np.sin(E) - M) / (1 - e * np.cos(E))
        E -= step
        index, E, M, e = _retire(abs(step) < tolerance, out, index, E, M, e)
    return out


def kepler_float32(M, e):
    return kepler(M, e, kernels.KEPLER_FLOAT32_TOLERANCE)


def gammainc(a, x):
    out = np.exp(a * np.log(x) - x - _lgamma(a))
    is_series = x < a + 1
    lower, upper = np.flatnonzero(is_series), np.flatnonzero(~is_series)
    out[lower] *= _gamma_series(a[lower], x[lower])
    out[upper] = 1 - out[upper] * _gamma_fraction(a[upper], x[upper])
    return out


def _gamma_series(a, x):
    out, index = np.empty_like(a), np.arange(a.size)
    total, term = 1 / a, 1 / a
    while index.size:
        a = a + 1
        term *= x / a
        total += term
        is_done = term <= total * kernels.GAMMAINC_TOLERANCE
        index, total, term, a, x = _retire(is_done, out, index, total, term, a, x)
    return out


def _gamma_fraction(a, x):
    out, index = np.empty_like(a), np.arange(a.size)
    b = x + 1 - a
    c = kernels.LENTZ_START
    fraction, d = 1 / b, 1 / b
    n = 0
    while index.size:
        n += 1
        numerator = n * (a - n)
        b += 2
        d = 1 / (b + numerator * d)
        c = b + numerator / c
        change = c * d
        fraction *= change
        is_done = abs(change - 1) < kernels.GAMMAINC_TOLERANCE
        index, fraction, a, b, c, d = _retire(is_done, out, index, fraction, a, b, c, d)
    return out


def _lgamma(a):
    """NumPy has none. Stirling's series at a + 12, where five terms reach full precision."""
    z = a.copy()
    rising_factorial = np.ones_like(a)
    for _ in range(12):
        rising_factorial *= z
        z += 1
    series = np.polyval([1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12], 1 / (z * z)) / z
    return (z - 0.5) * np.log(z) - z + series + np.log(math.sqrt(2 * math.pi) / rising_factorial)


def mandelbrot(real, imag):
    out, index = np.full(real.size, kernels.MANDELBROT_LIMIT, np.int64), np.arange(real.size)
    x, y = np.zeros_like(real), np.zeros_like(real)
    for count in range(kernels.MANDELBROT_LIMIT):
        xx, yy = x * x, y * y
        has_escaped = xx + yy > 4
        x, y = xx - yy + real, 2 * x * y + imag
        if has_escaped.any():
            out[index[has_escaped]] = count
            index, x, y, real, imag = _select(~has_escaped, index, x, y, real, imag)
    return out


def relu3(x):
    # Clipping first saves one unpredictable selection.
    positive = np.maximum(x, 0)
    return np.where(x < 1, positive * positive * positive / 3, x - 2 / 3)


def _retire(is_done, out, index, result, *state):
    """Store the finished elements of `result` in `out`, and return what is still running."""
    if not is_done.any():
        return index, result, *state
    where, finished = _select(is_done, index, result)
    out[where] = finished
    return _select(~is_done, index, result, *state)


def _select(mask, *arrays):
    # Scanning the mask once is faster than indexing each array with it.
    positions = np.flatnonzero(mask)
    return [array[positions] for array in arrays]
