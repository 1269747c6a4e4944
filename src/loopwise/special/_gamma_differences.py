"""Changes of log-gamma and of its derivatives over a step, accurate however short the step is."""

import math

import loopwise as lw
from loopwise import xp
from loopwise.special._polynomials import Coefficients
from loopwise.special._stirling import asymptotic_series, log1pmx, polygamma
from loopwise.special._wrapping import Number

Two = tuple[Number, Number]

_SHIFT = 10  # the asymptotic series of an nth derivative is used from this plus n


@lw.custom_jvp
def lgamma_rise(z: Number, step: Number) -> Number:
    """`lgamma(z + step) - lgamma(z) - step * log(z)`, for `z >= 1` and `step >= 0`."""
    start, growth = z, 0.0
    while z < _SHIFT:
        growth += (1 + growth) * (step / z)
        z += 1
    shifted = step * xp.log(z / start) - xp.log1p(growth)
    ratio = step / z
    lead = z * log1pmx(ratio) + (step - 0.5) * xp.log1p(ratio)
    return shifted + (lead - _fall(z, step, _stirling_series(0)))


@lgamma_rise.defjvp
def _(primals: Two, tangents: Two) -> Two:
    (z, step), (dz, dstep) = primals, tangents
    in_z, in_step = polygamma_rise(z, step) - step / z, polygamma(z + step) - xp.log(z)
    return lgamma_rise(z, step), in_z * dz + in_step * dstep


@lw.custom_jvp
def polygamma_rise(z: Number, step: Number, *, order: int = 0) -> Number:
    """`polygamma(z + step) - polygamma(z)`, for `z > 0` and `step >= 0`."""
    pole = (0.0,) * (order + 1) + (float(math.factorial(order)),)
    total = 0.0
    while z < _SHIFT + order:
        total += _fall(z, step, pole)
        z += 1
    series = list(pole)
    series[-1] /= 2
    series[-2] = float(math.factorial(order - 1)) if order else 0.0
    total += _fall(z, step, (*series, *_stirling_series(order + 1)[order + 2 :]))
    return (-1) ** order * total if order else total + xp.log1p(step / z)


@polygamma_rise.defjvp
def _(primals: Two, tangents: Two, *, order: int = 0) -> Two:
    (z, step), (dz, dstep) = primals, tangents
    in_z, in_step = polygamma_rise(z, step, order=order + 1), polygamma(z + step, order=order + 1)
    return polygamma_rise(z, step, order=order), in_z * dz + in_step * dstep


def _stirling_series(order: int) -> Coefficients:
    """`asymptotic_series` in powers of 1 / z, from the constant term up."""
    return (0.0,) * order + tuple([x for term in asymptotic_series(order) for x in (0.0, term)])


def _fall(z: Number, step: Number, coefficients: Coefficients) -> Number:
    """`p(1 / z) - p(1 / (z + step))`, by Horner's rule for the divided difference."""
    before, after = 1 / z, 1 / (z + step)
    value = slope = coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        value = value * after + coefficient
        slope = slope * before + value
    return slope * (before / (1 + z / step))
