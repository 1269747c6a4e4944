"""From ONNX's attributes for windows to a `Slide` for each spatial axis."""

from collections.abc import Sequence

from loopwise._neural.windows import Slide
from loopwise.onnx._operators.table import chosen

Sizes = Sequence[int] | None


def listed(name: str, values: Sizes, count: int, least: int) -> Sequence[int]:
    """An absent attribute has the least value throughout."""
    if values is None:
        return [least] * count
    if len(values) != count or any(value < least for value in values):
        raise ValueError(f"{name} must be {count} integers of at least {least}, not {values}")
    return [int(value) for value in values]


def explicit(
    rank: int, kernel: Sizes, strides: Sizes, dilations: Sizes, pads: Sizes
) -> list[Slide]:
    if rank < 1:
        raise ValueError("the input must have spatial axes, after its batch and channels")
    pads = listed("pads", pads, 2 * rank, 0)
    named = {"kernel_shape": kernel, "strides": strides, "dilations": dilations}
    steps = (listed(name, values, rank, 1) for name, values in named.items())
    return [Slide(*each) for each in zip(*steps, pads[:rank], pads[rank:], strict=True)]


def is_same(auto_pad: str, slides: Sequence[Slide]) -> bool:
    """Whether the padding is to make up a size that the strides alone decide."""
    choices = {"NOTSET": False, "VALID": False, "SAME_UPPER": True, "SAME_LOWER": True}
    if auto_pad != "NOTSET" and any(slide.before or slide.after for slide in slides):
        raise ValueError("pads and auto_pad exclude each other")
    return chosen("auto_pad", auto_pad, choices)


def halved(slide: Slide, padding: int, auto_pad: str) -> Slide:
    """With this much padding in all."""
    padding = max(padding, 0)
    before = padding // 2 if auto_pad == "SAME_UPPER" else padding - padding // 2
    return slide._replace(before=before, after=padding - before)


def over(
    shape: Sequence[int],
    kernel: Sizes,
    strides: Sizes,
    dilations: Sizes,
    pads: Sizes,
    auto_pad: str = "NOTSET",
    ceil_mode: int | None = 0,
) -> list[Slide]:
    """For an array of this shape, whose first two axes are the batch and the channels."""
    given = explicit(len(shape) - 2, kernel, strides, dilations, pads)
    slides = []
    for slide, length in zip(given, shape[2:], strict=True):
        own = slide._replace(rounds_up=bool(ceil_mode) and auto_pad == "NOTSET")
        if is_same(auto_pad, given):
            own = halved(own, own.span - 1 - (length - 1) % own.stride, auto_pad)
        if own.count(length) < 1:
            raise ValueError(f"a window of {own.span} does not fit an axis of {length}")
        slides.append(own)
    return slides
