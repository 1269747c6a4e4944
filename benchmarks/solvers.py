"""`find_root` beside SciPy's, on Kepler's equation."""

import numpy as np
from scipy.optimize import elementwise

from benchmarks import measure, report
from loopwise.solve import find_root

SIZE, TARGET = 1_000_000, 20
# The defaults of both.
ATOL, RTOL = 4 * np.finfo(float).smallest_normal, 4 * np.finfo(float).eps
BRACKET = (0.0, 2 * np.pi)


def kepler(E, M, e):
    return E - e * np.sin(E) - M


def ours(M, e):
    return find_root(kepler, *BRACKET, args=(M, e), atol=ATOL, rtol=RTOL)


def scipys(M, e):
    tolerances = {"xatol": ATOL, "xrtol": RTOL}
    return elementwise.find_root(kepler, BRACKET, args=(M, e), tolerances=tolerances)


def checked_steps(M, e):
    """The mean steps of each, which have converged and agreed on every element."""
    found, expected = ours(M, e), scipys(M, e)
    if not (found.converged & expected.success).all():
        raise AssertionError("not every root was found")
    # The slope is as low as 1 - e, which magnifies the rounding of the equation.
    np.testing.assert_allclose(found.x, expected.x, 20 * RTOL, err_msg="SciPy disagrees")
    return found.steps.mean(), expected.nit.mean()


def inputs_of(count):
    generator = np.random.default_rng(0)
    return generator.uniform(*BRACKET, count), generator.uniform(0, 0.95, count)


def run():
    report.paragraph("## Solvers")
    report.paragraph(f"Nanoseconds for each of {SIZE:,} roots of Kepler's equation.")
    inputs = inputs_of(SIZE)
    steps = checked_steps(*inputs)
    times = measure.nanoseconds_each({"loopwise": ours, "SciPy": scipys}, inputs, SIZE)
    row = {"Solver": "find_root", **report.figures(times, times)}
    row["Lead"] = report.at_least(times["SciPy"] / times["loopwise"], TARGET)
    row["Mean steps"], row["SciPy's"] = map(report.figure, steps)
    report.table([row])
