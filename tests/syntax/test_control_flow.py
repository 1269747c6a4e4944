import itertools
import math

import numpy as np
import pytest

import loopwise as lw
from support import assert_matches_python

XS = [-3.0, -0.5, 0.0, 0.25, 1.0, 2.0, 2.5, 5.0, 7.0, 11.5]


def loop_else(x):
    while x < 3:
        x += 1
        if x == 2:
            break
    else:
        x += 10
    return x


def for_else_breaks_the_outer_loop(x):
    for i in range(6):
        for j in range(3):
            if x < i + j:
                break
        else:
            x -= 0.5
            if x < 4:
                break
            continue
        x *= 1.5
    else:
        return -x
    return x


def returns_from_nested_loops(x):
    for i in range(5):
        j = 0
        while j < i:
            j += 1
            if (i + j) % 3 == 0:
                continue
            if i * j > x:
                return i, j + x
    return -1, x


def elif_chain(x):
    if x < 0:
        return 0.0
    elif x < 1:
        y = x * x
    elif x < 3:
        return x + 1
    else:
        y = -x
    return y / 3


def endless_with_break_and_return(x):
    n = 0
    while True:
        n += 1
        x += 1.5
        if x > 12:
            return -n
        if n > 3 and x > 5:
            break
    return n


def short_circuit_values(x):
    return x and 1 / x, x or 7.0, (x > 0 and x < 2) or x > 10, not x


def chained_comparison(x):
    return 0 < x <= 2.5 != x, x in (0, 2.5, 7), x not in [1, 5], int(x) in range(-3, 8, 2)


def walrus(x):
    total = 0.0
    while (x := x - 1.25) > 0 and (square := x * x) < 90:
        total += square
    return total + x


def swaps(x):
    a, b = x, 2.0
    for _ in range(3):
        a, b = b, a
    first, *middle, last = a, b, a + b, x
    [p, (q, r)] = middle[0], (first, last)
    s = t = p + q
    return s, t, r, len(middle)


def augmented(x):
    n = int(x * 8)
    n += 3
    n -= 1
    n *= 5
    n //= 3
    n %= 97
    n **= 2
    n <<= 3
    n >>= 1
    n |= 5
    n &= 0xFFF
    n ^= 0x55
    x /= 4
    y: float = x
    return n, y


def matching(x):
    match int(x), x > 2:
        case (0 | 1) as small, _:
            return small * 10
        case 5, flag if flag:
            return 55
        case -3, *_:
            return -33
        case other, _:
            return other


def generator_reductions(x):
    n = int(x)
    return (
        sum(x * k for k in range(n)),
        sum([k for k in range(n) if k % 2]),
        any(k * k == 4 for k in range(n)),
        all(k < 5 for k in range(n)),
        max((k * (5 - k) for k in range(n)), default=-1),
        sum(i * j for i in range(n) for j in range(i) if i + j != 4),
        math.prod(k + 1 for k in range(n)),
        sum(map(abs, filter(lambda k: k % 3, range(-n, n)))),
    )


def comprehensions(x):
    squares = [x * k * k for k in range(4)]
    named = {name: value for name, value in zip("abcd", squares, strict=True) if name != "b"}
    return named["c"] + named["d"], len({k % 2 for k in range(5)}), [y for y in (x, -x)][1]


def loop_variable_outlives_the_loop(x):
    for k in range(1, 9):
        if k > x:
            break
    return k


def deleted_and_rebound(x):
    y = x
    del y
    y = 2 * x
    return y


def concrete_try(x):
    try:
        scale = {"a": 1.0}["b"]
    except KeyError:
        scale = 3.0
    finally:
        shift = 1.0
    with np.errstate(all="ignore"):
        return scale * x + shift


def guard_clause_keeps_the_dtype(x):
    n = 2**62 + 1
    if x > 3:
        n = 0.5
        return int(n)
    return n


def unmergeable_but_unread(x):
    if x > 1:
        scratch = [x, x]
        x = scratch[0] + 1
    else:
        scratch = "text"
    return x


def counts_without_end(x):
    for k in itertools.count(1, 2):
        if k * k > x:
            return k, next(j for j in itertools.count() if j > x)


