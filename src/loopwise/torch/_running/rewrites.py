"""Operators and functions as other torch code, where torch has no such form or a wrong one."""

from collections.abc import Callable
from typing import Any

import torch

from loopwise._hosts.torch.tensors import Tensor
from loopwise.torch._aten.table import aten
from loopwise.torch._running import tensors
from loopwise.torch._running.dtypes import HALVES, UnservedError

# Each comes before the table, and may give `NotImplemented`.
OPERATORS: dict[Any, Callable[..., Any]] = {}
FUNCTIONS: dict[Any, Callable[..., Any]] = {}


def rewrites(*ops: Any, table: dict[Any, Any] = OPERATORS) -> Callable[[Any], Any]:
    def enter(function: Any) -> Any:
        table.update(dict.fromkeys(ops, function))
        return function

    return enter


@rewrites(aten._local_scalar_dense.default)
def _item(x: Tensor) -> Any:
    return tensors.concrete(tensors.read(x), "read by Python").flat[0].item()


@rewrites(aten.equal.default)
def _equal(x: Tensor, y: Tensor) -> bool:
    return bool(x.shape == y.shape and (x == y).all())


@rewrites(aten.allclose.default)
def _allclose(*args: Any, **kwargs: Any) -> bool:
    return bool(torch.isclose(*args, **kwargs).all())


@rewrites(aten.sub.Tensor, aten.sub.Scalar, aten.rsub.Tensor, aten.rsub.Scalar)
def _subtract(a: Any, b: Any, *args: Any, **kwargs: Any) -> Any:
    """The meta kernel lets this mistake through."""
    if any(getattr(x, "dtype", None) is torch.bool for x in (a, b)):
        raise RuntimeError(
            "Subtraction, the `-` operator, with a bool tensor is not supported. Invert a mask "
            "with `~`, or compare two with `^`."
        )
    return NotImplemented


@rewrites(aten.nextafter.default)
def _nextafter(a: Tensor, b: Tensor) -> Any:
    """The table would step through float32."""
    if (dtype := torch.result_type(a, b)) in HALVES:
        raise UnservedError(f"with the dtype {dtype}")
    return NotImplemented


def _of_transpose(op: Any) -> None:
    """Their derivatives expect the factors of the transpose, if the matrix is contiguous."""
    rewrites(op)(
        lambda a: op(a.mT) if a.is_contiguous() and not a.mT.is_contiguous() else NotImplemented
    )


_of_transpose(aten._linalg_det.default)
_of_transpose(aten._linalg_slogdet.default)


@rewrites(aten.linalg_lstsq.default)
def _lstsq(a: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None) -> Any:
    """It has no meta kernel. Each driver gives some of the results, and leaves the others empty."""
    if (driver := (driver or "gelsy").lower()) not in ("gels", "gelsy", "gelsd", "gelss"):
        raise RuntimeError(f"torch.linalg.lstsq has no driver {driver!r}")
    (rows, columns), nothing = a.shape[-2:], a.new_empty(0)
    is_vector = b.ndim == 1 or b.shape == a.shape[:-1]
    b = b[..., None] if is_vector else b
    rtol = 0.0 if driver == "gels" else torch.finfo(a.dtype).eps / 2 if (rcond or 0) < 0 else rcond
    x, rank = torch.linalg.pinv(a, rtol=rtol) @ b, torch.linalg.matrix_rank(a, rtol=rtol)
    has_residuals = rows > columns and driver != "gelsy" and bool((rank == columns).all())
    return (
        x[..., 0] if is_vector else x,
        (a @ x - b).square().sum(-2) if has_residuals else nothing,
        rank.new_empty(0) if driver == "gels" else rank,
        torch.linalg.svdvals(a) if driver in ("gelsd", "gelss") else nothing,
    )


@rewrites(aten.native_batch_norm.default)
def _batch_norm(
    x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, training: bool, *rest: float
) -> Any:
    """Its schema does not say that it writes to the running statistics."""
    if mean is None or variance is None:
        return aten._native_batch_norm_legit.no_stats(x, weight, bias, training, *rest)
    return aten._native_batch_norm_legit(x, weight, bias, mean, variance, training, *rest)


@rewrites(aten._native_batch_norm_legit.default)
def _batch_norm_legit(*args: Any) -> Any:
    return NotImplemented if args[5] else _batch_norm_no_training(*args[:5], *args[6:])


@rewrites(aten._native_batch_norm_legit_no_training.default)
def _batch_norm_no_training(*args: Any) -> Any:
    """The CPU's kernel saves no statistics, though the meta kernel has room for them."""
    y, mean, *_ = aten._native_batch_norm_legit_functional(*args[:5], False, *args[5:])
    return y, mean.new_empty(0), mean.new_empty(0)


