"""A call inside `torch.compile`. Importing this imports Dynamo.

Dynamo cannot trace loopwise's compiler, so that runs for real while Dynamo waits, on stand-ins for
the arguments. What Dynamo then traces is the gathering of the kernel's inputs, so that captured
tensors are inputs of its graph, and one call that it leaves to AOTAutograd.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch._dynamo.comptime import comptime
from torch._dynamo.eval_frame import set_code_exec_strategy
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import GlobalSource
from torch._dynamo.types import FrameAction, FrameExecStrategy
from torch._dynamo.variables import (
    NumpyNdarrayVariable,
    SymNodeVariable,
    TensorVariable,
    UserDefinedObjectVariable,
    VariableTracker,
)

from loopwise._errors import LoopwiseError
from loopwise._hosts.seeds import NEEDS_KEY
from loopwise._hosts.torch import HOST
from loopwise._hosts.torch.host import are_bfloat16, narrowed, widened
from loopwise._hosts.torch.keys import kernel_of, key_of
from loopwise._hosts.torch.plans import Plan, Planner, follow
from loopwise._hosts.torch.tensors import Tensor, present_value
from loopwise._trees import Layout, is_record, split

Form = tuple[type, tuple[Any, ...], tuple[Any, ...]] | None  # a tree's type, keys and children


class _Call(NamedTuple):
    key: str
    plan: Plan
    is_bfloat16: bool
    rebuild: Callable[..., Any]  # the result, from the kernel's outputs


class _UnplannableError(Exception):
    """Says why a call cannot go into a graph."""


def call(function: Any, args: Sequence[Any], kwargs: dict[str, Any], reports_success: bool) -> Any:
    """Dynamo traces this in place of `Function._call`."""
    comptime(_keep_dynamo_out)
    # A bound method or a copy with options may have been made by the traced code itself.
    leaves = [function._original or function, *function._receiver]
    form = _flatten((dict(function._settings), args, kwargs, reports_success), leaves)  # noqa: F841
    planned: Any = None
    comptime(_set_planned)
    if isinstance(planned, str):
        torch._dynamo.graph_break(msg=planned)
    elif (inputs := follow(planned.plan, leaves, _is_same)) is None:
        torch._dynamo.graph_break(msg="the compiled code changes what a loopwise function reads")
    else:
        return planned.rebuild(_in_graph(planned.key, planned.is_bfloat16, *inputs))
    return _outside_graph(function, args, kwargs, reports_success)


def _apply(key: str, is_bfloat16: bool, *tensors: Tensor) -> tuple[Tensor, ...]:
    results = HOST.call(kernel_of(key), [widened(tensor) for tensor in tensors])
    return tuple(map(narrowed, results) if is_bfloat16 else results)


def _call_eagerly(function: Any, args: Any, kwargs: Any, reports_success: bool) -> Any:
    return function._call(args, kwargs, reports_success=reports_success)


_in_graph = torch.compiler.allow_in_graph(_apply)
_outside_graph = torch.compiler.disable(_call_eagerly)


def _flatten(tree: Any, leaves: list[Any]) -> Form:
    """Into plain tuples, which Dynamo can hand over as constants."""
    if (parts := _split_record(tree) if is_record(tree) else split(tree)) is None:
        leaves.append(tree)
        return None
    return parts[0].type, parts[0].keys, tuple([_flatten(child, leaves) for child in parts[1]])


def _split_record(record: Any) -> tuple[Layout, list[Any]]:
    """Dynamo cannot trace the `__getstate__` that `split` uses."""
    items = {} if hasattr(type(record), "__slots__") else dict(vars(record))
    for field in dataclasses.fields(record):
        items[field.name] = getattr(record, field.name)
    return Layout(type(record), tuple(items)), list(items.values())


def _build(form: Form, leaves: Iterator[Any]) -> Any:
    if form is None:
        return next(leaves)
    return Layout(form[0], form[1]).build([_build(child, leaves) for child in form[2]])


def _translator(context: Any) -> Any:
    """For functions that run for real, with Dynamo's view of their caller's variables."""
    return context._i_will_not_complain_if_bc_breaks_InstructionTranslator()


def _keep_dynamo_out(context: Any) -> None:
    """After a graph break Python makes the call, and Dynamo would compile the compiler's frames."""
    cls = _translator(context).symbolic_locals["function"].python_type()
    never = FrameExecStrategy(FrameAction.SKIP, FrameAction.SKIP)
    for method in (cls.__call__, cls.attempt):
        set_code_exec_strategy(method.__code__, never)


