"""Moves work that is the same on every trip out of its loop."""

from dataclasses import replace

from loopwise._codegen.memory import Access, Load
from loopwise._codegen.work import is_rare
from loopwise._ir.flow import cost, with_loops, with_regions
from loopwise._ir.graph import TRUE, Constant, Node, Region, Undefined, Value, Var
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Branch, Call, Effect, Loop
from loopwise._ir.types import INT64
from loopwise._ir.verifier import verified

_MOST_FROM_AN_ARM = 80  # which may never be taken
_MOST_UNGUARDED = 32  # before a loop that may take no trips
_ARITHMETIC = op.add, op.subtract, op.multiply, op.fma


def hoist(program: Region) -> Region:
    return verified(with_loops(program, _out_of))


def _out_of(loop: Loop) -> list[Node]:
    changing: set[Value] = set(loop.body.params)
    for node in loop.body.walk():
        if isinstance(node, Effect) and not isinstance(node, Load):  # it may write a memory
            changing.update(node.inputs[:1] if isinstance(node, Access) else node.inputs)
    leaving = _worth_moving(_invariants(loop.body, changing, is_arm=False))
    if not leaving:
        return [loop]
    loop = replace(loop, body=_without(loop.body, set(leaving)))
    bound, goes_on = loop.inputs[:2]
    is_entered = goes_on == TRUE and isinstance(bound, Constant) and bound.value > 0
    loads = any(isinstance(node, Load) for node in leaving)  # an empty array has nothing to load
    if is_entered or (cost(leaving) <= _MOST_UNGUARDED and not loads):
        return [*leaving, loop]
    return [*_if_entered(loop, leaving), loop]


def _invariants(region: Region, changing: set[Value], *, is_arm: bool) -> list[Node]:
    """Those of its nodes and its arms' that could leave. The others' outputs join `changing`."""
    found: list[Node] = []
    for node in region.nodes:
        if changing.isdisjoint(node.inputs) and _can_move(node, changing, is_arm=is_arm):
            found.append(node)
            continue
        for arm in node.regions if isinstance(node, Branch) else ():
            inner = _invariants(arm, changing, is_arm=True)
            found += inner if not is_rare(arm) and cost(inner) <= _MOST_FROM_AN_ARM else ()
        changing.update(node.outputs)
    return found


def _can_move(node: Node, changing: set[Value], *, is_arm: bool) -> bool:
    if not isinstance(node, Branch):
        return isinstance(node, Apply) or (isinstance(node, Load) and not is_arm)
    return _is_pure(node) and all(changing.isdisjoint(arm.captures()) for arm in node.regions)


def _is_pure(node: Node) -> bool:
    if isinstance(node, Branch):
        return all(_is_pure(inner) for arm in node.regions for inner in arm.nodes)
    return isinstance(node, Apply) or (isinstance(node, Call) and node.rare)


def _worth_moving(nodes: list[Node]) -> list[Node]:
    """Real work and what it needs. A load, a sign or a mask is cheaper to redo than to keep."""
    needed: set[Value] = set()
    kept: list[Node] = []
    for node in reversed(nodes):
        is_work = isinstance(node, Branch) or (
            isinstance(node, Apply) and (node.primitive.cost > 1 or node.primitive in _ARITHMETIC)
        )
        if is_work or not needed.isdisjoint(node.outputs):
            kept.append(node)
            needed.update(Region([], [node], []).captures())
    return kept[::-1]


def _without(region: Region, gone: set[Node]) -> Region:
    nodes = [
        with_regions(node, lambda arm: _without(arm, gone)) if isinstance(node, Branch) else node
        for node in region.nodes
        if node not in gone
    ]
    return replace(region, nodes=nodes)


def _if_entered(loop: Loop, nodes: list[Node]) -> list[Node]:
    bound, goes_on = loop.inputs[:2]
    has_trips = Apply(inputs=[Constant(0, INT64), bound], primitive=op.less)
    enters = Apply(inputs=[goes_on, *has_trips.define_outputs()], primitive=op.bitwise_and)
    defined = {output for node in nodes for output in node.outputs}
    used = [var for var in loop.body.captures() if var in defined]
    # The loop keeps the names that it knows, so the arm's own copies need new ones.
    arm = _renamed(Region([], nodes, used), {var: Var(var.type) for var in used})
    skipped = Region([], [], [Undefined(var.type.dtype) for var in used])
    guard = Branch(inputs=enters.define_outputs(), outputs=used, if_true=arm, if_false=skipped)
    return [has_trips, enters, guard]


def _renamed(region: Region, names: dict[Var, Var]) -> Region:
    def new(value: Value) -> Value:
        return names.get(value, value) if isinstance(value, Var) else value

    nodes = [
        replace(
            with_regions(node, lambda inner: _renamed(inner, names)),
            inputs=[new(value) for value in node.inputs],
            outputs=[names.get(var, var) for var in node.outputs],
        )
        for node in region.nodes
    ]
    return Region(region.params, nodes, [new(value) for value in region.results])
