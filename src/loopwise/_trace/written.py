"""Names the functions in `_library`, which lies above this layer and is imported on first use."""

import importlib
from collections.abc import Callable
from typing import Any


def written(path: str) -> Callable[..., Any]:
    """The function at `"module.name"`, to call on traced values."""
    module, _, name = path.rpartition(".")

    def call(*args: Any, **kwargs: Any) -> Any:
        function = getattr(importlib.import_module(f"loopwise._library.{module}"), name)
        return importlib.import_module("loopwise._syntax.calls").call(function, args, kwargs)

    call.__name__ = name
    return call