def _is_same(value: Any, expected: Any) -> bool:
    """Dynamo's own `is` guards only a function's code, which closures share."""
    is_same = False
    comptime(_set_is_same)
    return is_same


def _set_is_same(context: Any) -> None:
    translator = _translator(context)
    variables = translator.symbolic_locals
    with contextlib.suppress(_UnplannableError):
        value, expected = (_stand_in(variables[name].realize()) for name in ("value", "expected"))
        variables["is_same"] = VariableTracker.build(translator, value is expected)


def _set_planned(context: Any) -> None:
    translator = _translator(context)
    variables = translator.symbolic_locals
    try:
        planned = _plan(variables["form"].as_python_constant(), variables["leaves"].items)
    except (_UnplannableError, TypeError, ValueError, LoopwiseError) as error:
        if NEEDS_KEY in str(error):  # any other is met again after the graph break
            raise
        variables["planned"] = VariableTracker.build(translator, f"loopwise: {error}")
    else:
        # As a global it lives as long as the compiled code, and what it leads to is guarded.
        name = translator.output.install_global_by_id("__loopwise_call", planned)
        variables["planned"] = VariableTracker.build(translator, planned, GlobalSource(name))


def _plan(form: Form, variables: Sequence[Any]) -> _Call:
    variables = [variable.realize() for variable in variables]
    leaves = [_stand_in(variable) for variable in variables]
    # Equal numbers can be one object, so binding is repeated with others to see where each goes.
    markers = [_marker(leaf, position) for position, leaf in enumerate(leaves)]
    function, args, kwargs, reports_success = _unpack(form, leaves)
    found = function._find_for_graph(args, kwargs, reports_success)
    if found is None:
        raise _UnplannableError(
            f'{function.__name__} has backend="python" or out=, or reads what cannot be watched'
        )
    trace, arrays, rebuild = found
    numpy_leaves = {id(x) for x, v in zip(leaves, variables, strict=True) if _is_numpy(v)}
    if not any(isinstance(x, torch.Tensor) and id(x) not in numpy_leaves for x in arrays):
        raise _UnplannableError(f"{function.__name__} is called with no tensor")
    marked = function._prepare(*_unpack(form, markers)[1:3], reports_success)[0]
    planner = Planner(markers, trace.reads, [*marked.roots, function.py_func])
    plan = planner.plan(marked.arrays, arrays)
    for position, variable in enumerate(variables):
        if position not in plan.inputs and _is_symbolic_number(variable):
            variable.evaluate_expr()  # the trace may depend on its value
    return _Call(key_of(trace.kernel, is_recorded=True), plan, are_bfloat16(arrays), rebuild)


def _unpack(form: Form, leaves: Sequence[Any]) -> tuple[Any, Any, Any, bool]:
    count = len(leaves) - _size(form)
    settings, args, kwargs, reports_success = _build(form, iter(leaves[count:]))
    function = leaves[0]._variant(frozenset(settings.items()), tuple(leaves[1:count]))
    return function, args, kwargs, reports_success


def _size(form: Form) -> int:
    return 1 if form is None else sum(map(_size, form[2]))


def _marker(leaf: Any, position: int) -> Any:
    return type(leaf)(2**40 + position) if type(leaf) in (int, float) else leaf


def _is_numpy(variable: Any) -> bool:
    return isinstance(variable, NumpyNdarrayVariable)


def _is_symbolic_number(variable: Any) -> bool:
    return isinstance(variable, SymNodeVariable)


def _stand_in(variable: Any) -> Any:
    """A real value that traces as this one of Dynamo's would."""
    if isinstance(variable, TensorVariable):
        example = variable.as_proxy().node.meta["example_value"]
        shape = HOST.describe(example).shape
        return torch.empty(shape, dtype=example.dtype, device="meta")
    if _is_symbolic_number(variable):
        if (number := present_value(variable.sym_num)) is None:
            raise _UnplannableError("a number that depends on a tensor's data must stay a tensor")
        return variable.evaluate_expr() if isinstance(number, torch.SymBool) else number
    if variable.is_python_constant():
        value = variable.as_python_constant()
    elif isinstance(variable, UserDefinedObjectVariable) and variable.source:
        value = variable.value
    else:
        raise _UnplannableError(
            f"an argument of type {variable.python_type().__name__} is made by the compiled code; "
            "make it outside, or pass tensors in a tuple, a dict or a dataclass"
        )
    if variable.source and (callable(value) or isinstance(variable, UserDefinedObjectVariable)):
        install_guard(variable.source.make_guard(GuardBuilder.ID_MATCH))
    return value
