"""Pairs tangents with primals, and cotangents with results."""

from collections.abc import Callable, Iterator
from typing import Any

from loopwise._trace.scalars import describe_type
from loopwise._trees import split


def matched(what: str, tree: Any, given: Any, is_leaf: Callable[[Any], bool]) -> Iterator[Any]:
    """What `given` has for each leaf of `tree`. `None` may stand for a whole part."""
    parts = None if is_leaf(tree) else split(tree)
    if parts is None:
        yield given
        return
    layout, children = parts
    found = split(given)
    if given is not None and (not found or set(found[0].keys) != set(layout.keys)):
        raise TypeError(f"{what}: {describe_type(tree)} of {len(children)} is matched by {given!r}")
    by_key = dict(zip(found[0].keys, found[1], strict=True)) if found else {}
    for key, child in zip(layout.keys, children, strict=True):
        yield from matched(what, child, by_key.get(key), is_leaf)


TANGENTS = "the tangents must have the form of the primals"
COTANGENT = "the cotangent must have the form of the result"


def no_tangent(leaf: Any, name: str) -> TypeError:
    return TypeError(f"{name} is {leaf}, which has no derivative; make it a float, or give None")


def for_numbers(results: Any, result: Any, cotangent: Any) -> Iterator[Any]:
    leaves = matched(COTANGENT, result, cotangent, lambda node: False)
    return (each for position, each in enumerate(leaves) if position not in results.fixed)
