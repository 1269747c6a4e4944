"""A program together with the arguments to call it on."""

import math
from random import Random
from typing import NamedTuple

import numpy as np

from generated.programs import Program, random_program, smooth_program
from generated.trees import BOOLS, FLOATS, PYTHON_KINDS

ELEMENTS = 150  # more than any target's lanes, and a multiple of none
SMOOTH_ELEMENTS = 43  # dual numbers are slow


class Case(NamedTuple):
    program: Program
    args: tuple  # arrays of one length, and Python numbers
    table: np.ndarray

    def at(self, positions):
        """The arguments for one element, or for a list of them."""
        return tuple(each[positions] if np.ndim(each) else each for each in self.args)

    def __str__(self):
        args = ", ".join(map(_spelled, self.args))
        return f"{self.program.source}\n# kernel({args}, table={_spelled(self.table)})"


def _spelled(value):
    return f"np.array({value.tolist()}, np.{value.dtype})" if np.ndim(value) else repr(value)


def random_case(seed, is_uneven=False):
    return _case(Random(seed), random_program, is_uneven, ELEMENTS, special=0.15)


def smooth_case(seed, is_uneven=False):
    """A case for derivatives."""
    return _case(Random(seed), smooth_program, is_uneven, SMOOTH_ELEMENTS, special=0.04)


def _case(random, write, is_uneven, elements, special):
    def array(kind, length):
        return np.array([_number(random, kind, special) for _ in range(length)], kind)

    program = write(random, is_uneven)
    args = tuple(
        _number(random, kind, special) if kind in PYTHON_KINDS else array(kind, elements)
        for kind in program.parameters
    )
    return Case(program, args, array(program.table.kind, program.table.length))


def _number(random, kind, special):
    """Mostly small numbers, on which the program's conditions can go either way."""
    is_special = random.random() < special
    if kind in BOOLS:
        return random.random() < 0.5
    if kind in FLOATS:
        limits = np.finfo(kind)
        if is_special:
            sizes = [0, math.nan, math.inf, limits.max, limits.smallest_subnormal, limits.eps]
            return float(random.choice([*sizes, 2**24, 2**31, 2**63])) * random.choice([1, -1])
        return random.choice([random.uniform(-8, 8), random.randint(-8, 16) / 2])
    limits = np.iinfo(kind)
    if is_special:
        anywhere = random.randint(limits.min, limits.max)
        return random.choice(
            [limits.min, limits.min + 1, limits.max, limits.max // 2 + 1, anywhere]
        )
    return random.randint(max(limits.min, -6), 12)
