"""Derive the constants of the elementary functions, and write `loopwise/_math/coefficients.py`.

Run `python tools/derive_coefficients.py` after changing a fit; it takes half a minute. Each weight
turns the error of a polynomial into the error that it causes in the finished function.
"""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import mpmath as mp
from mpmath import mpf

from minimax import Target, fit, round_to

OUTPUT = Path(__file__).parents[1] / "src" / "loopwise" / "_math" / "coefficients.py"

HEADER = '''"""Constants of the elementary functions, written by tools/derive_coefficients.py.

Polynomials run from the constant term up. The error beside each is the one that it causes in the
finished function, in exact arithmetic. Split constants are the sums of their parts.
"""

from loopwise._math.toolkit import float32, float64
'''


class Precision(NamedTuple):
    name: str
    bits: int
    exponent_bits: int


SINGLE = Precision("float32", 24, 8)
DOUBLE = Precision("float64", 53, 11)
PRECISIONS = (SINGLE, DOUBLE)

# A rounded quotient can pick the wrong multiple, which leaves a slightly larger remainder.
HALF_LN2 = mp.ln2 / 2 * 1.001
QUARTER_PI = mp.pi / 4 * 1.006

LARGEST_ATANH_SQUARE = ((mp.sqrt(2) - 1) / (mp.sqrt(2) + 1)) ** 2

# Where the functions change formula. The generated module repeats these, so that both agree.
TANH_SERIES_LIMIT = 0.625
ERF_SATURATION = {SINGLE: 4.0, DOUBLE: 6.0}
ERFC_UNDERFLOW = {SINGLE: 10.25, DOUBLE: 27.5}
ERFC_CENTRE = {SINGLE: 2.5, DOUBLE: 4.0}


def odd_series(function: Callable[[mpf], mpf], limit: mpf | float) -> Target:
    """P such that function(x) = x + x**3 P(x**2), for |x| up to `limit`."""
    return Target(
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        0,
        mpf(limit) ** 2,
        weight=lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
    )


def log_ratio(z: mpf) -> mpf:
    """log((1 + s) / (1 - s)) / s, where z = s**2."""
    return 2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z)


def erf_ratio(z: mpf) -> mpf:
    return mp.erf(mp.sqrt(z)) / mp.sqrt(z)


def log_erfc(precision: Precision) -> Target:
    return Target(
        lambda t: mp.log(mp.erfc(1 + t)),
        0,
        ERF_SATURATION[precision] - 1,
        # The floor keeps the error of the exponent small enough to act linearly.
        weight=lambda t: max(mp.erfc(1 + t), mpf(2) ** -precision.bits),
    )


def scaled_erfc(precision: Precision) -> Target:
    centre = mpf(ERFC_CENTRE[precision])

    def excess(t: mpf) -> mpf:
        x = centre * (1 + t) / (1 - t)
        return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x) - 1

    lower, upper = ((x - centre) / (x + centre) for x in (0.5, ERFC_UNDERFLOW[precision]))
    return Target(excess, lower, upper, weight=lambda t: 1 / (1 + excess(t)))


def stirling_remainder(x: mpf) -> mpf:
    return mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2


def polynomials() -> Iterator[str]:
    yield polynomial(
        "EXP",
        "exp(r) = 1 + r + r**2 P(r) for |r| <= log(2) / 2, with the error relative to exp(r) - 1",
        Target(
            lambda r: (mp.expm1(r) - r) / r**2, -HALF_LN2, HALF_LN2, lambda r: r**2 / mp.expm1(r)
        ),
        terms=(5, 10),
    )
    yield polynomial(
        "EXP2",
        "2**r = 1 + r P(r) for |r| <= 1/2",
        Target(lambda r: (2**r - 1) / r, -0.5, 0.5, lambda r: r / 2**r),
        terms=(6, 11),
    )
    yield polynomial(
        "LOG",
        "log((1 + s) / (1 - s)) = 2 s + s**3 P(s**2) for quotients within sqrt(2) of 1",
        Target(lambda z: (log_ratio(z) - 2) / z, 0, LARGEST_ATANH_SQUARE, lambda z: z / 2),
        terms=(3, 7),
    )
    yield polynomial(
        "LOG_EXTENDED",
        "The same, as 2 s + 2/3 s**3 + s**5 P(s**2)",
        Target(
            lambda z: (log_ratio(z) - 2 - 2 * z / 3) / z**2,
            0,
            LARGEST_ATANH_SQUARE,
            lambda z: z**2 / 2,
        ),
        terms=(3, 7),
    )
    yield polynomial(
        "INVERSE_CBRT",
        "1 / cbrt(m) = P(m - 1) for m within sqrt(2) of 1, as a first guess",
        Target(
            lambda f: 1 / mp.cbrt(1 + f), mp.sqrt(0.5) - 1, mp.sqrt(2) - 1, lambda f: mp.cbrt(1 + f)
        ),
        terms=(6, 6),
    )
    yield polynomial(
        "SIN",
        "sin(r) = r + r**3 P(r**2) for |r| <= pi/4",
        odd_series(mp.sin, QUARTER_PI),
        terms=(3, 6),
    )
    yield polynomial(
        "COS",
        "cos(r) = 1 + r**2 P(r**2) for |r| <= pi/4",
        Target(
            lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
            0,
            QUARTER_PI**2,
            lambda z: z / mp.cos(mp.sqrt(z)),
        ),
        terms=(4, 7),
    )
    yield polynomial(
        "SIN_PI",
        "sin(pi r) / pi = r + r**3 P(r**2) for |r| <= 1/2",
        odd_series(lambda r: mp.sinpi(r) / mp.pi, 0.5),
        terms=(4, 8),
    )
    yield polynomial(
        "ASIN", "asin(x) = x + x**3 P(x**2) for |x| <= 1/2", odd_series(mp.asin, 0.5), terms=(5, 12)
    )
    yield polynomial(
        "ATAN", "atan(x) = x + x**3 P(x**2) for |x| <= 1", odd_series(mp.atan, 1), terms=(8, 20)
    )
    yield f"TANH_SERIES_LIMIT = {TANH_SERIES_LIMIT}"
    yield polynomial(
        "TANH",
        "tanh(x) = x + x**3 P(x**2) for |x| <= TANH_SERIES_LIMIT",
        odd_series(mp.tanh, TANH_SERIES_LIMIT),
        terms=(5, 11),
    )
    yield polynomial(
        "ERF",
        "erf(x) = x + x P(x**2) for |x| <= 1",
        Target(lambda z: erf_ratio(z) - 1, 0, 1, lambda z: 1 / erf_ratio(z)),
        terms=(7, 12),
    )
    yield scalar("ERF_SATURATION", ERF_SATURATION)
    yield polynomial(
        "LOG_ERFC",
        "erf(x) = 1 - exp(P(x - 1)) for 1 <= x <= ERF_SATURATION",
        log_erfc,
        terms=(7, 17),
    )
    yield scalar("ERFC_UNDERFLOW", ERFC_UNDERFLOW)
    yield scalar("ERFC_CENTRE", ERFC_CENTRE)
    yield polynomial(
        "SCALED_ERFC",
        "(1 + 2 x) exp(x**2) erfc(x) = 1 + P((x - centre) / (x + centre)) from 1/2 until underflow",
        scaled_erfc,
        terms=(10, 21),
    )
    yield polynomial(
        "RECIPROCAL_GAMMA",
        "1 / gamma(x) = x (1 + x P(x)) for |x| <= 1/2",
        Target(lambda x: (mp.rgamma(1 + x) - 1) / x, -0.5, 0.5, lambda x: x * mp.gamma(1 + x)),
        terms=(7, 14),
    )
    yield rational(
        "STIRLING",
        "log(gamma(1/w)) = Stirling's formula + w P(w) / Q(w) for w <= 2, with the error absolute",
        Target(lambda w: stirling_remainder(1 / w) / w, 0, 2, lambda w: w),
        degrees=(3, 8),
    )


