"""The programs over arrays are varied, and their oracle is sharp where it speaks."""

import math
import statistics

import numpy as np
import pytest

from generated import array_oracle
from generated.array_programs import ArrayProgram, array_case
from generated.shrinking import shrink
from generated.trees import FIXED, node


def test_programs_use_every_form():
    sources = "".join(array_case(number).program.source for number in range(150))
    forms = ["break", "continue", "while ", "enumerate(", " @ ", "np.stack", "np.concatenate"]
    forms += ["view", "] += ", "xp.at", "lw.scan", "lw.while_loop", "lw.cond", "lw.vmap"]
    assert [form for form in forms if form not in sources] == []


def test_arrays_are_both_small_and_large():
    is_large = [array_case(number).table.size > 128 for number in range(60)]
    assert 0.3 < statistics.mean(is_large) < 0.7


def test_most_elements_have_a_sharp_outcome():
    cases = (array_case(number) for number in range(40))
    batches = [array_oracle.outcomes(c._replace(args=c.at(slice(4)))).values() for c in cases]
    known = [each for batch in batches for each in batch if isinstance(each, array_oracle.Outcome)]
    assert len(known) > 0.85 * 4 * len(batches)
    for order, bound in enumerate([1e-11, 1e-8, 1e-4]):
        assert statistics.median(each.tolerance(order) for each in known) < bound


def _outcome(expression, x2):
    source = f"def kernel(x0, x1, x2, x3, table):\n    return {expression}, x3"
    case = array_case(0)
    x0, x1, _, x3 = case.at(slice(1))
    case = case._replace(
        program=ArrayProgram(node(FIXED, source)), args=(x0, x1, np.array([x2]), x3)
    )
    return array_oracle.outcomes(case).get(0), array_oracle.directions(case)[2]


def test_the_oracle_knows_calculus():
    outcome, step = _outcome("np.sin(3 * x2)", 0.5)
    assert abs(outcome.slopes[0] - 3 * step * math.cos(1.5)) < outcome.tolerance(1)
    assert abs(outcome.curvatures[0] + 9 * step**2 * math.sin(1.5)) < outcome.tolerance(2)


@pytest.mark.parametrize("expression", ["abs(x2)", "np.where(x2 > 0, 1, x2)", "(x2 + 1e9) - 1e9"])
def test_nothing_is_claimed_near_a_kink_a_jump_or_a_cancellation(expression):
    assert _outcome(expression, 1e-7)[0] is None


def test_shrinking_leaves_little_but_the_cause():
    def has_cause(case):
        return "np.concatenate" in case.program.source

    smallest = shrink(next(filter(has_cause, map(array_case, range(60)))), has_cause, seconds=60)
    assert has_cause(smallest)
    assert len(smallest.program.source.strip().splitlines()) < 8
