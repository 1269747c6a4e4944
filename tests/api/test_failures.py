import itertools
import math
import pickle

import numpy as np
import pytest

import loopwise as lw
from support import line_of


def heron(a):
    x = 1
    while abs(x * x - a) > 1e-12:
        x = (x + a / x) / 2
    return x


def newton(a):
    x = step = a
    while not abs(step) < 1e-9:
        step = (x * x - a) / (2 * x)
        x -= step
    return x


def root(x):
    if x < 0:
        raise ValueError(f"no root of {x:.1f} ({x!r})")
    return math.sqrt(x), int(x)


class DomainError(Exception):
    def __init__(self, value, *, unit):
        super().__init__(value, unit)
        self.value = value


def test_unbound_name(any_backend):
    @lw.elementwise(backend=any_backend)
    def f(x):
        if x > 0:
            y = x
        return y

    assert f([1.0, 2.0]).tolist() == [1, 2]
    with pytest.raises(UnboundLocalError, match="'y'") as caught:
        f([1.0, -1.0])
    assert caught.value.index == (1,)


def test_name_bound_only_in_a_loop_that_does_not_run(any_backend):
    @lw.elementwise(backend=any_backend)
    def f(n):
        for k in range(n):
            pass
        return k

    assert f.attempt([2, 0])[1].tolist() == [True, False]


def test_message_has_the_text_the_line_the_element_and_its_arguments(backend):
    x = np.ones((4, 9))
    x[3, 7] = x[3, 8] = -2.25
    with pytest.raises(ValueError) as caught:
        lw.elementwise(root, backend=backend)(x)
    assert type(caught.value) is ValueError
    assert caught.value.index == (3, 7)
    assert str(caught.value).splitlines() == [
        "no root of -2.2 (np.float64(-2.25))",
        f"at {__file__}:{line_of(root, 'raise')}",
        '    raise ValueError(f"no root of {x:.1f} ({x!r})")',
        "for element (3, 7), where x=-2.25.",
    ]
    assert pickle.loads(pickle.dumps(caught.value)).index == (3, 7)


def test_other_ways_to_build_a_message(any_backend):
    def f(k):
        assert k != 1, "one is " + str(k) + "!"
        if k == 2:
            raise RuntimeError("%d and %.1f" % (k, k / 4))  # noqa: UP031
        if k == 3:
            raise OSError("{} {n}".format(k, n=int(k) * 2))  # noqa: UP032
        if k == 4:
            raise DomainError(k, unit="m")
        if k == 5:
            raise NotImplementedError
        assert k != 6
        return [0][5] if k == 7 else k

    f = lw.elementwise(f, backend=any_backend)
    errors = [AssertionError, RuntimeError, OSError, DomainError, NotImplementedError]
    texts = ["one is 1!", "2 and 0.5", "3 6", "4.*'m'", "", "", "out of range"]
    for k, error in enumerate([*errors, AssertionError, IndexError], 1):
        for _ in range(2):  # the second message must not hold the first one's details
            with pytest.raises(error, match=f"(?s){texts[k - 1]}.*element .1,., where k={k}") as e:
                f([0, k])
            assert e.value.index == (1,)
            assert (str(e.value) + str(getattr(e.value, "__notes__", ""))).count("element") == 1


def test_lowest_element_wins_though_it_fails_last(backend):
    @lw.elementwise(backend=backend)
    def f(n):
        if n < 0:
            raise KeyError("early")
        for k in range(n):
            assert k < 500
        return n

    n = np.zeros(200_000, int)
    n[[70_001, 70_002, 150_000]] = 1000, -1, -1
    with pytest.raises(AssertionError) as caught:
        f(n)
    assert caught.value.index == (70_001,)


def test_failure_cancels_endless_elements_above_it(backend):
    @lw.elementwise(backend=backend, max_steps=None)
    def f(x):
        assert x >= 0
        while x < 1:
            x *= 2
        return x

    x = np.zeros(300_000)
    x[:5] = 1, 1, 1, 1, -1
    with pytest.raises(AssertionError) as caught:
        f(x)
    assert caught.value.index == (4,)


def test_error_in_the_last_tile_reaches_the_caller(backend):
    x = np.ones(1_000_003)
    x[-1] = -1
    with pytest.raises(ValueError, match="no root") as caught:
        lw.elementwise(root, backend=backend)(x)
    assert caught.value.index == (1_000_002,)


def test_function_that_always_raises(any_backend):
    @lw.elementwise(backend=any_backend)
    def f(x):
        raise ValueError("never")

    with pytest.raises(ValueError, match="never") as caught:
        f([1.0, 2.0])
    assert caught.value.index == (0,)
    assert f([]).shape == (0,)
    assert f.attempt([1.0])[1].tolist() == [False]


