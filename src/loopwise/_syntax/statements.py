"""Executes statements. Loops and jumps are in `jumps`, and raising is in `exceptions`."""

import ast
import importlib
import itertools
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loopwise._errors import TraceError
from loopwise._syntax import (
    access,
    calls,
    control,
    exceptions,
    expressions,
    iteration,
    jumps,
    names,
    opaque,
    operators,
    patterns,
    sharing,
    tensors,
)
from loopwise._syntax.frame import JUMPED, Frame
from loopwise._syntax.objects import only_for_annotations
from loopwise._syntax.session import current
from loopwise._trace.builder import untraced
from loopwise._trace.storage import TracedArray


def execute(block: Sequence[ast.stmt], frame: Frame) -> None:
    for position, statement in enumerate(block):
        if frame.variables[JUMPED] is not False:
            rest = block[position:]
            jumps.unless_jumped(frame, lambda: execute(rest, frame))  # noqa: B023
            return
        current().at(frame, statement)
        handler = _HANDLERS.get(type(statement))
        if handler is None:
            raise expressions.unsupported(statement)
        handler(statement, frame)


def assign(target: ast.expr, value: Any, frame: Frame) -> None:
    if isinstance(target, ast.Name):
        names.store(frame, target.id, value)
    elif isinstance(target, ast.Tuple | ast.List):
        for part, item in zip(target.elts, _unpack(target.elts, value), strict=True):
            assign(part.value if isinstance(part, ast.Starred) else part, item, frame)
    else:
        _place(target, frame)[1](sharing.refreshed(value) if frame.is_torch else value)


def _unpack(targets: Sequence[ast.expr], value: Any) -> list[Any]:
    star = next((n for n, each in enumerate(targets) if isinstance(each, ast.Starred)), None)
    needed = len(targets) - (star is not None)
    items = list(itertools.islice(iteration.items(value), needed + 1 if star is None else None))
    if len(items) < needed:
        raise ValueError(f"not enough values to unpack (expected {needed}, got {len(items)})")
    if star is not None:
        end = star + len(items) - needed
        return [*items[:star], current().heap.new(items[star:end]), *items[end:]]
    if len(items) > needed:
        raise ValueError(f"too many values to unpack (expected {needed})")
    return items


def _place(target: ast.expr, frame: Frame) -> tuple[Callable[[], Any], Callable[[Any], None]]:
    """How to load from a target and store to it, with its own parts evaluated once."""
    if isinstance(target, ast.Name):
        return lambda: names.load(frame, target.id), lambda new: names.store(frame, target.id, new)
    assert isinstance(target, ast.Attribute | ast.Subscript)
    holder = expressions.evaluate(target.value, frame)
    load: Callable[[Any, Any], Any]
    store: Callable[[Any, Any, Any], None]
    if isinstance(target, ast.Attribute):
        key, load, store = frame.mangled(target.attr), access.load_attribute, access.store_attribute
    else:
        key = expressions.evaluate(target.slice, frame)
        load, store = access.load_item, access.store_item
    current().at(frame, target)
    loaded: Any = None

    def load_and_keep() -> Any:
        nonlocal loaded
        return (loaded := load(holder, key))

    def store_unless_done(new: Any) -> None:
        """In `x[1:] += y`, the operator has already written through the view."""
        are_arrays = isinstance(new, TracedArray) and isinstance(holder, TracedArray)
        if not (are_arrays and new is loaded and new.storage is holder.storage):
            store(holder, key, new)

    return load_and_keep, store_unless_done


def _assign(node: ast.Assign, frame: Frame) -> None:
    value = expressions.evaluate(node.value, frame)
    for target in node.targets:
        assign(target, value, frame)


def _annotated(node: ast.AnnAssign, frame: Frame) -> None:
    if node.value:
        assign(node.target, expressions.evaluate(node.value, frame), frame)


def _augmented(node: ast.AugAssign, frame: Frame) -> None:
    load, store = _place(node.target, frame)
    left = current().outside.settle(load())
    right = expressions.evaluate(node.value, frame)
    current().at(frame, node)
    name = expressions.OPERATORS[type(node.op)]
    if frame.is_torch:
        sharing.require_unshared(node.target, left, frame)
        promoted, right = tensors.bridge().operands(name, left, right)
        left = left if isinstance(left, TracedArray) else promoted
    store(operators.in_place(name, left, right))


