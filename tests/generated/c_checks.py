"""Holds the C++ of programs, and of their gradients, against the native backend.

Compiling is the cost, so several programs share a build. `<cmath>` rounds otherwise than `_math`,
which a program can magnify without limit, so here C++ gets the compositions too. Then every bit
must agree. Only a few fixed programs are built as they are shipped, and
tests/codegen/test_c_primitives.py compares the two libraries.
"""

import itertools
from random import Random
from unittest import mock

import numpy as np

import c_programs
import loopwise as lw
from generated import array_checks
from generated.array_programs import array_case
from generated.cases import random_case, smooth_case
from generated.comparison import loaded
from loopwise._codegen.c.expressions import FORMS
from loopwise._math import COMPOSED

_ELEMENTS = 40
_BAKED = (), ("table",)


def _scalar_pairs(case, random, *, with_vjp):
    with loaded(case.program.source) as names:
        function = lw.elementwise(names["kernel"], on_error=random.choice(["raise", "nan"]))
        function = random.choice([function, function, function.attempt])
        args = case.at(slice(_ELEMENTS))
        options = {"with_vjp": with_vjp, "baked": random.choice(_BAKED)}
        return c_programs.pairs_for(function, *args, table=case.table, **options)


def _values(case, random):
    return _scalar_pairs(case, random, with_vjp=False)


def _derivatives(case, random):
    return _scalar_pairs(case, random, with_vjp=True)


def _arrays(case, random):
    kind, form = random.choice([*array_checks.GRADIENTS]), random.choice(["blockwise", "vmap"])
    options = {"gradient": kind, **array_checks.GRADIENTS[kind]}
    with array_checks.kernel_of(case) as kernel:
        function = array_checks.FORMS[form](kernel, **options)
        if form == "blockwise" and random.random() < 0.3:
            function = function.attempt
        return c_programs.pairs_for(function, *case.args, case.table, baked=random.choice(_BAKED))
    return []  # it was rightly refused


# How a case is drawn, what is made of it, and how many share a build.
KINDS = {
    "cpp_values": (random_case, _values, 5),
    "cpp_derivatives": (smooth_case, _derivatives, 2),
    "cpp_arrays": (array_case, _arrays, 1),
}
# Each finds faults of its own: compilers warn of more as they optimise more.
_FLAGS = "-O2", "-O3", "-O1 -fsanitize=address,undefined,float-cast-overflow", "-O0"


def check(kind, seed):
    """Returns how many programs agree. A failure shows one, and the number that draws it."""
    draw, pairs_of, count = KINDS[kind]
    cases = {number: draw(number) for number in range(seed * count, (seed + 1) * count)}
    pairs = [(n, pair) for n, case in cases.items() for pair in pairs_of(case, Random(n))]
    if not pairs:
        return 0
    with mock.patch.dict(FORMS):
        for primitive in COMPOSED:
            if not primitive.exact and primitive.cost > 3:
                FORMS.pop(primitive, None)
        outcomes = c_programs.run([pair.job for _, pair in pairs], _FLAGS[seed % len(_FLAGS)])
    _assert_agree(cases, pairs, outcomes)
    return count


def check_as_shipped(count):
    """The first smooth programs that are all in float64. Returns their text."""
    drawn = ((number, smooth_case(number)) for number in itertools.count())
    cases = dict(itertools.islice((x for x in drawn if _is_in_float64(x[1])), count))
    pairs = [(n, pair) for n, case in cases.items() for pair in _derivatives(case, Random(n))]
    _assert_agree(cases, pairs, c_programs.run([pair.job for _, pair in pairs]), 1e-11)
    return "".join(pair.job.element("f").text for _, pair in pairs)


def _is_in_float64(case):
    kinds = *case.program.parameters, case.program.table.kind
    return np.float32 not in kinds and "float32" not in case.program.source


def _assert_agree(cases, pairs, outcomes, tolerance=0.0):
    for (number, pair), outcome in zip(pairs, outcomes, strict=True):
        try:
            c_programs.assert_agree(pair, outcome, tolerance)
        except AssertionError as error:
            error.add_note(f"\nIn {pair.variant.kernel.name}, from {number}:\n{cases[number]}")
            raise
