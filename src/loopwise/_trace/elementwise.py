"""Lets every function on scalars act on each entry of arrays, and of masked selections."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from loopwise._errors import TraceError
from loopwise._ir.graph import Constant, Value
from loopwise._ir.ops import primitives as op
from loopwise._ir.types import FLOATS, DType, Shape
from loopwise._trace import conversions, shaping
from loopwise._trace.builder import emit
from loopwise._trace.layout import laid_out_like
from loopwise._trace.lifting import lifted
from loopwise._trace.positions import expression
from loopwise._trace.scalars import Kind, is_scalar, value_of, wrap
from loopwise._trace.storage import TracedArray, memory
from loopwise._trace.values import from_graph, graph_value, kind_of_any, operand, shape_of


class Masked:
    """`x[mask]`, whose size is traced. It keeps all of `x`, to be assigned back or reduced."""

    description = "a selection whose size depends on traced values"

    def __init__(self, entries: TracedArray, mask: Value, trailing: int) -> None:
        self.entries = entries
        self.mask = mask  # it has the dimensions of `entries`, of which the last are `trailing`
        self.trailing = trailing

    @property
    def blamed(self) -> list[Value]:
        return [self.mask]

    @property
    def kind(self) -> Kind:
        return self.entries.kind

    @property
    def dtype(self) -> DType:
        return self.entries.dtype

    def spread(self, x: Any) -> Any:
        """An operand that goes with the selected entries, as one that goes with them all."""
        if isinstance(x, Masked):
            if x.trailing != self.trailing or expression(x.mask) != expression(self.mask):
                raise self.refusal()
            return x.entries
        x = operand(x)
        leading = shape_of(x)[: max(len(shape_of(x)) - self.trailing, 0)]
        if leading not in ((), (1,)):
            raise self.refusal()
        return x

    def refusal(self, use: str = "") -> TraceError:
        return TraceError(
            "the size of this selection depends on a traced mask, and shapes must be known while "
            "compiling",
            "Keep the shape with xp.where(mask, x, 0), or assign it back: y[mask] = f(x[mask]).",
            _blame=self.blamed,
        )

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise self.refusal()

    __bool__ = __len__ = __iter__ = __getitem__ = __setitem__ = __array__ = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        if not name.startswith("_") and hasattr(np.ndarray, name):
            raise self.refusal()
        raise AttributeError(f"an array has no attribute {name!r}")


def common_shape(shapes: Sequence[Shape]) -> Shape:
    rank = max(map(len, shapes), default=0)
    columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    sizes = [set(column) - {1} or {1} for column in columns]
    if any(len(each) > 1 for each in sizes):
        listed = " ".join(map(str, shapes))
        raise ValueError(f"operands could not be broadcast together with shapes {listed}")
    return tuple(each.pop() for each in sizes)


def on_entries(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same function, for operands that broadcast. `None` is passed on as it is."""

    @functools.wraps(function, assigned=("__name__",), updated=())
    def apply(*args: Any, **kwargs: Any) -> Any:
        given = [*args, *kwargs.values()]
        if all(is_scalar(x) or x is None for x in given):
            return function(*args, **kwargs)

        def on_scalars(*scalars: Any) -> Any:
            keywords = dict(zip(kwargs, scalars[len(args) :], strict=True))
            return function(*scalars[: len(args)], **keywords)

        masked = next((x for x in given if isinstance(x, Masked)), None)
        return _apply(on_scalars, given) if masked is None else _masked(on_scalars, given, masked)

    del apply.__wrapped__
    return apply


def _apply(function: Callable[..., Any], given: list[Any]) -> Any:
    operands = [x if x is None else operand(x) for x in given]
    arrays = {n: x for n, x in enumerate(operands) if isinstance(x, TracedArray)}
    if not arrays:
        return function(*operands)
    common_shape([x.shape for x in arrays.values()])
    is_tuple = False

    def on_values(*values: Value) -> list[Value]:
        nonlocal is_tuple
        entries = dict(zip(arrays, map(wrap, values), strict=True))
        result = function(*(entries.get(n, x) for n, x in enumerate(operands)))
        is_tuple = isinstance(result, tuple)
        return [value_of(each) for each in (result if is_tuple else [result])]

    values = lifted(on_values, *(x.read() for x in arrays.values()))
    results = [laid_out_like(from_graph(value), operands) for value in values]
    return tuple(results) if is_tuple else results[0]


def _masked(function: Callable[..., Any], given: list[Any], masked: Masked) -> Any:
    def harmless(x: Any) -> Any:
        """The entries that are not selected become 1, on which no operation fails."""
        if not isinstance(x, Masked):
            return x if x is None else masked.spread(x)
        entries = masked.spread(x)
        return from_graph(emit(op.select, x.mask, entries.read(), Constant(1, entries.dtype)))

    def selection(entries: TracedArray) -> Masked:
        return Masked(entries, masked.mask, masked.trailing)

    result = _apply(function, [harmless(x) for x in given])
    return tuple(map(selection, result)) if isinstance(result, tuple) else selection(result)


def astype(x: Any, /, dtype: Any, *, copy: bool = True, device: Any = None) -> Any:
    dtype = np.dtype(dtype)
    if isinstance(x, TracedArray):
        if not copy and x.dtype == dtype:
            return x
        if dtype in FLOATS and x.view.is_whole and not x.storage.held().awaits_cast:
            return laid_out_like(TracedArray.of(x.storage.held().value, dtype), [x])
    return on_entries(lambda entry: conversions.astype(entry, dtype))(x)


def assigned(x: Any, dtype: DType, shape: Shape) -> Value:
    """What assigning `x` to entries of this dtype and shape stores, short of broadcasting."""
    x = operand(x)
    own = shape_of(x)
    while len(own) > len(shape) and own[0] == 1:
        own = own[1:]
    pairs = zip(reversed(own), reversed(shape), strict=False)
    if len(own) > len(shape) or any(size not in (1, wanted) for size, wanted in pairs):
        raise ValueError(f"could not broadcast input array from shape {own} into shape {shape}")
    return shaping.reshape(graph_value(astype(x, dtype, copy=False)), own)


def store_result(out: Any, result: Any) -> Any:
    """Put a result in an array, as `out=` and `+=` do."""
    if isinstance(out, np.ndarray):
        raise memory().write_refusal([out], ())
    target = out.entries if isinstance(out, Masked) else out
    if not isinstance(target, TracedArray):
        raise TypeError("the result can only be stored in an array")
    entries = out.spread(result) if isinstance(out, Masked) else result
    dtype, shape = kind_of_any(entries).dtype, shape_of(entries)
    if not np.can_cast(dtype, target.dtype, "same_kind"):
        raise TypeError(
            f"a result of {dtype} cannot be stored in place in an array of {target.dtype}; "
            "write x = x + y for x += y, or create the array with the wider dtype"
        )
    if common_shape([shape, target.shape]) != target.shape:
        raise ValueError(f"an output of shape {target.shape} cannot hold the shape {shape}")
    target.write(assigned(entries, target.dtype, target.shape))
    return out
