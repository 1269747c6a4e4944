"""What the primitive becomes in XLA's program, on each platform."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.interpreters import mlir

from loopwise._backends.kernel import Kernel
from loopwise._hosts.jax import handler, widths
from loopwise._hosts.jax.engines import NativeEngine, OrderedEngine
from loopwise._ir.types import DType

_Evaluate = Callable[[Sequence[Any]], Sequence[Any]]


def on_cpu(context: Any, *operands: Any, kernel: Kernel, **params: Any) -> Any:
    if kernel.options.backend not in (None, "native") or not handler.is_registered():
        return on_any_platform(context, *operands, kernel=kernel, **params)
    evaluate = functools.partial(kernel.evaluate, NativeEngine())
    return _lower(context, operands, kernel, params["dtypes"], evaluate)


def on_any_platform(context: Any, *operands: Any, kernel: Kernel, **params: Any) -> Any:
    evaluate: _Evaluate = functools.partial(kernel.evaluate, OrderedEngine())
    if kernel.options.backend in ("numpy", "torch"):
        evaluate = functools.partial(_call_back, kernel)
    return _lower(context, operands, kernel, params["dtypes"], evaluate)


def _lower(
    context: Any,
    operands: Sequence[Any],
    kernel: Kernel,
    dtypes: Sequence[DType],
    evaluate: _Evaluate,
) -> Any:
    def traced(*operands: Any) -> list[Any]:
        outputs = evaluate(_inputs(kernel, operands))
        return [output.astype(dtype) for output, dtype in zip(outputs, dtypes, strict=True)]

    with jax.enable_x64(True):  # XLA has 64-bit types, whatever JAX lets its user see
        return mlir.lower_fun(traced, multiple_results=True)(context, *operands)


def _inputs(kernel: Kernel, operands: Sequence[Any]) -> list[Any]:
    pairs = zip(operands, kernel.input_types, strict=True)
    return [widths.unpack(operand, type.dtype) for operand, type in pairs]


def _call_back(kernel: Kernel, arrays: Sequence[Any]) -> list[Any]:
    """For the backends that are Python. Arrays cross packed, as x64 may be off in that thread."""

    def run(*operands: Any) -> list[Any]:
        outputs = kernel.run(_inputs(kernel, [np.asarray(operand) for operand in operands]))
        return [widths.pack(output) for output in outputs]

    shapes, dtypes = kernel.output_shapes([array.shape for array in arrays]), kernel.output_dtypes
    types = [
        jax.eval_shape(widths.pack, jax.ShapeDtypeStruct(shape, dtype))
        for shape, dtype in zip(shapes, dtypes, strict=True)
    ]
    outputs = jax.pure_callback(run, types, *map(widths.pack, arrays))
    return [widths.unpack(output, dtype) for output, dtype in zip(outputs, dtypes, strict=True)]
