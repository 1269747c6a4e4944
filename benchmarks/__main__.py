"""Measure loopwise against its peers and its targets, and print the results as Markdown."""

import argparse
from pathlib import Path

from benchmarks import (
    arrays,
    chart,
    choice,
    contenders,
    derivatives,
    exported,
    hosts,
    linalg,
    magnets,
    measure,
    memory,
    network,
    out_of_core,
    report,
    scaling,
    solvers,
    special,
    startup,
    throughput,
)
from benchmarks.array_workloads import ARRAY_WORKLOADS
from benchmarks.workloads import WORKLOADS

JOBS = (
    "throughput",
    "choice",
    "derivatives",
    "arrays",
    "linalg",
    "special",
    "solvers",
    "network",
    "magnets",
    "startup",
    "hosts",
    "cpp",
    "memory",
    "scaling",
    "dask",
)


def main():
    known = [*JOBS, *WORKLOADS, *ARRAY_WORKLOADS]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "names", nargs="*", help=f"jobs and workloads, all by default: {', '.join(known)}"
    )
    parser.add_argument(
        "--chart", type=Path, metavar="PATH", help="draw the leads that were measured, as SVG"
    )
    arguments = parser.parse_args()
    names = arguments.names
    if unknown := [name for name in names if name not in known]:
        parser.error(f"unknown name {unknown[0]!r}; choose from {', '.join(known)}")
    jobs = [name for name in JOBS if name in names] or JOBS
    chosen = [name for name in names if name not in JOBS]
    workloads, programs = (
        [workload for name, workload in group.items() if name in chosen or not chosen]
        for group in (WORKLOADS, ARRAY_WORKLOADS)
    )

    report.paragraph("# Benchmarks")
    report.paragraph(report.machine())
    report.paragraph(measure.METHOD)
    report.paragraph(
        "A lead is how many times as fast loopwise is as the fastest of "
        f"{', '.join(contenders.RIVALS)}, unless a peer is named. Targets are in brackets."
    )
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
    usable, leads = tuple(usable), []
    workloads = [each for each in workloads if set(each.peers) & set(usable)]

    if "throughput" in jobs and workloads:
        leads += throughput.run(workloads, usable)
    if "choice" in jobs and workloads:
        choice.run(workloads, usable)
    if "derivatives" in jobs:
        leads += derivatives.run(workloads, usable)
    if "arrays" in jobs and programs:
        leads += arrays.run(programs, usable)
    if "linalg" in (names or JOBS):  # which has workloads of its own
        leads += linalg.run()
    if arguments.chart:
        if not leads:
            parser.error("nothing to chart; name one of throughput, derivatives, arrays and linalg")
        arguments.chart.write_text(chart.svg(leads), "utf-8")
    if "startup" in jobs:
        startup.run(workloads, usable)
    if "hosts" in jobs:
        hosts.run(workloads)
    if "cpp" in jobs:
        exported.run(workloads)
    # These have workloads of their own too.
    if "special" in (names or JOBS):
        special.run()
    if "solvers" in (names or JOBS):
        solvers.run()
    if "network" in (names or JOBS):
        network.run()
    if "magnets" in (names or JOBS):
        magnets.run()
    if "memory" in (names or JOBS):
        memory.run()
    if "scaling" in (names or JOBS):
        scaling.run()
    if "dask" in (names or JOBS):
        out_of_core.run()


if __name__ == "__main__":
    main()