def _delete(node: ast.Delete, frame: Frame) -> None:
    for target in node.targets:
        if isinstance(target, ast.Name):
            names.delete(frame, target.id)
        elif isinstance(target, ast.Subscript):
            holder, key = (
                expressions.evaluate(each, frame) for each in (target.value, target.slice)
            )
            opaque.call(operator.delitem, [holder, key], {}, only_moves=True)
        else:
            raise expressions.unsupported(node)


def _if(node: ast.If, frame: Frame) -> None:
    test = expressions.condition(node.test, frame)
    control.branch(test, lambda: execute(node.body, frame), lambda: execute(node.orelse, frame))


def _match(node: ast.Match, frame: Frame) -> None:
    subject = expressions.evaluate(node.subject, frame)

    def from_case(position: int) -> None:
        if position < len(node.cases):
            case = node.cases[position]
            fits = patterns.matches(case.pattern, subject, frame)
            guards = [case.guard] if case.guard else []
            fits = control.branch(fits, lambda: expressions.all_hold(guards, frame), lambda: False)
            control.branch(fits, lambda: execute(case.body, frame), lambda: from_case(position + 1))

    from_case(0)


def _enables_gradients(node: ast.With, frame: Frame) -> bool:
    texts = [ast.unparse(item) for item in node.items]
    return bool(tensors.home_of(frame.function)) and texts == ["torch.enable_grad()"]


def _with(node: ast.With, frame: Frame) -> None:
    # torch's distributions turn gradients on, which they always are.
    for item in () if _enables_gradients(node, frame) else node.items:
        manager = expressions.evaluate(item.context_expr, frame)
        if not isinstance(manager, np.errstate) or item.optional_vars:
            raise TraceError(
                "the only `with` block that compiled code can contain is np.errstate",
                "Put the block around the call.",
            )
    execute(node.body, frame)  # compiled code never warns or raises for floats


def _define(node: ast.FunctionDef, frame: Frame) -> None:
    decorators = [expressions.evaluate(each, frame) for each in node.decorator_list]
    function: Any = calls.Closure(node, frame)
    for decorator in reversed(decorators):
        function = calls.call(decorator, [function], {})
    names.store(frame, node.name, function)


def _type_alias(node: Any, frame: Frame) -> None:
    names.store(frame, node.name.id, only_for_annotations(node.name.id))


def _import(node: ast.Import, frame: Frame) -> None:
    for alias in node.names:
        with untraced():
            module = importlib.import_module(alias.name)
        package = alias.name.partition(".")[0]
        names.store(
            frame, alias.asname or package, module if alias.asname else sys.modules[package]
        )


def _import_from(node: ast.ImportFrom, frame: Frame) -> None:
    wanted = [alias.name for alias in node.names]
    with untraced():
        module = __import__(node.module or "", frame.function.__globals__, None, wanted, node.level)
    for alias in node.names:
        if not hasattr(module, alias.name):
            raise ImportError(f"cannot import name {alias.name!r} from {module.__name__!r}")
        value = access.read_attribute(module, alias.name)
        names.store(frame, alias.asname or alias.name, value)


_HANDLERS: dict[type, Callable[[Any, Frame], object]] = {
    ast.Expr: lambda node, frame: expressions.evaluate(node.value, frame),
    ast.Assign: _assign,
    ast.AnnAssign: _annotated,
    ast.AugAssign: _augmented,
    ast.Delete: _delete,
    ast.If: _if,
    ast.Match: _match,
    ast.Raise: lambda node, frame: exceptions.run_raise(node, frame),
    ast.Assert: lambda node, frame: exceptions.run_assert(node, frame),
    ast.Try: lambda node, frame: exceptions.run_try(node, frame),
    ast.With: _with,
    ast.FunctionDef: _define,
    ast.Import: _import,
    ast.ImportFrom: _import_from,
    **dict.fromkeys((ast.Pass, ast.Global, ast.Nonlocal), lambda node, frame: None),
    **dict.fromkeys(
        (ast.Break, ast.Continue, ast.Return), lambda node, frame: jumps.jump(node, frame)
    ),
    **dict.fromkeys((ast.For, ast.While), lambda node, frame: jumps.run_loop(node, frame)),
}
if hasattr(ast, "TypeAlias"):
    _HANDLERS[ast.TypeAlias] = _type_alias
