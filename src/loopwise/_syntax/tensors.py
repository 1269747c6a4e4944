"""Tells which calls and methods are torch's, without importing it.

Code is read in one of two dialects. A module that is called, and whatever it calls, takes its
values for tensors. Everything else takes them for NumPy's, and asks torch only for the rest.
"""

import functools
import importlib
import inspect
import math
import sys
from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from loopwise._errors import TraceError
from loopwise._ir.graph import Constant, Value, Var
from loopwise._syntax.objects import StandIn
from loopwise._syntax.session import LoopSite, Remedy, current
from loopwise._trace.builder import untraced
from loopwise._trace.scalars import Traced, is_scalar
from loopwise._trace.storage import TracedArray
from loopwise._trace.values import is_numeric

DISTRIBUTIONS = "torch.distributions"
# These hold control flow and the user's own functions, and so are interpreted.
_INTERPRETED = (DISTRIBUTIONS, "torch.utils")
_TORCH_KEYWORDS = {
    *("dim", "dims", "dim0", "dim1", "dim2", "start_dim", "end_dim", "keepdim"),
    *("unbiased", "descending"),
}
_NUMPY_KEYWORDS = {"axis", "ddof", "correction", "kind", "keepdims"}
_SAME_IN_BOTH = ("shape", "ndim", "real", "imag", "T", "mT", "itemsize", "nbytes")


def bridge() -> Any:
    """What runs torch's code, which lies above this layer."""
    with untraced():
        return importlib.import_module("loopwise.torch._on_traced")


def home_of(function: Any) -> str:
    """The module of torch's that defines a function or a class; empty if it is not torch's."""
    if isinstance(function, FunctionType):
        name = function.__globals__.get("__name__")
    else:
        name = getattr(getattr(function, "__objclass__", function), "__module__", None)
    return name if isinstance(name, str) and name.partition(".")[0] == "torch" else ""


def is_leaf(function: Any) -> bool:
    """Whether a callable is torch's own, and is run as it is."""
    if "torch" not in sys.modules or is_module(function):
        return False
    home = home_of(function if callable(function) and _has_name(function) else type(function))
    return bool(home) and not home.startswith(_INTERPRETED)


def _has_name(function: Any) -> bool:
    return isinstance(function, type) or inspect.isroutine(function)


def is_module(value: Any) -> bool:
    module = sys.modules.get("torch.nn.modules.module")
    return module is not None and isinstance(value, module.Module)


def is_written_for_tensors(function: FunctionType, args: Sequence[Any]) -> bool:
    """Whether it is torch's code, or a `forward` that a module's call led to or that uses torch."""
    if _is_plain_forward(function, args):
        return current().is_torch or _change_of_dialect(function) in current().pinned
    return home_of(function).startswith(DISTRIBUTIONS)


def _is_plain_forward(function: FunctionType, args: Sequence[Any]) -> bool:
    """Whether it is a module's, and is not compiled in its own right."""
    if function.__name__ == "forward" and args and is_module(args[0]):
        return any(vars(base).get("forward") is function for base in type(args[0]).__mro__)
    return False


def _change_of_dialect(function: FunctionType) -> Remedy:
    return Remedy("use torch's dialect", LoopSite((function,), None))


def note_use_of_torch() -> None:
    """A `forward` that is called by name may be written for NumPy's arrays, until it does this."""
    session = current()
    for frame, _ in filter(None, (*session.callers, session.position)):
        first = [frame.variables.get(name) for name, _ in frame.scope.parameters[:1]]
        if not frame.is_torch and _is_plain_forward(frame.function, first):
            raise TraceError("this forward uses torch", _blame=[_change_of_dialect(frame.function)])


def is_tensor(value: Any) -> bool:
    """Whether torch's dialect takes a value for a tensor."""
    if isinstance(value, Traced):
        return not value.kind.weak
    return isinstance(value, TracedArray) or (isinstance(value, np.generic) and is_scalar(value))