@rewrites(aten.index.Tensor)
def _index(x: Tensor, indices: list[Any]) -> Any:
    positions = without_masks(x, indices)
    return NotImplemented if positions is None else aten.index(x, positions)


def without_masks(x: Tensor, indices: list[Any]) -> list[Any] | None:
    """With each mask as the positions that it picks; `None` if there is no mask."""
    positions, has_mask = list[Any](), False
    for index in indices:
        if index is None or index.dtype not in (torch.bool, torch.uint8):
            positions.append(index)
            continue
        if index.shape != x.shape[len(positions) : len(positions) + index.ndim]:
            raise IndexError(
                f"The shape of the mask {list(index.shape)} does not match the shape of the "
                f"indexed tensor {list(x.shape)} at index {len(positions)}"
            )
        positions += index.nonzero().unbind(1)
        has_mask = True
    return positions if has_mask else None


@rewrites(aten.as_strided_scatter.default)
def _as_strided_scatter(x: Tensor, values: Tensor, *geometry: Any) -> Tensor:
    """The positions are the storage's, so all of that is copied."""
    storage = x.as_strided([x.untyped_storage().nbytes() // x.element_size()], [1], 0).clone()
    result = storage.as_strided(x.shape, x.stride(), x.storage_offset())
    result.as_strided(*geometry).copy_(values)
    return result


@rewrites(torch.Tensor.data.__set__, table=FUNCTIONS)
def _set_data(x: Tensor, data: Any) -> Any:
    """An ordinary tensor cannot take over a storage that carries an array."""
    if isinstance(data, tensors.Held) and not isinstance(x, tensors.Held):
        x.data = tensors.ordinary(data)
        return None
    return NotImplemented


@rewrites(aten.uniform.default)
def _uniform(x: Tensor, low: float = 0.0, high: float = 1.0, **options: Any) -> Any:
    """Rounding to 16 bits could reach `high`."""
    if x.dtype not in HALVES:
        return NotImplemented
    drawn = aten.uniform(x.float(), low, high, **options).to(x.dtype)
    return drawn.masked_fill(drawn >= high, low)


@rewrites(aten.rand.default, aten.rand.generator)
def _rand(size: Any, *, generator: Any = None, **options: Any) -> Any:
    if (options.get("dtype") or torch.get_default_dtype()) not in HALVES:
        return NotImplemented
    return aten.empty(size, **options).uniform_(generator=generator)


@rewrites(aten.rand_like.default, aten.rand_like.generator)
def _rand_like(x: Tensor, *, generator: Any = None, **options: Any) -> Any:
    if (options.get("dtype") or x.dtype) not in HALVES:
        return NotImplemented
    return aten.empty_like(x, **options).uniform_(generator=generator)


def _rounded_down(n: int, dtype: torch.dtype) -> int:
    """The greatest integer up to `n` that has no more digits than a float."""
    dropped = max(n.bit_length() - int(1 / torch.finfo(dtype).eps).bit_length(), 0)
    return n >> dropped << dropped


@rewrites(aten.random.default, getattr(aten.random, "from"))
def _random(x: Tensor, low: int = 0, high: int | None = None, **options: Any) -> Any:
    """A range has ends that the dtype holds, so that rounding stays inside it."""
    if high is None and x.dtype in HALVES:  # it ends where the dtype starts to skip integers
        return aten.random(x, low, int(2 / torch.finfo(x.dtype).eps) + 1, **options)
    if high is None or not x.dtype.is_floating_point:
        return NotImplemented
    held = -_rounded_down(-low, x.dtype), _rounded_down(high - 1, x.dtype) + 1
    return NotImplemented if held == (low, high) else aten.random(x, *held, **options)


@rewrites(aten.random.to)
def _random_below(x: Tensor, high: int, **options: Any) -> Any:
    return _random(x, 0, high, **options)


def _random_floats(x: Tensor, bounds: Any, generator: Any) -> Any:
    low, high = (0, *bounds)[-2:]
    return x.random_(low, high, generator=generator)


@rewrites(aten.randint.default, aten.randint.generator)
@rewrites(aten.randint.low, aten.randint.low_generator)
def _randint(*args: Any, generator: Any = None, **options: Any) -> Any:
    if not (options.get("dtype") or torch.int64).is_floating_point:
        return NotImplemented
    return _random_floats(aten.empty(args[-1], **options), args[:-1], generator)


@rewrites(aten.randint_like.default, aten.randint_like.generator)
@rewrites(aten.randint_like.low_dtype, aten.randint_like.low_generator_dtype)
def _randint_like(x: Tensor, *bounds: int, generator: Any = None, **options: Any) -> Any:
    if not (options.get("dtype") or x.dtype).is_floating_point:
        return NotImplemented
    return _random_floats(aten.empty_like(x, **options), bounds, generator)
