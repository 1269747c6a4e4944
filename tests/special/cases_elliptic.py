"""The elliptic integrals' domains and exact values."""

import mpmath
import numpy as np
from mpmath import mpf

from .accuracy import EDGES, Case


def powers(generator, low, high, count):
    return 10 ** generator.uniform(low, high, count)


def signed(generator, low, high, count):
    return powers(generator, low, high, count) * generator.choice([-1, 1], count)


def rc(x, y):
    return mpmath.re(mpmath.elliprc(x, y))


def rj(x, y, z, p):
    x, y, z = sorted([x, y, z])
    if 0 < p < 1e6 * z:
        # For a small p, mpmath cancels by up to half of the digits between it and z.
        with mpmath.extraprec(max(mpmath.mag(z / p), 0) // 2):
            return mpmath.elliprj(x, y, z, p)
    # mpmath is very slow here. This is DLMF 19.21.12, about the middle argument.
    q = y + (z - y) * (y - x) / (y - p)
    rest = mpmath.elliprf(x, y, z) - (rc(x * z / y, p * q / y) if x or p > 0 else 0)
    return ((q - y) * rj(x, y, z, q) - 3 * rest) / (y - p)


def rj_scale(exact, x, y, z, p):
    """A principal value has a zero in p, and is measured against the integral at -p."""
    with mpmath.workdps(5):
        return abs(exact) if p > 0 else max(abs(exact), rj(*map(mpf, (x, y, z, -p))))


def cel(kc, p, c, s):
    """The cosine's part is the sine's, taken from the other end."""
    square, zero, one = kc**2, mpf(0), mpf(1)
    return (c * square / p * rj(zero, square, one, square / p) + s * rj(zero, square, one, p)) / 3


def cel_scale(exact, kc, p, c, s):
    with mpmath.workdps(5):
        return max(abs(exact), cel(*(abs(mpf(x)) for x in (kc, p, c, s))))


def el3(x, kc, p):
    with mpmath.extraprec(max(mpmath.mag(p), 0)):  # the two terms cancel
        arguments = mpf(1), 1 + (kc * x) ** 2, 1 + x**2
        return x * mpmath.elliprf(*arguments) + (1 - p) * x**3 / 3 * rj(*arguments, 1 + p * x**2)


def el3_scale(exact, x, kc, p):
    """Near the pole, a rounding of p moves the value by more than one of its own."""
    x, kc, p = mpf(x), mpf(kc), mpf(p)
    if p >= 0:
        return abs(exact)
    with mpmath.workdps(15):
        size = max(abs(exact), abs(el3(x, kc, -p)))
    return size * max(1, 1 / abs(1 + p * x**2))


def parameters(generator, count):
    yield generator.uniform(0, 1, count)
    yield 1 - powers(generator, -16, 0, count)
    yield signed(generator, -20, 0, count)
    yield -powers(generator, 0, 10, count)
    yield -powers(generator, 10, 308, count)


def complete(generator, count):
    return [(m,) for m in (*parameters(generator, count), [0, 1 - 2**-53, -1.79e308])]


def complements(generator, count):
    yield (generator.uniform(0, 2, count),)
    yield (powers(generator, -20, 20, count),)
    yield (powers(generator, -323, 308, count),)
    yield ([5e-324, 1, 1.79e308],)


def incomplete(generator, count):
    few = max(count // 4, 1)
    for m in parameters(generator, few):
        yield generator.uniform(-np.pi / 2, np.pi / 2, few), m
        yield generator.uniform(-20, 20, few), m
        yield generator.integers(-9, 10, few) * np.pi / 2, m
        yield np.pi / 2 + signed(generator, -16, 0, few), m
        yield signed(generator, -200, 20, few), m
    yield generator.uniform(-1.57, 1.57, few), 1.0


def symmetric(arity, has_principal_value=False):
    def parts(generator, count):
        few = max(count // 4, 1)
        shape = (arity, few)
        drawn = [
            generator.uniform(0, 10, (arity, count)),
            1 + signed(generator, -16, -1, shape),
            powers(generator, -3, 3, (arity, count)),
            powers(generator, -30, 30, shape),
            powers(generator, -323, 308, shape),
            powers(generator, -323, -180, shape),
            powers(generator, 180, 308.25, shape),
            generator.choice([1e-322, 1e-160, 1, 1e160, 1.79e308], shape),
            [np.zeros(few), *powers(generator, -10, 10, (arity - 1, few))],
        ]
        for *others, last in drawn:
            sign = generator.choice([-0.75, 1], len(last)) if has_principal_value else 1
            yield *others, sign * last

    return parts


def general(generator, count):
    few = max(count // 4, 1)
    for span, n in (1, count), (8, few), (100, few):
        weights = generator.uniform(-1, 1, (2, n))
        yield signed(generator, -span, span, n), signed(generator, -span, span, n), *weights
    yield signed(generator, -300, 300, few), signed(generator, -3, 3, few), *weights
    yield *signed(generator, -323, 308, (2, few)), *weights
    yield signed(generator, -20, 0, few), signed(generator, -3, 3, few), 1.0, 0.0
    yield 1 + signed(generator, -16, -1, few), 1 + signed(generator, -16, -1, few), *weights


def third(generator, count):
    few = max(count // 4, 1)
    for span, n in (1, count), (4, count), (20, few), (140, few):
        yield tuple(signed(generator, -span, span, (3, n)))
    for kc, p in (0, 0), (0, 0.5), (0.5, 0), (1, 1), (0, -1), (0, 3):
        yield signed(generator, -3, 3, few), float(kc), float(p)
    yield signed(generator, -300, 300, few), *signed(generator, -1, 1, (2, few))


def from_modulus(rows):
    return *rows[:, :-2].T, rows[:, -2] ** 2


def from_third_kind(rows):
    n, phi, k, _ = rows.T
    return np.tan(phi), np.sqrt(1 - k**2), 1 - n


def tables(*names):
    return [(f"ellint_{name}", lambda rows: tuple(rows[:, :-1].T)) for name in names]


CASES = [
    Case("ellipk", mpmath.ellipk, complete, [("ellint_k_data", from_modulus)]),
    Case("ellipkm1", lambda p: mpmath.pi / 2 / mpmath.agm(1, mpmath.sqrt(p)), complements),
    Case("ellipe", mpmath.ellipe, complete, [("ellint_e_data", from_modulus)]),
    Case(
        "ellipkinc",
        mpmath.ellipf,
        incomplete,
        [("ellint_f_data", from_modulus)],
        corrections={(-2.0, 1.0): -np.inf},
    ),
    Case(
        "ellipeinc",
        mpmath.ellipe,
        incomplete,
        [("ellint_e2_data", from_modulus)],
    ),
    Case(
        "elliprc",
        rc,
        symmetric(2, has_principal_value=True),
        tables("rc_data"),
        corrections=dict.fromkeys([(-2.0, -np.inf), (-1.0, -np.inf), (np.inf, np.nan)], np.nan),
    ),
    Case(
        "elliprd",
        mpmath.elliprd,
        symmetric(3),
        tables("rd_data", "rd_0xy", "rd_0yy", "rd_xxx", "rd_xxz", "rd_xyy"),
    ),
    Case(
        "elliprf",
        mpmath.elliprf,
        symmetric(3),
        tables("rf_data", "rf_0yy", "rf_xxx", "rf_xy0", "rf_xyy"),
    ),
    Case(
        "elliprg",
        mpmath.elliprg,
        symmetric(3),
        tables("rg", "rg_00x", "rg_xxx", "rg_xy0", "rg_xyy"),
    ),
    Case(
        "elliprj",
        rj,
        symmetric(4, has_principal_value=True),
        tables("rj_data"),
        rj_scale,
        edges=[EDGES] * 3 + [EDGES[1:]],
    ),
    Case(
        "cel",
        cel,
        general,
        [
            (
                "ellint_pi2_data",
                lambda rows: (np.sqrt(1 - rows[:, 1] ** 2), 1 - rows[:, 0], 1.0, 1.0),
            )
        ],
        cel_scale,
    ),
    Case("el3", el3, third, [("ellint_pi3_data", from_third_kind)], el3_scale),
]
