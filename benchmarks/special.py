"""The special functions beside SciPy's."""

import statistics

import numpy as np
import scipy.special

from benchmarks import measure, report
from loopwise import special

SIZE, TOLERANCE = 1_000_000, 1e-11
EACH, MEAN = 2, 6
UNIT, SHAPE, POSITIVE, ANGLE = (0, 1), (0.5, 50), (0.1, 10), (0, np.pi / 2)
# Each argument is uniform between its bounds.
BOUNDS = {
    "ellipk": [UNIT],
    "ellipkm1": [UNIT],
    "ellipe": [UNIT],
    "ellipkinc": [ANGLE, UNIT],
    "ellipeinc": [ANGLE, UNIT],
    "elliprc": [POSITIVE] * 2,
    "elliprd": [POSITIVE] * 3,
    "elliprf": [POSITIVE] * 3,
    "elliprg": [POSITIVE] * 3,
    "elliprj": [POSITIVE] * 4,
    "gammainc": [SHAPE, (0, 100)],
    "gammaincc": [SHAPE, (0, 100)],
    "gammaincinv": [SHAPE, UNIT],
    "betainc": [SHAPE, SHAPE, UNIT],
    "betaln": [SHAPE, SHAPE],
    "digamma": [(0.1, 50)],
    "erfinv": [(-1, 1)],
    "erfcx": [(-2, 10)],
    "ndtr": [(-6, 6)],
    "ndtri": [UNIT],
    "exp1": [(0, 20)],
    "lambertw": [(-0.36, 20)],
}


def checked_calls(name, size):
    """Both functions, and inputs on which they have agreed."""
    generator = np.random.default_rng(0)
    inputs = [generator.uniform(*bounds, size) for bounds in BOUNDS[name]]
    calls = {"loopwise": getattr(special, name), "SciPy": getattr(scipy.special, name)}
    ours, theirs = (call(*inputs) for call in calls.values())
    floor = TOLERANCE if name in ("betaln", "digamma") else np.finfo(float).tiny  # they have zeros
    np.testing.assert_allclose(ours, theirs.real, TOLERANCE, floor, False, f"SciPy differs: {name}")
    return calls, inputs


def first_call_seconds(name):
    inputs = [np.linspace(*bounds, 1000) for bounds in BOUNDS[name]]
    return measure.seconds_of(lambda: getattr(special, name)(*inputs))


def run(names=BOUNDS):
    report.paragraph("## Special functions")
    report.paragraph(
        f"Nanoseconds for each of {SIZE:,} elements. SciPy has one thread. A first call has an "
        "empty cache and a fresh process."
    )
    rows, leads = [], []
    for name in names:
        times = measure.nanoseconds_each(*checked_calls(name, SIZE), SIZE)
        leads.append(times["SciPy"] / times["loopwise"])
        seconds = measure.with_empty_cache(first_call_seconds, name)
        rows.append(
            {"Function": f"`{name}`", **report.figures(times, times)}
            | {
                "Lead": report.at_least(leads[-1], EACH),
                "First call, seconds": report.figure(seconds),
            }
        )
    mean = report.at_least(statistics.geometric_mean(leads), MEAN)
    report.table([*rows, {"Function": "geometric mean", "Lead": mean}])
