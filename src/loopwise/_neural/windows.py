"""Windows that slide along the last axes of an array."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from loopwise import xp
from loopwise._neural.padding import pad
from loopwise._neural.toolkit import along, full, iota, resized

_MOST_SLICES = 16  # they are quicker than a gather, but each is a node of the graph


class Slide(NamedTuple):
    """How a window moves along one axis, which is padded `before` and `after`."""

    size: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    rounds_up: bool = False  # whether the last window may pass the end of the padding

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def count(self, length: int) -> int:
        room = self.before + length + self.after - self.span
        if not self.rounds_up:
            return room // self.stride + 1
        steps = -(-room // self.stride)
        return steps + (steps * self.stride < self.before + length)  # none starts in the padding

    def positions(self, length: int) -> Any:
        """Those of each window's entries, in a column. The padding's are out of range."""
        starts = iota(self.count(length)) * self.stride - self.before
        return iota(self.size, -2) * self.dilation + starts


def counts(shape: Sequence[int], slides: Sequence[Slide]) -> tuple[int, ...]:
    return tuple(map(Slide.count, slides, shape[len(shape) - len(slides) :]))


def ending(slides: Sequence[Slide], space: Sequence[int], found: Sequence[int]) -> list[Slide]:
    """With the padding, or the cropping, that ends each axis with the last of so many windows."""
    return [
        slide._replace(after=(count - 1) * slide.stride + slide.span - slide.before - length)
        for slide, length, count in zip(slides, space, found, strict=True)
    ]


def windows(x: Any, slides: Sequence[Slide], place: int = 0, fill: Any = 0) -> Any:
    """The last axes now count windows. The axes within a window are put in at `place`."""
    found = counts(x.shape, slides)
    exact = ending(slides, x.shape[-len(slides) :], found)
    x = pad(x, [(slide.before, slide.after) for slide in exact], fill)
    for number, (slide, count) in enumerate(zip(slides, found, strict=True)):
        x = _unfolded(x, number - len(slides), _unpadded(slide), count, place + number)
    return x


def _keys(slide: Slide, count: int) -> list[slice]:
    """For each entry of a window, the slice that has it from them all."""
    reach = (count - 1) * slide.stride + 1
    return [slice(n, n + reach, slide.stride) for n in range(0, slide.span, slide.dilation)]


def _are_tiles(slide: Slide, count: int) -> bool:
    return slide.size == slide.span and (count == 1 or slide.stride == slide.size)


def _unfolded(x: Any, axis: int, slide: Slide, count: int, place: int) -> Any:
    if _are_tiles(slide, count):
        return xp.moveaxis(resized(x, axis, 1, count, slide.size), axis, place)
    if slide.size > _MOST_SLICES:
        positions = slide.positions(x.shape[axis])
        return xp.moveaxis(x[along(axis, positions)], axis - 1, place)
    return xp.stack([x[along(axis, key)] for key in _keys(slide, count)], axis=place)


def overlap_add(parts: Any, space: Sequence[int], slides: Sequence[Slide], place: int = 0) -> Any:
    """The transpose of `windows`, for arrays whose last axes have the shape `space`."""
    exact = ending(slides, space, parts.shape[-len(slides) :])
    for number, slide in reversed(list(enumerate(slides))):
        parts = _folded(parts, number - len(slides), _unpadded(slide), place + number)
    return pad(parts, [(-slide.before, -slide.after) for slide in exact])


def _unpadded(slide: Slide) -> Slide:
    return Slide(slide.size, slide.stride, slide.dilation)


def _folded(parts: Any, axis: int, slide: Slide, place: int) -> Any:
    count = parts.shape[axis]
    length = (count - 1) * slide.stride + slide.span
    if _are_tiles(slide, count):
        return resized(xp.moveaxis(parts, place, axis), axis - 1, 2, length)
    shape = [size for n, size in enumerate(parts.shape) if n != place]
    shape[axis] = length
    total = full(shape, 0, parts.dtype)
    if slide.size > _MOST_SLICES:
        terms = xp.moveaxis(parts, place, axis - 1)
        return xp.at(total)[along(axis, slide.positions(length))].add(terms)
    for key, part in zip(_keys(slide, count), xp.unstack(parts, axis=place), strict=True):
        total = xp.at(total)[along(axis, key)].add(part)
    return total
