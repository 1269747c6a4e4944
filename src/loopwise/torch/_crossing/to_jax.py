"""A JAX function as a torch operation. Each of its rules applies another one, so they nest."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from loopwise._errors import TraceError
from loopwise._hosts.jax.host import HOST
from loopwise._hosts.torch import autograd
from loopwise._hosts.torch.tensors import Tensor, common_device
from loopwise._trace.builder import ACTIVE
from loopwise.torch._copies import tensor_from
from loopwise.torch._crossing.flat import (
    Flat,
    Flattened,
    dtype_of,
    replaced,
    restricted,
    take,
    values_of,
)
from loopwise.torch._running import tensors as storages

_NEEDS_VALUES = (
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)


class _Program(NamedTuple):
    function: Flat
    has_x64: bool  # fixed at the call, since the backward pass may run under another setting

    def derived(self, rule: Callable[..., Any], *details: Any) -> "_Program":
        return self._replace(function=functools.partial(rule, self.function, *details))


def call(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if ACTIVE.get():
        raise TraceError(
            "call_jax cannot run inside a compiled function or an extracted module",
            "Call it outside, or write the function with torch or loopwise.xp.",
        )
    tensors, arguments = take((args, kwargs), torch.Tensor)
    flat = Flattened(function, arguments, jax.Array | np.ndarray | np.generic)
    dtypes = [dtype_of(tensor) for tensor in tensors]
    program = _Program(flat, jax.config.jax_enable_x64 or np.dtype(np.float64) in dtypes)
    if autograd.is_transformed(tensors):
        outputs = _JaxFunction.apply(_recorded(program, tensors), *tensors)
    else:
        outputs = _run(program, tensors)
    if not program.has_x64 and np.dtype(np.int32) not in dtypes:  # it stands for torch's int64
        outputs = [each.long() if each.dtype is torch.int32 else each for each in outputs]
    return flat.results(outputs)


def _recorded(program: _Program, tensors: Sequence[Tensor]) -> _Program:
    """The backward pass must meet the same function, whatever has changed around it by then."""
    with jax.enable_x64(program.has_x64), contextlib.suppress(*_NEEDS_VALUES):
        types = [jax.ShapeDtypeStruct(tuple(each.shape), _dtype_in_jax(each)) for each in tensors]
        record = jax.make_jaxpr(program.function)(*types)
        constants = [x if isinstance(x, jax.Array) else jnp.array(x) for x in record.consts]
        return program._replace(function=jaxpr_as_fun(ClosedJaxpr(record.jaxpr, constants)))
    return program


def _dtype_in_jax(tensor: Tensor) -> Any:
    return jax.dtypes.canonicalize_dtype(dtype_of(tensor))


def _run(program: _Program, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    device = common_device(tensors)
    with jax.enable_x64(program.has_x64):
        arrays = [_as_array(each) for each in tensors]
        outputs = [jnp.asarray(each) for each in program.function(*arrays)]
    for output in outputs:
        HOST.describe(output)  # complex derivatives have another convention in each library
    return tuple(_as_tensor(output).to(device) for output in outputs)


def _as_array(tensor: Tensor) -> Any:
    """Under the environment, a tensor may hold JAX's array already."""
    content, dtype = storages.content_of(tensor), _dtype_in_jax(tensor)
    if content and isinstance(content.array, jax.Array):
        return jnp.asarray(storages.read(tensor), dtype)
    return jnp.asarray(values_of(tensor, dtype))


def _as_tensor(array: Any) -> Tensor:
    if not isinstance(array, jax.core.Tracer):
        return tensor_from(array)
    dtype = getattr(torch, array.dtype.name)
    form = storages.Form.contiguous(dtype, array.shape)
    return storages.new(form, array.astype(form.type.dtype), may_hold=True)


def _pushed(function: Flat, moving: Sequence[int], floats: Sequence[int], *arrays: Any) -> Any:
    primals, tangents = arrays[: -len(moving)], arrays[-len(moving) :]
    part = _part(function, primals, moving, floats)
    return jax.jvp(part, tuple(primals[n] for n in moving), tangents)[1]


def _pulled(function: Flat, wanted: Sequence[int], given: Sequence[int], *arrays: Any) -> Any:
    primals, cotangents = arrays[: -len(given)], arrays[-len(given) :]
    part = _part(function, primals, wanted, given)
    return jax.vjp(part, *(primals[n] for n in wanted))[1](cotangents)


def _part(
    function: Flat, primals: Sequence[Any], inputs: Sequence[int], outputs: Sequence[int]
) -> Flat:
    part = restricted(function, primals, inputs, outputs)
    return lambda *arrays: tuple(map(jnp.asarray, part(*arrays)))


def _mapped(function: Flat, axes: Sequence[int | None], *arrays: Any) -> Any:
    return jax.vmap(function, tuple(axes))(*arrays)


class _JaxFunction(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(program: _Program, *tensors: Tensor) -> tuple[Tensor, ...]:
        return _run(program, tensors)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
        ctx.program, *tensors = inputs
        ctx.is_float = [each.is_floating_point() for each in output]
        autograd.save(ctx, tensors, output)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        needed = ctx.needs_input_grad[1:]
        wanted = [position for position, is_needed in enumerate(needed) if is_needed]
        gradients = [None] * len(needed)
        if given := autograd.given_changes(cotangents):
            program = ctx.program.derived(_pulled, wanted, list(given))
            pulled = _JaxFunction.apply(program, *ctx.saved_tensors, *given.values())
            gradients = replaced(gradients, wanted, pulled)
        return None, *gradients

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        # Any tensor operation here, even a cast, would silently drop an outer level's tangent.
        given = autograd.given_changes(tangents)
        floats = [position for position, is_float in enumerate(ctx.is_float) if is_float]
        program = ctx.program.derived(_pushed, list(given), floats)
        pushed = _JaxFunction.apply(program, *ctx.saved_tensors, *given.values())
        return tuple(replaced([None] * len(ctx.is_float), floats, pushed))

    @staticmethod
    def vmap(
        info: Any, axes: Sequence[int | None], program: _Program, *tensors: Tensor
    ) -> tuple[tuple[Tensor, ...], tuple[int, ...]]:
        results = _JaxFunction.apply(program.derived(_mapped, axes[1:]), *tensors)
        return results, (0,) * len(results)
