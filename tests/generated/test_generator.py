"""The comparison is worth only as much as the programs, and as the reports of its failures."""

import ast
import statistics

import numpy as np
import pytest

from generated import comparison, oracle
from generated.cases import ELEMENTS, random_case
from generated.shrinking import shrink

LOOPS = ast.For, ast.While


@pytest.fixture(scope="module")
def cases():
    return [random_case(number) for number in range(60)]


def _nesting(tree):
    """How deep the control flow goes. An `elif` is on the level of its `if`."""
    is_compound = isinstance(tree, (*LOOPS, ast.If))
    return max(
        (
            _nesting(child) + (is_compound and child.col_offset > tree.col_offset)
            for child in ast.iter_child_nodes(tree)
            if isinstance(child, ast.stmt)
        ),
        default=0,
    )


def test_most_programs_nest_control_flow(cases):
    kernels = [ast.parse(case.program.source).body[-1] for case in cases]
    assert statistics.mean(_nesting(kernel) >= 2 for kernel in kernels) > 0.8


def test_programs_use_every_kind_of_syntax(cases):
    used = {type(each) for case in cases for each in ast.walk(ast.parse(case.program.source))}
    assert used >= {
        *(*LOOPS, ast.If, ast.Break, ast.Continue, ast.Assert, ast.Raise, ast.Nonlocal),
        *(ast.IfExp, ast.And, ast.Or, ast.Not, ast.In, ast.NamedExpr, ast.GeneratorExp),
        *(ast.AugAssign, ast.Subscript, *(syntax for syntax, _ in oracle.OPERATORS.values())),
    }


def test_most_elements_succeed_and_some_fail(cases):
    batches = [comparison.expected_outcomes(case, oracle.COMPILED).values() for case in cases]
    results = [[each for each in batch if isinstance(each, tuple)] for batch in batches]
    assert statistics.mean(map(len, results)) > 0.75 * ELEMENTS
    assert statistics.mean(len(set(map(str, each))) > 10 for each in results) > 0.6
    is_mixed = [0 < len(own) < len(batch) for own, batch in zip(results, batches, strict=True)]
    assert statistics.mean(is_mixed) > 0.15


def test_the_comparison_notices_the_sign_of_zero():
    with pytest.raises(comparison.MismatchError):
        comparison.compare_array("result", np.array([0.0]), np.array([-0.0]))


def test_shrinking_leaves_little_but_the_cause(cases):
    def has_cause(case):
        try:
            tree = compile(case.program.source, "", "exec") and ast.parse(case.program.source)
        except SyntaxError:
            return False
        return any(isinstance(each, ast.Continue) for each in ast.walk(tree))

    smallest = shrink(next(filter(has_cause, cases)), has_cause, seconds=60)
    assert has_cause(smallest)
    assert len(smallest.program.source.strip().splitlines()) < 12
    assert len(smallest.args[0]) == 1
