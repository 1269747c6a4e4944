"""Where the arrays of one region live, and when memory may be written over.

Graph values never change. So a region writes only to memory that it allocated or was handed, and
only once no value that is still needed reads what is there.
"""

import math
from collections import ChainMap, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from loopwise._codegen.lowering import arrays as forms
from loopwise._codegen.lowering import plan
from loopwise._codegen.lowering.arrays import Array, Axis, Entries, Formula, View, size_of
from loopwise._codegen.lowering.writer import Index, Writer
from loopwise._codegen.memory import Access, Store
from loopwise._ir.graph import Constant, Region, Undefined, Value, Var
from loopwise._ir.ops import arrays
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Loop
from loopwise._ir.types import BOOL, DType, Shape

_DEEPEST_FORMULA = 48  # far below Python's own limit on recursion


class Scope:
    def __init__(
        self,
        w: Writer,
        most: int,
        region: Region,
        targets: Sequence[View | None],
        outer: "Scope | None",
    ) -> None:
        """`targets` say where results should end up. `most` entries fit in registers."""
        self.w, self.most = w, most
        self.values: ChainMap[Var, Value | Array] = (
            outer.values.new_child() if outer else ChainMap()
        )
        self._writable = {target.memory for target in targets if target}
        self._reserved: set[Value | None] = set()  # for outputs of the current node
        self._now = -1
        self._last_uses: dict[Value, int] = {}
        for position, node in enumerate(region.nodes):
            self._last_uses.update((x, position) for x in plan.used_values(node) if x.type.shape)
        self._last_uses.update((x, len(region.nodes)) for x in region.results if x.type.shape)
        # Those that read memory, and so may stand in the way of a write.
        self._watched = [x for x in self._last_uses if isinstance(x, Var) and x in self.values]
        self._shared = plan.used_by_several_loops(region) if self._last_uses else set()
        # An element's output is scattered across lanes, so small work is better done in scratch.
        self._wishes = _wishes(region, targets, smallest=1 if outer else most + 1)

    def advance(self) -> None:
        self._now += 1
        self._reserved.clear()

    def scalar(self, value: Value) -> Value:
        found = self.values[value] if isinstance(value, Var) else value
        assert isinstance(found, Var | Constant)
        return found

    def array(self, value: Value) -> Array:
        type = value.type
        if not type.shape:
            return Entries(self.w, type.dtype, forms.pack([self.scalar(value)], ()))
        if isinstance(value, Var):
            found = self.values[value]
            assert not isinstance(found, Var | Constant)
            return found
        if isinstance(value, Undefined) or not type.size:
            return forms.filled(Undefined(type.dtype), type.sizes)
        table = View.of(value, type.dtype, type.sizes)
        if type.size > self.most:
            return table
        entries = [Constant(entry, type.dtype) for entry in value.value.flat]
        return Entries(self.w, type.dtype, forms.pack(entries, type.sizes), table)

    def bind(self, var: Var, x: Value | Array) -> None:
        if isinstance(x, Var | Constant):
            pass
        elif not x.shape:
            x = x.at(self.w, ())
        elif not size_of(x):
            x = forms.filled(Undefined(x.dtype), x.shape)
        elif isinstance(x, View):
            if self.is_small(x.shape) and x.memory not in self._writable:
                x = Entries(self.w, x.dtype, x.scalars(self.w), x if x.memory else None)
        elif isinstance(x, Formula) and self.is_small(x.shape):
            x = self.entries(x)
        elif x.depth > _DEEPEST_FORMULA or (
            x.depth and var in self._shared and not _is_plain_test(x)
        ):
            x = self.stored(x, var)
        self.values[var] = x
        if not isinstance(x, Var | Constant) and x.reads:
            self._watched.append(var)

    def is_small(self, shape: Shape) -> bool:
        return math.prod(shape) <= self.most

    def entries(self, x: Array) -> Entries:
        return x if isinstance(x, Entries) else Entries(self.w, x.dtype, x.scalars(self.w))

    def rearranged(self, x: Array, shape: Shape, axes: Sequence[Axis]) -> Array:
        return forms.rearranged(self.w, x, shape, axes, self.most)

    def stretched(self, x: Array, shape: Shape) -> Array:
        """Broadcast, without repeating any work."""
        if x.shape == shape:
            return x
        if size_of(x) < math.prod(shape) and not _is_plain_test(x):
            x = self.computed(x)
        return self.rearranged(x, shape, forms.broadcast_axes(x.shape, shape))

    def computed(self, x: Array) -> Array:
        return self.detached(x) if x.depth else x

    def detached(self, x: Array) -> Array:
        """A copy that reads nothing else."""
        return self.entries(x) if self.is_small(x.shape) else self.stored(x)

    def stored(self, x: Array, var: Var | None = None) -> View:
        """In memory of its own, which may be where `var` is wanted."""
        target = self._wished(var, ())
        if not target or target.shape != x.shape or forms.collides(x, [target]):
            target = self.allocate(x.dtype, x.shape)
        self.write([(x, target)])
        return target

    def allocate(self, dtype: DType, shape: Shape) -> View:
        view = forms.allocate(self.w, dtype, shape)
        self._writable.add(view.memory)
        return view

    def room(self, var: Var, pending: Iterable[Value]) -> View:
        """Memory for an output of this node, which has yet to read what is `pending`."""
        view = self._wished(var, pending) or self.allocate(var.type.dtype, var.type.sizes)
        self._reserved.add(view.memory)
        return view

    def claim(self, value: Value, var: Var, pending: Sequence[Value]) -> View:
        """Memory that holds `value`, to be changed into `var`."""
        if view := self.take_over(value, pending):
            return view
        x = self.array(value)
        wished = self._wished(var, pending)
        is_safe = wished and not forms.collides(x, [wished])
        view = wished if wished and is_safe else self.allocate(x.dtype, x.shape)
        self._reserved.add(view.memory)
        self.write([(x, view)])
        return view

    def take_over(self, value: Value, pending: Sequence[Value]) -> View | None:
        """The memory of a value that dies here. Smaller values that read it are copied out."""
        view = self.values.get(value) if isinstance(value, Var) else None
        if not isinstance(view, View) or not self._may_write(view):
            return None
        if any(size > 1 and not step for size, step in zip(view.shape, view.strides, strict=True)):
            return None
        readers = self._readers(view, pending)
        if value in readers or any(var.type.size > value.type.size for var in readers):
            return None
        for var in readers:
            self.values[var] = self.detached(self.array(var))
        self._reserved.add(view.memory)
        return view

    def holders(self, var: Var, candidates: Iterable[Value]) -> list[Value]:
        """Those that now lie just where `var` is wanted."""
        wished = self._wishes.get(var)
        return [x for x in candidates if wished and isinstance(x, Var) and self.values[x] == wished]

    def _may_write(self, view: View) -> bool:
        return view.memory in self._writable and view.memory not in self._reserved

    def _wished(self, var: Var | None, pending: Iterable[Value]) -> View | None:
        view = self._wishes.get(var) if var else None
        return view if view and self._may_write(view) and not self._readers(view, pending) else None

    def _readers(self, view: View, pending: Iterable[Value]) -> list[Var]:
        self._watched = [x for x in self._watched if self._last_uses.get(x, -1) > self._now]
        return [
            var
            for var in dict.fromkeys([*self._watched, *pending])
            if isinstance(var, Var) and var.type.shape and var in self.values
            if view.memory in forms.memories(self.array(var))
        ]

    def move(self, pairs: Iterable[tuple[Array, View]]) -> None:
        """Write several arrays, each of which may read what the others replace."""
        moves = [(x, target) for x, target in pairs if x != target and not forms.is_blank(x)]
        targets = [target for _, target in moves]
        groups = defaultdict(list)
        for x, target in moves:
            is_early = self.is_small(x.shape) or forms.collides(x, targets)
            groups[x.shape].append((self.detached(x) if is_early else x, target))
        for group in groups.values():
            self.write(group)

    def write(self, pairs: Sequence[tuple[Array, View]], how: type[Access] = Store) -> None:
        """Write arrays of one shape in one loop, which reads all at an index before it writes."""
        w, shape = self.w, pairs[0][1].shape
        pairs = [(x, target) for x, target in pairs if not forms.is_blank(x)]
        if not pairs or not all(shape):
            return
        if self.is_small(shape) or all(isinstance(x, Entries) for x, _ in pairs):
            for scalars, target in [(x.scalars(w), target) for x, target in pairs]:
                target.put_all(w, scalars, how)
            return
        for first in range(len(shape) - 1):  # as few and as long loops as the strides allow
            merged = (*shape[:first], math.prod(shape[first:]))
            flat = [(forms.reshaped(w, x, merged), view.reshaped(merged)) for x, view in pairs]
            if len(found := [(x, view) for x, view in flat if x and view]) == len(pairs):
                pairs, shape = found, merged
                break

        def entry(index: Index) -> None:
            for value, target in [(x.at(w, index), target) for x, target in pairs]:
                target.put(w, index, value, how)

        w.nest(shape, entry)


