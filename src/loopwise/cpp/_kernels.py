"""The part of an export that no binding changes: the elements, and the loops over them."""

import builtins
import os
from collections.abc import Sequence

from loopwise._codegen import c
from loopwise._ir.graph import Constant
from loopwise._ir.types import FLOAT64
from loopwise.cpp._entries import Entry, Parameter
from loopwise.cpp._templating import listed, template

_ELEMENTS = {"entry": "value", "entry_vjp": "vjp"}
_MOST_COST = 2**60


def files(name: str, entries: Sequence[Entry]) -> dict[str, str]:
    elements, loops, tables = [], [], dict[Constant, str]()
    for entry in entries:
        element = None
        if entry.node:
            inputs = [x.name for x in entry.arguments] + ["position"] * entry.draws
            outputs = [x.name for x in entry.results]
            element = c.element(_ELEMENTS[entry.name], entry.node, inputs, outputs, tables)
            elements.append(element.text)
            loops.append(_loop(entry))
        loops.append(_description(name, entry, element))
    return {
        f"{name}_kernel.h": template("kernel.h", name=name, elements="\n".join(elements)),
        f"{name}_loops.cpp": template("loops.cpp", name=name, loops="\n".join(loops)),
    }


def _loop(entry: Entry) -> str:
    operands = [
        f"{'' if x.type.shape else '*'}row.at<const {c.stored_type(x.type.dtype)}>({n}, n)"
        for n, x in enumerate(entry.arguments)
    ]
    operands += ["row.first + n"] * entry.draws
    operands += [
        f"row.at<{c.stored_type(FLOAT64 if entry.gradient_of else x.type.dtype)}>({n}, n)"
        for n, x in enumerate(entry.results, len(entry.arguments))
    ]
    start = f"    const int failure = {_ELEMENTS[entry.name]}("
    call = listed(start, [*operands, "row.scratch", "row.evidence"], ");")
    return template("loop.cpp", entry=entry.name, call=call)


def _description(name: str, entry: Entry, element: c.Element | None) -> str:
    def braced(items: Sequence[str]) -> str:
        return "{" + ",\n       ".join(items) + "}"

    return template(
        "description.cpp",
        name=name,
        entry=entry.name,
        arguments=braced(list(map(_parameter, entry.arguments))),
        results=braced(list(map(_parameter, entry.results))),
        cotangents=str(entry.cotangents),
        gradient_of=", ".join(map(str, entry.gradient_of)),
        failures=braced(list(map(_failure, element.failures)) if element else []),
        scratch=str(element.scratch if element else 0),
        cost=str(min(max(element.cost, 1), _MOST_COST) if element else 0),
        loop=f"{entry.name}_loop" if element else "nullptr",
        refusal=c.string(entry.refusal),
    )


def _parameter(parameter: Parameter) -> str:
    name, type, batch = parameter
    dtype, sizes = f"LOOPWISE_{type.dtype.name.upper()}", ", ".join(map(str, type.sizes))
    place = batch if isinstance(batch, int) else f"loopwise::k{batch.title()}"
    return f"{{{c.string(name)}, {dtype}, {{{sizes}}}, {place}}}"


def _failure(report: c.Report) -> str:
    kind, message, evidence, location = report
    builtin = next(filter(_is_plain_builtin, kind.__mro__))
    if builtin is not kind:
        own = kind.__name__.replace("{", "{{").replace("}", "}}")
        message = f"{own}: {message}" if message else own
    if builtin in (Exception, BaseException):
        builtin = RuntimeError
    source = f"{os.path.basename(location.filename)}:{location.line}{location.quotation}"
    parts = map(c.string, (builtin.__name__, message, evidence, source))
    return "{" + ",\n        ".join(parts) + "}"


def _is_plain_builtin(kind: type) -> bool:
    """Whether a binding can raise it by its name, with only a message."""
    try:
        return getattr(builtins, kind.__name__, None) is kind and bool(kind(""))
    except TypeError:
        return False
