"""Names for kernels, since an operator's arguments, and so a graph, cannot hold the objects."""

import uuid
import weakref

from loopwise._backends.kernel import Kernel
from loopwise._errors import LoopwiseError

_KEYS: weakref.WeakKeyDictionary[Kernel, str] = weakref.WeakKeyDictionary()
_KERNELS: weakref.WeakValueDictionary[str, Kernel] = weakref.WeakValueDictionary()
# A graph is copied and turned into code, so nothing tells when the last use of a key has gone.
_RECORDED: set[Kernel] = set()


def key_of(kernel: Kernel, *, is_recorded: bool) -> str:
    """It holds while the kernel lives, and for good once a graph has recorded it."""
    if (key := _KEYS.get(kernel)) is None:
        # Random, so that a graph from another process can never name the wrong kernel.
        key = _KEYS[kernel] = f"{kernel.name}:{uuid.uuid4().hex}"
        _KERNELS[key] = kernel
    if is_recorded:
        _RECORDED.add(kernel)
    return key


def kernel_of(key: str) -> Kernel:
    if (kernel := _KERNELS.get(key)) is None:
        raise LoopwiseError(
            f"this graph calls {key.rpartition(':')[0]}, which was compiled in another process; "
            "trace or export it again in this one"
        )
    return kernel
