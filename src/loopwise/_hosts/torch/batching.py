"""`vmap` of a kernel."""

from collections.abc import Callable, Sequence

import torch

from loopwise._backends.kernel import Kernel
from loopwise._hosts.torch.tensors import Tensor

Apply = Callable[[Kernel, Sequence[Tensor]], Sequence[Tensor]]


def mapped(
    apply: Apply, kernel: Kernel, tensors: Sequence[Tensor], axes: Sequence[int | None], size: int
) -> list[Tensor]:
    """The results, with the mapped axis first."""
    is_mapped = [axis is not None for axis in axes]
    tensors = [
        x if axis is None else x.movedim(axis, 0) for x, axis in zip(tensors, axes, strict=True)
    ]
    maps_table = any(type.shape and is_mapped[n] for n, type in enumerate(kernel.input_types))
    strategy = _slice_by_slice if maps_table or kernel.gathers is not None else _as_one_batch
    return strategy(apply, kernel, tensors, is_mapped, size)


def _as_one_batch(
    apply: Apply, kernel: Kernel, tensors: Sequence[Tensor], is_mapped: Sequence[bool], size: int
) -> list[Tensor]:
    shapes = [x.shape[1:] if is_mapped[n] else x.shape for n, x in enumerate(tensors)]
    rank = max(len(shapes[n]) for n, type in enumerate(kernel.input_types) if not type.shape)

    def aligned(position: int, tensor: Tensor) -> Tensor:
        if not is_mapped[position]:
            if position not in kernel.summed_to:
                return tensor
            tensor = tensor.expand(size, *tensor.shape)  # or its sum would take in every slice
        return tensor[(slice(None), *[None] * (rank - len(shapes[position])))]

    results = apply(kernel, [aligned(*each) for each in enumerate(tensors)])
    return [
        result if like is None else result.reshape(size, *shapes[like])
        for result, like in zip(results, kernel.summed_to, strict=True)
    ]


def _slice_by_slice(
    apply: Apply, kernel: Kernel, tensors: Sequence[Tensor], is_mapped: Sequence[bool], size: int
) -> list[Tensor]:
    """Every element of one run shares its tables, and adds to the same gathered gradient."""
    if size == 0:
        raise ValueError(f"vmap over a table of {kernel.name} needs an axis that is not empty")
    slices = [x.unbind() if is_mapped[n] else [x] * size for n, x in enumerate(tensors)]
    results = [apply(kernel, inputs) for inputs in zip(*slices, strict=True)]
    return [torch.stack(column) for column in zip(*results, strict=True)]