class Method(StandIn):
    """A method that tensors have. Its arguments may tell whose meaning is wanted."""

    def __init__(self, receiver: Any, name: str, is_torch: bool) -> None:
        self.receiver, self.__name__, self._is_torch = receiver, name, is_torch

    def is_torchs(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        x, name = self.receiver, self.__name__
        if self._is_torch or not hasattr(np.ndarray, name) or kwargs.keys() & _TORCH_KEYWORDS:
            return True
        is_size = bool(args) and (is_scalar(args[0]) or isinstance(args[0], tuple | list))
        is_swap = name == "transpose" and len(args) == 2
        if name == "size" or (name in ("view", "flatten") and is_size) or (is_swap and x.ndim > 2):
            return True
        differs = (
            name in ("std", "var", "sort", "repeat", "nonzero")
            or (name in ("max", "min") and bool(args))
            or (is_swap and args[0] in (0, -2))
        )
        if differs and not kwargs.keys() & _NUMPY_KEYWORDS and _comes_from_torch(x):
            raise TraceError(
                f"NumPy and torch give this .{name}() different meanings, and torch has had a "
                "part in computing the value",
                f"Write np.{name}(x, ...) or torch.Tensor.{name}(x, ...) to say which.",
            )
        return False

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return bridge().call_method(self.receiver, self.__name__, args, kwargs)


def attribute(holder: Any, name: str, *, is_torch: bool, is_called: bool) -> Any:
    """What a tensor has by this name; `None` where that is not what the code means."""
    torch = sys.modules.get("torch")
    if torch is None or name.startswith("_") or name in _SAME_IN_BOTH or not is_numeric(holder):
        return None
    if not hasattr(torch.Tensor, name):
        return None
    is_torch = (is_torch or name == "data") and is_tensor(holder)
    is_numpys = hasattr(np.ndarray, name) and not is_torch
    if not callable(getattr(torch.Tensor, name)):
        return None if is_numpys else bridge().attribute(holder, name)
    if is_numpys and not (is_called and hasattr(holder, "dtype")):
        return None
    return Method(holder, name, is_torch)


def with_numpy_dtypes(function: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """`x.dtype` is torch's in its dialect, and may be handed to NumPy's functions and ours."""
    home = str(getattr(function, "__module__", None) or type(function).__module__)
    if home.partition(".")[0] not in ("numpy", "loopwise") or isinstance(function, Method):
        return args, kwargs
    convert = functools.partial(_numpy_dtype, sys.modules["torch"].dtype)
    return list(map(convert, args)), {name: convert(each) for name, each in kwargs.items()}


def as_seen_by(function: Any, args: Any) -> Any:
    """In torch's dialect, no derivative passes through `float`, `math` or `torch.tensor`."""
    is_math = getattr(function, "__module__", None) == "math" and function is not math.prod
    if is_math or function is float or function is sys.modules["torch"].tensor:
        return [_detached(each) for each in args]
    return args


def _detached(value: Any) -> Any:
    if type(value) in (list, tuple) and not current().outside.holds(value):
        return current().heap.adopt(type(value)(map(_detached, value)))
    is_traced_tensor = isinstance(value, Traced | TracedArray) and is_tensor(value)
    return bridge().attribute(value, "data") if is_traced_tensor else value


def _numpy_dtype(torch_dtype: type, value: Any) -> Any:
    return bridge().numpy_dtype(value) if isinstance(value, torch_dtype) else value


def _comes_from_torch(x: Any) -> bool:
    session = current()
    if not session.from_torch or not isinstance(x, TracedArray):
        return False
    pending: list[Value] = [x.storage.held().value]
    if isinstance(pending[0], Constant):  # whose history has been folded away
        return True
    has_constants = any(isinstance(each, Constant) for each in session.from_torch)
    seen: set[Value] = set()
    while pending:
        if (value := pending.pop()) in session.from_torch:
            return True
        if has_constants and isinstance(value, Constant) and value.type.shape:
            return True
        if isinstance(value, Var) and value not in seen:
            seen.add(value)
            pending += session.dependencies.get(value, ())
            if node := session.producers.get(value):
                pending += [*node.inputs, *(v for each in node.regions for v in each.results)]
    return False
