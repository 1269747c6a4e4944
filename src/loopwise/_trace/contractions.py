"""`tensordot` and `einsum`, as matrix products, so that large ones reach BLAS."""

import itertools
import math
import operator
import re
import string
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from loopwise._ir.types import BOOL, INT64
from loopwise._trace import linear_algebra, reductions
from loopwise._trace.elementwise import astype
from loopwise._trace.layout import in_any_order
from loopwise._trace.manipulation import axes_in, copied, diagonal, permute_dims, reshape, squeeze
from loopwise._trace.scalars import Kind, promote
from loopwise._trace.values import kind_of_any, operand, shape_of, viewable

# A letter's code, or if negative a place in the ellipsis, counted from its end.
Labels = tuple[int, ...]

_LETTERS = string.ascii_uppercase + string.ascii_lowercase


def tensordot(x1: Any, x2: Any, /, axes: Any = 2) -> Any:
    a, b = operand(x1), operand(x2)
    left, right = shape_of(a), shape_of(b)
    if not isinstance(axes, Iterable):
        axes = range(-operator.index(axes), 0), range(operator.index(axes))
    first, second = (axes_in(x, len(shape)) for x, shape in zip(axes, (left, right), strict=True))
    if [left[n] for n in first] != [right[n] for n in second]:
        raise ValueError(f"the shapes {left} and {right} differ along the axes {first}, {second}")
    rows = [n for n in range(len(left)) if n not in first]
    columns = [n for n in range(len(right)) if n not in second]
    product = linear_algebra.matmul(_grouped(a, rows, first), _grouped(b, second, columns))
    return reshape(product, [*(left[n] for n in rows), *(right[n] for n in columns)], copy=True)


def _grouped(x: Any, *groups: Sequence[int]) -> Any:
    """With one axis for each group of its axes."""
    sizes = [math.prod(shape_of(x)[n] for n in group) for group in groups]
    return reshape(permute_dims(x, [n for group in groups for n in group]), sizes, copy=True)


class _Term(NamedTuple):
    array: Any
    labels: Labels

    def axes(self, labels: Iterable[int]) -> list[int]:
        return [self.labels.index(label) for label in labels]


def einsum(*operands: Any, dtype: Any = None, optimize: Any = False) -> Any:
    """The order of the products is always chosen here, whatever `optimize` says."""
    subscripts, *given = operands if isinstance(operands[0], str) else _from_sublists(operands)
    arrays = [viewable(x) for x in given]
    inputs, output = _parsed(subscripts, [len(shape_of(x)) for x in arrays])
    terms = [_without_repeats(_Term(*pair)) for pair in zip(arrays, inputs, strict=True)]
    if len(terms) == 1 and len(terms[0].labels) == len(output):  # as in NumPy, this is a view
        return permute_dims(terms[0].array, terms[0].axes(output))

    common = promote(*(Kind(kind_of_any(x).dtype) for x in arrays)).dtype
    dtype = common if dtype is None else np.dtype(dtype)
    if not np.can_cast(common, dtype):
        raise TypeError(f"einsum cannot cast {common} to {dtype} safely")
    sizes = _sizes(terms)
    terms = [_prepared(term, sizes, INT64 if dtype == BOOL else dtype) for term in terms]
    while len(terms) > 1:
        terms = _with_one_product(terms, output, sizes)
    last = _summed(terms[0], set(output))
    return in_any_order(copied(astype(permute_dims(last.array, last.axes(output)), dtype)))


def _from_sublists(operands: Sequence[Any]) -> list[Any]:
    """`einsum(a, [0, 1], b, [1], [0])` is `einsum("AB,B->A", a, b)`."""

    def text(labels: Iterable[Any]) -> str:
        if not all(n is ... or 0 <= n < len(_LETTERS) for n in labels):
            raise ValueError(f"a subscript must lie between 0 and {len(_LETTERS) - 1}")
        return "".join("..." if n is ... else _LETTERS[n] for n in labels)

    output = f"->{text(operands[-1])}" if len(operands) % 2 else ""
    return [",".join(map(text, operands[1::2])) + output, *operands[:-1:2]]


