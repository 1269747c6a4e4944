"""Calling and making torch's modules."""

import builtins
import dis
from collections.abc import Mapping, Sequence
from types import CellType, FunctionType
from typing import Any

import torch
from torch.nn.modules.lazy import LazyModuleMixin

from loopwise._errors import TraceError
from loopwise._syntax import access, calls, guards, iteration, opaque, tensors
from loopwise._syntax.deferred import is_traced
from loopwise._syntax.objects import reachable
from loopwise._syntax.session import current
from loopwise._syntax.source import nested_codes
from loopwise._trace.builder import untraced
from loopwise.torch._on_traced import leaves, prelude, proxies


def call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
    session = current()
    if isinstance(module, torch.jit.ScriptModule):
        raise TraceError("compiled code cannot call TorchScript", "Use the module itself.")
    if isinstance(module, LazyModuleMixin) and module.has_uninitialized_params():
        raise TraceError(
            f"a {type(module).__name__} has no weights yet", "Call it once outside compiled code."
        )
    if not session.outside.holds(module):
        raise _made_inside(type(module))
    forward = access.read_attribute(module, "forward")
    before, after = proxies.hooks_of(module)
    caller, session.is_torch = session.is_torch, True
    try:
        if not (before or after):
            return calls.call(forward, args, kwargs)
        if tensors.is_leaf(getattr(forward, "__func__", forward)):
            # In one leaf, since a hook such as `weight_norm`'s leaves its result on the module.
            return leaves.run(proxies.Proxy.__call__, [module, *args], kwargs)
        return calls.call(prelude.with_hooks, [module, before, after, args, kwargs], {})
    finally:
        session.is_torch = caller


def in_sequence(modules: Any, input: Any) -> Any:
    for module in iteration.items(modules):
        input = calls.call(module, [input], {})
    return input


def construct(cls: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """One with no state of its own, such as `nn.Softmax(-1)`, which then counts as a constant."""
    outside = current().outside
    given = list(reachable([args, kwargs], outside.holds))
    if is_traced(args, kwargs):
        raise _made_inside(cls)
    with untraced(), torch.device("meta"):  # where making weights draws no random numbers
        module = cls(*args, **kwargs)
    if any(each.is_meta for each in (*module.parameters(), *module.buffers())):
        raise _made_inside(cls)
    for each in given:
        outside.pin(each)
    return outside.constant(module)


def _made_inside(cls: type) -> TraceError:
    return TraceError(
        f"compiled code cannot make this {cls.__name__}",
        "Make it before the call, or use torch.nn.functional.",
    )


def call_without_source(
    function: FunctionType, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """A `forward` that cannot be interpreted is a leaf, which is also given its outer variables."""
    outside, code = current().outside, function.__code__
    instructions = [i for each in nested_codes(code) for i in dis.get_instructions(each)]
    if any(each.opname == "STORE_GLOBAL" for each in instructions):
        return opaque.call_without_source(function, args, kwargs)  # which refuses
    names = {i.argval for i in instructions if i.opname == "LOAD_GLOBAL"} & {*function.__globals__}
    outer = {name: outside.read(function, guards.global_variable, name) for name in names}
    cells = {
        n: outside.read(function, guards.cell_variable, n) for n in range(len(code.co_freevars))
    }

    def forward(outer: Any, cells: Any, defaults: Any, /, *args: Any, **kwargs: Any) -> Any:
        namespace = {"__builtins__": vars(builtins), "__name__": function.__module__, **outer}
        copy = FunctionType(
            code, namespace, None, defaults[0], tuple(map(CellType, cells.values()))
        )
        copy.__kwdefaults__ = defaults[1]
        return copy(*args, **kwargs)

    forward.__qualname__ = f"{function.__qualname__}, which has no source text,"
    forward.__module__ = function.__module__
    return leaves.run(forward, [outer, cells, calls.defaults_of(function), *args], kwargs)