def _is_plain_test(x: Array) -> bool:
    """A comparison of stored numbers is quicker to repeat than a mask is to load from bytes."""
    return x.dtype == BOOL and x.depth == 1


def _wishes(region: Region, targets: Sequence[View | None], smallest: int) -> dict[Value, View]:
    """Where each value should be put, so that the results it turns into need not be copied."""
    pairs = zip(region.results, targets, strict=False)
    wishes = {result: view for result, view in pairs if view and result.type.size >= smallest}
    for node in reversed(region.nodes) if wishes else ():
        for position, output in enumerate(node.outputs):
            if not (view := wishes.get(output)):
                continue
            if isinstance(node, Loop):
                wishes.setdefault(node.inputs[position + 1], view)
            elif isinstance(node, Apply) and (source := _before(node, view)):
                wishes.setdefault(node.inputs[0], source)
    return wishes


def _before(node: Apply, output: View) -> View | None:
    """Where a node's first input must be, for its output to be here."""
    if node.primitive is arrays.reshape:
        return output.reshaped(node.inputs[0].type.sizes)
    if node.primitive is arrays.transpose:
        axes = [Axis(follows=axis) for axis in node.params["axes"]]
        return output.rearranged(node.inputs[0].type.sizes, axes)
    return output if node.primitive in arrays.WRITES else None


def elementwise(scope: Scope, node: Apply) -> Array:
    w, type = scope.w, node.outputs[0].type

    def combine(*inputs: Value) -> Value:
        return w.apply(node.primitive, *inputs, fast_math=node.fast_math, **node.params)

    operands = [scope.array(value) for value in node.inputs]
    if not scope.is_small(type.sizes):
        stretched = [scope.stretched(x, type.sizes) for x in operands]
        return Formula(type.dtype, type.sizes, combine, stretched)
    columns = [np.broadcast_to(x.scalars(w), type.sizes).flat for x in operands]
    return Entries(w, type.dtype, forms.pack(list(map(combine, *columns)), type.sizes))
