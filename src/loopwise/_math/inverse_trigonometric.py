"""Inverse trigonometric functions, as whole quarter turns plus an odd series."""

from loopwise._math.coefficients import ASIN, ATAN, HALF_PI
from loopwise._math.double_word import ordered_sum
from loopwise._math.polynomial import polynomial
from loopwise._math.toolkit import Scalar, cast, copysign, fma, sqrt, where


def asin(x: Scalar) -> Scalar:
    """The arcsine. Beyond 1/2 it is `pi/2 - 2 asin(sqrt((1 - x) / 2))`."""
    steep, square = _arcsine_square(x)
    quarters = where(steep, cast(1, x.dtype), 0.0)
    lead = where(steep, -2 * sqrt(square), abs(x))
    return copysign(_arcsine(quarters, lead, square), x)


def acos(x: Scalar) -> Scalar:
    """The arccosine, as `pi/2 - asin(x)` with the quarter turns cancelled beforehand."""
    steep, square = _arcsine_square(x)
    quarters = where(steep, 1 - copysign(cast(1, x.dtype), x), 1.0)
    lead = where(steep, copysign(2 * sqrt(square), x), -x)
    return _arcsine(quarters, lead, square)


def atan(x: Scalar) -> Scalar:
    """The arctangent. Beyond 1 it is `pi/2 - atan(1 / x)`."""
    a = abs(x)
    steep = a > 1
    return copysign(arctangent(where(steep, cast(1, x.dtype), 0.0), where(steep, -1 / a, a)), x)


def atan2(y: Scalar, x: Scalar) -> Scalar:
    """The angle of the point `(x, y)`, measured from the nearest half of an axis."""
    across, up = abs(x), abs(y)
    steep = up > across
    one = cast(1, x.dtype)
    slope = where(steep, across, up) / where(steep, up, across)
    slope = where(across == up, where(up == 0, 0.0, one), slope)  # 0/0 and inf/inf
    side = copysign(one, x)
    quarters = where(steep, one, 1 - side)
    return copysign(arctangent(quarters, slope * where(steep, -side, side)), y)


def _arcsine_square(x: Scalar) -> tuple[Scalar, Scalar]:
    """Whether `|x| > 1/2`, and the square of the argument that the series then gets."""
    steep = abs(x) > 0.5
    return steep, where(steep, fma(abs(x), -0.5, 0.5), x * x)


def _arcsine(quarters: Scalar, lead: Scalar, square: Scalar) -> Scalar:
    """`quarters * pi/2 + lead * asin(s) / s`, where `square = s**2`."""
    high, low, _ = HALF_PI[lead.dtype]
    head, error = ordered_sum(quarters * high, lead)
    rest = fma(quarters, low, error)
    return head + fma(lead * square, polynomial(square, ASIN[lead.dtype]), rest)


def arctangent(quarters: Scalar, slope: Scalar) -> Scalar:
    """`quarters * pi/2 + atan(slope)`, for `|slope| <= 1`."""
    high, low, _ = HALF_PI[slope.dtype]
    square = slope * slope
    tail = fma(slope * square, polynomial(square, ATAN[slope.dtype]), quarters * low)
    return fma(quarters, high, slope + tail)
