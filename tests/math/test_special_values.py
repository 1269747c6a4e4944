"""Zeros, infinities and NaN as in Annex F of C99, and results that users expect to be exact."""

import math

import numpy as np
import pytest

import loopwise as lw
from loopwise import xp

inf, nan, pi = math.inf, math.nan, math.pi

ODD = [(0.0, 0.0), (-0.0, -0.0)]
UNBOUNDED = [(inf, inf), (-inf, -inf)]
NO_LIMIT = [(inf, nan), (-inf, nan)]
EXPONENTIAL = [(0.0, 1.0), (-0.0, 1.0), (inf, inf), (-inf, 0.0), (1e30, inf), (-1e30, 0.0)]
LOGARITHM = [(0.0, -inf), (-0.0, -inf), (1, 0.0), (inf, inf), (-1e-40, nan), (-1, nan), (-inf, nan)]
OUTSIDE_UNIT = [(1.000001, nan), (-1.000001, nan), (1e30, nan), *NO_LIMIT]
POLES = [-1, -2, -171, -1e30]

UNARY = {
    "exp": EXPONENTIAL,
    "exp2": EXPONENTIAL,
    "expm1": [*ODD, (inf, inf), (-inf, -1)],
    "log": LOGARITHM,
    "log2": LOGARITHM,
    "log10": LOGARITHM,
    "log1p": [*ODD, (-1, -inf), (-2, nan), (inf, inf), (-inf, nan)],
    "cbrt": ODD + UNBOUNDED,
    "sin": ODD + NO_LIMIT,
    "cos": [(0.0, 1), (-0.0, 1), *NO_LIMIT],
    "tan": ODD + NO_LIMIT,
    "asin": [*ODD, (1, pi / 2), (-1, -pi / 2), *OUTSIDE_UNIT],
    "acos": [(1, 0.0), (0, pi / 2), (-1, pi), *OUTSIDE_UNIT],
    "atan": [*ODD, (1, pi / 4), (inf, pi / 2), (-inf, -pi / 2)],
    "sinh": ODD + UNBOUNDED,
    "cosh": [(0.0, 1), (-0.0, 1), (inf, inf), (-inf, inf)],
    "tanh": [*ODD, (inf, 1), (-inf, -1)],
    "asinh": ODD + UNBOUNDED,
    "acosh": [(1, 0.0), (inf, inf), (0.999, nan), (0, nan), (-2, nan), (-1e30, nan), (-inf, nan)],
    "atanh": [*ODD, (1, inf), (-1, -inf), *OUTSIDE_UNIT],
    "erf": [*ODD, (inf, 1), (-inf, -1)],
    "erfc": [(0.0, 1), (-0.0, 1), (inf, 0.0), (-inf, 2)],
    "gamma": [(0.0, inf), (-0.0, -inf), (inf, inf), (-inf, nan), (-300.5, -0.0), (-301.5, 0.0)]
    + [(pole, nan) for pole in POLES],
    "lgamma": [(1, 0.0), (2, 0.0), *((x, inf) for x in [0.0, -0.0, inf, -inf, *POLES])],
}


@pytest.mark.parametrize("name", UNARY)
def test_special_values(name, draw, native, assert_identical):
    x, expected = map(draw.array, zip(*UNARY[name], (nan, nan), (-nan, nan), strict=True))
    assert_identical(native(name, x), expected, x)
    assert_identical(native(name, x, fast_math=True), expected, x)


def c99_pow(x, y):
    """Python follows C99, but raises where C99 would signal."""
    sign = math.copysign(1, x) if y % 2 == 1 else 1
    try:
        return math.pow(x, y)
    except OverflowError:
        return sign * inf
    except ValueError:
        return sign * inf if x == 0 else nan


@pytest.mark.parametrize(
    ("name", "reference"), [("pow", c99_pow), ("hypot", math.hypot), ("atan2", math.atan2)]
)
def test_special_pairs(name, reference, draw, native, assert_identical):
    x, y = draw.special_pairs()
    with np.errstate(over="ignore"):
        expected = draw.array(
            [reference(a, b) for a, b in zip(x.tolist(), y.tolist(), strict=True)]
        )
    special = np.any([(column == 0) | ~np.isfinite(column) for column in (x, y, expected)], axis=0)
    if name == "pow":
        special |= abs(x) == 1
    x, y, expected = x[special], y[special], expected[special]
    assert_identical(native(name, x, y), expected, x, y)


def test_logaddexp_of_infinities_and_nan(draw, native, assert_identical):
    cases = [(inf, inf, inf), (-inf, -inf, -inf), (inf, -inf, inf), (inf, 2, inf), (-inf, 2, 2)]
    cases += [(nan, other, nan) for other in (2, inf, -inf, nan)]
    a, b, expected = map(draw.array, zip(*cases, strict=True))
    assert_identical(native("logaddexp", a, b), expected, a, b)
    assert_identical(native("logaddexp", b, a), expected, b, a)


def test_powers_of_two_are_exact(draw, native, assert_identical):
    exponents = np.arange(draw.info.minexp - draw.info.nmant, draw.info.maxexp)
    n, powers = draw.array(exponents), draw.array(np.ldexp(1.0, exponents))
    assert_identical(native("exp2", n), powers, n)
    assert_identical(native("pow", np.full_like(n, 2), n), powers, n)
    assert_identical(native("log2", powers), n, powers)


def test_log10_of_a_power_of_ten_is_exact(draw, native, assert_identical):
    exponents = range(-37, 39) if draw.dtype == np.float32 else range(-307, 309)
    powers = draw.array([float(f"1e{n}") for n in exponents])
    assert_identical(native("log10", powers), draw.array(exponents), powers)


def test_whole_powers_that_fit_are_exact(draw, native, assert_identical):
    limit = 2 ** (draw.info.nmant + 1)
    cases = [(x, y, x**y) for x in range(-200, 200) for y in range(54) if abs(x**y) <= limit]
    x, y, expected = map(draw.array, zip(*cases, strict=True))
    assert_identical(native("pow", x, y), expected, x, y)


def test_first_power_is_exact(draw, native, assert_identical):
    x = draw.anything()
    assert_identical(native("pow", x, np.ones_like(x)), x, x)


def test_perfect_cubes_have_exact_roots(draw, native, assert_identical):
    roots = draw.array(np.arange(-255, 256))
    cubes = roots * roots * roots
    assert_identical(native("cbrt", cubes), roots, cubes)


def test_pythagorean_triples_are_exact(draw, native, assert_identical):
    triples = [(m * m - n * n, 2 * m * n, m * m + n * n) for m in range(40) for n in range(m)]
    a, b, c = map(draw.array, zip(*triples, strict=True))
    assert_identical(native("hypot", a, b), c, a, b)


def test_gamma_gives_correctly_rounded_factorials(draw, native, assert_identical):
    arguments = range(1, 36 if draw.dtype == np.float32 else 172)
    x, expected = draw.array(arguments), [float(math.factorial(n - 1)) for n in arguments]
    assert_identical(native("gamma", x), draw.array(expected), x)


def test_fast_math_leaves_the_inside_of_a_function_alone(draw, native, assert_identical):
    """Fusing or reordering would undo the sums that recover rounding errors."""
    x, y = draw.uniform(0, 100), draw.uniform(-15, 15)
    fast_pow = lw.elementwise(lambda x, y: xp.pow(x, y), backend="native", fast_math=True)
    assert_identical(fast_pow(x, y), native("pow", x, y), x, y)
