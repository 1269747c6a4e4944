"""The files that an export is made from, and ways to lay out what goes into them."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

from loopwise._codegen import c

_HERE = Path(__file__).parent
_WIDTH = 100


def template(file: str, /, **values: str) -> str:
    """With each `@key@` filled in. A value is not searched for more."""
    text = (_HERE / "_templates" / f"{file}.in").read_text("utf-8")
    return re.sub(r"@(\w+)@", lambda found: values[found[1]], text)


def headers(*names: str) -> dict[str, str]:
    """Those that are the same in every export, with all that they include."""
    paths = c.SCALARS, *sorted((_HERE / "_include").glob("*.h"))
    texts = {path.name: path.read_text("utf-8") for path in paths}
    version = hashlib.sha256("".join(texts.values()).encode()).hexdigest()[:8]
    found, wanted = {}, list(names)
    for name in wanted:
        found[name] = texts[name].replace("namespace v1", f"namespace v_{version}")
        wanted += re.findall(r'^#include "(.+)"', texts[name], re.MULTILINE)
    return found


def listed(start: str, items: Iterable[str], end: str) -> str:
    """On one line, or else with a line for each item."""
    parts = list(items)
    if len(line := f"{start}{', '.join(parts)}{end}") <= _WIDTH:
        return line
    indent = "\n" + " " * (len(start) - len(start.lstrip()) + 4)
    return f"{start.rstrip()}{indent}{f',{indent}'.join(parts)}{end}"
