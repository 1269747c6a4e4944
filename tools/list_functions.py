"""Writes the lists of NumPy's names in the manual, from the registry.

Run `python tools/list_functions.py` after adding a function.
"""

import re
import textwrap
from pathlib import Path

import numpy as np

from loopwise import xp
from loopwise._trace.library import VARYING
from loopwise._trace.numpy_only import NUMPY_VARYING
from loopwise._trace.numpy_spellings import NUMPY_SPELLINGS
from loopwise._trace.storage import TracedArray

PAGE = Path(__file__).parents[1] / "docs" / "functions.md"
START, END = "<!-- tools/list_functions.py writes from here -->", "<!-- to here -->"


def _registered(namespace):
    members = vars(namespace).items()
    return {name for name, x in members if name[0] != "_" and callable(x) and x in NUMPY_SPELLINGS}


def _with_method(method):
    owners = (op.__self__ for op in NUMPY_SPELLINGS if op.__name__ == method)
    return {ufunc.__name__ for ufunc in owners}


def lists():
    varying = {*VARYING, *NUMPY_VARYING}
    names = _registered(np) - varying
    folding = _with_method("reduce")
    pairing = {
        name
        for name in names
        if isinstance(ufunc := getattr(np, name), np.ufunc) and ufunc.outer in NUMPY_SPELLINGS
    }
    groups = {
        "Under the names that `xp` has": names & set(vars(xp)),
        "Under other names": names - set(vars(xp)),
        "In `numpy.linalg`": _registered(np.linalg),
        "With `.reduce`, `.accumulate` and `.outer`": folding,
        "With `.outer`": {getattr(np, name).__name__ for name in pairing} - folding,
        "With `.at`": _with_method("at"),
        "Attributes and methods of arrays": {
            name for name in vars(TracedArray) if name[0] != "_" and hasattr(np.ndarray, name)
        }
        - {"view", *varying},
        "On concrete arrays only": varying,
    }
    paragraphs = (
        f"**{title}:** {', '.join(f'`{name}`' for name in sorted(group))}."
        for title, group in groups.items()
    )
    return "\n\n".join(textwrap.fill(paragraph, 100) for paragraph in paragraphs)


def updated(page):
    return re.sub(f"{START}.*{END}", f"{START}\n\n{lists()}\n\n{END}", page, flags=re.S)


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text("utf-8")), "utf-8")
