"""Scalars, traced or concrete: their kinds, NumPy 2 promotion, and conversion to graph values."""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from loopwise._errors import TraceError
from loopwise._ir.graph import FALSE, TRUE, Constant, Undefined, Value, Var
from loopwise._ir.ops import primitives as op
from loopwise._ir.types import BOOL, FLOAT16, FLOAT32, FLOAT64, INT64, STORED, DType, Type
from loopwise._trace.builder import Block, active, check, emit, escape_error

# A `Traced`, a Python number or a NumPy scalar. They mix freely, which no static type expresses.
Scalar: TypeAlias = Any

ONE_AT_A_TIME = "lw.elementwise passes one number at a time; for arrays use lw.blockwise or lw.jit"


class Kind(NamedTuple):
    """A dtype, and whether the value is one of Python's own numbers, which promote weakly."""

    dtype: DType
    weak: bool = False

    def __str__(self) -> str:
        return self.type.__name__ if self.weak else self.dtype.name

    @property
    def type(self) -> Any:
        """The class that such a value has in plain Python."""
        return {"b": bool, "i": int, "f": float}[self.dtype.kind] if self.weak else self.dtype.type

    @property
    def computed(self) -> DType:
        """The dtype in which a value that is stored as this kind is worked on."""
        return np.dtype(self.type) if self.weak else computed_as(self.dtype)

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def is_bool(self) -> bool:
        return self.dtype.kind == "b"


PYTHON_BOOL = Kind(BOOL, weak=True)
PYTHON_INT = Kind(INT64, weak=True)
PYTHON_FLOAT = Kind(FLOAT64, weak=True)


class Traced:
    """A scalar that is only known at run time. `protocol` gives it a number's methods."""

    __slots__ = ("block", "fits", "kind", "var")

    def __init__(self, var: Var, weak: bool, block: Block) -> None:
        self.var = var
        self.kind = Kind(var.type.dtype, weak)
        self.block = block
        # False where this stands for a Python integer that its dtype cannot hold.
        self.fits: Value = TRUE

    @property
    def blamed(self) -> list[Value]:
        return [self.var]

    def __repr__(self) -> str:
        return f"<traced {self.kind}>"


def computed_as(dtype: DType) -> DType:
    return FLOAT32 if dtype == FLOAT16 else dtype


def is_scalar(value: object) -> bool:
    if isinstance(value, np.generic):
        return value.dtype in STORED
    return isinstance(value, Traced | int | float)


def kind_of(scalar: Scalar) -> Kind:
    if isinstance(scalar, Traced):
        return scalar.kind
    if isinstance(scalar, np.generic | np.ndarray):
        if scalar.dtype in STORED and not scalar.ndim:
            return Kind(computed_as(scalar.dtype))
    elif isinstance(scalar, float):
        return PYTHON_FLOAT
    elif isinstance(scalar, int):
        return PYTHON_BOOL if isinstance(scalar, bool) else PYTHON_INT
    if refusal := getattr(scalar, "refusal", None):
        raise refusal("arithmetic")
    raise TraceError(
        f"a real number is needed here, not {describe_type(scalar)}",
        "Compiled code computes with bool, integer and float scalars.",
    )


def describe_type(value: object) -> str:
    if value is None:
        return "None"
    if type(value) is np.ndarray:
        return describe_array(Type(value.dtype, value.shape))
    if isinstance(type_ := getattr(value, "type", None), Type):
        return describe_array(type_)
    if isinstance(description := getattr(type(value), "description", None), str):
        return description
    return _with_article(str(kind_of(value)) if is_scalar(value) else type(value).__name__)


def describe_array(type: Type) -> str:
    return _with_article(f"{type.dtype}[{','.join(map(str, type.shape))}] array")


def _with_article(name: str) -> str:
    return f"an {name}" if name[0] in "aeio" else f"a {name}"


@functools.cache
def promote(*kinds: Kind) -> Kind:
    dtype = np.result_type(*(kind.type() if kind.weak else kind.dtype for kind in kinds))
    return Kind(dtype, all(kind.weak for kind in kinds))


