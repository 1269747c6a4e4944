"""The two places where torch has no hook, so that one of its own names must change for a while."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._higher_order_ops import utils


class Swap:
    """Replaces an attribute for as long as any thread is inside."""

    def __init__(self, holder: Any, name: str, value: Any) -> None:
        self._holder, self._name, self._value = holder, name, value
        self._lock, self._users = threading.Lock(), 0
        self.original: Any = None

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self.original = getattr(self._holder, self._name, None)
                setattr(self._holder, self._name, self._value)
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                setattr(self._holder, self._name, self.original)


def operator_named(name: str) -> Callable[..., Any] | None:
    """loopwise's version of one of torch's higher-order operators."""
    from loopwise.torch import _flow

    return _flow.OPERATORS.get(name)


def _without_dynamo(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any] | None = None
) -> Any:
    """`torch.cond` and `torch.while_loop` go to Dynamo before any mode can see them."""
    modes = torch.utils._python_dispatch._get_current_dispatch_mode_stack()
    is_ours = any(type(mode).__module__.startswith("loopwise.") for mode in modes)
    name = function.__name__.removeprefix("_").removesuffix("_op_wrapper")
    if is_ours and (flow := operator_named(name)):
        return flow(*args, **kwargs or {})
    return CONTROL_FLOW.original(function, args, kwargs)


CONTROL_FLOW = Swap(utils, "_hop_compile_and_call", _without_dynamo)
# As under `torch.export`. Libraries ask, and then leave out shortcuts that test a tensor's values.
COMPILING = Swap(torch.compiler, "_is_compiling_flag", True)
