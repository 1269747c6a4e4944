"""Solves Kepler's equation, E - e sin E = M, for a million orbits."""

import math
import time

import numpy as np

import loopwise as lw
from loopwise import xp


@lw.elementwise
def kepler(M, e):
    E = M + math.copysign(0.85 * e, math.sin(M))
    while True:
        step = (E - e * math.sin(E) - M) / (1 - e * math.cos(E))
        E -= step
        if step * step < xp.finfo(E).eps:
            return E


def kepler_in_numpy(M, e):
    """The same iteration, masked by hand."""
    E = M + np.copysign(0.85 * e, np.sin(M))
    going = np.arange(M.size)
    while going.size:
        guess, eccentricity = E[going], e[going]
        residual = guess - eccentricity * np.sin(guess) - M[going]
        step = residual / (1 - eccentricity * np.cos(guess))
        E[going] = guess - step
        going = going[step * step >= np.finfo(E.dtype).eps]
    return E


def milliseconds(function, *args):
    start = time.perf_counter()
    function(*args)
    return 1000 * (time.perf_counter() - start)


def main():
    generator = np.random.default_rng(0)
    anomalies = generator.uniform(0, 2 * np.pi, 1_000_000)
    eccentricities = generator.uniform(0, 0.95, 1_000_000)
    for dtype in (np.float64, np.float32):
        M, e = anomalies.astype(dtype), eccentricities.astype(dtype)
        first = milliseconds(kepler, M, e)
        ours, numpys = (
            min(milliseconds(solve, M, e) for _ in range(5)) for solve in (kepler, kepler_in_numpy)
        )
        E = kepler(M, e).astype(np.float64)
        residual = np.abs(E - e * np.sin(E) - M).max()
        if not residual < 16 * np.finfo(dtype).eps:
            raise SystemExit(f"the residual is too large in {M.dtype}: {residual}")
        print(f"{M.size:,} orbits in {M.dtype}: largest residual {residual:.1e}")
        print(f"  loopwise     {ours:6.1f} ms  (first call, which compiles: {first:.0f} ms)")
        print(f"  masked NumPy {numpys:6.1f} ms  ({numpys / ours:.0f} times as long)")


if __name__ == "__main__":
    main()
