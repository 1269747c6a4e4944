"""Adds the terms of an inner map's lanes to their owners' totals, which are float64."""

from collections.abc import Sequence

import numpy as np

from loopwise._backends.outer_products import AddOuter
from loopwise._ir.ops.structured import AddTo
from loopwise._ir.types import FLOAT64
from loopwise.onnx._export import arrays, windows
from loopwise.onnx._export.columns import Column, Siblings


def added(
    lanes: Siblings, total: Column, node: AddTo, inputs: Sequence[Column], mask: Column
) -> Column:
    owners, count, zero = lanes.owners, 1 + isinstance(node, AddOuter), lanes.constant(0, FLOAT64)
    if not all(x.size for x in (total, *inputs)):
        return total
    terms, *others = (lanes.where(mask, lanes.cast(x, FLOAT64), zero) for x in inputs[:count])
    indices = inputs[count:]
    if not any(index.varies for index in indices):
        if others:
            left = owners.transpose(lanes.stacked(terms), (1, 0))
            terms = arrays.matmul(owners, left, lanes.stacked(others[0]))
        else:
            terms = arrays.reduce(owners, "reduce_sum", lanes.stacked(terms), (0,))
        return windows.write(owners, total, node.key, indices, terms, adds=True)
    if others:
        terms = lanes.apply("Mul", lanes.reshape(terms, (*terms.core, 1)), others[0])
    # An owner makes one write, whose window has a further axis for its lanes.
    outer = np.broadcast_shapes(*(index.core for index in indices))
    window = outer + tuple(len(part) for part in node.key if part is not None)
    indices = [lanes.stacked(lanes.spread(index, index.varies, outer)) for index in indices]
    terms = lanes.stacked(lanes.spread(terms, terms.varies, window))
    return windows.write(owners, total, node.key, indices, terms, adds=True)
