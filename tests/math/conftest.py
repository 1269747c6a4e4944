"""Seeded arguments, and a way to run one function of `xp` as native code."""

import os

import numpy as np
import pytest

import loopwise as lw
from loopwise import xp

# Arguments drawn from each distribution. Raise it for a long run.
SAMPLES = int(os.environ.get("LOOPWISE_TEST_SAMPLES", "500"))


class Sampler:
    """Draws arrays of one float dtype."""

    def __init__(self, dtype):
        self.dtype = dtype
        self.info = np.finfo(dtype)
        self.rng = np.random.default_rng(754)

    def array(self, values):
        return np.asarray(values).astype(self.dtype)

    def anything(self):
        """Finite floats, with every exponent equally likely."""
        values = np.frombuffer(self.rng.bytes(SAMPLES * self.dtype.itemsize), self.dtype)
        return np.where(np.isfinite(values), values, 1)

    def uniform(self, lower, upper):
        return self.array(self.rng.uniform(lower, upper, SAMPLES))

    def integers(self, lower, upper):
        return self.rng.integers(lower, upper, SAMPLES, endpoint=True)

    def octaves(self, lower, upper):
        """Either sign, with sizes from `2**lower` to `2**upper` on a logarithmic scale."""
        signs = self.rng.choice([-1, 1], SAMPLES)
        return self.array(signs * 2 ** self.rng.uniform(lower, upper, SAMPLES))

    def subnormal(self):
        return self.octaves(self.info.minexp - self.info.nmant, self.info.minexp + 1)

    def huge(self):
        return self.uniform(-1, 1) * self.info.max

    def near(self, *centres):
        """The centres, the floats next to them, and points at every distance from there to 1/2."""
        centres = self.array(centres)
        scattered = self.rng.choice(centres, SAMPLES) + self.octaves(-self.info.nmant - 1, -1)
        neighbours = [np.nextafter(centres, side) for side in (-np.inf, np.inf)]
        return np.concatenate([centres, *neighbours, scattered])

    def special(self):
        """Both signs of every kind of value that C99 gives a rule for."""
        info = self.info
        odd = 2.0 ** (info.nmant + 1) - 1
        small = [0, info.smallest_subnormal, info.smallest_normal, info.eps]
        values = self.array(
            [*small, 0.5, 1, 1.5, 2, 2.5, 3, odd, odd + 1, info.max, np.inf, np.nan]
        )
        return np.concatenate([values, -values])

    def special_pairs(self):
        return [grid.ravel() for grid in np.meshgrid(self.special(), self.special())]


@pytest.fixture(params=["float32", "float64"])
def draw(request):
    return Sampler(np.dtype(request.param))


@pytest.fixture
def native():
    """`native("sin", x)` compiles `xp.sin` and applies it."""

    def run(name, *arguments, fast_math=False):
        function = getattr(xp, name)
        kernel = (lambda x: function(x)) if len(arguments) == 1 else (lambda x, y: function(x, y))
        return lw.elementwise(kernel, backend="native", fast_math=fast_math)(*arguments)

    return run


@pytest.fixture
def assert_identical():
    """Equality of dtypes and values, where NaNs are all alike and the two zeros differ."""

    def check(actual, expected, *arguments):
        assert actual.dtype == expected.dtype
        same = (actual == expected) & (np.signbit(actual) == np.signbit(expected))
        wrong = np.flatnonzero(~same & ~(np.isnan(actual) & np.isnan(expected)))
        assert wrong.size == 0, "\n".join(
            f"at {[x[i].item() for x in arguments]}: {actual[i]}, not {expected[i]}"
            for i in wrong[:10]
        )

    return check
