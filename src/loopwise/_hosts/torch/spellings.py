"""torch's names for the functions on scalars, as entries for the standard registry.

As everywhere in compiled code, dtypes follow NumPy's rules.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from loopwise._environment import describe
from loopwise._errors import TraceError
from loopwise._hosts.torch.tensors import NUMPY_DTYPES
from loopwise._syntax import registry
from loopwise._syntax.session import current
from loopwise._trace import creation, functions, reductions
from loopwise._trace.builder import ACTIVE
from loopwise._trace.comparisons import where
from loopwise._trace.elementwise import on_entries
from loopwise._trace.functions import ELEMENTWISE
from loopwise._trace.numpy_spellings import NUMPY_SPELLINGS
from loopwise._trace.protocol import traced_call
from loopwise._trace.scalars import Scalar, is_scalar, kind_of, strong
from loopwise._trace.values import is_array, operand, shape_of

Implementation = Callable[..., Any]

_exp, _log = ELEMENTWISE["exp"], ELEMENTWISE["log"]


def _dtype(dtype: Any) -> Any:
    if not isinstance(dtype, torch.dtype):
        return dtype
    current().outside.pin(dtype)
    if dtype not in NUMPY_DTYPES:
        raise TraceError(f"compiled code has no {dtype}", "Use the dtype of a traced value.")
    return NUMPY_DTYPES[dtype]


def _tensor(data: Any, dtype: Any = None, device: Any = None, *, copy: bool | None = None) -> Any:
    """A Python float keeps its precision, since the default dtype could change unseen."""
    if dtype is None and is_scalar(data):
        return data
    return creation.asarray(data, _dtype(dtype), copy=copy)


def _full_like(input: Scalar, fill_value: Scalar, *, dtype: Any = None) -> Scalar:
    return creation.full_like(input, fill_value, _dtype(dtype))


def _as_float(x: Scalar) -> Scalar:
    return x if kind_of(x).is_float else strong(x) * 1.0


def _sigmoid(x: Scalar, /) -> Scalar:
    """Neither it nor its slope overflows."""
    x = _as_float(x)
    small = _exp(where(x < 0, x, -x))
    return where(x < 0, small, 1) / (1 + small)


def _xlogy(x: Scalar, y: Scalar, /) -> Scalar:
    return where((x == 0) & ((y <= 0) | (y == math.inf)), 0, x * _log(y))


def _clamp(input: Scalar, min: Scalar = None, max: Scalar = None) -> Scalar:
    return functions.clip(input, min, max)


def _extreme(name: str) -> Implementation:
    def extreme(input: Any, other: Any = None, /) -> Any:
        if other is None:
            return getattr(reductions, name)(input)
        if is_array(input) and is_scalar(other) and kind_of(other).weak:
            raise TraceError(
                f"torch.{name} along a dim cannot take traced values", f"Use xp.{name}."
            )
        return on_entries(ELEMENTWISE[f"{name}imum"])(input, other)

    return extreme


def _are_equal(input: Any, other: Any, /) -> Any:
    a, b = operand(input), operand(other)
    return shape_of(a) == shape_of(b) and reductions.all(a == b)


_ALIASES = {
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    **{"absolute": "abs", "neg": "negative", "sub": "subtract", "mul": "multiply"},
    **{"div": "divide", "true_divide": "divide", "fix": "trunc", "gammaln": "lgamma"},
    **{"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal"},
    **{"gt": "greater", "ge": "greater_equal", "bitwise_not": "bitwise_invert"},
}
_FROM_NUMPY = ("deg2rad", "rad2deg", "fmax", "fmin")

_ELEMENTWISE: dict[str, Implementation] = {
    **ELEMENTWISE,
    **{alias: ELEMENTWISE[name] for alias, name in _ALIASES.items()},
    **{name: NUMPY_SPELLINGS[getattr(np, name)] for name in _FROM_NUMPY},
    **dict.fromkeys(("clamp", "clip"), _clamp),
    **dict.fromkeys(("sigmoid", "expit"), _sigmoid),
    "clamp_min": lambda input, min: _clamp(input, min=min),
    "clamp_max": lambda input, max: _clamp(input, max=max),
    "sign": lambda x, /: where(functions.isnan(x), 0, functions.sign(x)),
    "relu": lambda x, /: where(x <= 0, 0, x),
    "rsqrt": lambda x, /: ELEMENTWISE["divide"](1, ELEMENTWISE["sqrt"](x)),
    "reciprocal": lambda x, /: ELEMENTWISE["divide"](1, x),
    "frac": lambda x, /: x - ELEMENTWISE["trunc"](x),
    "ndtr": lambda x, /: ELEMENTWISE["erfc"](x * -math.sqrt(0.5)) / 2,
    "xlogy": _xlogy,
}
_FUNCTIONS: dict[str, Implementation] = {
    **{name: on_entries(function) for name, function in _ELEMENTWISE.items()},
    **dict.fromkeys(("as_tensor", "asarray"), _tensor),
    "tensor": lambda *args, **kwargs: _tensor(*args, **kwargs, copy=True),
    **{name: _extreme(name) for name in ("max", "min")},
    "equal": _are_equal,
    "full_like": _full_like,
    "zeros_like": lambda input, *, dtype=None: _full_like(input, 0, dtype=dtype),
    "ones_like": lambda input, *, dtype=None: _full_like(input, 1, dtype=dtype),
    "finfo": lambda type: functions.finfo(_dtype(type)),
    "iinfo": lambda type: functions.iinfo(_dtype(type)),
}


def _entry(op: Any, on_scalars: Implementation) -> Implementation:
    """Unlike torch, it takes Python's numbers, which variables often start as."""
    for_others = registry.entry(op, on_scalars, is_numpy=True)

    def implementation(*args: Any, **kwargs: Any) -> Any:
        is_ours = args and (is_scalar(args[0]) or isinstance(args[0], np.dtype | torch.dtype))
        if ACTIVE.get() and is_ours:
            return traced_call(describe(op), on_scalars, args, kwargs)
        return for_others(*args, **kwargs)

    return implementation


STANDARD: dict[Any, Implementation] = {
    getattr(module, name): _entry(getattr(module, name), function)
    for module in (torch, torch.special)
    for name, function in _FUNCTIONS.items()
    if hasattr(module, name)
}
