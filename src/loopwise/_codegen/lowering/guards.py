"""Drops the guards of derivatives' products, without changing a bit of any result.

A guard makes a product +0 where a tangent is zero. Without it, that product is a zero of either
sign, or NaN. The sign is lost in the next guard that tests it, so only the last guards on the way
to a result need stay. A NaN that only arithmetic uses either reaches a result or does no harm, so
an element with a NaN among its results runs again, with its guards.

The +0 that a sum starts from only settles a sign too, so it goes in the same way, in any program.
"""

import functools
import math
from collections.abc import Sequence, Set
from dataclasses import replace

from loopwise._codegen.memory import Access, Allocate, Load
from loopwise._ir.flow import closure, copies, with_regions
from loopwise._ir.graph import TRUE, Constant, Node, Region, Value, Var
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply, Primitive
from loopwise._ir.ops.structured import Branch, Call, Effect, Loop
from loopwise._ir.types import FLOATS
from loopwise._ir.verifier import verified
from loopwise._transforms.prune import prune
from loopwise._transforms.simplify import simplify

# A second copy of the program takes time to compile, which so many guards repay.
_WORTH_A_COPY = 48
_WEIGHT_IN_A_LOOP = 12
_MANY_SUMS = 8  # whose zeros repay the analysis, in a program with no guards

# These keep a NaN, and the sign of a zero operand can only change the sign of a zero result.
_ARITHMETIC = op.add, op.subtract, op.negative, op.multiply, op.fma, op.divide, op.select, op.cast

Edge = tuple[Value, Value]


def unguarded(program: Region) -> Region:
    nodes = list(program.walk())
    if sum(map(_may_be_guard, nodes)) < 2 and sum(map(_starts_sum, nodes)) < _MANY_SUMS:
        return program
    program = prune(simplify(program))  # so that constant factors show
    uses = _Uses(program, ())
    needless = {
        node: kept
        for node in uses.producers.values()
        if node.outputs[0] not in uses.signed and (kept := uses.without_zero(node))
    }
    careful = _replaced(program, needless)
    if (writes := _last_writes(program)) is None:
        return careful
    exposed = _Uses(program, writes).exposed if writes else uses.exposed
    risky = {
        node: node.inputs[1]
        for node in uses.guards
        if node not in needless and not {*node.outputs} & (uses.signed | exposed)
    }
    in_loops = {x for node in program.walk() if isinstance(node, Loop) for x in node.body.walk()}
    if sum(_WEIGHT_IN_A_LOOP if node in in_loops else 1 for node in risky) < _WORTH_A_COPY:
        return careful
    doubtful = closure((x.outputs[0] for x in risky), ((b, a) for a, b in uses.nan_edges))
    return verified(_with_redo(_replaced(program, needless | risky), careful, writes, doubtful))


def _is_zero(value: Value) -> bool:
    return isinstance(value, Constant) and value.type.dtype in FLOATS and value.value == 0


def _may_be_guard(node: Node) -> bool:
    return isinstance(node, Apply) and node.primitive is op.select and _is_zero(node.inputs[2])


def _starts_sum(node: Node) -> bool:
    return isinstance(node, Apply) and node.primitive is op.add and _is_zero(node.inputs[0])


def _hiding_nan(results: Sequence[Value]) -> list[Value]:
    return [result for result in results if result.type.dtype.kind != "f"]


