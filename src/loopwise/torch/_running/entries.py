"""Runs an entry of the table: inside the trace that is under way, or else as a cached kernel."""

import functools
import inspect
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from loopwise._backends.kernel import Kernel
from loopwise._environment import current_environment
from loopwise._hosts.torch.tensors import TORCH_DTYPES, Tensor
from loopwise._ir.graph import Value
from loopwise._ir.types import INT64, Type
from loopwise._options import Options
from loopwise._trace.builder import untraced
from loopwise._trace.scalars import cast, wrap
from loopwise._trace.values import from_graph
from loopwise.torch._aten.table import Entry
from loopwise.torch._running import forms, kernels, tensors
from loopwise.torch._running.dtypes import HALVES, UnservedError, computed, converted, rounded
from loopwise.torch._running.schemas import PLACEMENT, Call, arguments, leaves, mapped
from loopwise.torch._running.tensors import Form

# In a trace, results of constants are constants, which Python can read, up to this many entries.
_LARGEST_CONSTANT = 2**16
_ON_CONSTANTS = Options(backend="numpy")
_MOST_FOR_A_FAMILY = 64
_KEY_RANGE = -(2**63), 2**63 - 1


class Setting(NamedTuple):
    options: Options
    is_capturing: bool = False  # inside a trace of loopwise's
    may_hold: bool = False  # whether values that are not in memory may turn up
    is_on_device: bool = False  # whether JAX keeps its arrays outside the CPU's memory


@dataclass(frozen=True)
class _Input:
    """In place of a tensor, or of a number that need not be a constant."""

    position: int
    dtype: Any  # what it is promoted to, if anything


class _Template(NamedTuple):
    call: Call  # as the entry takes it
    numbers: list[Any]  # the inputs that come after the tensors
    results: Any
    is_seeded: bool


class _Plan(NamedTuple):
    kernel: Kernel
    inputs: Sequence[int]  # among the tensors, the numbers and the key
    results: Any
    numbers: Sequence[Any] = ()


_PLANS, _KERNELS, _FIRST_NUMBERS = forms.Cache(), forms.Cache(), forms.Cache()


def run(entry: Entry, call: Call, setting: Setting) -> Any:
    """The call's results, or `NotImplemented`."""
    given: list[Tensor] = []
    key = forms.signature(call, given)
    if entry.is_concrete:
        return _run_concrete(entry, call, given, setting)
    arrays = [tensors.read(tensor) for tensor in given]
    options = setting.options
    if setting.is_capturing:
        template = _template(entry, call, key)
        if template is NotImplemented:
            return template
        if template.is_seeded or any(map(kernels.is_traced, arrays)) or _is_large(template):
            if template.is_seeded and _generator(call) not in (None, torch.default_generator):
                raise UnservedError("with a generator of its own inside compiled code")
            return _run_traced(entry, template, arrays)
        options = _ON_CONSTANTS
    if (plan := _PLANS.get((key, options))) is None:
        plan = _PLANS.keep((key, options), _plan(entry, call, key, arrays, options))
    if plan is NotImplemented:
        return plan
    arrays += plan.numbers
    inputs = [arrays[n] if n < len(arrays) else _drawn_key(call) for n in plan.inputs]
    outputs = kernels.run(plan.kernel, inputs, in_jax=setting.is_on_device)
    return _as_tensors(plan.results, outputs, setting.may_hold)


def draw(generator: Any = None) -> int:
    """64 bits from torch's generator, which is the only state that there is."""
    with tensors.unwatched(), torch._C.DisableTorchFunction():
        key = torch.empty((), dtype=torch.int64, device="cpu")
        return int(key.random_(_KEY_RANGE[0], None, generator=generator))


def _generator(call: Call) -> Any:
    return next((x for argument, x in call.bound() if argument.name == "generator"), None)


def _drawn_key(call: Call) -> Any:
    return np.array(draw(_generator(call)), INT64)


def _as_tensors(results: Any, outputs: Sequence[Any], may_hold: bool) -> Any:
    pending = iter(outputs)
    return mapped(
        lambda x: tensors.new(x, next(pending), may_hold=may_hold) if type(x) is Form else x,
        results,
    )


