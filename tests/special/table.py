"""Writes the manual's table of errors. `make accuracy` runs it, with many points."""

import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from . import accuracy

PAGE = Path(__file__).parents[2] / "docs" / "special.md"
HEADING = "| Function | Points | loopwise | SciPy | SciPy fails at |\n|---|---|---|---|---|\n"


def row(name):
    arguments, ours, *theirs = accuracy.compared(accuracy.cases()[name])
    cells = [f"`{name}`", f"{len(ours):,}", f"{ours.max():.1e}", "", ""]
    for errors in theirs:
        has_failed = errors >= accuracy.FAILURE
        cells[3:] = f"{errors[~has_failed].max():.1e}", f"{np.count_nonzero(has_failed) or ''}"
    if ours.max() > accuracy.allowed(*theirs):
        raise SystemExit(
            f"{name} is off by {ours.max()} at {[x[ours.argmax()] for x in arguments]}"
        )
    return f"| {' | '.join(cells)} |\n"


if __name__ == "__main__":
    with ProcessPoolExecutor() as pool:
        table = HEADING + "".join(pool.map(row, sorted(accuracy.cases())))
    PAGE.write_text(re.sub(rf"{re.escape(HEADING)}(\|.*\n)*", table, PAGE.read_text()))
    print(table)
