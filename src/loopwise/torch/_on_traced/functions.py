"""What each of torch's callables, and each attribute of a tensor, means in compiled code."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from loopwise._api import flow
from loopwise._api.rules.stop import stop_gradient
from loopwise._environment import describe
from loopwise._errors import TraceError
from loopwise._hosts.torch.spellings import default_dtype, numpy_dtype
from loopwise._hosts.torch.tensors import CPU, TORCH_DTYPES
from loopwise._syntax import calls, opaque, tensors
from loopwise._syntax.deferred import is_traced
from loopwise._syntax.heap import side_effect
from loopwise._syntax.objects import reachable
from loopwise._syntax.session import current
from loopwise._trace import layout, manipulation
from loopwise._trace.elementwise import astype
from loopwise._trace.scalars import strong
from loopwise._trace.storage import TracedArray
from loopwise._trace.values import is_array, is_numeric, kind_of_any, operand
from loopwise.torch._on_traced import leaves, modules

__all__ = ["attribute", "call", "call_method", "numpy_dtype", "operands"]

_USE_OURS = "Use lw.grad, lw.jacobian, lw.vmap and lw.custom_jvp, or .detach() to stop a gradient."
_UNCOMPILED = "Use the function or the module that it was made from."
# These would run once, or on tensors that no guard watches and no gradient reaches.
_REFUSED = {
    **dict.fromkeys(("torch.autograd", "torch._functorch", "torch.func"), _USE_OURS),
    **dict.fromkeys(("torch._dynamo", "torch.jit._script", "torch.jit._trace"), _UNCOMPILED),
    **dict.fromkeys(
        ("torch.optim", "torch.random", "torch.serialization", "torch.amp"),
        "Do it before or after the call.",
    ),
}
_OF_AUTOGRAD = ("backward", "grad", "grad_fn", "register_hook", "requires_grad_", "retain_grad")
_ATTRIBUTES: dict[str, Any] = {
    **{"device": CPU, "layout": torch.strided, "is_cpu": True, "requires_grad": False},
    **{
        f"is_{name}": False
        for name in ("cuda", "meta", "mps", "xpu", "nested", "sparse", "quantized")
    },
}


def call(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    session, name = current(), getattr(function, "__name__", "")
    session.outside.pin(function)
    homes = tensors.home_of(function), getattr(function, "__module__", "")  # a wrapper has two
    for package, remedy in _REFUSED.items():
        if any(f"{home}.".startswith(f"{package}.") for home in homes):
            raise TraceError(f"compiled code cannot call {describe(function)}", remedy)
    if name in _OF_AUTOGRAD:
        raise _autograd_refusal(name)
    if name.startswith("set_") and not (args and is_array(args[0])):
        raise side_effect(f"this calls {describe(function)}")
    if session.constant_tensors.are_allowed and _is_on_constants(function, args, kwargs):
        default_dtype()  # which the trace may now depend on
        session.constant_tensors.note_made()
        return opaque.call(function, args, kwargs)
    if function is torch.Generator or kwargs.get("generator") is not None:
        raise TraceError(
            "compiled code cannot draw from a torch.Generator",
            "Leave it out, or give loopwise.random a key.",
        )
    if name.startswith(("is_", "get_")) and not args and not kwargs:  # one of torch's settings
        return session.outside.read(function, _result_of)
    tensors.note_use_of_torch()
    if isinstance(function, type) and issubclass(function, torch.nn.Module):
        return modules.construct(function, args, kwargs)
    if special := _SPECIAL.get(function):
        return special(*args, **kwargs)
    return leaves.run(function, args, kwargs)


def _is_on_constants(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether torch can run a call by itself. Modules and settings need guards."""
    session = current()
    given = list(reachable([args, kwargs], session.outside.holds))
    is_module = isinstance(function, type) and issubclass(function, torch.nn.Module)
    is_setting = getattr(function, "__name__", "").startswith(("is_", "get_")) and not args
    is_opaque = any(
        callable(each) or isinstance(each, leaves.Number | torch.nn.Module) for each in given
    )
    if not (session.is_torch or is_module or is_setting or is_opaque or is_traced(args, kwargs)):
        return True
    if not all(map(session.outside.holds, session.constant_tensors.among(given))):
        raise session.constant_tensors.give_up()
    return False


