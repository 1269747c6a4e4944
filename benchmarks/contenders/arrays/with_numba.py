"""`prange` loops, scalarised by hand, since numba puts every small array on the heap."""

import math

import numba
import numpy as np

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

# Python's error model would test every divisor for zero.
_inlined = numba.njit(inline="always", error_model="numpy")
_parallel = numba.njit(parallel=True, error_model="numpy")


def _filling(fill, inputs, *forms):
    def call():
        # NumPy's allocator asks for huge pages, which numba's does not.
        outputs = tuple(np.empty(*form) for form in forms)
        fill(*outputs, *inputs)
        return outputs

    return call


@_inlined
def _yield_stress(hardening):
    remaining = (SATURATED_YIELD - INITIAL_YIELD) * math.exp(-SATURATION_RATE * hardening)
    return SATURATED_YIELD - remaining


@_parallel
def _stress(out, strain, plastic, hardening):
    for n in numba.prange(len(out)):
        dilation = 0.0
        for i in range(3):
            dilation += strain[n, i, i] - plastic[n, i, i]
        xx = 2 * SHEAR * (strain[n, 0, 0] - plastic[n, 0, 0] - dilation / 3)
        yy = 2 * SHEAR * (strain[n, 1, 1] - plastic[n, 1, 1] - dilation / 3)
        zz = 2 * SHEAR * (strain[n, 2, 2] - plastic[n, 2, 2] - dilation / 3)
        xy = 2 * SHEAR * (strain[n, 0, 1] - plastic[n, 0, 1])
        xz = 2 * SHEAR * (strain[n, 0, 2] - plastic[n, 0, 2])
        yz = 2 * SHEAR * (strain[n, 1, 2] - plastic[n, 1, 2])
        trial = math.sqrt(1.5 * (xx * xx + yy * yy + zz * zz + 2 * (xy * xy + xz * xz + yz * yz)))
        strength, scale = _yield_stress(hardening[n]), 1.0
        if trial > strength:
            increment, residual = 0.0, trial - strength
            while abs(residual) >= TOLERANCE:
                increment += residual / (3 * SHEAR + SATURATION_RATE * (SATURATED_YIELD - strength))
                strength = _yield_stress(hardening[n] + increment)
                residual = trial - 3 * SHEAR * increment - strength
            scale = 1 - 3 * SHEAR * increment / trial
        out[n, 0, 0] = scale * xx + BULK * dilation
        out[n, 1, 1] = scale * yy + BULK * dilation
        out[n, 2, 2] = scale * zz + BULK * dilation
        out[n, 0, 1] = out[n, 1, 0] = scale * xy
        out[n, 0, 2] = out[n, 2, 0] = scale * xz
        out[n, 1, 2] = out[n, 2, 1] = scale * yz


def stress(strain, *state):
    return _filling(_stress, (strain, *state), (strain.shape, float))


@_inlined
def _slope(x, v, mu):
    return v, mu * (1 - x * x) * v - x


@_inlined
def _second(y, h, k1):
    return y + h * (1 / 5 * k1)


@_inlined
def _third(y, h, k1, k2):
    return y + h * (3 / 40 * k1 + 9 / 40 * k2)


@_inlined
def _fourth(y, h, k1, k2, k3):
    return y + h * (44 / 45 * k1 - 56 / 15 * k2 + 32 / 9 * k3)


@_inlined
def _fifth(y, h, k1, k2, k3, k4):
    return y + h * (19372 / 6561 * k1 - 25360 / 2187 * k2 + 64448 / 6561 * k3 - 212 / 729 * k4)


@_inlined
def _sixth(y, h, k1, k2, k3, k4, k5):
    slope = 9017 / 3168 * k1 - 355 / 33 * k2 + 46732 / 5247 * k3 + 49 / 176 * k4
    return y + h * (slope - 5103 / 18656 * k5)


@_inlined
def _proposal(y, h, k1, k3, k4, k5, k6):
    slope = 35 / 384 * k1 + 500 / 1113 * k3 + 125 / 192 * k4 - 2187 / 6784 * k5
    return y + h * (slope + 11 / 84 * k6)


@_inlined
def _error(y, proposal, h, k1, k3, k4, k5, k6, k7):
    slope = 71 / 57600 * k1 - 71 / 16695 * k3 + 71 / 1920 * k4 - 17253 / 339200 * k5
    estimate = h * (slope + 22 / 525 * k6 - 1 / 40 * k7)
    return estimate / (STEP_TOLERANCE * (1 + max(abs(y), abs(proposal))))


@_parallel
def _van_der_pol(ends, counts, start, mus):
    for n in numba.prange(len(mus)):
        x, v, mu = start[0], start[1], mus[n]
        remaining, h, steps = DURATION, FIRST_STEP, 0
        x1, v1 = _slope(x, v, mu)
        while remaining > 0:
            h = min(h, remaining)
            x2, v2 = _slope(_second(x, h, x1), _second(v, h, v1), mu)
            x3, v3 = _slope(_third(x, h, x1, x2), _third(v, h, v1, v2), mu)
            x4, v4 = _slope(_fourth(x, h, x1, x2, x3), _fourth(v, h, v1, v2, v3), mu)
            x5, v5 = _slope(_fifth(x, h, x1, x2, x3, x4), _fifth(v, h, v1, v2, v3, v4), mu)
            x6, v6 = _slope(_sixth(x, h, x1, x2, x3, x4, x5), _sixth(v, h, v1, v2, v3, v4, v5), mu)
            new_x = _proposal(x, h, x1, x3, x4, x5, x6)
            new_v = _proposal(v, h, v1, v3, v4, v5, v6)
            x7, v7 = _slope(new_x, new_v, mu)
            in_x = _error(x, new_x, h, x1, x3, x4, x5, x6, x7)
            in_v = _error(v, new_v, h, v1, v3, v4, v5, v6, v7)
            error = math.sqrt((in_x * in_x + in_v * in_v) / 2)
            if error <= 1:
                x, v, x1, v1 = new_x, new_v, x7, v7
                remaining -= h
            h *= min(max(0.9 * error**-0.2, 0.2), 5.0)
            steps += 1
        ends[n, 0], ends[n, 1], counts[n] = x, v, steps


def van_der_pol(start, mu):
    return _filling(_van_der_pol, (start, mu), ((len(mu), 2), float), (len(mu), np.int64))


@_parallel
def _scan(states, x):
    for n in numba.prange(len(x)):
        s = 0.0
        for t in range(x.shape[1]):
            s = math.tanh(DECAY * s + x[n, t])
            states[n, t] = s


def scan(x):
    return _filling(_scan, (x,), (x.shape, float))
