"""`jax.numpy`, with the functions that it lacks or means differently put right."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from loopwise._ir.types import FLOAT32, FLOAT64, INT64, UINT64
from loopwise._math.arithmetic import needs_correction


def _is_float(x: Any) -> bool:
    return bool(x.dtype.kind == "f")


def _fmod(a: Any, b: Any) -> Any:
    rest = lax.rem(*jnp.broadcast_arrays(a, b))
    return rest if _is_float(a) else jnp.where(b == 0, 0, rest)


def _remainder(a: Any, b: Any) -> Any:
    rest = _fmod(a, b)
    rest = jnp.where(needs_correction(rest, b), rest + b, rest)
    return jnp.copysign(rest, b) if _is_float(a) else rest


def _floor_divide(a: Any, b: Any) -> Any:
    rest = _fmod(a, b)
    excess = needs_correction(rest, b).astype(a.dtype)
    if not _is_float(a):
        return jnp.where(b == 0, 0, lax.div(*jnp.broadcast_arrays(a, b)) - excess)
    nearly_whole = (a - rest) / b - excess
    whole = jnp.floor(nearly_whole)
    whole = jnp.where(nearly_whole - whole > 0.5, whole + 1, whole)
    return jnp.where(b == 0, a / b, jnp.copysign(whole, a / b))


def _pow(base: Any, exponent: Any) -> Any:
    """JAX's power of integers reads only the low bits of the exponent."""
    if _is_float(base):
        return jnp.pow(base, exponent)

    def square_and_multiply(state: Any) -> Any:
        product, square, bits = state
        return jnp.where(bits & 1 == 1, product * square, product), square * square, bits >> 1

    start = jnp.ones(jnp.broadcast_shapes(base.shape, exponent.shape), base.dtype), base, exponent
    return lax.while_loop(lambda state: jnp.any(state[2] != 0), square_and_multiply, start)[0]


def _halves(x: Any) -> tuple[Any, Any]:
    """Two float64 of 26 bits each, whose products are exact whether or not XLA fuses them."""
    high = ((x.view(UINT64) + 2**26) >> 27 << 27).view(FLOAT64)
    return high, x - high


def _fma(a: Any, b: Any, c: Any) -> Any:
    """XLA has none, so keep the product's rounding error and add it in last."""
    if a.dtype == FLOAT32:
        return (a.astype(FLOAT64) * b.astype(FLOAT64) + c.astype(FLOAT64)).astype(FLOAT32)
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    high, middle = a_high * b_high, a_high * b_low + a_low * b_high
    product = high + middle
    product_error = (high - product) + middle + a_low * b_low
    total = product + c
    added = total - product
    total_error = (product - (total - added)) + (c - added)
    result = total + (total_error + product_error)
    plain = jnp.where(jnp.isinf(c) & jnp.isfinite(a) & jnp.isfinite(b), c, a * b + c)
    return jnp.where(jnp.isfinite(result) & (product != 0), result, plain)


def _ldexp(x: Any, n: Any) -> Any:
    """In three exact steps, since no one float spans the range that `n` does."""
    info = np.finfo(x.dtype)
    n = jnp.clip(n.astype(INT64), 3 * info.minexp, -3 * info.minexp)
    for step in (n // 3, (n + 1) // 3, (n + 2) // 3):
        bits = (step + (info.maxexp - 1)) << info.nmant
        x = x * bits.astype(f"i{x.dtype.itemsize}").view(x.dtype)
    return x


def _exp2(x: Any) -> Any:
    """Exact at whole numbers, unlike JAX's."""
    x = jnp.clip(x, -4096, 4096)
    whole = jnp.rint(x)
    return _ldexp(jnp.exp((x - whole) * math.log(2)), whole)


def _log2(x: Any) -> Any:
    """Exact at powers of two, so that its floor is right."""
    mantissa, exponent = jnp.frexp(x)
    return jnp.where(mantissa == 0.5, (exponent - 1).astype(x.dtype), jnp.log2(x))


def _log10(x: Any) -> Any:
    """Exact at powers of ten, so that its floor is right."""
    y = jnp.log10(x)
    return jnp.where(jnp.pow(10, jnp.rint(y)) == x, jnp.rint(y), y)


def _gamma(x: Any) -> Any:
    wide = x.astype(FLOAT64)
    size, whole = jnp.exp(lax.lgamma(wide)), jnp.floor(wide)
    size = jnp.where(wide == whole, jnp.rint(size), size)  # a factorial
    signed = jnp.where(jnp.signbit(wide) & ((whole % 2 == 1) | (wide == 0)), -size, size)
    return jnp.where((wide < 0) & (wide == whole), math.nan, signed).astype(x.dtype)


class _Namespace:
    erf = staticmethod(lax.erf)
    erfc = staticmethod(lax.erfc)
    exp2 = staticmethod(_exp2)
    floor_divide = staticmethod(_floor_divide)
    fma = staticmethod(_fma)
    fmod = staticmethod(_fmod)
    gamma = staticmethod(_gamma)
    ldexp = staticmethod(_ldexp)
    lgamma = staticmethod(lax.lgamma)
    log2 = staticmethod(_log2)
    log10 = staticmethod(_log10)
    pow = staticmethod(_pow)
    remainder = staticmethod(_remainder)

    def __getattr__(self, name: str) -> Any:
        return getattr(jnp, name)


JAX: Any = _Namespace()
