"""`torch.ops.loopwise.run`: what torch's tracers, modes and tensor subclasses see of a call."""

from collections.abc import Sequence

import torch

from loopwise._backends.kernel import Kernel
from loopwise._hosts.torch import running
from loopwise._hosts.torch.keys import kernel_of, key_of
from loopwise._hosts.torch.tensors import Tensor, is_plain

LIBRARY = torch.library.Library("loopwise", "DEF")
LIBRARY.define("run(Tensor[] inputs, str kernel) -> Tensor[]", tags=[torch.Tag.pt2_compliant_tag])
RUN = torch.ops.loopwise.run.default


def _run(tensors: Sequence[Tensor], key: str) -> list[Tensor]:
    kernel = kernel_of(key)
    running.check_inputs(kernel, tensors)
    return running.run(kernel, tensors)


def _empty_results(tensors: Sequence[Tensor], key: str) -> list[Tensor]:
    return running.empty_results(kernel_of(key), tensors)


LIBRARY.impl("run", _run, "CompositeExplicitAutograd")
torch.library.register_fake(RUN, _empty_results, lib=LIBRARY)


def is_watched(tensors: Sequence[Tensor]) -> bool:
    """Whether anything needs to see the call as an operator."""
    return bool(torch._C._len_torch_dispatch_stack() or _is_recording()) or not all(
        map(is_plain, tensors)
    )


def _is_recording() -> bool:
    return bool(
        torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY)
        or torch._C._dispatch_tls_is_dispatch_key_included(torch._C.DispatchKey.PreDispatch)
        or torch._C._is_tracing()
    )


def evaluate(kernel: Kernel, tensors: Sequence[Tensor]) -> list[Tensor]:
    """With no derivatives."""
    if not is_watched(tensors):
        return running.run(kernel, tensors)
    return below_autograd(tensors, key_of(kernel, is_recorded=_is_recording()))


def below_autograd(tensors: Sequence[Tensor], key: str) -> list[Tensor]:
    with torch._C._AutoDispatchBelowAutograd():
        return list(RUN(list(tensors), key))