def _parsed(subscripts: str, ranks: list[int]) -> tuple[list[Labels], Labels]:
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    if len(texts := left.split(",")) != len(ranks):
        raise ValueError(f"{subscripts!r} is for {len(texts)} operands, not {len(ranks)}")
    inputs = [_labels(text, rank) for text, rank in zip(texts, ranks, strict=True)]
    used = sorted(label for labels in inputs for label in labels)
    spare = len({label for label in used if label < 0})
    if not arrow:
        return inputs, (*range(-spare, 0), *(n for n in used if n > 0 and used.count(n) == 1))
    output = _labels(right, len(right.replace(".", "")) + spare)
    if len(set(output) & set(used)) != len(output):
        raise ValueError(f"the output of {subscripts!r} repeats a label, or has one of its own")
    return inputs, output


def _labels(text: str, rank: int) -> Labels:
    if not re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", text):
        raise ValueError(f"subscripts are letters, with at most one '...'; got {text!r}")
    before, ellipsis, after = text.partition("...")
    spare = rank - len(before + after)
    if spare < 0 or (spare and not ellipsis):
        raise ValueError(f"the subscripts {text!r} do not fit an array of {rank} dimensions")
    return *map(ord, before), *range(-spare, 0), *map(ord, after)


def _without_repeats(term: _Term) -> _Term:
    array, labels = term
    for first, second in itertools.combinations(range(len(labels)), 2):
        if labels[first] == labels[second]:
            if array.shape[first] != array.shape[second]:
                raise ValueError(f"the axes {chr(labels[first])!r} of one operand differ in size")
            others = (x for n, x in enumerate(labels) if n not in (first, second))
            along = diagonal(array, 0, first, second)
            along.is_writeable = array.is_writeable  # unlike that of `numpy.diagonal`
            return _without_repeats(_Term(along, (*others, labels[first])))
    return term


def _sizes(terms: list[_Term]) -> dict[int, int]:
    sizes: dict[int, int] = {}
    for array, labels in terms:
        for label, size in zip(labels, shape_of(array), strict=True):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                shapes = [shape_of(term.array) for term in terms]
                raise ValueError(f"the shapes {shapes} do not fit these subscripts")
    return sizes


def _prepared(term: _Term, sizes: dict[int, int], dtype: Any) -> _Term:
    """In that dtype, and without the axes along which it broadcasts."""
    pairs = zip(term.labels, shape_of(term.array), strict=True)
    dropped = [label for label, size in pairs if size != sizes[label]]
    kept = tuple(label for label in term.labels if label not in dropped)
    return _Term(astype(squeeze(term.array, term.axes(dropped)), dtype), kept)


def _summed(term: _Term, needed: set[int]) -> _Term:
    axes = term.axes(label for label in term.labels if label not in needed)
    total = reductions.sum(term.array, axes, kind_of_any(term.array).dtype)
    return _Term(total, tuple(label for label in term.labels if label in needed))


def _with_one_product(terms: list[_Term], output: Labels, sizes: dict[int, int]) -> list[_Term]:
    """Multiply the pair that shrinks the most, or else takes the least work."""

    def others(pair: tuple[int, int]) -> list[_Term]:
        return [term for n, term in enumerate(terms) if n not in pair]

    def needed(pair: tuple[int, int]) -> set[int]:
        return set(output).union(*(term.labels for term in others(pair)))

    def price(pair: tuple[int, int]) -> tuple[int, int]:
        a, b = (set(terms[n].labels) for n in pair)
        groups = a, b, a | b, (a | b) & needed(pair)
        first, second, work, result = (math.prod(sizes[n] for n in group) for group in groups)
        return result - first - second, work

    pair = min(itertools.combinations(range(len(terms)), 2), key=price)
    return [_product(terms[pair[0]], terms[pair[1]], needed(pair), sizes), *others(pair)]


def _product(a: _Term, b: _Term, needed: set[int], sizes: dict[int, int]) -> _Term:
    a, b = _summed(a, needed | set(b.labels)), _summed(b, needed | set(a.labels))
    stack = [n for n in a.labels if n in b.labels and n in needed]
    inner = [n for n in a.labels if n in b.labels and n not in needed]
    rows = [n for n in a.labels if n not in b.labels]
    columns = [n for n in b.labels if n not in a.labels]
    leading = [[n] for n in stack]
    left = _grouped(a.array, *map(a.axes, [*leading, rows, inner]))
    right = _grouped(b.array, *map(b.axes, [*leading, inner, columns]))
    if not inner:
        product = left * right
    elif not rows and not columns:
        product = linear_algebra.vecdot(left[..., 0, :], right[..., 0])
    else:
        product = linear_algebra.matmul(left, right)
    labels = (*stack, *rows, *columns)
    return _Term(reshape(product, [sizes[n] for n in labels], copy=True), labels)
