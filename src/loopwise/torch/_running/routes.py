"""Finds who serves an ATen operator: a user, the table, or torch's own decomposition of it."""

import contextlib
import enum
import functools
import math
import sys
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Any, NamedTuple, NoReturn

import torch
import torch._dynamo  # meta kernels import it, which must not first happen under a mode
from torch._decomp import decomposition_table

from loopwise import _hosts as hosts
from loopwise._contexts import holding
from loopwise._errors import TraceError
from loopwise._hosts.torch import operator
from loopwise._hosts.torch.keys import kernel_of
from loopwise._hosts.torch.tensors import Tensor
from loopwise._trace.builder import untraced
from loopwise.torch._aten import TABLE
from loopwise.torch._aten.table import aten
from loopwise.torch._running import arrays, entries, forms, kernels, schemas, tensors
from loopwise.torch._running.dtypes import UnservedError
from loopwise.torch._running.entries import Setting
from loopwise.torch._running.rewrites import OPERATORS, without_masks
from loopwise.torch._running.schemas import Call, functional_form, leaves, mapped
from loopwise.torch._running.tensors import Form, Held

_IMPLICIT = torch._C.DispatchKey.CompositeImplicitAutograd
_EXPLICIT = torch._C.DispatchKey.CompositeExplicitAutograd

# These never look at a tensor's values, though their schemas do not say so.
_ONLY_METADATA = {
    *(aten._unsafe_view, aten.unsafe_split, aten.unsafe_split_with_sizes, aten.is_same_size),
    *(aten.is_set_to, aten.is_pinned, aten.set_, aten.resize_, aten.resize_as_),
    *(aten._has_same_storage_numel, aten.dense_dim, aten.sparse_dim, aten._efficientzerotensor),
}
_DETACHES = {aten.detach.default, aten.detach_.default}
_REPEATS_ALLOWED = {aten.fill_, aten.zero_, aten.masked_fill_, aten.index_fill_, aten.index_put_}

_MISSING = "by loopwise"
_DECOMPOSING: ContextVar[tuple[Hashable, ...]] = ContextVar("decomposing", default=())


class Route(enum.Enum):
    COMPOSITE = enum.auto()  # torch itself runs it as other operators
    METADATA = enum.auto()
    WRITE = enum.auto()
    COMPUTE = enum.auto()


class Context(NamedTuple):
    setting: Setting
    dispatch: Callable[..., Any]
    watching: contextlib.AbstractContextManager[Any]  # sends torch code back to `dispatch`


@functools.cache
def route_of(op: Any) -> Route:
    if op.has_kernel_for_dispatch_key(_IMPLICIT) and _has_own_kernel(op, _IMPLICIT):
        return Route.COMPOSITE
    if op.namespace == "profiler" or op.overloadpacket in _ONLY_METADATA:
        return Route.METADATA
    if op.namespace == "aten" and (op.is_view or torch.Tag.inplace_view in op.tags):
        return Route.METADATA
    return Route.WRITE if op._schema.is_mutable else Route.COMPUTE


def _has_own_kernel(op: Any, key: Any) -> bool:
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key))


def run(call: Call, context: Context, registered: Callable[..., Any] | None) -> Any:
    try:
        result = NotImplemented
        if registered is not None:
            result = _run_registered(registered, call, context)
        if result is NotImplemented:
            result = _run(call, context)
        if context.setting.may_hold and (call.op in _DETACHES or not torch.is_grad_enabled()):
            mapped(_keep_from_jax, result)
        return result
    except UnservedError as error:
        refusal = NotImplementedError(
            f"{call.op} is not supported {error}; run it outside the environment, or add it with "
            f"env.register(torch.ops.{call.op}, implementation)"
        )
        vars(refusal)["_refused"] = call.op, str(error)
        raise refusal from None


def _keep_from_jax(result: Any) -> None:
    """torch stops derivatives here, and JAX would carry on. That is made an error."""
    content = tensors.content_of(result)
    if content and result.is_floating_point() and hosts.host_of(content.array):
        with sys.modules["jax"].enable_x64(True):
            content.array = _without_derivative()(content.array)


@functools.cache
def _without_derivative() -> Any:
    def refuse(*_: Any) -> NoReturn:
        raise TraceError(
            "JAX cannot differentiate a block that uses detach, no_grad or a custom backward",
            "Use loopwise.torch.call_torch, whose derivatives are torch's own.",
        )

    identity = sys.modules["jax"].custom_jvp(lambda x: x)
    identity.defjvp(refuse)
    return identity


