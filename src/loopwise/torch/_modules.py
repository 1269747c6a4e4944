"""A function and a tree of arrays as a torch module."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from loopwise import _hosts as hosts
from loopwise._trees import flatten
from loopwise.torch._copies import tensor_from

Path = tuple[str, ...]


def as_module(f: Callable[..., Any], params: Any) -> Any:
    """Return a `torch.nn.Module` that computes `f(params, *args, **kwargs)`.

    `params` is a tree of any library's arrays. Copies of those with floats, and Python's floats,
    become the module's parameters, and other arrays its buffers. Each is named by its place in the
    tree, as in `layers.0.weight`. A leaf that is a `Parameter` already is shared, and not copied.

    Examples
    --------
    >>> import numpy as np, torch
    >>> import loopwise as lw, loopwise.torch
    >>> line = lw.jit(lambda p, x: p["slope"] * x + p["offset"])
    >>> module = loopwise.torch.as_module(line, {"slope": np.float32(2), "offset": np.float32(1)})
    >>> module(torch.tensor([1.0, 2.0])).sum().backward()
    >>> module.slope.grad
    tensor(3.)
    """
    if not callable(f):
        raise TypeError(f"as_module needs a function; got {f!r}")
    return FunctionModule(f, params)


class FunctionModule(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any], params: Any) -> None:
        super().__init__()
        self._function = function
        self._leaves, self._structure = flatten(params)
        self._places: dict[int, Path] = {}
        tensors: dict[int, Any] = {}  # an array that is in the tree twice stays one
        for position, route in enumerate(self._structure.routes()):
            leaf, keys = self._leaves[position], tuple(str(key) for _, key in route)
            if isinstance(leaf, float | np.ndarray | np.generic) or hosts.host_of(leaf):
                identity = -position if isinstance(leaf, float | np.generic) else id(leaf)
                if identity not in tensors:
                    tensors[identity] = _owned(leaf)
                self._places[position] = self._register(keys or ("params",), tensors[identity])
        self._leaves = [None if n in self._places else x for n, x in enumerate(self._leaves)]

    def _register(self, keys: Path, tensor: Any) -> Path:
        """A dotted key is a path too, so that what `extract` gives keeps its names."""
        *folders, name = [part or "_" for key in keys for part in key.split(".")]
        owner, path = self, []
        for folder in folders:
            while hasattr(owner, folder) and folder not in owner._modules:
                folder += "_"
            if folder not in owner._modules:
                owner.add_module(folder, torch.nn.Module())
            owner = owner._modules[folder]
            path.append(folder)
        while hasattr(owner, name):
            name += "_"
        is_trained = isinstance(tensor, torch.nn.Parameter)
        (owner.register_parameter if is_trained else owner.register_buffer)(name, tensor)
        return (*path, name)

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        leaves = list(self._leaves)
        for position, path in self._places.items():
            leaves[position] = self
            for name in path:
                leaves[position] = getattr(leaves[position], name)
        return self._function(self._structure.build(iter(leaves)), *args, **kwargs)

    def extra_repr(self) -> str:
        return str(getattr(self._function, "__name__", ""))


def _owned(leaf: Any) -> Any:
    if isinstance(leaf, torch.nn.Parameter):
        return leaf
    tensor = torch.tensor(leaf) if type(leaf) is float else tensor_from(leaf)
    is_trained = tensor.is_floating_point() or tensor.is_complex()
    return torch.nn.Parameter(tensor) if is_trained else tensor
