"""A call that can be run again and differentiated, whichever library does that."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from pyadjoint import stop_annotating

from loopwise._contexts import holding
from loopwise.adjoint import _values as values
from loopwise.adjoint._array import IS_INSIDE

ByPosition = Mapping[int, Any]


class Program(Protocol):
    """A function from arrays to arrays, whose derivatives are more of its kind."""

    def run(self, arrays: Sequence[Any]) -> Sequence[Any]: ...

    def jvp(self, inputs: tuple[int, ...]) -> "Program":
        """(inputs, the tangents of those at `inputs`) -> the tangents of the float outputs."""

    def vjp(self, inputs: tuple[int, ...], outputs: tuple[int, ...]) -> "Program":
        """(inputs, the cotangents of `outputs`) -> the gradients of `inputs`."""


class Slot(NamedTuple):
    """Where a taped argument is among a program's inputs."""

    position: int
    within: tuple[int, ...] = ()  # its index there, if a list has been made one array


@contextmanager
def inside(setting: Any) -> Iterator[None]:
    """Where the user's function may run."""
    with holding(IS_INSIDE, True), setting, stop_annotating():
        yield


@dataclass
class Call:
    """Its methods take the taped arguments, and number them, and its outputs, from 0."""

    program: Program
    inputs: Sequence[Any]  # as they were at the call, where nothing else can write to them
    slots: Sequence[Slot]  # one for each taped argument
    outputs: Sequence[Any]
    build: Callable[[Sequence[Any]], Any]  # makes the result from the outputs
    setting: Callable[[], Any]  # enters what must be the same for each run

    def run(self, arguments: Sequence[Any]) -> Sequence[Any]:
        return self._run(self.program, arguments, [])

    def tangents(self, arguments: Sequence[Any], changes: ByPosition) -> ByPosition:
        """Of the float outputs."""
        moving = self._placed(changes, "a tangent", are_changes=True)
        found = self._run(self.program.jvp(tuple(moving)), arguments, [*moving.values()])
        floats = [n for n, output in enumerate(self.outputs) if values.is_float(output)]
        return dict(zip(floats, found, strict=True))

    def gradients(
        self, arguments: Sequence[Any], wanted: Sequence[int], weights: ByPosition
    ) -> ByPosition:
        program = self.program.vjp(self._positions(wanted), tuple(weights))
        return self._taken(wanted, self._run(program, arguments, self._cotangents(weights)))

    def gradient_tangents(
        self,
        arguments: Sequence[Any],
        wanted: Sequence[int],
        weights: ByPosition,
        changes: ByPosition,
        weight_changes: ByPosition,
    ) -> ByPosition:
        """How the gradients change, as both the arguments and the weights do."""
        moving = self._placed(changes, "a tangent", are_changes=True)
        places = [len(self.inputs) + list(weights).index(n) for n in weight_changes]
        pullback = self.program.vjp(self._positions(wanted), tuple(weights))
        extras = [*self._cotangents(weights), *moving.values(), *self._cotangents(weight_changes)]
        return self._taken(wanted, self._run(pullback.jvp((*moving, *places)), arguments, extras))

    def _run(self, program: Program, arguments: Sequence[Any], extras: list[Any]) -> Sequence[Any]:
        given = self._placed(dict(enumerate(arguments)), "an argument", are_changes=False)
        with inside(self.setting()):
            return program.run([*(given.get(n, x) for n, x in enumerate(self.inputs)), *extras])

    def _cotangents(self, weights: ByPosition) -> list[Any]:
        return [values.like(x, self.outputs[n], "an adjoint value") for n, x in weights.items()]

    def _placed(self, given: ByPosition, name: str, *, are_changes: bool) -> ByPosition:
        """The inputs that these arguments are, or are parts of."""
        placed = {}
        for number, value in given.items():
            position, index = self.slots[number]
            old = self.inputs[position]
            if not index:
                placed[position] = values.like(value, old, name)
                continue
            if position not in placed:
                placed[position] = values.zeros_like(old) if are_changes else old.copy()
            placed[position][index] = values.like(value, old[index], name)
        return placed

    def _positions(self, wanted: Sequence[int]) -> tuple[int, ...]:
        return tuple(sorted({self.slots[number].position for number in wanted}))

    def _taken(self, wanted: Sequence[int], found: Sequence[Any]) -> ByPosition:
        whole = dict(zip(self._positions(wanted), found, strict=True))
        slots = {number: self.slots[number] for number in wanted}
        return {n: whole[at][index] if index else whole[at] for n, (at, index) in slots.items()}
