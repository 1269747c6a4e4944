"""Random numbers from a counter-based generator, for any library's arrays and in compiled code.

A draw with a key depends on nothing else. One without takes a fresh seed from the environment,
or from torch's generator if the call has tensors.
"""

from typing import Any

import numpy as np

from loopwise._ir.types import INT64
from loopwise.random import _distributions, _drawing

__all__ = ["integers", "key", "normal", "split", "uniform"]


def key(seed: Any) -> Any:
    """Return the key, which is one int64, for an integer of up to 64 bits or for each in an array.

    Examples
    --------
    >>> from loopwise import random
    >>> float(random.uniform(key=random.key(0))) == float(random.uniform(key=random.key(0)))
    True
    """
    return _drawing.key(seed)


def split(key: Any, n: int = 2) -> Any:
    """Return `n` new keys, along a new first axis. Their draws are independent of the old key's.

    Examples
    --------
    >>> from loopwise import random
    >>> first, second = random.split(random.key(0))
    >>> random.split(random.split(first, 5), 3).shape
    (3, 5)
    """
    return _drawing.split(key, n)


def uniform(
    low: Any = 0, high: Any = 1, shape: Any = (), dtype: Any = None, key: Any = None
) -> Any:
    """Draw floats from `low` up to, and never reaching, `high`. It is differentiable in both.

    The result's shape is what `shape`, the bounds and `key` broadcast to. Entries that share a key
    are independent, and are what that key would give alone.

    Parameters
    ----------
    dtype
        float32 or float64. By default that of the bounds. If they are not typed floats, it is the
        environment's `default_dtype`, or in compiled code float64.

    Examples
    --------
    >>> from loopwise import random
    >>> random.uniform(2, 3, shape=(2,), key=random.key(0)).round(3)
    array([2.6  , 2.753])
    """
    return _drawing.draw(_distributions.uniform, (low, high), shape, dtype, key)


def normal(shape: Any = (), dtype: Any = None, key: Any = None) -> Any:
    """Draw from the normal distribution with mean 0 and variance 1. The rest is as for `uniform`.

    Examples
    --------
    >>> from loopwise import random
    >>> round(float(random.normal(shape=10_000, key=random.key(0)).std()), 1)
    1.0
    """
    return _drawing.draw(_distributions.normal, (), shape, dtype, key)


def integers(low: Any, high: Any, shape: Any = (), dtype: Any = None, key: Any = None) -> Any:
    """Draw integers from `low` up to, and not including, `high`. The rest is as for `uniform`.

    `dtype` is int64 by default. An empty range, or one that `dtype` cannot hold, is a `ValueError`.

    Examples
    --------
    >>> from loopwise import random
    >>> random.integers(1, 7, shape=5, key=random.key(0))
    array([4, 6, 4, 5, 4])
    """
    dtype = INT64 if dtype is None else dtype
    if type(high) is not int or high < 2**63:
        return _drawing.draw(_distributions.integers, (low, high), shape, dtype, key)
    if high > 2**64:
        raise ValueError(f"integers has high={high}, which is beyond every dtype")
    # It may be one more than any dtype holds.
    low = np.uint64(low) if type(low) is int and low >= 2**63 else low
    bounds = low, np.uint64(high - 1)
    return _drawing.draw(_distributions.integers_through, bounds, shape, dtype, key)
