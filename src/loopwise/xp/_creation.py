"""Outside compiled code, the environment gives new arrays their library and their floats' dtype."""

from collections.abc import Callable
from typing import Any

import numpy as np

from loopwise import _hosts as hosts
from loopwise._backends import python
from loopwise._environment import current_environment
from loopwise._ir.types import FLOAT64, DType
from loopwise._trace.builder import ACTIVE
from loopwise._trees import flatten

# Where each takes its dtype, if it is given by position.
CREATORS = {
    "zeros": 1,
    "ones": 1,
    "empty": 1,
    "asarray": 1,
    "full": 2,
    "arange": 3,
    "eye": 3,
    "linspace": 5,
}


def _is_compiled() -> bool:
    return bool(ACTIVE.get() or python.IS_RUNNING.get())


def default_float() -> DType:
    """A compiled function means the same in every environment."""
    return FLOAT64 if _is_compiled() else current_environment().default_dtype


def in_environment(name: str, create: Callable[..., Any]) -> Callable[..., Any]:
    def function(*args: Any, **kwargs: Any) -> Any:
        result = create(*args, **kwargs)
        if _is_compiled() or hosts.host_of(result):
            return result
        host, default = hosts.of_backend(), default_float()
        if host is hosts.numpy.HOST and default == FLOAT64:
            return result
        if name == "asarray" and (isinstance(args[0], np.ndarray) or kwargs.get("copy") is False):
            return result  # it is no new array
        is_scalar = isinstance(result, int | float | np.generic)
        if not is_scalar and type(result) is not np.ndarray:
            return result
        array = np.asarray(result)
        if array.dtype == FLOAT64 and not _names_a_dtype(name, args, kwargs):
            array = array.astype(default, copy=False)
        if host is hosts.numpy.HOST or array.dtype.kind not in "biufc":
            return array[()] if is_scalar else array
        return host.from_numpy(array, ())

    return function


def _names_a_dtype(name: str, args: Any, kwargs: Any) -> bool:
    """Outright, or by values that have one."""
    given = (*args[CREATORS[name] :], kwargs.get("dtype"))[0]
    values = flatten((args, kwargs))[0]
    typed = (x for x in values if isinstance(x, np.ndarray | np.generic))
    return given is not None or any(x.dtype.kind == "f" for x in typed)
