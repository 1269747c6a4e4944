"""From a loop program to the C++ for one element, which knows nothing of any host."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from loopwise._codegen.c.expressions import Expression, from_memory
from loopwise._codegen.c.lines import declaration
from loopwise._codegen.c.passes import finish, with_routines_spelled_out
from loopwise._codegen.c.reports import Report
from loopwise._codegen.c.spelling import comment, identifiers, stored_type, string
from loopwise._codegen.c.statements import Function, Unit, signature
from loopwise._codegen.lowering import loop_program
from loopwise._codegen.work import work
from loopwise._ir.graph import Constant
from loopwise._ir.ops.structured import Map
from loopwise._ir.types import BOOL, FLOAT64

__all__ = [
    "SCALARS",
    "Element",
    "Report",
    "comment",
    "element",
    "identifiers",
    "stored_type",
    "string",
]

SCALARS = Path(__file__).with_name("loopwise_scalars.h")  # which the text needs


class Element(NamedTuple):
    text: str
    scratch: int  # bytes, aligned to 64
    cost: int  # roughly, in `Primitive.cost`
    failures: list[Report]


def element(
    name: str,
    node: Map,
    inputs: Sequence[str],
    outputs: Sequence[str],
    tables: dict[Constant, str] | None = None,
) -> Element:
    """A function `int name(inputs..., results..., char* scratch, loopwise::Number* evidence)`.

    A scalar input is passed by value, and anything else as a pointer to packed entries. A summed
    result is float64, and is added to. The function returns 0, or else fills in `evidence` and
    returns 1 more than the position of a failure. `inputs` and `outputs` are the user's names.
    `tables` names those that the text before it has defined, and gains this one's.
    """
    program = loop_program(with_routines_spelled_out(node), (), has_blas=False)
    body, unit = finish(program.body), Unit(name, {} if tables is None else tables)
    f = Function(unit, body)
    batched, shared, cores, totals = program.split(body.params)
    names, params = identifiers([*inputs, *outputs]), []

    given = zip(names[: len(inputs)], [*batched, *shared], node.body.params, strict=True)
    for own, param, original in given:
        dtype, shape = original.type
        type = stored_type(dtype)
        params.append(declaration(f"const {type}*" if shape else type, own))
        if shape:
            f.memories[param] = own
        elif dtype == BOOL:
            f.out.define(param, from_memory(Expression(own), dtype))
        else:
            f.out.bind(param, Expression(own))

    scalars, wanted = [], zip(names[len(inputs) :], node.body.results, strict=True)
    for position, (own, result) in enumerate(wanted):
        is_total = position in node.summed
        type = stored_type(FLOAT64 if is_total else result.type.dtype)
        params.append(declaration(f"{type}* LOOPWISE_RESTRICT", own))
        if is_total:
            f.memories[totals[node.summed.index(position)]] = own
        elif result.type.shape:
            f.memories[cores.pop(0)] = own
        else:
            scalars.append(own)

    if (results := f.region(body)) is not None:
        for own, x in zip(scalars, results, strict=True):
            f.out.write(f"*{own} = {x.text};")
        f.out.write("return 0;")
    scratch = f.lay_out_scratch()
    params.append(declaration("char* LOOPWISE_RESTRICT", "scratch"))
    params.append(declaration("loopwise::Number*", "evidence"))
    text = "\n\n".join([*unit.definitions, f.out.finished(signature("int", name, params))])
    return Element(f"{text}\n", scratch, work(program.body.nodes).total, list(unit.failures))
