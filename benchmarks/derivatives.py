"""Time for the value and all the partial derivatives of each element, through the steps taken."""

import numpy as np

from benchmarks import contenders, measure, report
from benchmarks.throughput import ROUNDS, SIZE

OVER_DRJIT_TARGET = 1.5
OVER_TORCH_TARGET = 15
COST_OF_VALUE_TARGET = 3
# A derivative can cancel where its value does not, and forward and reverse mode round differently.
TOLERANCE = 1e-8


def run(workloads, usable):
    if not (workloads := [workload for workload in workloads if workload.is_differentiated]):
        return
    report.paragraph("## Derivatives")
    report.paragraph(
        f"Nanoseconds an element for the value and every partial derivative of {SIZE:,} elements: "
        f"the minimum of {ROUNDS} rounds."
    )
    times = {workload.name: _nanoseconds(workload, usable) for workload in workloads}
    report.table(
        [
            {"workload": name} | {contender: report.figure(ns) for contender, ns in row.items()}
            for name, row in times.items()
        ]
    )
    report.table([{"workload": name} | _ratios(row) for name, row in times.items()])


def check(workload, actual, expected, source):
    for got, wanted in zip(actual, expected, strict=True):
        message = f"{source} disagrees on a derivative of {workload.name}"
        np.testing.assert_allclose(got, wanted, TOLERANCE, TOLERANCE, err_msg=message)


def _nanoseconds(workload, usable):
    from benchmarks.contenders import with_torch  # only now, so that other jobs run without it

    modules = [contenders.load(name) for name in usable if name in ("loopwise", "Dr.Jit")]
    functions = {}
    for module in (*modules, with_torch):
        functions |= module.build_gradients(workload.kernel)
    inputs = workload.inputs(SIZE)
    expected = functions["torch"](*inputs)
    for name, function in functions.items():
        check(workload, function(*inputs), expected, name)
    functions["loopwise, value alone"] = contenders.load("loopwise").build(workload.kernel)
    seconds = measure.fastest_in_turn(functions, inputs, rounds=ROUNDS)
    return {name: each / SIZE * 1e9 for name, each in seconds.items()}


def _ratios(times):
    ours, row = times["loopwise"], {}
    if drjit := [time for name, time in times.items() if name.startswith("Dr.Jit")]:
        row["against Dr.Jit's better mode"] = report.at_least(min(drjit) / ours, OVER_DRJIT_TARGET)
    row["against torch"] = report.at_least(times["torch"] / ours, OVER_TORCH_TARGET)
    cost = ours / times["loopwise, value alone"]
    return row | {"times the value's cost": report.at_most(cost, COST_OF_VALUE_TARGET)}
