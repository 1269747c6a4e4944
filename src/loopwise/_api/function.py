"""`Function`, which takes a call to the code that runs it."""

import functools
import inspect
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from types import MethodType
from typing import Any

import numpy as np

from loopwise import _hosts as hosts
from loopwise._api import inlining, running, streams, tracing
from loopwise._api.cores import SCALARS, Cores
from loopwise._api.explanation import Explanation
from loopwise._api.parameters import Arguments, Parameters
from loopwise._api.programs import Programs
from loopwise._api.tracing import Request
from loopwise._backends import python
from loopwise._backends.native.shortcuts import Plan
from loopwise._contexts import holding
from loopwise._environment import LATEST, current_environment
from loopwise._hosts import numpy as host
from loopwise._hosts import seeds
from loopwise._hosts.labels import LabelError
from loopwise._ir.printer import format_program
from loopwise._options import validated
from loopwise._syntax import access, source
from loopwise._syntax.objects import StandIn
from loopwise._syntax.session import current
from loopwise._trace.builder import ACTIVE

Names = str | Iterable[str]

# `sys.modules` as attributes. Dynamo reads those one by one, but would wrap the whole dict.
_IMPORTED = type("Imported", (), {})()
_IMPORTED.__dict__ = sys.modules


class Function(StandIn):
    """A compiled function, as made by `elementwise`, `blockwise` or `jit`.

    It keeps the Python function's name, docstring and signature, works as a method, pickles, and
    is inlined when another compiled function calls it. Pickles are for reaching workers, and not
    for storage. Calling the class itself is the same as calling `elementwise`.
    """

    __module__ = "loopwise"
    __name__: str
    __qualname__: str

    def __init__(
        self,
        fn: Callable[..., Any],
        *,
        shared: Names = (),
        static: Names = (),
        _cores: Cores = SCALARS,
        **options: Any,
    ) -> None:
        if not callable(fn):
            raise TypeError(f"{_cores.decorator} needs a function; got {fn!r}")
        self.__name__ = self.__qualname__ = type(fn).__name__
        functools.update_wrapper(self, fn, updated=())
        self._py_func = fn
        self._settings = frozenset(validated(options).items())
        self._parameters = Parameters(fn, self.__name__, shared, static, _cores)
        self._programs = Programs()
        self._receiver: tuple[Any, ...] = ()
        self._original: Function | None = None
        self._derivatives: dict[Hashable, Function] = {}
        self._derived_from: tuple[Function, Any] | None = None
        source.remember(inspect.unwrap(fn))

    @property
    def py_func(self) -> Callable[..., Any]:
        """The undecorated function."""
        return MethodType(self._py_func, *self._receiver) if self._receiver else self._py_func

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not hasattr(_IMPORTED, "torch") or not is_in_dynamo():  # the first is quicker
            enter = self._programs.shortcuts.enter
            result = enter(args, kwargs, self._settings, self._receiver, False)
            if result is not NotImplemented:
                return result
        return self._call(args, kwargs, reports_success=False)

    def attempt(self, /, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        """Call the function, and return `(result, ok)`.

        `ok` is a boolean for each element. Where it is false the element failed, and its results
        are NaN, or 0 if they are not floats.
        """
        pair = NotImplemented
        if not is_in_dynamo():
            enter = self._programs.shortcuts.enter
            pair = enter(args, kwargs, self._settings, self._receiver, True)
        if pair is NotImplemented:
            pair = self._call(args, kwargs, reports_success=True)
        result, ok = pair
        return result, ok

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """Describe how a call with these arguments would run, without running it.

        The result prints as the backend, the lanes and the strategy for loops. Its `graph` is the
        traced program as text. Its `llvm` and `asm` are the native backend's code, and are empty
        for other backends.
        """
        arguments, _, request = self._prepare(args, kwargs, reports_success=False)
        backend = request.options.backend or "native"
        if backend == "python":
            facts = {"backend": backend, "lanes": "1", "loops": "run by CPython"}
            return Explanation(self.__name__, facts, "", None)
        trace, arrays = self._find(arguments, request)
        arrays = running.seeded(trace, arrays, seed=np.zeros((), np.int64))
        variant = trace.kernel.variant([array.ndim for array in arrays])
        executable, hosted = None, hosts.choose(arrays).explain(trace.kernel, arrays)
        if hosted is None:
            executable = variant.executable
            facts = {"backend": backend, **executable.describe(request.options.threads)}
        else:
            facts = hosted
        if trace.reads.is_volatile:
            facts["traced"] = "on every call, since it runs code whose reads cannot be watched"
        return Explanation(self.__name__, facts, format_program(variant.program), executable)

    def with_options(self, **options: Any) -> "Function":
        """Return a copy with these options in place of its own."""
        settings = dict(self._settings) | validated(options)
        return self._variant(frozenset(settings.items()), self._receiver)

    def __get__(self, instance: object, owner: type | None = None) -> "Function":
        is_unbound = instance is None or self._receiver
        return self if is_unbound else self._variant(self._settings, (instance,))

    def _variant(self, settings: frozenset[Any], receiver: tuple[Any, ...]) -> "Function":
        if not is_in_dynamo() and ACTIVE.get():
            current().outside.pin(self)  # the copy's own attributes are not watched
        variant = object.__new__(type(self))
        vars(variant).update(vars(self), _settings=settings, _receiver=receiver)
        variant._original = self._original or self
        if not is_in_dynamo():  # which cannot bind a method
            variant.__wrapped__ = variant.py_func  # type: ignore[attr-defined]
        return variant

    def _derivative(self, request: Any) -> "Function":
        """This one's decorator, applied to `request.of(py_func)`."""
        original = self._original or self
        if request not in original._derivatives:
            derived = original._variant(original._settings, ())
            derived._py_func = request.of(original._py_func)
            derived.__name__ = derived.__qualname__ = derived._py_func.__name__
            derived._parameters = original._parameters.for_derivative()
            derived._programs, derived._derivatives = Programs(), {}
            derived._original, derived._derived_from = None, (original, request)
            original._derivatives[request] = derived
        derived = original._derivatives[request]
        return derived if self is original else derived._variant(self._settings, self._receiver)

    def __reduce__(self) -> str | tuple[Any, ...]:
        if self._original:
            return Function._variant, (self._original, self._settings, self._receiver)
        if self._derived_from:
            return Function._derivative, self._derived_from
        if is_importable(self):
            return self.__qualname__
        keywords: dict[str, Any] = {**self._parameters.declared, **dict(self._settings)}
        return functools.partial(Function, _cores=self._parameters.cores, **keywords), (
            self._py_func,
        )

    def __repr__(self) -> str:
        return f"<loopwise.Function {self.__qualname__}>"

    def _call(self, args: Sequence[Any], kwargs: dict[str, Any], *, reports_success: bool) -> Any:
        if is_in_dynamo():
            from loopwise._hosts.torch import compiling

            return compiling.call(self, args, kwargs, reports_success)
        if ACTIVE.get():
            inline = functools.partial(self._inline, reports_success=reports_success)
            guest = current().guest
            return guest.call(inline, args, kwargs) if guest else inline(args, kwargs)
        if python.IS_RUNNING.get():
            return self._call_from_python(args, kwargs, reports_success)
        try:
            prepared = self._prepare(args, dict(kwargs), reports_success)
        except LabelError:
            has_out = self._takes_out(kwargs) and kwargs["out"] is not None
            if has_out or self._parameters.cores is not SCALARS:
                raise
            prepared = None
        if prepared is None:
            return self._call_labelled(args, kwargs, reports_success)
        arguments, out, request = prepared
        find = functools.partial(self._find, arguments, request)
        if request.options.backend == "python":
            return running.run_in_python(
                self._py_func, self.__name__, arguments, out, request, lambda: find()[0]
            )
        registries = LATEST[0]  # another thread may register something during the run
        trace, inputs = find()
        result = running.run(trace, running.seeded(trace, inputs, out), out)
        if trace.kernel.is_native and not trace.draws:

            def plan() -> Plan:
                from loopwise._api import planning

                call = planning.Call(args, kwargs, self._settings, self._receiver, reports_success)
                return planning.plan(
                    self._py_func, call, registries, arguments, trace, inputs, result
                )

            self._programs.shortcuts.learn(plan)
        return result

    def _call_labelled(
        self, args: Sequence[Any], kwargs: dict[str, Any], reports_success: bool
    ) -> Any:
        from loopwise._api import labelled

        if self._takes_out(kwargs):
            kwargs = {name: value for name, value in kwargs.items() if name != "out"}
        on_plain = functools.partial(self._call, reports_success=reports_success)
        return labelled.call(on_plain, self._parameters, self._receiver, args, kwargs)

    def _prepare(
        self, args: Sequence[Any], kwargs: dict[str, Any], reports_success: bool
    ) -> tuple[Arguments, running.Out, Request]:
        out: running.Out = ()
        if self._takes_out(kwargs):
            given = kwargs.pop("out")
            out = () if given is None else host.as_outputs(given)
        has_receiver = bool(self._receiver)
        arguments = Arguments(
            self._parameters, self.__name__, (*self._receiver, *args), kwargs, has_receiver
        )
        settings = dict(self._settings)
        if reports_success:
            settings["on_error"] = "nan"
        out_types = tuple(None if array is None else array.dtype.type for array in out)
        request = Request(current_environment()._resolve(settings), reports_success, out_types)
        return arguments, out, request

    def _takes_out(self, kwargs: Mapping[str, Any]) -> bool:
        return "out" in kwargs and "out" not in self._parameters.names

    def _find(self, arguments: Arguments, request: Request) -> tuple[tracing.Trace, list[Any]]:
        return self._programs.find(self._py_func, self.__name__, arguments, request)

    def _find_for_graph(
        self, args: Sequence[Any], kwargs: dict[str, Any], reports_success: bool
    ) -> tuple[tracing.Trace, list[Any], Callable[..., Any]] | None:
        """For a host's compiler: a trace, its inputs, and what makes a result of its outputs.

        `None` if the call is more than a run of one kernel that is the same each time.
        """
        arguments, out, request = self._prepare(args, kwargs, reports_success)
        if out or request.options.backend == "python":
            return None
        trace, arrays = self._find(arguments, request)
        if trace.draws:
            raise seeds.needs_key("torch.compile")
        return None if trace.reads.is_volatile else (trace, arrays, trace.results.build)

    def _inline(self, args: Sequence[Any], kwargs: Mapping[str, Any], reports_success: bool) -> Any:
        function, settings, parameters, receiver = (
            access.read_attribute(self, name)
            for name in ("_py_func", "_settings", "_parameters", "_receiver")
        )
        current().outside.pin(parameters)
        return inlining.inline(
            *(function, self.__name__, parameters, dict(settings), (*receiver, *args), kwargs),
            has_receiver=bool(receiver),
            reports_success=reports_success,
        )

    def _call_from_python(
        self, args: Sequence[Any], kwargs: dict[str, Any], reports_success: bool
    ) -> Any:
        """A call from a function on the `python` backend, which is then this one's backend too."""
        settings = dict(self._settings)
        has_own_rules = "on_error" in settings or settings.get("compute_dtype") is not None
        if not (reports_success or has_own_rules or self._takes_out(kwargs)):
            parameters = self._parameters
            given = parameters.unbind(parameters.bind((*self._receiver, *args), kwargs))
            roles = parameters.roles_given(bool(self._receiver))
            call = inlining.Call(self.__name__, parameters, roles, *given)
            if not call.is_batched and not call.has_lists:
                result = self.py_func(*args, **kwargs)
                parameters.cores.check_results(self.__name__, call.groups, result)
                return result
        stream = streams.RUNNING.get()
        if stream and inlining.catches(settings, reports_success):
            stream = stream.children(1)(0)
        with python.suspended(), holding(streams.RUNNING, stream):
            return self.with_options(backend="python")._call(
                args, kwargs, reports_success=reports_success
            )


def is_importable(function: Any) -> bool:
    """Whether its name leads to it, and so no longer to the function that it wraps."""
    found: object = sys.modules.get(function.__module__)
    for name in function.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is function


def is_in_dynamo() -> bool:
    """Whether `torch.compile` is reading this code, rather than Python running it."""
    compiler = getattr(getattr(_IMPORTED, "torch", None), "compiler", None)
    return compiler is not None and bool(compiler.is_dynamo_compiling())