def call_method(receiver: Any, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if not is_array(receiver):
        receiver = leaves.Number(receiver)
    return call(getattr(torch.Tensor, name), [receiver, *args], kwargs)


def attribute(holder: Any, name: str) -> Any:
    if name in _ATTRIBUTES:
        return _ATTRIBUTES[name]
    if name in _OF_AUTOGRAD:
        raise _autograd_refusal(name)
    if name == "dtype":
        return TORCH_DTYPES[kind_of_any(holder).dtype]
    if name == "data":
        return _detach(holder)
    return leaves.run(getattr, [holder, name], {})


def operands(name: str, a: Any, b: Any) -> tuple[Any, Any]:
    """An operator's, in torch's dialect, where integers never widen a float."""
    if not (is_numeric(a) and is_numeric(b) and (tensors.is_tensor(a) or tensors.is_tensor(b))):
        return a, b
    kinds = [kind_of_any(a), kind_of_any(b)]
    floats = [kind for kind in kinds if kind.is_float]
    if len(floats) == 2 or not (floats or name == "truediv"):
        return a, b
    dtype = floats[0].dtype if floats and not floats[0].weak else default_dtype()
    a, b = (
        x if kind.is_float or kind.weak else astype(operand(x), dtype)
        for x, kind in zip((a, b), kinds, strict=True)
    )
    return a, b


def _result_of(function: Any, key: None) -> Any:
    return function()


def _autograd_refusal(name: str) -> TraceError:
    return TraceError(f"a traced value has no .{name}", _USE_OURS)


def _plain(x: Any) -> Any:
    return strong(x.value) if isinstance(x, leaves.Number) else x


def _detach(input: Any) -> Any:
    x = operand(_plain(input))
    stopped = stop_gradient(x)
    if isinstance(x, TracedArray) and stopped is not x:
        layout.entangle(stopped, x)
    return stopped


def _item(x: Any) -> Any:
    return _detach(x).item()


def _tolist(x: Any) -> Any:
    return current().heap.adopt(_detach(x).tolist())


def _numpy(x: Any, *, force: bool = False) -> Any:
    return _plain(x)


def _is_tensor(obj: Any) -> bool:
    return current().is_torch and tensors.is_tensor(obj)


def _contiguous(x: Any, memory_format: Any = None) -> Any:
    """A leaf's arguments are all contiguous, so it could not tell."""
    return manipulation.copied(x) if is_array(x) and not layout.is_contiguous(x) else _plain(x)


def _filling(factory: Callable[..., Any], position: int) -> Callable[..., Any]:
    """These take only Python's numbers as the value, where `fill_` takes a tensor."""

    def fill(value: Any, *args: Any, **kwargs: Any) -> Any:
        if factory is torch.full and kwargs.get("dtype") is None:
            kwargs["dtype"] = value.dtype
        return factory(*args, fill_value=0, **kwargs).fill_(value)

    def full(*args: Any, **kwargs: Any) -> Any:
        value = args[position] if len(args) > position else kwargs.get("fill_value")
        if not is_traced(value):
            return leaves.run(factory, args, kwargs)
        kwargs.pop("fill_value", None)
        return leaves.run(fill, [value, *args[:position]], kwargs)

    return full


def _cond(pred: Any, true_fn: Any, false_fn: Any, operands: Sequence[Any] = ()) -> Any:
    return flow.cond(_single(pred), true_fn, false_fn, *operands)


def _while_loop(cond_fn: Any, body_fn: Any, carried_inputs: Sequence[Any]) -> Any:
    def trip(state: Any) -> Any:
        following = calls.call(body_fn, state, {})
        return tuple(following) if isinstance(following, tuple | list) else (following,)

    return flow.while_loop(
        lambda state: _single(calls.call(cond_fn, state, {})), trip, tuple(carried_inputs)
    )


def _single(condition: Any) -> Any:
    """torch takes any tensor with one entry."""
    return condition.any() if is_array(condition) and condition.size == 1 else condition


_SPECIAL: dict[Any, Callable[..., Any]] = {
    torch.nn.Module.__call__: modules.call,
    torch.nn.Sequential.forward: modules.in_sequence,
    torch.cond: _cond,
    torch.while_loop: _while_loop,
    torch.is_tensor: _is_tensor,
    torch.detach: _detach,
    torch.Tensor.detach: _detach,
    torch.Tensor.item: _item,
    torch.Tensor.tolist: _tolist,
    torch.Tensor.contiguous: _contiguous,
    torch.Tensor.numpy: _numpy,
    torch.full: _filling(torch.full, 1),
    torch.Tensor.new_full: _filling(torch.Tensor.new_full, 2),
}
