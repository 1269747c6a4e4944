"""Time for whole array programs, once everything is compiled."""

import numpy as np

import loopwise as lw
from benchmarks import measure, report
from benchmarks.array_workloads import ARRAY_WORKLOADS
from benchmarks.chart import Lead
from benchmarks.contenders.arrays import prepare
from benchmarks.startup import PROCESSES, SMALL_SIZE
from examples import scan

GRADIENT_TARGET = 5
COMPILE_TARGET_SECONDS = 3


def run(workloads, usable):
    report.paragraph("## Array programs")
    report.paragraph("Nanoseconds for each unit.")
    times = {workload.name: _nanoseconds(workload, usable) for workload in workloads}
    report.table([_row(workload, times[workload.name], usable) for workload in workloads])
    if "scan-long" in times:
        cost = report.at_most(_gradient_over_value(ARRAY_WORKLOADS["scan-long"]), GRADIENT_TARGET)
        report.paragraph(f"The time of scan-long's gradient over that of its value: {cost}.")
    if "plasticity-tangent" in times:
        seconds = min(measure.with_empty_cache(first_call_seconds) for _ in range(PROCESSES))
        report.paragraph(
            "Seconds for the first call of plasticity-tangent with an empty cache, the minimum of "
            f"{PROCESSES} fresh processes: {report.under(seconds, COMPILE_TARGET_SECONDS)}."
        )
    return [Lead.of(each.name, times[each.name], each.peers) for each in workloads]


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
    return measure.nanoseconds_each(calls, (), workload.size)


def _row(workload, times, usable):
    cells = []
    for group, target in workload.targets.items():
        if any(peer in times for peer in group):
            lead = Lead.of(workload.name, times, group)
            cells.append(f"{report.at_least(lead.ratio, target)} over {lead.peer}")
    row = {"Workload": workload.name, "Unit": workload.unit, **report.figures(times, usable)}
    return row | {"Lead": "; ".join(cells)}


def _gradient_over_value(workload):
    (x,) = workload.inputs()
    calls = {"value": scan.energy, "gradient": lw.value_and_grad(scan.energy)}
    expected = scan.energy_gradient_by_hand(scan.states_of(x)[0])
    workload.check(calls["gradient"](x)[1], [expected], "the gradient")
    np.testing.assert_allclose(calls["gradient"](x)[0], calls["value"](x), rtol=1e-11)
    seconds = measure.fastest_in_turn(calls, (x,))
    return seconds["gradient"] / seconds["value"]


def first_call_seconds():
    workload = ARRAY_WORKLOADS["plasticity-tangent"]
    call = prepare("loopwise", workload, workload.inputs(SMALL_SIZE))
    return measure.seconds_of(call)
