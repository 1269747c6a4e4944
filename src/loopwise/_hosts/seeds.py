"""What a kernel that draws without a key takes from its caller: a seed, and positions."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from loopwise import _hosts as hosts
from loopwise._environment import current_environment
from loopwise._errors import TraceError
from loopwise._ir.types import INT64, Shape
from loopwise._locks import COMPILING

NEEDS_KEY = "Pass a key as an argument, and draw with key=; see loopwise.random.key and split."


def needs_key(where: str) -> TraceError:
    return TraceError(f"a random draw with no key would be frozen under {where}", NEEDS_KEY)


def fresh_seed(arrays: Sequence[Any]) -> Any:
    """An int64 with no dimensions. A tensor stays one, so that torch's tracers record its draw."""
    if COMPILING.is_held:
        raise TraceError(
            "a property or a cached function draws a random number, which all elements would share",
            "Draw in a plain function or method, or before the call.",
        )
    if hosts.is_under_jax():
        raise needs_key("a JAX transformation")
    if (torch := sys.modules.get("torch")) is not None:
        levels = torch._C._functorch.get_interpreter_stack() or ()
        if any(level.key() == torch._C._functorch.TransformType.Vmap for level in levels):
            raise needs_key("torch.vmap")
        if any(isinstance(array, torch.Tensor) for array in arrays):
            return torch.empty((), dtype=torch.int64, device="cpu").random_()
        _refuse_unseen_by(torch)
    return np.array(current_environment()._next_seed(), INT64)


def _refuse_unseen_by(torch: Any) -> None:
    """Where torch records or repeats code, it only takes care of its own generator."""
    remedy = "Pass a tensor, so that the seed comes from torch's generator, or draw with key=."
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    if torch.jit.is_tracing() or (proxies and proxies.get_proxy_mode()):
        raise TraceError("a random draw with no key would be frozen in torch's trace", remedy)
    if torch._C._current_graph_task_id() != -1:
        raise TraceError(
            "a random draw with no key runs in torch's backward pass, "
            "where a checkpoint would not get the numbers of its forward pass",
            remedy,
        )


def positions(shape: Shape, arrays: Sequence[Any], batches: Sequence[Shape]) -> Any:
    """The place of each entry of `shape` in C's order, to go beside arrays with these batches."""
    if hosts.choose(arrays).name == "Dask":
        from loopwise._hosts.dask.chunks import lazy_positions

        return lazy_positions(shape, arrays, batches)
    return np.arange(math.prod(shape), dtype=INT64).reshape(shape)
