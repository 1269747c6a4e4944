"""How time and memory grow with array lengths, trip counts and batch sizes."""

import numpy as np

import loopwise as lw
from benchmarks import measure, memory, report

STEPS, STATE_SIZE = 100_000, 10_000
LOOP_MEMORY_TARGET_MB = 200
LOOP_TIME_TARGET = 8

# The smaller of each pair is past the sizes that are unrolled, so both compile the same way.
LENGTHS, TRIPS = (1000, 1_000_000), (1000, 1_000_000)
COMPILE_GROWTH_TARGET = 1.5

SLOTS = 100_000, 1_600_000
SLOT_GROWTH_TARGET = 3  # room for leaving the cache; a copy for each write would make it 16

WIDTH, BATCHES = 200, (1000, 20_000)


def run():
    report.paragraph("## Scaling")
    results = _compiling() | _filling()
    if memory.STATUS.exists():
        results |= _memory()
    else:
        report.paragraph(f"Memory is not measured: that needs Linux's {memory.STATUS}.")
    report.table([{"Measurement": name, "Result": text} for name, text in results.items()])


def _memory():
    megabytes, cost = measure.in_fresh_process(long_loop, STEPS, STATE_SIZE)
    few, many = (measure.in_fresh_process(shared_gradient_mib, each, WIDTH) for each in BATCHES)
    loop = f"Gradient of {STEPS:,} steps over {STATE_SIZE:,} float64"
    shared = f"Gradient of a shared {WIDTH} by {WIDTH} matrix"
    return {
        f"{loop} ({STEPS * STATE_SIZE * 8e-9:.0f} GB if stored): peak MB": report.under(
            megabytes, LOOP_MEMORY_TARGET_MB
        ),
        "The same: time over the value's": report.at_most(cost, LOOP_TIME_TARGET),
        f"{shared}: more MiB for {BATCHES[1]:,} elements than for {BATCHES[0]:,}": report.under(
            max(many, 0) - max(few, 0), memory.GROWTH_TARGET_MIB
        ),
    }


def _compiling():
    def milliseconds(length, trips):
        return min(measure.with_empty_cache(compile_ms, length, trips) for _ in range(2))

    base = milliseconds(LENGTHS[0], TRIPS[0])
    larger = {
        f"{LENGTHS[1]:,} entries": milliseconds(LENGTHS[1], TRIPS[0]),
        f"{TRIPS[1]:,} trips": milliseconds(LENGTHS[0], TRIPS[1]),
    }
    sizes = f"{LENGTHS[0]:,} entries and {TRIPS[0]:,} trips"
    return {f"Compiling a loop's gradient, for {sizes}: ms": report.figure(base)} | {
        f"The same for {name}, over that": report.at_most(each / base, COMPILE_GROWTH_TARGET)
        for name, each in larger.items()
    }


def compile_ms(length, trips):
    @lw.blockwise("(n)->()")
    def diffuse(y):
        for _ in range(trips):
            y[1:-1] += 0.1 * np.tanh(y[2:] - 2 * y[1:-1] + y[:-2])
        return y @ y

    explain, y = lw.grad(diffuse).explain, np.zeros(length)
    return measure.seconds_of(lambda: explain(y).asm) * 1e3  # this compiles, and runs nothing


def write_only(x):
    slots = np.zeros_like(x)
    for n in range(len(x)):
        slots[n] = x[n] * x[n]
    return slots @ slots


def reading_the_last(x):
    slots = np.zeros_like(x)
    for n in range(1, len(x)):
        slots[n] = 0.5 * slots[n - 1] * x[n] + x[n]
    return slots @ slots


def _filling():
    results, sizes = {}, f"time for a slot of {SLOTS[1]:,} over one of {SLOTS[0]:,}"
    for fill in (write_only, reading_the_last):
        calls = {"value": lw.jit(fill), "gradient": lw.grad(lw.jit(fill))}
        few, many = (_nanoseconds_a_slot(fill, calls, slots) for slots in SLOTS)
        growths = (report.at_most(many[name] / few[name], SLOT_GROWTH_TARGET) for name in calls)
        name = f"Filling an array, {fill.__name__.replace('_', ' ')}: {sizes}"
        results[name] = "{}; in its gradient, {}".format(*growths)
    return results


def check_filling(fill, calls, x):
    """The imaginary part of a tiny imaginary step is the slope, with no cancellation."""
    direction = np.random.default_rng(1).uniform(0, 1, x.shape)
    expected = fill(x + 1e-30j * direction)
    np.testing.assert_allclose(calls["value"](x), expected.real, rtol=1e-10)
    np.testing.assert_allclose(calls["gradient"](x) @ direction, expected.imag * 1e30, rtol=1e-10)


def _nanoseconds_a_slot(fill, calls, slots):
    x = np.random.default_rng(0).uniform(0, 1, slots)
    check_filling(fill, calls, x)
    return measure.nanoseconds_each(calls, (x,), slots)


@lw.jit
def drift(y, steps):
    """Euler's method for dy/dt = sin y, up to t = 1."""

    def step(state):
        taken, y = state
        return taken + 1, y + 1 / steps * np.sin(y)

    return lw.while_loop(lambda state: state[0] < steps, step, (0, y))[1].sum()


def check_drift(gradient, y, steps):
    """The equation has a closed form, which Euler's method misses by about one step's size."""
    end = 2 * np.arctan(np.e * np.tan(y / 2))
    np.testing.assert_allclose(gradient, np.sin(end) / np.sin(y), rtol=2 / steps)


def long_loop(steps, size):
    """The gradient's megabytes, and its time over the value's."""
    y, gradient, results = np.linspace(0.1, 3, size), lw.grad(drift), []
    drift(y, 2), gradient(y, 2)  # compiles
    forward = measure.seconds_of(lambda: drift(y, steps))
    before = memory.status_bytes("VmRSS")
    both = measure.seconds_of(lambda: results.append(gradient(y, steps)))
    peak = memory.status_bytes("VmHWM") - before
    check_drift(*results, y, steps)
    return peak / 1e6, both / forward


@lw.blockwise("()->()", shared="weights")
def response(x, weights):
    return np.tanh(weights @ np.cos(x * np.arange(len(weights)))).sum()


def response_gradient(x, weights):
    values, pullback = lw.vjp(response, x, weights)
    return pullback(np.ones_like(values))[1]


def check_response(gradient, x, weights):
    features = np.cos(np.outer(x, np.arange(len(weights))))
    expected = (1 - np.tanh(features @ weights.T) ** 2).T @ features
    np.testing.assert_allclose(gradient, expected, atol=1e-11 * len(x))


def shared_gradient_mib(batch, width):
    generator = np.random.default_rng(0)
    x, weights = generator.uniform(0, 3, batch), generator.normal(0, 0.1, (width, width))
    response_gradient(x[:100], weights)  # compiles
    before = memory.status_bytes("VmRSS")
    result = response_gradient(x, weights)
    peak = memory.status_bytes("VmHWM") - before
    check_response(result, x, weights)
    return peak / 2**20
