import numpy as np
import pytest

import loopwise as lw
from support import assert_matches_python, assert_refused

XS = [-3.0, -0.5, 0.0, 0.25, 1.0, 2.5, 7.0]
WEIGHTS = np.array([0.5, -1.0, 2.0, 4.0, 8.5])
GRID = np.arange(12, dtype=np.int16).reshape(3, 4)
COEFFICIENTS = (1.0, -0.5, 0.25)
LONG = [k * 0.5 for k in range(5000)]


def local_list(x):
    counts = [0, 0, 0]
    while x < 9:
        counts[int(x) % 3] += 1
        x += 1.25
    return counts[0], counts[1], counts[-1], counts[int(x) % 2]


def aliases_see_writes(x):
    a = [x, 0.0]
    b = a
    holder = {"list": a}

    def bump(target):
        if x > 0:
            target[1] += 1

    for _ in range(int(x)):
        bump(b)
    return a[1], holder["list"][1]


def matrix_of_lists(x):
    m = [[x + i * j for j in range(3)] for i in range(3)]
    for k in range(3):
        for i in range(k + 1, 3):
            m[i][k] -= m[k][k] * 0.5
    return m[2][1], m[int(x) % 3][int(x * 4) % 3]


def rebound_lists(x):
    state = [x, 1.0]
    while state[0] < 10:
        state = [state[0] + state[1], state[1] * 2]
    state[1] += 1
    chosen = [1.0, x] if x > 0 else [x, 2.0]
    chosen[0] -= 1
    return state[1], chosen[0]


def dict_state(x):
    state = {"n": 0}
    if x > 0:
        state["sign"] = 1
    else:
        state["sign"] = -1
    while state["n"] < x:
        state["n"] += 2
    names = {0: 10.0, 1: 20.0}
    return state["n"] * state["sign"], names[int(x) % 2], names.get(int(x), -1.0)


def list_methods(x):
    items = [x]
    items.append(2 * x)
    items += [3.0]
    items.reverse()
    if x > 0:
        items[0], items[2] = items[2], items[0]
    return items.pop(), items[0], (items + [x])[-1], items[::-1][0], (x, 1) == (1.0, 1)


def tables(x):
    i = int(x) % 3
    return WEIGHTS[i], WEIGHTS[-1 - i], GRID[i, i + 1], GRID[i][2], GRID[:, 1][i], COEFFICIENTS[i]


def table_loops(x):
    total = 0.0
    for k, w in enumerate(WEIGHTS[::-1]):
        if w < x:
            break
        total = total * x + w * k
    for a, b in zip(WEIGHTS[1:], reversed(GRID[0]), strict=True):
        total += a * b
    for row in GRID:
        total += max(row) + row.size
    for k, c in zip(range(int(x)), COEFFICIENTS, strict=False):
        total += c * k
    return total, sum(WEIGHTS), len(GRID), GRID.shape[1], 2 * x in WEIGHTS


def binary_search(x):
    low, high = 0, len(LONG)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if LONG[middle] < x else (low, middle)
    return low


def local_array_of_constants(x):
    return np.linspace(0.0, 1.0, 5)[int(x) % 5]


@pytest.mark.parametrize(
    "function",
    [
        *(local_list, aliases_see_writes, matrix_of_lists, rebound_lists, dict_state, list_methods),
        *(tables, table_loops, binary_search, local_array_of_constants),
    ],
)
def test_means_what_python_means(function, backend):
    assert_matches_python(function, XS, backend=backend)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", ">i4", "u8", "f2", "f4", ">f8"])
def test_shared_table_of_any_dtype_and_layout(dtype, backend):
    table = (np.arange(60).reshape(6, 10) % 7).astype(dtype).T[::-3, 1::2]
    i, j = np.arange(50) % 8 - 4, np.arange(50, dtype=np.uint8) % 3
    f = lw.elementwise(lambda i, j, *, table: table[i, j], backend=backend)
    np.testing.assert_array_equal(f(i, j, table=table), table[i, j])


