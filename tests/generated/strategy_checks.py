"""Holds every strategy against plain masking, bit for bit, on batches that span many tiles.

A batch repeats a case's few elements, so the oracle has no more to do than for a short one. The
oracles of derivatives are left to the other checks, which run plain masking.
"""

import contextlib
import functools
import itertools
from unittest import mock

import numpy as np

import loopwise as lw
from generated import array_checks, array_oracle, calculus, comparison, oracle
from generated.comparison import MismatchError, compare_array
from generated.dual_oracle import float_places
from loopwise._backends.native import code, strategies
from loopwise._backends.native.target import compiling_for
from loopwise._trees import flatten

LENGTH, ARRAY_LENGTH = 20_011, 4_507  # multiples of no tile, and of no number of lanes
MOST_TANGENTS = 32  # for the table; with more, a long batch takes a minute
FEW_STEPS = 12  # which the longer loops exceed

SECOND_CALLS = "attempt", "nan", "few steps"
DERIVATIVES = "jvp", "vjp", "jacobian"
ARRAY_DERIVATIVES = tuple(itertools.product(["grad", "vjp"], array_checks.GRADIENTS))


def run(check, variant, target, case):
    with compiling_for(target) if target else contextlib.nullcontext():
        check(case, variant)


def _batch(positions, length):
    """Mostly shuffled, but with a stretch in which neighbours are alike."""
    if not len(positions):
        return np.array([], int)
    batch = np.random.default_rng(0).choice(positions, length)
    batch[length // 2 : -length // 4].sort()
    return batch


def _batches(passing, failing, length):
    """The first has no failures. In the others, a late element may fail before an early one."""
    clean = _batch(passing, length)
    batches = [clean, clean[:131]] if passing else []
    if failing:
        batches.append(_batch(passing + failing, length))
    if passing and failing:
        for start in (length // 3, length - 1):
            batches.append(batch := clean.copy())
            batch[start::29] = np.resize(failing, len(batch[start::29]))
    return batches


def _outcome(call):
    try:
        return call()
    except Exception as error:
        if not hasattr(error, "index"):  # not an element's failure, but the compiler's
            raise
        return error


def _described(outcome):
    if isinstance(outcome, Exception):
        return type(outcome), outcome.index, str(outcome), getattr(outcome, "__notes__", None)
    return flatten(outcome)[1]


def _choosing_at_once():
    """The automatic choice, which changes from tile to tile, with no wait for more bodies."""
    return mock.patch.multiple(code, _COMPILING=0, _COMPILING_A_NODE=0)


_OTHER_WAYS = {
    name: functools.partial(strategies.forced, name)
    for name in strategies.NAMES
    if name != "masked"
} | {"automatic": _choosing_at_once}


def _agreed(call):
    """What the call returns, or the element's error that it raises, under every strategy."""
    with strategies.forced("masked"):
        expected = _outcome(call)
    for name, way in _OTHER_WAYS.items():
        with way():
            actual = _outcome(call)
        if _described(actual) != _described(expected):
            details = f"masked gives {_described(expected)}, and {name} {_described(actual)}"
            raise MismatchError("error", details)
        if not isinstance(expected, Exception):
            pairs = zip(flatten(actual)[0], flatten(expected)[0], strict=True)
            for place, (own, masked) in enumerate(pairs):
                compare_array(f"{name} result {place}", np.ravel(own), np.ravel(masked))
    return expected


def _compare_error(actual, outcomes):
    position, error = next((n, e) for n, e in enumerate(outcomes) if isinstance(e, Exception))
    if (type(actual), getattr(actual, "index", None)) != (type(error), (position,)):
        raise MismatchError("error", f"expected {error!r} at {position}, got {actual!r}")


def _strided(args):
    return [np.repeat(each[::-1], 2)[::-2] if np.ndim(each) else each for each in args]


def values(case, second_call):
    expected = comparison.expected_outcomes(case, oracle.COMPILED)
    passing = [position for position, each in expected.items() if isinstance(each, tuple)]
    failing = [position for position in expected if position not in passing]
    example = expected[passing[0]] if passing else None
    with comparison.loaded(case.program.source) as names:
        function = lw.elementwise(names["kernel"])
        second = {
            "attempt": function.attempt,
            "nan": function.with_options(on_error="nan"),
            "few steps": function.with_options(max_steps=FEW_STEPS),
        }[second_call]
        for batch in _batches(passing, failing, LENGTH):
            args, outcomes = case.at(batch), [expected[position] for position in batch]
            passes = np.isin(batch, passing)
            results = _agreed(functools.partial(function, *args, table=case.table))
            if passes.all():
                comparison.compare_values(results, outcomes, example)
            else:
                _compare_error(results, outcomes)
            results = _agreed(functools.partial(second, *_strided(args), table=case.table))
            if second_call == "attempt":
                results, ok = results
                compare_array("ok", ok, passes)
            if second_call != "few steps":
                comparison.compare_values(results, outcomes, example)


def derivatives(case, form):
    places = float_places([*case.program.parameters, case.program.table.kind])

    def jvp(*primals):
        tangents = [abs(each) + 1 if n in places else None for n, each in enumerate(primals)]
        return lw.jvp(function, primals, tangents)

    def vjp(*primals):
        results, pullback = lw.vjp(function, *primals)
        cotangents = pullback(tuple(map(np.ones_like, results)))
        return results, [cotangents[place] for place in places]

    with comparison.loaded(calculus.with_floats_only(case.program)) as names:
        function = lw.elementwise(names["floats"], shared="table")
        call = {"jvp": jvp, "vjp": vjp, "jacobian": lw.jacobian(function, tuple(places)).attempt}
        ok = function.attempt(*case.args, case.table)[1]
        if not ok.any():  # a function that always raises has no form
            return
        for batch in _batches([*np.flatnonzero(ok)], [*np.flatnonzero(~ok)], LENGTH):
            _agreed(functools.partial(call[form], *case.at(batch), case.table))


def _array_batches(outcomes):
    passing = [*array_checks.passing_of(outcomes)]
    return _batches(passing, [each for each in outcomes if each not in passing], ARRAY_LENGTH)


def array_values(case, method):
    outcomes = array_oracle.outcomes(case)
    if not (passing := array_checks.passing_of(outcomes)):
        return
    with array_checks.kernel_of(case) as kernel:
        function = array_checks.blockwise(kernel)
        call = function.attempt if method == "attempt" else function
        for batch in _array_batches(outcomes):
            results = _agreed(functools.partial(call, *array_checks.arguments(case, batch)))
            passes = np.isin(batch, [*passing])
            if method == "attempt":
                results, ok = results
                compare_array("ok", ok, passes)
            elif not passes.all():
                _compare_error(results, [outcomes[position] for position in batch])
                continue
            kept = [each[passes] for each in results]
            array_checks.compare_values(kept, [outcomes[position] for position in batch[passes]])


def array_derivatives(case, variant):
    (route, kind), outcomes = variant, array_oracle.outcomes(case)
    if not array_checks.passing_of(outcomes):
        return
    if kind == "forward" and case.table.size > MOST_TANGENTS:
        kind = "auto"
    with array_checks.kernel_of(case) as kernel:

        def loss(x0, x1, x2, x3, table):
            return sum(np.sum(each * each) for each in kernel(x0, x1, x2, x3, table)[:-1])

        function = array_checks.blockwise(loss, gradient=kind, **array_checks.GRADIENTS[kind])
        call = {
            "grad": lw.grad(function, array_oracle.FLOAT_PLACES),
            "vjp": lambda *args: array_checks.pulled_back(function, args),
        }[route]
        for batch in _array_batches(outcomes):
            _agreed(functools.partial(call, *array_checks.arguments(case, batch)))
