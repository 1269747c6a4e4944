"""The standard entries of the registry: functions from `math`, NumPy and the builtins."""

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from loopwise._environment import describe
from loopwise._syntax import access, calls, iteration, local_arrays, opaque, prelude, summation
from loopwise._syntax.builtin_functions import interpreted
from loopwise._syntax.deferred import is_traced
from loopwise._syntax.session import LONGEST_EXACT_SERIES, current
from loopwise._trace import conversions, python_numbers
from loopwise._trace.builder import ACTIVE
from loopwise._trace.numpy_private import NUMPY_PRIVATE
from loopwise._trace.numpy_spellings import NUMPY_CREATION, NUMPY_SPELLINGS
from loopwise._trace.protocol import traced_call
from loopwise._trace.scalars import is_scalar
from loopwise._trace.table import Table

Implementation = Callable[..., Any]

# What happened to be in memory would be compiled in, and make a new program each time.
_REPEATABLE: dict[Any, Implementation] = {np.empty: np.zeros, np.empty_like: np.zeros_like}


def entry(
    op: Any, on_traced: Implementation, *, is_numpy: bool = False, is_xp: bool = False
) -> Implementation:
    """Use `op` itself wherever it means the same, and `on_traced` elsewhere."""

    def implementation(*args: Any, **kwargs: Any) -> Any:
        if ACTIVE.get() is None:
            return op(*args, **kwargs)
        given = [*args, *kwargs.values()]
        lazy = Table | iteration.Part if is_numpy else Table | Iterator | range
        if is_traced(given) or any(isinstance(each, lazy) for each in given):
            return traced_call(describe(op), on_traced, args, kwargs)
        # Among scalars, NumPy's array is a table, which is better made once than for each element.
        if op in NUMPY_CREATION and (is_xp or not current().is_elementwise):
            large = local_arrays.if_large(lambda: on_traced(*args, **kwargs))
            if large is not None:
                return large
        is_typed = any(isinstance(each, np.generic) for each in args)
        keeps_departures = not is_numpy or isinstance(op, np.ufunc)  # on dtypes and on bools
        if is_typed and keeps_departures and all(map(is_scalar, given)):
            return traced_call(describe(op), on_traced, args, kwargs)
        try:
            return opaque.call(_REPEATABLE.get(op, op), args, kwargs)
        except np.linalg.LinAlgError:
            if current().is_trying:
                raise
            return traced_call(describe(op), on_traced, args, kwargs)  # which has inf or NaN
        except (ValueError, OverflowError, ZeroDivisionError):
            if is_numpy or current().is_trying or not all(map(is_scalar, args)):
                raise
            return on_traced(*args, **kwargs)  # which has inf or NaN for this

    return implementation


def _combinatorial(function: Implementation) -> Implementation:
    def count(*numbers: Any) -> Any:
        for number in numbers:
            current().prefer_concrete(number, LONGEST_EXACT_SERIES, numbers=True)
        return calls.call(function, numbers, {})

    return count


def _conversion(special: str, on_scalar: Implementation) -> Implementation:
    def convert(value: Any, /, *args: Any, **kwargs: Any) -> Any:
        if method := access.special_method(value, special):
            return calls.call(method, args, kwargs)
        return on_scalar(value, *args, **kwargs)

    return convert


_PYTHON: dict[Any, Implementation] = {
    **{
        getattr(math, name): function
        for name, function in python_numbers.MATH.items()
        if hasattr(math, name)
    },
    math.gcd: interpreted(prelude.gcd),
    math.lcm: interpreted(prelude.lcm),
    math.isqrt: interpreted(prelude.isqrt),
    math.comb: _combinatorial(prelude.comb),
    math.perm: _combinatorial(prelude.perm),
    math.factorial: _combinatorial(prelude.perm),
    math.prod: interpreted(prelude.product),
    math.fsum: lambda terms, /: python_numbers.fsum(iteration.items(terms)),
    int: _conversion("__int__", lambda x: conversions.to_int(x)),
    float: _conversion("__float__", conversions.to_float),
    round: _conversion("__round__", python_numbers.builtin_round),
    operator.index: conversions.to_index,
}
if hasattr(math, "sumprod"):
    _PYTHON[math.sumprod] = interpreted(summation.sum_of_products)

STANDARD: dict[Any, Implementation] = {
    **{op: entry(op, function) for op, function in _PYTHON.items()},
    **{op: entry(op, function, is_numpy=True) for op, function in NUMPY_SPELLINGS.items()},
    **{op: entry(op, function, is_numpy=True) for op, function in NUMPY_PRIVATE.items()},
}
