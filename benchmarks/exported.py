"""The C++ that `loopwise.cpp` writes, through its torch binding, beside numba's `prange`."""

import tempfile
import time

from benchmarks import contenders, measure, report
from benchmarks.throughput import SIZE
from loopwise import Environment, cpp

LEAD_TARGET = 0.9
KERNELS = "cel", "kepler"


def run(workloads):
    if not (workloads := [workload for workload in workloads if workload.name in KERNELS]):
        return
    report.paragraph("## Exported C++")
    report.paragraph(
        f"Nanoseconds an element for {SIZE:,} elements, and seconds to build with an empty cache."
    )
    report.table([_row(workload) for workload in workloads])


def _row(workload):
    import torch  # only now, so that other jobs run without it

    function, inputs = contenders.load("loopwise").build(workload.kernel), workload.inputs(SIZE)
    tensors = [torch.from_numpy(each) for each in inputs]
    with tempfile.TemporaryDirectory() as folder, Environment(cache_dir=f"{folder}/cache"):
        cpp.export(function, *tensors, directory=folder, bindings="torch")
        start = time.perf_counter()
        module = cpp.load(folder)
        seconds = time.perf_counter() - start
    peer = contenders.load("numba").build(workload.kernel)
    calls = {"torch binding": lambda: module.entry(*tensors), "numba": lambda: peer(*inputs)}
    workload.check(calls["torch binding"]().numpy(), calls["numba"](), "the torch binding")
    times = measure.nanoseconds_each(calls, (), SIZE)
    return {
        "Workload": workload.name,
        **report.figures(times, calls),
        "Lead": report.at_least(times["numba"] / times["torch binding"], LEAD_TARGET),
        "Build, seconds": report.figure(seconds),
    }
