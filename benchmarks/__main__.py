"""Measure loopwise against its peers and its targets, and print the results as Markdown."""

import argparse

from benchmarks import (
    arrays,
    contenders,
    derivatives,
    hosts,
    memory,
    report,
    scaling,
    startup,
    throughput,
)
from benchmarks.array_workloads import ARRAY_WORKLOADS
from benchmarks.workloads import WORKLOADS

JOBS = ("throughput", "derivatives", "hosts", "startup", "memory", "arrays", "scaling")


def main():
    known = [*JOBS, *WORKLOADS, *ARRAY_WORKLOADS]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "names", nargs="*", help=f"jobs and workloads, all by default: {', '.join(known)}"
    )
    names = parser.parse_args().names
    if unknown := [name for name in names if name not in known]:
        parser.error(f"unknown name {unknown[0]!r}; choose from {', '.join(known)}")
    jobs = [name for name in JOBS if name in names] or JOBS
    chosen = [name for name in names if name not in JOBS]
    workloads, programs = (
        [workload for name, workload in group.items() if name in chosen or not chosen]
        for group in (WORKLOADS, ARRAY_WORKLOADS)
    )

    report.machine()
    usable = []
    for contender in contenders.MODULES:
        try:
            contenders.load(contender)
        except ImportError as error:
            if contender not in contenders.OPTIONAL:
                raise
            report.paragraph(f"**{contender} is unusable here, and left out:** {error}")
        else:
            usable.append(contender)

    if "throughput" in jobs and workloads:
        throughput.run(workloads, usable)
    if "derivatives" in jobs:
        derivatives.run(workloads, usable)
    if "hosts" in jobs:
        hosts.run(workloads)
    if "startup" in jobs and workloads:
        startup.run(workloads, usable)
    if "arrays" in jobs and programs:
        arrays.run(programs, usable)
    # These have workloads of their own.
    if "memory" in (names or JOBS):
        memory.run()
    if "scaling" in (names or JOBS):
        scaling.run()


if __name__ == "__main__":
    main()
