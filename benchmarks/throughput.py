"""Time for each element of a large array, once everything is compiled."""

import statistics

from benchmarks import contenders, measure, report
from benchmarks.workloads import WORKLOADS

SIZE = 1_000_000
ROUNDS = 7

# How many times as fast as each peer loopwise should be, on the workloads that have targets.
SPEEDUP_TARGETS = {"numba": 1.2, "Dr.Jit": 0.8}
MEAN_SPEEDUP_OVER_NUMBA_TARGET = 2.5
SECOND_THREAD_TARGET = 1.7


def run(workloads, usable):
    report.paragraph("## Throughput")
    report.paragraph(
        f"Nanoseconds an element for {SIZE:,} elements, output allocation included: "
        f"the minimum of {ROUNDS} rounds."
    )
    times = {workload: _nanoseconds(workload, usable) for workload in workloads}
    report.table(
        [
            {"workload": workload.name} | {name: report.figure(ns) for name, ns in row.items()}
            for workload, row in times.items()
        ]
    )
    report.paragraph("How many times as fast loopwise is, with the targets.")
    report.table([_speedups(workload, row, usable) for workload, row in times.items()])

    targeted = [workload for workload in WORKLOADS.values() if workload.has_speed_targets]
    if "numba" in usable and all(workload in times for workload in targeted):
        mean = statistics.geometric_mean(times[w]["numba"] / times[w]["loopwise"] for w in targeted)
        report.paragraph(
            f"Geometric mean against numba over {', '.join(w.name for w in targeted)}: "
            f"{report.at_least(mean, MEAN_SPEEDUP_OVER_NUMBA_TARGET)}."
        )


def _nanoseconds(workload, usable):
    functions = {name: contenders.load(name).build(workload.kernel) for name in usable}
    functions["loopwise, 1 thread"] = functions["loopwise"].with_options(threads=1)
    functions["loopwise, 2 threads"] = functions["loopwise"].with_options(threads=2)
    inputs = workload.inputs(SIZE)
    # The check also compiles everything before the clock starts.
    expected = functions["NumPy"](*inputs)
    for name, function in functions.items():
        workload.check(function(*inputs), expected, name)
    seconds = measure.fastest_in_turn(functions, inputs, rounds=ROUNDS)
    return {name: each / SIZE * 1e9 for name, each in seconds.items()}


def _speedups(workload, times, usable):
    def cell(ratio, target):
        if target and workload.has_speed_targets:
            return report.at_least(ratio, target)
        return report.figure(ratio)

    row = {"workload": workload.name}
    for peer in usable:
        if peer != "loopwise":
            row[f"against {peer}"] = cell(
                times[peer] / times["loopwise"], SPEEDUP_TARGETS.get(peer)
            )
    gain = times["loopwise, 1 thread"] / times["loopwise, 2 threads"]
    row["from a second thread"] = cell(gain, SECOND_THREAD_TARGET)
    return row
