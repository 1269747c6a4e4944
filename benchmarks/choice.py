"""What loopwise chose for each kernel, and how that compares with plain masking."""

import re

from benchmarks import report, throughput

OVER_MASKING_TARGET = 1.1


def run(workloads, usable):
    report.paragraph("## The choice of strategy")
    report.table([_row(each, throughput.measured(each, usable)) for each in workloads])


def _row(workload, measured):
    times = measured.times
    facts = dict(re.findall(r"^ +(\w+): ([^:\n]+)", measured.explanation, re.MULTILINE))
    cost = times["loopwise"] / times["masked"]
    return {
        "Workload": workload.name,
        "Strategy": facts.get("strategy", "masked"),
        "Plain masking, ns": report.figure(times["masked"]),
        "Time over plain masking's": report.at_most(cost, OVER_MASKING_TARGET),
    }
