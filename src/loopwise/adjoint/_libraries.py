"""What differs between JAX and torch."""

import contextlib
import functools
import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from loopwise.adjoint import _values as values
from loopwise.adjoint._array import is_taped, plain


class Library(ABC):
    transforms: Any  # a namespace with jvp, vjp and vmap

    @abstractmethod
    def taken(self, leaves: Sequence[Any]) -> dict[int, Any]:
        """The leaves of the arguments that become inputs, as the library's own copies."""

    @abstractmethod
    def as_array(self, value: Any) -> Any:
        """A leaf of a result, which may be a number."""

    def fresh(self, array: Any) -> Any:
        """One that the function may write to."""
        return array

    def vmap(self, function: Any, in_axes: Any, out_axes: Any) -> Any:
        return self.transforms.vmap(function, in_axes, out_axes)

    def same_draws(self, inputs: Sequence[Any]) -> Callable[[], Any]:
        """Makes contexts in which random numbers repeat from here."""
        return contextlib.nullcontext


class Jax(Library):
    def __init__(self) -> None:
        self.transforms = importlib.import_module("jax")

    def taken(self, leaves: Sequence[Any]) -> dict[int, Any]:
        numpy = self.transforms.numpy
        return {
            n: numpy.array(x if self._is_own(x) else values.to_numpy(x))
            for n, leaf in enumerate(leaves)
            if values.is_array(x := plain(leaf)) or isinstance(x, float)
        }

    def _is_own(self, value: Any) -> bool:
        return isinstance(value, self.transforms.Array | float)

    def as_array(self, value: Any) -> Any:
        return self.transforms.numpy.asarray(value)


class Torch(Library):
    def __init__(self) -> None:
        self._torch = importlib.import_module("torch")
        self.transforms = self._torch.func

    def taken(self, leaves: Sequence[Any]) -> dict[int, Any]:
        given = {n: plain(x) for n, x in enumerate(leaves) if is_taped(x) or values.is_array(x)}
        device = next((x.device for x in given.values() if self._torch.is_tensor(x)), None)
        return {
            n: values.copied(x)
            if self._torch.is_tensor(x)
            else self._torch.from_numpy(np.array(values.to_numpy(x))).to(device)
            for n, x in given.items()
        }

    def as_array(self, value: Any) -> Any:
        return value if self._torch.is_tensor(value) else self._torch.tensor(np.asarray(value))

    def fresh(self, array: Any) -> Any:
        return array.clone()

    def vmap(self, function: Any, in_axes: Any, out_axes: Any) -> Any:
        return self.transforms.vmap(function, in_axes, out_axes, randomness="different")

    def same_draws(self, inputs: Sequence[Any]) -> Callable[[], Any]:
        torch = self._torch
        devices = {x.device for x in inputs if x.device.type != "cpu"}
        generators = [(torch, ()), *((torch.get_device_module(d), (d,)) for d in devices)]

        def get() -> list[Any]:
            return [module.get_rng_state(*device) for module, device in generators]

        def put(states: Sequence[Any]) -> None:
            for (module, device), state in zip(generators, states, strict=True):
                module.set_rng_state(state, *device)

        @contextlib.contextmanager
        def replaying(then: Sequence[Any]) -> Iterator[None]:
            now = get()
            put(then)
            try:
                yield
            finally:
                put(now)

        return functools.partial(replaying, get())
