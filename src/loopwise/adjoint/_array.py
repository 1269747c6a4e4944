"""`Array`: a value that pyadjoint can put on its tape, and that never changes."""

import functools
import inspect
import math
import operator
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, Self

import numpy as np
from pyadjoint import AdjFloat, OverloadedType, annotate_tape
from pyadjoint.optimization.optimization import serialise_bounds

from loopwise import _hosts as hosts
from loopwise._errors import TraceError
from loopwise._trace.builder import ACTIVE
from loopwise._trees import flatten
from loopwise.adjoint import _values as values

# Whether an overloaded function is running. It gets plain arrays, so any `Array` is a stray one.
IS_INSIDE = ContextVar("is_inside", default=False)

_OF_FORM = (np.shape, np.ndim, np.size, np.result_type)
_MAKE_ANOTHER = "make a new one, as with np.where, or do the writes inside an overloaded function"


def is_taped(value: object) -> bool:
    return isinstance(value, Array | AdjFloat)


def stray(kind: str) -> TraceError:
    return TraceError(
        f"the function reads an {kind} that is not one of its arguments, so the tape would lose it",
        "Overload the function, and pass that as an argument, alone or in tuples, lists, dicts "
        "or dataclasses. For a constant, take its plain value beforehand.",
    )


def plain(value: Any) -> Any:
    """What an `Array` or an `AdjFloat` holds. Nobody may write to it."""
    if isinstance(value, Array):
        return value._contents()
    return float(value) if isinstance(value, AdjFloat) else value


