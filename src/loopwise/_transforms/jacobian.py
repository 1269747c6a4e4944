"""Whole Jacobians, by columns or by rows, in code that does not grow with their size."""

import itertools
from collections.abc import Sequence

from loopwise._ir.graph import Region, Value
from loopwise._trace import shaping
from loopwise._transforms import structures
from loopwise._transforms.jvp import inline, push_forward
from loopwise._transforms.reverse import forward, pull_back
from loopwise._transforms.reverse.residuals import unchecked
from loopwise._transforms.tangents import Tangent, or_zero

# For each output, for each input: an array with the output's shape and then the input's.
Blocks = list[list[Value]]


def jacobian(
    region: Region, inputs: Sequence[Value], input_count: int, output_count: int
) -> tuple[list[Value], Blocks]:
    """Emit a closed region; return its results, and the first ones' slopes in its first inputs."""
    wanted, outputs = range(input_count), region.results[:output_count]
    columns, rows = (sum(x.type.size for x in each) for each in (inputs[:input_count], outputs))
    if rows == output_count == 1:
        unit = forward.unit(region.results, 0, structures.integer(0))
        results, gradients = pull_back(region, inputs, wanted, unit)
        flat = [gradients]
    elif columns <= forward.MOST_AT_ONCE:
        results, flat = _at_once(region, inputs, wanted, output_count)
    else:
        results, known = inline(region, inputs), unchecked(region)
        if rows < columns:
            flat = [_by_rows(known, inputs, wanted, n) for n in range(output_count)]
        else:
            found = [_by_columns(known, inputs, n, output_count) for n in wanted]
            flat = [[each[n] for each in found] for n in range(output_count)]
    return results, [
        [shaping.reshape(x, (*output.type.sizes, *inputs[n].type.sizes)) for n, x in enumerate(row)]
        for output, row in zip(outputs, flat, strict=True)
    ]


def _at_once(
    region: Region, inputs: Sequence[Value], wanted: Sequence[int], output_count: int
) -> tuple[list[Value], Blocks]:
    results, pushed = push_forward(region, inputs, forward.units(inputs, wanted))

    def block(output: Value, tangents: Sequence[Tangent]) -> Value:
        shape, columns = output.type.sizes, [or_zero(each, output.type) for each in tangents]
        if len(columns) > 1:
            return shaping.stack(columns, len(shape))
        return columns[0] if columns else shaping.full([0], 0, output.type.dtype)

    ends = list(itertools.accumulate((inputs[n].type.size for n in wanted), initial=0))
    groups = [pushed[start:end] for start, end in itertools.pairwise(ends)]
    return results, [
        [block(results[n], [direction[n] for direction in group]) for group in groups]
        for n in range(output_count)
    ]


def _by_rows(
    region: Region, inputs: Sequence[Value], wanted: Sequence[int], output: int
) -> list[Value]:
    def row(entry: Value) -> list[Value]:
        return pull_back(region, inputs, wanted, forward.unit(region.results, output, entry))[1]

    return list(structures.mapped([shaping.iota(region.results[output].type.size)], row))


def _by_columns(
    region: Region, inputs: Sequence[Value], position: int, output_count: int
) -> list[Value]:
    def column(entry: Value) -> list[Value]:
        results, (pushed,) = push_forward(region, inputs, [forward.unit(inputs, position, entry)])
        return [or_zero(pushed[n], results[n].type) for n in range(output_count)]

    columns = structures.mapped([shaping.iota(inputs[position].type.size)], column)
    return [shaping.move_axis(each, 0, -1) for each in columns]
