"""Derive the fits of the special functions of one argument, and write their module.

Run `python tools/derive_one_argument.py` after changing a fit.
"""

from collections.abc import Iterator
from pathlib import Path

import mpmath as mp
from mpmath import mpf

from fit_tables import entry, relative
from minimax import Target, round_to

OUTPUT = Path(__file__).parents[1] / "src" / "loopwise" / "special" / "_fits.py"
HEADER = '''"""Fits for the functions of one argument, written by tools/derive_one_argument.py.

A pair is a numerator and a denominator. The error beside each is relative, in exact arithmetic.
"""'''

ERFCX_CENTRE = 4.0
ERFINV_SEAM, ERFINV_FAR_SEAM = 6.25, 49.0
LAMBERT_SEAM = 0.9


def scaled_erfcx(t: mpf) -> mpf:
    x = ERFCX_CENTRE * (1 + t) / (1 - t)
    return (x + ERFCX_CENTRE) * mp.exp(x * x) * mp.erfc(x)


def erfinv_over_x(w: mpf) -> mpf:
    x = mp.sqrt(-mp.expm1(-w))
    log_tail = -w - mp.log1p(x)  # of 1 - x
    return mp.findroot(lambda y: mp.log(mp.erfc(y)) - log_tail, mp.sqrt(w)) / x


def lambert(p: mpf) -> mpf:
    return mp.lambertw((p * p / 2 - 1) / mp.e, 0 if p > 0 else -1).real


def entries() -> Iterator[str]:
    yield f"ERFCX_CENTRE = {ERFCX_CENTRE}"
    yield entry(
        "ERFCX",
        "(x + centre) erfcx(x) = P((x - centre) / (x + centre)) for x >= 0",
        relative(scaled_erfcx, -1, 1),
        24,
    )
    yield f"ERFINV_SEAM = {ERFINV_SEAM}"
    yield entry(
        "ERFINV_MIDDLE",
        "erfinv(x) = x R(w), where w = -log(1 - x**2), up to the seam",
        relative(erfinv_over_x, 0, ERFINV_SEAM),
        10,
        9,
    )
    yield f"ERFINV_FAR_SEAM = {ERFINV_FAR_SEAM}"
    yield entry(
        "ERFINV_TAIL",
        "erfinv(x) = x R(sqrt(w) - sqrt(seam)) from there to the far seam",
        relative(lambda s: erfinv_over_x((s + ERFINV_SEAM**0.5) ** 2), 0, 4.5),
        13,
        12,
    )
    yield entry(
        "ERFINV_FAR",
        "The same from the far seam, until 1 - x underflows",
        relative(lambda s: erfinv_over_x((s + ERFINV_FAR_SEAM**0.5) ** 2), 0, 20.3),
        9,
        8,
    )
    yield entry(
        "EXP1_NEAR",
        "exp1(x) = P(x) - log(x) for x <= 1",
        Target(lambda x: mp.e1(x) + mp.log(x), 0, 1, lambda x: 1 / mp.e1(x)),
        12,
    )
    yield entry(
        "EXP1_FAR",
        "exp1(x) = exp(-x) u R(u), where u = 1 / x, for x >= 1",
        relative(lambda u: mp.e1(1 / u) * mp.exp(1 / u) / u, 0, 1),
        11,
        10,
    )
    high = round_to(1 / mp.e, 53)
    yield f"# 1 / e, as a sum\nRECIPROCAL_E = {high, round_to(1 / mp.e - high, 53)}"
    yield f"LAMBERT_SEAM = {LAMBERT_SEAM}"
    yield entry(
        "LAMBERT",
        "W(x) = p R(p) - 1, where p**2 = 2 (e x + 1) and p < 0 on the lower branch",
        Target(lambda p: (lambert(p) + 1) / p, -LAMBERT_SEAM, LAMBERT_SEAM, lambda p: 1),
        10,
        9,
    )


if __name__ == "__main__":
    OUTPUT.write_text("\n\n".join([HEADER, *entries()]) + "\n")
