"""The comparison is worth only as much as the programs, and as the reports of its failures."""

import ast
import math
import statistics

import numpy as np
import pytest

import loopwise as lw
from generated import bounded, comparison, oracle, selection
from generated.cases import ELEMENTS, random_case
from generated.dual_rules import RULES
from generated.estimates import Estimate
from generated.shrinking import shrink
from loopwise._backends.native import strategies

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


def test_most_uneven_programs_suit_compacting():
    def is_compacted(case):
        with comparison.loaded(case.program.source) as names, strategies.forced("compacted"):
            explanation = lw.elementwise(names["kernel"]).explain(*case.args, table=case.table)
        return "strategy: compacted" in repr(explanation)

    cases = (random_case(number, is_uneven=True) for number in range(10))
    assert statistics.mean(map(is_compacted, cases)) > 0.7


@pytest.mark.parametrize(("backend", "order"), [("native", 1), ("native", 2), ("jax", 1)])
def test_most_elements_have_derivatives_that_pass_through_loops(backend, order):
    cases = (selection.case_for_derivatives(number, backend, order) for number in range(8))
    unseen = (case._replace(args=case.at(slice(-12, None))) for case in cases)
    shares = [selection.share_through_loops(case, backend, order) for case in unseen]
    assert statistics.mean(shares) > 0.6


def _dual_result(expression, x, backend="native"):
    rules, source = RULES[backend], f"def kernel(x, *, table):\n    return {expression}"
    variable = rules.variable(np.float64(x), Estimate.of([1]), Estimate.of([0]))
    return oracle.outcomes(source, rules, [[variable]], [])[0]


@pytest.mark.parametrize(
    ("expression", "x", "slope", "curvature"),
    [
        ("x * x / (1 + x)", 1, 0.75, 0.25),
        ("math.exp(math.sin(x))", 0, 1, 1),
        ("math.log(math.sqrt(x))", 2, 0.25, -0.125),
        ("abs(x)", 0, 0, 0),
        ("max(2 * x, x + 1)", 1, 2, 0),
        ("max(x, math.sqrt(-x))", 1, 1, 0),
        ("x + math.sqrt(0 * x)", 1, 1, 0),
    ],
)
def test_the_dual_numbers_know_calculus(expression, x, slope, curvature):
    result = _dual_result(expression, x)
    for estimate, expected in ((result.slopes, slope), (result.curvatures, curvature)):
        assert abs(estimate.middle[0] - expected) <= estimate.error[0] < 1e-12


def test_a_slope_that_underflows_is_not_taken_for_an_exact_zero():
    assert not _dual_result("5e-324 / x", 1.5).slopes.is_known[0]
    assert _dual_result("0.0 / x", 1.5).slopes.error[0] == 0


def test_a_decision_within_the_rounding_is_unspecified():
    assert _dual_result("x / 3 * 3 == x", 1)
    assert _dual_result("x / 3 * 3 < 2 * x", 1, "jax")
    assert isinstance(_dual_result("x / 3 * 3 == x", 1, "jax"), oracle.UnspecifiedError)
    assert isinstance(_dual_result("int(math.exp(math.log(x)))", 3), oracle.UnspecifiedError)


@pytest.mark.parametrize("actual", [1 + 1e-12, math.nan])
def test_the_comparison_notices_a_derivative_beyond_its_bound(actual):
    slopes = _dual_result("math.exp(math.sin(x))", 0).slopes
    with pytest.raises(comparison.MismatchError):
        bounded.compare_within("slope", np.array([actual]), slopes.middle, slopes.error, float)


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