@pytest.mark.parametrize("nans", [[654_321], slice(None)])
def test_nan_hits_the_step_limit(nans):
    a = np.full(10**6, 2.0)
    a[nans] = np.nan
    first = int(np.isnan(a).argmax())
    with pytest.raises(lw.StepLimitError) as caught:
        lw.elementwise(newton)(a)
    assert caught.value.index == (first,)
    assert str(caught.value).splitlines() == [
        f"the loop at {__file__}:{line_of(newton, 'while')} had not ended after 1,000,000 steps",
        "    while not abs(step) < 1e-9:",
        f"for element ({first},), where a=nan.",
        'Test for NaN before the loop, raise max_steps, or pass on_error="nan".',
    ]


def test_step_limit_is_exact_and_for_each_run_of_a_while(backend):
    @lw.elementwise(backend=backend, max_steps=5)
    def f(n):
        total = 0
        for _ in range(20):
            k = 0
            while k < n:
                k += 1
            total += k
        while True:
            n -= 1
            if n <= 0:
                return total

    result, ok = f.attempt([0, 5, 6])
    assert (result.tolist(), ok.tolist()) == ([0, 100, 0], [True, True, False])


def test_tolerance_too_tight_for_float32(backend):
    f = lw.elementwise(heron, backend=backend, max_steps=1000)
    with pytest.raises(lw.StepLimitError, match="compute_dtype"):
        f(np.float32([2]))
    result = f.with_options(compute_dtype="float64")(np.float32([2]))
    assert (result.dtype, result[0]) == (np.float32, np.sqrt(np.float32(2)))


def test_on_error_nan_and_attempt(any_backend):
    f = lw.elementwise(root, backend=any_backend)
    expected = ([2, np.nan, 3], [4, 0, 9])
    np.testing.assert_equal(f.with_options(on_error="nan")([4.0, -1.0, 9.0]), expected)
    np.testing.assert_equal(f.attempt([4.0, -1.0, 9.0]), (expected, [True, False, True]))
    assert f.attempt(4.0) == ((2, 4), True)
    np.testing.assert_equal(f.attempt(-4.0), ((np.nan, 0), False))


def test_inner_functions_own_on_error_wins(any_backend):
    lenient = lw.elementwise(root, on_error="nan")
    strict = lw.elementwise(root, on_error="raise")
    plain = lw.elementwise(root)

    def outer(x, inner):
        assert x != 7
        return inner(x)[1] + 1

    outer = lw.elementwise(outer, backend=any_backend)
    assert outer([-1.0, 4.0], lenient).tolist() == [1, 5]
    assert outer.attempt([-1.0, 4.0], plain)[0].tolist() == [0, 5]
    with pytest.raises(ValueError, match="no root") as caught:
        outer.attempt([7.0, 4.0, -1.0], strict)
    assert caught.value.index == (2,)


def test_attempt_inside_a_kernel(any_backend):
    inner = lw.elementwise(root)

    @lw.elementwise(backend=any_backend)
    def tries_until_it_works(x):
        tries = 1
        while not inner.attempt(x)[1]:
            x, tries = x + 1, tries + 1
        return tries

    assert tries_until_it_works([1.0, -2.5, -0.5]).tolist() == [1, 4, 2]


def test_inner_functions_own_max_steps_wins(backend):
    patient = lw.elementwise(heron, max_steps=100)
    f = lw.elementwise(lambda a, g: g(a), backend=backend, max_steps=2)
    assert f(4.0, patient) == pytest.approx(2)
    with pytest.raises(lw.StepLimitError, match="after 2 steps"):
        f(4.0, lw.elementwise(heron))


def test_later_arm_does_not_replace_a_lower_failure(backend):
    @lw.elementwise(backend=backend)
    def f(x):
        if x > 2:
            assert math.sin(x) > 2
        elif math.cos(x) < 2:
            raise ValueError
        return x

    with pytest.raises(AssertionError) as caught:
        f([3.0, 0.0])
    assert caught.value.index == (0,)


def test_sentinel_that_does_not_fit_fails_only_where_it_is_used(backend):
    f = lw.elementwise(lambda n: (n if n > 5 else -1) + 0, backend=backend)
    assert f(np.uint8([7])) == 7
    with pytest.raises(OverflowError, match="out of bounds for uint8") as caught:
        f(np.uint8([7, 1]))
    assert caught.value.index == (1,)
    returned = lw.elementwise(lambda n: n if n > 5 else -1, backend=backend)
    assert returned.attempt(np.uint8([7, 1]))[1].tolist() == [True, False]


def test_count_has_the_step_limit(backend):
    f = lw.elementwise(lambda x: next(k for k in itertools.count() if k > x), backend=backend)
    assert f.with_options(max_steps=10).attempt([3, 30])[1].tolist() == [True, False]


def test_attempt_with_results_in_mutable_containers(any_backend):
    f = lw.elementwise(lambda x: {"both": list(root(x))}, backend=any_backend)
    result, ok = f.attempt([4.0, -1.0])
    np.testing.assert_equal((result, ok), ({"both": [[2, np.nan], [4, 0]]}, [True, False]))
