"""Derive the constants of the gamma family, and write `loopwise/special/_gamma_coefficients.py`.

Run `python tools/derive_gamma_coefficients.py` after changing a fit.
"""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path

import mpmath as mp
from mpmath import mpf

from minimax import Target, fit, round_to

OUTPUT = Path(__file__).parents[1] / "src" / "loopwise" / "special" / "_gamma_coefficients.py"

HEADER = '''"""Constants of the gamma family, written by tools/derive_gamma_coefficients.py.

Polynomials run from the constant term up. Split constants are the sums of their parts.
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
    comment = [f"# {meaning}"] if meaning else []
    return "\n".join([*comment, f"{name} = (", *(f"    {float(v)!r}," for v in values), ")"])


def rational(name: str, meaning: str, target: Target, degree: int, bits: int = 53) -> str:
    result = fit(target, bits, degree + 1, poles=degree)
    note = f"{meaning}; error 2**{float(mp.log(result.error, 2)):.1f}"
    return "\n".join(
        [table(f"{name}_P", note, result.numerator), table(f"{name}_Q", "", result.denominator)]
    )


def split(name: str, meaning: str, value: mpf, bits: int) -> str:
    high = round_to(value, bits)
    return table(name, meaning, [high, value - high])


def tables() -> Iterator[str]:
    yield table("BERNOULLI", "B(2), B(4), ...", [mp.bernoulli(2 * k) for k in range(1, 15)])
    yield split("LN2", "log(2), whose first part times an exponent is exact", mp.ln2, 40)
    yield rational(
        "STIRLING",
        "x times the correction to Stirling's formula, in 1 / x, for x >= 1",
        Target(stirling, 0, 1, lambda t: 1 / stirling(t)),
        8,
    )
    yield rational(
        "LGAMMA1P",
        "lgamma(1 + a) / (a (a - 1)), for -1/2 <= a <= 3/2",
        Target(lgamma1p, -0.5, 1.5, lambda a: 1 / lgamma1p(a)),
        8,
    )
    for suffix, bits, degree in (("32", 24, 3), ("64", 53, 8)):
        yield split(f"ROOT{suffix}", "The positive zero of digamma", ROOT, bits)
        yield rational(
            f"DIGAMMA{suffix}",
            "(digamma(x) - log((x + 1) / (root + 1))) x / (x - root), in 1 / (x + 1)",
            Target(digamma, 0, 1, lambda t: 1 / digamma(t)),
            degree,
            bits,
        )
    yield table("TEMME", "eta / mu in powers of eta = sqrt(2 mu - 2 log(1 + mu))", temme(48))


if __name__ == "__main__":
    OUTPUT.write_text("\n".join([HEADER, "\n\n".join(tables()), ""]))
