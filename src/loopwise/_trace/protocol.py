"""Gives `Traced` the operators and methods of a number."""

import importlib
import operator
from collections.abc import Callable
from enum import Enum
from typing import Any, NoReturn

import numpy as np

from loopwise._environment import current_environment, describe
from loopwise._errors import TraceError
from loopwise._trace import arithmetic, comparisons, conversions, functions, python_numbers
from loopwise._trace.numpy_spellings import NUMPY_SPELLINGS
from loopwise._trace.scalars import Scalar, Traced, blame, is_scalar, value_of, wrap

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12")
DEVICE = "cpu"

# Keyed by the name of the special method, without its underscores.
BINARY: dict[str, Callable[[Scalar, Scalar], Scalar]] = {
    "add": arithmetic.add,
    "sub": arithmetic.subtract,
    "mul": arithmetic.multiply,
    "truediv": arithmetic.divide,
    "floordiv": arithmetic.floor_divide,
    "mod": arithmetic.remainder,
    "divmod": arithmetic.divide_with_remainder,
    "pow": arithmetic.power,
    "and": arithmetic.bitwise_and,
    "or": arithmetic.bitwise_or,
    "xor": arithmetic.bitwise_xor,
    "lshift": arithmetic.bitwise_left_shift,
    "rshift": arithmetic.bitwise_right_shift,
}
COMPARISONS: dict[str, Callable[[Scalar, Scalar], Scalar]] = {
    "eq": comparisons.equal,
    "ne": comparisons.not_equal,
    "lt": comparisons.less,
    "le": comparisons.less_equal,
    "gt": comparisons.greater,
    "ge": comparisons.greater_equal,
}
UNARY: dict[str, Callable[[Scalar], Scalar]] = {
    "neg": arithmetic.negative,
    "pos": arithmetic.positive,
    "abs": arithmetic.absolute,
    "invert": arithmetic.invert,
}


_OPERATOR_UFUNCS = {getattr(np, f.__name__, None) for f in (BINARY | COMPARISONS).values()}


def native_operator(name: str) -> Any:
    """Python's own function for an operator."""
    return divmod if name == "divmod" else getattr(operator, f"__{name}__")


def operator_method(
    function: Callable[[Any, Any], Any], accepts: Callable[[Any], bool], *, reflected: bool = False
) -> Any:
    def method(self: Any, other: Any) -> Any:
        if not accepts(other) and not isinstance(other, complex):
            return NotImplemented
        return function(other, self) if reflected else function(self, other)

    return method


def _refuse(use: str, remedy: str) -> Callable[..., NoReturn]:
    def method(self: Any, *args: object, **kwargs: object) -> NoReturn:
        name = self.kind if isinstance(self, Traced) else "array"
        raise TraceError(
            f"a traced {name} is {use}, but its value is only known at run time",
            remedy,
            _blame=blame(self),
        )

    return method


def _dispatch(op: Any, args: Any, kwargs: Any) -> Any:
    try:
        return current_environment().dispatch(op, *args, **kwargs)
    except NotImplementedError:
        raise unregistered(op, *args) from None


