"""Eigenvalues and singular values by Jacobi's rotations.

Every matrix takes the same steps, so they suit lanes, where QR iteration's deflations would not.
See Golub and Van Loan, *Matrix Computations*, 4th edition, sections 8.5 and 8.6.3.
"""

from typing import Any

import numpy as np

from loopwise._trace.creation import eye
from loopwise._trace.matrices import is_small, steps

_MOST_SWEEPS = 60  # convergence is quadratic, so even large matrices take about ten


def symmetric(matrix: Any) -> tuple[Any, Any]:
    """The eigenvalues, ascending, and the eigenvectors."""
    size, limits = len(matrix), np.finfo(matrix.dtype)
    (a, scale, taint), span = _scaled(matrix), _span_for(matrix)
    values, rows = np.diagonal(a).copy(), eye(size, dtype=a.dtype)
    a = np.triu(a, 1)
    for _ in range(_MOST_SWEEPS):
        # Relative to the diagonal, so that small eigenvalues of graded matrices keep their digits.
        if not np.any(a * a > limits.eps**2 * np.abs(values * values[:, None]) + limits.tiny):
            break
        for p in span(size - 1):
            for q in span(p + 1, size):
                entry = a[p, q]
                counts = entry * entry > limits.eps**2 * abs(values[p] * values[q]) + limits.tiny
                tangent, cos, sin = _rotation(values[q] - values[p], entry, counts)
                values[p] -= tangent * entry
                values[q] += tangent * entry
                a[p, q] = np.where(counts, 0, entry)
                for k in span(p):
                    a[k, p], a[k, q] = _turned(a[k, p], a[k, q], cos, sin)
                for k in span(p + 1, q):
                    a[p, k], a[k, q] = _turned(a[p, k], a[k, q], cos, sin)
                for k in span(q + 1, size):
                    a[p, k], a[q, k] = _turned(a[p, k], a[q, k], cos, sin)
                rows[p], rows[q] = _turned(rows[p], rows[q], cos, sin)
    _sort(values, rows)
    return values * scale * taint, rows.T * taint


def orthogonalised(matrix: Any) -> tuple[Any, Any, Any]:
    """The singular values, descending; columns along the left vectors; and the right vectors."""
    (height, size), limits = matrix.shape, np.finfo(matrix.dtype)
    (a, scale, taint), span = _scaled(matrix), _span_for(matrix)
    # Each row holds a column of the matrix, and then one of the rotations so far.
    rows = np.concat([a.T, eye(size, dtype=a.dtype)], axis=1)
    for _ in range(_MOST_SWEEPS):
        has_turned = False
        for p in span(size - 1):
            for q in span(p + 1, size):
                x, y = rows[p, :height], rows[q, :height]
                xx, yy, xy = x @ x, y @ y, x @ y
                is_noise = np.minimum(xx, yy) < limits.eps**4
                counts = ~is_noise & (xy * xy > height * limits.eps**2 * xx * yy + limits.tiny)
                _, cos, sin = _rotation(yy - xx, xy, counts)
                rows[p], rows[q] = _turned(rows[p], rows[q], cos, sin)
                has_turned |= counts
        if not has_turned:
            break
    largest = np.maximum(np.max(np.abs(rows[:, :height]), axis=1), limits.tiny)
    rows[:, :height] /= largest[:, None]
    negated = -largest * np.linalg.norm(rows[:, :height], axis=1)
    _sort(negated, rows)
    return -negated * scale * taint, rows[:, :height].T * taint, rows[:, height:].T * taint


def _span_for(matrix: Any) -> Any:
    return steps if is_small(matrix) else range


def _scaled(matrix: Any) -> tuple[Any, Any, Any]:
    """With entries under 8, whose squares are safe; the factor; and 1 if all are finite, or NaN."""
    largest, limits = np.max(np.abs(matrix)), np.finfo(matrix.dtype)
    exponent = np.frexp(np.clip(largest, limits.tiny, 0.5 / limits.tiny))[1]
    scale = np.ldexp(matrix.dtype.type(0.5), exponent)
    return matrix * (1 / scale), scale, 1 + 0 * largest


def _rotation(difference: Any, entry: Any, counts: Any) -> tuple[Any, Any, Any]:
    """The tangent, cosine and sine of the smaller angle that clears the entry, if it counts."""
    twice = 2 * entry
    root = np.copysign(np.sqrt(difference * difference + twice * twice), difference)
    tangent = np.where(counts, twice / (difference + root), 0)
    cos = 1 / np.sqrt(1 + tangent * tangent)
    return tangent, cos, tangent * cos


def _turned(x: Any, y: Any, cos: Any, sin: Any) -> tuple[Any, Any]:
    return cos * x - sin * y, sin * x + cos * y


def _sort(keys: Any, rows: Any) -> None:
    span = _span_for(rows[:, : len(keys)])
    for p in span(len(keys) - 1):
        for q in span(p + 1, len(keys)):
            swaps = keys[q] < keys[p]
            keys[p], keys[q] = np.where(swaps, keys[q], keys[p]), np.where(swaps, keys[p], keys[q])
            rows[p], rows[q] = np.where(swaps, rows[q], rows[p]), np.where(swaps, rows[p], rows[q])
