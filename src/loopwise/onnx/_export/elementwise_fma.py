"""A product and a sum with one rounding, by tracing the emulation that array libraries get."""

from types import SimpleNamespace
from typing import Any

from loopwise import xp
from loopwise._backends.eager.operations import Floats, Integers
from loopwise._math.toolkit import Scalar, cast

_LIBRARY: Any = SimpleNamespace(
    xp=xp,
    from_numpy=lambda array: array[()],
    cast=lambda x, source, target: cast(x, target),
    operations=lambda dtype: Integers(_LIBRARY, dtype),
)


class _Traced(Floats):
    def frexp(self, x: Any) -> Any:
        return xp.frexp(x)

    def ldexp(self, x: Any, n: Any) -> Any:
        return xp.ldexp(x, n)

    def _power_of_two(self, n: Any) -> Any:
        return xp.ldexp(self.number(1), n)


def fused(a: Scalar, b: Scalar, c: Scalar) -> Scalar:
    return _Traced(_LIBRARY, a.dtype).fma(a, b, c)
