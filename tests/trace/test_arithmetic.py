import itertools
import math
import operator

import numpy as np
import pytest

import loopwise as lw
from loopwise import xp
from support import assert_matches_python, in_python

DTYPES = [np.dtype(code) for code in "? i1 u1 i2 u2 i4 u4 i8 u8 f4 f8".split()]
PYTHON_INTS = [0, 1, -1, 2, -7, 63, 64, 2**31, 3037000500, 2**53 + 1, 2**62, 2**63 - 1, -(2**63)]
COMPARISONS = [operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge]


def samples(dtype):
    if dtype.kind == "f":
        return np.array([0, -0.0, 1, -7, 2, 0.1, 2.0**63, 1e-42, np.inf, -np.inf, np.nan], dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    limits = np.iinfo(dtype)
    values = [0, 1, 2, 7, 100, limits.max, limits.min] + [-1, -7] * (dtype.kind == "i")
    return np.array(values, dtype)


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)
    if expected.dtype.kind == "f":
        zeros = expected == 0
        np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]))


@pytest.mark.parametrize("left", DTYPES, ids=str)
def test_operators_promote_and_wrap_as_numpy(left, backend):
    def f(a, b):
        results = [a + b, a - b, a * b, a / b, *(compare(a, b) for compare in COMPARISONS)]
        divisor = b + (b == 0)
        results += [a // divisor, a % divisor]
        if np.result_type(a, b).kind != "f":
            results += [a & b, a | b, a ^ b, a << b, a >> b]
        return results

    for right in DTYPES[left.kind == "b" :]:
        a, b = np.meshgrid(samples(left), samples(right))
        if right.kind == "b":
            b = np.ones_like(b)
        with np.errstate(all="ignore"):
            expected = f(a, b) if right.kind != "b" else f(a, b.astype(left))
        for pair in zip(lw.elementwise(f, backend=backend)(a, b), expected, strict=True):
            assert_same(*pair)


@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
def test_python_numbers_are_weak_also_as_arguments(dtype, backend):
    def f(a, n, x):
        return [
            a + n,
            n * a,
            a - x,
            a / n,
            a < n,
            a == x,
            a + 3,
            a * 0.1,
            a < 1000,
            a > -1,
            -a,
            abs(a),
        ]

    a = samples(dtype)
    with np.errstate(all="ignore"):
        expected = f(a, 5, 0.1)
    for pair in zip(lw.elementwise(f, backend=backend)(a, 5, 0.1), expected, strict=True):
        assert_same(*pair)


@pytest.mark.parametrize(
    "name", "add sub mul floordiv mod lshift rshift and_ or_ xor lt eq".split() + ["pow"]
)
def test_python_integers_are_exact_or_raise(name, backend):
    apply = getattr(operator, name)
    f = lw.elementwise(lambda a, b: apply(int(a), int(b)), backend=backend)
    pairs = list(itertools.product(PYTHON_INTS, PYTHON_INTS))
    results, ok = f.attempt(*np.array(pairs).T)
    for (a, b), result, succeeded in zip(pairs, results, ok, strict=True):
        try:
            is_huge = name in ("pow", "lshift") and b > 200 and abs(a) > (name == "pow")
            exact = None if is_huge or (name == "pow" and b < 0) else apply(a, b)
        except (ZeroDivisionError, ValueError):
            exact = None
        fits = exact is not None and -(2**63) <= exact < 2**63
        assert (succeeded, result) == (fits, exact if fits else 0), (a, b)


def test_python_integers_compare_exactly_with_python_floats(backend):
    def f(n, position):
        n, x = int(n), [2.0**53, 2.0**63, -(2.0**63), 0.5, math.nan, 2.0**62][position]
        return *(compare(n, x) for compare in COMPARISONS), x < 2**53 + 1

    assert_matches_python(f, np.array(PYTHON_INTS)[:, None], np.arange(6), backend=backend)


@pytest.mark.parametrize("n", [21, np.array([3, 21])])
def test_factorial_overflows_and_suggests_a_float(n, backend):
    def factorial(n):
        f = 1
        for k in range(1, n + 1):
            f *= k
        return f

    factorial = lw.elementwise(factorial, backend=backend)
    assert factorial(20) == math.factorial(20)
    with pytest.raises(OverflowError, match=r"(?s)float.*f \*= k.*n=21"):
        factorial(n)


def test_python_integer_must_fit_the_array_dtype(backend):
    f = lw.elementwise(lambda a, n: a + n, backend=backend)
    with pytest.raises(OverflowError, match="300 out of bounds for int8"):
        f(np.int8([1]), 300)
    with pytest.raises(OverflowError, match="out of bounds for int64"):
        f(1, 2**70)
    assert f(np.uint64([1]), 2**63)[0] == 2**63 + 1
    assert f(0.0, 10**30) == 1e30


def test_division_rounds_as_pythons(any_backend):
    assert lw.elementwise(divmod, backend=any_backend)([-7], 2) == (-4, 1)


@pytest.mark.parametrize("size", [2, 3, 17])
def test_padding_lanes_do_not_trap(size, backend):
    f = lw.elementwise(lambda a, b: a // b, backend=backend)
    assert f(np.full(size, 9), np.full(size, 2)).tolist() == [4] * size


def test_integer_division_by_zero_raises(backend):
    with pytest.raises(ZeroDivisionError) as caught:
        lw.elementwise(lambda a, b: a % b, backend=backend)(7, [1, 0])
    assert caught.value.index == (1,)


def test_floats_follow_ieee_without_exceptions_also_as_constants(backend):
    def f(x):
        return (
            1 / x,
            math.sqrt(x - 1),
            math.log(x),
            1 / 0,
            math.sqrt(-1),
            math.log(0),
            math.exp(1e9),
        )

    with np.errstate(all="raise"):
        result = lw.elementwise(f, backend=backend)(0.0)
    np.testing.assert_equal(result, (np.inf, np.nan, -np.inf, np.inf, np.nan, -np.inf, np.inf))


def test_booleans_count_as_zero_and_one(backend):
    f = lw.elementwise(
        lambda x: ((x > 0) + (x > 1), ((x > 0) - (x < 0)) * x, ~(x > 0)), backend=backend
    )
    count, size, flipped = f(np.float32([-2, 2]))
    assert (count.tolist(), size.dtype, flipped.tolist()) == ([0, 2], np.float32, [True, False])


def test_literals_do_not_widen_float32(any_backend):
    def f(x):
        trips = 0
        while 1 + x > 1:
            x /= 2
            trips += 1
        return trips, x

    trips, x = lw.elementwise(f, backend=any_backend)(np.float32(1))
    assert (trips, x.dtype) == (24, np.float32)


def test_math_and_float_keep_float32(backend):
    def f(x):
        return math.sin(x), float(x), math.pow(x, 2), xp.sqrt(2.0) * x, math.exp(np.float32(1))

    assert {each.dtype for each in lw.elementwise(f, backend=backend)(np.float32(1))} == {
        np.dtype("f4")
    }


def test_paths_with_different_dtypes_are_promoted(backend):
    f = lw.elementwise(lambda c, a, b: a if c else b, backend=backend)
    cases = [(np.float32(1), 2), (np.int8(1), np.uint8(2)), (np.int32(1), 0.5), (np.True_, 3)]
    assert [f(True, a, b).dtype for a, b in cases] == ["f4", "i2", "f8", "i8"]


def test_nothing_is_fused_or_reordered(any_backend):
    f = lw.elementwise(lambda a, b, x, c: (a * a - b * b, (x + c) - c), backend=any_backend)
    assert f([0.1], [0.1], [2.7], [1.5 * 2**52]) == (0, 3)


def test_subnormals_are_kept(any_backend):
    def f(x):
        trips = 0
        while x != 0:
            x, trips = x / 2, trips + 1
        return trips

    assert lw.elementwise(f, backend=any_backend)(1.0) == 1075


def test_float_to_integer(backend):
    def f(x):
        return int(x), round(x), math.floor(x), math.ceil(x), math.trunc(x), np.int16(x)

    assert_matches_python(f, [-2.5, -0.5, 0.5, 1.5, 2.7, 300.0], backend=backend)
    for value, error in [(np.nan, ValueError), (np.inf, OverflowError), (2.0**63, OverflowError)]:
        with pytest.raises(error):
            lw.elementwise(int, backend=backend)([1.0, value])


def test_round_to_digits(backend):
    values = [2.675, 0.125, -0.001, 1.005, 8.345, 1e22, 0.285, 1234.5678, math.inf]
    assert_matches_python(
        lambda x: (round(x, 2), round(x, -1), np.round(x, 1)), values, backend=backend
    )
    weak = lw.elementwise(lambda x: round(x, 2), backend=backend)
    np.testing.assert_equal([weak(x) for x in values], [round(x, 2) for x in values])


def test_small_powers(backend):
    def f(x):
        return x**2, x**3, x**4, x**-1, x**-2, x**0.5, x**0, x**1, 2**x

    x = np.array([0.0, -0.0, 1.7, -3.1, 1e-160, 1e160, np.inf, -np.inf, np.nan])
    with np.errstate(all="ignore"):
        expected = [np.array([np.power(v, np.array([p]))[0] for v in x]) for p in (2, 3, 4, -1, -2)]
    results = lw.elementwise(f, backend=backend)(x)
    np.testing.assert_allclose(results[:5], expected, rtol=4 * 2.0**-52, atol=1e-323)
    assert results[5][[1, 7]].tolist() == [0, np.inf] and not np.signbit(results[5][1])
    assert results[6].tolist() == [1] * 9


def test_integer_powers(backend):
    def f(a, k):
        return a**k, (-1) ** int(k), 2 ** int(k), pow(int(a), int(k), 7), int(a) ** -2

    assert_matches_python(f, [[3], [-5]], np.arange(0, 60, 7), backend=backend, rtol=1e-15)
    with pytest.raises(ValueError, match="make the base a float"):
        lw.elementwise(f, backend=backend)(2, -1)


def test_integer_functions_of_math(backend):
    def f(n, k):
        small = n % 21
        return (
            *(math.gcd(n, k, 30), math.lcm(small, k), math.isqrt(n), math.factorial(small)),
            *(math.comb(n % 67, k), math.perm(small, k)),
        )

    n = np.array([0, 1, 15, 16, 66, 3037000499**2 - 1, 3037000499**2, 2**63 - 1])
    assert_matches_python(f, n[:, None], [0, 1, 6, 33], backend=backend)


def test_other_functions_of_math(backend):
    def f(x, y):
        return (
            *(math.remainder(x, y), *math.modf(x), *math.frexp(x), math.ulp(x), math.fabs(x)),
            *(math.isclose(x, y, abs_tol=0.6), math.degrees(x), math.radians(x), math.isfinite(x)),
            *(math.ldexp(x, -3), math.copysign(x, y), math.fsum([x, 1e16, y, -1e16, 2.0**-60])),
        )

    x = np.array([0.0, -0.0, 0.5, 1.0, 3.0, -7.5, 5e-324, 1e300])
    assert_matches_python(f, x[:, None], [1.0, -2.0, 0.3], backend=backend)
    g = lambda x: (math.hypot(x, 2, 3), math.dist((x, 1), (4, 5)), math.log(x, 3))
    assert_matches_python(g, [0.5, 7.0], backend=backend, rtol=1e-15)


def test_fsum_rounds_once(backend):
    terms = np.array(
        [[1e16, 1.0, 1e-16], [1e16, 1.0, -1e-16], [1e-16, 1.0, 1e16], [0.1, 0.2, -0.3]]
    )
    assert_matches_python(lambda *t: math.fsum(t), *terms.T, backend=backend)


def test_every_real_function_of_math_is_registered():
    functions = [value for name, value in vars(math).items() if callable(value) and name[0] != "_"]
    from loopwise._environment import standard_implementation

    assert [each for each in functions if not standard_implementation(each)] == []


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
def test_numpy_spellings(dtype, backend):
    def f(x):
        return (
            *(np.sqrt(abs(x)), np.where(x > 1, 1.0, 2), np.clip(x, 0, 2), np.maximum(x, 1)),
            *(np.floor(x), np.sign(x), np.float32(x), np.add(1, 2.0), np.fmin(x, np.nan)),
            *(np.isnan(x), np.zeros_like(x), np.deg2rad(x), x.astype(np.int8), np.square(x)),
            *(np.logical_and(x, 1), np.fabs(x), np.rint(x), np.asarray(x)),
        )

    x = np.array([-2, 0, 1, 3], dtype)
    columns = zip(*in_python(f, x), strict=True)
    for actual, column in zip(lw.elementwise(f, backend=backend)(x), columns, strict=True):
        assert_same(actual, np.array(column))
