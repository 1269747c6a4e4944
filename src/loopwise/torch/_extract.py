"""A torch module as its weights and a compiled function of them."""

import contextlib
import copy
import functools
import linecache
import sys
import traceback
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch.nn.parameter import is_lazy

from loopwise._api import streams
from loopwise._api.cores import Whole
from loopwise._api.function import Function
from loopwise._api.results import localised
from loopwise._backends import python
from loopwise._errors import Location, TraceError
from loopwise._hosts.torch.tensors import TORCH_DTYPES, Tensor, describe
from loopwise._ir.types import FLOAT32, FLOAT64, INT64
from loopwise._syntax.objects import StandIn
from loopwise._syntax.session import current
from loopwise._trace.builder import ACTIVE
from loopwise._trace.scalars import Traced, cast, strong
from loopwise._trace.values import graph_value, is_numeric, kind_of_any, shape_of
from loopwise._trees import Layout, flatten, is_record, map_leaves, split
from loopwise.torch._capture import hold, release
from loopwise.torch._copies import numpy_from
from loopwise.torch._derivatives import differentiable
from loopwise.torch._on_traced.leaves import as_named_tuple
from loopwise.torch._swaps import COMPILING

# Integers and lists say how a module runs, so they stay Python's own.
_CORES = Whole(pins_integers=True, lists_are_trees=True)


def extract(module: Any, *, return_buffers: bool = False) -> tuple[dict[str, Any], Function]:
    """Return `params, apply`, where `apply(params, *args, **kwargs)` computes what `module` does.

    `params` is a dict of NumPy's arrays: copies of the parameters, and of the buffers that hold
    floats, by their names in the module. `apply` is a compiled function like any other. It runs
    a copy of the module as it is now, so later changes to the module do not reach it.

    Dropout draws afresh in each call, unless `apply` is given `rng_key=`, a key for
    `loopwise.random`. Nothing is changed by a call. With `return_buffers`, it returns
    `(output, buffers)`, where the dict `buffers` has new values for those in `params`.

    Examples
    --------
    >>> import numpy as np, torch
    >>> import loopwise as lw, loopwise.torch
    >>> params, apply = loopwise.torch.extract(torch.nn.Linear(2, 1))
    >>> lw.grad(lambda p, x: apply(p, x)[0])(params, np.float32([3, 4]))["weight"]
    array([[3., 4.]], dtype=float32)
    """
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"extract needs a torch.nn.Module; got {type(module).__name__}")
    if any(isinstance(each, torch.jit.ScriptModule) for each in module.modules()):
        raise TypeError("extract cannot take TorchScript; use the module that it was made from")
    if return_buffers and any(map(_counts_batches, module.modules())):
        raise ValueError("extract cannot count batches for momentum=None; give the norm a momentum")
    named = dict([*module.named_parameters(), *module.named_buffers()])
    for name, tensor in named.items():
        if is_lazy(tensor) or tensor.is_meta:
            raise ValueError(f"{name} has no values yet; load them, or call a lazy module once")
        describe(tensor)
    arrays = {name: numpy_from(tensor) for name, tensor in named.items()}
    fixed = {name: array for name, array in arrays.items() if array.dtype.kind != "f"}
    params = {name: array for name, array in arrays.items() if name not in fixed}
    buffers = [name for name, _ in module.named_buffers() if name in params]
    snapshot = _Snapshot(module, named, fixed, buffers if return_buffers else None)
    function: Any = functools.partial(_apply, snapshot)
    function.__name__ = function.__qualname__ = type(module).__name__
    return params, Function(function, _cores=_CORES)


def _counts_batches(module: Any) -> bool:
    is_tracking = module.training and getattr(module, "track_running_stats", False)
    return bool(is_tracking and getattr(module, "momentum", 0) is None)


class _Snapshot(StandIn):
    """A copy of a module, with a tensor that has no values in place of each weight."""

    def __init__(
        self,
        module: Any,
        named: Mapping[str, Tensor],
        fixed: Mapping[str, Any],
        returned: list[str] | None,
    ) -> None:
        self.fixed, self.returned = fixed, returned
        self._originals = {id(each): (name, weakref.ref(each)) for name, each in named.items()}
        self.blanks = {
            name: torch.empty(each.shape, dtype=each.dtype, device="meta")
            for name, each in named.items()
        }
        # `deepcopy` refuses a tensor with a history, such as `weight_norm` leaves on a module.
        kept = [
            x for each in module.modules() for x in flatten(vars(each))[0] if torch.is_tensor(x)
        ]
        memo = {id(x): x.detach().clone() for x in kept if not x.is_leaf}
        memo |= {id(named[name]): blank for name, blank in self.blanks.items()}
        self._module = copy.deepcopy(module, memo)
        self._constants = [x for x in memo.values() if torch.is_tensor(x) and not x.is_meta]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_originals": {}}

    def refuse_original(self, value: Any) -> None:
        """`deepcopy` leaves functions as they are, so one can lead back to the module itself."""
        name, original = self._originals.get(id(value), ("", None))
        if original and original() is value:
            raise TraceError(
                f"the module reaches {name} through a closure or a global, so params cannot set it",
                "Use a method or a submodule there, or a hook's own argument.",
            )

    def filled(self, weights: Mapping[str, Tensor]) -> Any:
        """A copy for one trace, which may change it."""
        memo = {id(blank): weights[name] for name, blank in self.blanks.items()}
        for x in self._constants:
            is_real = x.layout is torch.strided and not x.is_complex()
            memo[id(x)] = hold(numpy_from(x)) if is_real else x
        return copy.deepcopy(self._module, memo)

    def check(self, params: Any) -> None:
        if not isinstance(params, dict):
            raise TypeError("the first argument must be the dict that extract returned")
        if missing := [
            name for name in self.blanks if name not in params and name not in self.fixed
        ]:
            raise TypeError(f"params lacks {missing[0]!r}")
        for name, value in params.items():
            if name not in self.blanks:
                raise TypeError(f"params has {name!r}, which extract did not give")
            shape = tuple(self.blanks[name].shape)
            if not is_numeric(value) or shape_of(value) != shape:
                raise TypeError(f"params[{name!r}] must be an array of shape {shape}")


