"""Integrates 10,000 Van der Pol oscillators by Dormand and Prince's adaptive method.

Each trajectory chooses its own steps, so the stiff ones do not slow the rest.
"""

import numpy as np

import loopwise as lw

FIRST_STEP = 0.01


def dormand_prince(f, y, duration, tolerance):
    """Follows dy/dt = f(y) for `duration`. Returns the last state and the steps tried."""
    remaining, h, steps = duration, FIRST_STEP, 0
    k1 = f(y)
    while remaining > 0:
        h = min(h, remaining)
        k2 = f(y + h * (1 / 5 * k1))
        k3 = f(y + h * (3 / 40 * k1 + 9 / 40 * k2))
        k4 = f(y + h * (44 / 45 * k1 - 56 / 15 * k2 + 32 / 9 * k3))
        slope = 19372 / 6561 * k1 - 25360 / 2187 * k2 + 64448 / 6561 * k3 - 212 / 729 * k4
        k5 = f(y + h * slope)
        slope = 9017 / 3168 * k1 - 355 / 33 * k2 + 46732 / 5247 * k3 + 49 / 176 * k4
        k6 = f(y + h * (slope - 5103 / 18656 * k5))
        slope = 35 / 384 * k1 + 500 / 1113 * k3 + 125 / 192 * k4 - 2187 / 6784 * k5
        proposal = y + h * (slope + 11 / 84 * k6)
        k7 = f(proposal)
        slope = 71 / 57600 * k1 - 71 / 16695 * k3 + 71 / 1920 * k4 - 17253 / 339200 * k5
        estimate = h * (slope + 22 / 525 * k6 - 1 / 40 * k7)
        allowed = tolerance * (1 + np.maximum(abs(y), abs(proposal)))
        error = np.sqrt(np.mean((estimate / allowed) ** 2))
        if error <= 1:
            y, k1 = proposal, k7
            remaining -= h
        h *= min(max(0.9 * error**-0.2, 0.2), 5.0)
        steps += 1
    return y, steps


@lw.blockwise("(2),()->(2),()")
def van_der_pol(start, mu, *, duration=10.0, tolerance=1e-6):
    def f(y):
        position, velocity = y
        return np.array([velocity, mu * (1 - position**2) * velocity - position])

    return dormand_prince(f, start, duration, tolerance)


def in_fixed_steps(start, mu, duration=10.0, steps=10_000):
    """The classical Runge-Kutta method in NumPy, as a check."""

    def f(y):
        return np.array([y[1], mu * (1 - y[0] ** 2) * y[1] - y[0]])

    y, h = np.outer(start, np.ones_like(mu)), duration / steps
    for _ in range(steps):
        k1 = f(y)
        k2 = f(y + h / 2 * k1)
        k3 = f(y + h / 2 * k2)
        y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + f(y + h * k3))
    return y.T


def main(count=10_000):
    start, mu = np.array([2.0, 0.0]), np.random.default_rng(0).uniform(0.1, 10, count)
    end, steps = van_der_pol(start, mu)
    error = abs(end[:100] - in_fixed_steps(start, mu[:100])).max()
    print(f"{count:,} trajectories, in {steps.min()} to {steps.max()} steps each")
    print(f"  largest difference from 10,000 fixed steps, in the first 100: {error:.1e}")
    if not error < 1e-3:
        raise SystemExit("the trajectories are wrong")


if __name__ == "__main__":
    main()
