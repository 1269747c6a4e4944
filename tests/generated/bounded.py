"""Holds values against the dual numbers, for backends whose rounding is not CPython's."""

import math

import numpy as np

import loopwise as lw
from generated import duals
from generated.comparison import (
    MismatchError,
    compare_array,
    compare_failure,
    loaded,
)
from generated.dual_oracle import dual_outcomes
from generated.dual_rules import RULES
from generated.trees import FLOATS


def compare_within(name, actual, middle, error, kind):
    if (actual.dtype, actual.shape) != (np.dtype(kind), middle.shape):
        wanted, got = f"{np.dtype(kind)}{middle.shape}", f"{actual.dtype}{actual.shape}"
        raise MismatchError("type", f"{name}: expected {wanted}, got {got}")
    with np.errstate(all="ignore"):
        is_same = (actual == middle) | (np.isnan(actual) & np.isnan(middle))
        is_wrong = np.isfinite(error) & ~is_same & ~(abs(actual - middle) <= error)
    for index in map(tuple, np.argwhere(is_wrong).tolist()):
        details = f"expected {middle[index]} within {error[index]:.2g}, got {actual[index]}"
        raise MismatchError(name.split()[0], f"{name} at {index}: {details}")


def check_values(case, backend):
    outcomes = dual_outcomes(case, RULES[backend], order=0)
    args = case.at(np.array(list(outcomes), int))
    passes = np.array([isinstance(each, tuple) for each in outcomes.values()], bool)
    with loaded(case.program.source) as names:
        function = lw.elementwise(names["kernel"], backend=backend)
        results, ok = function.attempt(*args, table=case.table)
        compare_array("ok", ok, passes)
        if not passes.all():
            compare_failure(function, args, case.table, outcomes.values())
    compare_outcomes(case, outcomes, results if isinstance(results, tuple) else [results], backend)


def compare_outcomes(case, outcomes, columns, backend):
    if not any(isinstance(each, tuple) for each in outcomes.values()):
        return  # a function that always raises has no form
    for place, (column, kind) in enumerate(zip(columns, case.program.results, strict=True)):
        if_failed = duals.Dual(math.nan if kind in FLOATS else 0)
        own = [each[place] if isinstance(each, tuple) else if_failed for each in outcomes.values()]
        values = np.array([each.value for each in own], kind)
        radii = np.array([each.radius for each in own])
        if kind in FLOATS:
            compare_within(f"value {place}", column, values, radii, kind)
        if kind not in FLOATS or RULES[backend].keeps_signed_zeros:
            compare_array(f"value {place}", column[radii == 0], values[radii == 0])
