"""Where a tensor's values are.

Values in the CPU's memory lie in an ordinary storage, so all that torch does with one works. Any
others, being traced or on one of JAX's devices, are *held*: the storage carries the array. Either
way a view is torch's own, with its sizes, strides and offset.
"""

import copy
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from loopwise._errors import TraceError
from loopwise._hosts.torch.tensors import NUMPY_DTYPES, Tensor
from loopwise._ir.types import Shape, Type
from loopwise._trace.builder import ACTIVE, Block
from loopwise._trace.scalars import blame
from loopwise.torch._running import kernels, strides
from loopwise.torch._running.dtypes import UnservedError, computed
from loopwise.torch._running.strides import Geometry

unwatched = torch._C._DisableTorchDispatch

_NOTHING = Geometry((0,), (1,))
_TYPE_STRINGS = {**{t: own.str for t, own in NUMPY_DTYPES.items()}, torch.bfloat16: "=u2"}


@dataclass(frozen=True)
class Form:
    """All of a new tensor but its values."""

    dtype: Any
    shape: Shape
    strides: Shape

    @classmethod
    def of(cls, tensor: Tensor) -> "Form":
        if tensor.layout is not torch.strided:
            raise UnservedError(f"with the layout {tensor.layout}")
        geometry = Geometry(tuple(tensor.shape), tensor.stride())
        if geometry.is_dense or 0 in geometry.shape:
            return cls(tensor.dtype, *geometry[:2])
        return cls.contiguous(tensor.dtype, geometry.shape)

    @classmethod
    def contiguous(cls, dtype: Any, shape: Shape) -> "Form":
        return cls(dtype, shape, tuple(torch._prims_common.make_contiguous_strides_for(shape)))

    @property
    def type(self) -> Type:
        return Type(computed(self.dtype), self.shape)


@dataclass
class Content:
    """What the storage of a `Held` carries. While it has no `array`, its own memory counts."""

    dtype: Any
    block: Block | None  # where it was made, if that was inside a trace
    array: Any = None
    whole: Geometry = _NOTHING  # the view that shows `array`


class Held(torch.Tensor):  # type: ignore[misc]
    """A tensor whose storage may carry an array."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        from loopwise.torch._environment import outside_any_block

        return outside_any_block(op, args, kwargs or {})

    def __repr__(self) -> str:
        content = content_of(self)
        if content is None or is_concrete(content.array):
            return repr(ordinary(self))
        return f"tensor(<traced>, size={tuple(self.shape)}, dtype={self.dtype})"

    def __format__(self, spec: str) -> str:
        return format(ordinary(self), spec) if spec else repr(self)

    def tolist(self) -> Any:
        return ordinary(self).tolist()

    def numpy(self, *, force: bool = False) -> Any:
        array = ordinary(self).numpy(force=force)
        array.flags.writeable = False  # it is a copy, so a write would be lost
        return array

    def __dlpack__(self, **options: Any) -> Any:
        return ordinary(self).__dlpack__(**options)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return ordinary(self).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        if not self.is_leaf:
            return super().__deepcopy__(memo)  # which raises
        twin = memo[id(self)] = self.detach().clone().requires_grad_(self.requires_grad)
        twin.grad = copy.deepcopy(self.grad, memo)
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin


def content_of(tensor: Tensor) -> Content | None:
    if type(tensor) is not Held:
        return None
    return getattr(tensor.untyped_storage(), "_loopwise_content", None)


def as_held(view: Tensor) -> Tensor:
    """Of an ordinary tensor that has the storage of a held one."""
    with unwatched(), torch.inference_mode(view.is_inference()):
        return torch.Tensor._make_subclass(Held, view)


def new(form: Form, array: Any, *, may_hold: bool = False) -> Tensor:
    """With `may_hold`, one in memory can still be written to with values that are not."""
    dtype, shape, steps = form.dtype, form.shape, form.strides
    builder = ACTIVE.get()
    content = Content(dtype, builder.block if builder else None)
    if isinstance(array, np.ndarray | np.generic):
        with unwatched():
            tensor = torch.empty_strided(shape, steps, dtype=dtype, device="cpu")
        _store(tensor, array)
        if not may_hold:
            return tensor
        tensor = as_held(tensor)
    else:
        tensor = torch.Tensor._make_wrapper_subclass(Held, shape, steps, dtype=dtype, device="cpu")
        content.array, content.whole = array, Geometry(shape, steps)
    tensor.untyped_storage()._loopwise_content = content
    return tensor


def read(tensor: Tensor) -> Any:
    """NumPy's array, JAX's or a traced one. The first may be the tensor's own memory."""
    content = content_of(tensor)
    if content is None or content.array is None:
        array = _memory(tensor)
        if tensor.dtype is torch.bfloat16:
            array = np.asarray(array.astype(np.uint32) << 16).view(np.float32)
        elif tensor.dtype is torch.float16:
            array = array.astype(np.float32)
        return np.asarray(-array) if tensor.is_neg() else array
    view = _geometry(tensor, content)
    if view == content.whole:
        return content.array
    return kernels.apply(strides.read, [content.array], content.whole, view)


