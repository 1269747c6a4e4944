"""`sum` and `math.sumprod`, which keep the rounding errors of Python's own floats from 3.12 on.

Like the prelude, this is interpreted. NumPy's scalars and arrays are added plainly, as in Python.
"""

import math
from collections.abc import Iterable
from typing import Any

from loopwise._trace.python_numbers import python_type, two_product, two_sum

# The items whose errors `sum` keeps: none in Python 3.11, then floats, and from 3.14 integers too.
COMPENSATED = tuple(cls for cls in (float, int, bool) if sum([1e16, cls(1), cls(1)]) > 1e16)


def plain_total(items: Iterable[Any], /, start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


def compensated_total(items: Iterable[Any], /, start: Any = 0) -> Any:
    lost = 0.0
    for item in items:
        if python_type(start) is not float or python_type(item) is None:
            start, lost = _restored(start, lost, 0.0) + item, 0.0
        elif python_type(item) in COMPENSATED:
            start, error = two_sum(start, float(item))
            lost = lost + error
        else:
            start = start + item
    return _restored(start, lost, 0.0)


def sum_of_products(p: Iterable[Any], q: Iterable[Any], /) -> Any:
    """In three times the precision, by the method of Ogita, Rump and Oishi."""
    total, lost, rest = 0, 0.0, 0.0
    for a, b in zip(p, q, strict=True):
        types = python_type(a), python_type(b)
        if python_type(total) is None or None in types or float not in types:
            total, lost, rest = _restored(total, lost, rest) + a * b, 0.0, 0.0
        else:
            product, product_error = two_product(float(a), float(b))
            total, sum_error = two_sum(float(total), product)
            lost, first = two_sum(lost, product_error)
            lost, second = two_sum(lost, sum_error)
            rest = rest + first + second
    return _restored(total, lost, rest)


def _restored(total: Any, lost: float, rest: float) -> Any:
    if (lost == 0 and rest == 0) or not math.isfinite(lost):
        return total
    total, error = two_sum(lost, total)
    return rest + error + total
