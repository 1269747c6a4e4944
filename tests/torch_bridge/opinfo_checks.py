"""How the results of `op_db`'s entries are compared, where several answers are equally right."""

import functools

import torch
from torch.utils._pytree import tree_leaves


def compare(found, expected, limits):
    for ours, theirs in zip(tree_leaves(found), tree_leaves(expected), strict=True):
        if torch.is_tensor(theirs) or isinstance(theirs, float):
            is_exact = torch.is_tensor(theirs) and not theirs.is_floating_point()
            torch.testing.assert_close(ours, theirs, equal_nan=True, **({} if is_exact else limits))
        else:
            assert ours is theirs or (type(ours) is type(theirs) and ours == theirs), (ours, theirs)


def check_rounding(found, eager, exact, limits):
    """The results must be as near to float64's as the furthest of eager torch's runs is."""
    for ours, best, *theirs in zip(*map(tree_leaves, (found, exact, *eager)), strict=True):
        if not (torch.is_tensor(best) and best.is_floating_point() and best.numel()):
            compare(ours, theirs[0], limits)
            continue
        _check_forms([ours], theirs[:1])
        error = float((torch.stack(theirs).double() - best).nan_to_num(0, 0, 0).abs().max())
        widened = {**limits, "atol": max(limits["atol"], error)}
        torch.testing.assert_close(ours.double(), best.double(), equal_nan=True, **widened)


def for_entry(info, sample):
    special = CHECKS.get(info.name)
    return functools.partial(special, sample) if special else compare


def _check_vectors(vectors, limits):
    """Columns that are orthonormal."""
    gram = vectors.double().mT @ vectors.double()
    identity = torch.eye(gram.shape[-1], dtype=gram.dtype).expand_as(gram)
    torch.testing.assert_close(gram, identity, **limits)


def _check_product(left, values, right, matrix, limits):
    """Each entry is a sum of terms as large as the matrix's norm, so its error goes with that."""
    product = (left.double() * values.double().unsqueeze(-2)) @ right.double().mT
    norm = float(values.abs().max()) if values.numel() else 0
    atol = limits["atol"] + limits["rtol"] * norm
    torch.testing.assert_close(product, matrix.double(), rtol=0, atol=atol)


def _check_forms(found, expected):
    assert [(x.dtype, x.shape) for x in found] == [(x.dtype, x.shape) for x in expected]


def _eigh(sample, found, expected, limits):
    """The values are unique. The vectors must be orthonormal, and give the matrix again."""
    _check_forms(found, expected)
    values, vectors = found
    compare(values, expected[0], limits)
    _check_vectors(vectors, limits)
    x = sample.input if sample.kwargs.get("UPLO", "L") == "L" else sample.input.mT
    _check_product(vectors, values, vectors, x.tril() + x.tril(-1).mT, limits)


def _svd(sample, found, expected, limits, *, is_transposed):
    """As for `eigh`."""
    _check_forms(found, expected)
    left, values, right = found
    right, rank = right.mT if is_transposed else right, values.shape[-1]
    compare(values, expected[1], limits)
    _check_vectors(left, limits)
    _check_vectors(right, limits)
    _check_product(left[..., :rank], values, right[..., :rank], sample.input, limits)


CHECKS = {
    "linalg.eigh": _eigh,
    "linalg.svd": functools.partial(_svd, is_transposed=True),
    "svd": functools.partial(_svd, is_transposed=False),
}
