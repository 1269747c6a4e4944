"""Digamma, the incomplete gamma functions and their inverse."""

import mpmath
import numpy as np
import scipy.special

from .accuracy import Case


def tails(a, x):
    """P and Q. mpmath's series would take about sqrt(a) terms, so a large `a` is integrated."""
    if x == 0:
        return mpmath.mpf(0), mpmath.mpf(1)
    if a < 1000:
        if x < a:
            lower = mpmath.gammainc(a, 0, x, regularized=True)
            if lower < 0.9:
                return lower, 1 - lower
        upper = x**a * mpmath.expint(1 - a, x) / mpmath.gamma(a) if a > 1e-25 else a * mpmath.e1(x)
        return 1 - upper, upper
    with mpmath.extradps(int(mpmath.log10(a))):
        weight = mpmath.exp(a * mpmath.log(x) - x - mpmath.loggamma(a))
        width = (-1 if x < a else 1) / (abs(x - a) + mpmath.sqrt(a))

    def falling(t):
        u = t * width
        return mpmath.exp((a - x) * u - x * u * u / 2 * mpmath.hyp1f1(1, 3, u))

    with mpmath.workdps(22):
        area = mpmath.quad(falling, [0, 4, 16, 64], method="gauss-legendre") if weight else 0
    small = weight * abs(width) * area
    return (small, 1 - small) if x < a else (1 - small, small)


def inverse(a, y):
    """By Newton's method on the logarithms. A start from SciPy saves time, and decides nothing."""
    if y in (0, 1):
        return y and mpmath.inf
    least = mpmath.exp((mpmath.log(y) + mpmath.loggamma(mpmath.fadd(1, a, exact=True))) / a)
    if least < 1e-30:
        return least
    if a > 1e40:
        return a  # to 18 digits
    x, is_upper = mpmath.mpf(scipy.special.gammaincinv(float(a), float(y))), y > 0.5
    for _ in range(50):
        value = tails(a, x)[is_upper]
        with mpmath.extradps(40):
            slope = mpmath.exp(a * mpmath.log(x) - x - mpmath.loggamma(a)) / value
        step = mpmath.log(value / (1 - y) if is_upper else y / value) / slope
        x *= mpmath.exp(step)
        if abs(step) * (1 + abs(x - a) + slope) < 1e-10:
            return x
    raise AssertionError((a, y))


def powers(generator, low, high, count):
    return 10 ** generator.uniform(low, high, count)


def tail_parts(generator, count):
    few = max(count // 4, 1)
    yield generator.uniform(0.5, 50, count), generator.uniform(0, 100, count)
    yield generator.uniform(0, 14, count), generator.uniform(0, 14, count)
    yield powers(generator, -300, 0, count), powers(generator, -3, 2.5, count)
    yield powers(generator, -6, 0.5, count), powers(generator, -300, 0, count)
    yield powers(generator, -2, 2, count), generator.uniform(0, 800, count)
    yield generator.integers(1, 30, count) / 2, powers(generator, -1, 2, count)
    a = powers(generator, 0, 3, count)
    yield a, a * powers(generator, -1, 0.6, count)
    a = powers(generator, 3.3, 34, few)
    yield a, a + np.sqrt(a) * generator.uniform(-37, 37, few)
    yield [1e300, 1e300, 1e300, 12.0, 12.0, 1.0], [1e300, 9e299, 2e300, 3.73, 28.1, 1.0]


def inverse_parts(generator, count):
    few = max(count // 8, 1)
    yield generator.uniform(0.5, 50, count), generator.uniform(0, 1, count)
    yield powers(generator, -3, 0.5, count), generator.uniform(0, 1, count)
    yield powers(generator, -0.5, 3, count), powers(generator, -300, 0, count)
    yield powers(generator, -18, 3, count), 1 - powers(generator, -16, 0, count)
    yield powers(generator, 3, 30, few), powers(generator, -300, 0, few)
    yield powers(generator, 3, 30, few), generator.uniform(0, 1, few)
    yield [1e-300, 1e300, 1e8, 1.01e8], [0.5, 0.1, 1e-300, 1e-300]


def digamma_parts(generator, count):
    signs = generator.choice([-1, 1], count)
    yield (generator.uniform(0, 50, count),)
    yield (generator.uniform(0, 3, count),)
    yield (powers(generator, -300, 308, count),)
    yield (1.4616321449683623 + signs * powers(generator, -16, 0, count),)
    yield (-powers(generator, -20, 12, count),)
    yield (generator.integers(-50, 0, count) + signs * powers(generator, -12, 0, count),)


def first_two(rows):
    return rows[:, 0], rows[:, 1]


TAIL_TABLES = [(f"igamma_{size}_data", first_two) for size in ("small", "med", "int")]

CASES = [
    Case(
        "digamma",
        mpmath.digamma,
        digamma_parts,
        boost=[
            (f"digamma_{part}data", lambda rows: (rows[:, 0],))
            for part in ("", "neg_", "root_", "small_")
        ],
        scale=lambda exact, x: max(abs(exact), mpmath.log(2 - x) if x < 0 else 0),
    ),
    Case("gammainc", lambda a, x: tails(a, x)[0], tail_parts, boost=TAIL_TABLES),
    Case("gammaincc", lambda a, x: tails(a, x)[1], tail_parts, boost=TAIL_TABLES),
    Case(
        "gammaincinv",
        inverse,
        inverse_parts,
        boost=[(f"gamma_inv_{part}data", first_two) for part in ("", "small_")],
    ),
]
