"""Markdown on standard output."""

import contextlib
import platform
from importlib import metadata
from pathlib import Path

from benchmarks import measure

PACKAGES = ("loopwise", "numpy", "scipy", "llvmlite", "numba", "drjit", "torch", "jax")


def machine():
    versions = [f"Python {platform.python_version()}"]
    for package in PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions.append(f"{package} {metadata.version(package)}")
    return f"{_processor()}, {measure.cores()} cores, {platform.system()}. {', '.join(versions)}."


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
    headings = dict.fromkeys(heading for row in rows for heading in row)
    columns = [[heading, *(row.get(heading, "") for row in rows)] for heading in headings]
    for column in columns:
        width = max(map(len, column))
        column[:] = [cell.ljust(width) for cell in column]
        column.insert(1, "-" * width)
    paragraph("\n".join(f"| {' | '.join(line)} |" for line in zip(*columns, strict=True)))


def figure(value):
    return (
        f"{value:.0f}" if abs(value) >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"
    )


def figures(values, names):
    return {name: figure(values[name]) if name in values else "" for name in names}


def at_least(value, target):
    if target is None:
        return figure(value)
    return _beside(value, f"≥ {target:.3g}", value >= target)


def at_most(value, target):
    return _beside(value, f"≤ {target:.3g}", value <= target)


def under(value, target):
    return _beside(value, f"< {target:.3g}", value < target)


def _beside(value, target, is_met):
    return f"{figure(value)} ({target}{'' if is_met else ', **missed**'})"
