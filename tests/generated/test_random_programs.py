"""Random programs, and their derivatives, mean on every backend what they mean in CPython.

Under every strategy of the native backend, they also have the bits that plain masking gives, and
so has their C++.

LOOPWISE_FUZZ_SECONDS=600 keeps drawing new programs for that long, shared evenly by the checks. It
prints each round's seed, which LOOPWISE_FUZZ_SEED replays. A failure shows a reduced program, and
the number from which the check's `draw` gives the whole one.
"""

import functools
import importlib.util
import math
import os
import secrets
import sys
import time

import hypothesis
import pytest
from hypothesis import strategies as st

from c_programs import needs_compiler
from generated import c_checks, comparison
from generated.checks import CHECKS
from generated.shrinking import shrink

SHRINKING_SECONDS = 60
_SHARES = len(CHECKS) + len(c_checks.KINDS)


@pytest.mark.parametrize("name", CHECKS)
def test_backends_agree_with_cpython(name, capsys):
    check = CHECKS[name]
    if importlib.util.find_spec(check.library) is None:
        pytest.skip(f"{check.library} is not installed")
    one_round = functools.partial(_check_programs, check)
    assert _rounds(name, one_round, list(CHECKS).index(name), capsys) > 0


@needs_compiler
@pytest.mark.parametrize("name", c_checks.KINDS)
def test_cpp_agrees_with_native(name, capsys):
    assert _rounds(name, lambda seed, deadline=None: c_checks.check(name, seed), 0, capsys) > 0


@needs_compiler
def test_cpp_that_calls_the_c_library_agrees_with_native():
    text = c_checks.check_as_shipped(2)
    assert any(f"std::{name}(" in text for name in ("sin", "cos", "exp", "log"))


def _rounds(name, one_round, usual_seed, capsys):
    """Returns how many programs were checked."""
    seconds, chosen = (os.environ.get(f"LOOPWISE_FUZZ_{each}") for each in ("SECONDS", "SEED"))
    if not seconds:
        return one_round(int(chosen or usual_seed))
    with capsys.disabled():
        return _fuzz(name, one_round, float(seconds) / _SHARES, int(chosen or secrets.randbits(32)))


def _fuzz(name, one_round, seconds, seed):
    deadline, checked = time.monotonic() + seconds, 0
    while time.monotonic() < deadline:
        # At once, in case generated code crashes the interpreter. xdist passes on only stderr.
        print(f"{name}: LOOPWISE_FUZZ_SEED={seed}", file=sys.stderr, flush=True)
        checked += one_round(seed, deadline)
        seed += 1
    print(f"{name}: {checked} programs agree", file=sys.stderr, flush=True)
    return checked


def _case_numbers(seed):
    # Not `st.integers`, which mixes in constants from whatever modules happen to be imported.
    # Every round starts with all bits false, so the seed keeps the rounds apart.
    bits = st.tuples(*[st.booleans()] * 32)
    return bits.map(lambda drawn: seed << 32 | sum(bit << n for n, bit in enumerate(drawn)))


def _check_programs(check, seed, deadline=math.inf):
    """Raises the first failure, or else returns how many programs were checked."""
    failures = {}  # Hypothesis runs a failing example twice

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=check.programs,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],  # `shrink` does better, knowing the program's form
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(_case_numbers(seed))
    def run(number):
        if number not in failures and (not failures or time.monotonic() < deadline):
            failures[number] = _failure_of(check, number)
        if failure := failures.get(number):
            raise failure

    run()
    return len(failures)


def _failure_of(check, number):
    case = check.draw(number)
    for name, step in check.steps(number).items():
        try:
            step(case)
        except Exception as error:
            return _reduced(case, name, step, error)
    return None


def _reduced(case, name, step, error):
    """The same failure, from as small a case as can be found."""

    def still_fails(candidate):
        nonlocal error
        try:
            step(candidate)
        except Exception as found:
            if _symptom(found) == _symptom(error):
                error = found
                return True
        return False

    smallest = shrink(case, still_fails, SHRINKING_SECONDS)
    error.add_note(f"\nOn {name}:\n{smallest}")
    return error


def _symptom(error):
    return type(error), isinstance(error, comparison.MismatchError) and error.args[0]
