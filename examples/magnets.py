"""The fields of a cylindrical magnet and of a current loop, and the design of a uniform coil.

Both sources are centred on the origin, around the z axis. Units are metres, amperes and teslas.
The magnet's formulas are from N. Derby and S. Olbert, American Journal of Physics 78 (2010), 229.

Run it with an optional path for the plot, after `pip install magpylib scipy matplotlib`.
"""

import math
import sys

import magpylib
import numpy as np
from scipy.constants import mu_0
from scipy.optimize import minimize

import loopwise as lw
from loopwise.special import cel

RADIUS, HEIGHT, POLARISATION, CURRENT = 0.01, 0.03, 1.2, 5.0
TOLERANCE = 1e-10


def ring(radius, rho, z):
    """The longest and shortest distances to a ring, their mean, and a modulus for `cel`.

    It is the modulus after one of Gauss's transformations. Taking that step by hand cancels terms
    that would lose digits far away, and leaves a factor `rho` in the radial field, so that the axis
    is no special case.
    """
    far, near = math.sqrt(z * z + (radius + rho) ** 2), math.sqrt(z * z + (radius - rho) ** 2)
    mean = (far + near) / 2
    return far, near, mean, math.sqrt(far * near) / mean


@lw.blockwise("(3),(),()->(3)")
def loop_field(point, radius, current):
    x, y, z = point
    rho = math.sqrt(x * x + y * y)
    far, near, mean, modulus = ring(radius, rho, z)
    scale = mu_0 / math.pi * current * radius**2 / (mean * (far * near) ** 2)
    ratio = far * near / (mean * mean)
    radial = scale * z * cel(modulus, 1, 2, ratio)
    first, second = z * z + (radius - rho) * (radius + rho), far * mean - rho * (radius + rho)
    return np.array([x * radial, y * radial, scale * cel(modulus, 1, first, ratio * second)])


def from_face(radius, rho, z):
    """One end's share of the radial field over `rho`, and of the axial field."""
    far, near, mean, modulus = ring(radius, rho, z)
    gamma = (radius - rho) / (radius + rho)
    radial = -(radius**2 / math.pi) / mean**3 * cel(modulus, 1, 0, 1)
    axial = radius / math.pi * z / ((radius + rho) * far) * cel(near / far, gamma**2, 1, gamma)
    return radial, axial


def legendre(x, degree):
    """The polynomials up to this degree, and their slopes."""
    values, slopes = [1.0, x], [0.0, 1.0]
    for n in range(1, degree):
        values.append((2 * n + 1) / (n + 1) * x * values[n] - n / (n + 1) * values[n - 1])
        slopes.append(x * slopes[n] + (n + 1) * values[n])
    return values, slopes


def from_multipoles(radius, half, z, distance, degree=18):
    """The same two fields for the whole magnet, from the series of its potential."""
    corner = math.sqrt(radius**2 + half**2)
    moments, (values, slopes) = legendre(half / corner, degree)[1], legendre(z / distance, degree)
    power, radial, axial = radius**2 * corner / distance**3, 0.0, 0.0
    for n in range(2, degree + 1, 2):
        radial += power * moments[n] * slopes[n] * (1 / (n * (n + 1)))
        axial += power * moments[n] * values[n] * (1 / (n + 1))
        power *= (corner / distance) ** 2
    return radial / distance, axial


@lw.blockwise("(3),(),(),()->(3)")
def cylinder_field(point, radius, height, polarisation):
    """Inside and out, for a magnet that is polarised along its axis."""
    x, y, z = point
    rho, half = math.sqrt(x * x + y * y), height / 2
    if rho * rho + z * z > 64 * (radius**2 + half**2):  # where the two ends nearly cancel
        radial, axial = from_multipoles(radius, half, z, math.sqrt(rho * rho + z * z))
    else:
        radial = axial = 0.0
        for sign in range(-1, 2, 2):
            share = from_face(radius, rho, z + sign * half)
            radial, axial = radial + sign * share[0], axial + sign * share[1]
    return polarisation * np.array([x * radial, y * radial, axial])


