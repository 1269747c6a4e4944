"""Fixed costs: the import, the first call, and a call with next to no work."""

import tempfile
import time

from benchmarks import contenders, measure, report
from benchmarks.workloads import WORKLOADS

PROCESSES = 3
SMALL_SIZE = 100
ROUNDS = 5
CALLS_IN_A_ROUND = 1000

COLD_TARGET_MS = 300
WARM_TARGET_MS = 50
IMPORT_TARGET_MS = 200

# A bare program, so that this package's imports do none of the work beforehand.
TIMED_IMPORT = """
import time, numpy
start = time.perf_counter()
import loopwise
print((time.perf_counter() - start) * 1e3)
"""


def run(workloads, usable):
    # Workloads that differ only in their inputs start alike.
    first_of_kernel = {}
    for workload in workloads:
        first_of_kernel.setdefault(workload.kernel, workload)
    workloads = first_of_kernel.values()

    report.paragraph("## Start-up")
    report.paragraph(
        f"Milliseconds to decorate a function and first call it, on {SMALL_SIZE} elements: "
        f"the minimum of {PROCESSES} fresh processes."
    )
    report.table([_first_calls(workload, usable) for workload in workloads])
    import_ms = min(float(measure.output_of(TIMED_IMPORT)) for _ in range(PROCESSES))
    report.paragraph(
        "Milliseconds for `import loopwise` after `import numpy`, likewise: "
        f"{report.under(import_ms, IMPORT_TARGET_MS)}."
    )
    report.paragraph(
        f"Microseconds a call on arrays of one element: the minimum of {ROUNDS} rounds "
        f"of {CALLS_IN_A_ROUND:,} calls."
    )
    report.table([_one_element_calls(workload, usable) for workload in workloads])


def first_call_ms(contender, name):
    workload = WORKLOADS[name]
    inputs = workload.inputs(SMALL_SIZE)
    build = contenders.load(contender).build
    start = time.perf_counter()
    build(workload.kernel)(*inputs)
    return (time.perf_counter() - start) * 1e3


def _first_calls(workload, usable):
    def first_call(contender, **environment):
        return measure.in_fresh_process(first_call_ms, contender, workload.name, **environment)

    cold, warm = [], []
    for _ in range(PROCESSES):
        with tempfile.TemporaryDirectory() as cache:
            cold.append(first_call("loopwise", LOOPWISE_CACHE_DIR=cache))
            warm.append(first_call("loopwise", LOOPWISE_CACHE_DIR=cache))
    row = {
        "workload": workload.name,
        "loopwise, empty cache": report.under(min(cold), COLD_TARGET_MS),
        "loopwise, warm cache": report.under(min(warm), WARM_TARGET_MS),
    }
    if "numba" in usable:
        row["numba, no cache"] = report.figure(min(first_call("numba") for _ in range(PROCESSES)))
    return row


def _one_element_calls(workload, usable):
    functions = {"loopwise": contenders.load("loopwise").build(workload.kernel)}
    if "numba" in usable:
        functions["numba.vectorize"] = contenders.load("numba").build_ufunc(workload.kernel)
    inputs = workload.inputs(1)
    expected = contenders.load("NumPy").build(workload.kernel)(*inputs)
    for name, function in functions.items():
        workload.check(function(*inputs), expected, name)
    seconds = measure.fastest_in_turn(functions, inputs, rounds=ROUNDS, calls=CALLS_IN_A_ROUND)
    return {"workload": workload.name} | {k: report.figure(s * 1e6) for k, s in seconds.items()}
