"""The benchmarks compute what they claim to. Nothing here is timed."""

from xml.etree import ElementTree

import mpmath
import numpy as np
import pytest

import loopwise as lw
from benchmarks import arrays, chart, contenders, derivatives, linalg, out_of_core, report, scaling
from benchmarks.array_workloads import ARRAY_WORKLOADS
from benchmarks.contenders import with_torch
from benchmarks.workloads import WORKLOADS
from examples import kalman


def cel(kc, p, c, s):
    """Through Carlson's integrals (DLMF 19.25), which share no steps with Bulirsch's method."""
    return c * mpmath.elliprf(0, kc**2, 1) + (s - p * c) / 3 * mpmath.elliprj(0, kc**2, 1, p)


def kepler(M, e):
    return mpmath.findroot(lambda E: E - e * mpmath.sin(E) - M, (M - 1, M + 1), solver="ridder")


def gammainc(a, x):
    return mpmath.gammainc(a, 0, x, regularized=True)


def mandelbrot(real, imag):
    z = 0
    for count in range(256):
        if abs(z) > 2:
            return count
        z = z**2 + mpmath.mpc(real, imag)
    return 256


def relu3(x):
    """The integral of its slope."""
    return mpmath.quad(lambda t: min(t * t, 1), [0, min(x, 1), x]) if x > 0 else 0


def collatz(n):
    """A step for each zero that is shifted out, and one for each odd number but the last."""
    n, steps = int(n), -1
    while True:
        zeros = (n & -n).bit_length() - 1
        n, steps = n >> zeros, steps + zeros + 1
        if n == 1:
            return steps
        n = 3 * n + 1


def legendre_root(degree, k):
    """NumPy finds them as eigenvalues."""
    return np.polynomial.legendre.leggauss(int(degree))[0][-int(k)]


def colebrook(reynolds, roughness):
    """In closed form, through Lambert's function."""
    a, b, c = 2.51 / reynolds, roughness / 3.7, 2 / mpmath.log(10)
    return (c * mpmath.lambertw(mpmath.exp(b / (a * c)) / (a * c)) - b / a) ** -2


ORACLES = {
    "cel": cel,
    "kepler": kepler,
    "kepler_float32": kepler,
    "gammainc": gammainc,
    "mandelbrot": mandelbrot,
    "relu3": relu3,
    "collatz": collatz,
    "legendre_root": legendre_root,
    "colebrook": colebrook,
}


def workloads_of(contender):
    chosen = {
        name: each for name, each in WORKLOADS.items() if contender in ("loopwise", *each.peers)
    }
    return [
        pytest.param(contender, each, id=f"{contender}-{name}") for name, each in chosen.items()
    ]


def compute(contender, workload, inputs):
    return contenders.load(contender).build(workload.kernel)(*inputs)


@pytest.mark.parametrize(("peer", "workload"), workloads_of("NumPy") + workloads_of("JAX"))
def test_loopwise_and_its_peers_agree(peer, workload):
    inputs = workload.inputs(2000)
    ours = compute("loopwise", workload, inputs)
    workload.check(compute(peer, workload, inputs), ours, peer, may_fuse=peer == "JAX")


def test_fusing_excuses_only_a_few_elements():
    expected = np.zeros(100_000, int)
    few, many = expected.copy(), expected.copy()
    few[0] = many[::100] = 1
    WORKLOADS["mandelbrot"].check(few, expected, "fused", may_fuse=True)
    for actual, may_fuse in [(few, False), (many, True)]:
        with pytest.raises(AssertionError):
            WORKLOADS["mandelbrot"].check(actual, expected, "wrong", may_fuse)


@pytest.mark.parametrize(
    ("contender", "workload"), workloads_of("loopwise") + workloads_of("NumPy")
)
def test_results_match_an_independent_oracle(contender, workload):
    inputs = workload.inputs(36)
    oracle = ORACLES[workload.kernel]
    with mpmath.workdps(25):
        exact = [oracle(*(mpmath.mpf(float(x)) for x in row)) for row in zip(*inputs, strict=True)]
    actual = compute(contender, workload, inputs)
    workload.check(actual, np.array([float(x) for x in exact], actual.dtype), contender)


@pytest.mark.parametrize("contender", ["loopwise", "JAX"])
@pytest.mark.parametrize("name", ["cel", "kepler"])
def test_gradients_match_torch_autograd(name, contender):
    workload = WORKLOADS[name]
    inputs = workload.inputs(500)
    (ours,) = contenders.load(contender).build_gradients(name).values()
    (theirs,) = with_torch.build_gradients(name).values()
    derivatives.check(workload, ours(*inputs), theirs(*inputs), contender)


