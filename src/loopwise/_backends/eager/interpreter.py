"""Runs the body of a map on one block of elements."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from loopwise._backends import analysis, routines
from loopwise._backends.eager import maps
from loopwise._backends.eager.columns import Columns, Held, is_batched, lent
from loopwise._backends.eager.library import Library, Piece
from loopwise._backends.eager.steps import steps
from loopwise._backends.interface import Failed
from loopwise._backends.totals import Totals
from loopwise._ir.graph import Constant, Node, Region, Undefined, Value, Var, types_of
from loopwise._ir.ops.structured import AddTo, Branch, Call, Check, Loop, Map, failures
from loopwise._transforms.routines import Routine


class Interpreter:
    """A map, and those inside it, ready to run with one library."""

    def __init__(self, library: Library, node: Map) -> None:
        self.library, self.columns = library, Columns(library)
        self.failure_numbers = {failure: n for n, failure in enumerate(failures(node.body))}
        self.captures = functools.cache(Region.captures)
        self.steps = functools.cache(lambda region: steps(self.columns, region, self.captures))
        self._footprint = functools.cache(analysis.footprint)
        self._constants: dict[int, Any] = {}

    def constant(self, constant: Constant) -> Any:
        key = id(constant)  # quicker than its hash, and the body keeps it alive
        if key not in self._constants:
            self._constants[key] = (
                self.columns.zeros(constant.type)
                if isinstance(constant, Undefined)
                else self.library.from_numpy(constant.value)
            )
        return self._constants[key]

    def block_size(self, node: Map, is_batched: Iterable[bool], *, has_owners: bool = False) -> int:
        entries = self._footprint(node, tuple(is_batched), has_owners=has_owners)
        return max(1, min(self.library.block_size, self.library.block_entries // entries))

    def block(self, size: int, totals: Totals, families: Any = None) -> "Block":
        return Block(self, size, totals, families)


class Group:
    """Some elements of a block, and the columns that they see."""

    def __init__(self, members: Any, values: dict[Var, Any]) -> None:
        self.members, self.values = members, values
        self.size: int = members.shape[0]


class Block:
    """Some elements of a map. In an inner map, an element of the enclosing one *owns* each.

    An element that fails goes on through straight code, to no effect, and takes no branch or trip.
    If nothing in its map catches the failure, the rest of its *family* is cancelled too: those that
    descend from the same element inside the call that does. Without `families`, they are all one.
    """

    def __init__(self, interpreter: Interpreter, size: int, totals: Totals, families: Any) -> None:
        self.interpreter, self.size, self.totals = interpreter, size, totals
        self.library, self.columns = interpreter.library, interpreter.columns
        self.members = self.library.arange(size)
        self.failed: Any = None  # a column, once any element has
        self.escaped: Any = None  # another: where a failure is left for the owner to catch
        self.lowest: Failed | None = None
        self._families, self._is_catching = families, False

    def run(self, body: Region, inputs: Sequence[Any]) -> list[Any]:
        """The results may be the arrays of the inputs."""
        values = dict(zip(body.params, map(lent, inputs), strict=True))
        return [*map(self.columns.dense, self.region(body, Group(self.members, values)))]

    def region(self, region: Region, group: Group) -> list[Any]:
        """It uses up the group's values."""
        values, constant = group.values, self.interpreter.constant
        for node, operation, given, dead in self.interpreter.steps(region):
            inputs = [values[x] if isinstance(x, Var) else constant(x) for x in node.inputs]
            if operation:
                values[node.outputs[0]] = operation(*inputs)
            else:
                values.update(zip(node.outputs, self.node(node, group, inputs, given), strict=True))
            for var in dead:
                del values[var]
        results = []
        for result in region.results:
            column = values[result] if isinstance(result, Var) else constant(result)
            if isinstance(result, Var):
                values[result] = lent(column)  # it may be a result again
            results.append(self.columns.kept(column, result.type))
        return results

    def node(
        self, node: Node, group: Group, inputs: list[Any], given: frozenset[Value]
    ) -> Sequence[Any]:
        if isinstance(node, Check):
            return self.check(node, group, *inputs)
        if isinstance(node, AddTo):
            return self.add_to(node, group, inputs)
        if isinstance(node, Routine):
            return self.routine(node, group, inputs)
        if isinstance(node, Map):
            return maps.run_inner(self, node, group, [*map(lent, inputs)])
        inputs = [
            x if var in given else lent(x) for var, x in zip(node.inputs, inputs, strict=True)
        ]
        captured = {
            var: group.values[var] if var in given else lent(group.values[var])
            for inner in node.regions
            for var in self.interpreter.captures(inner)
        }
        inner = Group(group.members, captured)
        if isinstance(node, Branch):
            return self.branch(node, inner, inputs[0])
        if isinstance(node, Loop):
            return self.loop(node, inner, inputs)
        assert isinstance(node, Call)
        return self.call(node, inner, inputs)

    def routine(self, node: Routine, group: Group, inputs: list[Any]) -> Sequence[Any]:
        try:
            return routines.run(self.library, node, [*map(self.columns.dense, inputs)])
        except Exception:  # it lacks the function, or refuses a matrix; each library has its own
            assert node.fallback
        values = dict(zip(node.fallback.params, map(lent, inputs), strict=True))
        return self.region(node.fallback, Group(group.members, values))

    def alive(self, group: Group, condition: Any) -> Any:
        if self.failed is None:
            return condition
        return condition & ~self.library.take(self.failed, group.members)

    def living(self, group: Group) -> Any:
        """The places in a group of those that have not failed."""
        return self.where(group, self.library.from_numpy(np.True_))

    def where(self, group: Group, condition: Any) -> Any:
        return self.library.places(self.alive(group, condition), group.size)

    def subset(self, group: Group, chosen: Any, needed: Iterable[Var]) -> Group:
        values = {var: self.columns.subset(group.values[var], var.type, chosen) for var in needed}
        return Group(self.library.take(group.members, chosen), values)

    def branch(self, node: Branch, group: Group, condition: Any) -> Sequence[Any]:
        if not condition.ndim and self.failed is None:
            return self.region(node.if_true if condition else node.if_false, group)
        pieces = []
        for arm, takes in zip(node.regions, (condition, ~condition), strict=True):
            chosen = self.where(group, takes)
            if chosen.shape[0] == group.size:
                return self.region(arm, group)
            if chosen.shape[0]:
                results = self.region(
                    arm, self.subset(group, chosen, self.interpreter.captures(arm))
                )
                pairs = zip(results, arm.results, strict=True)
                pieces.append((chosen, [None if isinstance(r, Undefined) else x for x, r in pairs]))
        free, homes = [x for x in group.values.values() if type(x) is Held], []
        for n in range(len(node.outputs)):
            found = (
                k for k, x in enumerate(free) for _, p in pieces if self.columns.is_at(p[n], x)
            )
            homes.append(None if (k := next(found, None)) is None else free.pop(k))
        parted = [(chosen, [*map(self.columns.parted, parts, homes)]) for chosen, parts in pieces]
        return self.columns.merged(group.size, types_of(node.outputs), parted, homes)

    def loop(self, node: Loop, group: Group, state: list[Any]) -> Sequence[Any]:
        library, columns, types, size = (
            self.library,
            self.columns,
            types_of(node.outputs),
            group.size,
        )
        group.values = {var: lent(column) for var, column in group.values.items()}
        bound = state.pop(0)  # which leaves the wish to go on, and then the carried values
        pieces: list[Piece] = []
        homes: list[Any] = []
        places, trips = library.arange(size), np.int64(0)

        def leave(chosen: Any) -> None:
            parts = (columns.subset(x, type, chosen) for x, type in zip(state, types, strict=True))
            pieces.append((library.take(places, chosen), [*map(columns.parted, parts, homes)]))

        while True:
            step = library.from_numpy(trips)
            goes_on = self.alive(group, state[0] & (step < bound))
            if not library.all(goes_on):
                staying = library.places(goes_on, group.size)
                if not pieces and not staying.shape[0]:
                    return [*map(columns.kept, state, types)]
                homes = homes or [x if type(x) is Held else None for x in state]
                leave(library.places(~goes_on, group.size))
                if not staying.shape[0]:
                    return columns.merged(size, types, pieces, homes)
                group = self.subset(group, staying, group.values)
                places, bound = library.take(places, staying), library.take(bound, staying)
                state = [
                    columns.subset(x, own, staying) if is_batched(x, own) else x
                    for x, own in zip(state, types, strict=True)
                ]
            values = group.values | dict(zip(node.body.params, (step, *state[1:]), strict=True))
            state.clear()
            state, trips = self.region(node.body, Group(group.members, values)), trips + 1

    def add_to(self, node: AddTo, group: Group, inputs: list[Any]) -> Sequence[Any]:
        members = group.members
        if self.failed is not None:
            chosen = self.living(group)
            pairs = zip(inputs, types_of(node.inputs), strict=True)
            inputs = [self.columns.subset(x, type, chosen) for x, type in pairs]
            members = self.library.take(members, chosen)
        if members.shape[0]:
            self.totals.add(node, [*map(self.columns.dense, inputs)], members, members.shape[0])
        return []

    def check(self, node: Check, group: Group, holds: Any, *evidence: Any) -> Sequence[Any]:
        library = self.library
        if library.all(holds) or not (failing := self.where(group, ~holds)).shape[0]:
            return []
        members = library.take(group.members, failing)
        if node.recoverable:
            self.recover(members)
            return []
        first = int(failing[0])
        numbers = [
            library.scalar(column[first] if column.ndim else column, value.type.dtype)
            for column, value in zip(evidence, node.inputs[1:], strict=True)
        ]
        self.end(Failed(int(members[0]), self.interpreter.failure_numbers[node.failure], numbers))
        return []

    def end(self, lowest: Failed) -> None:
        """Fail an element for good, and cancel those above it."""
        self.lowest = lowest
        self._fail(self.members >= lowest.position)

    def families(self, members: Any) -> Any:
        """Those of the elements that these own."""
        if self._is_catching:
            return members
        return members * 0 if self._families is None else self.library.take(self._families, members)

    def recover(self, members: Any) -> None:
        """Fail these elements until a call catches that."""
        library = self.library
        if not members.shape[0]:
            return
        count = library.xp.searchsorted(members, self.members, side="right")
        nearest = library.take(members, library.clamp(count - 1, members.shape[0]))
        failing = (count > 0) & (self.families(nearest) == self.families(self.members))
        if not self._is_catching:
            self.escaped = failing if self.escaped is None else self.escaped | failing
        self._fail(failing)

    def _fail(self, condition: Any) -> None:
        self.failed = condition if self.failed is None else self.failed | condition

    def call(self, node: Call, group: Group, inputs: list[Any]) -> Sequence[Any]:
        group.values.update(zip(node.body.params, inputs, strict=True))
        if not node.catches:
            return self.region(node.body, group)
        before, self._is_catching = (self.failed, self._is_catching), True
        results = self.region(node.body, group)
        succeeded = self.alive(group, self.library.from_numpy(np.True_))
        self.failed, self._is_catching = before
        if self.lowest:
            self.end(self.lowest)
        return [*results, succeeded]
