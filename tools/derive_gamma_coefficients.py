"""Derive the constants of the gamma family, and write `loopwise/special/_gamma_coefficients.py`.

Run `python tools/derive_gamma_coefficients.py` after changing a fit.
"""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path

import mpmath as mp
from mpmath import mpf

from fit_tables import entry, relative
from minimax import round_to

OUTPUT = Path(__file__).parents[1] / "src" / "loopwise" / "special" / "_gamma_coefficients.py"

HEADER = '''"""Constants of the gamma family, written by tools/derive_gamma_coefficients.py.

Polynomials run from the constant term up. A pair of them is a numerator and a denominator.
Split constants are the sums of their parts.
"""
'''

ROOT = mp.findroot(mp.digamma, 1.46)


def stirling(t: mpf) -> mpf:
    x = 1 / t
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


def lgamma1p(a: mpf) -> mpf:
    return mp.loggamma(1 + a) / (a * (a - 1))


def digamma(t: mpf) -> mpf:
    x = 1 / t - 1
    return (mp.digamma(x) - mp.log((x + 1) / (ROOT + 1))) * x / (x - ROOT)


def temme(count: int) -> list[Fraction]:
    """The series of eta / mu, where eta**2 / 2 = mu - log(1 + mu)."""
    # The series of mu follows from mu mu' = eta (1 + mu).
    mu = [Fraction(0), Fraction(1)]
    for n in range(2, count + 1):
        cross = sum(k * mu[k] * mu[n + 1 - k] for k in range(2, n))
        mu.append((mu[n - 1] - cross) / (n + 1))
    series = [Fraction(1)]
    for n in range(1, count):
        series.append(-sum((mu[k + 1] * series[n - k] for k in range(1, n + 1)), Fraction(0)))
    return series


def table(name: str, meaning: str, values: Iterable[mpf | Fraction | float]) -> str:
    return "\n".join([f"# {meaning}", f"{name} = (", *(f"    {float(v)!r}," for v in values), ")"])


def split(name: str, meaning: str, value: mpf, bits: int) -> str:
    high = round_to(value, bits)
    return table(name, meaning, [high, value - high])


def tables() -> Iterator[str]:
    yield table("BERNOULLI", "B(2), B(4), ...", [mp.bernoulli(2 * k) for k in range(1, 15)])
    yield split("LN2", "log(2), whose first part times an exponent is exact", mp.ln2, 40)
    yield entry(
        "STIRLING",
        "x times the correction to Stirling's formula, in 1 / x, for x >= 1",
        relative(stirling, 0, 1),
        9,
        8,
    )
    yield entry(
        "LGAMMA1P",
        "lgamma(1 + a) / (a (a - 1)), for -1/2 <= a <= 3/2",
        relative(lgamma1p, -0.5, 1.5),
        9,
        8,
    )
    for suffix, bits, degree in (("32", 24, 3), ("64", 53, 8)):
        yield split(f"ROOT{suffix}", "The positive zero of digamma", ROOT, bits)
        yield entry(
            f"DIGAMMA{suffix}",
            "(digamma(x) - log((x + 1) / (root + 1))) x / (x - root), in 1 / (x + 1)",
            relative(digamma, 0, 1),
            degree + 1,
            degree,
            bits,
        )
    yield table("TEMME", "eta / mu in powers of eta = sqrt(2 mu - 2 log(1 + mu))", temme(48))


if __name__ == "__main__":
    OUTPUT.write_text("\n".join([HEADER, "\n\n".join(tables()), ""]))
