"""What cannot keep its Python meaning is refused, at the user's line."""

import random
import time
import traceback
import types

import numpy as np
import pytest

import loopwise as lw
from support import assert_refused

LOG = []
TABLE = np.ones(3)
STATE = types.SimpleNamespace(count=0)
GENERATOR = np.random.default_rng(0)
ITERATOR = iter(range(100))
TOTAL = 0
MASKED = np.ma.array([1.0, 2.0, 3.0], mask=[0, 1, 0])
APPEND = LOG.append


def appends_in_a_loop(x):
    trail = []
    while x < 3:
        trail.append(x)
        x += 1
    return len(trail)


def appends_in_an_endless_loop(x):
    trail = []
    while True:
        trail.append(x)
        x += 1
        if x > 3:
            return len(trail)


def appends_in_a_long_loop(x):
    trail = []
    for _ in range(10**6):
        trail += [x]
    return len(trail)


def adds_a_key_in_a_branch(x):
    seen = {}
    if x > 1:
        seen["big"] = x
    return len(seen)


def appends_to_a_global(x):
    LOG.append(x)
    return x


def prints(x):
    if x > 1:
        print(x)
    return x


def writes_a_global(x):
    global TOTAL
    TOTAL = x
    return x


def writes_an_attribute(x):
    STATE.count += 1
    return x


def writes_a_table(x):
    TABLE[0] = x
    return x


def draws_from_random(x):
    return x + random.random()


def draws_from_numpy(x):
    return x + GENERATOR.normal()


def draws_from_legacy_numpy(x):
    return x + np.random.rand()


def reads_the_clock(x):
    return x + time.time()


def advances_a_global_iterator(x):
    return x + next(ITERATOR)


def advances_an_iterator_in_a_loop(x):
    steps = iter([1.0, 2.0, 3.0])
    while x < 3:
        x += next(steps)
    return x


def shares_an_iterator(x):
    numbers = (k for k in range(5))
    for k in numbers:
        x += k * next(numbers, 0)
    return x


def resumes_an_iterator(x):
    numbers = iter([1.0, 2.0, 3.0])
    for _, number in enumerate(numbers):
        if number > x:
            break
    return sum(numbers)


def reorders_a_dict(x):
    named = {"a": 1.0, "b": 2.0}
    if x > 1:
        named["a"] = named.pop("a")
    return next(iter(named.values()))


def indexes_a_masked_array(x):
    return MASKED[int(x)]


def appends_through_a_method(x):
    APPEND(x)
    return x


def recurses(x):
    return x if x < 1 else recurses(x / 2)


def tries(x):
    try:
        return 1 / x
    except ZeroDivisionError:
        return 0.0


def changes_length(x):
    state = (x,)
    while x < 3:
        state, x = (*state, x), x + 1
    return state[-1]


def maybe_none(x):
    best = None
    if x > 1:
        best = x
    return best + 1


def falls_off_the_end(x):
    if x > 1:
        return x


def chooses_a_function(x):
    return [abs, round][int(x)](x)


def list_of_traced_length(x):
    return len([k for k in range(int(x))])


def filters_a_list(x):
    return len([v for v in (x, -x) if v > 0])


def goes_complex(x):
    return x * 1j


def calls_an_unknown_function(x):
    return np.spacing(x)


def formats(x):
    return len(f"{x}") + float(str(x))


def returns_an_object(x):
    return STATE


def yields(x):
    def halves():
        yield x / 2

    return sum(halves())


def leaks_through_a_closure(x):
    def make(v):
        return lambda: v

    if x > 1:
        g = make(x * 2)
    return g()