# Each of our fields, and magpylib's.
SOURCES = {
    "cylinder": (
        lambda points: cylinder_field(points, RADIUS, HEIGHT, POLARISATION),
        lambda points: magpylib.func.cylinder_field(
            "B", points, (2 * RADIUS, HEIGHT), (0, 0, POLARISATION)
        ),
    ),
    "loop": (
        lambda points: loop_field(points, RADIUS, CURRENT),
        lambda points: magpylib.func.circle_field("B", points, 2 * RADIUS, CURRENT),
    ),
}


def observers(count):
    """Around the sources and inside them, with one in a hundred on the axis."""
    points = np.random.default_rng(0).uniform(-4 * RADIUS, 4 * RADIUS, (count, 3))
    points[::100, :2] = 0
    return points


def largest_difference(field, reference):
    """Relative to the strength of the field at each point."""
    return np.max(np.linalg.norm(field - reference, axis=-1) / np.linalg.norm(reference, axis=-1))


def coil_field(points, geometry):
    """Two pairs of loops in series. The inner pair's radius is 1."""
    inner_z, outer_z, outer_radius = geometry
    total = np.zeros_like(points)
    for z, radius in ((inner_z, 1.0), (outer_z, outer_radius)):
        for side in (-z, z):
            total = total + loop_field(points - np.array([0.0, 0.0, side]), radius, 1.0)
    return total


@lw.jit
def log_ripple(geometry, points):
    """Of the root mean square of the field's relative departure from that at the first point."""
    field = coil_field(points, geometry)
    return np.log(np.mean((field[1:] - field[0]) ** 2) / field[0, 2] ** 2) / 2


def design_coil(start):
    """The geometry whose field is most nearly uniform in a ball around the centre."""
    angles = np.linspace(0, np.pi / 2, 16)
    arc = 0.2 * np.stack([np.sin(angles), 0 * angles, np.cos(angles)], axis=-1)
    points = np.concatenate([np.zeros((1, 3)), arc])
    best = minimize(lw.value_and_grad(log_ripple), start, args=(points,), jac=True)
    return best.x, math.exp(log_ripple(start, points)), math.exp(best.fun)


def plot(geometry, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 4), layout="constrained")
    fields = {name: (ours, 4 * RADIUS) for name, (ours, _) in SOURCES.items()}
    fields["uniform coil"] = lambda points: coil_field(points, geometry), 1.6
    for axes, (name, (field, reach)) in zip(figure.subplots(1, 3), fields.items(), strict=True):
        x, z = np.meshgrid(*[np.linspace(-reach, reach, 200)] * 2)
        B = field(np.stack([x, 0 * x, z], axis=-1))
        strength = axes.pcolormesh(x, z, np.linalg.norm(B, axis=-1), norm="log")
        axes.streamplot(x, z, B[..., 0], B[..., 2], color="white", density=0.8, linewidth=0.6)
        axes.set(title=name, xlabel="x (m)", ylabel="z (m)", xlim=(-reach, reach), aspect="equal")
        figure.colorbar(strength, label="B (T)", shrink=0.8)
    figure.savefig(path, dpi=120)


def main(path="magnets.png", count=1_000_000):
    points = observers(count)
    for name, (ours, theirs) in SOURCES.items():
        difference = largest_difference(ours(points), theirs(points))
        if not difference < TOLERANCE:
            raise SystemExit(f"the {name} differs from magpylib's by {difference}")
        print(f"The {name} at {count:,} observers is within {difference:.1e} of magpylib's.")
    geometry, before, after = design_coil(np.array([0.4, 0.7, 1.0]))
    print(f"The coil's ripple falls from {before:.1e} to {after:.1e}, with")
    print(
        "  loops of radius 1 at z = ±{:.4f}, and at z = ±{:.4f} of radius {:.4f}.".format(*geometry)
    )
    plot(geometry, path)
    print(f"The plot is in {path}.")
    return geometry


if __name__ == "__main__":
    main(*sys.argv[1:2])
