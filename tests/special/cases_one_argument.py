"""The normal distribution's functions, the exponential integral and Lambert's W."""

import mpmath as mp
import numpy as np

from .accuracy import EDGES, Case


def decades(generator, count, lower, upper):
    return 10.0 ** generator.uniform(lower, upper, count)


def exact_ndtri(p):
    if p in (0, 0.5, 1):
        return (p - 0.5) and (p - 0.5) * mp.inf
    if p > 0.5:
        return -exact_ndtri(1 - p)
    return mp.findroot(lambda x: mp.log(mp.ncdf(x) / p), -mp.sqrt(-2 * mp.log(2 * p)))


def exact_erfcx(x):
    return mp.hyperu(0.5, 0.5, x * x) / mp.sqrt(mp.pi) if x > 100 else mp.exp(x * x) * mp.erfc(x)


def ndtr_parts(g, n):
    return [(g.uniform(-38.4, 9, n),), (g.normal(size=n),), (-decades(g, n, -300, 0),)]


def ndtri_parts(g, n):
    parts = g.random(n), decades(g, n, -323, 0), decades(g, n, -6, -2), 1 - decades(g, n, -16, 0)
    return [(x,) for x in (*parts, 0.5 + decades(g, n, -16, -1), [5e-324, 0.5, 1 - 2**-53])]


def erfinv_parts(g, n):
    parts = g.uniform(-1, 1, n), decades(g, n, -307, 0), decades(g, n, -16, 0) - 1
    return [(x,) for x in (*parts, [1 - 2**-53])]


def erfcx_parts(g, n):
    parts = g.uniform(-26.7, 0, n), g.uniform(-1, 8, n), decades(g, n, -20, 4)
    return [(x,) for x in (*parts, decades(g, n, 4, 308))]


def exp1_parts(g, n):
    parts = decades(g, n, -323, 0), g.uniform(0, 2, n), decades(g, n, 0, 2.9)
    return [(x,) for x in (*parts, [1, np.nextafter(1, 2)])]


def lambertw_parts(g, n):
    negative = [decades(g, n, -16, -0.44) - 1 / np.e, -g.random(n) / np.e, -decades(g, n, -323, -1)]
    positive = [decades(g, n, -323, 308), g.uniform(0, 10, n), [np.finfo(float).max]]
    return [(x, 0) for x in positive] + [(x, k) for x in negative for k in (0, -1)]


def first_column(rows):
    return (rows[:, 0],)


CASES = [
    Case("ndtr", mp.ncdf, ndtr_parts),
    Case("ndtri", exact_ndtri, ndtri_parts),
    Case("erfinv", mp.erfinv, erfinv_parts, [("erf_inv_data", first_column)]),
    Case("erfcx", exact_erfcx, erfcx_parts, [("erf_large_data", first_column)]),
    Case("exp1", mp.e1, exp1_parts, [("expint_1_data", lambda rows: (rows[:, 1],))]),
    Case(
        "lambertw",
        lambda x, k: mp.lambertw(x, int(k)).real,
        lambertw_parts,
        edges=[(*EDGES, -1 / np.e, -0.25), (-2, -1, 0, 1)],
    ),
]
