"""Time for the value and all the partial derivatives of each element, through the steps taken."""

import numpy as np

from benchmarks import contenders, measure, report
from benchmarks.chart import Lead
from benchmarks.throughput import SIZE

LEAD_TARGET = 2
OVER_TORCH_TARGET = 15
COST_OF_VALUE_TARGET = 3
# A derivative can cancel where its value does not, and forward and reverse mode round differently.
TOLERANCE = 1e-8


def run(workloads, usable):
    if not (workloads := [workload for workload in workloads if workload.is_differentiated]):
        return []
    report.paragraph("## Derivatives")
    report.paragraph(
        f"Nanoseconds an element for the value and every partial derivative of {SIZE:,} elements."
    )
    times = {workload.name: _nanoseconds(workload, usable) for workload in workloads}
    report.table([_row(name, each) for name, each in times.items()])
    return [Lead.of(f"{name} with its gradient", each) for name, each in times.items()]


def check(workload, actual, expected, source):
    for got, wanted in zip(actual, expected, strict=True):
        message = f"{source} disagrees on a derivative of {workload.name}"
        np.testing.assert_allclose(got, wanted, TOLERANCE, TOLERANCE, err_msg=message)


def _nanoseconds(workload, usable):
    from benchmarks.contenders import with_torch  # only now, so that other jobs run without it

    modules = [contenders.load(name) for name in usable if name in ("loopwise", "Dr.Jit", "JAX")]
    functions = {}
    for module in (*modules, with_torch):
        functions |= module.build_gradients(workload.kernel)
    inputs = workload.inputs(SIZE)
    expected = functions["torch"](*inputs)
    for name, function in functions.items():
        check(workload, function(*inputs), expected, name)
    functions["value"] = contenders.load("loopwise").build(workload.kernel)
    times = measure.nanoseconds_each(functions, inputs, SIZE)
    if modes := [time for name, time in times.items() if name.startswith("Dr.Jit")]:
        times["Dr.Jit"] = min(modes)
    return times


def _row(name, times):
    ours = times["loopwise"]
    return {
        "Workload": name,
        **report.figures(times, ["loopwise", "Dr.Jit", "JAX", "torch"]),
        "Lead": report.at_least(Lead.of(name, times).ratio, LEAD_TARGET),
        "Lead over torch": report.at_least(times["torch"] / ours, OVER_TORCH_TARGET),
        "Time over the value's": report.at_most(ours / times["value"], COST_OF_VALUE_TARGET),
    }
