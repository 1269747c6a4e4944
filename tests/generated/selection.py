"""Chooses the cases that are worth compiling. Only the oracle has a say in it."""

import ast
import statistics
from random import Random

import numpy as np

from generated import dual_oracle
from generated.array_programs import array_case
from generated.cases import random_case, smooth_case
from generated.dual_rules import RULES
from generated.trees import FIXED, node

PROBED_ELEMENTS = 6
_LONGEST_FOR_XLA = 1100  # characters; it takes many seconds to compile a long program


def _candidates(draw, number, backend):
    random = Random(number)
    while True:
        case = draw(random.getrandbits(64))
        if backend != "jax" or len(case.program.source) <= _LONGEST_FOR_XLA:
            yield case


def case_for_xla(number):
    """One in which most elements take a path that rounding cannot change."""
    for case in _candidates(random_case, number, "jax"):
        outcomes = dual_oracle.dual_outcomes(_probed(case), RULES["jax"], order=0)
        if sum(isinstance(each, tuple) for each in outcomes.values()) >= PROBED_ELEMENTS / 2:
            return case


def array_case_for(number, backend):
    return (
        next(_candidates(array_case, number, backend)) if backend == "jax" else array_case(number)
    )


def case_for_derivatives(number, backend, order):
    for case in _candidates(smooth_case, number, backend):
        if share_through_loops(_probed(case), backend, order) >= 0.5:
            return case


def _probed(case):
    return case._replace(args=case.at(slice(PROBED_ELEMENTS)))


class _WithoutLoops(ast.NodeTransformer):
    def visit_For(self, tree):
        tree.body.insert(0, ast.Break())
        return tree

    def visit_While(self, tree):
        return self.visit_For(tree)


def _slopes(case, backend, order):
    """For each element that passes, its estimates."""
    outcomes = dual_oracle.dual_outcomes(case, RULES[backend], order)
    with np.errstate(all="ignore"):
        return {
            position: dual_oracle.expected_slopes(case, {position: outcome}, order)
            for position, outcome in outcomes.items()
            if isinstance(outcome, tuple)
        }


def share_through_loops(case, backend, order):
    """The share of elements with a sharp, non-zero derivative that the loops have a part in."""
    source = ast.unparse(_WithoutLoops().visit(ast.parse(case.program.source)))
    cut = case._replace(program=case.program._replace(tree=node(FIXED, source)))
    whole, without = _slopes(case, backend, order), _slopes(cut, backend, order)
    return statistics.mean(
        position in whole
        and position in without
        and bool(np.any(_is_telling(whole[position], without[position])))
        for position in range(len(case.args[0]))
    )


def _is_telling(slopes, others):
    return np.minimum(abs(slopes.middle), abs(slopes.middle - others.middle)) > 100 * slopes.error
