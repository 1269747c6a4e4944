"""What the layers are written with. Unlike `xp`'s, these arrays are traced however small."""

from collections.abc import Callable, Sequence
from typing import Any

from loopwise import xp
from loopwise._api.products import vjp
from loopwise._trace import creation, manipulation, shaping
from loopwise._trace.builder import check
from loopwise._trace.elementwise import on_entries
from loopwise._trace.scalars import value_of
from loopwise._trace.values import from_graph

full = creation.full
reshape = manipulation.reshape


def iota(size: int, axis: int = -1, ndim: int = 0) -> Any:
    """The positions along an axis, to broadcast with arrays. A negative axis needs no `ndim`."""
    following = (-axis if axis < 0 else ndim - axis) - 1
    return reshape(from_graph(shaping.iota(size)), (size, *[1] * following))


def along(axis: int, key: Any) -> tuple[Any, ...]:
    """The index that applies `key` to one axis."""
    return (..., key, *[slice(None)] * (-axis - 1)) if axis < 0 else (*[slice(None)] * axis, key)


def resized(x: Any, axis: int, replaced: int, *sizes: int) -> Any:
    """Reshape so many axes, from this one on, to these sizes."""
    axis %= x.ndim
    return reshape(x, (*x.shape[:axis], *sizes, *x.shape[axis + replaced :]))


def require(holds: Any, error: Callable[..., Exception], *evidence: Any) -> None:
    """Fail with `error` of the evidence at the first entry for which `holds` is false."""

    def checked(condition: Any, *values: Any) -> Any:
        check(value_of(condition), error, *map(value_of, values))
        return condition

    on_entries(checked)(holds, *evidence)


def quotient(total: Any, count: Any) -> Any:
    """In the dtype of `total`, so integers round towards zero."""
    count = xp.astype(count, total.dtype)
    if total.dtype.kind == "f":
        return total / count
    return (total - xp.fmod(total, count)) // count


def whole_power(x: Any, n: Any) -> Any:
    """Of integers. A negative power rounds towards zero."""
    return xp.where((n < 0) & (abs(x) != 1), 0, xp.pow(x, xp.where(n < 0, n & 1, n)))


def pulled_back(function: Callable[[Any], Any], x: Any, cotangent: Any) -> Any:
    """The gradient in `x` of the sum of `function(x) * cotangent`."""
    return vjp(function, x)[1](cotangent)[0]


def transposed(linear: Callable[[Any], Any], shape: Sequence[int], y: Any) -> Any:
    """Apply the transpose of a linear function of arrays of this shape."""
    return pulled_back(linear, full(shape, 0, y.dtype), y)
