"""The `torch` backend: the eager interpreter, with torch's operations on any device."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch

from loopwise._backends.eager import EagerExecutable, Piece
from loopwise._backends.eager_operations import Booleans, Floats, Integers, Operations
from loopwise._backends.eager_standard import EagerEngine, StandardLibrary
from loopwise._ir.types import FLOAT16, FLOAT32, FLOAT64, DType

# Up to this size torch does not split an operation between threads. Where it splits decides which
# elements take its scalar routines, and those round differently from its vector ones.
_CPU_BLOCK = 2**15
_ACCELERATOR_BLOCK = 2**22


class _StandardSpelling:
    """torch, with the standard's names and signatures where the two differ."""

    equal = staticmethod(torch.eq)
    bitwise_invert = staticmethod(torch.bitwise_not)
    permute_dims = staticmethod(torch.permute)

    def astype(self, x: Any, dtype: Any) -> Any:
        return x.to(dtype)

    def nonzero(self, x: Any) -> Any:
        return torch.nonzero(x, as_tuple=True)

    def take(self, x: Any, indices: Any, axis: int) -> Any:
        return torch.index_select(x, axis, indices)

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)


class _Floats(Floats):
    def frexp(self, x: Any) -> tuple[Any, Any]:
        fraction, exponent = torch.frexp(x)
        return fraction, torch.where(torch.isfinite(x), exponent, 0)

    def exp2(self, x: Any) -> Any:
        return torch.exp2(x)

    def fmod(self, a: Any, b: Any) -> Any:
        # torch's gives NaN if the quotient overflows, so take out large multiples of `b` first.
        stride = 2.0 ** (self.info.maxexp * 3 // 4)
        if torch.any(torch.abs(a) > torch.abs(b) * stride):
            a = torch.fmod(torch.fmod(a, b * stride * stride), b * stride)
        return torch.fmod(a, b)

    def sinh(self, x: Any) -> Any:
        return torch.where(self._is_near_overflow(x), self._half_exp(x).copysign(x), torch.sinh(x))

    def cosh(self, x: Any) -> Any:
        return torch.where(self._is_near_overflow(x), self._half_exp(x), torch.cosh(x))

    def _is_near_overflow(self, x: Any) -> Any:
        """torch's vector routines give up where `exp` overflows, a little before they need to."""
        return torch.abs(x) > math.floor(math.log(self.info.max))

    def _half_exp(self, x: Any) -> Any:
        root = torch.exp(0.5 * torch.abs(x))
        return 0.5 * root * root


class _Unsigned(Integers):
    """torch has few operations on these, so their bits are held in signed integers."""

    def abs(self, x: Any) -> Any:
        return x

    def less(self, a: Any, b: Any) -> Any:
        return (a < b) ^ ((a ^ b) < 0)

    def less_equal(self, a: Any, b: Any) -> Any:
        return ~self.less(b, a)

    def maximum(self, a: Any, b: Any) -> Any:
        return torch.where(self.less(a, b), b, a)

    def minimum(self, a: Any, b: Any) -> Any:
        return torch.where(self.less(a, b), a, b)

    def bitwise_right_shift(self, a: Any, count: Any) -> Any:
        return torch.where(count == 0, a, super().bitwise_right_shift(self._half(a), count - 1))

    def floor_divide(self, a: Any, b: Any) -> Any:
        # Half of `a` has no sign bit, and twice its quotient is at most one short.
        quotient = torch.where(b > 0, self._half(a) // torch.clamp(b, min=1) * 2, 0)
        return quotient + ((b != 0) & self.less_equal(b, a - quotient * b))

    def _half(self, x: Any) -> Any:
        return (x >> 1) & (2 ** (self.width - 1) - 1)


def _held_as(dtype: DType) -> DType:
    return np.dtype(f"i{dtype.itemsize}") if dtype.kind == "u" else dtype


class TorchLibrary(StandardLibrary):
    operations_by_kind: ClassVar[dict[str, type[Operations]]] = {
        "b": Booleans,
        "i": Integers,
        "u": _Unsigned,
        "f": _Floats,
    }

    def __init__(self, device: Any) -> None:
        super().__init__(_StandardSpelling(), torch.device(device))
        self.block_size = _CPU_BLOCK if self.device.type == "cpu" else _ACCELERATOR_BLOCK

    def storage(self, dtype: DType) -> Any:
        return getattr(torch, _held_as(dtype).name)

    def as_column(self, array: Any, dtype: DType) -> Any:
        if not isinstance(array, torch.Tensor):
            return self.from_numpy(array)
        # Detached, it leaves autograd nothing to record, in either mode.
        tensor = array.detach().to(self.device)
        return tensor.view(self.storage(dtype)) if dtype.kind == "u" else tensor

    def as_result(self, column: Any, dtype: DType) -> Any:
        return column.view(getattr(torch, dtype.name)) if dtype.kind == "u" else column

    def from_numpy(self, array: Any) -> Any:
        # A copy, since torch takes no array that is read-only, reversed or byte-swapped.
        array = np.array(array, array.dtype.newbyteorder("="), order="C")
        return torch.from_numpy(array.view(_held_as(array.dtype))).to(self.device)

    def to_numpy(self, column: Any, dtype: DType) -> Any:
        return column.numpy(force=True).view(dtype)

    def scalar(self, column: Any, dtype: DType) -> Any:
        return self.to_numpy(column, dtype)[()]

    def cast(self, column: Any, source: DType, target: DType) -> Any:
        if (source, target) == (FLOAT64, FLOAT16):  # torch rounds twice, by way of float32
            single = column.float()
            column = self.operations(FLOAT32).to_odd(single, torch.sign(column - single).float())
        return self.as_column(
            self.as_result(column, source).to(getattr(torch, target.name)), target
        )

    def bitcast(self, column: Any, source: DType, target: DType) -> Any:
        return column.view(self.storage(target))

    def assemble(self, size: int, dtypes: Sequence[DType], pieces: Sequence[Piece]) -> list[Any]:
        columns = [self.zeros((size,), dtype) for dtype in dtypes]
        for places, parts in pieces:
            for column, part in zip(columns, parts, strict=True):
                column[places] = part
        return columns


class TorchEngine(EagerEngine):
    """Takes tensors and NumPy's arrays, and gives tensors on `device` that need no gradient."""

    def __init__(self, device: Any) -> None:
        super().__init__(TorchLibrary(device))


class TorchExecutable(EagerExecutable):
    library = TorchLibrary("cpu")
