"""Finds each entry's key and counter, in compiled code and outside it."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from loopwise import _hosts as hosts
from loopwise._api import streams
from loopwise._api.decorators import elementwise, jit
from loopwise._api.function import Function, is_in_dynamo
from loopwise._backends import python
from loopwise._environment import current_environment
from loopwise._hosts import seeds
from loopwise._ir.types import FLOAT32, FLOATS, INT64, INTEGERS, DType, Shape
from loopwise._trace import shaping
from loopwise._trace.builder import ACTIVE
from loopwise._trace.functions import dtype_of
from loopwise._trace.manipulation import dimensions
from loopwise._trace.scalars import Kind, wrap
from loopwise._trace.threefry import child, threefry, wrapped
from loopwise._trace.values import from_graph, kind_of_any, operand, shape_of
from loopwise.random._distributions import BY_NAME, Distribution
from loopwise.xp._creation import default_float

_OWN_OPTIONS: dict[str, Any] = {"compute_dtype": None, "fast_math": False}


def _described(value: Any, name: str) -> tuple[Any, Kind, Shape]:
    if ACTIVE.get():
        value = operand(value)
        return value, kind_of_any(value), shape_of(value)
    if isinstance(value, int | float):
        return value, kind_of_any(value), ()
    array, type = hosts.as_array(value, name)
    return array, Kind(type.dtype, type.weak), type.shape


def _key(value: Any) -> tuple[Any, Shape]:
    if type(value) is int:
        if not -(2**63) <= value < 2**64:
            raise ValueError(f"a key or a seed must fit in 64 bits; got {value}")
        return np.uint64(value % 2**64).astype(INT64), ()
    value, kind, shape = _described(value, "key")
    if kind.dtype not in INTEGERS:
        raise TypeError(f"a key or a seed must be an integer, or an array of them; got {kind}")
    return value, shape


def _home(arrays: Sequence[Any]) -> hosts.Host:
    """The library of a result. On the `python` backend, compiled code only sees NumPy's."""
    host = hosts.choose(arrays)
    return host if host is not hosts.numpy.HOST or python.IS_RUNNING.get() else hosts.of_backend()


def _run(kernel: Function, home: hosts.Host, *args: Any, **kwargs: Any) -> Any:
    if current_environment().backend == "python" or python.IS_RUNNING.get():
        kernel = kernel.with_options(backend="native")
    with python.suspended():
        result = kernel(*args, **kwargs)
    is_at_home = home is hosts.numpy.HOST or hosts.host_of(result)
    return result if is_at_home else home.from_numpy(np.asarray(result), ())


def _keys(kernel: Function, key: Any, *args: Any) -> Any:
    """JAX without x64 cannot hold a key. Its own are cut to 32 bits, and NumPy's stay NumPy's."""
    home = _home([key])
    dtype = hosts.held_as(home, INT64)
    if dtype != INT64 and not hosts.host_of(key):
        home, dtype = hosts.numpy.HOST, INT64
    return _run(kernel, home, key, *args, dtype=dtype)


@elementwise(static="dtype")
def _as_key(seed: Any, *, dtype: DType) -> Any:
    return wrapped(seed, dtype)


@elementwise(static="dtype")
def _child(key: Any, number: Any, *, dtype: DType) -> Any:
    return wrapped(child(wrapped(key, INT64), number), dtype)


def key(seed: Any) -> Any:
    if is_in_dynamo():
        return _KEY(seed)
    seed = _key(seed)[0]
    return wrapped(seed, INT64) if ACTIVE.get() else _keys(_as_key, seed)


def split(key: Any, n: Any) -> Any:
    if is_in_dynamo():
        return _SPLIT(key, n)
    (key, shape), (n,) = _key(key), dimensions(operator.index(n))
    own = n, *[1] * len(shape)
    if ACTIVE.get():
        return child(wrapped(key, INT64), _positions(own))
    return _keys(_child, key, np.arange(n, dtype=INT64).reshape(own))


def _positions(shape: Shape) -> Any:
    return from_graph(shaping.reshape(shaping.iota(math.prod(shape)), shape))


def _dtype(distribution: Distribution, given: Any, kinds: Sequence[Kind]) -> DType:
    if given is None:
        if typed := [kind.dtype for kind in kinds if kind.is_float and not kind.weak]:
            return np.result_type(*typed, FLOAT32)
        return default_float()
    dtype: DType = np.dtype(dtype_of(given))
    if dtype not in (FLOATS if distribution.gives_floats else INTEGERS):
        wanted = "float32 or float64" if distribution.gives_floats else "that of an integer"
        raise TypeError(f"{distribution.name} needs a dtype that is {wanted}; got {dtype}")
    return dtype


def _sample(key: Any, start: Any, position: Any, *parameters: Any, name: str, like: Any) -> Any:
    """The dtype comes as an array's, so that 16-bit bounds do not round the result to theirs."""
    distribution, key = BY_NAME[name], wrapped(key, INT64)
    counter = start + position * distribution.counters
    return distribution.sample(lambda n: threefry(key, counter + n), like.dtype, *parameters)


_SAMPLE = elementwise(_sample, static="name", **_OWN_OPTIONS)


def draw(
    distribution: Distribution, parameters: Sequence[Any], shape: Any, dtype: Any, key: Any
) -> Any:
    name = distribution.sample.__name__
    if is_in_dynamo():
        return _DRAW(name, parameters, shape, dtype, key)
    described = [_described(*pair) for pair in zip(parameters, ("low", "high"), strict=False)]
    parameters, kinds, shapes = zip(*described, strict=True) if described else ((), (), ())
    key, key_shape = (None, ()) if key is None else _key(key)
    dtype, whole = _dtype(distribution, dtype, kinds), _whole(dimensions(shape), shapes, key_shape)
    # Entries are counted along the axes where they share a key.
    padded = (1,) * (len(whole) - len(key_shape)) + key_shape
    own = tuple(size if keys == 1 else 1 for size, keys in zip(whole, padded, strict=True))
    start, count = np.int64(0), math.prod(own) * distribution.counters
    if ACTIVE.get():
        if key is None:
            key, start = map(wrap, streams.take(count))
        return _sample(key, start, _positions(own), *parameters, name=name, like=dtype.type(0))
    home = _home([key, *parameters])
    positions = seeds.positions(own, [key, *parameters], [key_shape, *shapes])
    if key is None and (running := streams.RUNNING.get()):
        key, start = running.take(count)
    elif key is None:
        key = seeds.fresh_seed(parameters)
    like = np.zeros(1, hosts.held_as(home, dtype) if distribution.gives_floats else dtype)
    return _run(_SAMPLE, home, key, start, positions, *parameters, name=name, like=like)


def _whole(shape: Shape, shapes: Sequence[Shape], key_shape: Shape) -> Shape:
    try:
        return np.broadcast_shapes(shape, *shapes, key_shape)
    except ValueError:
        bounds = "".join(
            f"{name} {own}, " for name, own in zip(("low", "high"), shapes, strict=False)
        )
        raise ValueError(
            f"these do not broadcast: shape {shape}, {bounds}key {key_shape}; "
            "for many draws from each key, pass keys[..., None]"
        ) from None


def _draw_by_name(name: str, parameters: Any, shape: Any, dtype: Any, key: Any) -> Any:
    return draw(BY_NAME[name], parameters, shape, dtype, key)


# torch.compile takes a compiled function as one operation, and cannot read the code above.
_KEY = jit(key)
_SPLIT = jit(split, static="n")
_DRAW = jit(_draw_by_name, static=("shape", "dtype"), **_OWN_OPTIONS)