def _run(call: Call, context: Context) -> Any:
    route = route_of(call.op)
    if route is Route.COMPOSITE:
        with context.watching:
            return call.op._op_dk(_IMPLICIT, *call.args, **call.kwargs)
    given = call.tensors()
    if route is Route.METADATA:
        return _change_metadata(call, given, context.setting)
    if not _is_on_cpu(call, given):
        with tensors.unwatched():
            return call.run(call.op)
    if (rewrite := OPERATORS.get(call.op)) is not None:
        with context.watching:
            if (result := call.run(rewrite)) is not NotImplemented:
                return result
    if route is Route.WRITE:
        return _write(call, context)
    if (result := _run_entry(call, context.setting)) is not NotImplemented:
        return result
    if call.op is operator.RUN:
        return _run_kernel(call, context.setting)
    if call.op.namespace == "prims" or decomposition_of(call.op) is None:
        return _decompose(call, context)
    expected = forms.results(call, forms.signature(call, []))
    return _conformed(_decompose(call, context), leaves(expected), given, context.setting)


def _run_entry(call: Call, setting: Setting) -> Any:
    entry = TABLE.get(call.op)
    return entries.run(entry, call, setting) if entry else NotImplemented


def _is_on_cpu(call: Call, given: list[Tensor]) -> bool:
    """False if all results are meta tensors, which have no values to compute."""
    for tensor in given:
        if tensor.layout is not torch.strided or tensor.is_nested:
            raise UnservedError("on sparse or nested tensors")
    device = call.kwargs.get("device")
    if all(tensor.is_cpu for tensor in given) and (device is None or device.type == "cpu"):
        return True
    types = {each.type for each in [device, *(tensor.device for tensor in given)] if each}
    if others := types - {"cpu", "meta"}:
        raise UnservedError(f"on the device {others.pop()}")
    return False


def _change_metadata(call: Call, given: list[Tensor], setting: Setting) -> Any:
    """torch's own kernel does it, since that touches no values."""
    if call.op is aten.lift_fresh.default and setting.may_hold and type(given[0]) is not Held:
        return tensors.new(Form.of(given[0]), tensors.read(given[0]), may_hold=True)
    is_held = [type(tensor) is Held for tensor in given]
    if call.op.overloadpacket is aten.set_ and is_held == [False, True]:
        call = call._replace(args=[given[0], tensors.ordinary(given[1]), *call.args[2:]])
    elif call.op.overloadpacket in (aten.resize_, aten.resize_as_):
        size = call.args[1]
        tensors.make_room(given[0], size.numel() if torch.is_tensor(size) else math.prod(size))
    with tensors.unwatched():
        result = call.run(call.op)
    if not (given and is_held[0]) or result is given[0]:
        return result
    return mapped(lambda x: tensors.as_held(x) if isinstance(x, torch.Tensor) else x, result)


def _run_registered(function: Callable[..., Any], call: Call, context: Context) -> Any:
    result = arrays.call_registered(function, call, context.setting, context.watching)
    if result is NotImplemented or not call.op._schema.is_mutable:
        return result
    return _written(call, result, context)


def _write(call: Call, context: Context) -> Any:
    """In-place and `out=` forms compute new tensors, and then write those."""
    if (result := _run_entry(call, context.setting)) is not NotImplemented:
        return _written(call, result, context)
    functional = functional_form(call.op)
    if functional is None or _is_foreach(call.op):
        return _decompose(call, context)
    _, args, kwargs = schemas.as_functional(call)
    try:
        result = context.dispatch(functional, *args, **kwargs)
    except NotImplementedError:
        if call.op not in decomposition_table or schemas.has_out(call.op):
            raise
        return _decompose(call, context)
    return _written(call, result, context)


def _written(call: Call, result: Any, context: Context) -> Any:
    """Given what the functional form returns: first the results that are no arguments."""
    targets = [(argument, value) for argument, value in call.bound() if argument.is_written]
    count, fresh = schemas.result_counts(call.op)
    values = list(result) if fresh + len(targets) > 1 else [result]
    # What is returned comes first, even where it is a later argument.
    targets.sort(key=lambda pair: not pair[0].is_out)
    for (argument, target), value in zip(targets, values[fresh:], strict=True):
        for tensor, new in zip(leaves(target), leaves(value), strict=True):
            if tensor is not None:
                _assign(call.op, tensor, new, argument.is_out, context)
    returned = [*values[:fresh], *(target for _, target in targets)][:count]
    return tuple(returned) if len(returned) > 1 else returned[0] if returned else None


