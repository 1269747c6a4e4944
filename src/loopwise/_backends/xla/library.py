"""JAX as the array library of the batching rules."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from loopwise._backends.batching import Places, sum_of_rows
from loopwise._backends.routines import standard_table
from loopwise._backends.xla.namespace import JAX
from loopwise._ir.ops import arrays
from loopwise._ir.ops.primitive import Apply, Primitive
from loopwise._ir.types import FLOAT64, FLOATS, INT64, DType, Shape


class JaxArrays:
    xp: Any = jnp
    writes_in_order = False
    widest_float = FLOAT64

    def elementwise(self, node: Apply) -> Callable[..., Any]:
        function = functools.partial(node.primitive.evaluate, JAX, **node.params)
        # Only the CPU's compiler drops barriers before it fuses; elsewhere they cost too much.
        if node.fast_math or jax.default_backend() != "cpu":
            return function
        return lambda *inputs: function(*map(_opaque, jnp.broadcast_arrays(*inputs)))

    def routine(self, name: str, dtype: DType) -> Callable[..., Any]:
        return _ROUTINES[name]

    def arange(self, size: int) -> Any:
        return jnp.arange(size, dtype=INT64)

    def zeros(self, shape: Shape, dtype: DType) -> Any:
        return jnp.zeros(shape, dtype)

    def cast(self, column: Any, source: DType, target: DType) -> Any:
        return column.astype(target)

    def clamp(self, indices: Any, size: int) -> Any:
        return jnp.clip(indices, 0, size - 1)

    def reduce(self, primitive: Primitive, x: Any, axes: Shape, dtype: DType) -> Any:
        result = primitive.evaluate(jnp, x, axes=axes)
        if primitive is arrays.reduce_sum or dtype.kind != "f":
            return result
        return jnp.where(jnp.isnan(x).any(axes), jnp.nan, result)  # the CPU's vector loop loses it

    def total(self, rows: Any, dtype: DType) -> Any:
        return sum_of_rows(jnp, rows.astype(FLOAT64))

    def matmul(self, a: Any, b: Any, dtype: DType) -> Any:
        return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)

    def get(self, x: Any, places: Places) -> Any:
        key, axis = _key(places)
        window = x.at[key].get(**_IN_RANGE)
        return jnp.moveaxis(window, axis, 0) if axis else window

    def put(self, x: Any, places: Places, values: Any) -> Any:
        key, axis = _key(places)
        return x.at[key].set(jnp.moveaxis(values, 0, axis) if axis else values, **_IN_RANGE)

    def add(self, x: Any, places: Places, values: Any, is_distinct: bool) -> Any:
        key, axis = _key(places)
        return x.at[key].add(jnp.moveaxis(values, 0, axis) if axis else values, **_IN_RANGE)


_IN_RANGE: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
LIBRARY = JaxArrays()


def _running(combine: Callable[[Any, Any], Any], x: Any) -> Any:
    """In order on the CPU, where that is quick, and keeps `0 * huge * huge` from being NaN."""
    if jax.default_backend() != "cpu":
        return lax.associative_scan(combine, x, axis=x.ndim - 1)
    rows = jnp.moveaxis(x, -1, 0)
    _, rest = lax.scan(lambda so_far, row: (combine(so_far, row),) * 2, rows[0], rows[1:])
    return jnp.moveaxis(jnp.concat([rows[:1], rest]), 0, -1)


_ROUTINES = standard_table(jnp) | {
    "cumsum": functools.partial(_running, jnp.add),
    "cumprod": functools.partial(_running, jnp.multiply),
}


def _opaque(x: Any) -> Any:
    """Hide a float from XLA's algebra, in which `(x + 1) - 1` is `x` and `49 / 49` is below 1."""
    return lax.optimization_barrier(x) if x.dtype in FLOATS else x


def _key(places: Places) -> tuple[tuple[Any, ...], int]:
    """And where NumPy's rule puts the indices' axis: in their place, if they are all together."""
    axes = [n for n, at in enumerate(places) if not isinstance(at, range) and at.ndim]
    key = tuple(arrays.as_slice(at) if isinstance(at, range) else at for at in places)
    return key, axes[0] if axes and axes[-1] - axes[0] < len(axes) else 0
