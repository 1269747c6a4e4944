"""Calls to code that the interpreter cannot see into, watched for effects and hidden reads."""

import builtins
import contextlib
import dis
import traceback
from collections.abc import Mapping, Sequence
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from loopwise._environment import describe, standard_implementation
from loopwise._errors import Location, TraceError
from loopwise._syntax import access, calls, guards, local_arrays, tensors, writes
from loopwise._syntax.deferred import Deferred
from loopwise._syntax.heap import side_effect
from loopwise._syntax.objects import (
    CONTAINERS,
    StandIn,
    contents,
    is_inert,
    is_plain_instance,
    reachable,
    refill,
    usable,
)
from loopwise._syntax.session import current
from loopwise._syntax.source import has_user_methods, nested_codes
from loopwise._trace.protocol import unregistered
from loopwise._trace.scalars import Traced
from loopwise._trace.storage import TracedArray
from loopwise._trace.table import Table

_IMPURE_FUNCTIONS = (
    *("print", "input", "open", "breakpoint", "exec", "eval", "globals", "locals", "vars", "id"),
    *("exit", "quit"),
)
_IMPURE_MODULES = {
    *("time", "datetime", "os", "posix", "nt", "sys", "io", "_io", "pathlib", "shutil", "socket"),
    *("subprocess", "threading", "_thread", "gc", "logging", "warnings", "_warnings", "pprint"),
    *("pdb", "random", "_random", "secrets", "uuid", "numpy.random"),
}


def call(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], *, only_moves: bool = False
) -> Any:
    """Call a function as it is. One that `only_moves` never looks inside its arguments' items."""
    _require_pure(function)
    session = current()
    receiver = getattr(function, "__self__", None)
    if session.outside.holds(receiver) and not is_inert(receiver):
        session.heap.consume(receiver)
    given = [receiver, *args, *kwargs.values()]
    if only_moves:
        reached = [receiver] if _only_stores_arguments(function) else given
    else:
        reached = list(reachable(given, session.outside.holds))[1:]
        args = [_with_callbacks(each) for each in args]
        kwargs = {name: _with_callbacks(each) for name, each in kwargs.items()}
    watched = [(each, _state(each)) for each in reached if _watch(each)]
    constants = session.constant_tensors
    real = constants.among(reached)
    if real and any(isinstance(each, Traced | TracedArray | Table) for each in reached):
        raise constants.give_up()
    try:
        with constants.unchanged(real if real and session.heap.is_under_control_flow() else ()):
            return local_arrays.adopt(function(*args, **kwargs))
    except TraceError as error:
        # Those of NumPy's functions that do not dispatch get here, by converting an argument.
        is_numpys = str(getattr(function, "__module__", "")).partition(".")[0] == "numpy"
        is_unknown = is_numpys and not standard_implementation(function)
        if not (is_unknown and error._blame) or any(map(callable, reached)):
            raise
        refusal = unregistered(function)
        refusal._blame = error._blame
        raise refusal from None
    except (TypeError, AttributeError, ValueError) as error:
        unknown = [
            each for each in reached if isinstance(each, Traced | TracedArray | Table | Deferred)
        ]
        if not unknown or error is session.raised:
            raise
        if isinstance(unknown[0], Traced | TracedArray):
            raise unregistered(function, *unknown) from error
        raise unknown[0].refusal(describe(function)) from error
    finally:
        for holder, before in watched:
            after = _state(holder)
            if isinstance(holder, np.ndarray):
                if after != before:
                    session.heap.consume(holder)
            elif list(before) != list(after) or any(before[k] is not after[k] for k in before):
                refill(holder, before)
                writes.write(holder, after)


def _state(holder: Any) -> dict[Any, Any]:
    return {holder.shape: holder.tobytes()} if isinstance(holder, np.ndarray) else contents(holder)


def _only_stores_arguments(function: Any) -> bool:
    is_method = type(getattr(function, "__self__", None)) in CONTAINERS
    return is_method and function.__name__ not in ("extend", "update")


def _require_pure(function: Any) -> None:
    receiver = getattr(function, "__self__", None)
    module = getattr(function, "__module__", None) or getattr(receiver, "__module__", None) or ""
    package = ".".join(module.split(".")[: 2 if module.startswith("numpy") else 1])
    is_builtin = any(function is getattr(builtins, name, None) for name in _IMPURE_FUNCTIONS)
    if is_builtin or package in _IMPURE_MODULES:
        draws = package.endswith("random")
        remedy = "Draw with loopwise.random, or before the call." if draws else ""
        raise side_effect(f"this calls {describe(function)}", remedy)


