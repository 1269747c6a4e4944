"""`Environment`, whose two modes hand each of torch's calls to `dispatch`."""

import functools
import importlib
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Self

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from loopwise import _environment as general
from loopwise import _hosts as hosts
from loopwise._contexts import holding
from loopwise._hosts.torch.tensors import Tensor
from loopwise._options import Options
from loopwise._trace.builder import ACTIVE
from loopwise.torch._running import arrays, entries, kernels, routes, tensors
from loopwise.torch._running import positions as _positions  # noqa: F401  (it adds rewrites)
from loopwise.torch._running.dtypes import UnservedError
from loopwise.torch._running.entries import Setting
from loopwise.torch._running.rewrites import FUNCTIONS
from loopwise.torch._running.schemas import Call, has_out, leaves, mapped
from loopwise.torch._swaps import CONTROL_FLOW, operator_named

_BACKENDS = ("numpy", "jax", "native")
_OPERATORS = torch._ops.OpOverload, torch._ops.OpOverloadPacket

# What users have registered and is now running, so that it can call the original.
_OVERRIDDEN: ContextVar[tuple[Any, ...]] = ContextVar("overridden", default=())


class Environment(general.Environment):
    """Run the torch code inside a `with` block on one of loopwise's backends.

    Each operator goes to `dispatch`, which looks among those that are registered, then in
    loopwise's own table, and then in torch's decompositions. Random numbers are made from keys
    that torch's generator gives, so `torch.manual_seed` is the way to seed them.

    Parameters
    ----------
    backend
        "numpy", "jax" or "native". By default the enclosing environment's, or else "numpy".
    **settings
        As for `loopwise.Environment`, but for `seed`.

    Examples
    --------
    >>> import torch
    >>> import loopwise.torch
    >>> with loopwise.torch.Environment(backend="numpy") as env:
    ...     y = torch.arange(3.0) + 1
    >>> env.unwrap(y)
    array([1., 2., 3.], dtype=float32)
    """

    __module__ = "loopwise.torch"

    _is_capturing = False

    def __init__(self, **settings: Any) -> None:
        if "seed" in settings:
            raise TypeError(
                "loopwise.torch.Environment takes no seed, since torch's generator is its only "
                "random state; call torch.manual_seed"
            )
        super().__init__(**settings)
        _checked(self._options.get("backend"))
        self._operators, self._functions = _OperatorMode(self), _FunctionMode(self)
        self._seeds = 0, iter(entries.draw, None)  # for `loopwise.random`
        self._known: tuple[Any, Any] = None, None

    def __enter__(self) -> Self:
        self._setting()  # which may refuse an inherited backend
        super().__enter__()
        CONTROL_FLOW.__enter__()
        self._functions.__enter__()
        self._operators.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._operators.__exit__(None, None, None)
        self._functions.__exit__(None, None, None)
        CONTROL_FLOW.__exit__()
        super().__exit__(*exception)

    def manual_seed(self, seed: int) -> None:
        """Seed torch's generator, from which `loopwise.random` draws here too."""
        torch.manual_seed(seed)

    def register(self, op: Callable[..., Any], implementation: Callable[..., Any]) -> None:
        """Add or override an operation, in this environment and those nested in it.

        For one of `torch.ops`, with or without its overload, `implementation` takes and returns
        the backend's arrays. It then serves the in-place and `out=` forms too, and derivatives
        are still torch's. For any other function of torch's it takes and returns tensors.
        It may call the original, or return `NotImplemented` to leave a call to that.
        """
        super().register(op, implementation)

    def dispatch(self, op: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Run an operation. An operator that is given the backend's arrays returns such."""
        if not isinstance(op, _OPERATORS):
            return self._dispatch_function(op, args, kwargs)
        with torch._C.DisableTorchFunction():
            call = Call(op, args, kwargs)
            if args and not torch.is_tensor(args[0]) and any(map(arrays.is_array, leaves(args))):
                call = call.map(lambda x: self.wrap(x) if arrays.is_array(x) else x)
                result = call.run(functools.partial(self.dispatch, op))
                return mapped(lambda x: self.unwrap(x) if torch.is_tensor(x) else x, result)
            if isinstance(op, torch._ops.OpOverloadPacket):
                with self._operators:  # torch picks the overload
                    return call.run(op)
            self._log("dispatch %s", op)
            context = routes.Context(self._setting(call), self.dispatch, self._operators)
            packet = None if has_out(op) else op.overloadpacket
            return routes.run(call, context, self._override(op, packet))

    def wrap(self, array: Any) -> Tensor:
        """Return a tensor with the values of one of NumPy's or JAX's arrays.

        Writing to the tensor leaves the array as it is.
        """
        if not arrays.is_array(array):
            raise TypeError(f"wrap takes an array from NumPy or JAX; got {type(array).__name__}")
        with torch._C.DisableTorchFunction():
            return arrays.wrap(array, self._setting())

    def unwrap(self, tensor: Tensor) -> Any:
        """Return a tensor's present values as the backend's array: JAX's, or else NumPy's."""
        if not isinstance(tensor, torch.Tensor):
            raise TypeError(f"unwrap takes a tensor; got {type(tensor).__name__}")
        with torch._C.DisableTorchFunction():
            if tensor.layout is not torch.strided or tensor.is_nested or not tensor.is_cpu:
                raise TypeError("unwrap takes a dense tensor on the CPU")
            try:
                return arrays.unwrap(tensor, self._setting())
            except UnservedError as error:
                raise TypeError(f"unwrap is not supported {error}") from None

    def _dispatch_function(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        is_torchs = (args and torch.is_tensor(args[0])) or _is_torchs(op)
        if not is_torchs and not Call(op, args, kwargs).tensors():
            return super().dispatch(op, *args, **kwargs)
        for function in self._override(op), general.look_up(FUNCTIONS, op):
            if function and (result := function(*args, **kwargs)) is not NotImplemented:
                return result
        if isinstance(op, torch._ops.HigherOrderOperator) and (flow := operator_named(op.name())):
            with self._functions:  # for the functions that it calls
                return flow(*args, **kwargs)
        if self in general.ENTERED.get() or self._is_capturing:
            return op(*args, **kwargs)
        with self._operators:
            return op(*args, **kwargs)

    def _override(self, op: Any, packet: Any = None) -> Callable[..., Any] | None:
        if not self._registry and not any(each._registry for each in general.ENTERED.get()):
            return None
        found = self._registered(op) or (packet and self._registered(packet))
        if not found or op in _OVERRIDDEN.get():
            return None

        def run(*args: Any, **kwargs: Any) -> Any:
            with holding(_OVERRIDDEN, (*_OVERRIDDEN.get(), op)):
                return found(*args, **kwargs)

        return run

    def _setting(self, call: Call | None = None) -> Setting:
        entered, (known_for, options) = general.ENTERED.get(), self._known
        if entered is not known_for:
            given = self._resolve({})
            backend = "numpy" if self._is_capturing else _checked(given.backend) or "numpy"
            options = Options(backend=backend, threads=given.threads, fast_math=given.fast_math)
            self._known = entered, options
        if ACTIVE.get() and (self._is_capturing or any(map(kernels.is_traced, _held_arrays(call)))):
            return Setting(options, is_capturing=True, may_hold=True)
        if options.backend != "jax":
            return Setting(options)
        is_on_device = _is_on_device()
        return Setting(options, False, is_on_device or hosts.is_under_jax(), is_on_device)


def _checked(backend: str | None) -> str | None:
    if backend not in (None, *_BACKENDS):
        raise ValueError(
            f"torch code runs on the backends {', '.join(map(repr, _BACKENDS))}; got {backend!r}"
        )
    return backend


def _is_torchs(op: Any) -> bool:
    module = getattr(getattr(op, "__objclass__", op), "__module__", None)
    return isinstance(module, str) and module.partition(".")[0] == "torch"


def _has_own_dispatch(cls: Any) -> bool:
    return cls is not tensors.Held and cls.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def _held_arrays(call: Call | None) -> list[Any]:
    contents = map(tensors.content_of, call.tensors() if call else [])
    return [content.array for content in contents if content]


def _is_on_device() -> bool:
    return bool(importlib.import_module("jax").default_backend() != "cpu")


class _FunctionMode(TorchFunctionMode):  # type: ignore[misc]
    """With one of these, torch's modules also keep off their fused fast paths."""

    def __init__(self, environment: Environment) -> None:
        self._environment = environment

    def __torch_function__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if isinstance(op, _OPERATORS):  # it comes back once autograd has seen it
            return op(*args, **kwargs or {})
        return self._environment.dispatch(op, *args, **kwargs or {})


class LocalMode(TorchDispatchMode):  # type: ignore[misc]
    """torch's own also sets flags for the whole process, which two threads would leave set."""

    def __enter__(self) -> Self:
        torch._C._push_on_torch_dispatch_stack(self)
        return self

    def __exit__(self, *exception: object) -> None:
        torch._C._pop_torch_dispatch_stack(None)


class _OperatorMode(LocalMode):
    def __init__(self, environment: Environment) -> None:
        super().__init__()
        self._environment = environment

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if types and any(map(_has_own_dispatch, types)):
            return NotImplemented  # another subclass takes its tensors apart first
        return self._environment.dispatch(op, *args, **kwargs or {})


_AFTERWARDS = {backend: Environment(backend=backend) for backend in ("numpy", "jax")}


def outside_any_block(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Run an operator on held tensors, where no mode has taken it."""
    is_jaxs = any(map(hosts.host_of, _held_arrays(Call(op, args, kwargs))))
    environment = FOR_TRACED if ACTIVE.get() else _AFTERWARDS["jax" if is_jaxs else "numpy"]
    return environment.dispatch(op, *args, **kwargs)


class _Capture(Environment):
    """Adds each operator to the trace that is under way."""

    _is_capturing = True


FOR_TRACED = _Capture()
