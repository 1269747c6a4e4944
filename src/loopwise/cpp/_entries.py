"""From a traced call to the two entry points: what each takes and gives, and its graph."""

import os
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from loopwise._api.exporting import Call, as_numpy
from loopwise._errors import LoopwiseError
from loopwise._ir.graph import Constant, Region, Value, Var
from loopwise._ir.ops.structured import Map
from loopwise._ir.types import INT64, Type
from loopwise._transforms import derivatives, optimise
from loopwise._transforms.jvp import inline


class Parameter(NamedTuple):
    name: str
    type: Type  # of one element's part
    batch: int | Literal["leading", "nowhere"]  # a number is the axis that `vmap` maps

    def __str__(self) -> str:
        sizes = list(map(str, self.type.sizes))
        if self.batch == "leading":
            sizes.insert(0, "...")
        elif self.batch != "nowhere":
            sizes.insert(self.batch, "batch")
        return f"{self.name}: {self.type.dtype}[{', '.join(sizes)}]"


class Entry(NamedTuple):
    name: str
    arguments: list[Parameter]
    results: list[Parameter]
    node: Map | None  # takes the arguments, and if it `draws` then the element's position
    draws: bool
    cotangents: int = 0  # how many of the last arguments are
    gradient_of: Sequence[int] = ()  # for each result, an argument
    refusal: str = ""  # why there is no node

    def facts(self) -> dict[str, Any]:
        """What loading needs to know."""
        arguments = [[x.name, x.type.dtype.name] for x in self.arguments]
        return {"arguments": arguments, "results": len(self.results)}


def entries_of(call: Call) -> tuple[Entry, Entry]:
    if not call.results:
        raise TypeError(f"{call.name} returns no numbers or arrays, so there is nothing to export")
    types = call.kernel.input_types
    given = sorted((x.place, n, x) for n, x in enumerate(call.operands) if x.place is not None)
    order = [n for _, n, _ in given]
    arguments = [
        Parameter(x.name, types[n], _batch(call, x.axis, x.is_batched)) for _, n, x in given
    ]
    arguments += [Parameter("seed", Type(INT64), "nowhere")] * call.draws
    results = []
    for (name, axis), type in zip(call.results, call.kernel.output_types, strict=True):
        if axis is None:
            raise ValueError(
                f"export cannot take None in out_axes for {name}; give it an axis, "
                "or export lw.jit of the whole"
            )
        results.append(Parameter(name, type, _batch(call, axis, not call.kernel.is_whole)))
    with np.errstate(all="ignore"):
        body = _with_constants(call, [*order, *range(len(call.operands), len(types))])
        entry = Entry("entry", arguments, results, _as_map(body, is_summed=False), call.draws)
        return entry, _reverse(call.name, entry, body)


def _batch(call: Call, axis: int, is_batched: bool) -> int | Literal["leading", "nowhere"]:
    if not is_batched:
        return "nowhere"
    return "leading" if call.broadcasts else axis


def _with_constants(call: Call, order: Sequence[int]) -> Region:
    """The kernel's body, as a function of the inputs at those positions."""
    types, known = call.kernel.input_types, dict[int, Value]()
    for n, (name, value, place, *_) in enumerate(call.operands):
        if place is None:
            if np.ndim(value) != len(types[n].shape):
                raise TypeError(
                    f"export cannot compile in {name!r}, which has batch dimensions; "
                    "pass it as an example, so that it becomes an argument"
                )
            known[n] = Constant(as_numpy(value), types[n].dtype)

    def body(*given: Value) -> list[Value]:
        inputs = known | dict(zip(order, given, strict=True))
        return inline(call.kernel.body, [inputs[n] for n in range(len(types))])

    return derivatives.build([types[n] for n in order], body)


def _as_map(body: Region, *, is_summed: bool) -> Map:
    """Any argument may be broadcast when it is called, so every gradient is a sum."""
    inputs = [Var(param.type.batched()) for param in body.params]
    node = Map(inputs=inputs, body=body, summed=tuple(range(len(body.results) * is_summed)))
    (optimised,) = optimise(Region(inputs, [node], node.define_outputs())).nodes
    assert isinstance(optimised, Map)
    return optimised


def _reverse(function: str, entry: Entry, body: Region) -> Entry:
    inputs, outputs = (
        [n for n, x in enumerate(each) if x.type.dtype.kind == "f"]
        for each in (entry.arguments, entry.results)
    )
    cotangents = [_derivative(entry.results[n]) for n in outputs]
    gradients = [_derivative(entry.arguments[n]) for n in inputs]
    arguments = [*entry.arguments, *cotangents]
    vjp = Entry("entry_vjp", arguments, gradients, None, entry.draws, len(outputs), inputs)
    if not inputs or not outputs:
        return vjp._replace(
            refusal=f"{function} has no {'results' if inputs else 'arguments'} that are floats"
        )
    try:
        program = derivatives.pullback_program(body, inputs, outputs)
    except LoopwiseError as error:
        return vjp._replace(refusal=f"{function} has no reverse derivative: {_pathless(error)}")
    if entry.draws:
        params = list(program.params)
        params.append(params.pop(len(entry.arguments)))
        program = Region(params, program.nodes, program.results)
    return vjp._replace(node=_as_map(program, is_summed=True))


def _derivative(parameter: Parameter) -> Parameter:
    return parameter._replace(name=f"d_{parameter.name}")


def _pathless(error: LoopwiseError) -> str:
    """An export is shipped, so it holds none of this machine's folders."""
    path = getattr(error, "filename", None) or ""
    return str(error).replace(path, os.path.basename(path))
