"""What the functions that wrap a user's function have in common."""

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from types import MethodType
from typing import Any

from loopwise import _hosts as hosts
from loopwise._api.cores import Whole
from loopwise._api.function import Function, is_importable
from loopwise._backends import python
from loopwise._syntax import access, calls
from loopwise._syntax.objects import StandIn
from loopwise._syntax.session import current
from loopwise._trace.builder import ACTIVE


class Wrapper(StandIn):
    """Keeps its function's name and signature, binds as a method, and pickles."""

    __name__: str
    __qualname__: str

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"a function is needed; got {function!r}")
        self.__name__ = self.__qualname__ = type(function).__name__
        functools.update_wrapper(self, function, updated=())
        self._function = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        return self.__qualname__ if is_importable(self) else super().__reduce__()

    def _read(self, name: str) -> Any:
        return access.read_attribute(self, name)


def _apply(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not ACTIVE.get():
        return function(*args, **kwargs)
    current().start_at(function, getattr(function, "__name__", "the function"))
    return calls.call(function, args, kwargs)


# One function for them all, so that a fresh lambda does not recompile.
APPLY = Function(_apply, _cores=Whole(pins_integers=True))


def apply_outside(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call a function from outside compiled code, as `jit` would."""
    return run_like(function, APPLY)(function, *args, **kwargs)


def run_like(function: Any, outermost: Function) -> Function:
    """Give a call that loopwise adds the `backend` and `threads` of the function that it wraps."""
    while isinstance(function, Wrapper):
        function = function._function
    settings = function._settings if isinstance(function, Function) else ()
    kept = frozenset([pair for pair in settings if pair[0] in ("backend", "threads")])
    return outermost._variant(kept, outermost._receiver) if kept else outermost


def reads_differentiable_arrays(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> bool:
    """Whether a call reads torch's or JAX's arrays from outside."""
    if python.IS_RUNNING.get() or not ("torch" in sys.modules or "jax" in sys.modules):
        return False
    try:
        arguments, _, request = APPLY._prepare((function, *args), dict(kwargs), False)
        arrays = APPLY._find(arguments, request)[1]
    except Exception:  # it need not compile, and Python's own call will report any real fault
        return False
    return any(map(hosts.may_be_differentiated, arrays))


def refuse_python_backend() -> None:
    if python.IS_RUNNING.get():
        raise python.no_derivatives()
