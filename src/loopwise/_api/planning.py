"""Turns a call that Python has just made into a plan for the native entry.

The plan checks all that the choice of the trace rested on: the setting, the form of each argument,
and the trace's guards. A step or a guard that has no instruction is a call back into Python.
"""

import functools
import operator
import sys
from collections.abc import Iterator, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from loopwise import _environment as environments
from loopwise._api.parameters import Arguments, Parameters, Role
from loopwise._api.results import Results
from loopwise._api.tracing import Trace
from loopwise._backends import python
from loopwise._backends.native import target
from loopwise._backends.native.plans import Held, Writer
from loopwise._backends.native.replay import Replay
from loopwise._backends.native.shortcuts import Plan, UnplannableError
from loopwise._codegen.entry import Op
from loopwise._syntax import guards
from loopwise._syntax.guards import Raised, Reads, Step
from loopwise._trace.builder import ACTIVE
from loopwise._trees import LEAF, Structure, flatten


class Call(NamedTuple):
    """The entry's arguments, and so its first registers."""

    args: Sequence[Any]
    kwargs: dict[str, Any]
    settings: frozenset[Any]
    receiver: tuple[Any, ...]
    reports_success: bool

    def held(self, name: str) -> Held:
        return Held(self._fields.index(name), getattr(self, name))


def plan(
    function: Any,
    call: Call,
    registries: object,
    arguments: Arguments,
    trace: Trace,
    inputs: Sequence[Any],
    result: Any,
) -> Plan:
    if trace.reads.is_volatile:
        raise UnplannableError
    results = [x for n, x in enumerate(flatten(result)[0]) if n not in trace.results.fixed]
    replay = Replay(trace.kernel, inputs, results)
    writer = replay.writer
    _check_setting(writer, call, registries)
    keywords = _keywords(writer, call.held("kwargs"))
    has_out = "out" in keywords and "out" not in arguments.parameters.names
    out = _out(writer, keywords.pop("out")) if has_out else []
    leaves = _leaves(writer, call, keywords, arguments)
    roots, taken = [], 0
    for leaf, is_array in zip(leaves, arguments.are_arrays, strict=True):
        if not is_array:
            roots.append(leaf)
        elif type(leaf.value) in (np.ndarray, inputs[taken].dtype.type):
            replay.take(taken, leaf)
            taken += 1
        else:
            raise UnplannableError
    steps = _retake(writer, trace.reads, [*roots, Held(writer.constant(function), function)])
    for position, (step, _) in enumerate(trace.reads.hidden, taken):
        replay.take(position, steps[step])
    return writer.finish(_build(writer, trace.results, replay.run(out, gives_scalars=True)))


def _check_setting(writer: Writer, call: Call, registries: object) -> None:
    writer.expect(*call.held("reports_success"))
    writer.expect(*call.held("settings"), _same_settings(call.settings))
    for variable in (ACTIVE, python.IS_RUNNING, target.CHOSEN):
        writer.expect(writer.give(Op.ASK, 0, writer.keep(variable.get)), variable.get())
    latest = writer.constant(environments.LATEST)
    writer.expect(writer.give(Op.ITEM, latest, writer.keep(0)), registries)
    entered, state = environments.ENTERED.get(), environments.state()

    def is_alike(found: object) -> bool:
        nonlocal entered
        if found is not entered and environments.state() == state:
            entered = found  # type: ignore[assignment]
        return found is entered

    writer.expect(writer.give(Op.ASK, 0, writer.keep(environments.ENTERED.get)), entered, is_alike)


def _same_settings(expected: frozenset[Any]) -> Any:
    """By their text, since the float64 dtype equals `None`."""
    text = sorted(map(repr, expected))
    return lambda found: found == expected and sorted(map(repr, found)) == text


def _keywords(writer: Writer, kwargs: Held) -> dict[str, Held]:
    writer.do(Op.HAS_LENGTH, kwargs.register, len(kwargs.value))
    return {
        name: Held(writer.give(Op.LOOK_UP, kwargs.register, writer.keep(name)), value)
        for name, value in kwargs.value.items()
    }


def _out(writer: Writer, out: Held) -> list[int]:
    if out.value is None:
        writer.expect(*out)
        return []
    if not isinstance(out.value, tuple):
        return [out.register]
    if any(each is None for each in out.value):
        raise UnplannableError
    writer.expect_type(out.register, type(out.value))
    return [each.register for each in _members(writer, out)]


def _leaves(
    writer: Writer, call: Call, kwargs: dict[str, Held], arguments: Arguments
) -> Iterator[Held]:
    """In the order of `Arguments`."""
    parameters = arguments.parameters
    args = [*_members(writer, call.held("receiver")), *_members(writer, call.held("args"))]
    roles = parameters.roles_given(bool(call.receiver))
    bound = zip(parameters.bind(args, kwargs), roles, arguments.structures, strict=True)
    for position, (value, role, structure) in enumerate(bound):
        kind = parameters.kinds[position]
        if kind is kind.VAR_POSITIONAL and role is Role.BATCHED:
            for each, own in zip(value, structure.children, strict=True):
                yield from _batched(writer, each, own, parameters)
        elif kind in (kind.VAR_POSITIONAL, kind.VAR_KEYWORD):
            if value:
                raise UnplannableError
            yield Held(writer.constant(value), value)
        else:
            given = value if type(value) is Held else _default(writer, parameters, position, value)
            if role is Role.BATCHED:
                yield from _batched(writer, given, structure, parameters)
            else:
                yield given


