"""Random programs mean on every backend what they mean in CPython.

LOOPWISE_FUZZ_SECONDS=600 keeps drawing new programs for that long. It prints its seed, which
LOOPWISE_FUZZ_SEED replays. A failure shows a reduced program, and the number for `random_case`
that gives the whole one.
"""

import functools
import itertools
import os
import secrets
import time

import hypothesis
from hypothesis import strategies as st

from generated import comparison, oracle
from generated.cases import random_case
from generated.shrinking import shrink

PROGRAMS = 60
PROGRAMS_PER_ROUND = 20  # when fuzzing, the clock is read between rounds
SHRINKING_SECONDS = 60


def test_backends_agree_with_cpython(capsys):
    seconds, chosen = (os.environ.get(f"LOOPWISE_FUZZ_{name}") for name in ("SECONDS", "SEED"))
    if not seconds and not chosen:
        _check_programs(0, PROGRAMS)
        return
    deadline = time.monotonic() + float(seconds or 0)
    for seed in itertools.count(int(chosen or secrets.randbits(32))):
        with capsys.disabled():  # at once, in case generated code crashes the interpreter
            print(f"LOOPWISE_FUZZ_SEED={seed}", flush=True)
        _check_programs(seed, PROGRAMS_PER_ROUND)
        if time.monotonic() > deadline:
            return


def _case_numbers(seed):
    # Not `st.integers`, which mixes in constants from whatever modules happen to be imported.
    # Every round starts with all bits false, so the seed keeps the rounds apart.
    bits = st.tuples(*[st.booleans()] * 32)
    return bits.map(lambda drawn: seed << 32 | sum(bit << n for n, bit in enumerate(drawn)))


def _check_programs(seed, count):
    failure_of = functools.cache(_failure_of)  # Hypothesis runs a failing example twice

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],  # `shrink` does better, knowing the program's form
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(_case_numbers(seed))
    def check(number):
        if failure := failure_of(number):
            raise failure

    check()


def _failure_of(number):
    case = random_case(number)
    expected = {
        rules: comparison.expected_outcomes(case, rules)
        for rules in (oracle.PLAIN, oracle.COMPILED)
    }
    for setup in comparison.setups(number):
        try:
            comparison.check(case, setup, expected[setup.rules])
        except Exception as error:
            return _reduced(case, setup, error)
    return None


def _reduced(case, setup, error):
    """The same failure, from as small a case as can be found."""

    def still_fails(candidate):
        nonlocal error
        try:
            comparison.check(candidate, setup, comparison.expected_outcomes(candidate, setup.rules))
        except Exception as found:
            if _symptom(found) == _symptom(error):
                error = found
                return True
        return False

    smallest = shrink(case, still_fails, SHRINKING_SECONDS)
    target = setup.target.cpu if setup.target else "this machine"
    error.add_note(f"\nOn {setup.backend} ({setup.method}, for {target}):\n{smallest}")
    return error


def _symptom(error):
    return type(error), isinstance(error, comparison.MismatchError) and error.args[0]