def write(tensor: Tensor, array: Any) -> None:
    """The array has the tensor's shape, and values that its dtype can hold."""
    content = content_of(tensor)
    if not tensor.numel():
        return
    if content is None:
        return _store(tensor, concrete(array, "written to a tensor from outside"))
    if (builder := ACTIVE.get()) and content.block not in (None, builder.block):
        raise TraceError(
            "this writes to a tensor from outside the branch or loop that is being traced",
            "Write x = x + y for x += y, or write to a .clone().",
        )
    if content.array is None:
        if isinstance(array, np.ndarray | np.generic):
            return _store(tensor, array)
        with unwatched():
            storage = torch.empty(0, dtype=content.dtype).set_(tensor.untyped_storage())
        content.array, content.whole = np.array(read(storage)), Geometry((len(storage),), (1,))
    view = _geometry(tensor, content)
    if view.is_dense and view.extent >= content.whole.extent and not isinstance(array, np.ndarray):
        content.array, content.whole = array, view
    else:
        arrays = content.array, array
        content.array = kernels.apply(strides.write, arrays, content.whole, view)
        content.whole = Geometry(tuple(content.array.shape), (1,))


def make_room(tensor: Tensor, count: int) -> None:
    """Call before `resize_`, since torch cannot lengthen a storage that has no memory."""
    content, offset = content_of(tensor), tensor.storage_offset()
    fits = (offset + count) * tensor.element_size() <= tensor.untyped_storage().nbytes()
    if content is None or content.array is None or fits:
        return
    longer = torch.Tensor._make_wrapper_subclass(
        Held, [offset + count], dtype=tensor.dtype, device="cpu"
    ).untyped_storage()
    longer._loopwise_content = content  # which other views go on sharing
    with unwatched():
        tensor.set_(longer, offset, tensor.shape, tensor.stride())


def concrete(array: Any, use: str) -> Any:
    """As NumPy's, for a use that completes "a traced tensor cannot be ..."."""
    if not is_concrete(array):
        raise TraceError(
            f"a traced tensor cannot be {use}",
            "Its values are not known yet. Choose with torch.where or torch.cond, keep shapes "
            "fixed, and write only to tensors that are made from traced ones.",
            _blame=blame(array),
        )
    return np.asarray(array)


def ordinary(tensor: Tensor) -> Tensor:
    """A copy in memory, with no history."""
    with torch._C.DisableTorchFunction():
        twin = new(Form.of(tensor), concrete(read(tensor), "read by Python"))
        return twin.requires_grad_(tensor.requires_grad)


def is_concrete(array: Any) -> bool:
    jax = sys.modules.get("jax")
    return not (kernels.is_traced(array) or (jax and isinstance(array, jax.core.Tracer)))


def _geometry(tensor: Tensor, content: Content) -> Geometry:
    if tensor.dtype is not content.dtype or tensor.is_neg():
        raise UnservedError(
            "on a view that reinterprets the bits of a tensor that is not in memory"
        )
    return Geometry(tuple(tensor.shape), tensor.stride(), tensor.storage_offset())


class _Exposed:
    """`Tensor.numpy` would forbid `resize_` from then on."""

    def __init__(self, tensor: Tensor, address: int) -> None:
        self.storage, size = tensor.untyped_storage(), tensor.element_size()
        self.__array_interface__ = {
            "data": (address, False),
            "shape": tuple(tensor.shape),
            "strides": tuple([size * stride for stride in tensor.stride()]),
            "typestr": _TYPE_STRINGS[tensor.dtype],
            "version": 3,
        }


def _memory(tensor: Tensor) -> Any:
    computed(tensor.dtype)
    if tensor._is_zerotensor() or not tensor.numel():
        return np.zeros(tensor.shape, _TYPE_STRINGS[tensor.dtype])
    if not tensor.untyped_storage().data_ptr():
        raise RuntimeError("this tensor's storage has no memory")
    return np.asarray(_Exposed(tensor, tensor.data_ptr()))


def _store(tensor: Tensor, array: Any) -> None:
    if tensor.is_neg():
        array = -array
    if tensor.dtype is torch.bfloat16:
        array = np.asarray(array).view(np.uint32) >> 16
    _memory(tensor)[...] = array