class _Uses:
    """The values whose zeros are `signed` for some use, and those `exposed` to a test for NaN.

    The values that `writes` store count as results.
    """

    def __init__(self, program: Region, writes: Sequence[Access]) -> None:
        nodes = list(program.walk())
        self.producers: dict[Value, Apply] = {
            node.outputs[0]: node for node in nodes if isinstance(node, Apply)
        }
        self.guards = {
            node: tested for node in self.producers.values() if (tested := self._tested(node))
        }
        self.nan_edges: list[Edge] = []  # each from a use to an operand
        sign_edges: list[Edge] = []
        signed = list(program.results)
        exposed = _hiding_nan(program.results)
        scratch = {node.outputs[0] for node in nodes if isinstance(node, Allocate)}
        sums: set[Value] = {Constant(0, dtype) for dtype in FLOATS}
        for node in nodes:
            if not isinstance(node, Apply):
                passed, consumed = _flow(node, scratch)
                self.nan_edges += passed
                sign_edges += passed
                signed += consumed
                exposed += _hiding_nan(consumed) if node in writes else consumed
                continue
            (output,), inputs = node.outputs, node.inputs
            if node in self.guards:
                self.nan_edges.append((output, inputs[1]))
                sign_edges += [(output, x) for x in self._untested(node)]
            elif node.primitive in (op.not_equal, op.bitwise_and):  # a guard's test is not a use
                self.nan_edges += [(output, x) for x in inputs]
            elif node.primitive in _ARITHMETIC and output.type.dtype in FLOATS:
                floats = [x for x in inputs if x.type.dtype in FLOATS]
                self.nan_edges += [(output, x) for x in floats]
                # A sum that starts from +0 is never -0, whatever the signs of its other terms.
                if node.primitive is op.add and (starts := [x for x in inputs if x in sums]):
                    sums.add(output)
                    floats = starts[:1]
                sign_edges += [(output, x) for x in floats]
                signed += inputs[1:] if node.primitive is op.divide else ()
                exposed += [x for x in inputs if x.type.dtype not in FLOATS]
            else:
                signed += inputs
                exposed += inputs
        self.signed, self.exposed = closure(signed, sign_edges), closure(exposed, self.nan_edges)

    def _operands(self, value: Value, primitive: Primitive) -> Sequence[Value]:
        producer = self.producers.get(value)
        return producer.inputs if producer and producer.primitive is primitive else ()

    def _tested(self, node: Apply) -> list[Value]:
        """If it is a guard, the factors that must not be zero."""
        if not _may_be_guard(node):
            return []
        condition, product, _ = node.inputs
        parts = self._operands(condition, op.bitwise_and) or [condition]
        tests = [self._operands(part, op.not_equal) for part in parts]
        if not all(test and _is_zero(test[1]) for test in tests):
            return []
        tested = [test[0] for test in tests]
        factors = self._operands(product, op.multiply)
        return tested if tested == [product] or set(tested) <= set(factors) else []

    def _untested(self, guard: Apply) -> list[Value]:
        tested, product = self.guards[guard], guard.inputs[1]
        factors = () if tested == [product] else self._operands(product, op.multiply)
        return [x for x in factors if x not in tested]

    def without_zero(self, node: Apply) -> Value | None:
        """The operand that it equals, but for the sign of a zero."""
        if node.primitive is op.add:
            a, b = node.inputs
            return a if _is_zero(b) else b if _is_zero(a) else None
        if len(self.guards.get(node, ())) != 1:
            return None
        is_finite = all(
            isinstance(x, Constant) and math.isfinite(x.value) for x in self._untested(node)
        )
        return node.inputs[1] if is_finite else None


def _flow(node: Node, scratch: Set[Value]) -> tuple[list[Edge], Sequence[Value]]:
    """What it only passes on, where a scratch array counts as one value; and what else it uses."""
    if isinstance(node, Access) and (memory := node.inputs[0]) in scratch:
        passed: list[Edge] = [(output, memory) for output in node.outputs]
        return passed + [(memory, x) for x in node.values], [index for index, _ in node.terms]
    passed = [(copy, original) for original, copy in copies(node)]
    return passed, [*node.inputs[:2], node.body.results[0]] if isinstance(
        node, Loop
    ) else node.inputs


def _replaced(region: Region, kept: dict[Apply, Value]) -> Region:
    """Each of those nodes becomes a select that `simplify` will fold."""
    nodes = [
        Apply(inputs=[TRUE, kept[x], kept[x]], outputs=x.outputs, primitive=op.select)
        if isinstance(x, Apply) and x in kept
        else with_regions(x, functools.partial(_replaced, kept=kept))
        for x in region.nodes
    ]
    return replace(region, nodes=nodes)


def _last_writes(program: Region) -> list[Access] | None:
    """The writes to results and totals, unless some cannot wait until the end."""
    memories, outermost = set(program.params), set(program.nodes)
    effects = [x for x in program.walk() if isinstance(x, Effect)]
    accesses = [x for x in effects if isinstance(x, Access) and x.inputs[0] in memories]
    writes = [x for x in accesses if not isinstance(x, Load)]
    read = {x.inputs[0] for x in accesses if isinstance(x, Load)}
    is_simple = all(memories.isdisjoint(x.inputs) for x in effects if not isinstance(x, Access))
    can_wait = all(x in outermost and x.inputs[0] not in read for x in writes)
    return writes if is_simple and can_wait else None


def _with_redo(
    quick: Region, careful: Region, writes: Sequence[Access], doubtful: Set[Value]
) -> Region:
    given = dict.fromkeys([*quick.results, *(x for write in writes for x in write.values)])
    redone = [x for x in given if x in doubtful]
    nodes = [x for x in quick.nodes if x not in writes]

    def emit(primitive: Primitive, *inputs: Value) -> Value:
        nodes.append(Apply(inputs=inputs, primitive=primitive))
        return nodes[-1].define_outputs()[0]

    if not redone:
        return quick
    is_nan = [emit(op.not_equal, x, x) for x in redone]
    has_nan = functools.reduce(functools.partial(emit, op.bitwise_or), is_nan)
    body = Region(careful.params, [x for x in careful.nodes if x not in writes], redone)
    again = Call(inputs=quick.params, name="with guards", body=body)
    choice = Branch(
        inputs=[has_nan],
        if_true=Region([], [again], again.define_outputs(), is_unlikely=True),
        if_false=Region([], [], redone),
    )
    final: dict[Value, Var] = dict(zip(redone, choice.define_outputs(), strict=True))
    last = [replace(x, inputs=[final.get(each, each) for each in x.inputs]) for x in writes]
    return Region(quick.params, [*nodes, choice, *last], [final.get(x, x) for x in quick.results])
