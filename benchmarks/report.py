"""Markdown on standard output."""

import contextlib
import os
import platform
from importlib import metadata
from pathlib import Path

PACKAGES = ("loopwise", "numpy", "llvmlite", "numba", "drjit", "torch", "jax")


def machine():
    versions = [f"Python {platform.python_version()}"]
    for package in PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions.append(f"{package} {metadata.version(package)}")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    paragraph("# Benchmarks")
    paragraph(f"{_processor()}, {cores} cores, {platform.system()}. {', '.join(versions)}.")


def _processor():
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        lines = []
    fields = {key.strip(): value.strip() for key, _, value in (e.partition(":") for e in lines)}
    name = fields.get("model name") or platform.processor() or platform.machine()
    # The width of the vectors moves the ratios more than anything else does.
    widest = [flag for flag in ("avx512f", "avx2") if flag in fields.get("flags", "").split()]
    return f"{name} ({widest[0]})" if widest else name


def paragraph(text):
    print(text, end="\n\n", flush=True)


def table(rows):
    """Print dicts from heading to text, aligned so that they read well in a terminal too."""
    columns = [[heading, *(row[heading] for row in rows)] for heading in rows[0]]
    for column in columns:
        width = max(map(len, column))
        column[:] = [cell.ljust(width) for cell in column]
        column.insert(1, "-" * width)
    paragraph("\n".join(f"| {' | '.join(line)} |" for line in zip(*columns, strict=True)))


def figure(value):
    return (
        f"{value:.0f}" if abs(value) >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"
    )


def at_least(value, target):
    return f"{figure(value)} (>= {target:.3g}: {_verdict(value >= target)})"


def at_most(value, target):
    return f"{figure(value)} (<= {target}: {_verdict(value <= target)})"


def under(value, target):
    return f"{figure(value)} (< {target}: {_verdict(value < target)})"


def _verdict(is_met):
    return "met" if is_met else "missed"
