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
from loopwise._codegen.abi import Worker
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

_PATIENCE = 2**26  # the fuel for a tile, beyond what the latest sample calls for
_TRIPS_FOR_A_MOVE = 6  # a pass does at least this many times the work of moving its values
_GROWTH = 2  # and makes more trips, by the steps so far over two to this power


class _List(NamedTuple):
    size: Register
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
        expected = f.intrinsic("umin", f.word(self.worker, Worker.SPENT), f.get(self.fuel))
        self.ration = f.intrinsic("sadd.sat", expected, i64(_PATIENCE))
        f.set(self.fuel, self.ration)
        self.common = self.emitter(Region([], [], []), [])
        self.store = Columns(f, self.module, self.scratch, self.lanes)
        self.home = Var(Type(INT32))  # an element's position in the list that it came from
        self.cores = {param for param, type in self.tiled if type.shape}
        tile = _List(f.binary("sub", self.count, self.begin), {})
        for (param, type), address in zip(self.tiled, self.addresses, strict=False):
            element = "i64" if type.shape else element_type(type.dtype)
            stored = "i64" if type.shape else stored_type(type.dtype)
            tile.columns[param] = Column(f.offset(address, stored, self.begin), 0, element, stored)
        nodes = self._up_to_last_stage(tile, body)
        with self._sweep(tile, nodes, body.results) as vector:
            position = f.binary("add", self.begin, vector.position)
            self.store_results(position, list(map(vector.get, body.results)))
            f.set(self.done, f.binary("add", position, self.lanes))
        f.set(self.done, self.count)

    def settle(self) -> None:
        f, burnt = self.f, self.f.binary("sub", self.ration, self.f.get(self.fuel))
        left = f.binary("sub", f.word(self.worker, Worker.FUEL), burnt)
        f.set_word(self.worker, Worker.FUEL, left)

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
        with self.f.count(0, elements.size, self.lanes) as position:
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
        emitter.registers.update(self.common.registers)
        emitter.memories.update(self.common.memories)
        mask = self.first_lanes(f.binary("sub", elements.size, position))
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
        return _List(count, dict(columns))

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
            given = zip(node.outputs, arm.results, strict=True)
            results = {x: own for x, own in given if x in wanted and not isinstance(own, Undefined)}
            takers = self._padded(columns, f.get(count))
            last = self._up_to_last_stage(takers, arm)
            packed = {output: self._column(output) for output in results}
            with self._sweep(takers, last, list(results.values())) as vector:
                for output, column in packed.items():
                    column.store(f, vector.position, vector.get(results[output]))
            pairs = [(elements.columns[output], column) for output, column in packed.items()]
            self.store.unpack(pairs, columns[self.home], takers.size)
            # An index that was hoisted into an arm is used without another clamp.
            self.store.pad([column for column, _ in pairs], elements.size)

    def _loop(self, elements: _List, nodes: list[Node], node: Loop, wanted: list[Var]) -> None:
        f, (bound, enters, *initial), params = self.f, node.inputs, node.body.params[1:]
        common, used = self._common_params(node), node.body.uses()
        taken = [*node.body.captures(), *reads([], [bound])]
        running = self._columns_for([*taken, *(x for x in params if x in used and x not in common)])
        count = f.slot(i64(0))
        with self._sweep(elements, nodes, [*wanted, *taken, *node.inputs]) as vector:
            firsts = list(map(vector.get, initial))
            going = f.binary("and", vector.mask, vector.get(enters))
            is_allowed = f.compare("sgt", vector.get(bound), 0)
            # These are the outputs of an element that makes no trip.
            outputs = f.binary("and", going, f.invert(is_allowed)), *firsts
            vector.emitter.registers.update(zip(node.outputs, outputs, strict=True))
            vector.emitter.registers.update(zip(params, firsts, strict=True))
            self._keep(elements, vector, wanted)
            going = f.binary("and", going, is_allowed)
            f.set(count, self._append(running, f.get(count), vector, going))
        finished = self._columns_for([output for output in node.outputs[1:] if output in wanted])
        is_cut_short = elements.columns.get(node.outputs[0])
        self._passes(node, common, _List(total := f.get(count), running), finished, is_cut_short)
        homes = finished.pop(self.home)
        self.store.unpack([(elements.columns[x], finished[x]) for x in finished], homes, total)

    def _passes(
        self,
        node: Loop,
        common: list[Var],
        running: _List,
        finished: dict[Var, Column],
        is_cut_short: Column | None,
    ) -> None:
        """Run a loop until every element has moved to the list of those that have finished.

        In each pass the first vector *scouts*: it runs alone until it loses a lane, and the others
        then go as far.
        """
        f, params, lanes = self.f, node.body.params[1:], self.lanes
        fewest = round(_TRIPS_FOR_A_MOVE * self.cuts.moves(node) / self.cuts.prices[node])
        # The loop goes on from the values that its own parameters have.
        kept = [*running.columns, *common]
        inputs = (param if param in kept else Undefined.of(param.type) for param in params)
        resumed = replace(node, inputs=[node.inputs[0], TRUE, *inputs])
        varying = [*(param for param in params if param not in common), *node.outputs]
        firsts = dict(zip(params, node.inputs[2:], strict=True))
        # The step, and the common values: as the pass began, and as far as any vector has got.
        initial = [i64(0), *(self.common.get(firsts[param]) for param in common)]
        began, reached = [*map(f.slot, initial)], [*map(f.slot, initial)]
        count, survivors, finished_count = f.slot(running.size), f.slot(i64(0)), f.slot(i64(0))
        is_scouting = f.slot(Register("i1", "true"))

        self._padded(running.columns, running.size)
        with f.when(f.compare("ne", running.size, 0)), f.forever() as all_finished:
            scouts, pending = f.get(is_scouting), _List(f.get(count), running.columns)
            start, *values = (
                f.select(scouts, f.get(a), f.get(b)) for a, b in zip(reached, began, strict=True)
            )
            # An element that has lasted long is likely to last longer still.
            trips = f.binary("add", f.binary("lshr", start, _GROWTH), max(fewest, 1))
            stop = f.select(scouts, f.binary("add", start, trips), f.get(reached[0]))
            f.set(reached[0], stop)
            fuel = f.binary("mul", f.binary("sub", stop, start), work.fuel(node.body.nodes) + 2)
            span = f.select(scouts, i64(0), i64(lanes)), f.select(scouts, i64(1), pending.size)
            with f.count(*span, lanes) as position:
                self.poll(fuel)
                region = Region([], [resumed], [])
                vector = self._vector(pending, position, region, list(pending.columns), varying)
                registers = vector.emitter.registers
                registers.update(zip(common, values, strict=True))
                ending = loops.apart(vector.emitter, resumed, vector.mask, [start, stop])
                registers.update(zip(params, ending.carried, strict=True))
                registers.update(zip(node.outputs, ending.outputs, strict=True))
                leaving = f.binary("and", vector.mask, f.invert(ending.pending))
                for columns, length, mask in (
                    (running.columns, survivors, ending.pending),
                    (finished, finished_count, leaving),
                ):
                    f.set(length, self._append(columns, f.get(length), vector, mask))
                for param, slot in zip(common, reached[1:], strict=True):
                    f.set(slot, f.select(f.any(ending.pending), registers[param], f.get(slot)))
                if is_cut_short:
                    mask = f.binary("and", ending.outputs[0], leaving)
                    self.store.flag(is_cut_short, registers[self.home], mask)

            has_lost_none = f.binary("and", scouts, f.compare("eq", f.get(survivors), lanes))
            f.set(is_scouting, f.binary("or", has_lost_none, f.invert(scouts)))
            with f.when(f.invert(scouts)):
                f.jump_if(f.compare("eq", f.get(survivors), 0), all_finished)
                f.set(count, self._padded(running.columns, f.get(survivors)).size)
                for old, new in zip(began, reached, strict=True):
                    f.set(old, f.get(new))
            f.set(survivors, f.select(f.get(is_scouting), i64(0), f.get(survivors)))

    def _common_params(self, node: Loop) -> list[Var]:
        """The carried values that depend on nothing but the step and what all elements share."""
        params = node.body.params[1:]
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
