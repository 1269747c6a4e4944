"""The one primitive: its types, and how it runs when no transformation is left.

Its operands are a kernel's inputs. Beside the `kernel`, its parameters are the `dtypes` of its
results, and `primal_count`: the operands after that many are tangents and cotangents.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from loopwise._backends.interface import Array
from loopwise._backends.kernel import Kernel
from loopwise._hosts.jax import derivatives, lowering, sharding, vectorising, widths
from loopwise._ir.types import DType

_PRIMITIVE = Primitive("loopwise")
_PRIMITIVE.multiple_results = True


def bind(
    kernel: Kernel, operands: Sequence[Any], dtypes: Sequence[DType], primal_count: int
) -> list[Any]:
    outputs: list[Any] = _PRIMITIVE.bind(
        *sharding.agreeing(operands), kernel=kernel, dtypes=tuple(dtypes), primal_count=primal_count
    )
    return outputs


def _result_types(*avals: Any, kernel: Kernel, dtypes: Sequence[DType], **_: Any) -> list[Any]:
    shapes = kernel.output_shapes(widths.input_shapes(kernel, avals))
    return [sharding.result_type(avals, *each) for each in zip(shapes, dtypes, strict=True)]


def _run(*operands: Any, kernel: Kernel, dtypes: tuple[DType, ...], primal_count: int) -> Any:
    """Memory that NumPy can see needs no XLA, so errors keep their types and Ctrl-C works."""
    devices = {
        device for each in operands if isinstance(each, jax.Array) for device in each.devices()
    }
    if len(devices) > 1 or any(device.platform != "cpu" for device in devices):
        with jax.disable_jit(False):
            return _compiled(kernel, operands, dtypes, primal_count)
    pairs = zip(operands, kernel.input_types, strict=True)
    outputs = kernel.run([widths.unpack(np.asarray(each), type.dtype) for each, type in pairs])
    return [
        placed(widths.narrowed_array(output, dtype), operands)
        for output, dtype in zip(outputs, dtypes, strict=True)
    ]


def placed(array: Array, beside: Sequence[Any]) -> Any:
    """A result as JAX's array, without a copy, and committed to a device if an argument was."""
    devices = {
        device
        for each in beside
        if isinstance(each, jax.Array) and each.committed
        for device in each.devices()
    }
    return jax.device_put(array, devices.pop() if len(devices) == 1 else None, may_alias=True)


_compiled = jax.jit(bind, static_argnums=(0, 2, 3))

_PRIMITIVE.def_abstract_eval(_result_types)
_PRIMITIVE.def_impl(_run)
ad.primitive_jvps[_PRIMITIVE] = functools.partial(derivatives.jvp, bind)
ad.primitive_transposes[_PRIMITIVE] = functools.partial(derivatives.transpose, bind)
batching.primitive_batchers[_PRIMITIVE] = functools.partial(vectorising.vmap, bind)
mlir.register_lowering(_PRIMITIVE, lowering.on_any_platform)
mlir.register_lowering(_PRIMITIVE, lowering.on_cpu, platform="cpu")
