"""The kernels as symbolic loops on Dr.Jit's LLVM backend, with NumPy arrays in and out."""

import math

import drjit as dr
import numpy as np
from drjit.llvm import Float32, Float64, Int32, Int64, ad

from benchmarks import kernels

if not dr.has_backend(dr.JitBackend.LLVM):
    raise ImportError(
        "it found no LLVM shared library; install one, or name it in DRJIT_LIBLLVM_PATH"
    )

dr.set_flag(dr.JitFlag.FastMath, False)

# Its reverse mode needs a bound on each loop. This is about the least that the workloads allow.
MOST_TRIPS = 10


def build(kernel):
    # Freezing replays the kernel, where a plain function is traced again on each call.
    function = dr.freeze(globals()[kernel])

    def call(*arrays):
        array_type = Float32 if arrays[0].dtype == np.float32 else Float64
        return function(*map(array_type, arrays)).numpy()

    return call


def build_gradients(kernel):
    """The value and all partial derivatives, in each of Dr.Jit's modes."""
    function = globals()[kernel]

    def forward(*inputs):
        """One direction for each input. Nothing is evaluated until the end, so they fuse."""
        partials = []
        for position in range(len(inputs)):
            seeded = [dr.detach(each) for each in inputs]
            dr.enable_grad(seeded[position])
            value = function(*seeded)
            dr.set_grad(seeded[position], 1)
            partials.append(dr.forward_to(value))
        return dr.detach(value), *partials

    def reverse(*inputs):
        inputs = [dr.detach(each) for each in inputs]
        dr.enable_grad(inputs)
        value = function(*inputs, most_trips=MOST_TRIPS)
        dr.backward_from(value)
        return dr.detach(value), *map(dr.grad, inputs)

    def on_arrays(mode):
        frozen = dr.freeze(mode)

        def call(*arrays):
            results = frozen(*map(ad.Float64, arrays))
            dr.eval(results)
            return [each.numpy() for each in results]

        return call

    return {"Dr.Jit, forward": on_arrays(forward), "Dr.Jit, reverse": on_arrays(reverse)}


@dr.syntax
def cel(kc, p, c, s, most_trips=None):
    Float = type(kc)
    p = dr.sqrt(p)
    c, s = Float(c), s / p
    mean = Float(1)
    kc, product = Float(kc), Float(kc)
    is_running = dr.mask_t(Float)(True)
    while dr.hint(is_running, max_iterations=most_trips):
        ratio = product / p
        c, s = c + s / p, 2 * (s + c * ratio)
        p += ratio
        is_running = abs(mean - kc) > mean * kernels.CEL_TOLERANCE
        mean += kc
        kc = 2 * dr.sqrt(product)
        product = kc * mean
    return math.pi / 2 * (s + c * mean) / (mean * (mean + p))


@dr.syntax
def kepler(M, e, tolerance=kernels.KEPLER_TOLERANCE, most_trips=None):
    E = M + dr.copysign(0.85 * e, dr.sin(M))
    is_running = dr.mask_t(M)(True)
    while dr.hint(is_running, max_iterations=most_trips):
        sine, cosine = dr.sincos(E)
        step = (E - e * sine - M) / (1 - e * cosine)
        E -= step
        is_running = abs(step) >= tolerance
    return E


def kepler_float32(M, e):
    return kepler(M, e, kernels.KEPLER_FLOAT32_TOLERANCE)


def gammainc(a, x):
    scale = dr.exp(a * dr.log(x) - x - dr.lgamma(a))
    is_series = x < a + 1
    lower = scale * _gamma_series(Float64(a), x, is_series)
    upper = scale * _gamma_fraction(a, x, ~is_series)
    return dr.select(is_series, lower, 1 - upper)


@dr.syntax
def _gamma_series(a, x, is_wanted):
    term = 1 / a
    total = Float64(term)
    while is_wanted & (term > total * kernels.GAMMAINC_TOLERANCE):
        a += 1
        term *= x / a
        total += term
    return total


@dr.syntax
def _gamma_fraction(a, x, is_running):
    b = x + 1 - a
    c = Float64(kernels.LENTZ_START)
    d = 1 / b
    fraction = Float64(d)
    n = Float64(0)
    while is_running:
        n += 1
        numerator = n * (a - n)
        b += 2
        d = 1 / (b + numerator * d)
        c = b + numerator / c
        change = c * d
        fraction *= change
        is_running = abs(change - 1) >= kernels.GAMMAINC_TOLERANCE
    return fraction


@dr.syntax
def mandelbrot(real, imag):
    x, y = Float64(0), Float64(0)
    count = Int32(0)  # a little faster than counting in 64 bits
    while (count < kernels.MANDELBROT_LIMIT) & (x * x + y * y <= 4):
        x, y = x * x - y * y + real, 2 * x * y + imag
        count += 1
    return Int64(count)


def relu3(x):
    return dr.select(x < 0, 0, dr.select(x < 1, x * x * x / 3, x - 2 / 3))
