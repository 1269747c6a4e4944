"""Fits a planet's orbit to noisy radial velocities by gradient descent, in torch and in JAX.

Both use the one `kepler` below. Run it with an optional path for the plot, after
`pip install ".[torch,jax]" matplotlib`.
"""

import math
import sys

import jax
import jax.numpy as jnp
import numpy as np
import torch
from matplotlib.figure import Figure

import loopwise as lw
from loopwise import xp

NAMES = ("period (days)", "eccentricity", "periastron (days)", "omega (rad)", "amplitude (m/s)")
TRUTH = np.array([42.0, 0.55, 9.0, 1.1, 30.0])
GUESS = np.array([41.5, 0.3, 11.0, 0.6, 22.0])
RATES = np.array([0.02, 0.01, 0.1, 0.02, 0.3])  # about how far each may move in one step
NOISE = 2.5
STEPS = 400


@lw.elementwise
@lw.implicit(lambda E, M, e: E - e * math.sin(E) - M)
def kepler(M, e):
    E = M + math.copysign(0.85 * e, math.sin(M))
    while True:
        step = (E - e * math.sin(E) - M) / (1 - e * math.cos(E))
        E -= step
        if step * step < xp.finfo(E).eps:
            return E


def velocity(library, orbit, time):
    """The star's velocity along the line of sight, with `library` NumPy, torch or `jax.numpy`."""
    period, e, periastron, omega, amplitude = orbit
    E = kepler(2 * math.pi * (time - periastron) / period, e)
    anomaly = library.atan2(library.sqrt(1 - e * e) * library.sin(E), library.cos(E) - e)
    return amplitude * (library.cos(anomaly + omega) + e * library.cos(omega))


def chi_squared(library, orbit, time, observed):
    return (((velocity(library, orbit, time) - observed) / NOISE) ** 2).mean()


def fit_in_torch(time, observed):
    time, observed, guess, rates = map(torch.from_numpy, (time, observed, GUESS, RATES))
    shift = torch.zeros_like(guess, requires_grad=True)
    optimiser = torch.optim.Adam([shift], lr=1)
    for _ in range(STEPS):
        optimiser.zero_grad()
        chi_squared(torch, guess + rates * shift, time, observed).backward()
        optimiser.step()
    return (guess + rates * shift).detach().numpy()


def fit_in_jax(time, observed):
    gradient = jax.grad(lambda orbit: chi_squared(jnp, orbit, time, observed))

    def adam(state, step):
        orbit, mean, square = state
        slope = gradient(orbit)
        mean, square = 0.9 * mean + 0.1 * slope, 0.999 * square + 0.001 * slope**2
        direction = mean / (1 - 0.9**step) / (jnp.sqrt(square / (1 - 0.999**step)) + 1e-8)
        return (orbit - RATES * direction, mean, square), None

    with jax.enable_x64(True):
        start = jnp.asarray(GUESS), jnp.zeros(len(GUESS)), jnp.zeros(len(GUESS))
        (orbit, _, _), _ = jax.lax.scan(adam, start, jnp.arange(1.0, STEPS + 1))
        return np.asarray(orbit)


def plot(time, observed, fits, path):
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes, smooth = figure.subplots(), np.linspace(0, time.max(), 2000)
    axes.errorbar(time, observed, NOISE, fmt=".", color="0.2", label="observed")
    axes.plot(smooth, velocity(np, GUESS, smooth), ":", color="0.6", label="first guess")
    for (name, orbit), style in zip(fits.items(), ("-", "--"), strict=True):
        axes.plot(smooth, velocity(np, orbit, smooth), style, label=f"fitted in {name}")
    axes.set(xlabel="time (days)", ylabel="radial velocity (m/s)")
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(path, dpi=120)


def main(path="radial_velocity.png"):
    generator = np.random.default_rng(0)
    time = np.sort(generator.uniform(0, 160, 120))
    observed = velocity(np, TRUTH, time) + generator.normal(0, NOISE, time.size)
    fits = {"torch": fit_in_torch(time, observed), "JAX": fit_in_jax(time, observed)}
    print(f"{'':20}{'truth':>8}{'torch':>8}{'JAX':>8}")
    for name, *values in zip(NAMES, TRUTH, *fits.values(), strict=True):
        print(f"{name:20}" + "".join(f"{value:8.3f}" for value in values))
    plot(time, observed, fits, path)
    print(f"The plot is in {path}.")
    return fits


if __name__ == "__main__":
    main(*sys.argv[1:2])
