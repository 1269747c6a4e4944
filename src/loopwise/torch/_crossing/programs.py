"""A torch function of a list of tensors, with its derivatives as further such functions."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from loopwise._hosts.torch.tensors import Tensor
from loopwise.torch._crossing.flat import Flat, restricted


@dataclass(frozen=True, eq=False)
class Program:
    function: Flat
    name: str
    order: int = 0
    # For the tangents of another program: that one, its inputs that move, and its float outputs.
    pushes: tuple["Program", Sequence[int], Sequence[int]] | None = None

    def __repr__(self) -> str:
        return self.name + "'" * self.order

    def jvp(self, moving: Sequence[int], floats: Sequence[int]) -> "Program":
        function = functools.partial(_pushed, self.function, moving, floats)
        return Program(function, self.name, self.order + 1, (self, moving, floats))

    def vjp(self, wanted: Sequence[int], given: Sequence[int]) -> "Program":
        function = functools.partial(_pulled, self.function, wanted, given)
        return Program(function, self.name, self.order + 1)

    def run(self, tensors: Sequence[Tensor], depth: int) -> Sequence[Tensor]:
        """On each slice of the first `depth` axes, which broadcast."""
        state = torch.get_rng_state()
        with torch.inference_mode(False), torch.no_grad():
            outputs = _sliced(self.function, depth, *tensors)
        if self.order and not torch.equal(state, torch.get_rng_state()):
            raise RuntimeError(
                f"{self.name} draws random numbers, so call_torch cannot run it again to find its "
                "derivative; pass the draws as an argument, or put a module in eval mode"
            )
        return outputs


def _sliced(function: Flat, depth: int, *tensors: Tensor) -> Sequence[Tensor]:
    if not depth:
        return function(*tensors)
    inner = functools.partial(_sliced, function, depth - 1)
    if all(len(each) == 1 for each in tensors):
        return [output[None] for output in inner(*(each[0] for each in tensors))]
    axes = tuple(None if len(each) == 1 else 0 for each in tensors)
    try:
        shared = [each[0] if len(each) == 1 else each for each in tensors]
        outputs: Sequence[Tensor] = torch.vmap(inner, axes, randomness="different")(*shared)
        return outputs
    except RuntimeError:  # torch cannot batch it; any real fault comes up again
        size = max(map(len, tensors))
    slices = [inner(*(each[n % len(each)] for each in tensors)) for n in range(size)]
    return [torch.stack(column) for column in zip(*slices, strict=True)]


def _pushed(function: Flat, moving: Sequence[int], floats: Sequence[int], *tensors: Tensor) -> Any:
    primals, tangents = tensors[: -len(moving)], tensors[-len(moving) :]
    part = restricted(function, primals, moving, floats)
    return torch.func.jvp(part, tuple(primals[n] for n in moving), tangents)[1]


def _pulled(function: Flat, wanted: Sequence[int], given: Sequence[int], *tensors: Tensor) -> Any:
    primals, cotangents = tensors[: -len(given)], tensors[-len(given) :]
    part, inputs = restricted(function, primals, wanted, given), [primals[n] for n in wanted]
    is_nested = torch.is_grad_enabled()
    with torch.enable_grad():
        if torch._C._are_functorch_transforms_active():
            outputs, pullback = torch.func.vjp(part, *inputs)
            _require_second_order(outputs, is_nested)
            return pullback(cotangents)
        # Plain autograd also crosses the custom functions that `torch.func` refuses.
        inputs = [x.view_as(x) if x.requires_grad else x.detach().requires_grad_() for x in inputs]
        pairs = [(y, c) for y, c in zip(part(*inputs), cotangents, strict=True) if y.requires_grad]
        if not pairs:
            return [torch.zeros_like(each) for each in inputs]
        outputs, weights = zip(*pairs, strict=True)
        _require_second_order(outputs, is_nested)
        return torch.autograd.grad(
            outputs, inputs, weights, create_graph=is_nested, materialize_grads=True
        )


def _require_second_order(outputs: Sequence[Tensor], is_nested: bool) -> None:
    """torch would leave out the terms that go through a `once_differentiable` function."""
    pending, seen = [each.grad_fn for each in outputs if is_nested], {None}
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            backward = getattr(getattr(node, "_forward_cls", None), "backward", None)
            code = getattr(backward, "__code__", None)
            if code and code.co_qualname.startswith("once_differentiable"):
                raise RuntimeError(f"{node.name()} is once_differentiable: it has no derivative")
            pending.extend(following for following, _ in node.next_functions)