def _members(writer: Writer, items: Held) -> list[Held]:
    if not items.value:
        writer.expect(items.register, ())
        return []
    writer.do(Op.HAS_LENGTH, items.register, len(items.value))
    return [Held(writer.give(Op.MEMBER, items.register, n), x) for n, x in enumerate(items.value)]


def _default(writer: Writer, parameters: Parameters, position: int, value: Any) -> Held:
    if function := parameters.holder_of_defaults():
        kind, holder = parameters.kinds[position], writer.constant(function)
        if kind is kind.KEYWORD_ONLY:
            defaults = _attribute(writer, holder, "__kwdefaults__")
            writer.expect_type(defaults, dict)
            name = writer.keep(parameters.names[position])
            return Held(writer.give(Op.LOOK_UP, defaults, name), value)
        if not any(value is each for each in function.__defaults__ or ()):
            raise UnplannableError
        writer.expect(_attribute(writer, holder, "__defaults__"), function.__defaults__)
    return Held(writer.constant(value), value)


def _batched(writer: Writer, tree: Held, form: Structure, parameters: Parameters) -> list[Held]:
    def leaves_of(value: Any) -> tuple[Any, ...] | None:
        leaves, structure = flatten(value, parameters.cores.is_array_list)
        return tuple(leaves) if structure == form else None

    leaves = [tree]
    if form != LEAF:
        if (found := leaves_of(tree.value)) is None:
            raise UnplannableError
        writer.expect_type(register := writer.call(leaves_of, tree.register), tuple)
        leaves = _members(writer, Held(register, found))
    for register, value in leaves:
        if type(value) is not np.ndarray:  # which is checked with its layout
            writer.expect_type(register, type(value))
    return leaves


def _attribute(writer: Writer, register: int, name: str) -> int:
    return writer.give(Op.ATTRIBUTE, register, writer.keep(sys.intern(name)))


def _retake(writer: Writer, reads: Reads, roots: list[Held]) -> list[Held]:
    if (values := reads.retake([root.value for root in roots])) is None:
        raise UnplannableError
    steps, hidden = [Held(0, None)], dict(reads.hidden)
    for number, step in enumerate(reads.steps, 1):
        value = values[number]
        if step.parent:
            register = _fetch(writer, steps[step.parent], step, isinstance(value, Raised))
        elif step.fetch is guards.constant:
            register = writer.constant(step.key)
        else:
            register = roots[step.key].register
        # Taking a plain array as an input checks more than its guard does.
        if not (number in hidden and type(value) is np.ndarray and value.dtype.isnative):
            _guard(writer, Held(register, value), step.guard, steps)
        steps.append(Held(register, value))
    return steps


def _fetch(writer: Writer, holder: Held, step: Step, raises: bool) -> int:
    """The holder's own guard has fixed its type."""
    (register, value), fetch, key = holder, step.fetch, step.key

    def part(name: str) -> int:
        """Of a function, whose globals, builtins and cells are there for good."""
        if register in writer.fixed:
            return writer.constant(getattr(value, name))
        return _attribute(writer, register, name)

    def namespace(name: str) -> int:
        writer.expect_type(found := part(name), dict)
        return found

    if raises:
        pass
    elif fetch is guards.itself:
        return register
    elif fetch is getattr and type(key) is str:
        return _attribute(writer, register, key)
    elif fetch is operator.getitem or (
        fetch is guards.stored_item and type(value) in (tuple, list, dict)
    ):
        return writer.give(Op.ITEM, register, writer.keep(key))
    elif fetch is guards.cell_variable and type(value) is FunctionType:
        return _attribute(writer, writer.give(Op.MEMBER, part("__closure__"), key), "cell_contents")
    elif (
        fetch is guards.global_variable
        and type(value) is FunctionType
        and all(type(getattr(value, name)) is dict for name in ("__globals__", "__builtins__"))
    ):
        found = namespace("__globals__")
        if key not in value.__globals__:
            writer.do(Op.LACKS, found, writer.keep(key))
            found = namespace("__builtins__")
        return writer.give(Op.LOOK_UP, found, writer.keep(key))
    return writer.call(functools.partial(guards.fetched, fetch, key), register)


def _guard(writer: Writer, held: Held, guard: guards.Guard, steps: list[Held]) -> None:
    register, value = held
    test: Any = getattr(guard, "func", None)
    expected: Any = getattr(guard, "args", [None])[0]

    def holds(found: Any) -> bool:
        return guard(found, [])

    if test is guards.is_object:
        writer.expect(register, expected)
    elif test is guards.is_value:
        writer.expect(register, expected, holds)
    elif test is guards.is_step:
        writer.do(Op.IS_REGISTER, register, steps[expected].register)
    elif test is guards.has_type or (
        # Taking an int as an input checks that it fits.
        test is guards.is_number and (expected in (int, bool) or not isinstance(value, int))
    ):
        writer.expect_type(register, type(value))
    elif test is guards.has_code:
        writer.expect_type(register, FunctionType)
        writer.expect(_attribute(writer, register, "__code__"), expected)
    else:
        writer.require(register, holds)


def _build(writer: Writer, results: Results, registers: list[int]) -> int:
    def is_plain(form: Structure) -> bool:
        return not form.layout or (form.layout.type is tuple and all(map(is_plain, form.children)))

    def build(form: Structure) -> int:
        return writer.new_tuple([*map(build, form.children)]) if form.layout else next(leaves)

    if results.fixed or not is_plain(results.structure):
        return writer.call(results.build, writer.new_tuple(registers))
    leaves = iter(registers)
    return build(results.structure)
