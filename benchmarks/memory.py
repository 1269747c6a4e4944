"""Peak resident memory that a call needs beyond its inputs and its output."""

from pathlib import Path

import numpy as np

import loopwise as lw
from benchmarks import contenders, measure, report
from benchmarks.workloads import WORKLOADS

WORKLOAD = WORKLOADS["kepler"]
LAYOUTS = ("contiguous", "strided", "broadcast")
ROW_LENGTH = 1000
WARM_UP_SIZE, SMALL_SIZE, LARGE_SIZE = 100_000, 1_000_000, 30_000_000
TRIPS = 10, 10_000
# Room for rounding to huge pages. One byte for each element would add 28 MiB.
GROWTH_TARGET_MIB = 4
# `resource.getrusage` would be portable, but a child's peak there starts at its parent's.
STATUS = Path("/proc/self/status")


def run():
    report.paragraph("## Memory")
    if not STATUS.exists():
        report.paragraph(f"Not measured: it needs Linux's {STATUS}.")
        return
    report.paragraph(
        f"MiB of peak resident memory beyond the inputs and the output, for a call of "
        f"{WORKLOAD.name} once it is compiled, each in a fresh process. It should not grow with "
        "the number of elements. Below zero, the output reused memory that was already resident."
    )
    report.table([_row(layout) for layout in LAYOUTS])
    few, many = (measure.in_fresh_process(gradient_mib, trips) for trips in TRIPS)
    report.paragraph(
        f"The same for the value and gradient of {SMALL_SIZE:,} elements of a loop: "
        f"{report.figure(few)} at {TRIPS[0]:,} trips and {report.figure(many)} at {TRIPS[1]:,}, so "
        f"a growth of {report.under(max(many, 0) - max(few, 0), GROWTH_TARGET_MIB)}."
    )


def _row(layout):
    small = measure.in_fresh_process(extra_mib, "loopwise", layout, SMALL_SIZE)
    large = measure.in_fresh_process(extra_mib, "loopwise", layout, LARGE_SIZE)
    masked = measure.in_fresh_process(extra_mib, "NumPy", layout, SMALL_SIZE)
    return {
        "inputs": layout,
        f"NumPy, {SMALL_SIZE:,}": report.figure(masked),
        f"loopwise, {SMALL_SIZE:,}": report.figure(small),
        f"loopwise, {LARGE_SIZE:,}": report.figure(large),
        "growth": report.under(max(large, 0) - max(small, 0), GROWTH_TARGET_MIB),
    }


def extra_mib(contender, layout, size):
    function = contenders.load(contender).build(WORKLOAD.kernel)
    if contender == "loopwise":
        function(*_inputs(layout, WARM_UP_SIZE))  # compiles, and starts the threads
    inputs = _inputs(layout, size)
    before = status_bytes("VmRSS")
    if contender == "NumPy":
        # Masking needs flat arrays of one length, so any copies count against it.
        out = function(*(each.reshape(-1) for each in np.broadcast_arrays(*inputs)))
    else:
        out = function(*inputs)
    return (status_bytes("VmHWM") - before - out.nbytes) / 2**20


def _relax(x, trips):
    for _ in range(trips):
        x -= 1e-4 * x * x
    return x


def gradient_mib(trips):
    function = lw.value_and_grad(lw.elementwise(_relax))
    x = np.ones(SMALL_SIZE)
    function(x[:WARM_UP_SIZE], TRIPS[-1])  # enough work to have every variant compiled
    before = status_bytes("VmRSS")
    results = function(x, trips)
    return (status_bytes("VmHWM") - before - sum(each.nbytes for each in results)) / 2**20


def _inputs(layout, size):
    """Tiled from a small sample, since large temporaries would raise the peak before the call."""
    M, e = WORKLOAD.inputs(ROW_LENGTH)
    rows = size // ROW_LENGTH
    if layout == "contiguous":
        return np.tile(M, rows), np.tile(e, rows)
    if layout == "strided":
        return np.tile(M, 2 * rows)[::2], np.tile(e, rows)[::-1]
    return np.resize(M, (rows, 1)), e


def status_bytes(field):
    fields = dict(line.split(":", 1) for line in STATUS.read_text().splitlines())
    return int(fields[field].removesuffix("kB")) * 1024
