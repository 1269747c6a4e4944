"""Derivatives of betainc and betaln, against differences taken at high precision."""

import math

import mpmath
import numpy as np
import pytest

import loopwise as lw
from loopwise.special import betainc, betaln

from . import cases_betas as exact

INSIDE = [
    (2.0, 1.0, 0.5),  # the fraction ends at its first step
    (1.0, 1.0, 0.5),  # every seam at once
    (3.0, 4.0, 0.2),
    (4.0, 3.0, 0.9),
    (0.3, 2.0, 0.1),  # the series ends early
    (0.3, 0.6, 0.8),
    (2.5, 1e-9, 0.4),
    (1e-9, 2.5, 0.1),
    (1e-7, 1e-12, 0.3),
    (1.0, 3.5, 1e-12),
    (2.0, 0.5, 1e-20),
    (2.5, 2.0, 1 - 1e-12),
    (12.0, 45.5, 0.23),
    (40.0, 30.0, 0.01),
    (0.7, 1e12, 2e-12),
    (1e9, 3.5, 1 - 1e-8),
    (95.0, 140.0, 0.403),
    (101.0, 1e4, 0.01),
    (101.0, 1e4, 0.0099),
    (600.0, 900.0, 0.41),
    (600.0, 900.0, 0.3),
    (2e5, 3e9, 6.66e-5),
]


def derivative(function, path):
    for name in path:
        function = lw.grad(function, "abx".index(name))
    return function


def expected(function, point, path):
    """Central differences, whose steps are far below each argument's own scale."""
    scales = [abs(x) for x in point[:2]] + [min(x, 1 - x) for x in point[2:]]
    with mpmath.workdps(40 + (2 + exact.spare_digits(*scales)) * len(path)):

        def difference(at, rest):
            if not rest:
                return function(*at)
            n = "abx".index(rest[0])
            step = mpmath.ldexp(1, int(mpmath.log(scales[n], 2)) - 36)
            up, down = ([*at[:n], at[n] + sign * step, *at[n + 1 :]] for sign in (1, -1))
            return (difference(up, rest[1:]) - difference(down, rest[1:])) / (2 * step)

        return float(difference([mpmath.mpf(x) for x in point], path))
