"""Where each input of a kernel comes from, in a form that Dynamo can follow and guard.

A trace's own steps use functions that Dynamo cannot trace, and start from arguments already bound
to parameters. A plan's start from the leaves of the call, and only take attributes and items.
"""

import operator
from collections.abc import Callable, Sequence
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch

from loopwise._hosts.torch.tensors import CPU, Tensor, as_tensor
from loopwise._syntax import guards
from loopwise._syntax.guards import Raised, Reads
from loopwise._syntax.objects import StandIn
from loopwise._syntax.outside import BY_IDENTITY

_COMPARED = (bool, int, float, str, type(None), frozenset, torch.dtype)


class Plan(NamedTuple):
    """Its values are numbered: the call's leaves, and then one for each step."""

    steps: list[tuple[int | None, str, Any]]  # the holder, how to read it, and the key
    checks: list[tuple[int, str, Any]]  # the value, what to compare, and what it must be
    inputs: list[int]


def follow(
    plan: Plan, leaves: Sequence[Any], is_same: Callable[[Any, Any], bool]
) -> list[Tensor] | None:
    """Runs under Dynamo. `None` if the code being compiled has changed what the trace read."""
    values = list(leaves)
    for holder, how, key in plan.steps:
        if holder is None:
            values.append(key)
        else:
            values.append(getattr(values[holder], key) if how == "." else values[holder][key])
    for position, what, expected in plan.checks:
        value = values[position]
        if not (is_same(value, expected) if what == "identity" else _holds(value, what, expected)):
            return None
    return [_as_input(values[position]) for position in plan.inputs]


def _holds(value: Any, what: str, expected: Any) -> Any:
    if what == "value":
        return isinstance(value, type(expected)) and value == expected
    if what == "length":
        return len(value) == expected
    if what == "absence":
        return not hasattr(value, expected)
    return isinstance(value, torch.Tensor) and (value.dtype, tuple(value.shape)) == expected


def _as_input(value: Any) -> Tensor:
    if isinstance(value, torch.Tensor):
        return value
    if isinstance(value, (np.ndarray, np.generic)):  # Dynamo cannot make their union
        return torch.as_tensor(value)
    if isinstance(value, float):  # a product is one of the few uses that do not fix its value
        return torch.ones((), dtype=torch.float64, device="cpu") * value
    dtype = torch.bool if isinstance(value, bool) else torch.int64
    return torch.full((), value, dtype=dtype, device="cpu")


def _is_fixed_by_identity(value: Any) -> bool:
    """Each read of a method makes a new object, so only what is read from that is watched."""
    if isinstance(value, BuiltinFunctionType):
        return isinstance(value.__self__, ModuleType | None)
    return isinstance(value, BY_IDENTITY)


def step_values(reads: Reads, roots: Sequence[Any]) -> list[Any]:
    """The roots, and then what each step reads, without its guard."""
    values: list[Any] = [roots]
    for step in reads.steps:
        try:
            values.append(step.fetch(values[step.parent], step.key))
        except Exception as error:
            values.append(Raised(error))
    return values


class Planner:
    """`leaves` must be distinct objects, apart from those that Dynamo treats as constants."""

    def __init__(self, leaves: Sequence[Any], reads: Reads, roots: Sequence[Any]) -> None:
        self._plan = Plan([], [], [])
        self._leaves = {id(leaf): position for position, leaf in enumerate(leaves)}
        self._leaf_count = len(leaves)
        self._reads, self._values = reads, step_values(reads, roots)
        self._positions: dict[int, int] = {}

    def plan(self, batched: Sequence[Any], arrays: Sequence[Any]) -> Plan:
        """`batched` has the first inputs as the roots do; `arrays` has the values of them all."""
        hidden = [step for step, _ in self._reads.hidden]
        sources = [*batched, *(self._values[step] for step in hidden)]
        for source, step, array in zip(
            sources, [*[0] * len(batched), *hidden], arrays, strict=True
        ):
            self._plan.inputs.append(self._input(source, step, array))
        for step in range(1, len(self._values)):
            if step not in hidden:
                self._watch(step)
        return self._plan

    def _input(self, source: Any, step: int, array: Any) -> int:
        if id(source) in self._leaves:
            return self._leaves[id(source)]
        if not step or isinstance(source, list | tuple):
            return self._add(None, "", as_tensor(array, CPU))
        if isinstance(source, torch.Tensor):
            self._check(step, "type", (source.dtype, tuple(source.shape)))
        return self._position(step)

    def _watch(self, number: int) -> None:
        step, value = self._reads.steps[number - 1], self._values[number]
        if id(value) in self._leaves and not isinstance(value, _COMPARED):
            return
        if not self._route(number):
            return
        if isinstance(value, Raised):
            if step.fetch is getattr:
                self._check(step.parent, "absence", step.key)
        elif type(value) in _COMPARED:
            if value == value:  # NaN cannot be compared
                self._check(number, "value", value)
        elif _is_fixed_by_identity(value):
            self._check(number, "identity", value)
        elif type(value) in (list, tuple, dict):
            self._check(number, "length", len(value))

    def _check(self, step: int, what: str, expected: Any) -> None:
        self._plan.checks.append((self._position(step), what, expected))

    def _route(self, number: int) -> tuple[Callable[[], int], str, Any] | None:
        """A step's holder, and how to read it; `None` for one to take as a constant."""
        parent, fetch, key, _ = self._reads.steps[number - 1]
        holder = self._values[parent]
        if fetch is guards.global_variable and key in holder.__globals__:
            return lambda: self._add(None, "", holder.__globals__), "[]", key
        if fetch is guards.cell_variable:
            return lambda: self._add(None, "", holder.__closure__[key]), ".", "cell_contents"
        if self._is_argument(parent) or isinstance(holder, FunctionType):
            return None
        if fetch in (getattr, operator.getitem, guards.stored_item):
            return lambda: self._position(parent), "." if fetch is getattr else "[]", key
        return None

    def _is_argument(self, number: int) -> bool:
        """Whether it is a container of leaves, which Dynamo has already taken apart."""
        if not number:
            return True
        step = self._reads.steps[number - 1]
        is_leaf = id(self._values[number]) in self._leaves
        is_call = isinstance(self._values[number], FunctionType | MethodType | StandIn)
        is_outside = is_leaf or is_call or step.fetch is guards.constant
        return not is_outside and self._is_argument(step.parent)

    def _position(self, number: int) -> int:
        if number not in self._positions:
            value = self._values[number]
            if id(value) in self._leaves and not isinstance(value, _COMPARED):
                self._positions[number] = self._leaves[id(value)]
            elif route := self._route(number):
                self._positions[number] = self._add(route[0](), *route[1:])
            else:
                self._positions[number] = self._add(None, "", value)
        return self._positions[number]

    def _add(self, holder: int | None, how: str, key: Any) -> int:
        self._plan.steps.append((holder, how, key))
        return self._leaf_count + len(self._plan.steps) - 1
