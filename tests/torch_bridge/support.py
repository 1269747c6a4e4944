"""Compares torch code under the environment with eager torch."""

import copy

import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

import loopwise as lw
import loopwise.torch
from loopwise.torch._capture import capturing, hold, release


def assert_matches_torch(fn, *tensors, backend="numpy", grad=False, **tolerances):
    """In results, and in what becomes of the arguments. With `grad`, in gradients too.

    The backend "traced" captures `fn` in one compiled function.
    """

    def run(*given):
        if not grad:
            return fn(*given), given
        floats = [x.requires_grad_() for x in given if torch.is_tensor(x) and x.is_floating_point()]
        results = fn(*given)
        outputs = [x for x in tree_leaves(results) if torch.is_tensor(x) and x.requires_grad]
        weights = [torch.linspace(0.5, 2, x.numel(), dtype=x.dtype).view(x.shape) for x in outputs]
        return results, torch.autograd.grad(outputs, floats, weights, materialize_grads=True)

    expected, given = run(*copy.deepcopy(tensors)), copy.deepcopy(tensors)
    if backend == "traced":
        found = traced(run, *given)
    else:
        with loopwise.torch.Environment(backend=backend):
            found = run(*given)
    torch.testing.assert_close(found, expected, equal_nan=True, **tolerances)
    return found[0]


def as_if_on_a_device(monkeypatch):
    """Have JAX keep its arrays, as it does on an accelerator."""
    monkeypatch.setattr("loopwise.torch._environment._is_on_device", lambda: True)


def traced(fn, *args):
    """`fn(*args)` as one compiled function, in which every tensor is traced."""
    leaves, structure = tree_flatten(args)
    inputs = [x for x in leaves if torch.is_tensor(x)]
    results = []

    def function(*arrays):
        with capturing():
            held = (hold(array, x.dtype) for array, x in zip(arrays, inputs, strict=True))
            given = [next(held) if torch.is_tensor(x) else x for x in leaves]
            results[:] = [fn(*tree_unflatten(given, structure))]
            return tuple(release(x) for x in tree_leaves(results) if torch.is_tensor(x))

    # As one of loopwise's own, the function is run by Python and not interpreted.
    own = type(function)(function.__code__, _AS_OURS, closure=function.__closure__)
    arrays = [(x.float() if x.dtype is torch.bfloat16 else x).numpy(force=True) for x in inputs]
    outputs = iter(lw.jit(own, backend="numpy")(*arrays))
    return tree_map_only(
        torch.Tensor, lambda x: torch.tensor(next(outputs)).to(x.dtype), results[0]
    )


_AS_OURS = {**globals(), "__name__": "loopwise.torch.tested"}
