"""The table of ATen's operators, and what an entry is given.

An entry is a pure function that Python runs, uninterpreted, inside a trace. It gets:

- the schema's positional arguments by position, and the others by keyword, defaults included;
- a traced array for each tensor, or a traced scalar if that has no dimensions;
- NumPy's dtypes for torch's, and none of the arguments that only say where results are kept;
- Python's numbers as they are, except that a float which keeps changing is a traced scalar.
  Testing such a one makes it a constant again;
- `result`, if it has that parameter: the `Type` of the output, or a tuple of them;
- `key`, if it has that parameter: a fresh key for `loopwise.random`.

torch's meta kernel has checked the arguments by then, and results are cast to its dtypes.
Returning `NotImplemented` leaves a call to torch's decomposition, or else refuses it.
Views, and the in-place and `out=` forms of an operator, need no entry.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch

F = TypeVar("F", bound=Callable[..., Any])

aten = torch.ops.aten


class Entry(NamedTuple):
    function: Callable[..., Any]
    promotes: bool
    is_concrete: bool


TABLE: dict[Any, Entry] = {}


def implements(*ops: Any, promotes: bool = False, is_concrete: bool = False) -> Callable[[F], F]:
    """Enter a function for these overloads. A packet stands for all that change no argument.

    With `promotes`, the tensors and the schema's `Scalar`s first take one dtype: the result's,
    or if that is bool, the one that torch would compare them in. One that `is_concrete` has a
    shape that depends on values, so it gets NumPy's arrays and no `result`, and cannot be traced.
    """

    def enter(function: F) -> F:
        for op in ops:
            for overload in _overloads(op):
                TABLE[overload] = Entry(function, promotes, is_concrete)
        return function

    return enter


def _overloads(op: Any) -> list[Any]:
    if not hasattr(op, "overloads"):
        return [op]
    every = (getattr(op, name) for name in op.overloads())
    return [each for each in every if not each._schema.is_mutable]
