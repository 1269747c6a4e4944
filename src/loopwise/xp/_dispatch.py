"""Makes one function of `xp` serve traced values, Python numbers and NumPy's arrays."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from loopwise._api.function import Function
from loopwise._syntax.deferred import is_traced
from loopwise._trace.builder import ACTIVE, untraced
from loopwise._trace.functions import ELEMENTWISE


def lifted(name: str, on_scalars: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """The function of this name. Arrays go to NumPy's, or are compiled for if it has none."""
    scalar_function = on_scalars or ELEMENTWISE[name]

    @functools.cache
    def on_arrays() -> Callable[..., Any]:
        return getattr(np, name, None) or Function(scalar_function)

    def function(*args: Any, **kwargs: Any) -> Any:
        operands = [*args, *kwargs.values()]
        has_array = any(isinstance(each, np.ndarray | list | tuple) for each in operands)
        if not has_array or (ACTIVE.get() and is_traced(operands)):
            return scalar_function(*args, **kwargs)
        with untraced():
            return on_arrays()(*args, **kwargs)

    function.__name__ = function.__qualname__ = name
    function.__module__ = "loopwise.xp"
    function.__doc__ = f"`{name}`, on traced values, Python numbers and NumPy arrays."
    return function
