"""Random graphs in which few arrays are viewed, written, swapped and carried in many ways."""

import random

import numpy as np
import pytest

import graphs
from loopwise._ir.ops import arrays
from loopwise._ir.ops import primitives as op
from loopwise._ir.types import INT64, Type
from loopwise._trace import shaping
from loopwise._trace.builder import emit
from loopwise._transforms.structures import branch, closed_region, integer, mapped, repeat
from native_graphs import assert_right_in_every_mode


class Maker:
    """Each method takes the values in scope, and makes one of a given rank, or several."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.rows = self.random.choice([2, 3, 9, 17, 67])
        self.columns = self.random.choice([self.rows, 5, 131])
        self.shapes = [(), (self.columns,), (self.rows, self.columns)]
        self.depth = 0

    def region(self):
        types = [graphs.floats(*shape) for shape in [*self.shapes, *self.shapes[1:]]]
        types += [Type(INT64), Type(INT64), Type(INT64, (self.rows,))]
        return closed_region(types, lambda *pool: self.block(pool, [2, 1, 2, 0], 8))

    def block(self, pool, ranks, length=3):
        pool = list(pool)
        for _ in range(length):
            is_nested = self.depth < 2 and self.random.random() < 0.35
            self.depth += is_nested
            makers = [self.arithmetic, self.view, self.write, self.write, self.reduction]
            pool += self.random.choice([self.loop, self.branch, self.map] if is_nested else makers)(
                pool
            )
            self.depth -= is_nested
        return [self.pick(pool, rank) for rank in ranks]

    def pick(self, pool, rank):
        found = [x for x in pool if x.type == graphs.floats(*self.shapes[rank])]
        return self.random.choice(found[-3:] if self.random.random() < 0.8 else found)

    def integer(self, pool, shape=()):
        return self.random.choice([x for x in pool if x.type == Type(INT64, shape)])

    def ranks(self):
        return [self.random.randrange(3) for _ in range(self.random.randint(1, 3))]

    def arithmetic(self, pool):
        a, b = (
            self.pick(pool, self.random.choice([1, 2])),
            self.pick(pool, self.random.randrange(3)),
        )
        return [emit(op.subtract, emit(op.multiply, a, graphs.number(0.5)), b)]

    def view(self, pool):
        x, (rows, columns) = self.pick(pool, 2), self.shapes[2]
        ends = [shaping.index(x, key=(part, range(columns))) for part in (range(1, rows), range(1))]
        return [
            self.random.choice(
                [
                    shaping.reshape(shaping.transpose(x, (1, 0)), self.shapes[2]),
                    shaping.index(x, key=(range(rows), range(columns)[::-1])),
                    shaping.index(x, self.integer(pool)),
                    shaping.index(x, self.integer(pool), self.integer(pool)),
                    shaping.index(x, self.integer(pool, (rows,))),
                    shaping.broadcast(self.pick(pool, 1), self.shapes[2]),
                    shaping.concat(ends),
                ]
            )
        ]

    def write(self, pool):
        write = self.random.choice([shaping.update, shaping.accumulate])
        x, y, row = self.pick(pool, 2), self.pick(pool, 2), self.pick(pool, 1)
        first, second = (
            self.random.choice([range(self.rows - 1), range(1, self.rows)]) for _ in "ab"
        )
        whole, at = range(self.columns), self.integer(pool)
        return [
            self.random.choice(
                [
                    write(x, row, at),
                    write(row, self.pick(pool, 0), at),
                    write(x, y, self.integer(pool, (self.rows,))),
                    write(x, shaping.index(y, key=(first, whole)), key=(second, whole)),
                ]
            )
        ]

    def reduction(self, pool):
        x, reduction = self.pick(pool, 2), self.random.choice(arrays.REDUCTIONS)
        column = shaping.reshape(self.pick(pool, 1), (self.columns, 1))
        found = shaping.reduce(reduction, x, self.random.choice([[0], None]))
        result = self.random.choice([found, shaping.matmul(x, column)])
        bounded = emit(
            op.divide, result, emit(op.add, emit(op.absolute, result), graphs.number(99))
        )
        return [emit(op.add, bounded, x) if len(bounded.type.shape) == 2 else bounded]

    def loop(self, pool):
        ranks = self.ranks()
        count = self.random.choice([integer(3), self.integer(pool)])
        initial = [self.pick(pool, rank) for rank in ranks]
        return repeat(count, initial, lambda *state: self.block([*pool, *state], ranks))

    def branch(self, pool):
        ranks, condition = self.ranks(), emit(op.less, self.integer(pool), integer(2))
        return branch(condition, *[lambda: self.block(pool, ranks, 2)] * 2)

    def map(self, pool):
        if self.depth > 1 and self.rows > 9:  # which the interpreter would take long over
            return self.branch(pool)
        inputs = [self.pick(pool, 2), self.integer(pool, (self.rows,))]
        summed = self.random.choice([(), (1,)])
        ranks = [1, 1 if summed else 0]
        return mapped(inputs, lambda *own: self.block([*pool, *own], ranks), summed)


def check(seed):
    region = Maker(seed).region()
    inputs = graphs.random_inputs(region, np.random.default_rng(seed), (5,))
    assert_right_in_every_mode(region, inputs, rtol=1e-8)


@pytest.mark.parametrize("seed", range(25))
def test_random_graphs(seed):
    check(seed)
