"""The backend's arrays as users meet them: `wrap`, `unwrap`, and the functions they register."""

import contextlib
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from loopwise import _hosts as hosts
from loopwise._hosts.torch.tensors import NUMPY_DTYPES, TORCH_DTYPES, Tensor
from loopwise._ir.graph import Value
from loopwise._trace.builder import ACTIVE, untraced
from loopwise._trace.values import from_graph, kind_of_any, shape_of
from loopwise.torch._running import forms, kernels, tensors
from loopwise.torch._running.dtypes import UnservedError, computed, converted, rounded
from loopwise.torch._running.entries import Setting
from loopwise.torch._running.schemas import PLACEMENT, Call, leaves, mapped
from loopwise.torch._running.tensors import Form


def is_array(value: object) -> bool:
    if isinstance(value, np.ndarray | np.generic) or kernels.is_traced(value):
        return True
    host = hosts.host_of(value)
    return host is not None and host.name == "JAX"


def wrap(array: Any, setting: Setting, form: Form | None = None) -> Tensor:
    """A tensor that no later write to the array can change, nor the other way round."""
    if kernels.is_traced(array):
        own, shape = kind_of_any(array).dtype, shape_of(array)
    else:
        own, shape = array.dtype, tuple(array.shape)
    if form is None:
        dtype = (
            torch.bfloat16 if own.name == "bfloat16" else TORCH_DTYPES.get(own.newbyteorder("="))
        )
        if dtype is None:
            raise TypeError(f"an array of dtype {own} cannot be wrapped; it must be real")
        form = Form.contiguous(dtype, shape)
    if isinstance(array, np.ndarray | np.generic) or (
        tensors.is_concrete(array) and not setting.is_on_device
    ):
        array = rounded(array, form.dtype)
    elif kernels.is_traced(array):
        array = from_graph(converted(kernels.as_value(array), form.dtype))
    elif own.name == "bfloat16" and form.dtype is torch.bfloat16:
        array = array.astype(np.float32)
    elif own != computed(form.dtype) or TORCH_DTYPES[own] is not form.dtype or array.weak_type:
        array = kernels.apply(_converted, [array], form.dtype)
    return tensors.new(form, array, may_hold=setting.may_hold)


def _converted(dtype: Any, value: Value) -> Value:
    return converted(value, dtype)


def unwrap(tensor: Tensor, setting: Setting) -> Any:
    array = tensors.read(tensor)
    if kernels.is_traced(array):
        return from_graph(kernels.as_value(array))
    if setting.is_capturing or setting.options.backend != "jax":
        return np.array(array, NUMPY_DTYPES.get(tensor.dtype, np.float32))
    jax = importlib.import_module("jax")
    with jax.enable_x64(True):
        own = np.array(array) if isinstance(array, np.ndarray) else array
        return jax.numpy.asarray(own, str(tensor.dtype).removeprefix("torch."))


def call_registered(
    function: Callable[..., Any], call: Call, setting: Setting, watching: Any
) -> Any:
    """Its results take torch's dtypes and strides, where a meta kernel can tell them."""
    try:
        expected = forms.results(call, forms.signature(call, []))
    except UnservedError:
        expected = NotImplemented

    def argument(value: Any) -> Any:
        if isinstance(value, torch.dtype):
            return NUMPY_DTYPES.get(value) or computed(value)
        return unwrap(value, setting) if isinstance(value, torch.Tensor) else value

    kwargs = {name: value for name, value in call.kwargs.items() if name not in PLACEMENT}
    with contextlib.ExitStack() as stack:
        if setting.options.backend == "jax" and not setting.is_capturing:
            stack.enter_context(importlib.import_module("jax").enable_x64(True))
        if ACTIVE.get() and not setting.is_capturing:
            stack.enter_context(untraced())
        given = call._replace(kwargs=kwargs).map(argument)
        with watching:
            found = given.run(function)
    if found is NotImplemented or expected is NotImplemented:
        return mapped(lambda x: wrap(x, setting) if is_array(x) else x, found)
    if len(leaves(found)) != len(leaves(expected)):
        raise TypeError(
            f"{call.op} has {len(leaves(expected))} results, but the function that is registered "
            f"for it gave {len(leaves(found))}"
        )
    pending = iter(leaves(found))
    return mapped(lambda form: _as_result(call.op, form, next(pending), setting), expected)


def _as_result(op: Any, form: Any, found: Any, setting: Setting) -> Any:
    if not isinstance(form, Form) or found is None:
        return found
    if isinstance(found, torch.Tensor):
        found = tensors.read(found)
    elif isinstance(found, int | float):
        found = np.array(found)
    elif not is_array(found):
        raise TypeError(f"the function that is registered for {op} gave {found!r}, not an array")
    if (shape := tuple(found.shape)) != form.shape:
        raise ValueError(
            f"the function that is registered for {op} gave the shape {shape}, not {form.shape}"
        )
    return wrap(found, setting, form)
