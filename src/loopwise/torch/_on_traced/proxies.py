"""How a leaf sees an object from outside, such as a module: one guarded read at a time."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch.nn.modules import module as every_module

from loopwise._errors import TraceError
from loopwise._syntax import access, calls, iteration, operators, tensors
from loopwise._syntax.heap import side_effect
from loopwise._syntax.session import current
from loopwise.torch._on_traced import prelude

if TYPE_CHECKING:
    from loopwise.torch._on_traced.leaves import Leaf

_STATE = ("_parameters", "_buffers")


class Proxy:
    __slots__ = ("__is_running", "__leaf", "__made", "__target", "__weakref__")

    def __init__(self, leaf: "Leaf", target: Any) -> None:
        for name, value in {"leaf": leaf, "target": target, "made": {}, "is_running": []}.items():
            object.__setattr__(self, f"_Proxy__{name}", value)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self.__target)

    def __through(self, function: Any, *args: Any) -> Any:
        leaf = self.__leaf
        with leaf.paused():
            value = function(self.__target, *args)
        return leaf.take(value)

    def __getattr__(self, name: str) -> Any:
        if name in self.__made:
            return self.__made[name]
        if name == "_apply":
            raise side_effect(f"this converts a {self.__class__.__name__}")
        return self.__through(access.read_attribute, name)

    def __setattr__(self, name: str, value: Any) -> None:
        """torch's own code keeps what it has derived from the weights, for the rest of a call."""
        target = self.__target
        is_state = name == "training" or any(name in vars(target).get(n, ()) for n in _STATE)
        is_own = tensors.is_leaf(getattr(type(target), "forward", None))
        if is_state or not (is_own and (self.__is_running or name.startswith("_flat_weight"))):
            raise side_effect(f"this assigns to .{name} of a {type(target).__name__}")
        self.__made[name] = value

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if type(self.__target).__call__ is not torch.nn.Module.__call__:
            return self.__getattr__("__call__")(*args, **kwargs)
        self.__is_running.append(True)
        try:
            before, after = self.__through(hooks_of)
            return prelude.with_hooks(self, before, after, args, kwargs)
        finally:
            self.__is_running.pop()

    def __iter__(self) -> Iterator[Any]:
        yield from self.__through(lambda target: list(iteration.items(target)))

    def __getitem__(self, key: Any) -> Any:
        return self.__through(access.load_item, key)

    def __len__(self) -> Any:
        return self.__through(lambda target: calls.call(len, [target], {}))

    def __bool__(self) -> Any:
        return self.__through(operators.truth)


def hooks_of(module: Any) -> Any:
    """Those that run before `forward` and after it, each with whether it takes the keywords."""
    outside = current().outside
    if outside.read(module, _has_backward_hooks):
        raise TraceError(
            f"a {type(module).__name__} has a backward hook, which would never run",
            "Remove it, or register a hook on a parameter or on the call's result.",
        )
    hooks = outside.read(module, _forward_hooks)
    return ((), ()) if hooks is None else outside.settle(hooks)


def _has_backward_hooks(module: Any, key: None) -> bool:
    return bool(
        module._backward_hooks
        or module._backward_pre_hooks
        or every_module._global_backward_hooks
        or every_module._global_backward_pre_hooks
    )


def _forward_hooks(module: Any, key: None) -> Any:
    before = every_module._global_forward_pre_hooks | module._forward_pre_hooks
    after = every_module._global_forward_hooks | module._forward_hooks
    if not (before or after):
        return None
    with_keywords = {
        *module._forward_pre_hooks_with_kwargs,
        *module._forward_hooks_with_kwargs,
        *every_module._global_forward_hooks_with_kwargs,
    }
    return [[(hook, n in with_keywords) for n, hook in each.items()] for each in (before, after)]
