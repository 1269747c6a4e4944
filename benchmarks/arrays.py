"""Time for whole array programs, once everything is compiled."""

import numpy as np

import loopwise as lw
from benchmarks import measure, report
from benchmarks.array_workloads import ARRAY_WORKLOADS
from benchmarks.contenders.arrays import prepare
from benchmarks.startup import PROCESSES, SMALL_SIZE
from benchmarks.throughput import ROUNDS
from examples import scan

GRADIENT_TARGET = 5
COMPILE_TARGET_SECONDS = 3


def run(workloads, usable):
    report.paragraph("## Array programs")
    report.paragraph(
        f"Nanoseconds for each unit, output allocation included: the minimum of {ROUNDS} rounds."
    )
    usable = [*usable, "JAX"]
    times = {workload.name: _nanoseconds(workload, usable) for workload in workloads}
    report.table(
        [
            {"workload": each.name, "unit": each.unit}
            | {
                name: report.figure(times[each.name][name]) if name in times[each.name] else ""
                for name in usable
            }
            for each in workloads
        ]
    )
    if rows := [row for each in workloads for row in _speedups(each, times[each.name])]:
        report.table(rows)
    if "scan-long" in times:
        cost = report.at_most(_gradient_over_value(ARRAY_WORKLOADS["scan-long"]), GRADIENT_TARGET)
        report.paragraph(f"The time of scan-long's gradient over that of its value: {cost}.")
    if "plasticity-tangent" in times:
        seconds = min(measure.with_empty_cache(first_call_seconds) for _ in range(PROCESSES))
        report.paragraph(
            "Seconds for the first call of plasticity-tangent with an empty cache, the minimum of "
            f"{PROCESSES} fresh processes: {report.under(seconds, COMPILE_TARGET_SECONDS)}."
        )


def checked_calls(workload, inputs, peers):
    """Each contender's call. The check also compiles everything before the clock starts."""
    calls = {name: prepare(name, workload, inputs) for name in ("loopwise", *peers)}
    ours = calls["loopwise"]()
    for name in peers:
        workload.check(calls[name](), ours, name)
    return calls


def _nanoseconds(workload, usable):
    peers = [peer for peer in workload.peers if peer in usable]
    calls = checked_calls(workload, workload.inputs(), peers)
    seconds = measure.fastest_in_turn(calls, (), rounds=ROUNDS)
    return {name: each / workload.size * 1e9 for name, each in seconds.items()}


def _speedups(workload, times):
    for group, target in workload.targets.items():
        if present := [peer for peer in group if peer in times]:
            best = min(present, key=times.get)
            yield {
                "workload": workload.name,
                "against": f"{best}, the best of {len(present)}" if len(present) > 1 else best,
                "times as fast": report.at_least(times[best] / times["loopwise"], target),
            }


def _gradient_over_value(workload):
    (x,) = workload.inputs()
    calls = {"value": scan.energy, "gradient": lw.value_and_grad(scan.energy)}
    expected = scan.energy_gradient_by_hand(scan.states_of(x)[0])
    workload.check(calls["gradient"](x)[1], [expected], "the gradient")
    np.testing.assert_allclose(calls["gradient"](x)[0], calls["value"](x), rtol=1e-11)
    seconds = measure.fastest_in_turn(calls, (x,), rounds=ROUNDS)
    return seconds["gradient"] / seconds["value"]


def first_call_seconds():
    workload = ARRAY_WORKLOADS["plasticity-tangent"]
    call = prepare("loopwise", workload, workload.inputs(SMALL_SIZE))
    return measure.seconds_of(call)
