"""The elementary functions against mpmath, over the whole range and at their hard points."""

import math

import mpmath as mp
import numpy as np
import pytest

ULPS = {"pow": 4, "tan": 4, "erfc": 4, "gamma": 10, "lgamma": 10}
QUICKER = {"exp": 2, "log": 2, "sin": 2, "cos": 2, "tanh": 4}  # the ulps of `fast_math`'s own forms

# mpmath would spend its time on the exponents of results that have long left the range of floats.
FAR = 2000


def saturating(function):
    return lambda x: function(max(-FAR, min(x, FAR)))


def real_power(x, y):
    size = saturating(mp.exp)(y * mp.log(abs(x)))
    return -size if x < 0 and y % 2 == 1 else size


def softplus_of_gap(a, b):
    return mp.log1p(saturating(mp.exp)(-abs(a - b)))


REFERENCES = {
    "exp": saturating(mp.exp),
    "exp2": saturating(lambda x: 2**x),
    "expm1": saturating(mp.expm1),
    "log2": lambda x: mp.log(x, 2),
    "logaddexp": lambda a, b: max(a, b) + softplus_of_gap(a, b),
    "pow": real_power,
    "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
    "sinh": saturating(mp.sinh),
    "cosh": saturating(mp.cosh),
    "tanh": saturating(mp.tanh),
    "erfc": saturating(mp.erfc),
    "gamma": lambda x: mp.gamma(min(x, FAR)),
    "lgamma": lambda x: mp.loggamma(x).real,
}

# Where the result is smaller than this, the error is counted in ulps of this.
ABSOLUTE_BELOW = {"lgamma": lambda x: 1, "logaddexp": softplus_of_gap}

DOMAINS = {
    "log": lambda x: x > 0,
    "log2": lambda x: x > 0,
    "log10": lambda x: x > 0,
    "log1p": lambda x: x > -1,
    "pow": lambda x, y: (x > 0) | ((x < 0) & (y == np.rint(y))),
    "asin": lambda x: abs(x) <= 1,
    "acos": lambda x: abs(x) <= 1,
    "atan2": lambda y, x: y != 0,
    "acosh": lambda x: x >= 1,
    "atanh": lambda x: abs(x) < 1,
    "gamma": lambda x: (x > 0) | (x != np.rint(x)),
    "lgamma": lambda x: (x > 0) | (x != np.rint(x)),
}


def ulps_off(name, result, arguments, info):
    arguments = [mp.mpf(x) for x in arguments]
    exact = (REFERENCES.get(name) or getattr(mp, name))(*arguments)
    size = max(abs(exact), float(info.smallest_normal))
    if name in ABSOLUTE_BELOW:
        size = max(size, ABSOLUTE_BELOW[name](*arguments))
    if math.isnan(result):
        return math.inf
    if math.isinf(result):  # stands for everything from the next power of two up
        overflow = mp.ldexp(1, int(info.maxexp))
        result = mp.sign(result) * max(overflow, abs(exact))
    return float(abs(result - exact) / mp.ldexp(1, mp.frexp(size)[1] - 1 - int(info.nmant)))


@pytest.fixture
def assert_accurate(native, draw):
    """Checks a function on groups of arguments: arrays, or tuples of them."""

    def check(name, *groups, fast_math=False):
        groups = [group if isinstance(group, tuple) else (group,) for group in groups]
        columns = [draw.array(np.concatenate(column)) for column in zip(*groups, strict=True)]
        if name in DOMAINS:
            inside = DOMAINS[name](*columns)
            columns = [column[inside] for column in columns]
        results = native(name, *columns, fast_math=fast_math)
        assert results.dtype == draw.dtype
        rows = zip(results.tolist(), *(column.tolist() for column in columns), strict=True)
        with mp.workprec(120):
            error, arguments = max((ulps_off(name, y, xs, draw.info), xs) for y, *xs in rows)
        allowed = QUICKER[name] if fast_math else ULPS.get(name, 2)
        assert error <= allowed, f"{name} is {error:.2f} ulp off at {arguments}"
        if name in QUICKER and not fast_math:
            check(name, *groups, fast_math=True)

    return check


def whole_range(draw):
    return np.concatenate(
        [draw.anything(), draw.subnormal(), draw.huge(), draw.octaves(-60, 60), draw.uniform(-4, 4)]
    )


def exponent_edges(draw):
    """The powers of two at which results vanish, turn subnormal and overflow."""
    info = draw.info
    return np.array([info.minexp - info.nmant - 1, info.minexp, info.maxexp])


@pytest.mark.parametrize(
    ("name", "octave"), [("exp", math.log(2)), ("expm1", math.log(2)), ("exp2", 1)]
)
def test_exponentials(name, octave, draw, assert_accurate):
    edges = exponent_edges(draw) * octave
    assert_accurate(
        name,
        whole_range(draw),
        draw.uniform(edges[0], edges[1]),
        draw.uniform(edges[1], edges[2]),
        draw.near(*edges),
        draw.near(*np.arange(-60, 60, 0.5) * octave),
    )


@pytest.mark.parametrize("name", ["log", "log2", "log10", "log1p"])
def test_logarithms(name, draw, assert_accurate):
    seams = np.sqrt(2) ** np.arange(-4, 5) - (name == "log1p")
    assert_accurate(
        name,
        whole_range(draw),
        draw.near(*seams),
        draw.near(-1, 0, 1),
        draw.uniform(0.5, 2),
        draw.array([draw.info.smallest_subnormal, draw.info.smallest_normal, draw.info.max]),
    )


