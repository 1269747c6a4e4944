"""Gives `TracedArray` the operators and methods of NumPy's arrays, and `Traced` their methods."""

import importlib
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from loopwise._errors import TraceError
from loopwise._trace import comparisons, functions, indexing, linear_algebra, manipulation, protocol
from loopwise._trace.elementwise import Masked, astype, on_entries, store_result
from loopwise._trace.layout import keeping_order
from loopwise._trace.library import REDUCTIONS
from loopwise._trace.numpy_spellings import NUMPY_SPELLINGS, multiply
from loopwise._trace.protocol import BINARY, COMPARISONS, TRACED_METHODS, UNARY, operator_method
from loopwise._trace.scalars import ONE_AT_A_TIME, Scalar, Traced, describe_array
from loopwise._trace.storage import TracedArray
from loopwise._trace.values import is_numeric, operand, shape_of

ON_ARRAYS: dict[str, Callable[[Any, Any], Any]] = {
    **{name: on_entries(function) for name, function in (BINARY | COMPARISONS).items()},
    "mul": multiply,
    "matmul": linear_algebra.matmul,
}


def is_operand(value: object) -> bool:
    return is_numeric(value) or isinstance(value, Masked | list | tuple | range)


def _only_entry(x: Any, use: str) -> Scalar:
    if x.size != 1:
        raise TraceError(
            f"{describe_array(x.type)} is {use}, which needs a single entry",
            "Reduce it with xp.any or xp.all. For a choice or an exit for each entry, use "
            "xp.where, or put the loop in lw.elementwise, lw.blockwise or lw.vmap.",
        )
    return manipulation.reshape(x, ())


def truth(x: TracedArray) -> Scalar:
    return comparisons.truth(_only_entry(x, "used as a condition"))


def _item(x: Any, *index: Any) -> Scalar:
    if not index:
        entry = _only_entry(x, "asked for its .item()")
    else:
        (key,) = index if len(index) == 1 else (index,)
        entry = (x if isinstance(key, tuple) else manipulation.reshape(x, -1))[key]
    return protocol.item(entry) if isinstance(entry, Traced) else entry.item()


def _tolist(x: Any) -> Any:
    return [_tolist(row) for row in x] if shape_of(x) else x.item()


def _rows(x: TracedArray) -> Iterator[Any]:
    return (indexing.row(x, position) for position in range(x.shape[0]))


def _in_place(function: Callable[[Any, Any], Any]) -> Any:
    return operator_method(lambda a, b: store_result(a, function(a, b)), is_operand)


