"""Finds the `fast_math` divisions that are cheaper as products with a reciprocal."""

from collections import ChainMap

from loopwise._ir.graph import Constant, Region, Value, Var
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Loop


def reciprocal_quotients(program: Region) -> set[Var]:
    """Those whose divisor is a constant, is fixed in a loop, or is used again."""
    chosen: set[Var] = set()

    def visit(region: Region, firsts: ChainMap[Value, Apply], fixed: set[Value] | None) -> None:
        """`firsts` are the divisions that are sure to have run."""
        for node in region.nodes:
            if isinstance(node, Apply) and node.primitive is op.divide and node.fast_math:
                dividend, divisor = node.inputs
                first = firsts.setdefault(divisor, node)
                is_fixed = fixed is not None and divisor in fixed and dividend not in fixed
                if isinstance(divisor, Constant) or is_fixed:
                    chosen.update(node.outputs)
                elif first is not node:
                    chosen.update((*first.outputs, *node.outputs))
            for inner in node.regions:
                is_loop = isinstance(node, Loop)
                visit(inner, firsts.new_child(), _fixed_in(inner) if is_loop else fixed)

    visit(program, ChainMap(), None)
    return chosen


def _fixed_in(body: Region) -> set[Value]:
    fixed: set[Value] = set(body.captures())
    for node in body.nodes:
        if isinstance(node, Apply) and all(
            x in fixed or isinstance(x, Constant) for x in node.inputs
        ):
            fixed.update(node.outputs)
    return fixed
