"""Functions of arrays that the hosts' tests share, written so that plain NumPy runs them too."""

from typing import NamedTuple

import numpy as np

import loopwise as lw
from loopwise import xp

_RNG = np.random.default_rng(0)
X = _RNG.uniform(0.5, 3, (4, 3))
WEIGHTS = _RNG.uniform(-0.2, 0.2, (3, 3))


@lw.blockwise("(n)->(n)", shared="weights")
def settle(x, weights):
    """Each element takes its own number of trips."""
    while xp.sum(x * x) > 0.05:
        x = xp.sin(weights @ x) + 0.25 * x
    return x


class Peak(NamedTuple):
    position: object
    rest: dict


@lw.blockwise("(n),()")
def peak(x, scale):
    position = 0
    for i in range(len(x)):
        if x[i] > x[position]:
            position = i
    rest = x * scale
    rest[position] = 0.0
    return Peak(position, {"values": rest, "size": xp.sum(rest * rest)})


@lw.jit
def smooth(xs, parameters):
    ys = xp.zeros_like(xs)
    state = xs[0] * 0
    for i in range(len(xs)):
        state = xp.sin(parameters["weights"] @ state) + parameters["gain"] * xs[i]
        ys[i] = state
    return ys


def in_numpy(function, rows, *shared):
    return np.array([function.py_func(row.copy(), *shared) for row in rows])


def differences(function, array, step=1e-6):
    """The Jacobian, with the array's axes last."""
    changes = np.eye(array.size).reshape(-1, *array.shape) * step
    slopes = np.array([function(array + each) - function(array - each) for each in changes])
    return np.moveaxis(slopes / (2 * step), 0, -1).reshape(slopes.shape[1:] + array.shape)
