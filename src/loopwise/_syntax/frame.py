"""The variables of one running function, and which names are its own."""

import ast
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from inspect import Parameter
from types import FunctionType
from typing import Any

from loopwise._syntax.binding import Parameters
from loopwise._syntax.source import FunctionNode, Source

# `break`, `continue` and `return` set flags, which live among the variables, under names that no
# program can use, so that branches and loops merge them like any other.
BROKE = "<broke>"
CONTINUED = "<continued>"
RETURNED = "<returned>"
JUMPED = "<jumped>"  # any of the three; it can be known to be true when none of them is
RESULT = "<result>"
FLAGS = (BROKE, CONTINUED, RETURNED, JUMPED)

Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


@dataclass(frozen=True)
class Scope:
    name: str
    own: frozenset[str]
    declared_global: frozenset[str] = frozenset()
    parameters: Parameters = ()
    is_generator: bool = False


class Variables(dict[str, Any]):
    """A frame's variables. Unlike any other dict, one may lack a key on some paths."""

    is_captured = False  # whether a closure could read them after a `return`


@dataclass(eq=False)
class Frame:
    scope: Scope
    source: Source
    function: FunctionType  # the real function, whose globals and cells enclose everything
    parent: "Frame | None"
    variables: Variables
    is_torch: bool = False  # its dialect; see `tensors`

    def holder(self, name: str) -> "Frame | None":
        """The frame that holds a name, unless it is one of `function`'s globals or cells."""
        frame: Frame | None = self
        while frame and name not in frame.scope.own:
            frame = None if name in frame.scope.declared_global else frame.parent
        return frame

    def declares_global(self, name: str) -> bool:
        parent = self.parent
        return name in self.scope.declared_global or bool(parent and parent.declares_global(name))

    def mangled(self, name: str) -> str:
        owner = (self.source.class_name or "").lstrip("_")
        is_private = owner and name.startswith("__") and not name.endswith("__")
        return f"_{owner}{name}" if is_private else name


@functools.lru_cache(maxsize=4096)
def function_scope(node: FunctionNode) -> Scope:
    arguments = node.args
    groups = (
        (arguments.posonlyargs, Parameter.POSITIONAL_ONLY),
        (arguments.args, Parameter.POSITIONAL_OR_KEYWORD),
        ([arguments.vararg], Parameter.VAR_POSITIONAL),
        (arguments.kwonlyargs, Parameter.KEYWORD_ONLY),
        ([arguments.kwarg], Parameter.VAR_KEYWORD),
    )
    parameters = tuple((each.arg, kind) for group, kind in groups for each in group if each)
    body = node.body if isinstance(node.body, list) else [node.body]
    nodes = [each for statement in body for each in _same_scope(statement)]
    bound = {name for name, _ in parameters} | set(filter(None, map(_bound_name, nodes)))
    outer = {name for each in nodes if isinstance(each, ast.Nonlocal) for name in each.names}
    declared = {name for each in nodes if isinstance(each, ast.Global) for name in each.names}
    return Scope(
        getattr(node, "name", "<lambda>"),
        frozenset(bound - outer - declared),
        frozenset(declared),
        parameters,
        is_generator=any(isinstance(each, ast.Yield | ast.YieldFrom) for each in nodes),
    )


def comprehension_scope(node: Comprehension, name: str) -> Scope:
    targets = (each for clause in node.generators for each in ast.walk(clause.target))
    return Scope(name, frozenset(filter(None, map(_bound_name, targets))))


def _same_scope(node: ast.AST) -> Iterator[ast.AST]:
    """A node and those within it, without other scopes' bodies and targets."""
    yield node
    for field, value in ast.iter_fields(node):
        is_nested_body = field == "body" and isinstance(node, FunctionNode | ast.ClassDef)
        if not is_nested_body and not (field == "target" and isinstance(node, ast.comprehension)):
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, ast.AST):
                    yield from _same_scope(child)


def _bound_name(node: ast.AST) -> str | None:
    match node:
        case ast.Name(ctx=ast.Store() | ast.Del()):
            return node.id
        case ast.alias():
            return node.asname or node.name.partition(".")[0]
        case ast.FunctionDef() | ast.ExceptHandler() | ast.MatchAs() | ast.MatchStar():
            return node.name
    return None
