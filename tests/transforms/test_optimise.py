import math

import numpy as np
import pytest

import loopwise as lw
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.structured import Loop
from loopwise._ir.types import FLOAT64, Type
from loopwise._syntax.subgraph import trace_subgraph
from loopwise._transforms import optimise
from loopwise._transforms.sink import sink
from support import assert_matches_python


def graph(function, *args):
    return lw.elementwise(function).explain(*args or [np.ones(1)]).graph


def test_repeated_work_is_shared_and_unused_work_is_dropped():
    def f(x):
        unused = math.exp(x)
        for _ in range(10):
            unused *= x
        return math.sin(x) + math.sin(x)

    assert graph(f).count("sin(") == 1
    assert "exp(" not in graph(f) and "loop(" not in graph(f)


def test_cheap_branch_becomes_a_select_and_a_costly_one_stays():
    assert "branch" not in graph(lambda x: x + 1 if x > 0 else -x)
    assert "branch" in graph(lambda x: math.lgamma(x) if x > 0 else -x)


def test_check_stays_though_its_value_is_unused(backend):
    def f(n):
        10 // n
        return n

    with pytest.raises(ZeroDivisionError):
        lw.elementwise(f, backend=backend)([1, 0])


def test_counter_needs_no_overflow_check():
    def f(x):
        trips, positives = 0, 0
        while x < 10:
            x, trips = x + 1, trips + 1
            if x > 0:
                positives -= 2
        return trips, positives

    assert "add_overflows" not in graph(f)


@pytest.mark.parametrize("start", [2**63 - 3, np.array([0, 2**63 - 3])])
def test_counter_from_an_unknown_start_is_checked(start, backend):
    def f(start):
        k = int(start)
        for _ in range(5):
            k += 1
        return k

    with pytest.raises(OverflowError):
        lw.elementwise(f, backend=backend)(start)


def test_counter_from_a_large_constant_is_checked(backend):
    def f(n):
        k = 0 if n < 0 else 2**63 - 3
        for _ in range(n):
            k += 1
        return k

    assert lw.elementwise(f, backend=backend).attempt([-1, 2, 3])[1].tolist() == [True, True, False]


def test_work_on_the_way_out_of_a_loop_happens_once_after_it():
    def f(x, scale):
        trips = 0
        while x > 0:
            x, trips = x / 3 - 1, trips + 1
            if x < 2:
                return math.sqrt(abs(x)) / (trips + scale)
        return -1.0

    body = trace_subgraph(f, [Type(FLOAT64)] * 2)
    for program, is_inside in [(optimise(body), True), (sink(optimise(body)), False)]:
        (loop,) = (node for node in program.nodes if isinstance(node, Loop))
        assert (
            any(getattr(node, "primitive", None) is op.sqrt for node in loop.body.walk())
            == is_inside
        )
    assert_matches_python(f, [0.0, 1.0, 50.0, 1e9], 0.5, backend="native")


def test_arithmetic_on_counters_needs_no_check():
    def f(x):
        k, term = 0, x
        while abs(term) > 1e-9:
            k += 1
            term *= -x * x / (2 * k * (2 * k + 1))
        for n in range(1, 90):
            x += term * (n * n - 3) // (n + 1)
        return x

    assert graph(f).count("check#") == 1  # of `max_steps`


@pytest.mark.parametrize("factor", [2**62, -(2**62) - 1, 2**61 + 1])
def test_counter_that_does_overflow_is_still_caught(factor, backend):
    def f(x):
        for n in range(5):
            x += n * factor
        return x

    with pytest.raises(OverflowError):
        lw.elementwise(f, backend=backend)([1.0])


def test_comparisons_of_counters_hold_up_to_their_last_values(backend):
    def f(x):
        down = 9
        for n in range(10):
            x = 3 * x + (n < 9) + (n <= 9) + (down == 0) + (0.5 * n > 4) + (n % 4 < 3)
            down -= 1
        return x + (down < 0) + (abs(down - 3) >= 4)

    assert_matches_python(f, [0.0, 1.0], backend=backend)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64, np.uint8])
def test_integer_division_by_a_power_of_two(dtype, backend):
    info = np.iinfo(dtype)
    n = np.array([info.min, info.min + 1, *range(max(info.min, -70), 70), info.max], dtype)
    assert_matches_python(lambda n: (n // 1, n % 1, n // 8, n % 8, n // 64), n, backend=backend)
