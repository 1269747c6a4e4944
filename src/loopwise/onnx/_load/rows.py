"""Turns a program for so many rows into one for a single row, if it treats all rows alike.

The program is traced as it was saved, and then emitted again with each value that has the rows
cut down to one. An op that has no rule for that, such as a sum over the rows, ends the attempt.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from loopwise._api.regions import trace_region
from loopwise._errors import TraceError
from loopwise._ir.graph import Constant, Node, Region, Undefined, Value, Var
from loopwise._ir.ops import arrays
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Branch, Call, Check, Loop, Map
from loopwise._ir.types import BOOL, INT64, Shape, Type
from loopwise._syntax.session import current
from loopwise._trace import shaping
from loopwise._trace.builder import Block
from loopwise._trace.values import from_graph, graph_value
from loopwise._transforms import tidy
from loopwise._transforms.jvp import inline
from loopwise.onnx._operators.constants import VaryingError, known, required


class EntangledError(TraceError):
    pass


class _Place(NamedTuple):
    """Where an array has its rows. A reshape may have merged them with other dimensions."""

    axis: int
    stride: int = 1  # along that axis, from one row to the next


class _Cut(NamedTuple):
    """A value of the new program."""

    value: Value
    place: _Place | None = None  # `None` if it is the same as in the old one
    is_for_all: bool = False  # a condition that the old one has for all its rows together


_FIRST = _Place(0)


def on_one_row(run: Callable[..., Any], given: Sequence[Any], rows: int) -> Any:
    """Call `run`, whose arguments and results start with `rows`, on arrays that start with 1."""
    values = list(map(graph_value, given))
    examples = [from_graph(shaping.broadcast(x, (rows, *x.type.sizes[1:]))) for x in values]
    traced = trace_region("the model", run, examples, "runs once for each row")
    region = traced.region.closed()
    inputs = [*(_Cut(x, _FIRST) for x in values), *map(_Cut, region.params[len(values) :])]
    cutter, region = _Cutter(rows), tidy(region)
    outputs = cutter.region(region, inputs)
    for old, new in zip(region.results, outputs, strict=True):
        # A weight that is merely as long is no batch, even if its entries are equal.
        has_rows = old.type.shape[:1] == (rows,) and (
            new.place or _spread(new.value) or known(from_graph(new.value)) is not None
        )
        _require(has_rows, "an output does not have them as its first dimension")
    return traced.build([cutter.at(each, _FIRST) for each in outputs])


def _resized(shape: Shape, axis: int, size: int) -> Shape:
    return *shape[:axis], size, *shape[axis + 1 :]


def _shifted(place: _Place, axes: int) -> _Place:
    return place._replace(axis=place.axis + axes)


def _rank(cut: _Cut) -> int:
    return len(cut.value.type.shape)


def _spread(x: Value) -> Value | None:
    """What a value is a broadcast of, if it is one."""
    maker = current().producers.get(x) if isinstance(x, Var) else None
    is_broadcast = isinstance(maker, Apply) and maker.primitive is arrays.broadcast
    return maker.inputs[0] if maker and is_broadcast else None


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise EntangledError(otherwise)


class _Cutter:
    def __init__(self, rows: int) -> None:
        self._rows = rows
        self._cuts: dict[Value, _Cut] = {}
        self._is_guessing = False  # only places matter, and the nodes will be dropped

    def region(self, region: Region, inputs: Sequence[_Cut]) -> list[_Cut]:
        self._cuts.update(zip(region.params, inputs, strict=True))
        for node in region.nodes:
            self._cuts.update(zip(node.outputs, self._node(node), strict=True))
        return self._of(region.results)

    def _of(self, values: Sequence[Value]) -> list[_Cut]:
        return [self._cuts.get(value) or _Cut(value) for value in values]

    def _shape(self, shape: Shape, place: _Place | None) -> Shape:
        return _resized(shape, place.axis, shape[place.axis] // self._rows) if place else shape

    def _blocks(self, shape: Shape, place: _Place, rows: int) -> Shape:
        """The old shape as three dimensions, with so many rows for the middle one."""
        inner = math.prod(shape[place.axis + 1 :]) * place.stride
        return math.prod(shape) // (self._rows * inner or 1), rows, inner

    def at(self, cut: _Cut, place: _Place | None) -> Value:
        """One row of a value. If it does not come from the rows, it must be the same for each."""
        _require(not cut.is_for_all, "it reduces over them")
        if cut.place == place:
            return cut.value
        if cut.place or not place:
            raise EntangledError("it combines one with another")
        x, shape = cut.value, self._shape(cut.value.type.sizes, place)
        if isinstance(x, Undefined) or self._is_guessing:
            return Undefined(x.type.dtype, shape)
        if source := _spread(x):
            return shaping.broadcast(self._aligned(_Cut(source), place, len(shape)), shape)
        problem = "a weight or an input may have other values for each of them"
        try:
            array = required(from_graph(x), "a row")
        except VaryingError as error:
            raise EntangledError(problem, _blame=error._blame) from None
        blocks = array.reshape(self._blocks(array.shape, place, self._rows))
        _require(blocks.tobytes() == blocks[:, :1].repeat(self._rows, 1).tobytes(), problem)
        return Constant(blocks[:, 0].reshape(shape), x.type.dtype)

    def _aligned(self, cut: _Cut, place: _Place, rank: int) -> Value:
        """As `at`, for an operand that is broadcast to this rank."""
        own = _shifted(place, _rank(cut) - rank)
        spreads = not cut.place and (own.axis < 0 or cut.value.type.shape[own.axis] == 1)
        return self.at(cut, None if spreads else own)

    def _node(self, node: Node) -> Sequence[_Cut]:
        used = Region([], [node], []).uses()
        if not any(cut.place or cut.is_for_all for cut in self._of(used)):
            return self._copied(node, used, [cut.value for cut in self._of(used)])
        inputs = self._of(node.inputs)
        if isinstance(node, Check | Branch) and not node.outputs and inputs[0].is_for_all:
            # A failure's message looks for its entry among all the rows, so it gets copies.
            return self._copied(node, used, list(map(self._repeated, used)))
        match node:
            case Apply():
                _require(not any(cut.is_for_all for cut in inputs), "it reduces over them")
                return [self._apply(node, inputs)]
            case Map():
                return self._map(node, inputs)
            case Loop():
                return self._loop(node, inputs)
            case Branch():
                return self._branch(node, inputs)
            case Call(rule=None, catches=False):
                return self.region(node.body, inputs)
        raise EntangledError("it has an operation that cannot be looked into")

    def _copied(self, node: Node, old: Sequence[Var], new: Sequence[Value]) -> list[_Cut]:
        return list(map(_Cut, inline(Region(old, [node], node.outputs), new)))

    def _repeated(self, old: Value) -> Value:
        (value, place, _), shape = self._of([old])[0], old.type.sizes
        if not place:
            return value
        row = shaping.reshape(value, self._blocks(shape, place, 1))
        return shaping.reshape(
            shaping.broadcast(row, self._blocks(shape, place, self._rows)), shape
        )

    def _apply(self, node: Apply, inputs: list[_Cut]) -> _Cut:
        primitive, params, shape = node.primitive, node.params, node.outputs[0].type.sizes
        first = next(cut for cut in inputs if cut.place)
        assert first.place
        place, values = first.place, [first.value]
        if primitive.is_elementwise or primitive is arrays.broadcast:
            place = _shifted(place, len(shape) - _rank(first))
            values = [self._aligned(cut, place, len(shape)) for cut in inputs]
        elif primitive is arrays.reshape:
            place = self._reshaped(place, node.inputs[0].type.sizes, shape)
        elif primitive is arrays.transpose:
            place = place._replace(axis=params["axes"].index(place.axis))
        elif primitive is arrays.concat:
            _require(params["axis"] != place.axis, "it joins them with others")
            values = [self.at(cut, place) for cut in inputs]
        elif primitive is arrays.reduce_min and node.outputs[0].type == Type(BOOL):
            return _Cut(shaping.reduce(primitive, first.value), is_for_all=True)
        elif primitive in arrays.REDUCTIONS:
            _require(place.axis not in params["axes"], "it reduces over them")
            place = _shifted(place, -sum(axis < place.axis for axis in params["axes"]))
        elif primitive in (arrays.matmul, arrays.weighed_matmul):
            owner, is_batch = 0 if inputs[0].place else 1, place.axis < len(shape) - 2
            _require(place.axis != len(shape) - 1 - owner, "it has a matrix product over them")
            values = [
                self.at(x, place if is_batch or n == owner else None) for n, x in enumerate(inputs)
            ]
        else:
            return self._window(node, inputs)
        if "shape" in params:
            params = {"shape": self._shape(shape, place)}
        return _Cut(current().append(replace(node, inputs=values, params=params))[0], place)

    def _reshaped(self, place: _Place, old: Shape, new: Shape) -> _Place:
        stride = self._blocks(old, place, 1)[2]
        for axis in range(len(new) if math.prod(new) else 0):
            inner = math.prod(new[axis + 1 :])
            if stride % inner == 0 and new[axis] % (stride // inner * self._rows) == 0:
                return _Place(axis, stride // inner)
        raise EntangledError("it reshapes them into each other")

    def _window(self, node: Apply, inputs: list[_Cut]) -> _Cut:
        key, is_read = list(node.params["key"]), node.primitive is arrays.index
        array, indices = inputs[0], inputs[1 if is_read else 2 :]
        shape, place, problem = node.inputs[0].type.sizes, array.place, "it picks among them"
        sliced = [axis for axis, part in enumerate(key) if part is not None]
        leading = max(map(_rank, indices), default=0)
        rank = leading + len(sliced)
        mover = next((_shifted(x.place, leading - _rank(x)) for x in indices if x.place), None)
        if not (place or mover) and (written := inputs[1].place):
            position = written.axis + rank - _rank(inputs[1]) - leading
            _require(position >= 0, problem)
            place = written._replace(axis=sliced[position])
        if not place:  # each row has its own look-up in a table
            _require(is_read, problem)
            assert mover
            in_window = mover
        elif place.axis in sliced:
            _require(key[place.axis] == range(shape[place.axis]), problem)
            key[place.axis] = range(shape[place.axis] // self._rows)
            in_window = place._replace(axis=leading + sliced.index(place.axis))
        else:
            number = key[: place.axis].count(None)
            indices[number] = own = self._own_index(indices[number], place, shape[place.axis])
            assert own.place
            in_window = _shifted(own.place, leading - _rank(own))
        values = [self.at(array, place)]
        values += [] if is_read else [self._aligned(inputs[1], in_window, rank)]
        for cut in indices:
            is_among = in_window.axis < leading
            values.append(
                self._aligned(cut, in_window, leading) if is_among else self.at(cut, None)
            )
        output = current().append(replace(node, inputs=values, params={"key": tuple(key)}))[0]
        return _Cut(output, in_window if is_read else place)

    def _own_index(self, index: _Cut, place: _Place, size: int) -> _Cut:
        """For an axis that has the rows, given a constant index that keeps each in its place."""
        at = None if index.place else known(from_graph(index.value))
        if at is not None and at.size and 0 <= at.min() <= at.max() < size:
            outer, row, inner = np.unravel_index(at, self._blocks((size,), place, self._rows))
            # The first entry of the second row tells where the rows would have to be.
            second = np.unravel_index(np.argmax(row == 1), at.shape) if at.ndim else ()
            for axis in np.flatnonzero(second).tolist():
                own = _Place(axis, int(second[axis]))
                if at.shape[axis] % (own.stride * self._rows) == 0:
                    blocks = row.reshape(self._blocks(at.shape, own, self._rows))
                    if (blocks == np.arange(self._rows)[:, None]).all():
                        within = Constant(outer * place.stride + inner, INT64)
                        return _Cut(self.at(_Cut(within), own), own)
        raise EntangledError("it picks among them")

    def _body(
        self, body: Region, places: Sequence[_Place | None]
    ) -> tuple[Block, list[Var], list[_Cut]]:
        """Given the places of its parameters' rows."""
        params = [
            Var(Type(old.type.dtype, self._shape(old.type.sizes, place)))
            for old, place in zip(body.params, places, strict=True)
        ]
        with current().inside(block := Block()):
            return block, params, self.region(body, list(map(_Cut, params, places)))

    def _finished(
        self, body: tuple[Block, list[Var], list[_Cut]], places: Sequence[_Place | None]
    ) -> Region:
        block, params, results = body
        with current().inside(block):
            return block.region(params, list(map(self.at, results, places)))

    def _map(self, node: Map, inputs: list[_Cut]) -> Sequence[_Cut]:
        assert isinstance(node.size, int)
        pairs = list(zip(inputs, node.is_batched, strict=True))
        over = next((x.place for x, moves in pairs if moves and x.place and not x.place.axis), None)
        if over:  # it maps over the rows themselves
            _require(not node.summed, "it reduces over them")
            values = [self.at(cut, over if moves else None) for cut, moves in pairs]
            block = self._body(node.body, [None] * len(inputs))
            body = self._finished(block, [None] * len(node.outputs))
            new = replace(node, inputs=values, body=body, size=node.size // self._rows)
            return [_Cut(output, over) for output in current().append(new)]
        block = self._body(node.body, [x.place and _shifted(x.place, -moves) for x, moves in pairs])
        places = [cut.place for cut in block[2]]
        values = [self.at(cut, cut.place) for cut in inputs]
        outputs = current().append(replace(node, inputs=values, body=self._finished(block, places)))
        return [
            _Cut(output, place and _shifted(place, n not in node.summed))
            for n, (output, place) in enumerate(zip(outputs, places, strict=True))
        ]

    def _loop(self, node: Loop, inputs: list[_Cut]) -> Sequence[_Cut]:
        places = [None, *(cut.place for cut in inputs[2:])]
        was_guessing, self._is_guessing = self._is_guessing, True
        while True:  # a carried value may get its rows only in the body
            block = self._body(node.body, places)
            found = [old or cut.place for old, cut in zip(places, block[2], strict=True)]
            if found == places:
                break
            places = found
        self._is_guessing = was_guessing
        block = self._body(node.body, places)
        values = list(map(self.at, inputs, [None, *places]))
        outputs = current().append(replace(node, inputs=values, body=self._finished(block, places)))
        return list(map(_Cut, outputs, places))

    def _branch(self, node: Branch, inputs: list[_Cut]) -> Sequence[_Cut]:
        arms = [self._body(arm, []) for arm in node.regions]
        places = [a.place or b.place for a, b in zip(arms[0][2], arms[1][2], strict=True)]
        if_true, if_false = (self._finished(arm, places) for arm in arms)
        new = Branch(inputs=[self.at(inputs[0], None)], if_true=if_true, if_false=if_false)
        return list(map(_Cut, current().append(new), places))
