"""What loops and branches ask of their state, conditions, results and inputs."""

import operator
from collections.abc import Callable
from typing import Any

from loopwise._api.cores import Operand, mismatch
from loopwise._errors import TraceError
from loopwise._trace.scalars import describe_type
from loopwise._trace.values import is_numeric, kind_of_any, shape_of
from loopwise._trees import flatten, split


def described(value: Any) -> str:
    if is_numeric(value):
        return Operand.of("", value).type
    if (parts := split(value)) is None:
        return repr(value) if isinstance(value, str) else describe_type(value)
    if isinstance(value, tuple | list):
        return f"{describe_type(value)} of length {len(value)}"
    return f"{describe_type(value)} of {', '.join(map(repr, parts[0].keys)) or 'nothing'}"


def _conformed(model: Any, tree: Any, path: str, refuse: Callable[..., TraceError]) -> Any:
    """`tree`, which must have the form and shapes of `model`, with its keys in the same order."""
    wanted, found = split(model), split(tree)
    if wanted and found:
        layout, by_key = wanted[0], dict(zip(found[0].keys, found[1], strict=True))
        if layout.type is found[0].type and by_key.keys() == set(layout.keys):
            return layout.build(
                _conformed(child, by_key[key], layout.path_to(path, key), refuse)
                for key, child in zip(layout.keys, wanted[1], strict=True)
            )
    elif is_numeric(model) and is_numeric(tree):
        if shape_of(model) == shape_of(tree):
            return tree
    elif isinstance(model, str | None) and isinstance(tree, str | None) and model == tree:
        return tree
    raise refuse(path, described(model), described(tree))


def next_state(loop: str, state: Any, returned: Any) -> Any:
    def refuse(path: str, before: str, after: str) -> TraceError:
        return TraceError(
            f"the state of {loop} changes its form: {path} is {before} at the start, "
            f"and {after} after a step",
            "Return the state with the tree and the shapes that it came in with.",
        )

    return _conformed(state, returned, "carry" if loop.startswith("scan") else "state", refuse)


def agreeing(what: str, labels: tuple[str, str], first: Any, second: Any) -> Any:
    def refuse(path: str, one: str, other: str) -> TraceError:
        return TraceError(
            f"the {what} disagree: {path} is {one} from {labels[0]}, and {other} from {labels[1]}",
            "Return the same tree, with the same shapes, from each.",
        )

    return _conformed(first, second, "result", refuse)


def carry_and_output(loop: str, returned: Any) -> tuple[Any, Any]:
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise TraceError(
            f"the function of {loop} returns {described(returned)}",
            "Return a pair, (carry, y), with None for y if there is nothing to stack.",
        )
    return returned[0], returned[1]


def require_scalar(subject: str, value: Any) -> Any:
    if not is_numeric(value):
        raise TraceError(f"{subject} is {described(value)}", "It must be one number.")
    if shape_of(value):
        raise TraceError(
            f"{subject} is {described(value)}, where a scalar, of shape (), is needed",
            "For each element to go its own way, put this in lw.elementwise, lw.blockwise or "
            "lw.vmap. For one answer, reduce the array, as with xp.any or xp.all.",
        )
    return value


def require_integer(subject: str, value: Any) -> Any:
    if kind_of_any(require_scalar(subject, value)).is_float:
        raise TypeError(f"{subject} must be an integer, not {describe_type(value)}")
    return value


def scan_length(loop: str, xs: Any, length: Any) -> int:
    """The number of steps. `xs` may hold any library's arrays."""
    lengths = []
    if length is not None:
        lengths.append((length := operator.index(length), f"length is {length}"))
        if length < 0:
            raise mismatch(f"{loop} is given length={length}", "It cannot be negative.")
    leaves, structure = flatten(xs)
    for path, leaf in zip(structure.paths("xs"), leaves, strict=True):
        if leaf is not None:
            if not (shape := tuple(getattr(leaf, "shape", ()))):
                raise mismatch(
                    f"{loop} needs arrays to step along, but {path} has no dimensions",
                    "Close over whatever is the same at every step.",
                )
            lengths.append((shape[0], f"{path} has shape {shape}"))
    if not lengths:
        raise mismatch(f"{loop} cannot tell how many steps to take", "Give it xs or length.")
    for count, source in lengths:
        if count != lengths[0][0]:
            raise mismatch(
                f"the inputs of {loop} differ in length: {lengths[0][1]}, but {source}",
                "Give them all the same first dimension.",
            )
    return int(lengths[0][0])
