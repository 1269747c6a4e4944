"""Dual numbers for the oracle. Nothing here comes from loopwise.

A dual also has a *radius*, within which the code under test must find its value. That is 0 for as
long as IEEE 754 leaves no choice. An element that takes a decision which could go either way
within the radius is unspecified, so all the others surely follow the oracle's path.
"""

import dataclasses
import functools
import math
import operator

import numpy as np

from generated import oracle
from generated.estimates import UNKNOWN, Estimate


def _comparison(compare):
    def method(self, other):
        other = as_dual(other)
        if (radius := self.radius + other.radius) and not (self.is_nan or other.is_nan):
            a, b = float(self.value), float(other.value)
            # A Python number is first rounded to the type of the other side.
            eps = float(np.finfo(np.result_type(self.value, other.value)).eps)
            if not abs(a - b) > radius + eps * min(abs(a), abs(b)):
                raise oracle.UnspecifiedError
        return compare(self.value, other.value)

    return method


def _rounding(to_integer):
    def method(self):
        if self.radius and not self.is_level(to_integer):
            raise oracle.UnspecifiedError
        return to_integer(self.value)

    return method


@dataclasses.dataclass(slots=True, eq=False)
class Dual:
    value: object  # of the type that it has in the plain oracle
    radius: float = 0.0  # infinite if the value could be anything
    slopes: Estimate | None = None  # one for each input
    curvatures: Estimate | None = None  # the slopes of the first slope, if they are wanted

    __array_ufunc__ = None  # so that NumPy's scalars leave comparisons to this class
    __lt__, __le__, __eq__ = map(_comparison, (operator.lt, operator.le, operator.eq))
    __gt__, __ge__, __ne__ = map(_comparison, (operator.gt, operator.ge, operator.ne))
    __int__, __round__, __floor__, __ceil__ = map(_rounding, (int, round, math.floor, math.ceil))

    def __bool__(self):
        return bool(self != 0)

    @property
    def is_nan(self):
        return not self.radius and self.value != self.value

    @property
    def estimate(self):
        return Estimate.of(self.value, self.radius)

    def is_level(self, step):
        """Whether a monotonic function has one value all over the radius."""
        low, high = float(self.value) - self.radius, float(self.value) + self.radius
        return math.isfinite(high - low) and step(low) == step(high)


def as_dual(number):
    return number if isinstance(number, Dual) else Dual(number)


def plain(number):
    return number.value if isinstance(number, Dual) else number


def chained(value, radius, operands, partials=(), second_partials=()):
    """The chain rule. `second_partials` holds the places of two operands, and the derivative."""
    kind, slopes, curvatures = type(value), [], []
    if not math.isfinite(float(value) + radius):
        partials = [UNKNOWN] * len(partials)
    for operand, partial in zip(operands, partials, strict=False):
        if operand.slopes:
            partial = partial.rounded(kind)
            slopes.append(operand.slopes.scaling(partial))
            if operand.curvatures:
                curvatures.append(operand.curvatures.scaling(partial))
    for first, second, partial in second_partials if curvatures else ():
        if operands[first].slopes and operands[second].slopes:
            product = operands[first].slopes[0] * operands[second].slopes
            curvatures.append(product.scaling(partial.rounded(kind)))
    totals = (
        functools.reduce(operator.add, terms).rounded(kind) if terms else None
        for terms in (slopes, curvatures)
    )
    return Dual(value, radius, *totals)
