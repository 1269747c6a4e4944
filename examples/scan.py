"""A recurrence that no array operation can express, s = tanh(0.9 s + x[t]), and its gradient.

Many series run side by side in the lanes of a vector. A single long one runs as one compiled loop.
"""

import math

import numpy as np

import loopwise as lw

DECAY = 0.9


@lw.blockwise("(n)->(n)")
def states_of(x):
    states = np.empty_like(x)
    s = 0.0
    for t in range(len(x)):
        s = math.tanh(DECAY * s + x[t])
        states[t] = s
    return states


def scanned(x):
    """The same for one series, in JAX's style."""

    def step(s, value):
        s = np.tanh(DECAY * s + value)
        return s, s

    return lw.scan(step, 0.0, x)[1]


@lw.blockwise("(n)->()")
def energy(x):
    return np.sum(states_of(x) ** 2)


def energy_gradient_by_hand(states):
    gradient, later = np.empty_like(states), 0.0
    for t in reversed(range(len(states))):
        gradient[t] = later = (2 * states[t] + DECAY * later) * (1 - states[t] ** 2)
    return gradient


def main(side=1000):
    many = np.random.default_rng(0).normal(size=(side, side))
    long = many.ravel()
    expected = states_of.py_func(long)
    errors = {
        f"{side:,} series of {side:,} steps": states_of(many)[-1] - states_of.py_func(many[-1]),
        f"one series of {long.size:,} steps": states_of(long) - expected,
        "the same by lw.scan": scanned(long) - expected,
        "the gradient of its energy": lw.grad(energy)(long) - energy_gradient_by_hand(expected),
    }
    for name, error in errors.items():
        print(f"{name}: within {abs(error).max():.1e} of plain Python")
        if not abs(error).max() < 1e-12:
            raise SystemExit("that is too far")


if __name__ == "__main__":
    main()
