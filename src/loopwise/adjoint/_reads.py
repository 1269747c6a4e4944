"""What a function that JAX or torch runs may read from outside, found without running it."""

import contextlib
import dis
import functools
import hashlib
import numbers
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from loopwise._syntax.objects import VALUES, contents, is_container, is_plain_class
from loopwise._syntax.source import Owner, owner_of_module
from loopwise.adjoint._array import is_taped
from loopwise.adjoint._values import is_array

# The attributes by which a library's code reaches the user's.
_RULES = ("jvp", "fwd", "bwd")
_HOOKS = {"__call__", "__wrapped__", "forward", "_modules", "_parameters", "_buffers", *_RULES}
_MAKERS_OF_RULES = {"defjvp", "defjvps", "defvjp", "custom_gradient"}
_LIBRARIES = {"jax", "torch"}
_INSTALLED = ("site-packages", "dist-packages")


def _is_users(namespace: Mapping[str, Any], home: str) -> bool:
    """Of the installed packages, only the function's own is followed."""
    name, file = namespace.get("__name__") or "", namespace.get("__file__")
    package = name.partition(".")[0]
    if package in _LIBRARIES or owner_of_module(name, file) is not Owner.USER:
        return False
    return package == home or not any(folder in (file or "") for folder in _INSTALLED)


@functools.lru_cache(maxsize=1024)
def _names(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The globals that it reads, and all the names in it."""
    steps = dis.get_instructions(code)
    read, named = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}, {*code.co_names}
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            read, named = read | _names(inner)[0], named | _names(inner)[1]
        elif isinstance(inner, str):  # as for `getattr`
            named.add(inner)
    return frozenset(read), frozenset(named)


def _variables(function: FunctionType) -> Iterator[Any]:
    yield from function.__defaults__ or ()
    yield from (function.__kwdefaults__ or {}).values()
    yield from map(function.__globals__.get, sorted(_names(function.__code__)[0]))
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # it has no value yet
            continue


def reachable(function: Any, arguments: Iterable[Any]) -> list[Any]:
    """It follows variables, containers, and the attributes whose names are in the user's code."""
    home = str(getattr(function, "__module__", "")).partition(".")[0]
    found, pending, seen = [], [function, *arguments], set()
    names, unread = set(_HOOKS), list[dict[str, Any]]()
    while pending:
        found.append(value := pending.pop())
        if id(value) not in seen and not is_taped(value):
            seen.add(id(value))
            if isinstance(value, FunctionType):
                pending.append(vars(value).get("__wrapped__"))
                if _is_users(value.__globals__, home):
                    names |= _names(value.__code__)[1]
                    pending += _variables(value)
            elif isinstance(value, MethodType):
                pending += value.__func__, value.__self__
            elif isinstance(value, functools.partial):
                pending += value.func, value.args, value.keywords
            elif isinstance(value, property | staticmethod | classmethod):
                pending.append(value.fget if isinstance(value, property) else value.__func__)
            elif is_container(value):
                pending += contents(value).values()
            elif isinstance(value, ModuleType):
                unread += [dict(vars(value))] if _is_users(vars(value), home) else []
            elif isinstance(value, type):
                pending += value.__bases__
                unread.append(dict(vars(value)))
            elif not isinstance(value, VALUES) and not is_array(value):
                pending.append(type(value))
                unread.append(_attributes(value))
        for attributes in () if pending else unread:
            pending += map(attributes.pop, sorted(names & attributes.keys()))
    return found


def _attributes(instance: Any) -> dict[str, Any]:
    is_plain = is_plain_class(type(instance))
    return contents(instance) if is_plain else dict(getattr(instance, "__dict__", {}))


def fingerprint(reached: Iterable[Any]) -> tuple[Hashable, ...]:
    """Equal while they are the same, so long as they are kept alive."""

    def mark(value: Any) -> Any:
        if is_container(value):
            return type(value), tuple(contents(value))
        if is_array(value) and hasattr(value, "detach"):
            with contextlib.suppress(RuntimeError, TypeError, ValueError):  # NumPy has no such
                value = value.numpy(force=True)
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return value.shape, value.dtype.str, hashlib.blake2b(value.tobytes()).digest()
        if isinstance(value, numbers.Number | str | slice):
            return repr(value)
        return None if isinstance(value, MethodType) else id(value)  # a method is made anew

    return tuple(map(mark, reached))


def rules_among(reached: Iterable[Any]) -> Iterator[Any]:
    """The custom derivatives of JAX's, and the functions that define some as they run."""
    for value in reached:
        if isinstance(value, FunctionType):
            if _MAKERS_OF_RULES & _names(value.__code__)[1]:
                yield value
        elif type(value).__name__ in ("custom_jvp", "custom_vjp"):
            yield from filter(None, map(vars(value).get, _RULES))


class Watch:
    """Tells whether what a function reads is still as it is now."""

    def __init__(self, reach: Callable[[], list[Any]]) -> None:
        self._reach, self._kept_alive = reach, reach()
        self._then = fingerprint(self._kept_alive)

    def has_changed(self, run: Callable[[], object]) -> bool:
        """What a run of the function changes itself, as a log or a counter, does not count."""
        before = fingerprint(_kept_alive := self._reach())
        run()
        if before == self._then:
            return False
        own = Counter(before) - Counter(after := fingerprint(self._reach()))
        return before == after or (Counter(self._then) - Counter(before)).total() > own.total()
