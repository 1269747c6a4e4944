"""J2 plasticity with Voce hardening: stress, new state and consistent tangent at 100,000 points.

Each point is elastic, or else returns to the yield surface by Newton's method. Units are MPa.
"""

import math
from typing import NamedTuple

import numpy as np

import loopwise as lw

BULK, SHEAR = 160e3, 80e3
INITIAL_YIELD, SATURATED_YIELD, SATURATION_RATE = 350.0, 600.0, 200.0
TOLERANCE = 1e-10 * INITIAL_YIELD


class State(NamedTuple):
    plastic_strain: np.ndarray
    hardening: float  # the accumulated plastic strain


def yield_stress(hardening):
    remaining = (SATURATED_YIELD - INITIAL_YIELD) * math.exp(-SATURATION_RATE * hardening)
    return SATURATED_YIELD - remaining


def overstress(increment, trial, hardening):
    """How far outside the yield surface this much plastic flow leaves the point."""
    return trial - 3 * SHEAR * increment - yield_stress(hardening + increment)


@lw.implicit(overstress)
def return_map(trial, hardening):
    increment = 0.0
    while True:
        strength = yield_stress(hardening + increment)
        residual = trial - 3 * SHEAR * increment - strength
        if abs(residual) < TOLERANCE:
            return increment
        increment += residual / (3 * SHEAR + SATURATION_RATE * (SATURATED_YIELD - strength))


@lw.blockwise("(3,3),(3,3),()")
def update(strain, plastic_strain, hardening):
    elastic = strain - plastic_strain
    dilation = np.trace(elastic)
    deviator = 2 * SHEAR * (elastic - dilation / 3 * np.eye(3))
    stress = deviator + BULK * dilation * np.eye(3)
    trial = math.sqrt(1.5) * np.linalg.norm(deviator)
    if trial <= yield_stress(hardening):
        return stress, State(plastic_strain, hardening)
    increment = return_map(trial, hardening)
    flow = 1.5 * increment / trial * deviator
    return stress - 2 * SHEAR * flow, State(plastic_strain + flow, hardening + increment)


@lw.blockwise("(3,3),(3,3),()->(3,3)")
def stress_at(strain, plastic_strain, hardening):
    return update(strain, plastic_strain, hardening)[0]


update_with_tangent = lw.value_and_jacobian(update, has_aux=True)


def random_points(generator, count):
    """Strains and states of which about 70% yield."""

    def symmetric(scale):
        entries = generator.normal(0, scale, (count, 3, 3))
        return (entries + entries.mT) / 2

    strain, plastic_strain = symmetric(1.09e-3), symmetric(2e-4)
    plastic_strain -= np.linalg.trace(plastic_strain)[:, None, None] / 3 * np.eye(3)
    return strain, plastic_strain, generator.uniform(0, 1e-3, count)


def main(count=100_000):
    generator = np.random.default_rng(0)
    strain, *old = random_points(generator, count)
    (stress, new), tangent = update_with_tangent(strain, *old)

    has_yielded = new.hardening > old[1]
    deviator = stress - np.linalg.trace(stress)[:, None, None] / 3 * np.eye(3)
    equivalent = math.sqrt(1.5) * np.linalg.norm(deviator, axis=(1, 2))
    excess = equivalent - np.vectorize(yield_stress)(new.hardening)
    distance = np.where(has_yielded, abs(excess), excess).max()

    # Differences say nothing across the kink where a point starts to yield.
    nudge = generator.normal(0, 1e-9, strain.shape)
    (above, after), (below, before) = update(strain + nudge, *old), update(strain - nudge, *old)
    is_smooth = (after.hardening > old[1]) == (before.hardening > old[1])
    predicted = np.einsum("nijkl,nkl->nij", tangent, 2 * nudge)
    error = abs(above - below - predicted)[is_smooth].max() / abs(predicted).max()

    print(f"{count:,} points, of which {has_yielded.mean():.0%} yield")
    print(f"  largest distance from the yield surface: {distance:.1e} MPa")
    print(f"  tangent {tangent.shape[1:]} against central differences: {error:.1e}")
    if not (distance < 2 * TOLERANCE and error < 1e-4):
        raise SystemExit("the stress or the tangent is wrong")


if __name__ == "__main__":
    main()
