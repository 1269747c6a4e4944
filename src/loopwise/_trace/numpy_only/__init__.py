"""The functions that the Array API lacks or spells otherwise, with NumPy's signatures.

Each is a composition of others, in a module that is imported when one of its names is first used.
"""

import functools
from typing import Any

import numpy as np

from loopwise._trace.library import Implementation, lazily, refused

_MODULES = {
    "algebra": "cross polyval polyder vander convolve correlate matvec vecmat tensordot",
    "assembly": "split array_split hsplit vsplit dsplit dstack block atleast_3d flipud fliplr "
    "rot90 tri diagflat ascontiguousarray logspace meshgrid pad",
    "calculus": "cumsum cumprod diff ediff1d trapezoid gradient interp unwrap",
    "entries": "isclose allclose array_equal select choose heaviside float_power fix isposinf "
    "isneginf logaddexp2 isreal iscomplex isrealobj iscomplexobj",
    "picking": "take delete insert fill_diagonal put_along_axis copyto",
    "statistics": "sort argsort digitize average ptp median quantile percentile nanprod nanvar "
    "nanstd corrcoef",
}

# The ufuncs that have the methods `reduce`, `accumulate` and `outer`, and those with just the last.
_FOLDING = (
    "add subtract multiply divide maximum minimum fmax fmin hypot logaddexp logical_and logical_or "
    "logical_xor bitwise_and bitwise_or bitwise_xor"
)
_PAIRING = "power remainder arctan2 equal not_equal less less_equal greater greater_equal"

UFUNC_METHODS: dict[Any, Implementation] = {
    getattr(getattr(np, name), method): functools.partial(function, name)
    for method, function in lazily("numpy_only.ufunc_methods", "reduce accumulate outer").items()
    for name in (f"{_FOLDING} {_PAIRING}" if method == "outer" else _FOLDING).split()
}
NUMPY_VARYING = {
    **refused("unique argwhere flatnonzero extract compress bincount trim_zeros"),
    **refused("union1d intersect1d setdiff1d setxor1d"),
}
joined_by = lazily("numpy_only.assembly", "joined_by")["joined_by"]
NUMPY_ONLY = dict(NUMPY_VARYING)
for _module, _names in _MODULES.items():
    NUMPY_ONLY |= lazily(f"numpy_only.{_module}", _names)