def test_logaddexp(draw, assert_accurate):
    probability = draw.uniform(0.001, 0.999)
    vanishing = exponent_edges(draw)[0] * math.log(2)
    assert_accurate(
        "logaddexp",
        (whole_range(draw), whole_range(draw)),
        (draw.uniform(-40, 40), draw.uniform(-40, 40)),
        (draw.octaves(-70, 0), draw.uniform(-50, 0)),
        (draw.uniform(vanishing, 0), draw.subnormal()),
        (np.log(probability), np.log1p(-probability)),
    )


def test_pow(draw, assert_accurate):
    def spanning_the_range(x):
        """Exponents that magnify any error in the logarithm as far as it can go."""
        x = x[(x > 0) & (x != 1)]
        lower, _, upper = exponent_edges(draw)
        return x, draw.rng.uniform(lower - 2, upper + 2, x.size) / np.log2(x)

    assert_accurate(
        "pow",
        (abs(whole_range(draw)), whole_range(draw)),
        (draw.uniform(0, 10), draw.uniform(-10, 10)),
        (draw.uniform(-10, 10), draw.integers(-40, 40)),
        spanning_the_range(whole_range(draw)),
        spanning_the_range(draw.near(1)),
        spanning_the_range(draw.near(math.sqrt(0.5), math.sqrt(2))),
    )


def test_cbrt(draw, assert_accurate):
    assert_accurate("cbrt", whole_range(draw), draw.near(*np.sqrt(2) ** np.arange(-6, 7)))


@pytest.mark.parametrize("name", ["hypot", "atan2"])
def test_polar_coordinates(name, draw, assert_accurate):
    x = whole_range(draw)
    assert_accurate(
        name,
        (x, whole_range(draw)),
        (x, x * draw.rng.uniform(-1, 1, x.size)),
        (x, -x),
        (draw.uniform(-1, 1), draw.uniform(-1, 1)),
    )


def nearest_to_quarter_turns(info):
    """For each exponent, a float that is extremely close to a multiple of pi/2."""
    points = []
    with mp.workprec(1400):
        for exponent in range(-info.nmant, info.maxexp - info.nmant):
            # The denominators of a continued fraction are the best multipliers of their size.
            rest, previous, significand = mp.frac(mp.ldexp(2 / mp.pi, exponent)), 0, 1
            while (following := int(1 / rest) * significand + previous) < 2 ** (info.nmant + 1):
                rest, previous, significand = mp.frac(1 / rest), significand, following
            points.append(math.ldexp(significand, exponent))
    return np.array(points)


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_trigonometric_functions(name, draw, assert_accurate):
    assert_accurate(
        name,
        whole_range(draw),
        draw.uniform(-100, 100),
        draw.near(*np.arange(-16, 17) * np.pi / 4),
        np.rint(draw.octaves(0, 50)).astype(float) * (np.pi / 4),
        draw.near(2.0**17, -(2.0**17), 2.0**44, -(2.0**44)),
        nearest_to_quarter_turns(draw.info),
    )


@pytest.mark.parametrize("name", ["asin", "acos", "atan", "asinh", "acosh", "atanh"])
def test_inverse_functions(name, draw, assert_accurate):
    negligible = math.sqrt(draw.info.eps) / 2
    assert_accurate(
        name,
        whole_range(draw),
        draw.uniform(-1, 1),
        draw.uniform(1, 3),
        draw.near(-1, 1),
        draw.near(-0.5, 0.5, negligible, 1 / negligible),
    )


@pytest.mark.parametrize("name", ["sinh", "cosh", "tanh"])
def test_hyperbolic_functions(name, draw, assert_accurate):
    overflow = (draw.info.maxexp + 1) * math.log(2)
    assert_accurate(
        name,
        whole_range(draw),
        draw.uniform(-40, 40),
        draw.uniform(-overflow, overflow),
        draw.near(-overflow, overflow, 0.625),
        draw.near(*np.arange(0.5, 60) * math.log(2)),
    )


@pytest.mark.parametrize("name", ["erf", "erfc"])
def test_error_functions(name, draw, assert_accurate):
    subnormal_from, vanishing_from = np.sqrt(-exponent_edges(draw)[1::-1] * math.log(2))
    assert_accurate(
        name,
        whole_range(draw),
        draw.uniform(-6.5, 6.5),
        draw.uniform(0, vanishing_from),
        draw.uniform(subnormal_from - 0.3, vanishing_from + 0.3),
        draw.near(-1, -0.5, 0.5, 1, 4, 6),
    )


@pytest.mark.parametrize("name", ["gamma", "lgamma"])
def test_gamma_functions(name, draw, assert_accurate):
    assert_accurate(
        name,
        whole_range(draw),
        draw.uniform(0.5, 50),
        draw.uniform(-45, 0),
        draw.uniform(-205, 205),
        draw.near(-0.5, 0.5, 1, 2),
        draw.near(*range(-20, 0)),  # lgamma has a zero on each side of these poles
        draw.near(*range(-190, 173)),
        draw.near(35.0401, 171.6243769563),  # gamma overflows
        draw.octaves(draw.info.maxexp - 12, draw.info.maxexp - 4),  # lgamma overflows
    )
