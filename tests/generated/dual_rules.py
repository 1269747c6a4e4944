"""Arithmetic on dual numbers, with as much room for rounding as each backend is allowed."""

import functools
import math
from types import SimpleNamespace

import numpy as np

from generated import oracle
from generated.duals import Dual, as_dual, chained, plain
from generated.estimates import EPS_PER_STEP, ONE, UNKNOWN, Estimate
from generated.trees import FLOATS, INTEGERS

_HALF = Estimate.of(0.5)


def _is_float(number):
    return type(plain(number)) in FLOATS


def _sin(x):
    sine, cosine = (Estimate.of(f(x.middle), x.error) for f in (np.sin, np.cos))
    return sine, cosine, -sine


def _cos(x):
    sine, cosine, _ = _sin(x)
    return cosine, -sine, -cosine


def _exp(x):
    return (x.through(np.exp),) * 3


def _log(x):
    inverse = x.reciprocal()
    return x.through(np.log), inverse, -inverse * inverse


def _sqrt(x):
    root = x.through(np.sqrt)
    slope = _HALF * root.reciprocal()
    return root, slope, -slope * slope * root.reciprocal()


class _AsWritten(oracle.CompiledRules):
    """For backends whose arithmetic is IEEE 754 as written. Elementary functions may differ."""

    keeps_signed_zeros = True

    def variable(self, value, slopes=None, curvatures=None):
        return Dual(value, 0.0, slopes, curvatures)

    def namespace(self):
        names = super().namespace()
        smooth = {
            rule.__name__[1:]: functools.partial(self._smooth, rule)
            for rule in (_sin, _cos, _exp, _log, _sqrt)
        }
        casts = {kind.__name__: functools.partial(self._cast, kind) for kind in FLOATS[:2]}
        casts |= {kind.__name__: functools.partial(_to_integer, kind) for kind in INTEGERS[1:]}
        own_numpy = {
            "sqrt": functools.partial(self._numpy_sqrt, names["np"].sqrt),
            "floor": self._floor,
            "bool": lambda x: np.bool(bool(x)),
        }
        own_math = {
            "copysign": functools.partial(self._copysign, names["math"].copysign),
            "isnan": functools.partial(_classified, math.isnan),
            "isfinite": functools.partial(_classified, math.isfinite),
        }
        return names | {
            "np": SimpleNamespace(**vars(np) | casts | own_numpy),
            "math": SimpleNamespace(**vars(math) | smooth | own_math),
            "float": lambda x: x if _is_float(x) else float(x),
            "abs": self._abs,
        }

    def is_reproducible(self, symbol, value, operands):
        """Whether the same operands surely give the same bits."""
        return symbol != "elementary"

    def is_in_range(self, symbol, value, operands):
        return True

    def _radius(self, symbol, value, operands, estimate):
        if any(each.is_nan for each in operands):
            return 0.0
        if not self.is_in_range(symbol, value, operands):
            return math.inf
        if not any(each.radius for each in operands) and (
            self.is_reproducible(symbol, value, operands) or value != value
        ):
            return 0.0
        limits = np.finfo(type(value))
        rounding = EPS_PER_STEP * float(limits.eps) * estimate.size + float(limits.tiny)
        radius = float(estimate.error + rounding)
        return radius if abs(float(value)) + radius < float(limits.max) else math.inf

    def _result(self, symbol, value, operands, estimate, *partials):
        radius = self._radius(symbol, value, operands, estimate)
        return chained(value, radius, operands, *partials)

    def _cast(self, kind, x):
        x = as_dual(x)
        if type(x.value) is kind:
            return x
        return self._result("cast", kind(x.value), [x], x.estimate, [ONE])

    def binary(self, symbol, a, b):
        value = super().binary(symbol, plain(a), plain(b))
        if not _is_float(value):
            return value
        operands = [self._cast(type(value), each) for each in (a, b)]
        a, b = (each.estimate for each in operands)
        result = functools.partial(self._result, symbol, value, operands)
        match symbol:
            case "+":
                return result(a + b, [ONE, ONE])
            case "-":
                return result(a + -b, [ONE, -ONE])
            case "*":
                return result(a * b, [b, a], [(0, 1, ONE), (1, 0, ONE)])
            case "/":
                inverse = b.reciprocal()
                mixed = -inverse * inverse
                second = [(0, 1, mixed), (1, 0, mixed), (1, 1, -(a + a) * mixed * inverse)]
                return result(a * inverse, [inverse, a * mixed], second)
        if not self._has_one_quotient(*operands):
            return chained(value, math.inf, operands, [UNKNOWN] * 2)
        if symbol == "//":
            return Dual(value)
        quotient = Estimate.of(a.middle // b.middle)
        return result(a + -quotient * b, [ONE, -quotient])

    def _has_one_quotient(self, a, b):
        quotient = self.binary("/", Dual(a.value, a.radius), Dual(b.value, b.radius))
        return not quotient.radius or quotient.is_level(math.floor)

    def negative(self, a):
        if not isinstance(a, Dual):
            return super().negative(a)
        return chained(-a.value, a.radius, [a], [-ONE])

    def _abs(self, x):
        if not isinstance(x, Dual):
            return abs(x)
        is_clear = not x.radius or abs(float(x.value)) > x.radius
        slope = Estimate.of(np.sign(x.value)) if is_clear else UNKNOWN
        return chained(abs(x.value), x.radius, [x], [slope])

    def _floor(self, x):
        x = as_dual(x)
        return Dual(np.floor(x.value), 0.0 if not x.radius or x.is_level(math.floor) else math.inf)

    def _copysign(self, copysign, magnitude, sign):
        sign = as_dual(sign)
        is_clear = abs(float(sign.value)) > sign.radius or (
            self.keeps_signed_zeros and sign.value == sign.radius == 0
        )
        return Dual(copysign(magnitude, sign.value), 0.0 if is_clear else math.inf)

    def _smooth(self, rule, x):
        x = as_dual(x)
        estimate, slope, curvature = rule(x.estimate)
        symbol = "sqrt" if rule is _sqrt else "elementary"
        value = type(x.value)(estimate.middle)
        return self._result(symbol, value, [x], estimate, [slope], [(0, 0, curvature)])

    def _numpy_sqrt(self, sqrt, x):
        return self._smooth(_sqrt, self._cast(type(sqrt(plain(x))), x))


class _WithOwnRoots(_AsWritten):
    """For torch, whose square root is not correctly rounded on every CPU."""

    def is_reproducible(self, symbol, value, operands):
        return symbol not in ("elementary", "sqrt")


class _Rearranged(_AsWritten):
    """For XLA, which may fuse, reorder, flush subnormals and lose the sign of a zero."""

    keeps_signed_zeros = False

    def variable(self, value, slopes=None, curvatures=None):
        is_subnormal = 0 < abs(value) < np.finfo(type(value)).tiny
        return Dual(value, math.inf if is_subnormal else 0.0, slopes, curvatures)

    def is_reproducible(self, symbol, value, operands):
        # Sums and products of so few bits are exact in any order.
        numbers = [float(value), *(float(each.value) for each in operands)]
        return symbol in ("+", "-", "*", "cast") and all(
            math.isinf(each) or (abs(each) < 2**8 and each % 2**-4 == 0) for each in numbers
        )

    def is_in_range(self, symbol, value, operands):
        """Whether a product of two such numbers can neither overflow nor be flushed."""
        largest = 2.0 ** (np.finfo(type(value)).maxexp // 2 - 2)
        sizes = [abs(float(each.value)) for each in operands]
        if symbol == "/" and sizes[1] == 0:
            return False
        return all(not (0 < size < 1 / largest or largest < size < math.inf) for size in sizes)


RULES = {
    "native": _AsWritten(),
    "numpy": _AsWritten(),
    "torch": _WithOwnRoots(),
    "jax": _Rearranged(),
}


def _to_integer(kind, x):
    return kind(int(x) if _is_float(x) else x)


def _classified(classify, x):
    if as_dual(x).radius == math.inf:
        raise oracle.UnspecifiedError
    return classify(plain(x))
