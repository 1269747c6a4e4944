"""SciPy's special functions, as entries for the standard registry."""

import importlib
from collections.abc import Callable
from typing import Any

import scipy.special

from loopwise._syntax import calls, opaque
from loopwise._syntax.deferred import is_traced
from loopwise._trace.builder import ACTIVE

Implementation = Callable[..., Any]


def _entry(op: Implementation, ours: Implementation) -> Implementation:
    """On constants SciPy's own gives a constant, and takes complex numbers too."""

    def implementation(*args: Any, **kwargs: Any) -> Any:
        if not ACTIVE.get():
            return op(*args, **kwargs)
        if is_traced(args, kwargs):
            return calls.call(ours, args, kwargs)
        return opaque.call(op, args, kwargs)

    return implementation


STANDARD: dict[Any, Implementation] = {
    op: _entry(op, ours)
    for name, ours in importlib.import_module("loopwise.special._scipy").BY_NAME.items()
    if (op := getattr(scipy.special, name, None))
}