def _apply(
    snapshot: _Snapshot, params: Any, /, *args: Any, rng_key: Any = None, **kwargs: Any
) -> Any:
    if not ACTIVE.get():  # the python backend, which has nothing of torch's code to show
        with python.suspended():
            function = functools.partial(_apply, snapshot)
            on_numpy = Function(function, _cores=_CORES, backend="numpy")
            return on_numpy(params, *args, rng_key=rng_key, **kwargs)
    session = current()
    session.outside.pin(snapshot)
    params, given = localised(params), localised((args, kwargs))
    snapshot.check(params)
    for leaf in flatten(given)[0]:
        if isinstance(leaf, Traced) and leaf.kind.weak and not leaf.kind.is_float:
            session.prefer_concrete(leaf, 0, numbers=True)
        elif not (is_numeric(leaf) or isinstance(leaf, str | None)):
            session.outside.reads.is_volatile = True  # the module may read anything of it

    def run() -> Any:
        try:
            return _run(snapshot, params, given, {})
        except NotImplementedError:
            raise
        except RuntimeError as error:  # torch does not promote in products, as NumPy and JAX do
            with contextlib.suppress(RuntimeError):
                return _run(snapshot, params, given, _widened(flatten([params, given])[0]))
            raise error from None

    if rng_key is None:
        return run()
    if not is_numeric(rng_key) or shape_of(rng_key) or kind_of_any(rng_key).dtype.kind not in "iu":
        raise TypeError("rng_key must be one integer, as loopwise.random.key gives")
    return streams.keyed(cast(graph_value(rng_key), INT64), run)


def _widened(leaves: Iterable[Any]) -> dict[Any, Any]:
    kinds = [kind_of_any(leaf) for leaf in leaves if is_numeric(leaf)]
    has_float64 = any(kind.dtype == FLOAT64 and not kind.weak for kind in kinds)
    return {np.dtype(np.int32): INT64, FLOAT32: FLOAT64 if has_float64 else FLOAT32}


def _run(snapshot: _Snapshot, params: Any, given: Any, widened: Mapping[Any, Any]) -> Any:
    floats = [kind_of_any(each).computed for each in params.values()]

    def held(leaf: Any) -> Any:
        if not is_numeric(leaf) or type(leaf) in (bool, int, float):
            return leaf
        kind = kind_of_any(leaf)
        dtype = FLOAT32 if kind.weak and kind.is_float and FLOAT64 not in floats else kind.computed
        value = strong(leaf) if isinstance(leaf, Traced) else leaf
        return hold(value, TORCH_DTYPES[widened.get(dtype, dtype)])

    with COMPILING, differentiable(snapshot.refuse_original):
        weights = {
            name: torch.as_tensor(held(x)) for name, x in {**snapshot.fixed, **params}.items()
        }
        module, (args, kwargs) = snapshot.filled(weights), map_leaves(held, given)
        try:
            output = module(*args, **kwargs)
        except TraceError as error:
            _point_at_module(error)
            raise
        if snapshot.returned is not None:
            output = output, {name: module.get_buffer(name) for name in snapshot.returned}
        return _released(output)


def _released(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return release(value)
    value = as_named_tuple(value)
    if parts := split(value):
        if isinstance(value, dict) and is_record(value):
            _introduce_to_jax(type(value))
        return parts[0].build(map(_released, parts[1]))
    if isinstance(value, Mapping):
        return {key: _released(each) for key, each in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str | np.ndarray):
        return tuple(map(_released, value))
    return value


def _introduce_to_jax(cls: type) -> None:
    """Such as transformers' `ModelOutput`, which `jax.jit` could not otherwise return."""
    if jax := sys.modules.get("jax"):
        with contextlib.suppress(ValueError):  # it is known already
            jax.tree_util.register_pytree_node(cls, lambda x: (split(x) or ())[::-1], Layout.build)


def _point_at_module(error: TraceError) -> None:
    """The interpreter has not seen the module's code, so the traceback tells the line."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("torch", "loopwise"):
            code = frame.f_code
            text = linecache.getline(code.co_filename, line).strip()
            return error._locate(Location(code.co_filename, line, code.co_name, text))
