"""Trees of values: tuples, named tuples, lists, dicts and dataclasses, nested in any way."""

import dataclasses
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple


class Layout(NamedTuple):
    """One level of a tree: the container's type and its keys, in order."""

    type: Any
    keys: tuple[Any, ...]

    def path_to(self, path: str, key: Any) -> str:
        """How a child is spelled in Python."""
        is_indexed = issubclass(self.type, tuple | list | dict)
        return f"{path}[{key!r}]" if is_indexed else f"{path}.{key}"

    def build(self, children: Iterable[Any]) -> Any:
        if self.type in (tuple, list):
            return self.type(children)
        if issubclass(self.type, tuple):
            return tuple.__new__(self.type, children)
        pairs = zip(self.keys, children, strict=True)
        if issubclass(self.type, dict):
            return self.type(pairs)
        # `__init__` ran when the original was made, and must not run on its results.
        instance = object.__new__(self.type)
        for name, child in pairs:
            object.__setattr__(instance, name, child)
        return instance


def is_tuple(value: object) -> bool:
    """Whether `value` is a plain or a named tuple."""
    return type(value) is tuple or (isinstance(value, tuple) and hasattr(value, "_fields"))


def is_record(value: object) -> bool:
    return hasattr(type(value), "__dataclass_fields__")


def attributes(instance: object) -> dict[str, Any]:
    """The attributes that an instance holds itself, in its `__dict__` or in slots."""
    state: Any = object.__getstate__(instance) or {}
    return {**(state[0] or {}), **state[1]} if isinstance(state, tuple) else dict(state)


def split(value: Any) -> tuple[Layout, list[Any]] | None:
    """Take one level of a tree apart; `None` for a leaf."""
    if type(value) is list or is_tuple(value):
        return Layout(type(value), tuple(range(len(value)))), list(value)
    if type(value) in (dict, OrderedDict):
        items = value
    elif is_record(value):
        items = attributes(value)
    else:
        return None
    return Layout(type(value), tuple(items)), list(items.values())


@dataclasses.dataclass(frozen=True, slots=True)
class Structure:
    """A tree without its leaves."""

    layout: Layout | None = None
    children: tuple["Structure", ...] = ()

    def build(self, leaves: Iterator[Any]) -> Any:
        if self.layout is None:
            return next(leaves)
        return self.layout.build([child.build(leaves) for child in self.children])

    def routes(self) -> Iterator[tuple[tuple[Layout, Any], ...]]:
        """For each leaf, the levels that lead to it, with the key that is taken in each."""
        if self.layout is None:
            yield ()
            return
        for key, child in zip(self.layout.keys, self.children, strict=True):
            yield from (((self.layout, key), *rest) for rest in child.routes())

    def paths(self, root: str) -> Iterator[str]:
        """How each leaf is spelled in Python, given the name of the whole."""
        if self.layout is None:
            yield root
            return
        for key, child in zip(self.layout.keys, self.children, strict=True):
            yield from child.paths(self.layout.path_to(root, key))


LEAF = Structure()


def flatten(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []
    return leaves, _collect(tree, is_leaf, leaves)


def _collect(tree: Any, is_leaf: Callable[[Any], bool] | None, leaves: list[Any]) -> Structure:
    parts = None if is_leaf and is_leaf(tree) else split(tree)
    if parts is None:
        leaves.append(tree)
        return LEAF
    return Structure(parts[0], tuple(_collect(child, is_leaf, leaves) for child in parts[1]))


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    leaves, structure = flatten(tree)
    return structure.build(iter([function(leaf) for leaf in leaves]))
