"""How types, numbers, names and users' text are written in C++."""

import math
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np

from loopwise._ir.types import BOOL, FLOAT16, FLOAT32, FLOAT64, DType

_LONGEST_NAME = 48
_LONGEST_COMMENT = 200
_STRING_PIECE = 200  # bytes; some compilers limit the length of a literal before it is joined
_ESCAPES = {ord("\n"): "\\n", ord("\t"): "\\t", ord('"'): '\\"', ord("\\"): "\\\\", ord("?"): "\\?"}


def stored_type(dtype: DType) -> str:
    """A bool is a byte. float16 is only moved and cast, so its bits will do."""
    if dtype in (FLOAT32, FLOAT64):
        return "float" if dtype == FLOAT32 else "double"
    return f"std::{'' if dtype.kind == 'i' else 'u'}int{8 * dtype.itemsize}_t"


def value_type(dtype: DType) -> str:
    return "bool" if dtype == BOOL else stored_type(dtype)


def number(value: Any) -> str:
    """A NumPy scalar, as a constant expression. An integer's may have another type, and a NaN
    keeps only its sign."""
    dtype = value.dtype
    if dtype == BOOL:
        return "true" if value else "false"
    if dtype == FLOAT16:
        return f"{value.view(np.uint16):#06x}"
    if dtype.kind == "u":
        return f"{value}u"
    if dtype.kind == "i":
        is_lowest = dtype.itemsize >= 4 and value == np.iinfo(dtype).min  # its size does not fit
        return f"loopwise::lowest<{stored_type(dtype)}>" if is_lowest else str(value)
    if not math.isfinite(value):
        sign, name = "-" * bool(np.signbit(value)), "infinity" if value == value else "not_a_number"
        return f"{sign}loopwise::{name}<{stored_type(dtype)}>"
    if dtype == FLOAT64:
        return repr(float(value))
    # The fewest digits that give this float32, whatever NumPy's print options are.
    return f"{float(np.format_float_scientific(value))!r}f"


def comment(text: str) -> str:
    """A `//` comment of one line, in ASCII. Long text is cut short."""
    shown = re.sub(r"[^ -~]", lambda found: ascii(found[0])[1:-1], text[:_LONGEST_COMMENT])
    shown += "..." * (len(text) > _LONGEST_COMMENT)
    shown = re.sub(r"(?<=\?)(?=\?)|(?<=\*)(?=/)|(?<=/)(?=\*)", " ", shown).rstrip()
    return f"// {shown}{'.' if shown.endswith(chr(92)) else ''}".rstrip()


def string(text: str) -> str:
    """A literal for its UTF-8, in ASCII. A NUL, which would end it, is spelled out as `\\x00`."""
    data = text.replace("\0", "\\x00").encode(errors="backslashreplace")
    parts = [_ESCAPES.get(x) or (chr(x) if 32 <= x < 127 else f"\\{x:03o}") for x in data]
    starts = range(0, len(parts) or 1, _STRING_PIECE)
    return " ".join(f'"{"".join(parts[n : n + _STRING_PIECE])}"' for n in starts)


def identifiers(names: Iterable[str]) -> list[str]:
    """Each ends in one underscore, as no keyword, library name or name of the emitter's does."""
    found: dict[str, None] = {}
    for name in names:
        words = re.findall(r"[A-Za-z0-9]+", _in_ascii(name)[:_LONGEST_NAME])
        stem = "_".join(words if words and not words[0][0].isdigit() else ["x", *words])
        if stem.isupper() and "_" in stem:  # it could be a header's guard
            stem = stem.lower()
        candidate, count = f"{stem}_", 1
        while candidate in found:
            count += 1
            candidate = f"{stem}_{count}_"
        found[candidate] = None
    return list(found)


def _in_ascii(name: str) -> str:
    """Accents are dropped, and Greek letters get their names."""

    def spelled(found: re.Match[str]) -> str:
        words = unicodedata.name(found[0], "").split()
        if words[:1] != ["GREEK"]:
            return ""
        letter = words[-1].lower().replace("lamda", "lambda")
        return letter.capitalize() if found[0].isupper() else letter

    return re.sub(r"[^\0-\x7f]", spelled, unicodedata.normalize("NFKD", name))