def _watch(value: Any) -> bool:
    """Prepare for handing a value over, and tell whether changes to it can be detected."""
    session = current()
    if is_inert(usable(value)) or isinstance(value, tuple):
        session.outside.expose(value if is_inert(value) else None)
        return False
    if is_plain_instance(value):
        # Its methods may run, and its attributes may be read, without the interpreter.
        session.outside.reads.is_volatile = True
    elif type(value) not in (*CONTAINERS, np.ndarray) or session.outside.holds(value):
        session.outside.reads.is_volatile |= has_user_methods(value)
        session.heap.consume(value)
        return False
    return True


def _with_callbacks(value: Any) -> Any:
    """Route calls to a function back through the interpreter."""
    if not callable(value) or isinstance(value, type | StandIn) or is_plain_instance(value):
        return value
    return lambda *args, **kwargs: calls.call(value, args, kwargs)


def call_without_source(
    function: FunctionType, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Run a function's own code, with the globals and cells that the interpreter would read."""
    session, code = current(), function.__code__
    read = session.outside.read
    namespace: dict[str, Any] = {"__builtins__": builtins.__dict__, "__name__": function.__module__}
    for instruction in (i for each in nested_codes(code) for i in dis.get_instructions(each)):
        action, name = instruction.opname, instruction.argval
        writes_cell = action in ("STORE_DEREF", "DELETE_DEREF") and name in code.co_freevars
        if writes_cell or action in ("STORE_GLOBAL", "DELETE_GLOBAL"):
            raise side_effect(f"{function.__name__} assigns to {name!r}, a variable outside it")
        if action == "IMPORT_NAME":
            session.outside.reads.is_volatile = True
        if action == "LOAD_GLOBAL" and name not in namespace:
            with contextlib.suppress(NameError):
                namespace[name] = _exposed(read(function, guards.global_variable, name))
    cells = [_cell(function, position) for position in range(len(code.co_freevars))]
    defaults, keyword_defaults = calls.defaults_of(function)
    copy = FunctionType(code, namespace, None, defaults, tuple(map(CellType, cells)))
    copy.__kwdefaults__ = keyword_defaults

    def run(outer: object, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return copy(*args, **kwargs)
        except Exception as error:
            _explain_missing_source(error, function)
            raise

    # The outer values go in too, so that changes to them are seen.
    outer = [value for name, value in namespace.items() if name != "__builtins__"]
    return call(run, [[*outer, *cells], *args], kwargs)


def _cell(function: FunctionType, position: int) -> Any:
    """A function that was made during this trace can close over traced values."""
    value = guards.cell_variable(function, position)
    if isinstance(value, Traced | TracedArray):
        return value
    return _exposed(current().outside.read(function, guards.cell_variable, position))


def _explain_missing_source(error: Exception, function: FunctionType) -> None:
    session, code = current(), function.__code__
    frames = list(traceback.walk_tb(error.__traceback__))
    if frames[-1][0].f_code in nested_codes(code) and not isinstance(error, TypeError | NameError):
        session.raised = error
    if isinstance(error, TraceError) and error._blame:
        line = next((line for frame, line in frames if frame.f_code is code), code.co_firstlineno)
        explained = TraceError(
            f"{error._cause}: {function.__name__} has no source text (it was made by exec or at a "
            "prompt that keeps none, or its file has been edited since it was imported), so its "
            "control flow cannot be compiled",
            "Define it in a file or a notebook, or reload its module, or choose with xp.where.",
            _blame=error._blame,
        )
        explained._locate(Location(code.co_filename, line, code.co_name, ""))
        raise explained from None


def _exposed(value: Any) -> Any:
    value = current().outside.settle(value)
    if isinstance(value, ModuleType):
        return _WatchedModule(value)
    if tensors.is_module(value):
        return _WatchedNetwork(value)
    if isinstance(value, type) and value.__module__ not in ("builtins", "numpy"):
        current().outside.reads.is_volatile = True
    return _with_callbacks(value)


class _WatchedModule(StandIn):
    def __init__(self, module: Any) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return _exposed(access.load_attribute(self._module, name))


class _WatchedNetwork(_WatchedModule):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return calls.call(self._module, args, kwargs)

    def __getitem__(self, key: Any) -> Any:
        return _exposed(access.load_item(self._module, key))

    def __len__(self) -> int:
        return int(calls.call(len, [self._module], {}))
