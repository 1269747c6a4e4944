"""Time for each element of a large array, once everything is compiled."""

import functools
import statistics
from typing import NamedTuple

from benchmarks import contenders, measure, report
from benchmarks.chart import Lead
from benchmarks.workloads import WORKLOADS
from loopwise._backends.native import strategies, target

SIZE = 1_000_000

# For the headline workloads.
MEAN_LEAD_TARGET, MEAN_FAST_LEAD_TARGET = 1.8, 2.5
OVER_NUMBA_TARGET, MEAN_OVER_NUMBA_TARGET = 1.2, 2.5
AVX2_OVER_NUMBA_TARGET = 1.5
SECOND_THREAD_TARGET = 1.7

HOST = target.host()
AVX2 = target.Target(HOST.triple, "x86-64-v3", "+avx,+avx2,+fma")
RUNS_AVX2 = {"+avx2", "+fma", "+bmi2"} <= set(HOST.features.split(","))
IS_AVX2 = RUNS_AVX2 and HOST.vector_bits == AVX2.vector_bits


class Measured(NamedTuple):
    times: dict[str, float]  # nanoseconds an element, by contender or by variant of loopwise
    explanation: str  # of the default function, after all its calls


def run(workloads, usable):
    report.paragraph("## Throughput")
    report.paragraph(f"Nanoseconds an element for {SIZE:,} elements.")
    times = {workload: measured(workload, usable).times for workload in workloads}
    leads = {workload: Lead.of(workload.name, each) for workload, each in times.items()}
    headline = [workload for workload in workloads if workload.is_headline]
    has_means = len(headline) == sum(workload.is_headline for workload in WORKLOADS.values())

    rows = [
        {
            "Workload": workload.name,
            **report.figures(times[workload], usable),
            "Lead": report.at_least(lead.ratio, workload.lead),
            "Lead with `fast_math`": report.figure(lead.fast_ratio),
        }
        for workload, lead in leads.items()
    ]
    if has_means:
        strict = statistics.geometric_mean(leads[each].ratio for each in headline)
        fast = statistics.geometric_mean(leads[each].fast_ratio for each in headline)
        means = {
            "Workload": "geometric mean of the four above",
            "Lead": report.at_least(strict, MEAN_LEAD_TARGET),
            "Lead with `fast_math`": report.at_least(fast, MEAN_FAST_LEAD_TARGET),
        }
        rows.insert(len(headline), means)
    report.table(rows)
    if headline:
        _report_headline({workload: times[workload] for workload in headline}, has_means)
    return [*leads.values()]


def _report_headline(times, has_means):
    if IS_AVX2:
        report.paragraph("This CPU's widest vectors are AVX2's, so that column is the same run.")
    elif not RUNS_AVX2:
        report.paragraph("This CPU cannot run code that is compiled for AVX2.")
    rows = [{"Workload": workload.name} | _headline_cells(each) for workload, each in times.items()]
    if has_means and all("numba" in each for each in times.values()):
        mean = statistics.geometric_mean(
            each["numba"] / each["loopwise"] for each in times.values()
        )
        cell = report.at_least(mean, MEAN_OVER_NUMBA_TARGET)
        rows.append({"Workload": "geometric mean", "Lead over numba": cell})
    report.table(rows)


def _headline_cells(times):
    ratios = {
        "Lead over numba": ("numba", "loopwise", OVER_NUMBA_TARGET),
        "The same, compiled for AVX2": ("numba", "AVX2", AVX2_OVER_NUMBA_TARGET),
        "Gain from a second thread": ("1 thread", "2 threads", SECOND_THREAD_TARGET),
    }
    return {
        heading: report.at_least(times[slower] / times[faster], least)
        for heading, (slower, faster, least) in ratios.items()
        if slower in times and faster in times
    }


@functools.cache
def measured(workload, usable):
    inputs, functions = workload.inputs(SIZE), _variants(workload)
    peers = [peer for peer in workload.peers if peer in usable]
    functions |= {peer: contenders.load(peer).build(workload.kernel) for peer in peers}
    # The check also compiles everything before the clock starts.
    results = {name: function(*inputs) for name, function in functions.items()}
    expected = results[peers[0]]
    for name, result in results.items():
        workload.check(result, expected, name, may_fuse=name in ("JAX", "fast_math"))
    times = measure.nanoseconds_each(functions, inputs, SIZE)
    # Warming up may have changed the code.
    workload.check(functions["loopwise"](*inputs), expected, "loopwise")
    workload.check(functions["fast_math"](*inputs), expected, "fast_math", may_fuse=True)
    if IS_AVX2:
        times["AVX2"] = times["loopwise"]
    times.setdefault("2 threads", times["loopwise"])
    return Measured(times, repr(functions["loopwise"].explain(*inputs)))


def _variants(workload):
    function = contenders.load("loopwise").build(workload.kernel)
    variants = {
        "loopwise": function,
        "masked": measure.within(lambda: strategies.forced("masked"), function),
        "fast_math": function.with_options(fast_math=True),
    }
    if workload.is_headline:
        variants["1 thread"] = function.with_options(threads=1)
        if measure.cores() != 2:
            variants["2 threads"] = function.with_options(threads=2)
        if RUNS_AVX2 and not IS_AVX2:
            variants["AVX2"] = measure.within(lambda: target.compiling_for(AVX2), function)
    return variants
