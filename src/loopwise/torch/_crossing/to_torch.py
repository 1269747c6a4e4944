"""A torch function as a JAX primitive. Each of its rules binds it again, so they nest.

Beside the `program`, its parameters are the `types` of one slice's results, and the `depth`: that
many leading axes of every operand are mapped over, and broadcast.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from loopwise._backends.interface import Array
from loopwise._hosts.jax import widths
from loopwise._hosts.jax.derivatives import counts
from loopwise._hosts.jax.host import HOST
from loopwise._hosts.torch.tensors import Tensor
from loopwise.torch._copies import tensor_from
from loopwise.torch._crossing.flat import Flat, Flattened, dtype_of, replaced, take, values_of
from loopwise.torch._crossing.programs import Program

Types = tuple[Any, ...]

_PRIMITIVE = Primitive("call_torch")
_PRIMITIVE.multiple_results = True


def call(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    arrays, arguments = take((args, kwargs), jax.Array | np.ndarray)
    arrays = [jnp.asarray(each) for each in arrays]
    for array in arrays:
        HOST.describe(array)  # complex derivatives have another convention in each library
    flat = Flattened(function, arguments, torch.Tensor)
    program = Program(functools.partial(_on_own, flat, not jax.config.jax_enable_x64), flat.name)
    if not any(isinstance(each, jax.core.Tracer) for each in arrays):
        tensors = program.run([tensor_from(each) for each in arrays], 0)
        outputs = [jnp.asarray(values_of(each, _type_of(each).dtype)) for each in tensors]
    else:
        types = tuple(map(_type_of, _examples(program, arrays)))
        outputs = _PRIMITIVE.bind(*arrays, program=program, types=types, depth=0)
    return flat.results(outputs)


def _on_own(function: Flat, widens: bool, *tensors: Tensor) -> Sequence[Tensor]:
    """The function may write to its arguments. Without x64, int32 stands for torch's int64."""
    return function(
        *(x.long() if widens and x.dtype is torch.int32 else x.clone() for x in tensors)
    )


def _type_of(tensor: Tensor) -> Any:
    dtype = jax.dtypes.canonicalize_dtype(dtype_of(tensor))
    if tensor.is_floating_point() and dtype != dtype_of(tensor):
        raise TypeError(
            "the function given to call_torch returns float64, which JAX would round to float32; "
            "turn on jax_enable_x64, or return .float()"
        )
    return jax.core.ShapedArray(tuple(map(int, tensor.shape)), dtype)


def _examples(program: Program, arrays: Sequence[Any]) -> Sequence[Tensor]:
    """Results with the right shapes and dtypes. Made-up values are the last resort."""
    from torch._subclasses.fake_tensor import FakeTensorMode

    known = [x.to_concrete_value() if isinstance(x, jax.core.Tracer) else x for x in arrays]
    if all(each is not None for each in known):
        with torch.random.fork_rng([]):
            return program.run([tensor_from(each) for each in known], 0)
    draw = np.random.default_rng(0).uniform
    samples = [
        tensor_from(np.asarray(draw(0.25, 0.75, x.shape), x.dtype) if value is None else value)
        for x, value in zip(arrays, known, strict=True)
    ]
    try:
        with FakeTensorMode(allow_non_fake_inputs=True) as mode, torch.no_grad():
            return program.function(*map(mode.from_tensor, samples))
    except Exception:  # it needs values; any real fault comes up again
        pass
    with torch.random.fork_rng([]):
        return program.run(samples, 0)


def _result_types(*operands: Any, program: Program, types: Types, depth: int) -> list[Any]:
    batch = np.broadcast_shapes(*(each.shape[:depth] for each in operands))
    return [jax.core.ShapedArray((*batch, *type.shape), type.dtype) for type in types]


def _evaluate(arrays: Sequence[Array], program: Program, types: Types, depth: int) -> list[Array]:
    wanted = _result_types(*arrays, program=program, types=types, depth=depth)
    if any(0 in array.shape[:depth] for array in arrays):
        return [np.zeros(type.shape, type.dtype) for type in wanted]
    outputs = program.run([tensor_from(each) for each in arrays], depth)
    if (found := [tuple(each.shape) for each in outputs]) != [type.shape for type in wanted]:
        raise ValueError(
            f"{program.name} returns shapes {found}, and was traced with "
            f"{[type.shape for type in wanted]}; under a JAX transformation they cannot depend "
            "on values"
        )
    return [values_of(output, type.dtype) for output, type in zip(outputs, wanted, strict=True)]


