"""A kernel's rules for autograd and `torch.func`. Each applies another kernel, so they nest."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from loopwise._backends.kernel import Kernel
from loopwise._hosts.torch import batching, operator
from loopwise._hosts.torch.keys import kernel_of
from loopwise._hosts.torch.running import check_inputs
from loopwise._hosts.torch.tensors import NUMPY_DTYPES, Tensor


def apply(kernel: Kernel, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    if not is_transformed(tensors):
        return operator.evaluate(kernel, tensors)
    results: Sequence[Tensor] = LoopwiseKernel.apply(kernel, *tensors)
    return results


def is_transformed(tensors: Sequence[Tensor]) -> bool:
    """Whether a call needs the rules, which cost more than a small kernel does."""
    return torch._C._are_functorch_transforms_active() or any(map(has_derivative, tensors))


def has_derivative(tensor: Tensor) -> bool:
    """Or is under a transform of `torch.func`, which may hide one."""
    return bool(
        (tensor.requires_grad and torch.is_grad_enabled())
        or torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        or forward_ad.unpack_dual(tensor).tangent is not None
    )


def save(ctx: Any, tensors: Sequence[Tensor], output: Sequence[Tensor]) -> None:
    """For rules that run the function again, in either mode."""
    ctx.save_for_backward(*tensors)
    ctx.save_for_forward(*tensors)
    ctx.mark_non_differentiable(*(each for each in output if not each.is_floating_point()))
    ctx.set_materialize_grads(False)


def given_changes(tensors: Sequence[Tensor | None]) -> dict[int, Tensor]:
    given = {position: each for position, each in enumerate(tensors) if each is not None}
    if any(map(torch._C._functorch.is_legacy_batchedtensor, given.values())):
        raise NotImplementedError(
            "loopwise does not support is_grads_batched=True or vectorize=True in torch.autograd; "
            "use torch.func.vmap, jacrev or jacfwd"
        )
    return given


class LoopwiseKernel(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(kernel: Kernel, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(operator.evaluate(kernel, tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
        ctx.kernel, *tensors = inputs
        save(ctx, tensors, output)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        needed = ctx.needs_input_grad[1:]
        wanted = tuple(position for position, is_needed in enumerate(needed) if is_needed)
        gradients: dict[int, Tensor] = {}
        if given := given_changes(cotangents):
            tensors = [*ctx.saved_tensors, *given.values()]
            pulled = apply(ctx.kernel.vjp(wanted, tuple(given)), tensors)
            gradients.update(zip(wanted, pulled, strict=True))
        return None, *map(gradients.get, range(len(needed)))

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        # Any tensor operation here, even a cast, would silently drop an outer level's tangent.
        is_float = [dtype.kind == "f" for dtype in ctx.kernel.output_dtypes]
        if not any(is_float):
            return (None,) * len(is_float)
        given = given_changes(tangents)
        kernel, tensors = ctx.kernel.jvp(tuple(given)), [*ctx.saved_tensors, *given.values()]
        kernel = kernel.with_dtypes(
            [
                NUMPY_DTYPES.get(tensor.dtype, type.dtype)
                for tensor, type in zip(tensors, kernel.input_types, strict=True)
            ]
        )
        check_inputs(kernel, tensors)
        results = iter(apply(kernel, tensors))
        return tuple(next(results) if has_tangent else None for has_tangent in is_float)

    @staticmethod
    def vmap(
        info: Any, axes: Sequence[int | None], kernel: Kernel, *tensors: Tensor
    ) -> tuple[tuple[Tensor, ...], tuple[int, ...]]:
        results = batching.mapped(apply, kernel, tensors, axes[1:], info.batch_size)
        return tuple(results), (0,) * len(results)


def _run_with_derivatives(tensors: Sequence[Tensor], key: str) -> list[Tensor]:
    """For graphs that hold the bare operator. `register_autograd` would drop tangents."""
    if any(map(has_derivative, tensors)):
        return list(LoopwiseKernel.apply(kernel_of(key), *tensors))
    return operator.below_autograd(tensors, key)


operator.LIBRARY.impl("run", _run_with_derivatives, "Autograd")
