"""Gives a loop that walks along its element's cores a *tile* of each: the next few trips' entries.

With lanes across the batch, one entry of a core is in a different cache line for every lane. A
tile is moved a whole line at a time, transposed in registers, to scratch where each entry is one
vector. So the loop becomes two: one over the tiles, and one over the trips within a tile.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from loopwise._codegen.lowering import LoopProgram
from loopwise._codegen.lowering.nests import rewritten
from loopwise._codegen.lowering.writer import Writer, integer
from loopwise._codegen.memory import LINE, Access, Allocate, Load, Store, is_independent, trip_count
from loopwise._ir.graph import TRUE, Constant, Node, Region, Value, Var
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Loop

_TILES_AHEAD = 2  # are asked for early, since no CPU follows so many streams by itself
_MOST_MOVED = 512  # entries in all of a program's tiles, which each take code of their own

Terms = tuple[tuple[Value, int], ...]


def tiled(program: LoopProgram) -> LoopProgram:
    batched, _, cores, _ = program.split(program.body.params)
    tiler = _Tiler({*batched, *cores})
    return program._replace(body=rewritten(program.body, tiler.block))


class _Walk:
    """The accesses of a loop that go along one core in step."""

    def __init__(self, accesses: list[Access], step: Value) -> None:
        self.accesses, self.first = accesses, accesses[0]
        self.stride = dict(self.first.terms)[step]
        self.others: Terms = tuple(term for term in self.first.terms if term[0] is not step)
        self.offsets = sorted({offset for each in accesses for offset in each.offsets})
        self.written = {x for each in accesses if not isinstance(each, Load) for x in each.offsets}

    @property
    def gains(self) -> bool:
        """Whether its entries are neighbours, and too few on each trip to be moved well."""
        item = self.first.dtype.itemsize
        return item > 2 and abs(self.stride) <= min(item * len(self.offsets), LINE // 2)


class _Tile:
    def __init__(self, w: Writer, walk: _Walk, trips: int) -> None:
        self.walk, self.trips = walk, trips
        self.places: dict[int, int] = {}  # for each entry, its offset in the tile
        # Gaps are closed, but not among the entries that one offset reaches.
        reach, item = abs(walk.stride) * (trips - 1), walk.first.dtype.itemsize
        end, shift = None, min(walk.stride, 0) * (trips - 1) + walk.offsets[0]
        for offset in walk.offsets:
            shift += max(offset - end, 0) if end is not None else 0
            end = offset + reach + item
            self.places.update((x, x - shift) for x in self.entries([offset]))
        (self.memory,) = w.append(Allocate(inputs=[], size=max(self.places.values()) + item))

    def entries(self, offsets: Sequence[int]) -> tuple[int, ...]:
        stride = self.walk.stride
        return tuple(sorted({x + n * stride for x in offsets for n in range(self.trips)}))

    def redirected(self, access: Access, trip: Value) -> Access:
        inputs, offsets = (
            [self.memory, trip, *access.values],
            map(self.places.__getitem__, access.offsets),
        )
        return replace(access, inputs=inputs, strides=(self.walk.stride,), offsets=tuple(offsets))

    def copy(self, w: Writer, start: Value, *, inwards: bool) -> None:
        walk, dtype = self.walk, self.walk.first.dtype
        entries = self.entries(walk.offsets if inwards else sorted(walk.written))
        indices, strides = zip((start, walk.stride), *walk.others, strict=True)
        ahead = _TILES_AHEAD * self.trips * walk.stride
        core = Load(
            inputs=[walk.first.inputs[0], *indices],
            dtype=dtype,
            strides=strides,
            offsets=entries,
            ahead=ahead,
        )
        places = tuple(self.places[entry] for entry in entries)
        tile = Load(inputs=[self.memory], dtype=dtype, strides=(), offsets=places)
        source, target = (core, tile) if inwards else (tile, core)
        inputs = [*target.inputs, *w.append(source)]
        w.append(
            Store(
                inputs=inputs,
                dtype=dtype,
                strides=target.strides,
                offsets=target.offsets,
                ahead=target.ahead,
            )
        )


class _Tiler:
    def __init__(self, cores: set[Var]) -> None:
        self.cores, self.room = cores, _MOST_MOVED

    def block(self, nodes: Sequence[Node]) -> list[Node]:
        return [part for x in nodes for part in (self.loop(x) if isinstance(x, Loop) else [x])]

    def walks(self, body: Region) -> list[_Walk]:
        step, nodes = body.params[0], list(body.walk())
        inner: set[Value] = {*body.params[1:], *(x for node in nodes for x in node.outputs)}
        inner.update(x for node in nodes for region in node.regions for x in region.params)
        groups: dict[Value, dict[frozenset[object], list[Access]]] = defaultdict(dict)
        for node in nodes:
            if isinstance(node, Access) and node.inputs[0] in self.cores:
                groups[node.inputs[0]].setdefault(frozenset(node.terms), []).append(node)
        walks = []
        for own in groups.values():
            # A write to a tile would be missed by any access that goes elsewhere.
            if len(own) == 1 or all(isinstance(x, Load) for group in own.values() for x in group):
                for group in own.values():
                    indices = {index for index, _ in group[0].terms}
                    if step in indices and inner.isdisjoint(indices):
                        walks.append(_Walk(group, step))
        return [walk for walk in walks if walk.gains]

    def loop(self, node: Loop) -> list[Node]:
        if not isinstance(bound := node.inputs[0], Constant) or not (
            walks := self.walks(node.body)
        ):
            return [node]
        trips = 1 << (-(-LINE // min(abs(walk.stride) for walk in walks)) - 1).bit_length()
        moved = trips * sum(len(walk.offsets) + len(walk.written) for walk in walks)
        if int(bound.value) < 2 * trips or moved > self.room:
            return [node]
        self.room -= moved
        return _in_tiles(node, int(bound.value), walks, trips)


def _in_tiles(node: Loop, count: int, walks: list[_Walk], trips: int) -> list[Node]:
    """If the trips do not divide evenly, the first tile takes fewer, and overlaps the second."""
    w, (step, *params) = Writer(), node.body.params
    tiles = [_Tile(w, walk, trips) for walk in walks]
    number, trip, *carried = (Var(value.type) for value in (step, step, *params))
    is_counted, top = trip_count(node) is not None, set(node.body.nodes)
    with w.block() as nodes:
        start, own = w.apply(op.multiply, number, integer(trips)), integer(trips)
        bound: Value = own
        if missing := -count % trips:
            stop = w.apply(op.add, start, integer(trips - missing))
            start = w.apply(op.maximum, w.apply(op.subtract, stop, own), integer(0))
            bound = w.apply(op.minimum, stop, own)
        for tile in tiles:
            if not is_counted or not all(
                isinstance(x, Store) and x in top for x in tile.walk.accesses
            ):
                tile.copy(w, start, inwards=True)
        new: dict[Node, Node] = {
            x: tile.redirected(x, trip) for tile in tiles for x in tile.walk.accesses
        }
        body = rewritten(node.body, lambda block: [new.get(x, x) for x in block])
        counting = Apply(inputs=[start, trip], outputs=[step], primitive=op.add)
        body = Region(
            [trip, *params], [counting, *body.nodes[is_independent(node) :]], body.results
        )
        goes_on, *results = w.append(Loop(inputs=[bound, TRUE, *carried], body=body))
        for tile in tiles:
            if tile.walk.written:
                tile.copy(w, start, inwards=False)
    outer = Region([number, *carried], nodes, [TRUE if is_counted else goes_on, *results])
    return [
        *w.nodes,
        replace(node, inputs=[integer(-(-count // trips)), *node.inputs[1:]], body=outer),
    ]
