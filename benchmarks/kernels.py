"""The algorithms in plain Python. loopwise and numba compile these very functions."""

import math

CEL_TOLERANCE = 1e-8
KEPLER_TOLERANCE = 1e-12
# Rounding alone makes steps of 1e-5 in float32 when the eccentricity nears 0.95.
KEPLER_FLOAT32_TOLERANCE = 1e-4
GAMMAINC_TOLERANCE = 1e-14
# Lentz's method starts from a ratio that stands in for infinity.
LENTZ_START = 1e300
MANDELBROT_LIMIT = 256
LEGENDRE_TOLERANCE = 1e-12
COLEBROOK_TOLERANCE = 1e-5


def cel(kc, p, c, s):
    """The complete elliptic integral of Bulirsch (Numer. Math. 13, 1969), for kc > 0 and p > 0."""
    p = math.sqrt(p)
    s = s / p
    mean = 1.0
    product = kc
    while True:
        ratio = product / p
        c, s = c + s / p, 2 * (s + c * ratio)
        p += ratio
        previous = mean
        mean += kc
        if abs(previous - kc) <= previous * CEL_TOLERANCE:
            return math.pi / 2 * (s + c * mean) / (mean * (mean + p))
        kc = 2 * math.sqrt(product)
        product = kc * mean


def _kepler_within(tolerance):
    def kepler(M, e):
        """The root of E - e sin E = M, by Newton's method."""
        E = M + math.copysign(0.85 * e, math.sin(M))
        while True:
            step = (E - e * math.sin(E) - M) / (1 - e * math.cos(E))
            E -= step
            if abs(step) < tolerance:
                return E

    return kepler


kepler = _kepler_within(KEPLER_TOLERANCE)
kepler_float32 = _kepler_within(KEPLER_FLOAT32_TOLERANCE)


def gammainc(a, x):
    """The regularised lower incomplete gamma function."""
    scale = math.exp(a * math.log(x) - x - math.lgamma(a))
    if x < a + 1:
        total = term = 1 / a
        while term > total * GAMMAINC_TOLERANCE:
            a += 1
            term *= x / a
            total += term
        return scale * total

    # Lentz's continued fraction for the upper function. No denominator vanishes for x >= a + 1.
    b = x + 1 - a
    c = LENTZ_START
    fraction = d = 1 / b
    n = 0.0
    while True:
        n += 1
        numerator = n * (a - n)
        b += 2
        d = 1 / (b + numerator * d)
        c = b + numerator / c
        change = c * d
        fraction *= change
        if abs(change - 1) < GAMMAINC_TOLERANCE:
            return 1 - scale * fraction


def mandelbrot(real, imag):
    """The number of steps after which the orbit of zero has escaped."""
    x = y = 0.0
    count = 0
    while count < MANDELBROT_LIMIT and x * x + y * y <= 4:
        x, y = x * x - y * y + real, 2 * x * y + imag
        count += 1
    return count


def relu3(x):
    """A smoothed rectifier: so little work that memory sets the pace."""
    if x < 0:
        return 0.0
    if x < 1:
        return x * x * x / 3
    return x - 2 / 3


def collatz(n):
    """The number of steps that take n to 1: a loop on integers."""
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def legendre_root(degree, k):
    """The k-th largest root of a Legendre polynomial: a recurrence inside Newton's method."""
    x = math.cos(math.pi * (k - 0.25) / (degree + 0.5))
    while True:
        previous, value = 1.0, x
        for n in range(1, degree):
            previous, value = value, ((2 * n + 1) * x * value - n * previous) / (n + 1)
        step = value * (x * x - 1) / (degree * (x * value - previous))
        x -= step
        if abs(step) < LEGENDRE_TOLERANCE:
            return x


def colebrook(reynolds, roughness):
    """A pipe's friction factor, by iterating Colebrook's equation for its inverse square root."""
    x = 8.0
    while True:
        previous = x
        x = -2 * math.log10(roughness / 3.7 + 2.51 * x / reynolds)
        if abs(x - previous) < COLEBROOK_TOLERANCE * x:
            return 1 / (x * x)
