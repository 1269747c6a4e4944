"""Runs a case on one backend, and holds the result against the oracle."""

import collections
import contextlib
import hashlib
import linecache
import math
from typing import NamedTuple

import numpy as np

import loopwise as lw
import support
from generated import oracle
from loopwise._backends.native.target import Target, compiling_for


class Setup(NamedTuple):
    backend: str
    method: str  # "call", "attempt", or "compile" for a target that this machine cannot run
    target: Target | None = None

    @property
    def rules(self):
        return oracle.PLAIN if self.backend == "python" else oracle.COMPILED

    def __str__(self):
        target = self.target.cpu if self.target else "this machine"
        return f"{self.backend} ({self.method}, for {target})"


class MismatchError(AssertionError):
    """Its arguments are what differs, and the details."""


class InvalidProgramError(Exception):
    """The program breaks the generator's own rules, which shrinking may bring about."""


def setups(seed):
    """Every backend in both ways; the other targets take turns, since compiling is the cost."""
    others = [Setup("native", "compile", support.AARCH64)]
    others += [Setup("native", m, t) for t in support.RUNNABLE_TARGETS for m in ("call", "attempt")]
    backends = "python", "numpy", "native"
    return [
        *(Setup(b, m) for b in backends for m in ("attempt", "call")),
        others[seed % len(others)],
    ]


def expected_outcomes(case, rules):
    """The outcome at each position for which there is a single right one."""
    rows = map(case.at, range(len(case.args[0])))
    try:
        outcomes = oracle.outcomes(case.program.source, rules, rows, case.table)
    except SyntaxError as error:
        raise InvalidProgramError(error) from error
    expected = {
        position: outcome if isinstance(outcome, tuple | Exception) else (outcome,)
        for position, outcome in enumerate(outcomes)
        if not isinstance(outcome, oracle.UnspecifiedError)
    }
    if rules is oracle.PLAIN:
        return _that_fit_in_arrays(expected)
    for outcome in expected.values():
        if type(outcome) in (NameError, TypeError):
            raise InvalidProgramError(repr(outcome))
        if isinstance(outcome, tuple) and tuple(map(type, outcome)) != case.program.results:
            raise InvalidProgramError(f"it returns {outcome}, not {case.program.results}")
    return expected


def _that_fit_in_arrays(expected):
    """Without the departures, integers have no limit, and types may vary between elements."""
    types = {
        position: tuple(map(type, outcome))
        for position, outcome in expected.items()
        if isinstance(outcome, tuple)
        and all(type(each) is not int or -(2**63) <= each < 2**63 for each in outcome)
    }
    usual = [each for each, _ in collections.Counter(types.values()).most_common(1)]
    return {
        position: outcome
        for position, outcome in expected.items()
        if isinstance(outcome, Exception) or types.get(position) in usual
    }


@contextlib.contextmanager
def loaded(source):
    filename = f"generated_{hashlib.sha256(source.encode()).hexdigest()[:16]}.py"
    linecache.cache[filename] = len(source), None, source.splitlines(keepends=True), filename
    namespace = {"__name__": "generated_program", "math": math, "np": np}
    exec(compile(source, filename, "exec"), namespace)
    try:
        yield namespace
    finally:
        linecache.cache.pop(filename, None)


def check(case, setup, expected):
    with contextlib.ExitStack() as stack:
        kernel = stack.enter_context(loaded(case.program.source))["kernel"]
        function = lw.elementwise(kernel, backend=setup.backend)
        if setup.target:
            stack.enter_context(compiling_for(setup.target))
        if setup.backend == "python":  # it alone may warn, as NumPy does
            stack.enter_context(np.errstate(all="ignore"))
        if setup.method == "compile":
            assert function.explain(*case.args, table=case.table).asm
            return
        compare = _compare_attempt if setup.method == "attempt" else _compare_call
        # A function that always raises has no results to take a form from.
        example = next((each for each in expected.values() if isinstance(each, tuple)), None)
        for positions in _batches(expected, setup):
            # With no result of its own, this backend borrows the form of the compiled ones.
            is_borrowed = setup.backend == "python" and not _passing(expected, positions)
            args = case.at(np.array(positions, int))
            outcomes = [expected[position] for position in positions]
            compare(function, args, case.table, outcomes, None if is_borrowed else example)


def _passing(expected, positions):
    return [position for position in positions if isinstance(expected[position], tuple)]


def _batches(expected, setup):
    everything = list(expected)
    if setup.backend == "python":  # it is slow, and has no lanes to fill
        everything = everything[:37]
    batches = [everything, everything[:0], everything[-1:], everything[5:8], everything[-37:]]
    if setup.method == "call":  # one failure hides all the values
        passing = _passing(expected, everything)
        failing = [position for position in everything if position not in passing]
        batches += [passing, passing[:37], passing[-5:], passing + failing[-1:]]
    return [list(batch) for batch in dict.fromkeys(map(tuple, batches))]


def _compare_call(function, args, table, outcomes, example):
    if any(isinstance(each, Exception) for each in outcomes):
        compare_failure(function, args, table, outcomes)
    else:
        compare_values(function(*args, table=table), outcomes, example)


def compare_failure(function, args, table, outcomes):
    """The call must raise the error of the first element that fails."""
    first = next((type(e), (n,)) for n, e in enumerate(outcomes) if isinstance(e, Exception))
    try:
        function(*args, table=table)
    except Exception as error:
        if not hasattr(error, "index"):  # not an element's failure, but the compiler's
            raise
        if (type(error), error.index) != first:
            details = f"expected {first}, got {error!r} at {error.index}"
            raise MismatchError("error", details) from error
    else:
        raise MismatchError("error", f"expected {first}, got none")


def _compare_attempt(function, args, table, outcomes, example):
    results, ok = function.attempt(*args, table=table)
    compare_array("ok", ok, np.array([isinstance(each, tuple) for each in outcomes], bool))
    compare_values(results, outcomes, example)


def compare_values(results, outcomes, example):
    if example is None:
        return
    columns = results if isinstance(results, tuple) else (results,)
    if len(columns) != len(example) or isinstance(results, tuple) != (len(example) > 1):
        raise MismatchError("form", f"expected results like {example}, got {results}")
    for place, column in enumerate(columns):
        dtype = np.dtype(type(example[place]))
        if_failed = math.nan if dtype.kind == "f" else 0
        values = [each[place] if isinstance(each, tuple) else if_failed for each in outcomes]
        compare_array(f"result {place}", column, np.array(values, dtype))


def compare_array(name, actual, expected):
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        wanted, got = (f"{each.dtype}{each.shape}" for each in (expected, actual))
        raise MismatchError("type", f"{name}: expected {wanted}, got {got}")
    bits = f"u{expected.itemsize}"
    both_nan = (actual != actual) & (expected != expected)
    for position in np.flatnonzero((actual.view(bits) != expected.view(bits)) & ~both_nan):
        details = f"{name}[{position}]: expected {expected[position]}, got {actual[position]}"
        raise MismatchError("ok" if name == "ok" else "value", details)
