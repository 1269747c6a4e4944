"""`jit` of `vmap` of `lax` loops."""

import jax
import jax.numpy as jnp
from jax import lax

from benchmarks.array_workloads import DURATION, STEP_TOLERANCE
from examples.dormand_prince import FIRST_STEP
from examples.plasticity import (
    BULK,
    INITIAL_YIELD,
    SATURATED_YIELD,
    SATURATION_RATE,
    SHEAR,
    TOLERANCE,
)
from examples.scan import DECAY


def jitted(function, inputs):
    with jax.enable_x64(True):
        arrays = [jnp.asarray(each) for each in inputs]
        compiled = jax.jit(function).lower(*arrays).compile()

    def call():
        with jax.enable_x64(True):
            return tuple(jax.tree.leaves(jax.block_until_ready(compiled(*arrays))))

    return call


def _yield_stress(hardening):
    remaining = (SATURATED_YIELD - INITIAL_YIELD) * jnp.exp(-SATURATION_RATE * hardening)
    return SATURATED_YIELD - remaining


def _return_map(trial, hardening, is_plastic):
    def overstress(increment):
        return trial - 3 * SHEAR * increment - _yield_stress(hardening + increment)

    def is_outside(state):
        increment, strength = state
        return is_plastic & (abs(trial - 3 * SHEAR * increment - strength) >= TOLERANCE)

    def newton(state):
        increment, strength = state
        residual = trial - 3 * SHEAR * increment - strength
        increment += residual / (3 * SHEAR + SATURATION_RATE * (SATURATED_YIELD - strength))
        return increment, _yield_stress(hardening + increment)

    def solve(_, start):
        return lax.while_loop(is_outside, newton, (start, _yield_stress(hardening)))[0]

    root = lax.custom_root(overstress, 0.0, solve, lambda linear, y: y / linear(1.0))
    return jnp.where(is_plastic, root, 0.0)


def _update(strain, plastic_strain, hardening):
    elastic = strain - plastic_strain
    dilation = jnp.trace(elastic)
    deviator = 2 * SHEAR * (elastic - dilation / 3 * jnp.eye(3))
    trial = jnp.sqrt(1.5 * jnp.sum(deviator**2))
    increment = _return_map(trial, hardening, trial > _yield_stress(hardening))
    flow = 1.5 * increment / trial * deviator
    stresses = deviator + BULK * dilation * jnp.eye(3) - 2 * SHEAR * flow
    return stresses, (stresses, plastic_strain + flow, hardening + increment)


def stress(*points):
    return jitted(jax.vmap(lambda *point: _update(*point)[0]), points)


def stress_with_tangent(*points):
    differentiated = jax.jacfwd(_update, has_aux=True)
    return jitted(jax.vmap(lambda *point: differentiated(*point)[::-1]), points)


def _van_der_pol(start, mu):
    def f(y):
        return jnp.stack([y[1], mu * (1 - y[0] ** 2) * y[1] - y[0]])

    def step(state):
        y, k1, remaining, h, steps = state
        h = jnp.minimum(h, remaining)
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
        allowed = STEP_TOLERANCE * (1 + jnp.maximum(abs(y), abs(proposal)))
        error = jnp.sqrt(jnp.mean((estimate / allowed) ** 2))
        y, k1, remaining = (
            jnp.where(error <= 1, new, old)
            for new, old in ((proposal, y), (k7, k1), (remaining - h, remaining))
        )
        return y, k1, remaining, h * jnp.clip(0.9 * error**-0.2, 0.2, 5.0), steps + 1

    initial = start, f(start), DURATION, FIRST_STEP, 0
    end, *_, steps = lax.while_loop(lambda state: state[2] > 0, step, initial)
    return end, steps


def van_der_pol(start, mu):
    return jitted(jax.vmap(_van_der_pol, (None, 0)), (start, mu))


def _scan(series):
    def step(s, value):
        s = jnp.tanh(DECAY * s + value)
        return s, s

    return lax.scan(step, 0.0, series)[1]


def scan(x):
    return jitted(jax.vmap(_scan) if len(x) > 1 else lambda x: _scan(x[0])[None], (x,))
