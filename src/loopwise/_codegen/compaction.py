"""A body that runs a tile stage by stage, with the elements of each stage packed into vectors.

An arm runs on a list of the elements that take it. A loop makes *passes* over a list: each vector
runs a few trips, and then the elements that have not finished close ranks. So all of a list are at
the same step, and counters stay scalar.

This body reports nothing. At a failure that is not caught, or once a tile has taken too long, it
gives up, and the masked body runs what is left in order. Only the last stage stores scalar results.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from loopwise._codegen import loops, work
from loopwise._codegen.abi import TILE, Worker
from loopwise._codegen.body import Body
from loopwise._codegen.columns import Column, Columns
from loopwise._codegen.instructions import element_type, stored_type
from loopwise._codegen.lanes import Lanes
from loopwise._codegen.llvm_text import Register, i64
from loopwise._codegen.stages import reads
from loopwise._ir.flow import closure
from loopwise._ir.graph import TRUE, Node, Region, Undefined, Value, Var
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Branch, Check, Loop
from loopwise._ir.types import INT32, Type

_PATIENCE = 2**27  # the fuel for one tile
_NOWHERE = TILE  # in a column, where idle lanes leave their results
_MOST_FIRST_TRIPS = 16
_K = 3
_G = 3


class _List(NamedTuple):
    count: Register
    columns: dict[Var, Column]


class _Vector(NamedTuple):
    emitter: Lanes
    position: Register
    mask: Register

    def get(self, value: Value) -> Register:
        return self.emitter.get(value, self.emitter.lanes)


class CompactedBody(Body):
    def emit(self) -> None:
        f, body = self.f, self.cuts.outside_catches(self.body)
        f.jump_if(f.compare("slt", f.get(self.fuel), 0), self.stop)
        f.set(self.fuel, i64(_PATIENCE))
        self.element = self.first
        self.common = self.emitter(Region([], [], []), [])
        self.common.masks = self.masks
        self.store = Columns(self.module, self.masks, self.scratch, self.lanes)
        self.home = Var(Type(INT32))  # an element's position in the list that it came from
        self.cores = {param for param, type in self.tiled if type.shape}
        tile = _List(self.count, {})
        for (param, type), address in zip(self.tiled, self.addresses, strict=False):
            element = "i64" if type.shape else element_type(type.dtype)
            stored = "i64" if type.shape else stored_type(type.dtype)
            tile.columns[param] = Column(address, 0, element, stored)
        nodes = self._up_to_last_stage(tile, body)
        with self._sweep(tile, nodes, body.results) as vector:
            self.store_results(vector.position, list(map(vector.get, body.results)))
            f.set(self.done, f.binary("add", vector.position, self.lanes))
        f.set(self.done, self.count)

    def settle(self) -> None:
        f = self.f
        with f.when(f.compare("sge", before := f.word(self.worker, Worker.FUEL), 0)):
            burnt = f.binary("sub", i64(_PATIENCE), f.get(self.fuel))
            f.set_word(self.worker, Worker.FUEL, f.binary("sub", before, burnt))

    def record_failure(self, node: Check, evidence: list[Register]) -> None:
        self.f.jump_if(Register("i1", "true"), self.stop)

    def _up_to_last_stage(self, elements: _List, region: Region) -> list[Node]:
        """Return the nodes of that stage."""
        nodes: list[Node] = []
        for position, node in enumerate(region.nodes):
            if node in self.cuts.nodes:
                wanted = reads(region.nodes[position + 1 :], region.results)
                if isinstance(node, Loop):
                    self._loop(elements, nodes, node, wanted)
                else:
                    assert isinstance(node, Branch)
                    self._branch(elements, nodes, node, wanted)
                nodes = []
            elif isinstance(node, Apply) and all(map(self._is_common, node.inputs)):
                self.common.registers[node.outputs[0]] = self.common.apply(node)
            else:
                nodes.append(node)
        return nodes

    def _is_common(self, value: Value) -> bool:
        common = self.common
        return not isinstance(value, Var) or value in common.registers or value in common.memories

    @contextmanager
    def _sweep(
        self, elements: _List, nodes: Sequence[Node], wanted: Sequence[Value]
    ) -> Iterator[_Vector]:
        """Run nodes on each vector of a list."""
        with self.f.count(0, elements.count, self.lanes) as position:
            region = Region([], nodes, [])
            vector = self._vector(elements, position, region, reads(nodes, wanted))
            self.poll(work.fuel(nodes) + len(wanted))
            vector.emitter.run(vector.mask)
            yield vector

    def _vector(
        self,
        elements: _List,
        position: Register,
        region: Region,
        values: Sequence[Var],
        varying: Sequence[Var] = (),
    ) -> _Vector:
        f, own = self.f, [value for value in values if value in elements.columns]
        emitter = Lanes(
            self.module, f, region, self.lanes, varying=[*own, *varying], supervisor=self
        )
        emitter.masks = self.masks
        emitter.registers.update(self.common.registers)
        emitter.memories.update(self.common.memories)
        mask = self.first_lanes(f.binary("sub", elements.count, position))
        for value in own:
            column = elements.columns[value]
            if value in self.cores:
                emitter.memories[value] = self.separate(column.at(f, position), mask)
            emitter.registers[value] = column.load(f, position, self.lanes)
        return _Vector(emitter, position, mask)

    def _column(self, value: Value) -> Column:
        return self.store.new(element_type(value.type.dtype))

    def _keep(self, elements: _List, vector: _Vector, values: Sequence[Var]) -> None:
        """Store those that the vector has just computed."""
        for value in values:
            is_new = value not in elements.columns and not self._is_common(value)
            if is_new and value in vector.emitter.registers:
                elements.columns[value] = column = self._column(value)
                column.store(self.f, vector.position, vector.get(value))

    def _columns_for(self, values: Sequence[Var]) -> dict[Var, Column]:
        return {x: self._column(x) for x in (*values, self.home) if not self._is_common(x)}

    def _append(
        self, columns: dict[Var, Column], count: Register, vector: _Vector, mask: Register
    ) -> Register:
        f = self.f
        if self.home not in vector.emitter.registers:
            first = f.spread(f.convert("trunc", vector.position, "i32"), self.lanes)
            vector.emitter.registers[self.home] = f.binary("add", first, f.iota("i32", self.lanes))
        pairs = [(column, vector.get(value)) for value, column in columns.items()]
        return self.store.append(pairs, count, mask)

    def _padded(self, columns: dict[Var, Column], count: Register) -> _List:
        self.store.pad([column for x, column in columns.items() if x is not self.home], count)
        columns[self.home].store(
            self.f, count, self.f.spread(Register("i32", str(_NOWHERE)), self.lanes)
        )
        return _List(count, dict(columns))

    def _homes(self, elements: _List, position: Register) -> list[Register]:
        f, column = self.f, elements.columns[self.home]
        homes = (column.load(f, f.binary("add", position, n), 0) for n in range(self.lanes))
        return [f.convert("zext", home, "i64") for home in homes]

    def _branch(self, elements: _List, nodes: list[Node], node: Branch, wanted: list[Var]) -> None:
        """An arm that is not worth a list runs with the nodes before it."""
        f, listed = self.f, [arm for arm in node.regions if arm in self.cuts.prices]
        blank = Region([], [], [Undefined(output.type.dtype) for output in node.outputs])
        if_true, if_false = (blank if arm in listed else arm for arm in node.regions)
        lists = {arm: (self._columns_for(arm.captures()), f.slot(i64(0))) for arm in listed}
        nodes = [*nodes, replace(node, if_true=if_true, if_false=if_false)]
        taken = [value for arm in listed for value in arm.captures()]
        with self._sweep(elements, nodes, [*wanted, *taken]) as vector:
            self._keep(elements, vector, wanted)
            for arm, (columns, count) in lists.items():
                takes = vector.get(node.inputs[0])
                mask = f.binary(
                    "and", vector.mask, takes if arm is node.if_true else f.invert(takes)
                )
                f.set(count, self._append(columns, f.get(count), vector, mask))
        for arm, (columns, count) in lists.items():
            pairs = zip(node.outputs, arm.results, strict=True)
            results = {x: own for x, own in pairs if x in wanted and not isinstance(own, Undefined)}
            takers = self._padded(columns, f.get(count))
            last = self._up_to_last_stage(takers, arm)
            with self._sweep(takers, last, list(results.values())) as vector:
                homes = self._homes(takers, vector.position)
                for output, result in results.items():
                    self.store.scatter(elements.columns[output], homes, vector.get(result))

    def _loop(self, elements: _List, nodes: list[Node], node: Loop, wanted: list[Var]) -> None:
        f, (bound, enters, *initial), params = self.f, node.inputs, node.body.params[1:]
        common = self._common_params(node)
        starts = dict(zip(params, initial, strict=True))
        counters = {param: f.slot(self.common.get(starts[param])) for param in common}
        taken = [*node.body.captures(), *reads([], [bound])]
        used = node.body.uses()
        # A loop of no trips gives its inputs, but a list is only made of those that may make one.
        columns = self._columns_for([*taken, *(x for x in params if x in used and x not in common)])
        count, step = f.slot(i64(0)), f.slot(i64(0))
        with self._sweep(elements, nodes, [*wanted, *taken, *node.inputs]) as vector:
            firsts = list(map(vector.get, initial))
            going = f.binary("and", vector.mask, vector.get(enters))
            is_allowed = f.compare("sgt", vector.get(bound), 0)
            is_cut_short = f.binary("and", going, f.invert(is_allowed))
            vector.emitter.registers.update(zip(node.outputs, [is_cut_short, *firsts], strict=True))
            vector.emitter.registers.update(zip(params, firsts, strict=True))
            self._keep(elements, vector, wanted)
            going = f.binary("and", going, is_allowed)
            f.set(count, self._append(columns, f.get(count), vector, going))

        price = self.cuts.prices[node]
        first_trips = min(max(round(_K * self.cuts.moves(node) / price), 1), _MOST_FIRST_TRIPS)
        inputs = {
            param: Var(param.type)
            if param in columns or param in common
            else Undefined.of(param.type)
            for param in params
        }
        varying = [*(x for x in params if x not in common), *node.outputs]
        resumed = replace(node, inputs=[bound, TRUE, *inputs.values()])
        with f.forever() as after:
            f.jump_if(f.compare("eq", f.get(count), 0), after)
            pending, start = self._padded(columns, f.get(count)), f.get(step)
            for param in params:
                if isinstance(value := inputs[param], Var) and param in columns:
                    pending.columns[value] = pending.columns.pop(param)
            # An element that has lasted long is likely to last longer still.
            trips = f.binary("add", f.binary("lshr", start, _G), first_trips)
            trips = f.intrinsic("smin", trips, i64(max(_PATIENCE // 64 // price, 1)))
            f.set(step, stop := f.binary("add", start, trips))
            f.set(count, i64(0))
            counted = {inputs[param]: f.get(slot) for param, slot in counters.items()}
            with f.count(0, pending.count, self.lanes) as position:
                region = Region([], [resumed], [])
                vector = self._vector(pending, position, region, list(pending.columns), varying)
                emitter = vector.emitter
                emitter.registers.update(counted)
                self.poll(f.binary("mul", trips, work.fuel(node.body.nodes) + 2))
                ending = loops.apart(emitter, resumed, vector.mask, [start, stop])
                homes = self._homes(pending, position)
                is_cut_short = f.binary("and", ending.outputs[0], f.invert(ending.pending))
                for output, value in zip(node.outputs[1:], ending.outputs[1:], strict=True):
                    if output in wanted:
                        self.store.scatter(elements.columns[output], homes, value)
                if node.outputs[0] in wanted:
                    with f.when(f.any(is_cut_short), rarely=True):
                        self.store.scatter(elements.columns[node.outputs[0]], homes, is_cut_short)
                emitter.registers.update(zip(params, ending.carried, strict=True))
                before = f.get(count)
                f.set(count, self._append(columns, before, vector, ending.pending))
                for param, slot in counters.items():
                    has_pending = f.compare("ne", f.get(count), before)
                    f.set(slot, f.select(has_pending, emitter.get(param), f.get(slot)))

    def _common_params(self, node: Loop) -> list[Var]:
        """The carried values that depend on nothing but the step and what all elements share."""
        step, *params = node.body.params
        others = [x for x in node.body.captures() if not self._is_common(x)]
        pairs = zip(params, node.inputs[2:], strict=True)
        others += [param for param, first in pairs if not self._is_common(first)]
        edges: list[tuple[Value, Value]] = list(zip(node.body.results[1:], params, strict=True))
        for each in node.body.nodes:
            if isinstance(each, Apply):
                edges += [(value, each.outputs[0]) for value in each.inputs]
            else:
                others += each.outputs
        varying = closure(others, edges)
        return [param for param in params if param not in varying]
