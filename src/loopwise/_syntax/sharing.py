"""In torch's dialect `a += 1` changes a tensor for all who hold it, but a scalar is a number here.

The two agree where nobody else holds it. The text decides, since a loop or a branch makes new
scalars, and so hides which were the same object.
"""

import ast
import functools
import operator
from typing import Any

import numpy as np

from loopwise._errors import TraceError
from loopwise._syntax import access, tensors
from loopwise._syntax.frame import Frame
from loopwise._syntax.session import current
from loopwise._syntax.source import FunctionNode
from loopwise._trace.scalars import Traced, wrap
from loopwise._trace.storage import TracedArray
from loopwise._trace.values import is_array
from loopwise._trees import split

_MAY_RETURN_A_VIEW = {
    *("view", "view_as", "reshape", "reshape_as", "squeeze", "select", "detach", "contiguous"),
    *("to", "type", "type_as", "float", "double", "long", "int", "cpu", "as_tensor", "get"),
}
_KEEP_THEIR_ARGUMENTS = {"append", "insert", "setdefault", "dict", *_MAY_RETURN_A_VIEW}


def load_item(holder: Any, key: Any) -> Any:
    """To torch an entry is a view, which shows later writes to its tensor."""
    item = access.load_item(holder, key)
    if isinstance(holder, TracedArray) and isinstance(item, Traced | np.number):
        # A new object, since others may hold the scalar that was stored there.
        item = wrap(item.var) if isinstance(item, Traced) else item.copy()
        current().entries[id(item)] = item, holder, key, holder.storage.content
    return refreshed(item)


def refreshed(value: Any) -> Any:
    """A variable's value, read again if it is an entry of an array that has been written to."""
    if entry := current().entries.get(id(value)):
        _, holder, key, content = entry
        if holder.storage.content is not content:
            return load_item(holder, key)
    return value


def all_refreshed(tree: Any) -> Any:
    """The same for what containers hold. They are copied only if something in them has changed."""
    session = current()
    if not session.entries or type(tree) not in (list, tuple, dict) or session.outside.holds(tree):
        return refreshed(tree)
    parts = split(tree)
    assert parts is not None
    layout, items = parts
    fresh = list(map(all_refreshed, items))
    is_same = all(map(operator.is_, fresh, items))
    return tree if is_same else session.heap.adopt(layout.build(fresh))


def require_unshared(target: ast.expr, value: Any, frame: Frame) -> None:
    """Call before an augmented assignment to a target that holds `value`."""
    if is_array(value) or not tensors.is_tensor(value) or tensors.home_of(frame.function):
        return
    if _may_be_shared(target, value, frame):
        name = ast.unparse(target)
        raise TraceError(
            f"torch would change {name} in place, where something else may see it, and a value "
            "with no dimensions cannot be changed",
            f"Write {name} = {name} + ..., which makes a new one.",
        )


def _may_be_shared(target: ast.expr, value: Any, frame: Frame) -> bool:
    session = current()
    if not isinstance(target, ast.Name):
        while isinstance(target, ast.Subscript | ast.Attribute):
            target = target.value
        holder = isinstance(target, ast.Name) and frame.holder(target.id)
        return bool(holder and not is_array(holder.variables.get(ast.unparse(target))))
    name = target.id
    if name not in frame.scope.own or name in _shared_names(session.open_calls[-1][0]):
        return True
    if any(each is value for other, each in frame.variables.items() if other != name):
        return True
    # A caller in NumPy's dialect has passed a number, and expects no change.
    is_parameter = name in dict(frame.scope.parameters)
    return is_parameter and any(each and each.frame.is_torch for each in session.callers)


@functools.lru_cache(maxsize=256)
def _shared_names(function: FunctionNode) -> set[str]:
    """Those that are given a value which was there before, or whose value is kept elsewhere."""
    shared: set[str] = set()
    for node in ast.walk(function):
        match node:
            case ast.Assign(targets=targets, value=value):
                for target in targets:
                    shared |= _bound(target, value) | (_held(target) if targets[1:] else set())
            case ast.AnnAssign(value=ast.expr() as value) | ast.NamedExpr(value=value):
                shared |= _bound(node.target, value)
            case ast.For():
                shared |= _held(node.target)
            case ast.Call(func=ast.Attribute(attr=name) | ast.Name(id=name)):
                if name in _KEEP_THEIR_ARGUMENTS:
                    shared.update(*map(_held, [*node.args, *(k.value for k in node.keywords)]))
    return shared


def _bound(target: ast.expr, value: ast.expr) -> set[str]:
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        return set().union(*map(_bound, target.elts, value.elts))
    held = _held(value)
    if isinstance(target, ast.Name) and isinstance(value, ast.Call) and held == {target.id}:
        return set()  # as in `a = a.float()`
    is_part = isinstance(value, ast.Subscript | ast.Attribute)
    return held | _held(target) if held or is_part else set()


def _held(node: ast.expr) -> set[str]:
    """The names whose very objects may be the value of an expression, or among its items."""
    match node:
        case ast.Name():
            return {node.id}
        case ast.Tuple(elts=parts) | ast.List(elts=parts) | ast.Dict(values=parts):
            return set().union(*map(_held, parts))
        case ast.IfExp():
            return _held(node.body) | _held(node.orelse)
        case ast.Subscript(value=inner) | ast.Attribute(value=inner) | ast.Starred(value=inner):
            return _held(inner)
        case ast.Call(func=ast.Attribute(value=inner, attr=name)) if name in _MAY_RETURN_A_VIEW:
            return _held(inner)
    return set()