def _operate(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    from loopwise.adjoint._overloads import operate

    return operate(function, args, kwargs)


def _operator(function: Callable[..., Any], *, is_reflected: bool = False) -> Any:
    def method(self: "Array", *others: Any) -> Any:
        if not all(
            is_taped(each) or values.is_array(each) or isinstance(each, int | float | list | tuple)
            for each in others
        ):
            self._contents()  # so that compiled code gets the clearer error
            return NotImplemented
        return (
            _operate(function, *others, self) if is_reflected else _operate(function, self, *others)
        )

    return method


def _operators(function: Callable[..., Any]) -> tuple[Any, Any]:
    return _operator(function), _operator(function, is_reflected=True)


def _method(function: Any) -> Any:
    return lambda self, *args, **kwargs: function(self, *args, **kwargs)


def _conversion(name: str, convert: Callable[..., Any]) -> Any:
    return lambda self, *args, **kwargs: convert(self._off_tape(name), *args, **kwargs)


@functools.cache
def _positional(function: Callable[..., Any]) -> list[str]:
    try:
        listed = inspect.signature(function).parameters.values()
    except ValueError:
        return []
    return [each.name for each in listed if each.kind < each.VAR_POSITIONAL]


class Array(OverloadedType):  # type: ignore[misc]
    """A copy of an array from any library, as a variable of pyadjoint's.

    Operators, indexing and NumPy's functions are taped, and give an `Array`, or an `AdjFloat` for
    a single float. What would leave the tape, such as `float(x)`, is a `TypeError` while
    annotating. An `Array` never changes: `x += y` makes a new one, as it does for a float.

    As in NumPy, it has `shape`, `dtype`, `ndim` and `size`. These are taped: `T`, `mT`, `all`,
    `any`, `argmax`, `argmin`, `astype`, `clip`, `copy`, `cumprod`, `cumsum`, `dot`, `flatten`,
    `max`, `mean`, `min`, `prod`, `ravel`, `reshape`, `squeeze`, `std`, `sum`, `trace`, `transpose`
    and `var`. `item` and `tolist` would leave the tape.

    Parameters
    ----------
    values
        An array, a number or nested lists. Any `Array` or `AdjFloat` among them stays on the tape.
    """

    __module__ = "loopwise.adjoint"

    _value: Any
    _lent: Any = None  # the copy that `value` has handed out, if its library cannot lock one

    def __init__(self, values: Any) -> None:
        super().__init__()
        if not any(map(is_taped, flatten(values)[0])):
            self._hold(values)
            return
        made = _operate(np.array, values)
        self._hold(plain(values if isinstance(values, Array) else made))
        self.block_variable = made.block_variable
        self.block_variable.output = self

    def _hold(self, value: Any) -> None:
        array = hosts.as_array(
            np.asarray(value) if isinstance(value, int | float | tuple) else value, "values"
        )
        self._value, self._lent = values.copied(array[0]), None

    @classmethod
    def _sharing(cls, array: Any) -> Self:
        """Around the contents of another."""
        made = object.__new__(cls)
        OverloadedType.__init__(made)
        made._value = array
        return made

    def _contents(self) -> Any:
        if IS_INSIDE.get() or ACTIVE.get():
            raise stray("Array")
        if self._lent is not None and not values.are_equal(self._lent, self._value):
            self._lent = None
            raise ValueError(f"the .value of an Array was written to; {_MAKE_ANOTHER}")
        return self._value

    def _off_tape(self, how: str) -> np.ndarray[Any, Any]:
        contents = self._contents()
        if annotate_tape():
            raise TypeError(
                f"{how} would take an Array off the tape. Use it inside an overloaded function, "
                "or take .value if no derivative should pass."
            )
        array = values.to_numpy(contents)
        return array if array is contents else array.copy()

    @property
    def value(self) -> Any:
        """The array, in its own library and off the tape. It must not be written to."""
        contents = self._contents()
        if values.library_of(contents) in ("NumPy", "JAX"):
            return contents
        if self._lent is None:
            self._lent = values.copied(contents)
        return self._lent

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._value.shape)

    @property
    def dtype(self) -> Any:
        return self._value.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an Array with no dimensions has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"Array({self._value!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Array, (self._contents(),)

    def __deepcopy__(self, memo: Any = None) -> "Array":
        return Array(self)

    copy = __copy__ = __deepcopy__

    # Taped operations.

    __add__, __radd__ = _operators(operator.add)
    __sub__, __rsub__ = _operators(operator.sub)
    __mul__, __rmul__ = _operators(operator.mul)
    __truediv__, __rtruediv__ = _operators(operator.truediv)
    __floordiv__, __rfloordiv__ = _operators(operator.floordiv)
    __mod__, __rmod__ = _operators(operator.mod)
    __pow__, __rpow__ = _operators(operator.pow)
    __matmul__, __rmatmul__ = _operators(operator.matmul)
    __and__, __rand__ = _operators(operator.and_)
    __or__, __ror__ = _operators(operator.or_)
    __xor__, __rxor__ = _operators(operator.xor)
    __neg__, __pos__ = _operator(operator.neg), _operator(operator.pos)
    __abs__, __invert__ = _operator(abs), _operator(operator.invert)
    __lt__, __gt__ = _operators(operator.lt)
    __le__, __ge__ = _operators(operator.le)
    __eq__, __ne__ = _operator(operator.eq), _operator(operator.ne)
    __hash__ = object.__hash__

    sum, prod, mean, std, var = map(_method, (np.sum, np.prod, np.mean, np.std, np.var))
    min, max, argmin, argmax = map(_method, (np.min, np.max, np.argmin, np.argmax))
    all, any, cumsum, cumprod = map(_method, (np.all, np.any, np.cumsum, np.cumprod))
    dot, trace, clip, astype = map(_method, (np.dot, np.trace, np.clip, np.astype))
    ravel, flatten, squeeze = map(_method, (np.ravel, np.ravel, np.squeeze))
    T, mT = property(np.transpose), property(np.matrix_transpose)  # noqa: N815

    def reshape(self, *shape: Any) -> Any:
        return _operate(np.reshape, self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Any:
        return _operate(np.transpose, self, axes[0] if len(axes) == 1 else axes or None)

    def __getitem__(self, index: Any) -> Any:
        parts = flatten(index)[0]
        has_mask = any(isinstance(each, np.ndarray) and each.dtype == bool for each in parts)
        if has_mask and not any(map(is_taped, parts)):  # it decides a shape, so it is no argument
            return _operate(lambda array: array[index], self)
        return _operate(operator.getitem, self, index)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        self._refuse_write(args[0] if method == "at" else kwargs.get("out"))
        return _operate(ufunc if method == "__call__" else getattr(ufunc, method), *args, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in _OF_FORM:
            return function(*(_form(x) if isinstance(x, Array) else x for x in args), **kwargs)
        named = dict(zip(_positional(function), args, strict=False)) | kwargs
        self._refuse_write(named.get("out"))
        if function is np.nan_to_num and not named.get("copy", True):
            self._refuse_write(self)
        return _operate(function, *args, **kwargs)

    # Refusals.

    @staticmethod
    def _refuse_write(targets: Any) -> None:
        if any(isinstance(each, Array) for each in flatten(targets)[0]):
            raise TypeError(f"an Array cannot be written to; {_MAKE_ANOTHER}")
        if targets is not None and annotate_tape():
            raise TypeError(
                "writing the result to a plain array would take it off the tape; "
                "write y = y + x for y += x, and leave out out="
            )

    def __setitem__(self, index: Any, value: Any) -> None:
        self._refuse_write(self)

    __float__, __int__ = _conversion("float()", float), _conversion("int()", int)
    __bool__ = _conversion("a truth test", bool)
    item = _conversion("item()", np.ndarray.item)
    tolist = _conversion("tolist()", np.ndarray.tolist)
    # Without this one, `torch.tensor` would read the entries one by one, as floats.
    __dlpack__ = _conversion("conversion", lambda array, **how: array.copy().__dlpack__(**how))

    def __dlpack_device__(self) -> Any:
        return self._off_tape("conversion").__dlpack_device__()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if sys._getframe(1).f_code is serialise_bounds.__code__:
            # `minimize` counts its bounds with `np.array`, where each must be one entry. Nothing
            # but the caller tells that from a conversion.
            entry = np.empty((), object)
            entry[()] = self
            return entry
        return np.array(self._off_tape("conversion"), dtype, copy=copy)

    # pyadjoint's protocol, none of which is taped.

    @classmethod
    def _ad_init_object(cls, obj: Any) -> Self:
        return cls._sharing(obj._contents()) if isinstance(obj, Array) else cls(plain(obj))

    def _like(self, value: Any, name: str) -> Any:
        return values.like(plain(value), self._contents(), name)

    def _ad_init_zero(self, dual: bool = False) -> "Array":
        return Array(values.zeros_like(self._contents()))

    def _ad_convert_riesz(self, value: Any, riesz_map: Any = None) -> "Array":
        if riesz_map not in (None, "l2"):
            raise ValueError(f"the only Riesz map of an Array is 'l2'; got {riesz_map!r}")
        return Array(self._like(value, "the derivative"))

    def _ad_copy(self) -> Self:
        return self._ad_init_object(self)

    _ad_create_checkpoint = _ad_copy

    def _ad_restore_at_checkpoint(self, checkpoint: Any) -> Self:
        return self._ad_init_object(checkpoint)

    def _ad_mul(self, other: Any) -> "Array":
        with values.precision([self._value]):
            return Array(self._contents() * float(other))

    def _ad_add(self, other: Any) -> "Array":
        with values.precision([self._value]):
            return Array(self._contents() + self._like(other, "the step"))

    def _ad_imul(self, other: Any) -> None:
        self._hold(self._ad_mul(other)._value)
        self.clear_block_variable()

    def _ad_iadd(self, other: Any) -> None:
        self._hold(self._ad_add(other)._value)
        self.clear_block_variable()

    def _ad_dot(self, other: Any) -> float:
        pair = self._contents(), self._like(other, "the other factor")
        return float(np.vdot(*(values.to_numpy(each).astype(float) for each in pair)))

    def _ad_dim(self) -> int:
        return self.size

    @staticmethod
    def _ad_to_list(m: Any) -> list[Any]:
        return list(values.to_numpy(Array._ad_init_object(m)._value).ravel().tolist())

    @staticmethod
    def _ad_assign_numpy(dst: Any, src: Any, offset: int) -> tuple["Array", int]:
        old = Array._ad_init_object(dst)
        end = offset + old.size
        return Array(old._like(np.reshape(src[offset:end], old.shape), "the new control")), end

    @property
    def _ad_str(self) -> str:
        return f"Array{list(self.shape)}"


def _giving_way(hook: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(hook)
    def unless_beside_an_array(*args: Any, **kwargs: Any) -> Any:
        if any(isinstance(each, Array) for each in args):
            return NotImplemented
        return hook(*args, **kwargs)

    return unless_beside_an_array


# NumPy asks the first operand first, and an `AdjFloat` would pass itself on as a plain float.
AdjFloat.__array_ufunc__ = _giving_way(AdjFloat.__array_ufunc__)


def _form(array: Array) -> np.ndarray[Any, Any]:
    return np.broadcast_to(np.zeros((), values.dtype_of(array._value)), array.shape)


def taped(value: Any) -> Any:
    """A result as pyadjoint's: an `AdjFloat` for a single float, and an `Array` for any array."""
    if not values.is_array(value):
        return value
    if not value.shape and values.is_float(value):
        return AdjFloat(float(values.to_numpy(value)))
    return Array(value)
