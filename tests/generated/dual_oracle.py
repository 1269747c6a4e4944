"""What a case means on dual numbers: values and slopes, each with its bound."""

import numpy as np

from generated import duals, oracle
from generated.comparison import InvalidProgramError
from generated.estimates import Estimate
from generated.trees import FLOATS


def float_places(kinds):
    return tuple(place for place, kind in enumerate(kinds) if kind in FLOATS)


def dual_outcomes(case, rules, order):
    """Each specified outcome. Slopes are in the float arguments, and then the table's entries."""
    count = len(float_places(case.program.parameters)) + len(case.table)
    units, flat = list(map(Estimate.of, np.eye(count))), Estimate.of(np.zeros(count))

    def variables(numbers, units):
        units = iter(units)
        return [
            rules.variable(each, *(next(units), flat)[:order]) if type(each) in FLOATS else each
            for each in numbers
        ]

    rows = [variables(case.at(position), units) for position in range(len(case.args[0]))]
    table = variables(case.table, units[-len(case.table) :])
    try:
        outcomes = oracle.outcomes(case.program.source, rules, rows, table)
    except SyntaxError as error:
        raise InvalidProgramError(error) from error
    specified = {}
    for position, outcome in enumerate(outcomes):
        if type(outcome) in (NameError, TypeError, AttributeError):
            raise InvalidProgramError(repr(outcome))
        if not isinstance(outcome, Exception):
            outcome = tuple(map(duals.as_dual, outcome if type(outcome) is tuple else [outcome]))
            if tuple(type(each.value) for each in outcome) != case.program.results:
                raise InvalidProgramError(f"it returns {outcome}, not {case.program.results}")
        if not isinstance(outcome, oracle.UnspecifiedError):
            specified[position] = outcome
    return specified


def expected_slopes(case, outcomes, order):
    """For the elements that pass, an estimate with the axes (element, float result, input)."""
    flat = Estimate.of(np.zeros(len(float_places(case.program.parameters)) + len(case.table)))

    def slopes(result):
        first = result.slopes or flat
        if order == 1:
            return first
        # Where a slope is not finite, its own slopes mean nothing.
        return (result.curvatures or flat).only_where(first.is_known & first.is_known[0])

    places = float_places(case.program.results)
    return Estimate.stacked(
        Estimate.stacked(slopes(outcome[place]) for place in places)
        for outcome in outcomes.values()
        if isinstance(outcome, tuple)
    )
