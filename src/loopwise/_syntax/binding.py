"""Binds arguments to parameters by letting Python do it, for its speed and its messages."""

import functools
from collections.abc import Callable
from inspect import Parameter, Signature
from types import CodeType, FunctionType
from typing import Any

Parameters = tuple[tuple[str, Any], ...]  # each one's name and `inspect.Parameter` kind


def binder(
    name: str,
    parameters: Parameters,
    defaults: tuple[Any, ...] | None,
    keyword_defaults: dict[str, Any] | None,
) -> Callable[..., tuple[Any, ...]]:
    """A function with these parameters, which returns their values in order."""
    function = FunctionType(_code(parameters), {}, name, defaults)
    function.__qualname__ = name
    function.__kwdefaults__ = keyword_defaults
    return function


@functools.lru_cache(maxsize=1024)
def _code(parameters: Parameters) -> CodeType:
    # The names may come from a file, so they are kept out of the text.
    names = {f"p{n}": name for n, (name, _) in enumerate(parameters)}
    signature = Signature([Parameter(f"p{n}", kind) for n, (_, kind) in enumerate(parameters)])
    values = "".join(f"{name}, " for name in names)
    module = compile(f"def bind{signature}: return ({values})", "<arguments>", "exec")
    code = next(constant for constant in module.co_consts if isinstance(constant, CodeType))
    return code.replace(co_varnames=tuple(names[name] for name in code.co_varnames))
