"""Looks at values in plain Python, where a traced one does not pass for a number."""

from typing import Any

import numpy as np

import loopwise as lw


def check(f: Any, args: Any, atol: Any, rtol: Any, max_steps: Any) -> None:
    """Limits that are traced, or in arrays, are taken as they come."""
    if not callable(f):
        raise TypeError(f"f must be a function; got {f!r}")
    if not isinstance(args, tuple):
        raise TypeError(f"args must be a tuple, as in args=(a,); got a {type(args).__name__}")
    if isinstance(max_steps, float | np.floating):
        raise TypeError(f"max_steps must be an integer; got {max_steps!r}")
    for name, limit, least in (("atol", atol, 0), ("rtol", rtol, 0), ("max_steps", max_steps, 1)):
        if isinstance(limit, int | float | np.number) and not limit >= least:
            raise ValueError(f"{name} must be at least {least}; got {limit!r}")


def numbers(value: Any, name: str) -> Any:
    """A compiled function would take a tuple for a tree, and the others for constants."""
    if isinstance(value, str | dict | None):
        raise TypeError(f"{name} must be a number or an array; got {value!r}")
    return list(value) if isinstance(value, tuple) else value


def is_vector(x0: Any, vector: bool | None) -> bool:
    """Never guessed, since a function such as `x - x.mean()` has a meaning either way."""
    if vector is None and (isinstance(x0, list | tuple) or len(getattr(x0, "shape", ()))):
        raise TypeError(
            "x0 is an array, so say what it holds: vector=False for the starts of separate "
            "equations, or vector=True for the unknowns of one system"
        )
    return bool(vector)


def is_plainly_false(flag: Any) -> bool:
    return isinstance(flag, bool | np.bool) and not flag


def has_derivatives() -> bool:
    """Every backend has them but `python`, which a caller can choose in several ways."""
    try:
        lw.jvp(float, (0.0,), (0.0,))
    except lw.TraceError:
        return False
    return True
