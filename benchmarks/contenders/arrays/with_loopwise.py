"""The examples, with loopwise's default options."""

from benchmarks.array_workloads import DURATION, RESIDUAL_TOLERANCE, STEP_TOLERANCE
from examples import conjugate_gradients, dormand_prince, plasticity
from examples.scan import states_of


def stress(*points):
    return lambda: (plasticity.stress_at(*points),)


def stress_with_tangent(*points):
    def call():
        (stresses, state), tangent = plasticity.update_with_tangent(*points)
        return stresses, *state, tangent

    return call


def van_der_pol(start, mu):
    settings = {"duration": DURATION, "tolerance": STEP_TOLERANCE}
    return lambda: dormand_prince.van_der_pol(start, mu, **settings)


def scan(x):
    return lambda: (states_of(x),)


def solve(A, b):
    return lambda: conjugate_gradients.conjugate_gradients(A, b, RESIDUAL_TOLERANCE)
