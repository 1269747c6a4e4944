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
    moved = {n: tensors[n].movedim(axis, 0) for n, axis in enumerate(axes) if axis is not None}
    shapes = [tuple(moved[n].shape[1:] if n in moved else x.shape) for n, x in enumerate(tensors)]
    if size and not kernel.can_join_batch(shapes, moved):
        slices = [moved[n].unbind() if n in moved else [x] * size for n, x in enumerate(tensors)]
        results = [apply(kernel, inputs) for inputs in zip(*slices, strict=True)]
        return [torch.stack(column) for column in zip(*results, strict=True)]
    for n in kernel.summed_to:
        if n is not None and n not in moved:  # or its sum would take in every slice
            moved[n] = tensors[n].expand(size, *shapes[n])
    ranks = [len(own) for own in kernel.batch_dimensions(shapes)]
    aligned = {n: x[(slice(None), *[None] * (max(ranks) - ranks[n]))] for n, x in moved.items()}
    joined = apply(kernel, [aligned.get(n, x) for n, x in enumerate(tensors)])
    return [
        result if like is None else result.reshape(size, *shapes[like])
        for result, like in zip(joined, kernel.summed_to, strict=True)
    ]