def common_kind(scalars: Iterable[Scalar]) -> Kind:
    return promote(*map(kind_of, scalars))


def value_of(scalar: Scalar) -> Value:
    """A scalar in the graph, with its own dtype."""
    if not isinstance(scalar, Traced):
        return convert(scalar, kind_of(scalar).dtype)
    if not scalar.block.is_open:
        raise escape_error()
    if scalar.fits is not TRUE:
        check(scalar.fits, functools.partial(_does_not_fit, scalar.kind.dtype))
    return scalar.var


def _does_not_fit(dtype: DType) -> OverflowError:
    return OverflowError(
        f"a Python integer is out of bounds for {dtype}, the dtype that the same value has on "
        "other paths; give it a NumPy type that holds them all"
    )


def convert_leniently(scalar: Scalar, dtype: DType) -> tuple[Value, Value]:
    """As `convert`, but tell whether the value fits instead of failing if it does not."""
    if not isinstance(scalar, Traced):
        try:
            return convert(scalar, dtype), TRUE
        except OverflowError:
            return Undefined(dtype), FALSE
    if not scalar.block.is_open:
        raise escape_error()
    fits = scalar.fits
    if scalar.kind == PYTHON_INT and dtype.kind in "iu" and dtype != INT64:
        fits = emit(op.bitwise_and, fits, _fits_in(scalar.var, dtype))
    return cast(scalar.var, dtype), fits


def convert(scalar: Scalar, dtype: DType) -> Value:
    """A scalar in the graph, cast to `dtype`. A Python integer must fit, as NumPy demands."""
    kind = kind_of(scalar)
    must_fit = kind == PYTHON_INT and dtype.kind in "iu"
    if isinstance(scalar, Traced):
        value = value_of(scalar)
        if must_fit and dtype != INT64:
            check(_fits_in(value, dtype), functools.partial(_out_of_bounds, dtype), value)
        return cast(value, dtype)
    if must_fit and not np.iinfo(dtype).min <= scalar <= np.iinfo(dtype).max:
        raise _out_of_bounds(dtype, scalar)
    if kind == PYTHON_INT and dtype.kind != "f":
        return Constant(int(scalar), dtype)
    own = FLOAT64 if kind == PYTHON_INT else kind.dtype
    return cast(Constant(scalar, own), dtype)


def cast(value: Value, dtype: DType) -> Value:
    source = value.type.dtype
    if source == dtype:
        return value
    if source == FLOAT16 and dtype != FLOAT32:
        value = cast(value, FLOAT32)
    elif dtype == FLOAT16 and source.kind != "f":
        value = cast(value, FLOAT64)
    return emit(op.cast, value, dtype=dtype)


def _fits_in(value: Value, dtype: DType) -> Value:
    limits = np.iinfo(dtype)
    above = emit(op.less_equal, Constant(limits.min, INT64), value)
    below = emit(op.less_equal, value, Constant(min(limits.max, 2**63 - 1), INT64))
    return emit(op.bitwise_and, above, below)


def _out_of_bounds(dtype: DType, number: int) -> OverflowError:
    return OverflowError(f"Python integer {number} out of bounds for {dtype}")


def wrap(value: Value, weak: bool = False) -> Scalar:
    """The scalar for a graph value: concrete for a constant, traced otherwise."""
    if isinstance(value, Constant):
        return value.value.item() if weak else value.value
    return Traced(value, weak, active().block)


def strong(scalar: Scalar) -> Scalar:
    """The NumPy scalar that a Python number becomes on its own."""
    return wrap(value_of(scalar))


def blame(*values: object) -> list[Var]:
    """For a `TraceError`: the graph values behind these, if they are traced."""
    behind = (getattr(value, "blamed", ()) for value in values)
    return [var for each in behind for var in each if isinstance(var, Var)]


def identical(a: Any, b: Any) -> bool:
    """Whether two concrete numbers are the same, telling -0.0 from 0.0 and NaN from no NaN."""
    if type(a) is not type(b):
        return False
    return bool(a == b) and (bool(a) or str(a) == str(b)) if a == a else bool(b != b)
