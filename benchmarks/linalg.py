"""Small matrices inside a kernel: a Kalman filter beside JAX, and factorisations beside NumPy."""

import functools

import numpy as np

import loopwise as lw
from benchmarks import measure, report
from benchmarks.array_workloads import check_close
from benchmarks.chart import Lead
from benchmarks.startup import PROCESSES, SMALL_SIZE
from examples import kalman

TRACKS, STEPS, MATRICES = 1000, 1000, 1_000_000
TARGETS = {"kalman": 6, "kalman-gradient": 5, "solve": 4, "eigh": 4}
JAX_MODES = {"kalman": ["value"], "kalman-gradient": ["forward", "reverse"]}
FACTORISATIONS = {"solve": np.linalg.solve, "eigh": np.linalg.eigh}
FINALISTS = 3  # of JAX's forms, which are then timed in full
TOLERANCE = 1e-11


@lw.blockwise("(3,3),(3,1)->(3,1)")
def solve(a, b):
    return np.linalg.solve(a, b)


@lw.blockwise("(3,3)->(3),(3,3)")
def eigh(a):
    return np.linalg.eigh(a)


KERNELS = {
    "kalman": kalman.log_likelihood,
    "kalman-gradient": kalman.with_gradient,
    "solve": solve,
    "eigh": eigh,
}


def run():
    report.paragraph("## Linear algebra")
    report.paragraph(
        f"Nanoseconds for each step of {TRACKS:,} tracks of {STEPS:,} steps, in each of JAX's "
        "forms of the Kalman filter: one call, after the one that is checked."
    )
    inputs, times = inputs_of("kalman", TRACKS), {}
    calls, trials = _trials(inputs)
    for name, modes in JAX_MODES.items():
        best = sorted((key for key in trials if key[1] in modes), key=trials.get)[:FINALISTS]
        ours = functools.partial(KERNELS[name], *inputs)
        chosen = {"loopwise": ours} | {key: calls[key] for key in best}
        found = measure.nanoseconds_each(chosen, (), TRACKS * STEPS)
        fastest = min(min(found[key], trials[key]) for key in best)
        times[name] = {"loopwise": found["loopwise"], "JAX": fastest}
    for name in FACTORISATIONS:
        inputs = inputs_of(name, MATRICES)
        times[name] = measure.nanoseconds_each(checked_calls(name, inputs), inputs, MATRICES)
    report.paragraph(
        f"Nanoseconds for each step beside the best of those, and for each of {MATRICES:,} "
        "matrices of 3 by 3. A first call has an empty cache, and is the minimum of "
        f"{PROCESSES} fresh processes."
    )
    leads = [Lead.of(name, each, ("JAX", "NumPy")) for name, each in times.items()]
    report.table([_row(lead, times[lead.workload]) for lead in leads])
    return leads


def inputs_of(name, count):
    generator = np.random.default_rng(0)
    if name in JAX_MODES:
        return kalman.random_tracks(generator, count, STEPS)
    a = generator.normal(size=(count, 3, 3))
    return (a, generator.normal(size=(count, 3, 1))) if name == "solve" else (a + a.mT,)


def checked_filter(form, mode, inputs):
    """One of JAX's calls, which has been compiled and has agreed with ours."""
    from benchmarks.contenders.arrays import kalman_with_jax

    call = kalman_with_jax.prepare(form, mode, inputs)
    ours = [kalman.log_likelihood(*inputs)] if mode == "value" else kalman.with_gradient(*inputs)
    check_close(call(), ours, TOLERANCE, f"JAX disagrees on the filter: {form}, {mode}")
    return call


def checked_calls(name, inputs):
    calls = {"loopwise": KERNELS[name], "NumPy": FACTORISATIONS[name]}
    ours, theirs = (call(*inputs) for call in calls.values())
    a, message = inputs[0], f"NumPy disagrees on {name}"
    if name == "solve":  # some of so many are nearly singular
        size = np.linalg.cond(a, 1)[:, None, None] * abs(theirs).max(1, keepdims=True)
        np.testing.assert_allclose(ours / size, theirs / size, 0, 1e-14, False, message)
    else:  # the sign of an eigenvector is arbitrary
        values, vectors = ours
        found = values, vectors * values[:, None] @ vectors.mT, vectors.mT @ vectors
        identity = np.broadcast_to(np.eye(3), a.shape)
        check_close(found, (theirs.eigenvalues, a, identity), 1e-14, message)
    return calls


def _trials(inputs):
    """Print the time of every form in every mode. Most are too slow to be worth more calls."""
    from benchmarks.contenders.arrays.kalman_with_jax import FORMS, MODES

    calls = {(form, mode): checked_filter(form, mode, inputs) for form in FORMS for mode in MODES}
    times = {key: measure.seconds_of(call) / (TRACKS * STEPS) * 1e9 for key, call in calls.items()}
    headings = {"value": "Value", "forward": "With `jacfwd`", "reverse": "With `vjp`"}
    report.table(
        [
            {"JAX's form": form} | {headings[x]: report.figure(times[form, x]) for x in MODES}
            for form in FORMS
        ]
    )
    return calls, times


def first_call_seconds(name):
    return measure.seconds_of(functools.partial(KERNELS[name], *inputs_of(name, SMALL_SIZE)))


def _row(lead, times):
    name = lead.workload
    seconds = min(measure.with_empty_cache(first_call_seconds, name) for _ in range(PROCESSES))
    return {
        "Workload": name,
        **report.figures(times, ["loopwise", "NumPy", "JAX"]),
        "Lead": report.at_least(lead.ratio, TARGETS[name]),
        "First call, seconds": report.figure(seconds),
    }
