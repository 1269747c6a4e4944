"""The `torch` backend: the eager interpreter, with torch's operations on any device."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
import torch

from loopwise._backends.batching import Places, indexed_first
from loopwise._backends.eager.engine import EagerEngine
from loopwise._backends.eager.executable import EagerExecutable
from loopwise._backends.eager.library import Piece, scattered
from loopwise._backends.eager.operations import Booleans, Floats, Integers, Operations
from loopwise._backends.eager.standard import StandardLibrary
from loopwise._backends.routines import Table, standard_table
from loopwise._ir.types import FLOAT16, FLOAT32, FLOAT64, DType, Shape, Type

# Up to this size torch does not split an operation between threads. Where it splits decides which
# elements take its scalar routines, and those round differently from its vector ones.
_CPU_BLOCK = 2**15
_ACCELERATOR_BLOCK = 2**22
_ENTRIES_EACH = 64  # an element that holds more than this makes its block smaller


class _StandardSpelling:
    """torch, with the standard's names and signatures where the two differ."""

    equal = staticmethod(torch.eq)
    bitwise_invert = staticmethod(torch.bitwise_not)
    permute_dims = staticmethod(torch.permute)
    broadcast_arrays = staticmethod(torch.broadcast_tensors)

    def astype(self, x: Any, dtype: Any) -> Any:
        return x.to(dtype)

    def max(self, x: Any, axis: Shape) -> Any:
        return torch.amax(x, axis)

    def min(self, x: Any, axis: Shape) -> Any:
        return torch.amin(x, axis)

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

    def max(self, x: Any, axes: Shape) -> Any:
        return self.shifted(torch.amax(self.shifted(x), axes))

    def min(self, x: Any, axes: Shape) -> Any:
        return self.shifted(torch.amin(self.shifted(x), axes))

    def shifted(self, x: Any) -> Any:
        """With the top bit flipped, they are in the order of signed integers."""
        return x ^ -(2 ** (self.width - 1))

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


def _unless_refused(x: Any, info: Any) -> Any:
    return torch.where((info == 0)[..., None, None], x, math.nan)


_ROUTINES: Table = standard_table(torch) | {
    # Unlike `solve_ex`, this never takes a stack of matrices for one of vectors.
    "solve": lambda a, b: torch.linalg.lu_solve(*torch.linalg.lu_factor_ex(a)[:2], b),
    "cholesky": lambda a: _unless_refused(*torch.linalg.cholesky_ex(a)),
    "eigh": torch.linalg.eigh,
    "eigvalsh": torch.linalg.eigvalsh,
    "cumsum": lambda x: torch.cumsum(x, -1, dtype=x.dtype),
    "cumprod": lambda x: torch.cumprod(x, -1, dtype=x.dtype),
    "argsort": lambda x: torch.argsort(x, stable=True),
}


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
        self.block_entries = _ENTRIES_EACH * self.block_size

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        try:
            with super().running():
                yield
        except RuntimeError as error:
            if isinstance(error, torch.OutOfMemoryError) or "allocate memory" in str(error):
                raise MemoryError(str(error)) from None
            raise

    def routine(self, name: str, dtype: DType) -> Callable[..., Any]:
        operations = self.operations(dtype)
        if name == "argsort" and isinstance(operations, _Unsigned):
            return lambda x: _ROUTINES[name](operations.shifted(x))
        return _ROUTINES[name]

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

    def assemble(self, size: int, types: Sequence[Type], pieces: Sequence[Piece]) -> list[Any]:
        return scattered(self, size, types, pieces)

    def copy(self, column: Any) -> Any:
        return column.clone(memory_format=torch.contiguous_format)

    def coincide(self, a: Any, b: Any) -> bool:
        return (a.data_ptr(), a.shape, a.stride()) == (b.data_ptr(), b.shape, b.stride())

    def matmul(self, a: Any, b: Any, dtype: DType) -> Any:
        if dtype.kind == "f" or self.device.type == "cpu":
            return a @ b
        # Other devices have no product of integer matrices.
        terms = (a[..., k, None] * b[..., k, None, :] for k in range(a.shape[-1]))
        return sum(terms, self.zeros((*a.shape[:-1], b.shape[-1]), dtype))

    def get(self, x: Any, places: Places) -> Any:
        view, at, flipped = self._window(x, places)
        return view[at].flip(flipped) if flipped else view[at]

    def put(self, x: Any, places: Places, values: Any) -> Any:
        view, at, flipped = self._window(x, places)
        view[at] = values.flip(flipped) if flipped else values
        return x

    def add(self, x: Any, places: Places, values: Any, is_distinct: bool) -> Any:
        view, at, flipped = self._window(x, places)
        values = values.flip(flipped) if flipped else values
        if is_distinct:
            view[at] += values
        else:
            view.index_put_(at, values, accumulate=True)
        return x

    def _window(self, x: Any, places: Places) -> tuple[Any, tuple[Any, ...], list[int]]:
        """No slice can step backwards, so this also gives the window's axes to flip."""
        slices = [at for at in places if isinstance(at, range)]
        forwards = [at[::-1] if isinstance(at, range) and at.step < 0 else at for at in places]
        flipped = [n - len(slices) for n, at in enumerate(slices) if at.step < 0]
        return *indexed_first(self.xp, x, forwards), flipped


class TorchEngine(EagerEngine):
    """Takes tensors and NumPy's arrays, and gives tensors on `device` that need no gradient."""

    def __init__(self, device: Any) -> None:
        super().__init__(TorchLibrary(device))


class TorchExecutable(EagerExecutable):
    library = TorchLibrary("cpu")