def _run(*operands: Any, **params: Any) -> list[Any]:
    return [jnp.asarray(each) for each in _evaluate(list(map(np.asarray, operands)), **params)]


def _call_back(*operands: Any, **params: Any) -> list[Any]:
    """Arrays cross packed, as x64 may be off in the thread that runs the callback."""
    dtypes, wanted = [each.dtype for each in operands], _result_types(*operands, **params)

    def run(*packed: Any) -> list[Array]:
        arrays = list(map(widths.unpack, map(np.asarray, packed), dtypes))
        return [widths.pack(output) for output in _evaluate(arrays, **params)]

    types = [jax.eval_shape(widths.pack, type) for type in wanted]
    outputs = jax.pure_callback(run, types, *map(widths.pack, operands))
    return [widths.unpack(x, type.dtype) for x, type in zip(outputs, wanted, strict=True)]


def _jvp(
    primals: Sequence[Any], tangents: Sequence[Any], *, program: Program, types: Types, depth: int
) -> tuple[list[Any], list[Any]]:
    outputs = _PRIMITIVE.bind(*primals, program=program, types=types, depth=depth)
    moving = [n for n, tangent in enumerate(tangents) if counts(tangent)]
    floats = [n for n, type in enumerate(types) if jnp.issubdtype(type.dtype, jnp.floating)]
    changes = [ad.Zero(jax.typeof(output).to_tangent_aval()) for output in outputs]
    if not (moving and floats):
        return outputs, changes
    pushed = _PRIMITIVE.bind(
        *primals,
        *(tangents[n] for n in moving),
        program=program.jvp(moving, floats),
        types=tuple(types[n] for n in floats),
        depth=depth,
    )
    return outputs, replaced(changes, floats, pushed)


def _transpose(
    cotangents: Sequence[Any], *operands: Any, program: Program, types: Types, depth: int
) -> list[Any]:
    """The transpose of tangents is a plain backward pass, so it needs no forward mode of torch."""
    linear = [n for n, operand in enumerate(operands) if ad.is_undefined_primal(operand)]
    if not program.pushes or linear[0] < (count := len(operands) - len(program.pushes[1])):
        raise TypeError(
            f"{program.name} is not known to be linear, so it cannot be transposed; use jax.vjp"
        )
    original, moving, floats = program.pushes
    if not (given := [n for n, cotangent in enumerate(cotangents) if counts(cotangent)]):
        return [None] * len(operands)
    wanted = [operands[n].aval for n in linear]
    pulled = _PRIMITIVE.bind(
        *operands[:count],
        *(cotangents[n] for n in given),
        program=original.vjp([moving[n - count] for n in linear], [floats[n] for n in given]),
        types=tuple(jax.core.ShapedArray(type.shape[depth:], type.dtype) for type in wanted),
        depth=depth,
    )
    gradients = [
        each.sum([axis for axis in range(depth) if type.shape[axis] == 1], keepdims=True)
        for each, type in zip(pulled, wanted, strict=True)
    ]
    return replaced([None] * len(operands), linear, gradients)


def _vmap(
    operands: Sequence[Any], axes: Sequence[int | None], *, depth: int, **params: Any
) -> tuple[list[Any], list[int]]:
    moved = [
        jnp.expand_dims(each, 0) if axis is None else jnp.moveaxis(each, axis, 0)
        for each, axis in zip(operands, axes, strict=True)
    ]
    outputs = _PRIMITIVE.bind(*moved, depth=depth + 1, **params)
    return outputs, [0] * len(outputs)


_PRIMITIVE.def_abstract_eval(_result_types)
_PRIMITIVE.def_impl(_run)
ad.primitive_jvps[_PRIMITIVE] = _jvp
ad.primitive_transposes[_PRIMITIVE] = _transpose
batching.primitive_batchers[_PRIMITIVE] = _vmap
mlir.register_lowering(_PRIMITIVE, mlir.lower_fun(_call_back))
