"""betainc and betaln."""

import functools

import mpmath
import numpy as np

from .accuracy import EDGES, Case


def spare_digits(*parameters):
    """Enough for the cancellation that very large or very small parameters bring."""
    return 10 + max(int(abs(mpmath.log10(abs(each)))) for each in parameters)


def betaln(a, b):
    with mpmath.extradps(spare_digits(a, b)):
        logs = [mpmath.re(mpmath.loggamma(each)) for each in (a, b, a + b)]
        return logs[0] + logs[1] - logs[2]


def betainc(a, b, x):
    """mpmath's own function does not converge for large parameters."""
    if x in (0, 1):
        return x
    if a + b < 100 and x < 0.5:
        return mpmath.betainc(a, b, 0, x, regularized=True)
    tolerance = mpmath.eps * min(a, b, 1)
    with mpmath.extradps(spare_digits(a, b) + spare_digits(min(a, b, 1), x)):
        if x * (a + b + 2) > a + 1:
            return 1 - _lower_tail(b, a, 1 - x, tolerance)
        return _lower_tail(a, b, x, tolerance)


@functools.cache
def _gauss_nodes():
    return mpmath.calculus.quadrature.GaussLegendre(mpmath.mp).calc_nodes(5, 150)


def _lower_tail(a, b, x, tolerance):
    log_beta = betaln(a, b)

    def density(t):
        return mpmath.exp((a - 1) * mpmath.log(t) + (b - 1) * mpmath.log1p(-t) - log_beta)

    width = mpmath.sqrt(a * b / (a + b) ** 3)
    if min(a, b) > 1e5 and a / (a + b) - x < 2 * width:
        return 6 * width * sum(w * density(x - 6 * width * (1 + t)) for t, w in _gauss_nodes())
    # DLMF 8.17.22, by the recurrence of its convergents.
    before, now, value = (0, 1), (1, 1), 1
    for m in range(10**5):
        odd = -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))
        even = (m + 1) * (b - m - 1) * x / ((a + 2 * m + 1) * (a + 2 * m + 2))
        for d in (odd, even):
            before, now = now, (now[0] + d * before[0], now[1] + d * before[1])
        last, value = value, now[0] / now[1]
        if abs(value - last) <= tolerance * value:
            return density(x) * x * (1 - x) / a * value
    raise ArithmeticError


def betainc_parts(generator, count):
    def powers(low, high):
        return 10 ** generator.uniform(low, high, count)

    def around_mean(a, b, deviations):
        mean = a / (a + b)
        width = np.sqrt(mean) * np.sqrt(b / (a + b)) / np.sqrt(a + b)
        x = mean + width * generator.uniform(-deviations, deviations, count)
        return a, b, np.clip(x, 1e-3 * mean, 1)

    uniform = generator.random(count)
    yield *generator.uniform(0.5, 50, (2, count)), uniform
    yield powers(-3, 1), powers(-3, 1), uniform
    yield powers(-3, 1), powers(-3, 3), powers(-320, 0)
    yield powers(-3, 3), powers(-3, 1), 1 - powers(-16, 0)
    yield powers(-300, 0), powers(-300, 0), uniform
    yield around_mean(powers(0, 3), powers(0, 3), 2)
    yield around_mean(powers(2, 6), powers(2, 6), 5)
    yield around_mean(powers(3, 8), powers(3, 8), 37)
    yield around_mean(powers(8, 33), powers(8, 33), 6)
    yield around_mean(powers(0, 30), powers(30, 300), 6)
    a = powers(0, 16)
    yield a, powers(-20, 2), np.exp(-powers(-2, 2.5) / a)
    b = powers(1, 300)
    yield powers(-20, 2), b, -np.expm1(-powers(-3, 2) / b)
    yield powers(-300, 300), powers(-300, 300), np.where(uniform < 0.5, powers(-300, 0), uniform)
    yield [1e40, 1e300, 1.7e308, 1e300], [1e40, 1e300, 1.7e308, 1e-300], 0.5


def betaln_parts(generator, count):
    def powers(low, high):
        return 10 ** generator.uniform(low, high, count)

    yield tuple(generator.uniform(0.5, 50, (2, count)))
    yield powers(-2, 1), powers(-2, 1)
    yield powers(-2, 2), powers(2, 20)
    yield powers(-320, 305), powers(-320, 305)
    yield tuple(generator.uniform(-20, 20, (2, count)))
    yield -powers(-20, 12), powers(-20, 12)
    yield -powers(-20, 12), -powers(-20, 12)
    a = generator.uniform(-20, 0, count)
    yield a, np.round(generator.uniform(-20, 0, count)) - a + powers(-12, -1)


def first(count):
    return lambda rows: tuple(rows.T[:count])


CASES = [
    Case(
        "betainc",
        betainc,
        betainc_parts,
        boost=[(f"ibeta{kind}_data", first(3)) for kind in ("", "_int", "_small", "_large")],
    ),
    Case(
        "betaln",
        betaln,
        betaln_parts,
        boost=[(f"beta_{kind}_data", first(2)) for kind in ("exp", "med")],
        scale=lambda exact, a, b: max(abs(exact), 1),
        edges=[(*EDGES, -3.0, -2.5, -0.5, 2.5, 3.0)] * 2,
    ),
]
