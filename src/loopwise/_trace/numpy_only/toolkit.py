"""What the compositions are written with."""

from collections.abc import Callable
from typing import Any

import numpy as np

from loopwise._errors import TraceError
from loopwise._trace.numpy_spellings import NUMPY_SPELLINGS
from loopwise._trace.scalars import blame
from loopwise._trace.values import kind_of_any


class _Namespace:
    """NumPy's names for our own functions, which give traced arrays and ignore registrations."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return NUMPY_SPELLINGS[getattr(np, name)]


nx = _Namespace()


def is_float(x: Any) -> bool:
    return kind_of_any(x).is_float


def inexact(x: Any) -> Any:
    """As an array of floats."""
    x = nx.asarray(x)
    return x if is_float(x) else nx.astype(x, np.float64)


def unsupported(what: str, remedy: str, *operands: Any) -> TraceError:
    return TraceError(f"{what} cannot take traced values", remedy, _blame=blame(*operands))
