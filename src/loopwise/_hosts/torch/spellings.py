"""torch's names for the functions on scalars, as entries for the standard registry.

As everywhere in compiled code, dtypes follow NumPy's rules. Any other use of one of these is left
to torch's own code, as its other functions are.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from loopwise._errors import TraceError
from loopwise._hosts.torch.tensors import NUMPY_DTYPES
from loopwise._ir.types import DType
from loopwise._syntax import tensors
from loopwise._syntax.deferred import is_traced
from loopwise._syntax.iteration import Part
from loopwise._syntax.session import current
from loopwise._trace import creation, functions, reductions
from loopwise._trace.builder import ACTIVE
from loopwise._trace.comparisons import where
from loopwise._trace.elementwise import on_entries
from loopwise._trace.functions import ELEMENTWISE
from loopwise._trace.numpy_spellings import NUMPY_SPELLINGS
from loopwise._trace.scalars import Scalar, is_scalar, kind_of, strong
from loopwise._trace.table import Table
from loopwise._trace.values import is_array, kind_of_any, operand, shape_of

Implementation = Callable[..., Any]

_exp, _log = ELEMENTWISE["exp"], ELEMENTWISE["log"]


def numpy_dtype(dtype: Any) -> Any:
    if not isinstance(dtype, torch.dtype):
        return dtype
    if dtype not in NUMPY_DTYPES:
        raise TraceError(f"compiled code has no {dtype}", "Use the dtype of a traced value.")
    return NUMPY_DTYPES[dtype]


def default_dtype() -> DType:
    dtype: DType = numpy_dtype(current().outside.read(torch, _default_dtype))
    return dtype


def _default_dtype(module: Any, key: None) -> Any:
    return module.get_default_dtype()


def _tensor(data: Any, dtype: Any = None, device: Any = None, *, copy: bool | None = None) -> Any:
    """A Python float keeps its precision, since the default dtype could change unseen."""
    if dtype is None and is_scalar(data):
        return data
    return creation.asarray(data, numpy_dtype(dtype), copy=copy)


def _full_like(input: Scalar, fill_value: Scalar, *, dtype: Any = None) -> Scalar:
    return creation.full_like(input, fill_value, numpy_dtype(dtype))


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
            raise NotImplementedError  # it is a dim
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
_CONVERSIONS = ("tensor", "as_tensor", "asarray")
_NOT_OURS = {"out", "rounding_mode"}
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
    "finfo": lambda type: functions.finfo(numpy_dtype(type)),
    "iinfo": lambda type: functions.iinfo(numpy_dtype(type)),
}


def _entry(op: Any, on_scalars: Implementation) -> Implementation:
    """Unlike torch, it takes Python's numbers, which variables often start as."""

    def implementation(*args: Any, **kwargs: Any) -> Any:
        if not ACTIVE.get():
            return op(*args, **kwargs)
        if _is_ours(op, args, kwargs):
            try:
                return on_scalars(*args, **kwargs)
            except TypeError as error:
                if "argument" not in str(error):
                    raise
            except NotImplementedError:
                pass
        return tensors.bridge().call(op, args, kwargs)

    return implementation


def _is_ours(op: Any, args: Any, kwargs: Any) -> bool:
    """Whether it is a plain call on real numbers, and NumPy's rules are to give the dtype."""
    given = [*args, *kwargs.values()]
    if any(isinstance(each, torch.Tensor) for each in given) or kwargs.keys() & _NOT_OURS:
        return False
    kinds = {kind_of_any(each).dtype.kind for each in given if tensors.is_tensor(each)}
    if current().is_torch and kinds and kinds - {"b"} != {"f"}:  # torch promotes these otherwise
        return op.__name__ in _CONVERSIONS
    if args and (is_scalar(args[0]) or isinstance(args[0], np.dtype | torch.dtype)):
        return not (current().is_torch and op.__name__ in _CONVERSIONS and not is_traced(args))
    return is_traced(given) or any(isinstance(each, Table | Part) for each in given)


STANDARD: dict[Any, Implementation] = {
    getattr(module, name): _entry(getattr(module, name), function)
    for module in (torch, torch.special)
    for name, function in _FUNCTIONS.items()
    if hasattr(module, name)
}
