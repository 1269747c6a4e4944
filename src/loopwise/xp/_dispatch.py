"""Makes one function of `xp` serve traced values, Python numbers and every library's arrays."""

import contextlib
import functools
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from loopwise import _hosts as hosts
from loopwise._api.decorators import jit
from loopwise._api.function import Function
from loopwise._errors import TraceError
from loopwise._syntax import registry
from loopwise._trace import library
from loopwise._trace.builder import ACTIVE, untraced
from loopwise._trace.elementwise import on_entries
from loopwise._trace.functions import ELEMENTWISE, dtype_of
from loopwise._trace.linalg_table import LINALG
from loopwise._trace.numpy_spellings import multiply, real
from loopwise._trace.scalars import is_scalar
from loopwise._trees import Structure, flatten
from loopwise.xp import _descriptions
from loopwise.xp._creation import CREATORS, in_environment
from loopwise.xp._in_dask import IN_DASK, follows_numpy, without_empty_chunks
from loopwise.xp._in_numpy import IN_NUMPY, IN_NUMPY_LINALG

Implementation = Callable[..., Any]

_ON_WHOLE_ARRAYS: dict[str, Implementation] = {"multiply": multiply, "real": real}


def elementwise(name: str) -> Implementation:
    """The function of this name. Arrays go to NumPy's, or are compiled for if it has none."""
    on_scalars = ELEMENTWISE[name]
    on_traced = _ON_WHOLE_ARRAYS.get(name) or on_entries(on_scalars)
    in_numpy = IN_NUMPY.get(name) or getattr(np, name, None)
    compiled = functools.cache(lambda: Function(on_scalars))

    def on_concrete(*args: Any, **kwargs: Any) -> Any:
        values = [*args, *kwargs.values()]
        is_foreign = any(map(hosts.host_of, values)) and not follows_numpy(values)
        with untraced():
            return (compiled() if is_foreign else in_numpy or compiled())(*args, **kwargs)

    on_concrete.__module__, on_concrete.__qualname__ = "loopwise.xp", name  # for messages
    in_trace = registry.entry(on_concrete, on_traced, is_numpy=True)

    def function(*args: Any, **kwargs: Any) -> Any:
        if all(is_scalar(x) or x is None for x in [*args, *kwargs.values()]):
            return on_scalars(*args, **kwargs)
        return in_trace(*args, **kwargs)

    return _named(function, name, "loopwise.xp")


def on_arrays(name: str) -> Implementation:
    in_numpy = IN_NUMPY.get(name) or getattr(np, name)
    function = dispatched(library.FUNCTIONS[name], in_numpy, IN_DASK.get(name))
    if name in CREATORS:
        function = in_environment(name, function)
    return _named(function, name, "loopwise.xp")


def in_linalg(name: str) -> Implementation:
    function = dispatched(LINALG[name], IN_NUMPY_LINALG.get(name) or getattr(np.linalg, name))
    return _named(function, name, "loopwise.xp.linalg")


def dispatched(
    on_traced: Implementation, in_numpy: Implementation, in_dask: Implementation | None = None
) -> Implementation:
    """Other libraries' arrays are compiled for, which keeps their devices and derivatives."""
    in_trace = registry.entry(in_numpy, on_traced, is_numpy=True, is_xp=True)

    def function(*args: Any, **kwargs: Any) -> Any:
        if ACTIVE.get():
            result = in_trace(*args, **kwargs)
            return result[()] if isinstance(result, np.ndarray) and not result.ndim else result
        leaves, structure = flatten((args, kwargs))
        leaves = [_in_our_terms(leaf) for leaf in leaves]
        if foreign := [*filter(hosts.host_of, leaves)]:
            if in_dask and follows_numpy(foreign) and all(x.size for x in foreign):
                args, kwargs = structure.build(map(without_empty_chunks, leaves))
                with contextlib.suppress(TypeError, ValueError, NotImplementedError):
                    return in_dask(*args, **kwargs)
            # The text tells apart values that are equal, such as 1 and 1.0, or 0.0 and -0.0.
            static = tuple(None if _is_data(leaf) else (repr(leaf), leaf) for leaf in leaves)
            try:
                return _compiled(on_traced, structure, static)(*filter(_is_data, leaves))
            except (TypeError, TraceError):
                # Dask itself takes masks, complex numbers and chunks of unknown size.
                if not follows_numpy(leaves):
                    raise
        args, kwargs = structure.build(iter(leaves))
        return in_numpy(*args, **kwargs)

    return function


def _in_our_terms(leaf: Any) -> Any:
    """Another library's dtype as NumPy's. Its device is implied by the arrays that go with it."""
    name = type(leaf).__name__.lower()
    return dtype_of(leaf) if name == "dtype" else None if name.endswith("device") else leaf


def _is_data(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray) or hosts.host_of(leaf) is not None


@functools.lru_cache(maxsize=512)
def _compiled(
    on_traced: Implementation,
    structure: Structure,
    static: tuple[tuple[str, Hashable] | None, ...],
) -> Function:
    def function(*arrays: Any) -> Any:
        given = iter(arrays)
        args, kwargs = structure.build(next(given) if x is None else x[1] for x in static)
        return on_traced(*args, **kwargs)

    function.__name__ = function.__qualname__ = f"xp.{on_traced.__name__}"
    return jit(function)


def _named(function: Any, name: str, module: str) -> Implementation:
    function.__name__ = function.__qualname__ = name
    function.__module__ = module
    described = _descriptions.LINALG if module.endswith("linalg") else _descriptions.XP
    signature, function.__doc__ = described[name]
    function.__text_signature__ = f"({signature})"  # which is only parsed if someone asks
    named: Implementation = function
    return named
