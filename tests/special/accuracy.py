"""The error of each special function against mpmath, beside SciPy's on the same points."""

import functools
import importlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import mpmath
import numpy as np
import scipy.special

from loopwise import special

# Points drawn from each part of a domain, and rows taken from each of Boost's tables.
SAMPLES = int(os.environ.get("LOOPWISE_TEST_SAMPLES", "20"))
FAILURE = 1e-6  # an error from which on an answer is simply wrong
EDGES = (np.nan, -np.inf, -2.0, -1.0, 0.0, 0.5, 1.0, 2.0, np.inf)


@dataclass(frozen=True)
class Case:
    name: str
    exact: Callable  # of mpmath's numbers, at 40 digits unless it asks for more
    parts: Callable  # (generator, count) -> for each part of the domain, a tuple of arguments
    # For some of Boost's tables: (its name without "_ipp-" and the file, its rows -> arguments).
    boost: Sequence[tuple[str, Callable]] = ()
    # What errors are relative to, from (exact value, *arguments), if the function has zeros near
    # which no method keeps its relative accuracy. SciPy's errors are weighed alike.
    scale: Callable | None = None
    edges: Sequence[Sequence[float]] | None = None  # for each argument; `EDGES` by default
    # Where SciPy's answer at an edge is not the function's: from arguments, to the right value.
    corrections: dict | None = None

    @property
    def ours(self):
        return getattr(special, self.name)

    @property
    def scipys(self):
        function = getattr(scipy.special, self.name, None)
        return function and (lambda *arguments: real_or_nan(function(*arguments)))


def real_or_nan(values):
    return np.where(np.imag(values) == 0, np.real(values), np.nan)


@functools.cache
def cases():
    files = sorted(Path(__file__).parent.glob("cases_*.py"))
    modules = [importlib.import_module(f"{__package__}.{file.stem}") for file in files]
    return {case.name: case for module in modules for case in module.CASES}


@functools.cache
def boost_table(name):
    with np.load(Path(scipy.special.__file__).parent / "tests/data/boost.npz") as tables:
        (key,) = (key for key in tables if key == name or key.endswith(f"_ipp-{name}"))
        return tables[key]


def points(case):
    """One array for each argument."""
    generator = np.random.default_rng(1881)
    parts = list(case.parts(generator, SAMPLES))
    for name, arguments in case.boost:
        parts.append(arguments(generator.permutation(boost_table(name))[:SAMPLES]))
    columns = zip(*(np.broadcast_arrays(*map(np.atleast_1d, part)) for part in parts), strict=True)
    return [np.concatenate(column) for column in columns]


def errors(case, arguments, functions, limits=np.finfo(float)):  # noqa: B008
    """For each function, its relative error at each point. A wrong inf or NaN counts as inf."""
    with np.errstate(all="ignore"):
        results = np.array([function(*arguments) for function in functions], float)
    found = np.zeros(results.shape)
    with mpmath.workdps(40):
        for position, point in enumerate(zip(*arguments, strict=True)):
            given = [mpmath.mpf(float(x)) for x in point]
            exact = case.exact(*given)
            scale = case.scale(exact, *given) if case.scale else abs(exact)
            for row, result in enumerate(results[:, position]):
                found[row, position] = _error(result, exact, scale, limits)
    return found


def _error(result, exact, scale, limits):
    if mpmath.isnan(exact):
        return 0 if np.isnan(result) else np.inf
    if abs(exact) > float(limits.max) and result == np.copysign(np.inf, float(mpmath.sign(exact))):
        return 0
    if not (np.isfinite(result) and mpmath.isfinite(exact)):
        return np.inf
    return float(abs(result - exact) / max(scale, float(limits.tiny)))


def compared(case):
    """The points, our errors, and SciPy's if it has the function."""
    arguments = points(case)
    return arguments, *errors(case, arguments, [case.ours, *filter(None, [case.scipys])])


def allowed(theirs=()):
    """SciPy's outright failures excuse nothing."""
    return max([2e-15, *(4 * error for error in theirs if error < FAILURE)])