@functools.cache
def _extras(entry: Entry, op: Any) -> frozenset[str]:
    """The names of the entry's parameters that the schema's positional arguments leave."""
    count = sum(not (each.is_keyword or each.name in PLACEMENT) for each in arguments(op))
    parameters = enumerate(inspect.signature(entry.function).parameters.values())
    return frozenset(x.name for n, x in parameters if n >= count or x.kind is x.KEYWORD_ONLY)


def _template(entry: Entry, call: Call, key: Hashable) -> Any:
    results = None if entry.is_concrete else forms.results(call, key)
    if results is NotImplemented:
        if call.op._schema.returns:
            return results
        results = None
    count = len(call.tensors())
    positions, numbers = iter(range(count)), list[Any]()
    promoted = _promoted(call, results) if entry.promotes else None
    is_comparison = entry.promotes and leaves(results)[0].dtype is torch.bool

    def stand_in(dtype: Any, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return _Input(next(positions), dtype)
        if isinstance(value, torch.dtype):
            return computed(value)
        if dtype is not None and isinstance(value, int | float):
            numbers.append(_number(value, dtype, is_comparison))
        elif type(value) is float and not entry.is_concrete:
            numbers.append(value)
        else:
            return value
        return _Input(count + len(numbers) - 1, None)

    # Tensors are numbered in the order of the call, in which keywords may come in any order.
    bound = {argument.name: (argument, value) for argument, value in call.bound()}
    order = dict.fromkeys([*list(bound)[: len(call.args)], *call.kwargs, *bound])
    values = {}
    for argument, value in map(bound.__getitem__, order):
        dtype = promoted if _is_operand(argument.type) else None
        values[argument.name] = mapped(functools.partial(stand_in, dtype), value)
    kept = [argument for argument, _ in bound.values() if argument.name not in PLACEMENT]
    args = [values[argument.name] for argument in kept if not argument.is_keyword]
    kwargs = {argument.name: values[argument.name] for argument in kept if argument.is_keyword}
    is_seeded = "key" in _extras(entry, call.op)
    return _Template(Call(call.op, args, kwargs), numbers, results, is_seeded)


def _is_operand(type: str) -> bool:
    return "Tensor" in type or "number" in type


def _promoted(call: Call, results: Any) -> Any:
    if (dtype := leaves(results)[0].dtype) is not torch.bool:
        return dtype
    operands = leaves([value for argument, value in call.bound() if _is_operand(argument.type)])
    rules = torch._prims_common
    kind = rules.ELEMENTWISE_TYPE_PROMOTION_KIND.NO_OPMATH
    return rules.elementwise_dtypes(*operands, type_promotion_kind=kind)[1]


def _number(value: float, dtype: Any, is_comparison: bool) -> Any:
    """Arithmetic on 16-bit floats takes a number at a greater precision than a comparison."""
    with np.errstate(all="ignore"):
        number = np.asarray(value).astype(computed(dtype))
        if dtype in HALVES and is_comparison:
            number = rounded(number, dtype)
        return number[()]


def _is_large(template: _Template) -> bool:
    sizes = (math.prod(x.shape) for x in leaves(template.results) if isinstance(x, Form))
    return sum(sizes) > _LARGEST_CONSTANT


def _evaluate(entry: Entry, template: _Template, inputs: Sequence[Any], key: Any) -> Any:
    """A graph value for each `Form` among the results, which are given again as they turn out."""

    def argument(x: Any) -> Any:
        if not isinstance(x, _Input):
            return x
        value = inputs[x.position]
        if not isinstance(value, Value):
            return value
        return from_graph(value if x.dtype is None else cast(value, computed(x.dtype)))

    extras = {"key": key} if template.is_seeded else {}
    if "result" in _extras(entry, template.call.op):
        extras["result"] = mapped(lambda x: x.type if isinstance(x, Form) else x, template.results)
    found = template.call.map(argument).run(functools.partial(entry.function, **extras))
    if found is NotImplemented:
        return found
    pairs = list(zip(leaves(template.results), leaves(found), strict=True))
    kept = iter([None if x is None else form for form, x in pairs])
    values = [
        _as_result(template.call.op, form, x)
        for form, x in pairs
        if isinstance(form, Form) and x is not None
    ]
    return mapped(lambda _: next(kept), template.results), values


def _as_result(op: Any, form: Form, found: Any) -> Value:
    value = kernels.as_value(found)
    if value.type.shape != form.shape:
        raise RuntimeError(
            f"loopwise's {op} gives the shape {value.type.shape}, and torch's gives {form.shape}"
        )
    return converted(value, form.dtype)


def _run_traced(entry: Entry, template: _Template, arrays: Sequence[Any]) -> Any:
    key = None
    if template.is_seeded:
        from loopwise import random

        key = random.integers(*_KEY_RANGE)
    inputs = [*map(kernels.as_value, arrays), *template.numbers]
    if (found := _evaluate(entry, template, inputs, key)) is NotImplemented:
        return found
    return _as_tensors(found[0], [*map(from_graph, found[1])], may_hold=True)


def _plan(entry: Entry, call: Call, key: Hashable, arrays: Sequence[Any], options: Options) -> Any:
    """A number is a constant until it is seen to change, and again if the entry tests it."""
    if (template := _template(entry, call, key)) is NotImplemented:
        return template
    types = [*map(kernels.type_of, arrays)]
    texts = [repr(number) for number in template.numbers]
    family = entry, repr((template.call, template.results, types, [*map(type, template.numbers)]))
    first = _FIRST_NUMBERS.get(family) or _FIRST_NUMBERS.keep(family, list(texts))
    first[:] = [old if old == text else None for old, text in zip(first, texts, strict=True)]
    numbers = [np.array(number) for number in template.numbers]
    known = _KERNELS.get((family, options)) or _KERNELS.keep((family, options), [])
    for constants, plan in known:
        if all(texts[n] == text for n, text in constants.items()):
            return plan._replace(numbers=numbers)
    constants, results = {}, None

    def body(*params: Value | None) -> Sequence[Value]:
        nonlocal results
        inputs = list[Any](params)
        for n, number in enumerate(template.numbers):
            param = params[len(types) + n]
            if param is None or first[n] is not None:
                inputs[len(types) + n], constants[n] = number, texts[n]
            else:
                inputs[len(types) + n] = wrap(param, weak=type(number) is float)
        key = wrap(inputs[-1]) if template.is_seeded else None
        found = _evaluate(entry, template, inputs, key)
        results, values = (found, []) if found is NotImplemented else found
        return list(values)

    current_environment()._log("trace %s", call.op)
    every = [*types, *map(kernels.type_of, numbers), *[Type(INT64)] * template.is_seeded]
    optional = range(len(types), len(types) + len(numbers))
    with untraced():
        kernel = kernels.build(str(call.op), every, body, options, optional)
    if results is NotImplemented:
        return results
    plan = _Plan(*kernels.trimmed(kernel), results)
    known[:] = [(constants, plan), *known[:_MOST_FOR_A_FAMILY]]
    return plan._replace(numbers=numbers)


def _run_concrete(entry: Entry, call: Call, given: Sequence[Tensor], setting: Setting) -> Any:
    template = _template(entry, call, None)
    use = f"given to {call.op}, whose result's shape depends on its values"
    arrays = [np.array(tensors.concrete(tensors.read(tensor), use)) for tensor in given]
    if template.is_seeded and setting.is_capturing:
        raise UnservedError("inside compiled code")
    extras = {"key": _drawn_key(call)[()]} if template.is_seeded else {}
    filled = template.call.map(lambda x: arrays[x.position] if isinstance(x, _Input) else x)
    with untraced(), np.errstate(all="ignore"):
        found = filled.run(functools.partial(entry.function, **extras))
    half = next((tensor.dtype for tensor in given if tensor.dtype in HALVES), None)

    def as_tensor(x: Any) -> Any:
        if not hasattr(x, "dtype"):
            return x
        array, dtype = np.asarray(x), TORCH_DTYPES[x.dtype]
        if half and dtype is torch.float32:
            array, dtype = rounded(array, half), half
        return tensors.new(Form.contiguous(dtype, array.shape), array, may_hold=setting.may_hold)

    return mapped(as_tensor, found)
