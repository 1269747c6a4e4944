"""What a program over arrays means: CPython on NumPy, sampled along a line through its arguments.

A polynomial through the samples gives the slope and the curvature on that line. How far they miss
it measures the rounding, as amplified by the program, and that sets every tolerance. They miss it
widely where a decision or a kink is near, and nothing is claimed of such an element.
"""

from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from generated.comparison import InvalidProgramError, loaded

FLOAT_PLACES = 0, 1, 2, 4
RADIUS, DEGREE = 2.0**-11, 6
POINTS = np.sin(np.linspace(-np.pi / 2, np.pi / 2, 11))  # Chebyshev's, with 0 in the middle
ROUGH = 1e-12
# By order. The fit amplifies noise about 1, 10 and 100 times, and loopwise rounds in its own way.
MARGINS = 1e3, 1e3, 1e4


class Outcome(NamedTuple):
    results: tuple  # floats, and last an integer
    slopes: tuple  # of the floats
    curvatures: tuple
    noise: float

    def tolerance(self, order):
        return MARGINS[order] * self.noise / RADIUS**order


def directions(case):
    """For each float argument of an element."""
    element, generator = (*case.at(0), case.table), np.random.default_rng(0)
    return tuple(generator.uniform(-1, 1, np.shape(element[n]))[()] for n in FLOAT_PLACES)


def outcomes(case):
    """By position, an `Outcome` or an `IndexError`, where there is a single right one."""
    try:
        with loaded(case.program.source) as names:
            names |= {"lw": _CONTROL_FLOW, "xp": SimpleNamespace(at=_At)}
            found = {
                position: _outcome(
                    names["kernel"], (*case.at(position), case.table), directions(case)
                )
                for position in range(len(case.args[0]))
            }
    except (SyntaxError, NameError, AttributeError, TypeError, ValueError) as error:
        raise InvalidProgramError(error) from error
    return {position: each for position, each in found.items() if each is not None}


def _outcome(kernel, element, line):
    samples = []
    for point in POINTS:
        args = list(element)
        for place, direction in zip(FLOAT_PLACES, line, strict=True):
            args[place] = args[place] + point * RADIUS * direction
        try:
            samples.append(kernel(*args))
        except IndexError as error:
            samples.append(error)
    middle = samples[len(POINTS) // 2]
    if failures := sum(isinstance(each, IndexError) for each in samples):
        return middle if failures == len(samples) else None
    if len({each[-1] for each in samples}) > 1:
        return None
    table = np.array([np.concatenate([np.ravel(r) for r in each[:-1]]) for each in samples])
    basis = np.vander(POINTS, DEGREE + 1, increasing=True)
    changes = table - table[len(POINTS) // 2]
    fit = np.linalg.lstsq(basis, changes)[0]
    noise = abs(basis @ fit - changes).max() + np.finfo(float).eps * max(abs(table).max(), 4)
    if not noise < ROUGH:
        return None

    def split(row):
        pieces = np.split(row, np.cumsum([np.size(each) for each in middle[:-2]], dtype=int))
        return tuple(p.reshape(np.shape(r)) for p, r in zip(pieces, middle, strict=False))

    return Outcome(middle, split(fit[1] / RADIUS), split(2 * fit[2] / RADIUS**2), noise)


def _scan(step, carry, xs, reverse):
    ys = []
    for x in xs[::-1] if reverse else xs:
        carry, y = step(carry, x)
        ys.append(y)
    return carry, np.array(ys[::-1] if reverse else ys)


def _while_loop(is_going, step, state):
    while is_going(state):
        state = step(state)
    return state


def _fori_loop(lower, upper, step, state):
    for n in range(lower, upper):
        state = step(n, state)
    return state


_CONTROL_FLOW = SimpleNamespace(
    scan=_scan,
    while_loop=_while_loop,
    fori_loop=_fori_loop,
    cond=lambda is_true, yes, no, operand: (yes if is_true else no)(operand),
    switch=lambda index, branches, operand: branches[index](operand),
    vmap=lambda f, out_axes=0: lambda xs: np.stack([f(x) for x in xs], out_axes),
)


class _At:
    def __init__(self, array, key=None):
        self.array, self.key = array, key

    def __getitem__(self, key):
        return _At(self.array, key)

    def set(self, values):
        copy = self.array.copy()
        copy[self.key] = values
        return copy

    def add(self, values):
        copy = self.array.copy()
        np.add.at(copy, self.key, np.broadcast_to(values, np.shape(copy[self.key])))
        return copy
