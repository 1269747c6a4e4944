"""The primitives, from the Array API standard's functions, with one namespace for each dtype.

A method that has a primitive's name takes the place of that primitive's own evaluation. The rest
go by name to the library. The standard leaves much undefined that primitives define, such as
division by zero, so those operands never reach it.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from loopwise._ir.types import FLOAT64, INT32, INT64, DType, Shape
from loopwise._locks import cached_property
from loopwise._math.arithmetic import needs_correction
from loopwise._math.double_word import exact_sum

if TYPE_CHECKING:
    from loopwise._backends.eager.standard import StandardLibrary


class Operations:
    def __init__(self, library: "StandardLibrary", dtype: DType) -> None:
        self.library, self.xp, self.dtype = library, library.xp, dtype
        self._numbers: dict[float, Any] = {}  # kept, since a copy to a device is slow

    def __getattr__(self, name: str) -> Any:
        return getattr(self.xp, name)

    def number(self, value: float) -> Any:
        if value not in self._numbers:
            self._numbers[value] = self.library.from_numpy(np.array(value, self.dtype))
        return self._numbers[value]

    def cast(self, x: Any, *, dtype: DType) -> Any:
        return self.library.cast(x, self.dtype, dtype)

    def bitcast(self, x: Any, *, dtype: DType) -> Any:
        return self.library.bitcast(x, self.dtype, dtype)

    def look_up(self, table: Any, position: Any) -> Any:
        """`position` is clamped."""
        flat = self.xp.reshape(self.library.clamp(position, table.shape[0]), (-1,))
        return self.xp.reshape(self.library.take(table, flat), position.shape)

    def sum(self, x: Any, axes: Shape) -> Any:
        return self.xp.sum(x, axis=axes, dtype=x.dtype)

    def max(self, x: Any, axes: Shape) -> Any:
        return self.xp.max(x, axis=axes)

    def min(self, x: Any, axes: Shape) -> Any:
        return self.xp.min(x, axis=axes)

    def clamp(self, x: Any, low: float, high: float) -> Any:
        return self.xp.minimum(self.xp.maximum(x, self.number(low)), self.number(high))


class Booleans(Operations):
    def max(self, x: Any, axes: Shape) -> Any:
        return self.xp.any(x, axis=axes)

    def min(self, x: Any, axes: Shape) -> Any:
        return self.xp.all(x, axis=axes)

    def less(self, a: Any, b: Any) -> Any:
        return ~a & b

    def less_equal(self, a: Any, b: Any) -> Any:
        return ~a | b

    def maximum(self, a: Any, b: Any) -> Any:
        return a | b

    def minimum(self, a: Any, b: Any) -> Any:
        return a & b


class Integers(Operations):
    @property
    def width(self) -> int:
        return 8 * self.dtype.itemsize

    def floor_divide(self, a: Any, b: Any) -> Any:
        xp, is_special = self.xp, b == 0
        if self.dtype.kind == "i":  # the lowest integer over -1 can trap
            is_special = is_special | (b == -1)
        return xp.where(is_special, a * b, a // xp.where(is_special, self.number(1), b))

    def remainder(self, a: Any, b: Any) -> Any:
        return self.xp.where(b == 0, b, a - self.floor_divide(a, b) * b)

    def fmod(self, a: Any, b: Any) -> Any:
        rest = self.remainder(a, b)
        if self.dtype.kind == "u":
            return rest
        return self.xp.where(needs_correction(rest, a), rest - b, rest)

    def integer_pow(self, base: Any, exponent: Any) -> Any:
        xp, one = self.xp, self.number(1)
        result = xp.ones_like(xp.broadcast_arrays(base, exponent)[0])
        exponent = self.maximum(exponent, self.number(0))
        while not self.library.all(exponent == 0):
            result = xp.where((exponent & 1) != 0, result * base, result)
            base, exponent = base * base, self.bitwise_right_shift(exponent, one)
        return result

    def bitwise_left_shift(self, a: Any, count: Any) -> Any:
        return self.xp.where(self._fits(count), a << (count & (self.width - 1)), self.number(0))

    def bitwise_right_shift(self, a: Any, count: Any) -> Any:
        emptied = a >> (self.width - 1) if self.dtype.kind == "i" else self.number(0)
        return self.xp.where(self._fits(count), a >> (count & (self.width - 1)), emptied)

    def _fits(self, count: Any) -> Any:
        return (count >= 0) & (count < self.width)


class Floats(Operations):
    def __init__(self, library: "StandardLibrary", dtype: DType) -> None:
        super().__init__(library, dtype)
        self.info = np.finfo(dtype)
        self.lowest_exponent = self.info.minexp - self.info.nmant  # of the smallest subnormal

    def rint(self, x: Any) -> Any:
        return self.xp.round(x)

    def fmod(self, a: Any, b: Any) -> Any:
        xp = self.xp
        return xp.copysign(xp.remainder(xp.abs(a), xp.abs(b)), a)

    def remainder(self, a: Any, b: Any) -> Any:
        xp, rest = self.xp, self.fmod(a, b)
        return xp.where(needs_correction(rest, b), rest + b, xp.copysign(rest, b))

    def floor_divide(self, a: Any, b: Any) -> Any:
        xp, rest = self.xp, self.fmod(a, b)
        # Dividing what is an exact multiple keeps this consistent with `remainder`.
        quotient, plain = (a - rest) / b, a / b
        quotient = xp.where(needs_correction(rest, b), quotient - 1, quotient)
        whole = xp.floor(quotient)
        whole = xp.where(quotient - whole > 0.5, whole + 1, whole)
        return xp.where(b == 0, plain, xp.where(quotient == 0, xp.copysign(whole, plain), whole))

    def _power_of_two(self, n: Any) -> Any:
        """From a table, since a library's `pow` need not be exact. `n` is clamped."""
        return self.look_up(self._powers_of_two, n - self.lowest_exponent)

    @cached_property
    def _powers_of_two(self) -> Any:
        exponents = np.arange(self.lowest_exponent, self.info.maxexp)
        return self.library.from_numpy(np.ldexp(1.0, exponents).astype(self.dtype))

    def frexp(self, x: Any) -> tuple[Any, Any]:
        xp, library = self.xp, self.library
        has_exponent = xp.isfinite(x) & (x != 0)
        size = xp.where(has_exponent, xp.abs(x), self.number(0.5))
        count = xp.searchsorted(self._powers_of_two, xp.reshape(size, (-1,)), side="right")
        exponent = library.cast(xp.reshape(count, x.shape), INT64, INT64) + self.lowest_exponent
        fraction = xp.where(has_exponent, x / self._power_of_two(exponent - 1) * 0.5, x)
        return fraction, library.cast(exponent, INT64, INT32)

    def _parts(self, x: Any) -> tuple[Any, Any]:
        fraction, exponent = self.frexp(x)
        return fraction, self.library.cast(exponent, INT32, INT64)

    def ldexp(self, x: Any, n: Any) -> Any:
        clamp = self.library.operations(INT64).clamp
        fraction, exponent = self._parts(x)
        total = clamp(n, -(2**16), 2**16) + exponent
        # The first product is exact, so only the second rounds.
        first = clamp(total, self.info.minexp + 1, self.info.maxexp - 1)
        return fraction * self._power_of_two(first) * self._power_of_two(total - first)

    def fma(self, a: Any, b: Any, c: Any) -> Any:
        """Boldo and Melquiond's emulation, on fractions so that nothing overflows on the way."""
        xp, digits = self.xp, self.info.nmant + 1
        (a_part, a_power), (b_part, b_power), (c_part, c_power) = map(self._parts, (a, b, c))
        power = a_power + b_power
        # Further below the product than this, `c` only breaks ties; further above, it is the sum.
        gap = self.library.operations(INT64).clamp(c_power - power, -3 * digits, 2 * digits)
        product, product_error = self._exact_product(a_part, b_part)
        head, head_error = exact_sum(c_part * self._power_of_two(gap), product)
        total, error = exact_sum(head, self.to_odd(*exact_sum(head_error, product_error)))
        result = self.ldexp(total, power)
        # A subnormal result was rounded twice, which is wrong if the first time made a tie.
        lost = total - self.ldexp(result, -power)
        is_tie = xp.abs(lost) == self.ldexp(self.number(0.5), self.lowest_exponent - power)
        misled = is_tie & (lost != 0) & (error != 0) & ((error < 0) == (lost < 0))
        nudge = xp.copysign(self.number(float(self.info.smallest_subnormal)), lost)
        result = xp.where(misled & xp.isfinite(result), result + nudge, result)
        result = xp.where(((gap == 2 * digits) & (c != 0)) | ~xp.isfinite(c), c, result)
        is_ordinary = xp.isfinite(a) & xp.isfinite(b) & (a != 0) & (b != 0)
        return xp.where(is_ordinary, result, a * b + c)

    def _exact_product(self, a: Any, b: Any) -> tuple[Any, Any]:
        def halves(x: Any) -> tuple[Any, Any]:
            spread = x * float(2 ** (self.info.nmant // 2 + 1) + 1)
            high = spread - (spread - x)
            return high, x - high

        (a_high, a_low), (b_high, b_low), product = halves(a), halves(b), a * b
        error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
        return product, error

    def to_odd(self, rounded: Any, error: Any) -> Any:
        """If it is inexact, the neighbour whose last bit is set, which is safe to round again."""
        xp = self.xp
        halved = self.frexp(rounded)[0] * 2.0**self.info.nmant
        other = xp.nextafter(rounded, xp.copysign(self.number(math.inf), error))
        return xp.where((xp.abs(error) > 0) & (halved == xp.floor(halved)), other, rounded)

    def exp2(self, x: Any) -> Any:
        return self.xp.pow(self.number(2), x)

    def cbrt(self, x: Any) -> Any:
        xp = self.xp
        root = xp.copysign(xp.pow(xp.abs(x), self.number(1 / 3)), x)
        # The exponent is not quite a third, which one step of Newton's method makes up for.
        refined = root - (root - x / (root * root)) / self.number(3)
        return xp.where(xp.isfinite(x) & (x != 0), refined, x)

    def gamma(self, x: Any) -> Any:
        """Lanczos's approximation, arranged as in CPython."""
        if self.dtype != FLOAT64:
            wide = self.library.operations(FLOAT64)
            return wide.cast(wide.gamma(self.cast(x, dtype=FLOAT64)), dtype=self.dtype)
        xp, one = self.xp, self.number(1)
        size = xp.minimum(xp.abs(x), self.number(_GAMMA_SATURATION))
        shifted = size + _LANCZOS_SHIFT
        rounding = xp.where(
            size > _LANCZOS_SHIFT, shifted - size - _LANCZOS_SHIFT, shifted - _LANCZOS_SHIFT - size
        )
        series = _polynomial(size, _LANCZOS_NUMERATOR) / _polynomial(size, _LANCZOS_DENOMINATOR)
        factor = series / xp.exp(shifted)
        factor = factor + factor * rounding * (_LANCZOS_SHIFT + 0.5) / shifted
        root = xp.pow(shifted, size * 0.5 - 0.25)  # the whole power overflows before gamma does
        nearest = xp.round(x)
        sine = xp.sin((x - nearest) * math.pi)
        sine = xp.where(xp.round(nearest * 0.5) == nearest * 0.5, sine, -sine)
        reflected = self.number(math.pi) / (sine * size * factor) / root / root
        result = xp.where(x < 0, reflected, factor * root * root)
        result = xp.where((x == nearest) & (x < 0), self.number(math.nan), result)
        is_listed = (x == nearest) & (x > 0) & (x <= len(_FACTORIALS))
        position = self.cast(xp.where(is_listed, x, one), dtype=INT64) - 1
        factorial = self.look_up(self.library.from_numpy(_FACTORIALS), position)
        return xp.where(size < 1e-20, one / x, xp.where(is_listed, factorial, result))


def _polynomial(x: Any, highest_first: Sequence[float]) -> Any:
    result: Any = highest_first[0]
    for coefficient in highest_first[1:]:
        result = result * x + coefficient
    return result


_FACTORIALS = np.array([float(math.factorial(n)) for n in range(171)])
_GAMMA_SATURATION = 200.0  # beyond this, gamma overflows on one side and vanishes on the other
_LANCZOS_SHIFT = 5.524680040776729583740234375
_LANCZOS_NUMERATOR = (
    2.5066282746310002701,
    210.82427775157934587,
    8071.6720023658162106,
    186056.26539522349504,
    2876370.6289353724412,
    31426415.585400194380,
    248874557.86205415651,
    1439720407.3117216736,
    6039542586.3520280050,
    17921034426.037209699,
    35711959237.355668049,
    42919803642.649098768,
    23531376880.410759688,
)
_LANCZOS_DENOMINATOR = tuple(map(float, np.poly(-np.arange(12.0))))  # x (x + 1) ... (x + 11)
