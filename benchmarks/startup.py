"""Fixed costs: the import, the first call, and a call with next to no work."""

import tempfile
import time

from benchmarks import contenders, measure, report
from benchmarks.workloads import WORKLOADS

PROCESSES = 3
SMALL_SIZE = 100
CALLS_IN_A_ROUND = {1: 2000, 1000: 50}  # by the number of elements

COLD_TARGET_MS = 150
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
    # The rest would show nothing new, and each costs nine fresh processes.
    workloads = [each for each in workloads if each.is_headline or each.name == "relu3"]
    if not workloads:
        return
    report.paragraph("## Start-up")
    report.paragraph(
        f"Milliseconds to decorate a function and first call it, on {SMALL_SIZE} elements: "
        f"the minimum of {PROCESSES} fresh processes. numba compiles a `vectorize`."
    )
    report.table([_first_calls(workload, usable) for workload in workloads])
    import_ms = min(float(measure.output_of(TIMED_IMPORT)) for _ in range(PROCESSES))
    report.paragraph(
        "Milliseconds for `import loopwise` after `import numpy`, likewise: "
        f"{report.under(import_ms, IMPORT_TARGET_MS)}."
    )
    report.paragraph("Microseconds for each later call on small arrays, beside `numba.vectorize`.")
    report.table([_small_calls(workload, usable) for workload in workloads])


def _builder(contender):
    module = contenders.load(contender)
    return module.build_ufunc if contender == "numba" else module.build


def first_call_ms(contender, name):
    workload = WORKLOADS[name]
    inputs = workload.inputs(SMALL_SIZE)
    build = _builder(contender)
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
        "Workload": workload.name,
        "First call": report.under(min(cold), COLD_TARGET_MS),
        "From the disk cache": report.under(min(warm), WARM_TARGET_MS),
    }
    if "numba" in usable:
        theirs = min(first_call("numba") for _ in range(PROCESSES))
        row |= {"numba": report.figure(theirs), "Lead": report.at_least(theirs / min(cold), 1)}
    return row


def _small_calls(workload, usable):
    names = [name for name in ("loopwise", "numba") if name in usable]
    functions = {name: _builder(name)(workload.kernel) for name in names}
    row = {"Workload": workload.name}
    for size, calls in CALLS_IN_A_ROUND.items():
        inputs = workload.inputs(size)
        results = [function(*inputs) for function in functions.values()]
        workload.check(results[0], results[-1], "loopwise")
        seconds = measure.fastest_in_turn(functions, inputs, calls=calls)
        row |= {f"{name}, {size:,}": report.figure(each * 1e6) for name, each in seconds.items()}
        if "numba" in seconds:
            row[f"Lead, {size:,}"] = report.at_least(seconds["numba"] / seconds["loopwise"], 1)
    return row
