"""What `implicit` needs for a solution of several numbers, which it treats as one vector."""

from collections.abc import Callable, Sequence
from typing import Any

from loopwise._api.jacobians import jacobian
from loopwise._api.regions import is_float
from loopwise._api.results import localised
from loopwise._ir.graph import Value
from loopwise._trace import manipulation, shaping
from loopwise._trace.scalars import Scalar, cast, describe_type, value_of
from loopwise._trace.values import from_graph, graph_value
from loopwise._trace.written import written
from loopwise._trees import flatten

_inverse = written("solving.inv")


def linearised(residual: Callable[[Sequence[Any]], Any], unknowns: Sequence[Any]) -> Any:
    """The residual as a vector, and the inverse of its Jacobian in the unknowns."""
    types = [graph_value(each).type for each in unknowns]

    def of_vector(vector: Any) -> Any:
        parts = shaping.split(graph_value(vector), [type.sizes for type in types])
        given = [from_graph(cast(x, type.dtype)) for x, type in zip(parts, types, strict=True)]
        leaves = flatten(localised(residual(given)))[0]
        if others := [leaf for leaf in leaves or [None] if not is_float(leaf)]:
            raise TypeError(f"a residual must be made of floats, not {describe_type(others[0])}")
        if (result := manipulation.concat(leaves, None)).size != vector.size:
            raise TypeError(
                f"a residual needs as many entries as the solution, {vector.size}, "
                f"but has {result.size}"
            )
        return result, result

    slopes, value = jacobian(of_vector, has_aux=True)(manipulation.concat(unknowns, None))
    return value, _inverse(slopes)


def worst_entry(
    parts: Sequence[Value], results: Sequence[Value], tolerance: float
) -> tuple[Value, Value, Scalar]:
    """The entry that Newton's step moves most, the largest residual, and whether it is off."""
    solution = manipulation.concat(list(map(from_graph, parts)), None)
    errors, inverse = map(from_graph, results)
    moves = abs(inverse @ errors) / (1 + abs(solution))
    return (
        value_of(solution[moves.argmax()]),
        value_of(errors[abs(errors).argmax()]),
        moves.max() > tolerance,
    )
