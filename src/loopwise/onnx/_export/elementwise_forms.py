"""Float functions that onnxruntime lacks or computes poorly, written in loopwise.

A loaded model is differentiated op by op. Most of `_math` would then lose its slopes, to work on
bits and to constants at special points. So these are smooth wherever their functions are, and lean
on the `exp`, `log` and `pow` that ONNX has. Here `abs` has a slope of 1 or -1 at zero, by its sign,
and `fma` rounds twice. The elementary functions get only float64.
"""

import math

from loopwise._ir.ops import primitives as op
from loopwise._math import floats
from loopwise._math.arithmetic import needs_correction
from loopwise._math.coefficients import ERFC_CENTRE, ERFC_UNDERFLOW, SCALED_ERFC
from loopwise._math.double_word import exact_sum
from loopwise._math.error_function import erf_series
from loopwise._math.formats import FORMATS, INFINITY, NAN, at_most, clamp, power_of_two, scale
from loopwise._math.gamma import (
    FACTORIALS,
    LOG_SQRT_TWO_PI,
    reciprocal_gamma,
    sin_pi_over_pi,
    stirling_remainder,
)
from loopwise._math.inverse_trigonometric import arctangent
from loopwise._math.polynomial import polynomial
from loopwise._math.toolkit import (
    Scalar,
    cast,
    copysign,
    direct,
    float64,
    floor,
    fmod,
    int32,
    int64,
    lookup,
    rint,
    sqrt,
    where,
)
from loopwise.onnx._export.elementwise_fma import fused

_exp, _log, _pow, _frozen = map(direct, (op.exp, op.log, op.power, op.stop_gradient))
_sin, _cos = direct(op.sin), direct(op.cos)

_LOG_2 = math.log(2)
_FAR = 2.0**28  # 1 vanishes beside its square
# pi/2. All parts but the last have 26 bits, so their products with the quarters are exact.
_HALF_PI = (
    1.5707963109016418,
    1.5893254712295857e-08,
    6.123233932053594e-17,
    6.368317055225283e-25,
    1.082856673921914e-32,
)
_MOST_QUARTERS = 2.0**27


def _with_slopes_of(smooth: Scalar, value: Scalar) -> Scalar:
    return _frozen(value) - where(abs(smooth) < INFINITY, _frozen(smooth) - smooth, 0.0)


def _with_zero_like(x: Scalar, signed: Scalar) -> Scalar:
    """`x`, or a zero with the sign of `signed`. At zero, `copysign` would flip the slope too."""
    sign = copysign(cast(1, x.dtype), signed)
    return (x * sign + 0.0) * sign


def remainder(a: Scalar, b: Scalar) -> Scalar:
    rest = fmod(a, b)
    return _with_zero_like(rest + where(needs_correction(rest, b), b, 0.0), b)


def mantissa(x: Scalar) -> Scalar:
    return scale(x, cast(-floats.exponent(x), FORMATS[x.dtype].word))


def ldexp(x: Scalar, n: Scalar) -> Scalar:
    """In three steps. One that goes down stops short, so that only the last rounding counts."""
    form = FORMATS[x.dtype]
    lowest = 1 - form.bias
    for _ in range(2):
        step = cast(n > form.bias, int64) * form.bias
        step = where(n < lowest, lowest + form.fraction_bits + 1, step)
        x, n = x * power_of_two(cast(step, form.word), x.dtype), n - step
    return x * power_of_two(cast(clamp(n, lowest, form.bias), form.word), x.dtype)


def nextafter(x: Scalar, y: Scalar) -> Scalar:
    return _with_slopes_of(x, floats.nextafter(x, y))


def fma(a: Scalar, b: Scalar, c: Scalar) -> Scalar:
    return _with_slopes_of(a * b + c, fused(a, b, c))


def nearest_half(x: Scalar) -> Scalar:
    """The nearest float16, in the dtype of `x`."""
    return _with_slopes_of(x, cast(floats.widen_half(floats.narrow_to_half(x)), x.dtype))


def exp2(x: Scalar) -> Scalar:
    return _pow(2.0, x)


def expm1(x: Scalar) -> Scalar:
    """One step of Newton's method restores what rounding `exp(x)` lost."""
    grown = _exp(x)
    return _with_zero_like(grown - 1 + where(abs(x) < 1, grown * (x - _log(grown)), 0.0), x)


def log1p(x: Scalar) -> Scalar:
    return _with_zero_like(_log1p(x), x)


def _log1p(x: Scalar) -> Scalar:
    total = 1 + x
    return _log(total) + where((total > 0) & (total < INFINITY), (x - (total - 1)) / total, 0.0)


def log2(x: Scalar) -> Scalar:
    return _logarithm(x, 2.0, -1074, 1023)


def log10(x: Scalar) -> Scalar:
    return _logarithm(x, 10.0, -307, 308)


def _logarithm(x: Scalar, base: float, lowest: int, highest: int) -> Scalar:
    """Exact at whole powers of the base."""
    n = rint(clamp(_log(x) / math.log(base), lowest, highest))
    return n + _log(x / _pow(base, n)) / math.log(base)


def logaddexp(a: Scalar, b: Scalar) -> Scalar:
    larger, smaller = where(a < b, b, a), where(a < b, a, b)
    gap, gap_low = exact_sum(smaller, -larger)
    ratio = where(abs(gap) < INFINITY, _exp(gap) * (1 + gap_low), 0.0)
    return where(b == b, larger + _log1p(ratio), NAN)


