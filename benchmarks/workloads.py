"""What is measured: a kernel, its inputs, and how closely the contenders must agree."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from benchmarks.contenders import RIVALS


@dataclass(frozen=True)
class Workload:
    name: str
    kernel: str  # the function's name in `kernels`, and in each contender that has its own
    draw: Callable[[np.random.Generator, int], tuple[np.ndarray, ...]]
    tolerance: float = 1e-11
    lead: float | None = None  # how many times as fast as the fastest rival loopwise should be
    is_headline: bool = False  # one of the four that the means are taken over
    is_differentiated: bool = False
    chaotic_share: float = 0  # of the elements, whose result one rounding can change altogether
    peers: tuple[str, ...] = ("NumPy", *RIVALS)  # the first is what the others are checked against

    def inputs(self, size):
        return self.draw(np.random.default_rng(0), size)

    def check(self, actual, expected, source, may_fuse=False):
        """Code that may fuse a product with a sum is excused the chaotic elements."""
        if may_fuse and np.mean(actual != expected) <= self.chaotic_share:
            return
        np.testing.assert_allclose(
            actual,
            expected,
            rtol=self.tolerance,
            atol=self.tolerance,
            equal_nan=False,
            strict=True,  # a contender that widens float32 does other work
            err_msg=f"{source} disagrees on {self.name}",
        )


def _cel(rng, size):
    kc = 10 ** rng.uniform(-6, 0, size)
    return kc, rng.uniform(0.1, 2, size), rng.uniform(0.1, 1, size), rng.uniform(0.1, 1, size)


def _kepler(rng, size):
    return rng.uniform(0, 2 * math.pi, size), rng.uniform(0, 0.95, size)


def _kepler_float32(rng, size):
    return tuple(each.astype(np.float32) for each in _kepler(rng, size))


def _gammainc(rng, size):
    return rng.uniform(0.5, 50, size), rng.uniform(0, 100, size)


def _grid(rng, size):
    side = math.ceil(math.sqrt(size))
    grid = np.meshgrid(np.linspace(-2, 1, side), np.linspace(-1.5, 1.5, side))
    return tuple(each.ravel()[:size] for each in grid)


def _shuffled_grid(rng, size):
    order = rng.permutation(size)
    return tuple(each[order] for each in _grid(rng, size))


def _relu3(rng, size):
    return (rng.uniform(-1, 2, size),)


def _collatz(rng, size):
    return (rng.integers(1, 1_000_000, size),)


def _legendre(rng, size):
    degree = rng.integers(2, 41, size)
    return degree, rng.integers(1, degree + 1)


def _colebrook(rng, size):
    reynolds, roughness = 10 ** rng.uniform(3.6, 8, size), 10 ** rng.uniform(-6, -1.3, size)
    return reynolds.astype(np.float32), roughness.astype(np.float32)


# Kernels of other shapes, on which the compiler was not tuned.
_UNTUNED = {"lead": 1, "peers": ("numba",)}

WORKLOADS = {
    workload.name: workload
    for workload in [
        Workload("cel", "cel", _cel, lead=0.95, is_headline=True, is_differentiated=True),
        Workload("kepler", "kepler", _kepler, lead=0.95, is_headline=True, is_differentiated=True),
        # Dr.Jit's lgamma is off by up to 6e-11.
        Workload("gammainc", "gammainc", _gammainc, tolerance=1e-10, lead=2, is_headline=True),
        Workload(
            "mandelbrot",
            "mandelbrot",
            _shuffled_grid,
            lead=3.5,
            is_headline=True,
            chaotic_share=1e-4,
        ),
        Workload("mandelbrot-ordered", "mandelbrot", _grid, chaotic_share=1e-4),
        Workload("relu3", "relu3", _relu3, lead=0.85),
        Workload("kepler-float32", "kepler_float32", _kepler_float32, tolerance=1e-5),
        Workload("collatz", "collatz", _collatz, **_UNTUNED),
        Workload("legendre-root", "legendre_root", _legendre, **_UNTUNED),
        Workload("colebrook-float32", "colebrook", _colebrook, tolerance=1e-6, **_UNTUNED),
    ]
}