@pytest.mark.parametrize("table", [np.ones(3), [1.0, 1.0, 1.0], (1, 1, 1), np.ones(0)])
@pytest.mark.parametrize("index", [3, -4, 2**62, -(2**63)])
def test_index_is_checked(table, index, any_backend):
    f = lw.elementwise(lambda i, *, a: a[i], backend=any_backend)
    with pytest.raises(IndexError) as caught:
        f([0, index], a=table)
    assert caught.value.index == ((1,) if len(table) else (0,))


def test_guarded_index_is_not_read(any_backend):
    f = lw.elementwise(lambda i, n, *, a: i < n and a[i] > 0, backend=any_backend)
    assert f([2, 3], 3, a=np.ones(3)).tolist() == [True, False]


def test_missing_key_is_an_error_for_that_element(any_backend):
    f = lw.elementwise(lambda k: {1: 10.0, 2: 20.0}[k], backend=any_backend)
    with pytest.raises(KeyError) as caught:
        f([1, 2, 3])
    assert (caught.value.index, caught.value.args) == ((2,), (3,))


def test_long_list_is_a_loop_and_not_unrolled():
    f = lw.elementwise(lambda x: sum(x * v for v in LONG))
    assert len(f.explain(np.float64(1)).graph.splitlines()) < 30
    assert f(np.float32(1)).dtype == np.float32


def test_long_list_can_still_be_used_as_a_list():
    assert lw.elementwise(lambda x: x + LONG.index(2.0) + len(LONG + [1.0]))(0.0) == 5005


def test_write_through_an_alias_that_cannot_be_followed_is_refused():
    def f(x):
        a, b = [0.0], [1.0]
        while x < 5:
            a[0] += 1
            x += b[0]
            a = b = [a[0] + b[0]]
        return x

    assert_refused(f, at="b[0]", saying="whether another is the same one")


def chosen_list(x):
    a, b = [0.0], [1.0]
    c = a if x > 1 else b
    c[0] = 5.0
    b[0] += x
    return a[0], b[0], c[0], c is a


def swapped_buffers(x):
    old, new = first, _ = [0.0, 1.0], [1.0, 2.0]
    while x < 5:
        new[0], new[1] = old[1], old[0] + old[1] + x
        old, new, x = new, old, x + 1
    return old[0], new[1], first[1]


def pivoting(x):
    m = [[x, 1.0, 2.0], [1.0, -x, 0.5], [3.0, 0.25, x * x]]
    for k in range(3):
        p = max(range(k, 3), key=lambda i: abs(m[i][k]))
        m[k], m[p] = m[p], m[k]
        for i in range(k + 1, 3):
            factor = m[i][k] / m[k][k]
            for j in range(3):
                m[i][j] -= factor * m[k][j]
    return m[0][0] * m[1][1] * m[2][2]


def histogram(x):
    counts, names = [[0, 0], [0, 0], [0, 0]], {0: 0.0, 1: 0.0}
    for k in range(int(x) + 4):
        counts[k % 3][k % 2] += 1
        names[k % 2] += x
    return counts[0][0], counts[2][1], names[1]


def written_then_rebuilt(x):
    y = [x, 0.0]
    while y[0] < 5:
        y[1] += 1
        y = [y[0] + y[1], y[1]]
    return y[1]


def grows_after_an_early_return(x):
    rows, named = [], {}
    if x < 0:
        return 0.0
    for k in range(4):
        rows.append([x * k] * (k + 1))
        named[f"row{k}"] = x
        if x * k > 5:
            return rows[-1][-1]
    return sum(rows[3]) + named["row2"]


def ordered(x):
    items = [x, 2.0, -x]
    items.sort()
    return items[0], min((x, 1), (1.0, 2))[1], sum(WEIGHTS[: int(x)]), len(WEIGHTS[int(x) :])


@pytest.mark.parametrize(
    "function",
    [
        *(chosen_list, swapped_buffers, pivoting, histogram, written_then_rebuilt),
        *(grows_after_an_early_return, ordered),
    ],
)
def test_aliases_and_growth_mean_what_python_means(function, backend):
    assert_matches_python(function, XS, backend=backend)


def test_list_that_outlives_an_early_return_cannot_grow():
    def fill(x, box):
        items = []
        box[0] = items
        if x < 0:
            return
        items.append(x)

    def f(x):
        box = [None]
        fill(x, box)
        return len(box[0])

    assert_refused(f, at="items.append", saying="adds to or removes")