def cbrt(x: Scalar) -> Scalar:
    """The exponent is not quite a third, which one step of Newton's method makes up for."""
    a = abs(x)
    root = _pow(a, 1 / 3)
    excess = where((a > 0) & (a < INFINITY), (root - a / (root * root)) / 3, 0.0)
    return copysign(root - excess, x)


def _quarter_turns(x: Scalar) -> tuple[Scalar, Scalar]:
    """`(n mod 4, r)` with `x = n pi/2 + r`. onnxruntime's own `r` has only absolute accuracy."""
    n = rint(x * (2 / math.pi)) + 0.0
    n = where(abs(n) < _MOST_QUARTERS, n, 0.0)
    for part in _HALF_PI:
        x = x - n * part
    return cast(n, int32) & 3, x


def _sine(quarters: Scalar, r: Scalar) -> Scalar:
    return where(quarters & 1 == 0, _sin(r), _cos(r)) * cast(1 - (quarters & 2), float64)


def sin(x: Scalar) -> Scalar:
    return _sine(*_quarter_turns(x))


def cos(x: Scalar) -> Scalar:
    quarters, r = _quarter_turns(x)
    return _sine(quarters + 1, r)


def tan(x: Scalar) -> Scalar:
    return sin(x) / cos(x)


def atan2(y: Scalar, x: Scalar) -> Scalar:
    across, up = abs(x), abs(y)
    steep, side = up > across, copysign(cast(1, float64), x)
    slope = where(steep, across, up) / where(steep, up, across)
    slope = where((across == up) & (slope != slope), cast(up > 0, float64), slope)
    quarters = where(steep, 1.0, 1 - side)
    return copysign(arctangent(quarters, slope * where(steep, -side, side)), y)


def _half_exp(a: Scalar) -> Scalar:
    """`exp(a) / 2`, which overflows a little later than `exp(a)`."""
    root = _exp(0.5 * a)
    return where(a < 700, 0.5 * _exp(a), 0.5 * root * root)


def sinh(x: Scalar) -> Scalar:
    a = abs(x)
    half, excess = _half_exp(a), expm1(a)
    return copysign(where(a < 1, 0.5 * (excess + excess / (excess + 1)), half - 0.25 / half), x)


def cosh(x: Scalar) -> Scalar:
    a = abs(x)
    half, excess = _half_exp(a), expm1(a)  # without the excess, a small slope would cancel
    return where(a < 1, 1 + 0.5 * excess * excess / (excess + 1), half + 0.25 / half)


def asinh(x: Scalar) -> Scalar:
    a = abs(x)
    near = _log1p(a + a * a / (1 + sqrt(1 + a * a)))
    return copysign(where(a > _FAR, _log(a) + _LOG_2, near), x)


def acosh(x: Scalar) -> Scalar:
    return where(x > _FAR, _log(x) + _LOG_2, _log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1)))


def atanh(x: Scalar) -> Scalar:
    a = abs(x)
    return copysign(0.5 * _log1p(2 * a / (1 - a)), x)


def erf(x: Scalar) -> Scalar:
    return where(abs(x) < 1, erf_series(x), copysign(1 - _erfc_tail(abs(x)), x))


def erfc(x: Scalar) -> Scalar:
    tail = _erfc_tail(abs(x))
    return where(abs(x) < 0.5, 1 - erf_series(x), where(x < 0, 2 - tail, tail))


def _erfc_tail(a: Scalar) -> Scalar:
    a, centre = at_most(a, ERFC_UNDERFLOW[float64]), ERFC_CENTRE[float64]
    excess = polynomial((a - centre) / (a + centre), SCALED_ERFC[float64])
    head = rint(a * 2.0**20) * 2.0**-20  # its square is exact
    return (1 + excess) / (2 * a + 1) * _exp((head - a) * (head + a)) * _exp(-head * head)


def gamma(x: Scalar) -> Scalar:
    a = at_most(abs(x), 200.0)  # by then it has overflowed or vanished
    side = copysign(cast(1, float64), x)  # reflection turns each factor over
    root = _pow(a, side * (0.5 * a - 0.25))  # the whole power overflows before gamma does
    rest = _exp(-side * a) * _exp(side * (LOG_SQRT_TWO_PI + stirling_remainder(a)))
    result = rest / where(x < 0, _sin_pi_over_pi(x) * a, 1.0) * root * root
    result = where(a < 0.5, 1 / reciprocal_gamma(x), result)
    whole = x == floor(x)
    listed = whole & (x > 0) & (x <= len(FACTORIALS))
    factorial = lookup(FACTORIALS, cast(where(listed, x, 1.0), int64) - 1)
    return where(whole & (x < 0), NAN, result - _frozen(where(listed, result - factorial, 0.0)))


def lgamma(x: Scalar) -> Scalar:
    a = abs(x)
    far = (a - 0.5) * (_log(a) - 1) + (stirling_remainder(a) + (LOG_SQRT_TWO_PI - 0.5))
    far = where(x < 0, -_log(abs(_sin_pi_over_pi(x) * a)) - far, far)
    near = where(a < 0.5, -_log(abs(reciprocal_gamma(x))), _log(abs(gamma(x))))
    is_infinite = (a == INFINITY) | ((x < 0) & (x == floor(x)))
    return where(is_infinite, INFINITY, where(a < 100, near, far))


def _sin_pi_over_pi(x: Scalar) -> Scalar:
    nearest = rint(x)
    sign = where(rint(0.5 * nearest) == 0.5 * nearest, cast(1, float64), -1.0)
    return sign * sin_pi_over_pi(x - nearest)