def _assign(op: Any, target: Tensor, value: Tensor, is_out: bool, context: Context) -> None:
    if context.setting.is_capturing and tensors.content_of(target) is None:
        raise TraceError(
            "this writes to a tensor from outside the compiled function, which is read-only",
            "Write to a .clone() of it. If it is a module's buffer, call .eval() on the module.",
        )
    if target.shape != value.shape:
        if not is_out:
            raise RuntimeError(
                f"output with shape {list(target.shape)} doesn't match the broadcast shape "
                f"{list(value.shape)}"
            )
        tensors.make_room(target, value.numel())
        with tensors.unwatched():
            torch._prims_common.wrappers._maybe_resize_out(target, value.shape)
    if target.dtype is not value.dtype:
        if not torch.can_cast(value.dtype, target.dtype):
            raise RuntimeError(
                f"result type {value.dtype} can't be cast to the desired output type {target.dtype}"
            )
        value = context.dispatch(aten._to_copy.default, value, dtype=target.dtype)
    repeats = any(n > 1 and not step for n, step in zip(target.shape, target.stride(), strict=True))
    if repeats and target.numel() and op.overloadpacket not in _REPEATS_ALLOWED:
        raise RuntimeError(
            f"{op} cannot write to a tensor in which more than one element lies at one place in "
            "memory; write to a .clone() of it"
        )
    tensors.write(target, tensors.read(value))


def _is_foreach(op: Any) -> bool:
    return bool(op.__name__.startswith("_foreach_"))


def decomposition_of(op: Any) -> Callable[..., Any] | None:
    """Of the explicit composites in C++, only these are known just to call other operators."""
    is_packing = op is aten._pack_padded_sequence.default
    if (is_packing or _is_foreach(op)) and _has_own_kernel(op, _EXPLICIT):
        return functools.partial(op._op_dk, _EXPLICIT)
    if torch.Tag.view_copy in op.tags:
        packet = getattr(aten, op.overloadpacket.__name__.removesuffix("_copy"))
        return lambda *args, **kwargs: mapped(torch.clone, packet(*args, **kwargs))
    found: Callable[..., Any] | None = decomposition_table.get(op)
    return getattr(op, "impl_aten", None) if op.namespace == "prims" else found


def _decompose(call: Call, context: Context) -> Any:
    if call.op is aten.index_put.default:
        with context.watching:
            if positions := without_masks(*call.args[:2]):
                return call.op(call.args[0], positions, *call.args[2:])
    function, key = decomposition_of(call.op), forms.signature(call, [])
    result = NotImplemented
    if function is not None and key not in _DECOMPOSING.get():  # some lead back to themselves
        with holding(_DECOMPOSING, (*_DECOMPOSING.get(), key)), context.watching:
            try:
                result = call.run(function)
            except NotImplementedError as error:
                part, reason = vars(error).get("_refused", (None, ""))
                if part is None:
                    raise
                if reason == _MISSING and part.namespace == "aten" and part is not call.op:
                    reason = f"since it needs {part}"
                raise UnservedError(reason) from None
    if result is NotImplemented:
        raise UnservedError("with these arguments" if call.op in TABLE else _MISSING)
    return result


def _conformed(result: Any, expected: list[Any], given: list[Tensor], setting: Setting) -> Any:
    """A decomposition may return an argument, a view of one, or strides other than torch's."""
    wanted = iter(expected if len(expected) == len(leaves(result)) else [])
    seen = {id(tensor.untyped_storage()) for tensor in given}

    def conform(tensor: Any) -> Any:
        form = next(wanted, None)
        if not isinstance(tensor, torch.Tensor):
            return tensor
        own = Form(tensor.dtype, tuple(tensor.shape), tensor.stride())
        if not isinstance(form, Form) or (form.dtype, form.shape) != (own.dtype, own.shape):
            form = Form.of(tensor)
        if form != own or id(tensor.untyped_storage()) in seen:
            tensor = tensors.new(form, tensors.read(tensor), may_hold=setting.may_hold)
        seen.add(id(tensor.untyped_storage()))
        return tensor

    return mapped(conform, result)


def _run_kernel(call: Call, setting: Setting) -> list[Tensor]:
    """A compiled function that torch code calls, with the backend that it has chosen."""
    given, kernel = call.args[0], kernel_of(call.args[1])
    if not any(type(tensor) is Held for tensor in given):
        with tensors.unwatched():
            return list(call.run(call.op))
    inputs = [arrays.unwrap(tensor, setting) for tensor in given]
    if any(map(kernels.is_traced, inputs)):
        raise UnservedError("on traced tensors")
    with untraced():
        return [arrays.wrap(output, setting) for output in kernels.run(kernel, inputs)]