@pytest.mark.parametrize(
    ("function", "at", "saying"),
    [
        (appends_in_a_loop, "trail.append(x)", "adds to or removes from a list"),
        (appends_in_an_endless_loop, "trail.append(x)", "adds to or removes from a list"),
        (appends_in_a_long_loop, "trail += [x]", "adds to or removes from a list"),
        (adds_a_key_in_a_branch, 'seen["big"]', "adds to or removes from a dict"),
        (appends_to_a_global, "LOG.append", "changes a list from outside"),
        (prints, "print(x)", 'calls print(.|\n)*backend="python"'),
        (writes_a_global, "TOTAL = x", "assigns to 'TOTAL'"),
        (writes_an_attribute, "STATE.count", "assigns to .count"),
        (writes_a_table, "TABLE[0]", "writes to an array"),
        (draws_from_random, "random.random()", "once, while compiling"),
        (draws_from_numpy, "GENERATOR", "once, while compiling"),
        (draws_from_legacy_numpy, "np.random.rand", "once, while compiling"),
        (reads_the_clock, "time.time", "once, while compiling"),
        (advances_a_global_iterator, "next(", "once, while compiling"),
        (advances_an_iterator_in_a_loop, "next(steps)", "used up"),
        (shares_an_iterator, "next(numbers", "used up"),
        (resumes_an_iterator, "sum(numbers)", "used up"),
        (reorders_a_dict, "named.pop", "adds to or removes from a dict"),
        (indexes_a_masked_array, "MASKED", "MaskedArray cannot be indexed"),
        (appends_through_a_method, "APPEND", "changes a list from outside"),
        (recurses, "recurses(x / 2)", "calls itself"),
        (tries, "try:", "`try` surrounds"),
        (changes_length, "state", "'state' is a tuple of 1 on some paths and a tuple of 2"),
        (maybe_none, "best + 1", "'best' is a float64 on some paths and None"),
        (falls_off_the_end, "def falls_off", "returned value is a float64 on some paths and None"),
        (chooses_a_function, "[abs, round]", "on some paths"),
        (list_of_traced_length, "range(int(x))", "number of items"),
        (filters_a_list, "if v > 0", "filter depends on a traced value"),
        (goes_complex, "1j", "not a complex"),
        (calls_an_unknown_function, "spacing", "spacing cannot take traced(.|\n)*register"),
        (formats, 'f"{x}"', "message of an exception"),
        (yields, "halves()", "generator"),
        (leaks_through_a_closure, "lambda: v", "outside the branch"),
    ],
)
def test_refused(function, at, saying):
    assert_refused(function, at=at, saying=saying)
    assert (LOG, TOTAL, STATE.count, TABLE[0]) == ([], 0, 0, 1)


def test_result_must_be_numbers():
    with pytest.raises(lw.TraceError, match=r"test_refusals.py:\d+: .* returns a SimpleNamespace"):
        lw.elementwise(returns_an_object)(1.0)


def test_number_that_must_be_concrete_suggests_static():
    f = lambda x, n: sum([x] * n)
    assert_refused(f, 1.0, 3, at="[x] * n", saying="static=")
    assert lw.elementwise(f, static="n")(1.0, 3) == 3


def test_traceback_shows_the_users_calls():
    def outer(x):
        return prints(x) + 1

    with pytest.raises(lw.TraceError) as caught:
        lw.elementwise(outer)(2.0)
    frames = traceback.extract_tb(caught.value.__traceback__)
    assert [each.line for each in frames[-2:]] == ["return prints(x) + 1", "print(x)"]
    assert len(frames) < 10


def test_a_mistake_in_the_program_is_not_hidden_as_nan():
    f = lw.elementwise(lambda x: x if x < 5 else x.misspelt, on_error="nan")
    with pytest.raises(AttributeError, match=r"(?s)misspelt.*test_refusals.py"):
        f([1.0])


@pytest.mark.parametrize(
    ("f", "kind"), [(lambda x: x[0], IndexError), (lambda x: len(x), TypeError)]
)
def test_an_element_that_is_taken_for_an_array(f, kind):
    with pytest.raises(kind, match=r"a single float64.*lw\.blockwise"):
        lw.elementwise(f)([1.0, 2.0])
