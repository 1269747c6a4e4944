"""Takes JAX's arrays in, and hands them to the primitive."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from loopwise._backends.interface import Array
from loopwise._backends.kernel import Kernel
from loopwise._errors import TraceError
from loopwise._hosts.jax import primitive, widths
from loopwise._ir.types import FLOAT32, STORED
from loopwise._syntax.guards import ArrayType


class JaxHost:
    name = "JAX"
    stack_name = "jnp.stack"

    def describe(self, array: Any) -> ArrayType:
        dtype = FLOAT32 if array.dtype == jnp.bfloat16 else array.dtype
        if not isinstance(dtype, np.dtype) or dtype not in STORED:
            raise TypeError(
                f"a JAX array has dtype {dtype}; only bool, integers, bfloat16, float16, float32 "
                "and float64 are supported"
            )
        if any(jax.export.is_symbolic_dim(size) for size in array.shape):
            raise TypeError(f"a JAX array has the symbolic shape {array.shape}; give it sizes")
        return ArrayType(dtype, tuple(array.shape), bool(array.weak_type))

    def call(self, kernel: Kernel, arrays: Sequence[Any]) -> Sequence[Any]:
        operands = [_operand(array) for array in arrays]
        dtypes = [jax.dtypes.canonicalize_dtype(dtype) for dtype in kernel.output_dtypes]
        outputs = primitive.bind(widths.narrowed(kernel, dtypes), operands, dtypes, len(operands))
        if not _floats_are_bfloat16(arrays):
            return outputs
        pairs = zip(outputs, kernel.output_dtypes, strict=True)
        return [each.astype(jnp.bfloat16) if dtype == FLOAT32 else each for each, dtype in pairs]

    def move_axis(self, array: Any, source: int, destination: int) -> Any:
        return jnp.moveaxis(array, source, destination)

    def explain(self, kernel: Kernel, arrays: Sequence[Any]) -> dict[str, str] | None:
        platforms = {_platform(array) for array in arrays if isinstance(array, jax.Array)} - {"cpu"}
        if not platforms or kernel.options.backend in ("numpy", "torch"):
            return None
        lanes = f"the whole batch, with XLA on {platforms.pop()}"
        return {"backend": "jax", "lanes": lanes, "loops": "finished elements are masked"}

    def to_numpy(self, array: Any) -> Array:
        if isinstance(array, jax.core.Tracer):
            raise TraceError(
                'backend="python" cannot run under a JAX transformation such as jit, vmap or grad',
                "Call the function on concrete arrays, or use any other backend.",
            )
        return np.asarray(array, self.describe(array).dtype)

    def from_numpy(self, array: Array, beside: Sequence[Any]) -> Any:
        dtype = jax.dtypes.canonicalize_dtype(array.dtype)
        if array.dtype == FLOAT32 and _floats_are_bfloat16(beside):
            dtype = np.dtype(jnp.bfloat16)
        return primitive.placed(widths.narrowed_array(array, dtype), beside)


def _operand(array: Any) -> Any:
    if isinstance(array, np.ndarray | np.generic):
        return widths.as_operand(np.asarray(array))
    return array.astype(FLOAT32) if array.dtype == jnp.bfloat16 else array


def _platform(array: Any) -> str:
    """A tracer has no device yet, and most likely gets the default one."""
    if isinstance(array, jax.core.Tracer):
        return str(jax.default_backend())
    return str(next(iter(array.devices())).platform)


def _floats_are_bfloat16(arrays: Sequence[Any]) -> bool:
    """Python's numbers have no say. They arrive weakly typed, or as NumPy's with no dimensions."""
    dtypes = {
        array.dtype
        for array in arrays
        if (not array.weak_type if isinstance(array, jax.Array) else array.ndim)
    }
    return np.dtype(jnp.bfloat16) in dtypes and not any(dtype.kind == "f" for dtype in dtypes)


HOST = JaxHost()