def constants() -> Iterator[str]:
    yield split("LN2", "log(2); the first part times any exponent is exact", mp.ln2, short=True)
    yield split("LOG10_2", "log10(2)", mp.log10(2))
    yield split("LOG2_E", "log2(e)", 1 / mp.ln2)
    yield split("LOG10_E", "log10(e)", 1 / mp.ln10)
    yield split("TWO_THIRDS", "2/3", mpf(2) / 3)
    yield split("HALF_PI", "pi/2", mp.pi / 2, parts=3)
    words = (int(mp.ldexp(two_over_pi(), 32 * k)) % 2**64 for k in range(38))
    yield "\n".join(
        [
            "# Overlapping words of 2/pi: entry k is floor(2/pi * 2**(32 k)) mod 2**64",
            "TWO_OVER_PI_WORDS = (",
            *(f"    0x{word:016X}," for word in words),
            ")",
        ]
    )


def two_over_pi() -> mpf:
    with mp.workprec(1400):
        return 2 / mp.pi


def polynomial(
    name: str, meaning: str, target: Target | Callable[[Precision], Target], terms: tuple[int, int]
) -> str:
    lines = []
    for precision, count in zip(PRECISIONS, terms, strict=True):
        result = fit(target(precision) if callable(target) else target, precision.bits, count)
        lines += tuple_lines(f"{precision.name}: ", result.numerator, error_note(result.error))
    return table(name, meaning, lines)


def rational(name: str, meaning: str, target: Target, degrees: tuple[int, int]) -> str:
    numerators, denominators = [], []
    for precision, degree in zip(PRECISIONS, degrees, strict=True):
        result = fit(target, precision.bits, degree + 1, poles=degree)
        label = f"{precision.name}: "
        numerators += tuple_lines(label, result.numerator, error_note(result.error))
        denominators += tuple_lines(label, result.denominator)
    return "\n".join(
        [table(f"{name}_P", meaning, numerators), table(f"{name}_Q", "", denominators)]
    )


def split(name: str, meaning: str, value: mpf, parts: int = 2, short: bool = False) -> str:
    """Parts are rounded down, so that all are positive and a zero keeps its sign through them."""
    lines = []
    for precision in PRECISIONS:
        widths = [precision.bits] * (parts - 1)
        if short:
            widths[0] -= precision.exponent_bits + 1
        pieces: list[float] = []
        for width in widths:
            pieces.append(round_to(value - mp.fsum(pieces), width, "d"))
        pieces.append(round_to(value - mp.fsum(pieces), precision.bits))
        lines.append(f"{precision.name}: {tuple(pieces)},")
    return table(name, meaning, lines)


def scalar(name: str, values: dict[Precision, float]) -> str:
    entries = ", ".join(f"{precision.name}: {value}" for precision, value in values.items())
    return f"{name} = {{{entries}}}"


def error_note(error: mpf) -> str:
    return f"  # error 2**{float(mp.log(error, 2)):.1f}"


def tuple_lines(label: str, values: Iterable[float], note: str = "") -> list[str]:
    return [f"{label}({note}", *(f"    {value!r}," for value in values), "),"]


def table(name: str, meaning: str, lines: list[str]) -> str:
    comment = [f"# {meaning}"] if meaning else []
    return "\n".join([*comment, f"{name} = {{", *(f"    {line}" for line in lines), "}"])


if __name__ == "__main__":
    OUTPUT.write_text("\n".join([HEADER, "\n\n".join([*constants(), *polynomials()]), ""]))
