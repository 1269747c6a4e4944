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
    # `Parameter` accepts only identifiers, so nothing else can reach the text.
    signature = Signature([Parameter(name, kind) for name, kind in parameters])
    values = "".join(f"{name}, " for name, _ in parameters)
    module = compile(f"def bind{signature}: return ({values})", "<arguments>", "exec")
    return next(constant for constant in module.co_consts if isinstance(constant, CodeType))
