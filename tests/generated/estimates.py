"""Numbers, or arrays of them, with a running bound on how far a right answer may lie from each."""

import dataclasses
import math

import numpy as np

# One step of the chain rule takes at most eight roundings, here and again in the code under
# test, and each is half of `eps`. It also covers elementary functions that are off by 4 ulp.
EPS_PER_STEP = 8


@dataclasses.dataclass(slots=True)
class Estimate:
    """Where `error` is not finite, nothing is claimed."""

    middle: np.ndarray
    size: np.ndarray  # the sum of its terms' magnitudes, so that any order of adding is covered
    error: np.ndarray

    @classmethod
    def of(cls, middle, error=0.0):
        middle = np.float64(middle)
        size = abs(middle) + error
        return cls(middle, size, error + 0 * size)

    @classmethod
    def stacked(cls, estimates):
        return cls(*map(np.array, zip(*(each.parts for each in estimates), strict=True)))

    @property
    def parts(self):
        return self.middle, self.size, self.error

    @property
    def is_known(self):
        return np.isfinite(self.error)

    def map(self, function):
        return Estimate(*map(function, self.parts))

    def __getitem__(self, index):
        return self.map(lambda part: part[index])

    def __neg__(self):
        return Estimate(-self.middle, self.size, self.error)

    def __add__(self, other):
        return Estimate(
            self.middle + other.middle, self.size + other.size, self.error + other.error
        )

    def __mul__(self, other):
        error = self.error * other.size + other.error * self.size
        # A size of 0 claims an exact zero, which a product that underflows is not.
        least = np.where((self.size > 0) & (other.size > 0), math.ulp(0.0), 0.0)
        size = np.maximum(self.size * other.size, least)
        return Estimate(self.middle * other.middle, size, error)

    def scaling(self, slope):
        """The product of a tangent and a slope. A zero stays zero, whatever the slope."""
        product = self * slope
        if math.isfinite(slope.error):
            return product
        return product.map(lambda part: np.where(self.size == 0, 0, part))

    def only_where(self, is_known):
        return self.map(lambda part: np.where(is_known, part, math.nan))

    def through(self, monotonic):
        middle = monotonic(self.middle)
        if self.error == 0:
            return Estimate.of(middle)
        ends = monotonic(self.middle + np.array([-1, 1]) * self.error)
        return Estimate.of(middle, np.max(abs(ends - middle)))

    def reciprocal(self):
        return self.through(np.reciprocal) if abs(self.middle) > self.error else UNKNOWN

    def rounded(self, kind, steps=1):
        """After some steps in this type. Four factors of a known size cannot leave its range."""
        limits = np.finfo(kind)
        largest = 2.0 ** (limits.maxexp // 4 - 2)
        error = self.error + steps * EPS_PER_STEP * float(limits.eps) * self.size
        result = Estimate(self.middle, self.size, error)
        is_moderate = (self.size < largest) & ((self.size > 1 / largest) | (self.size == 0))
        return result if is_moderate.all() else result.only_where(is_moderate)


ONE, UNKNOWN = Estimate.of(1), Estimate.of(math.nan)
