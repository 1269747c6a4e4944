"""Measure loopwise against its peers and its targets, and print the results as Markdown."""

import argparse

from benchmarks import contenders, derivatives, hosts, memory, report, startup, throughput
from benchmarks.workloads import WORKLOADS

JOBS = ("throughput", "derivatives", "hosts", "startup", "memory")


def main():
    known = [*JOBS, *WORKLOADS]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "names", nargs="*", help=f"jobs and workloads, all by default: {', '.join(known)}"
    )
    names = parser.parse_args().names
    if unknown := [name for name in names if name not in known]:
        parser.error(f"unknown name {unknown[0]!r}; choose from {', '.join(known)}")
    jobs = [name for name in JOBS if name in names] or JOBS
    workloads = [WORKLOADS[name] for name in WORKLOADS if name in names] or [*WORKLOADS.values()]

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

    if "throughput" in jobs:
        throughput.run(workloads, usable)
    if "derivatives" in jobs:
        derivatives.run(workloads, usable)
    if "hosts" in jobs:
        hosts.run(workloads)
    if "startup" in jobs:
        startup.run(workloads, usable)
    if "memory" in jobs:
        memory.run()


if __name__ == "__main__":
    main()
