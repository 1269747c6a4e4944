"""The logarithm of the beta function, by Stirling's formula with its large terms cancelled."""

import math

import loopwise as lw
from loopwise import xp
from loopwise.special._gamma_differences import Two, polygamma_rise
from loopwise.special._singular import without_slopes
from loopwise.special._stirling import LOG_SQRT_TWO_PI, stirling_correction
from loopwise.special._wrapping import Number, in_float64, public


@public
def betaln(a: Number, b: Number) -> Number:
    """`log(abs(beta(a, b)))`, also for negative arguments.

    It is inf where `a` or `b` is 0 or a negative integer, unless the other is a positive integer
    that cancels the pole, and otherwise -inf where `a + b` is one. Near its own zeros the error is
    absolute, as is that of its derivatives if an argument is negative.
    """
    return in_float64(_betaln, a, b)


def _betaln(a: Number, b: Number) -> Number:
    if a > 0 and b > 0:
        return _positive(a, b)
    low, high = (a, b) if a < b else (b, a)
    return _reflected(low, high)


@lw.custom_jvp
def _positive(a: Number, b: Number) -> Number:
    small, large = min(a, b), max(a, b)
    if a == 1 or b == 1:
        return 0.0 - xp.log(a * b)
    if large == math.inf:
        return math.nan if small == math.inf else -math.inf
    # Each argument below 1 is raised by beta(a, b) = beta(a + 1, b) (a + b) / a.
    raised, half, lifted = small, -0.5, 0.0
    if small < 1:
        growth = small / large
        if large < 1:
            large += 1
            growth += (1 + growth) * (small / large)
        raised, half, lifted = small + 1, 0.5, xp.log1p(growth) - xp.log(small)
    ratio = raised / large
    widening = xp.log1p(ratio)
    lead = small * (xp.log(ratio) - widening) - large * widening
    rest = half * (xp.log(raised) - widening) + LOG_SQRT_TWO_PI + corrections(raised, large)
    return lifted + (lead + rest)


@_positive.defjvp
def _(primals: Two, tangents: Two) -> Two:
    (a, b), (da, db) = primals, tangents
    return _positive(a, b), -(polygamma_rise(a, b) * da + polygamma_rise(b, a) * db)


def corrections(a: Number, b: Number) -> Number:
    """What Stirling's formula leaves out of `betaln(a, b)`."""
    return stirling_correction(a) + (stirling_correction(b) - stirling_correction(a + b))


def _reflected(a: Number, b: Number) -> Number:
    """For `a <= 0` and `a <= b`, by DLMF 5.5.3."""
    a_part, b_part = a - xp.round(a), b - xp.round(b)
    is_cancelled = a_part == 0 and b_part == 0 and 0 < b <= -a
    if not is_cancelled and (_is_pole(a) or _is_pole(b) or (b == math.inf and a <= 0)):
        return without_slopes(math.inf, a, b)
    total = a + b
    # Whichever is further from an integer sheds it first, so nothing is rounded near a zero.
    turn = xp.round(a_part + b_part)
    part = (a_part - turn) + b_part if abs(a_part) > abs(b_part) else a_part + (b_part - turn)
    if b < 0:
        p, q, sign = 1 - a, 1 - b, -1.0
        rest = _log_sine(part) - _log_sine(a_part) - _log_sine(b_part) - xp.log1p(-total)
    elif total > 0:
        p, q, sign, rest = 1 - a, total, -1.0, -_log_sine(a_part) - xp.log(b)
    else:
        p, q, sign = 1 - total, b, 1.0
        rest = a * without_slopes(0.0, b) if is_cancelled else _log_sine(part) - _log_sine(a_part)
    if part == 0 and total <= 0 and not is_cancelled:
        rest = without_slopes(rest, a, b)  # at a pole of gamma(a + b)
    return rest + sign * _positive(p, q)


def _is_pole(x: Number) -> Number:
    return x <= 0 and x == xp.floor(x)


def _log_sine(x: Number) -> Number:
    """`log(abs(sin(pi x) / pi))`."""
    return xp.log(abs(x if abs(x) < 1e-300 else xp.sin(math.pi * x) / math.pi))
