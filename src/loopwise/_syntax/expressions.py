"""Evaluates expressions."""

import ast
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from loopwise._errors import TraceError
from loopwise._syntax import (
    access,
    calls,
    comprehensions,
    control,
    generators,
    iteration,
    names,
    operators,
    prelude,
    sharing,
    tensors,
)
from loopwise._syntax.deferred import Deferred, is_traced
from loopwise._syntax.frame import Frame
from loopwise._syntax.objects import usable
from loopwise._syntax.session import current
from loopwise._trace.scalars import Scalar

OPERATORS: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.MatMult: "matmul", ast.Pow: "pow"},
    **{ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod"},
    **{ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor"},
    **{ast.LShift: "lshift", ast.RShift: "rshift"},
    **{ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"},
    **{ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"},
}


def evaluate(node: ast.expr, frame: Frame) -> Any:
    return current().outside.settle(_reference(node, frame))


def _reference(node: ast.expr, frame: Frame) -> Any:
    """Evaluate, but leave a container from outside uncopied: `CONFIG["k"]` reads only one item."""
    handler = _HANDLERS.get(type(node))
    if handler is None:
        current().at(frame, node)
        raise unsupported(node)
    return handler(node, frame)


def unsupported(node: ast.AST) -> TraceError:
    return TraceError(
        f"compiled code cannot contain this kind of syntax ({type(node).__name__})",
        "Move it out of the function, or write it with plain loops and branches.",
    )


def condition(node: ast.expr, frame: Frame) -> Scalar:
    """An expression's truth. `and` and `or` then need no common type for their operands."""
    if isinstance(node, ast.BoolOp):
        return (all_hold if isinstance(node.op, ast.And) else _any_holds)(node.values, frame)
    value = evaluate(node, frame)
    current().at(frame, node)
    return operators.truth(value)


def all_hold(tests: Sequence[ast.expr], frame: Frame) -> Scalar:
    if len(tests) <= 1:
        return condition(tests[0], frame) if tests else True
    first = condition(tests[0], frame)
    return control.branch(first, lambda: all_hold(tests[1:], frame), lambda: False)


def _any_holds(tests: Sequence[ast.expr], frame: Frame) -> Scalar:
    first = condition(tests[0], frame)
    if len(tests) == 1:
        return first
    return control.branch(first, lambda: True, lambda: _any_holds(tests[1:], frame))


def _boolean(node: ast.BoolOp, frame: Frame, position: int = 0) -> Any:
    value = evaluate(node.values[position], frame)
    if position == len(node.values) - 1:
        return value
    current().at(frame, node)
    arms = [lambda: _boolean(node, frame, position + 1), lambda: value]
    if isinstance(node.op, ast.Or):
        arms.reverse()
    return usable(control.branch(operators.truth(value), *arms))


def _conditional(node: ast.IfExp, frame: Frame) -> Any:
    arms = lambda: evaluate(node.body, frame), lambda: evaluate(node.orelse, frame)
    return usable(control.branch(condition(node.test, frame), *arms))


def _comparison(node: ast.Compare, frame: Frame) -> Any:
    def rest(left: Any, position: int) -> Any:
        right = evaluate(node.comparators[position], frame)
        current().at(frame, node)
        result = _compare(node.ops[position], left, right)
        if position == len(node.ops) - 1:
            return result
        holds = operators.truth(result)
        return control.branch(holds, lambda: rest(right, position + 1), lambda: result)

    return usable(rest(evaluate(node.left, frame), 0))


def _compare(operator: ast.cmpop, left: Any, right: Any) -> Any:
    if isinstance(operator, ast.Is | ast.IsNot):
        result = operators.is_same(left, right)
    elif isinstance(operator, ast.In | ast.NotIn):
        result = operators.contains(right, left)
    else:
        return operators.binary(OPERATORS[type(operator)], left, right)
    return operators.negation(result) if isinstance(operator, ast.IsNot | ast.NotIn) else result


def _binary(node: ast.BinOp, frame: Frame) -> Any:
    left, right = evaluate(node.left, frame), evaluate(node.right, frame)
    current().at(frame, node)
    name = OPERATORS[type(node.op)]
    if frame.is_torch:
        left, right = tensors.bridge().operands(name, left, right)
    return operators.binary(name, left, right)


def _unary(node: ast.UnaryOp, frame: Frame) -> Any:
    if isinstance(node.op, ast.Not):
        return operators.negation(condition(node.operand, frame))
    operand = evaluate(node.operand, frame)
    current().at(frame, node)
    return operators.unary(OPERATORS[type(node.op)], operand)


def _name(node: ast.Name, frame: Frame) -> Any:
    current().at(frame, node)
    value = names.load(frame, node.id)
    return sharing.refreshed(value) if frame.is_torch else value


def _walrus(node: ast.NamedExpr, frame: Frame) -> Any:
    value = evaluate(node.value, frame)
    names.store(frame, node.target.id, value)
    return value


def _attribute(node: ast.Attribute, frame: Frame, is_called: bool = False) -> Any:
    holder = _reference(node.value, frame)
    current().at(frame, node)
    name = frame.mangled(node.attr)
    value = access.load_attribute(holder, name, is_torch=frame.is_torch, is_called=is_called)
    return sharing.refreshed(value) if frame.is_torch else value


def _subscript(node: ast.Subscript, frame: Frame) -> Any:
    holder, key = _reference(node.value, frame), evaluate(node.slice, frame)
    current().at(frame, node)
    return (sharing.load_item if frame.is_torch else access.load_item)(holder, key)


def _slice(node: ast.Slice, frame: Frame) -> slice:
    return slice(*(each and evaluate(each, frame) for each in (node.lower, node.upper, node.step)))


def _spread(nodes: Iterable[ast.expr], frame: Frame) -> list[Any]:
    values: list[Any] = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            values.extend(iteration.items(evaluate(node.value, frame)))
        else:
            values.append(evaluate(node, frame))
    return values


def _entries(mapping: Any) -> list[tuple[Any, Any]]:
    settle = current().outside.settle
    return [(key, settle(access.load_item(mapping, key))) for key in iteration.items(mapping)]


def _dict(node: ast.Dict, frame: Frame) -> Any:
    entries = []
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            entries += _entries(evaluate(value, frame))
        else:
            entries.append((evaluate(key, frame), evaluate(value, frame)))
    for key, _ in entries:
        current().outside.expose(key)
    return current().heap.new(dict(entries))


def _makes_array(function: Any) -> bool:
    if current().has_registrations:
        return False
    is_known = getattr(function, "__module__", None) in ("numpy", "loopwise.xp")
    return is_known and getattr(function, "__name__", None) in ("array", "asarray", "stack")


def _call(node: ast.Call, frame: Frame) -> Any:
    if isinstance(node.func, ast.Attribute):
        function = current().outside.settle(_attribute(node.func, frame, is_called=True))
    else:
        function = evaluate(node.func, frame)
    match node.args:
        case [ast.ListComp() as only] if not node.keywords and any(
            function is f for f in (sum, min, max)
        ):
            args: list[Any] = [comprehensions.Generator(only, frame)]  # so that it can be a loop
        case [ast.ListComp() as only] if not node.keywords and _makes_array(function):
            args = [comprehensions.for_array(only, frame)]
            if type(args[0]) is not list:
                return args[0]
        case [ast.GeneratorExp(), *_] if function is next:  # nothing else can use the rest of it
            function, args = prelude.first, _spread(node.args, frame)
        case [] if function is super:
            args = calls.implicit_super_arguments(frame)
        case _:
            args = _spread(node.args, frame)
    kwargs = {}
    for keyword in node.keywords:
        value = evaluate(keyword.value, frame)
        for name, argument in [(keyword.arg, value)] if keyword.arg else _entries(value):
            if name in kwargs:
                raise TypeError(f"got multiple values for keyword argument {name!r}")
            kwargs[name] = argument
    current().at(frame, node)
    if frame.is_torch and (tensors.is_leaf(function) or inspect.isbuiltin(function)):
        args, kwargs = sharing.all_refreshed((args, kwargs))
    return calls.call(function, args, kwargs)


def _text(node: ast.JoinedStr, frame: Frame) -> Any:
    parts = [evaluate(part, frame) for part in node.values]
    return Deferred("".join, parts) if is_traced(parts) else "".join(parts)


def _formatted(node: ast.FormattedValue, frame: Frame) -> Any:
    value = evaluate(node.value, frame)
    if node.conversion >= 0:
        convert = {"s": str, "r": repr, "a": ascii}[chr(node.conversion)]
        value = calls.call(convert, [value], {})
    specification = evaluate(node.format_spec, frame) if node.format_spec else ""
    return calls.call(format, [value, specification], {})


_HANDLERS: dict[type, Callable[[Any, Frame], Any]] = {
    ast.Constant: lambda node, frame: node.value,
    ast.Name: _name,
    ast.NamedExpr: _walrus,
    ast.Attribute: _attribute,
    ast.Subscript: _subscript,
    ast.Slice: _slice,
    ast.BinOp: _binary,
    ast.UnaryOp: _unary,
    ast.BoolOp: _boolean,
    ast.Compare: _comparison,
    ast.IfExp: _conditional,
    ast.Call: _call,
    ast.Lambda: lambda node, frame: calls.Closure(node, frame),
    ast.Tuple: lambda node, frame: tuple(_spread(node.elts, frame)),
    ast.List: lambda node, frame: current().heap.new(_spread(node.elts, frame)),
    ast.Set: lambda node, frame: current().heap.new(set(_spread(node.elts, frame))),
    ast.Dict: _dict,
    ast.Yield: lambda node, frame: generators.evaluate(node, frame),
    ast.YieldFrom: lambda node, frame: generators.evaluate(node, frame),
    ast.JoinedStr: _text,
    ast.FormattedValue: _formatted,
    **dict.fromkeys(
        (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp),
        lambda node, frame: comprehensions.evaluate(node, frame),
    ),
}
