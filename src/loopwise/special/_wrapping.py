"""What all the special functions do at their edge."""

from collections.abc import Callable
from typing import Any

import loopwise as lw
from loopwise import xp

Number = Any  # a float32 or a float64, traced or not


def public(function: Callable[..., Any]) -> lw.Function:
    """Compile a function of scalars, with options of its own where a caller's could harm it."""
    compiled = lw.elementwise(function, fast_math=False, gradient="auto", checkpoints="auto")
    compiled.__module__ = "loopwise.special"
    return compiled


def floats(*numbers: Any) -> tuple[Number, ...]:
    """In their common float dtype, which is float64 unless one of them asks for float32."""
    dtype = xp.result_type(*numbers, 1.0)
    return tuple([xp.astype(number, dtype) for number in numbers])


def in_float64(function: Callable[..., Number], *numbers: Any) -> Number:
    """Compute in float64, and round to the dtype that `floats` picks."""
    given = floats(*numbers)
    return xp.astype(function(*[xp.astype(x, xp.float64) for x in given]), given[0].dtype)
