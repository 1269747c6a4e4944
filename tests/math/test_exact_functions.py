"""Float functions with only one right answer, bit for bit against NumPy."""

import numpy as np
import pytest

UNARY = (
    "abs ceil floor isfinite isinf isnan negative positive reciprocal round sign signbit sqrt "
    "square trunc"
).split()

BINARY = (
    "add copysign divide equal floor_divide fmod greater greater_equal less less_equal multiply "
    "nextafter not_equal remainder subtract"
).split()


def numpy_result(name, *arguments):
    with np.errstate(all="ignore"):
        return getattr(np, name)(*arguments)


def singles(draw):
    halves = draw.near(*np.arange(-4, 4, 0.5), 2.0**draw.info.nmant - 0.5)
    return np.concatenate(
        [draw.special(), draw.anything(), draw.subnormal(), draw.octaves(-4, 60), halves]
    )


def pairs(draw):
    divisors = draw.uniform(-10, 10)
    # Near whole quotients, of every size, a rounded division picks the wrong integer.
    multiples = divisors * np.rint(draw.octaves(0, draw.info.nmant + 4))
    groups = [
        draw.special_pairs(),
        (draw.anything(), draw.anything()),
        (draw.uniform(-100, 100), divisors),
        (draw.huge(), draw.subnormal()),
        (draw.huge(), draw.huge()),
        (draw.subnormal(), draw.subnormal()),
        (multiples, divisors),
        (np.nextafter(multiples, 0), divisors),
    ]
    return [np.concatenate(column) for column in zip(*groups, strict=True)]


@pytest.mark.parametrize("name", UNARY)
def test_unary_functions(name, draw, native, assert_identical):
    x = singles(draw)
    assert_identical(native(name, x), numpy_result(name, x), x)


@pytest.mark.parametrize("name", BINARY)
def test_binary_functions(name, draw, native, assert_identical):
    x, y = pairs(draw)
    assert_identical(native(name, x, y), numpy_result(name, x, y), x, y)


@pytest.mark.parametrize("name", ["maximum", "minimum"])
def test_maximum_and_minimum(name, draw, native):
    x, y = pairs(draw)
    # Which of two zeros NumPy returns depends on the processor, so their signs are not compared.
    np.testing.assert_array_equal(native(name, x, y), numpy_result(name, x, y), strict=True)


def test_frexp(draw, native, assert_identical):
    x = singles(draw)
    mantissa, exponent = native("frexp", x)
    expected_mantissa, expected_exponent = numpy_result("frexp", x)
    assert_identical(mantissa, expected_mantissa, x)
    assert_identical(exponent, np.where(np.isfinite(x), expected_exponent, 0), x)


def test_ldexp(draw, native, assert_identical):
    info = draw.info
    span = info.maxexp - info.minexp + info.nmant
    extremes = [0, 1, -1, span, -span, 2**31, -(2**31), 2**32, 2**63 - 1, -(2**63)]
    groups = [
        [grid.ravel() for grid in np.meshgrid(draw.special(), extremes)],
        (draw.anything(), draw.integers(-span, span)),
        (draw.subnormal(), draw.integers(-info.nmant, span)),
        (draw.huge(), draw.integers(-span - 3, -span + info.nmant + 3)),
        (draw.uniform(-2, 2), draw.integers(info.minexp - info.nmant - 3, info.minexp)),
    ]
    x, n = (np.concatenate(column) for column in zip(*groups, strict=True))
    expected = numpy_result("ldexp", x, np.clip(n, -2 * span, 2 * span).astype(np.int32))
    assert_identical(native("ldexp", x, n), expected, x, n)
