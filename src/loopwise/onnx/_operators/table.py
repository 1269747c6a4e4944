"""The table of ONNX's operators, and what an entry is given.

An entry is a pure function that Python runs, uninterpreted, inside a trace. It must not write to
its inputs. Its signature says what it gets:

- Positional parameters are the node's inputs, in order; `*rest` takes variadic ones. A tensor is a
  traced array, or a scalar (traced, or NumPy's) if it has no dimensions. An omitted input is the
  parameter's default, or else `None`. A sequence is a list.
- The inputs that `static` names are NumPy's arrays, 0-d ones too, since they decide a shape.
- Attributes go to the parameters of their names, which are keyword-only, or positional where a
  later opset made the attribute an input. They are ints, floats, strs, tuples of those, or NumPy's
  arrays. An absent one is the schema's default, else the parameter's, else `None`. A node that
  sets an attribute which the entry does not take, to other than its default, is refused.
- `version`, if it has that parameter: the opset in which the node's schema last changed.
- `outputs`, if it has that parameter: how many outputs the node has.

It returns a tensor, or a tuple of at least `outputs` of them, in the dtypes that ONNX specifies,
except that float16 is held as float32. NumPy's arrays and scalars will do, but Python's numbers
will not. It raises `UnsupportedError` for what it cannot do and `ValueError` for what ONNX forbids;
the interpreter adds the operator's name. Returning `NotImplemented`, or having no entry, leaves a
node to the function body of its schema.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np
import onnx

from loopwise._errors import TraceError
from loopwise._ir.types import STORED, DType
from loopwise._syntax.session import current

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


class UnsupportedError(TraceError, NotImplementedError):
    """A model is valid, but loopwise cannot run it."""


class Entry(NamedTuple):
    function: Callable[..., Any]
    parameters: Mapping[str, inspect.Parameter]
    static: frozenset[str]


TABLE: dict[str, Entry] = {}


def implements(*ops: str, static: str | Iterable[str] = ()) -> Callable[[F], F]:
    """Enter a function for these operators of the default domain."""
    names = frozenset([static] if isinstance(static, str) else static)

    def enter(function: F) -> F:
        parameters = inspect.signature(function).parameters
        assert names <= parameters.keys() and not TABLE.keys() & ops, ops
        TABLE.update(dict.fromkeys(ops, Entry(function, parameters, names)))
        return function

    return enter


def dtype_from(code: int) -> DType:
    """NumPy's dtype for one of `TensorProto`'s codes."""
    if code not in onnx.helper.get_all_tensor_dtypes():
        raise ValueError(f"{code} is not the code of an element type")
    dtype: DType = onnx.helper.tensor_dtype_to_np_dtype(code)
    if dtype not in STORED:
        name = onnx.TensorProto.DataType.Name(code).lower()
        raise UnsupportedError(f"tensors of {name} are not supported")
    return dtype


def chosen(attribute: str, value: Any, choices: Mapping[Any, T]) -> T:
    """What an attribute's value stands for."""
    if value not in choices:
        raise UnsupportedError(f"{attribute}={value!r} is not supported")
    return choices[value]


def widened(dtype: DType) -> DType:
    """`compute_dtype` may make a model's floats wider, but never narrower."""
    wanted = current().options.compute_dtype
    return np.promote_types(dtype, wanted) if dtype.kind == "f" and wanted is not None else dtype