def _torch_function(cls: type, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    """Reached only from code that is not interpreted."""
    return importlib.import_module("loopwise._syntax.calls").call(op, args, kwargs or {})


def unregistered(op: Any, *args: Any) -> TraceError:
    return TraceError(
        f"{describe(op)} cannot take traced values",
        "Write it in Python, and either call that or name it with "
        "lw.current_environment().register(function, implementation).",
        _blame=blame(*args),
    )


def _plain_options(kwargs: dict[str, Any]) -> dict[str, Any]:
    """Without those of NumPy's options that ask for nothing, which wrappers tend to pass on."""
    options = {
        name: value
        for name, value in kwargs.items()
        if name != "subok" and not (name in ("order", "like") and value is None)
    }
    if options.get("where") is True:  # older ufuncs have no signature to give that default
        del options["where"]
    if isinstance(copy := options.get("copy"), Enum):  # NumPy 1's spelling
        options["copy"] = {"ALWAYS": True, "NEVER": False, "IF_NEEDED": None}[copy.name]
    return options


def traced_call(name: str, on_traced: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call our version of a function, which may take fewer options than the original."""
    try:
        return on_traced(*args, **_plain_options(kwargs))
    except TypeError as error:
        if "argument" in str(error):
            raise TraceError(
                f"{name} does not take these arguments on traced values ({error})",
                "Pass its operands by position, and only the options that loopwise.xp has.",
                _blame=blame(*args),
            ) from None
        raise


def _refuse_jax(self: Traced) -> NoReturn:
    raise TraceError(
        "JAX's functions cannot take traced values",
        "Use loopwise.xp or math, such as xp.sin for jnp.sin, or call JAX outside the function.",
        _blame=blame(self),
    )


def _array_ufunc(self: Traced, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
    # `np.float64(2) * x` arrives here too, and an operator is not for the registry to redefine.
    if ufunc in _OPERATOR_UFUNCS and method == "__call__" and kwargs.keys() <= {"out"}:
        return NUMPY_SPELLINGS[ufunc](*args, **kwargs)
    return _dispatch(ufunc if method == "__call__" else getattr(ufunc, method), args, kwargs)


def _is_integer(x: Scalar) -> Scalar:
    is_whole = operator.eq(x, functions.ELEMENTWISE["trunc"](x))
    return comparisons.truth(is_whole & functions.isfinite(x))


def item(x: Traced) -> Scalar:
    return conversions.to_int(x) if x.kind.dtype.kind in "iu" else _weakened(x)


def _weakened(x: Traced) -> Scalar:
    return x if x.kind.is_float else wrap(value_of(x), weak=True)


def _namespace(self: Any, /, api_version: str | None = None) -> Any:
    if api_version not in (None, *API_VERSIONS):
        raise ValueError(f"version {api_version!r} of the Array API is not one of {API_VERSIONS}")
    return importlib.import_module("loopwise.xp")


def require_device(device: Any) -> None:
    if device not in (None, DEVICE):
        raise ValueError(f"the only device is {DEVICE!r}, not {device!r}")


_AS_NUMBER = (
    "Make it a constant: name the argument in static=, or use a function that loopwise has."
)
# What scalars and arrays have in common.
TRACED_METHODS: dict[str, Any] = {
    "__index__": _refuse("needed as a Python integer", _AS_NUMBER),
    "__int__": _refuse("needed as a Python integer", _AS_NUMBER),
    "__float__": _refuse("needed as a Python float", _AS_NUMBER),
    "__complex__": _refuse("needed as a complex number", "Keep the two parts as real numbers."),
    "__hash__": _refuse("used as a key", "Use a list and an index."),
    "__str__": _refuse("turned into text", "Only the message of an exception can hold one."),
    "__format__": _refuse("turned into text", "Only the message of an exception can hold one."),
    "__array__": _refuse(
        "needed as one of NumPy's own arrays", "Use a function that loopwise has, or write it out."
    ),
    "__array_ufunc__": _array_ufunc,
    "__array_function__": lambda self, op, types, args, kwargs: _dispatch(op, args, kwargs),
    "__torch_function__": classmethod(_torch_function),
    # JAX looks this up on any argument that it does not know, and does not always call it.
    "__jax_array__": property(_refuse_jax),
    "__array_namespace__": _namespace,
    "__dlpack__": _refuse("exported to another library", "Use a function from loopwise.xp."),
    "__dlpack_device__": lambda self: np.empty(0).__dlpack_device__(),
    "device": DEVICE,
}
_METHODS: dict[str, Any] = {
    **TRACED_METHODS,
    **{f"__{name}__": operator_method(f, is_scalar) for name, f in (BINARY | COMPARISONS).items()},
    **{f"__r{name}__": operator_method(f, is_scalar, reflected=True) for name, f in BINARY.items()},
    **{f"__{name}__": function for name, function in UNARY.items()},
    **{f"__{name}__": python_numbers.MATH[name] for name in ("floor", "ceil", "trunc")},
    "__round__": python_numbers.builtin_round,
    "__bool__": _refuse(
        "tested by code that loopwise cannot see into",
        "Write the test with `if` in a Python function, or choose with xp.where.",
    ),
    "__copy__": lambda self: self,
    "__deepcopy__": lambda self, memo: self,
    "dtype": property(lambda self: self.kind.dtype),
    "shape": (),
    "ndim": 0,
    "size": 1,
    "real": property(functions.real),
    "imag": property(functions.imag),
    "conjugate": functions.real,
    "copy": functions.real,
    "item": item,
    "is_integer": _is_integer,
}
for _name, _method in _METHODS.items():
    setattr(Traced, _name, _method)
