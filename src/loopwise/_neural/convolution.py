"""Convolution in any number of dimensions, as a product of the weights with the input's windows.

Arrays are (batch, channels, *space), and weights (outputs, inputs of one group, *window). As is
usual for networks, the weights are not reversed.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from loopwise import xp
from loopwise._api.flow import scan
from loopwise._neural.toolkit import full, reshape
from loopwise._neural.windows import Slide, counts, ending, overlap_add, windows

_MOST_ENTRIES = 2**22  # in the windows of the samples that are taken at once


def _channels_first(x: Any) -> Any:
    return xp.moveaxis(x, 1, 0)


def _grouped(x: Any, groups: int, row_axes: int = 1) -> Any:
    """A matrix for each group."""
    return reshape(x, (groups, math.prod(x.shape[:row_axes]) // groups, -1))


def _columns(x: Any, slides: Sequence[Slide], groups: int) -> Any:
    return _grouped(windows(_channels_first(x), slides, place=1), groups, 1 + len(slides))


def _in_parts(arrays: Sequence[Any], shape: Sequence[int], slides: Sequence[Slide]) -> list[Any]:
    """Split the batch evenly, since the windows of inputs of this shape outweigh them manyfold."""
    batch = shape[0]
    each = shape[1] * math.prod(counts(shape, slides)) * math.prod(s.size for s in slides)
    size = next(n for n in range(min(batch, _MOST_ENTRIES // each) or 1, 0, -1) if not batch % n)
    return [reshape(x, (batch // size, size, *x.shape[1:])) for x in arrays]


def _mapped(function: Callable[[Any], Any], parts: Any) -> Any:
    if parts.shape[0] == 1:
        return function(parts[0])
    _, stacked = scan(lambda _, part: (None, function(part)), None, parts)
    return reshape(stacked, (-1, *stacked.shape[2:]))


def convolve(x: Any, weight: Any, slides: Sequence[Slide], groups: int = 1) -> Any:
    outputs, space = weight.shape[0], counts(x.shape, slides)
    if not (x.size and weight.size):
        return full((x.shape[0], outputs, *space), 0, x.dtype)

    def convolved(part: Any) -> Any:
        product = _grouped(weight, groups) @ _columns(part, slides, groups)
        return _channels_first(reshape(product, (outputs, part.shape[0], *space)))

    return _mapped(convolved, *_in_parts([x], x.shape, slides))


def convolve_transposed(
    y: Any, weight: Any, slides: Sequence[Slide], space: Sequence[int], groups: int = 1
) -> Any:
    """The transpose of `convolve`, for inputs whose spatial shape is `space`."""
    channels = weight.shape[1] * groups
    shape = (y.shape[0], channels, *space)
    if not (y.size and weight.size and math.prod(space)):
        return full(shape, 0, y.dtype)
    slides = ending(slides, space, y.shape[2:])

    def spread(part: Any) -> Any:
        product = _grouped(weight, groups).mT @ _grouped(_channels_first(part), groups)
        terms = reshape(product, (channels, *weight.shape[2:], part.shape[0], *part.shape[2:]))
        return _channels_first(overlap_add(terms, space, slides, place=1))

    return _mapped(spread, *_in_parts([y], shape, slides))


def weight_gradient(x: Any, grad: Any, slides: Sequence[Slide], groups: int = 1) -> Any:
    """The gradient of the sum of `convolve(x, weight) * grad`."""
    shape = (grad.shape[1], x.shape[1] // groups, *(slide.size for slide in slides))
    if not (x.size and grad.size):
        return full(shape, 0, x.dtype)
    slides = ending(slides, x.shape[2:], grad.shape[2:])

    def term(x: Any, grad: Any) -> Any:
        product = _grouped(_channels_first(grad), groups) @ _columns(x, slides, groups).mT
        return reshape(product, shape)

    parts = _in_parts([x, grad], x.shape, slides)
    if parts[0].shape[0] == 1:
        return term(x, grad)
    start = full(shape, 0, x.dtype)
    return scan(lambda total, pair: (total + term(*pair), None), start, parts)[0]
