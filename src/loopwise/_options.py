"""The options that decorators and environments share: names, defaults and validation."""

import difflib
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

BACKENDS = ("native", "numpy", "torch", "jax", "python")


class _DefaultLimit(int):
    """The step limit when nobody has given one, which says nothing of how long loops are."""


class Options(NamedTuple):
    """Every option, resolved for one call. `None` leaves the choice to the arguments."""

    backend: str | None = None
    threads: int | None = None
    compute_dtype: np.dtype[Any] | None = None
    fast_math: bool = False
    max_steps: int | None = _DefaultLimit(1_000_000)
    on_error: str = "raise"
    gradient: str = "auto"
    checkpoints: int | str = "auto"

    @property
    def given_max_steps(self) -> int | None:
        return None if isinstance(self.max_steps, _DefaultLimit) else self.max_steps

    def key(self) -> tuple[object, ...]:
        """Equal for options that compile alike. The float64 dtype would equal `None`."""
        dtype = None if self.compute_dtype is None else self.compute_dtype.char
        return self.backend, self.threads, dtype, *self[3:], self.given_max_steps


def validated(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return `settings` in canonical form, or raise an error that names the bad one."""
    for name in settings:
        if name not in _VALIDATORS:
            close = difflib.get_close_matches(name, _VALIDATORS, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"use {', '.join(_VALIDATORS)}"
            raise TypeError(f"unknown option {name!r}; {hint}")
    return {name: _VALIDATORS[name](name, value) for name, value in settings.items()}


_Validator = Callable[[str, Any], Any]


def _one_of(*choices: object) -> _Validator:
    def validate(name: str, value: Any) -> Any:
        if isinstance(value, str | bool | np.bool | None) and value in choices:
            return choices[choices.index(value)]
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")

    return validate


def _count_or(alternative: str | None) -> _Validator:
    def validate(name: str, value: Any) -> Any:
        if isinstance(value, str | None) and value == alternative:
            return value
        problem = f"{name} must be a positive integer or {alternative!r}; got {value!r}"
        if isinstance(value, bool) or not isinstance(value, int | np.integer):
            raise TypeError(problem)
        if not 0 < value < 2**63:
            raise ValueError(problem)
        return operator.index(value)

    return validate


def float_dtype(name: str, value: Any) -> np.dtype[Any] | None:
    if value is None:
        return None
    problem = f"{name} must be float32, float64 or None; got {value!r}"
    try:
        dtype: np.dtype[Any] = np.dtype(value)
    except (TypeError, ValueError):
        raise TypeError(problem) from None
    if dtype not in (np.float32, np.float64):
        raise ValueError(problem)
    return dtype


_VALIDATORS: dict[str, _Validator] = {
    "backend": _one_of(*BACKENDS, None),
    "threads": _count_or(None),
    "compute_dtype": float_dtype,
    "fast_math": _one_of(False, True),
    "max_steps": _count_or(None),
    "on_error": _one_of("raise", "nan"),
    "gradient": _one_of("auto", "forward", "bounded", "checkpointed"),
    "checkpoints": _count_or("auto"),
}