def exact_series(x):
    return sum(x * (math.factorial(k + 1) // math.factorial(k)) * 2**-k for k in range(70))


def unread_integer_that_does_not_fit(x):
    small = np.uint8(abs(x))
    return x in (small, -1), any(x == t for t in (small, 300))


def eager_list_comprehension(x):
    last = [0.0]
    return sum([(last.__setitem__(0, v), v)[1] for v in (x, 2 * x)], start=last[0])


def concrete_division_in_try(x):
    try:
        scale = 1 / 0
    except ZeroDivisionError:
        scale = 2
    return scale * x


def builtins_on_traced(x):
    low, high = sorted([x, 2.0])
    return min(x, 1, 3.5), max([x, -x]), min(x, 3.0, key=lambda v: -v), low, high, divmod(x, 2)[1]


@pytest.mark.parametrize(
    "function",
    [
        *(loop_else, for_else_breaks_the_outer_loop, returns_from_nested_loops, elif_chain),
        *(endless_with_break_and_return, short_circuit_values, chained_comparison, walrus, swaps),
        *(augmented, matching, generator_reductions, comprehensions, deleted_and_rebound),
        *(loop_variable_outlives_the_loop, concrete_try, guard_clause_keeps_the_dtype),
        *(unmergeable_but_unread, builtins_on_traced, counts_without_end, exact_series),
        *(unread_integer_that_does_not_fit, eager_list_comprehension, concrete_division_in_try),
    ],
)
def test_means_what_python_means(function, any_backend):
    assert_matches_python(function, XS, backend=any_backend)


def test_loop_else_runs_without_break(any_backend):
    def f(x):
        while x < 3:
            x += 1
        else:
            x += 10
        return x

    assert lw.elementwise(f, backend=any_backend)([0.0, 5.0]).tolist() == [13, 15]


def test_state_widens_from_a_python_integer(any_backend):
    def f(x):
        s = 0
        while s < x:
            s += 0.5
        return s

    assert lw.elementwise(f, backend=any_backend)(1.2) == 1.5


def test_widening_spreads_through_several_variables(backend):
    def f(x):
        a = b = c = 0
        for _ in range(5):
            a, b, c = b, c, c + x
        return a

    assert_matches_python(f, XS, backend=backend)


def test_swapped_state_is_not_aliased(any_backend):
    def f(a, b):
        for _ in range(3):
            a, b = b, a
        return a, b

    assert lw.elementwise(f, backend=any_backend)(1.0, 2.0) == (2, 1)


def test_range_with_traced_bounds_and_any_step(backend):
    def f(start, stop, step):
        total = 0
        for i in range(start, stop, step):
            total = total * 3 + i
        for i in reversed(range(start, stop, step)):
            total = total * 2 - i
        for k, i in enumerate(range(start, stop, step), 1):
            total += k * i
        return total, len(range(start, stop, step))

    grid = np.array(list(itertools.product([-4, 0, 5], [-7, 0, 5, 6], [-3, -1, 1, 2, 20])))
    assert_matches_python(f, *grid.T, backend=backend)


def test_range_spanning_all_of_int64(backend):
    def f(start, stop):
        last = 0
        for last in range(start, stop, 2**62):
            pass
        return last

    assert_matches_python(f, [-(2**63), 5], [2**63 - 1, -(2**63)], backend=backend)


def test_untaken_branch_does_not_hang(any_backend):
    def f(x):
        if x > 0:
            while x < 1:
                x *= 2
        return x

    f = lw.elementwise(f, backend=any_backend, max_steps=None)
    assert f([0.0, 0.25]).tolist() == [0, 1]


def test_finished_element_does_not_run(any_backend):
    def f(y):
        while y > 2:
            assert y > 2
            y -= 1
        return y

    assert lw.elementwise(f, backend=any_backend)([0.0, 4.0]).tolist() == [0, 2]


def test_guarded_element_does_not_warn(any_backend):
    f = lw.elementwise(lambda x: 1 / x if x != 0 else 0, backend=any_backend)
    with np.errstate(all="raise"):
        assert f(np.zeros(5)).tolist() == [0] * 5


def test_result_does_not_depend_on_neighbours(backend):
    @lw.elementwise(backend=backend)
    def heron(a):
        x = 1
        while abs(x * x - a) > 1e-3:
            x = (x + a / x) / 2
        return x

    assert heron([2.0])[0] == heron([1e6, 2.0, 1e6])[1] == heron.py_func(2.0)


def test_graph_size_does_not_depend_on_trip_counts():
    def f(x, n):
        for k in range(n):
            x += k
        i = 0
        while i < n:
            i += 1
        return x + i + sum(x / (k + 1) for k in range(n))

    f = lw.elementwise(f, static="n")
    few, many = (len(f.explain(1.0, n).graph.splitlines()) for n in (5, 10**6))
    assert few == many


def test_loops_unroll_when_a_python_value_is_needed(backend):
    functions = [math.floor, abs, lambda v: v * 2]

    def f(x):
        for i in range(3):
            x = functions[i](x) + 0.5
        k = 0
        while k < 2:
            x = functions[k + 1](x)
            k += 1
        n = 0
        for k in range(2):
            n += k
        terms = []
        for k in range(3):
            terms.append(x + k)
        previous = None
        for k in range(3):
            previous = x if previous is None else previous + k
        return functions[n](x), terms[-1], previous

    assert_matches_python(f, XS, backend=backend)


def test_only_the_loop_that_needs_it_unrolls():
    functions = [abs, math.floor]

    @lw.elementwise
    def f(x):
        for _ in range(1000):
            for j in range(2):
                x = functions[j](x) + 0.25
        return x

    assert f.explain(1.0).graph.count("loop(") == 1
    assert f(-3.0) == f.py_func(-3.0)


def test_many_early_returns(backend):
    def f(x):
        for threshold in [k / 16 for k in range(150)]:
            if x < threshold:
                return threshold
        return -1.0

    assert_matches_python(f, XS, backend=backend)
