"""A bar for each workload's lead, as SVG."""

import math
from html import escape
from typing import NamedTuple

from benchmarks import report
from benchmarks.contenders import RIVALS

WIDTH, TOP, ROW = 720, 70, 22
LEFT, RIGHT = 230, 630  # the ends of the scale
INK, FAINT, GRID = "#1f2328", "#59636e", "#d8dee4"
AHEAD, BEHIND = "#2f74c0", "#c8501e"


class Lead(NamedTuple):
    """How many times as fast loopwise is as the fastest peer."""

    workload: str
    peer: str
    ratio: float
    fast_ratio: float | None = None  # with `fast_math`

    @classmethod
    def of(cls, workload, times, peers=RIVALS):
        peer = min((each for each in peers if each in times), key=times.get)
        fast_ratio = times[peer] / times["fast_math"] if "fast_math" in times else None
        return cls(workload, peer, times[peer] / times["loopwise"], fast_ratio)


def svg(leads):
    """On a white card of its own, so that it reads the same on light and dark pages."""
    ratios = [1, *(each for lead in leads for each in (lead.ratio, lead.fast_ratio) if each)]
    lowest = min(math.floor(math.log2(min(ratios))), -1)
    highest = max(math.ceil(math.log2(max(ratios))), 1)
    bottom = TOP + ROW * len(leads)

    def x_of(ratio):
        return round(LEFT + (RIGHT - LEFT) * (math.log2(ratio) - lowest) / (highest - lowest), 1)

    def rule(ratio, colour):
        return _element("path", d=f"M{x_of(ratio)} {TOP - 4}V{bottom + 4}", stroke=colour)

    title = "How many times as fast loopwise is as the fastest peer"
    parts = [
        _element("title", title),
        _element("rect", width=WIDTH, height=bottom + 32, rx=8, fill="white", stroke=GRID),
        _text(title, 16, 24, font_size=15, font_weight="bold"),
        _element("rect", x=16, y=43, width=20, height=10, fill=AHEAD),
        _text("default options", 42, 48, fill=FAINT),
        _marker(170, 48),
        _text("with fast_math", 180, 48, fill=FAINT),
        _text("fastest peer", WIDTH - 12, TOP - 14, fill=FAINT, text_anchor="end"),
    ]
    for ratio in (2.0**power for power in range(lowest, highest + 1)):
        label = f"{ratio:g}\N{MULTIPLICATION SIGN}"
        parts += [rule(ratio, GRID), _text(label, x_of(ratio), bottom + 16, text_anchor="middle")]
    for number, lead in enumerate(leads):
        parts += _row(lead, TOP + ROW * number + ROW // 2, x_of)
    parts.append(rule(1, INK))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 32}" '
        f'viewBox="0 0 {WIDTH} {bottom + 32}" font-family="sans-serif" font-size="13">\n'
        + "".join(f"{part}\n" for part in parts)
        + "</svg>\n"
    )


def _row(lead, y, x_of):
    start, end = sorted([x_of(1), x_of(lead.ratio)])
    colour = AHEAD if lead.ratio >= 1 else BEHIND
    return [
        _text(lead.workload, 16, y),
        _element("rect", x=start, y=y - 7, width=round(end - start, 1), height=14, fill=colour),
        _text(report.figure(lead.ratio), LEFT - 12, y, text_anchor="end"),
        *([_marker(x_of(lead.fast_ratio), y)] if lead.fast_ratio else []),
        _text(lead.peer, WIDTH - 12, y, fill=FAINT, text_anchor="end"),
    ]


def _marker(x, y):
    return _element("circle", cx=x, cy=y, r=4, fill="white", stroke=INK, stroke_width=1.5)


def _text(text, x, y, fill=INK, **attributes):
    """Centred on `y`."""
    return _element("text", text, x=round(x, 1), y=y + 4.5, fill=fill, **attributes)


def _element(tag, text="", **attributes):
    pairs = "".join(f' {name.replace("_", "-")}="{value}"' for name, value in attributes.items())
    return f"<{tag}{pairs}>{escape(text)}</{tag}>"
