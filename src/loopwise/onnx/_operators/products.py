"""Matrix products and determinants."""

from typing import Any

from loopwise import xp
from loopwise._neural.activations import scaled
from loopwise._neural.toolkit import reshape
from loopwise._trace.manipulation import broadcast_to
from loopwise.onnx._operators.casts import converted
from loopwise.onnx._operators.indexing import require_between
from loopwise.onnx._operators.table import implements


@implements("MatMul")
def _matmul(a: Any, b: Any) -> Any:
    return xp.matmul(a, b)


@implements("Gemm")
def _gemm(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Any:
    if b.ndim != 2:
        raise ValueError(f"the second factor must be a matrix, not of shape {b.shape}")
    total = _times(xp.matmul(a.mT if transA and a.ndim > 1 else a, b.T if transB else b), alpha)
    if c is not None and beta:
        total = total + broadcast_to(_times(c, beta), total.shape)
    return converted(total, a.dtype)


def _times(x: Any, factor: float) -> Any:
    """Integers stay exact under a whole factor."""
    is_exact = x.dtype.kind != "f" and factor.is_integer() and abs(factor) < 2**63
    return x * converted(xp.int64(factor), x.dtype) if is_exact else scaled(x, factor)


@implements("GroupedMatMul")
def _grouped_matmul(x: Any, weights: Any, groups: Any, bias: Any = None, *, transB: int) -> Any:
    require_between(0, len(weights) - 1, groups, "a group")
    product = xp.einsum("mk,msnk->msn" if transB else "mk,mskn->msn", x, weights[groups])
    return product if bias is None else product + bias[groups]


@implements("MatMulInteger")
def _integer_matmul(a: Any, b: Any, a_zero: Any = None, b_zero: Any = None) -> Any:
    if a_zero is not None and a_zero.ndim == 1 and a.ndim > 1:
        a_zero = reshape(a_zero, (-1, 1))  # one for each row
    a, b = converted(a, xp.int32), converted(b, xp.int32)
    return xp.matmul(a if a_zero is None else a - a_zero, b if b_zero is None else b - b_zero)


@implements("Einsum")
def _einsum(*operands: Any, equation: str) -> Any:
    return converted(xp.einsum(equation.replace(" ", ""), *operands), operands[0].dtype)


@implements("Det")
def _determinant(x: Any) -> Any:
    return xp.linalg.det(x)