def _spelled(name: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: NUMPY_SPELLINGS[getattr(np, name)](*args, **kwargs)


def _sort_in_place(x: TracedArray, axis: int = -1, *args: Any, **kwargs: Any) -> None:
    indexing.set_item(x, ..., _spelled("sort")(x, operator.index(axis), *args, **kwargs))


def _sizes_as_arguments(function: Callable[..., Any]) -> Callable[..., Any]:
    """`x.reshape(2, 3)` is `x.reshape((2, 3))`."""
    return lambda x, *sizes, **kwargs: function(
        x, *(sizes if len(sizes) < 2 else [sizes]), **kwargs
    )


def _with_plain_errors(name: str, method: Any) -> Any:
    if name.startswith("_") or not callable(method):
        return method
    return lambda *args, **kwargs: protocol.traced_call(f".{name}", method, args, kwargs)


def _tensor_attribute(x: Any, name: str) -> Any:
    """For code that is not interpreted."""
    tensors = importlib.import_module("loopwise._syntax.tensors")
    return tensors.attribute(x, name, is_torch=False, is_called=False)


def _missing_from_scalar(x: Traced, name: str) -> Any:
    if (found := _tensor_attribute(x, name)) is None:
        raise AttributeError(f"a number has no attribute {name!r}")
    return found


def _missing(x: TracedArray, name: str) -> Any:
    if (found := _tensor_attribute(x, name)) is not None:
        return found
    if name.startswith("_") or not hasattr(np.ndarray, name):
        hint = "; write xp.at(x)[i].set(v), or x[i] = v" if name == "at" else ""
        raise AttributeError(f"an array has no attribute {name!r}{hint}")
    raise TraceError(
        f"a traced array has no .{name}",
        "Use a function from loopwise.xp, or write it with a loop.",
        _blame=x.blamed,
    )


def _scalar_item(x: Traced, key: Any) -> Any:
    try:
        return indexing.get_item(operand([x]), (0, *(key if isinstance(key, tuple) else [key])))
    except IndexError:
        raise IndexError(f"invalid index to a single {x.kind}; {ONE_AT_A_TIME}") from None


_ARITHMETIC = {name: f for name, f in ON_ARRAYS.items() if name not in COMPARISONS}
_OPERATORS: dict[str, Any] = {
    **TRACED_METHODS,
    **{f"__{name}__": operator_method(f, is_operand) for name, f in ON_ARRAYS.items()},
    **{f"__r{n}__": operator_method(f, is_operand, reflected=True) for n, f in _ARITHMETIC.items()},
    **{f"__i{name}__": _in_place(f) for name, f in _ARITHMETIC.items() if name != "divmod"},
    **{f"__{name}__": on_entries(function) for name, function in UNARY.items()},
    "astype": astype,
}
_OF_ANY_SHAPE: dict[str, Any] = {
    **{
        name: _spelled(name)
        for name in (
            *("sum", "prod", "mean", "std", "max", "min", "argmax", "argmin", "any", "all"),
            *("ravel", "squeeze", "swapaxes", "take", "diagonal", "trace", "clip", "round"),
            *("cumsum", "cumprod", "argsort", "searchsorted", "repeat", "nonzero", "compress"),
        )
    },
    "astype": astype,
    "T": property(manipulation.permute_dims),
    "transpose": _sizes_as_arguments(manipulation.permute_dims),
    "reshape": _sizes_as_arguments(manipulation.reshape),
    "flatten": lambda x: manipulation.reshape(x, -1, copy=True),
    "tolist": _tolist,
    "itemsize": property(lambda x: x.dtype.itemsize),
    "to_device": lambda x, device, /, *, stream=None: x,
}
_OF_ARRAYS: dict[str, Any] = {
    **_OPERATORS,
    **_OF_ANY_SHAPE,
    **dict.fromkeys(("conj", "conjugate"), lambda x: x),
    "copy": manipulation.copied,
    "__copy__": keeping_order(manipulation.copied),
    "__deepcopy__": lambda x, memo: x.__copy__(),
    "__getitem__": indexing.get_item,
    "__setitem__": indexing.set_item,
    "__len__": lambda x: x.shape[0],
    "__iter__": _rows,
    "__bool__": lambda x: bool(truth(x)),
    "__getattr__": _missing,
    "mT": property(manipulation.matrix_transpose),
    "real": property(lambda x: x),
    "imag": property(on_entries(functions.imag)),
    "dot": _spelled("dot"),
    "var": _spelled("var"),
    "sort": _sort_in_place,
    "choose": _spelled("choose"),
    "nbytes": property(lambda x: x.size * x.dtype.itemsize),
    "fill": lambda x, value: indexing.set_item(x, ..., manipulation.reshape(value, ())),
    "item": _item,
}
_OF_SCALARS = {
    **_OF_ANY_SHAPE,
    "__getitem__": _scalar_item,
    "__iter__": None,
    "__getattr__": _missing_from_scalar,
}
_OF_MASKED = _OPERATORS | {name: _spelled(name) for name in REDUCTIONS if hasattr(np.ndarray, name)}
for _class, _methods in (Masked, _OF_MASKED), (TracedArray, _OF_ARRAYS), (Traced, _OF_SCALARS):
    for _name, _method in _methods.items():
        setattr(_class, _name, _with_plain_errors(_name, _method))