@pytest.mark.parametrize("workload", ARRAY_WORKLOADS.values(), ids=list(ARRAY_WORKLOADS))
def test_array_programs_agree_with_a_peer(workload):
    installed = [peer for peer in workload.peers if peer not in contenders.OPTIONAL]
    arrays.checked_calls(workload, workload.inputs(150), installed)


def joint_log_density(log_levels, track, F, H, Q, R):
    """Of all the observations at once, as one Gaussian, with no filter."""
    steps, (process, sensor) = len(track), np.exp(log_levels)
    # Each observation is linear in the first state and in every push up to its own step.
    seen = [H @ np.linalg.matrix_power(F, lag) for lag in range(steps + 1)]
    effects = np.block(
        [[seen[t - s] * (s <= t) for s in range(steps + 1)] for t in range(1, steps + 1)]
    )
    sources = np.kron(np.eye(steps + 1), process * Q)
    sources[: len(F), : len(F)] = np.eye(len(F))
    covariance = effects @ sources @ effects.T + np.kron(np.eye(steps), sensor * R)
    distance = track.ravel() @ np.linalg.solve(covariance, track.ravel())
    return -(distance + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2


def test_the_filter_gives_the_joint_density():
    log_levels, tracks, *model = kalman.random_tracks(np.random.default_rng(1), 5, 12)
    expected = [joint_log_density(*own, *model) for own in zip(log_levels, tracks, strict=True)]
    np.testing.assert_allclose(kalman.log_likelihood(log_levels, tracks, *model), expected, 1e-12)


@pytest.mark.parametrize(
    ("form", "mode"),
    [
        ("`jnp.linalg`", "value"),
        ("an array for each entry", "value"),
        ("products term by term", "forward"),
        ("broadcast and summed, batch last", "reverse"),
    ],
)
def test_the_filter_in_jax_agrees(form, mode):
    linalg.checked_filter(form, mode, kalman.random_tracks(np.random.default_rng(1), 5, 12))


@pytest.mark.parametrize("name", linalg.FACTORISATIONS)
def test_small_factorisations_agree_with_numpy(name):
    linalg.checked_calls(name, linalg.inputs_of(name, 300))


@pytest.mark.parametrize("fill", [scaling.write_only, scaling.reading_the_last])
def test_filled_slots_match_numpy(fill):
    calls = {"value": lw.jit(fill), "gradient": lw.grad(lw.jit(fill))}
    scaling.check_filling(fill, calls, np.linspace(0, 1, 300))


def test_the_long_loops_gradient_matches_its_closed_form():
    y = np.linspace(0.1, 3, 300)
    scaling.check_drift(lw.grad(scaling.drift)(y, 2000), y, 2000)


def test_the_shared_gradient_matches_its_closed_form():
    x, weights = np.linspace(0, 3, 50), np.random.default_rng(0).normal(0, 0.1, (20, 20))
    scaling.check_response(scaling.response_gradient(x, weights), x, weights)


def test_the_dask_job_solves_keplers_equation():
    M, e = out_of_core.lazy_inputs(40_000, 10_000)
    E = out_of_core.kepler(M, e)
    assert abs(E - e * np.sin(E) - M).max().compute() < 1e-12
    out_of_core.check_mean(E.mean().compute(), E.size)
    with pytest.raises(AssertionError):
        out_of_core.check_mean(e.mean().compute(), E.size)


def test_a_lead_is_over_the_fastest_rival():
    times = {"loopwise": 2, "fast_math": 1, "masked": 3, "NumPy": 4, "numba": 9, "JAX": 6}
    assert chart.Lead.of("any", times) == ("any", "JAX", 3, 6)


def test_only_a_missed_target_says_so():
    met = [report.at_least(2, 2), report.at_most(2, 2), report.under(1, 2)]
    missed = [report.at_least(1.999, 2), report.at_most(2.001, 2), report.under(2, 2)]
    assert ["missed" in each for each in met + missed] == [False] * 3 + [True] * 3


def test_the_charts_bars_run_from_one_to_their_leads():
    leads = [chart.Lead("a & b", "numba", 4, 7), chart.Lead("slow", "JAX", 0.5)]
    root = ElementTree.fromstring(chart.svg(leads))
    at = {each.text: float(each.get("x")) for each in root.iterfind("{*}text")}
    ticks = [at[f"{ratio}\N{MULTIPLICATION SIGN}"] for ratio in (1, 4, 0.5, 1)]
    bars = [(float(e.get("x")), float(e.get("width"))) for e in root.findall("{*}rect")[-2:]]
    assert [end for x, width in bars for end in (x, x + width)] == pytest.approx(ticks, abs=0.2)
    assert {"a & b", "numba", "4.00"} <= set(at)
