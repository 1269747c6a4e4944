"""Arrays under traced control flow: aliases, merges, and local NumPy arrays."""

import dataclasses
import random

import numpy as np
import pytest

import loopwise as lw
from loopwise import xp
from support import assert_matches_python, assert_refused, assert_same_arrays

X = np.array([1.0, -2.0, 0.5, 4.0])
SHARED = np.array([3.0, 1.0, 2.0, 5.0])


def scale(a, factor):
    a *= factor


def aliases_and_helpers(x, n):
    same, part, copy = x, x[1:], x.copy()
    same[0] = 7
    for _ in range(n):
        scale(part, 2)
    if n > 1:
        x += copy
    return x, same, part, copy


def rebinds(x, n):
    y = x
    for _ in range(n):
        y = y + 1
    y[0] = 9  # with no trips, this is x
    return x, y


def aliased_on_the_first_trip(x, n):
    p = r = x
    for _ in range(n):
        r -= 0.25 * p
        p = r + 0.5 * p
    return p, r


def swaps_buffers(x, n):
    old, new = x, np.zeros(4)
    for _ in range(n):
        new[1:] = old[:-1] + old[1:]
        old, new = new, old
    return old, new, x


def remembers_the_last(x, n):
    previous = x
    for k in range(n):
        previous, x = x, (x + 1 if k != 1 else x)
        x[0] += 1
    return previous, x


def chooses_then_writes(x, n):
    y = 2 * x
    chosen = x if n > 1 else y
    chosen[1] = 0
    x[2] = 8
    return x, y, chosen


def chooses_a_row(x, n):
    a = np.outer(x, x)
    row = a[0] if n > 1 else a[n]
    row += 1
    last = a[0]
    for i in range(n):
        a[i + 1] = last * 2
        last[0] = i
        last = a[i + 1]
    return a, row, last


def splits_its_state(x, n):
    q, p = x[:2], x[2:]
    for _ in range(n):
        p -= 0.125 * q
        q = q + 0.125 * p
    return q, p


def leaves_early(x, n):
    out = np.zeros(4)
    for i in range(4):
        if i == n:
            break
        out[i] = x[i]
        if out.sum() < -0.75 and n == 2:
            return -out
    return out


def writes_and_returns_early(a, n):
    for i in range(len(a)):
        a[i] = 0
        if i >= n:
            return i
    return -1


def helper_leaves_early(x, n):
    return writes_and_returns_early(x, n), x


def iterates(x, n):
    a = np.outer(x, SHARED)
    for k, (row, weight) in enumerate(zip(a, reversed(x), strict=True)):
        row *= weight + k
    first, *rest = a
    return a, first, rest, [v * n for v in x], isinstance(a, np.ndarray), a is x


def widens(x, n):
    y = np.ones(4, np.float32)
    for _ in range(n + 1):
        y = y * x
    return y


def starts_as_a_number(x, n):
    total = other = count = 0
    for k in range(4100):
        total = total + x * (k % 3)
        if k > 5:
            break
    while count == 0 or count < 5 + n:
        other, count = other + x, count + 1
    return total, other, sum(x * k for k in range(3))


@dataclasses.dataclass
class State:
    position: np.ndarray
    history: list


def arrays_in_trees(x, n):
    state = State(x, [np.zeros(2), np.ones(2)])
    for k in range(n):
        state.history[k % 2][0] += state.position[k]
        state.position = state.position * 2
        state.history[1] = state.history[1] + 1
    return state


def local_arrays(x, n):
    a, b, c = np.eye(3) * 2, np.array([1.0, 2.0]), np.arange(6).reshape(2, 3)
    column = a[:, 1]
    column[n % 3] = x[0]
    b += x[:2]
    if n > 1:
        c[0] = 5
    d = np.zeros((4, 2))
    row = d[n]
    d[:, 0] = 3
    return a, b, c, row


def concrete_then_chosen(x, n):
    start = np.zeros(4)
    y = start
    for _ in range(n):
        y = y + x
    start[0] = 1
    return y


def needs_concrete_arrays(x, n):
    a, out = np.zeros((2, 2)), np.zeros(2)
    for i in range(2):
        a[i, i] = i + 2
    out[n % 2] = x[0]
    return np.linalg.inv(a) @ out, np.sort(np.linspace(1, 0, 2000))[n]


def grows_in_a_short_loop(x, n):
    for _ in range(2):
        x = np.concatenate([x, x * n])
    return x


@pytest.mark.parametrize(
    "function",
    [
        *(aliases_and_helpers, rebinds, aliased_on_the_first_trip, swaps_buffers, widens),
        *(remembers_the_last, chooses_then_writes, chooses_a_row, leaves_early, iterates),
        *(helper_leaves_early, starts_as_a_number, arrays_in_trees, local_arrays),
        *(concrete_then_chosen, needs_concrete_arrays, grows_in_a_short_loop),
        splits_its_state,
    ],
)
def test_means_what_numpy_means(function, backend):
    compiled = lw.jit(function, backend=backend)
    for n in range(4):
        assert_same_arrays(compiled(X, np.int64(n)), function(X.copy(), np.int64(n)))


def random_statements(rng, depth, indent):
    for _ in range(rng.randint(1, 4)):
        a, b, c = rng.sample("abc", 3)
        if depth and rng.random() < 0.35:
            yield indent + rng.choice([f"if {a}.sum() % 3 > 0:", "for _ in range(n):"])
            yield from random_statements(rng, depth - 1, indent + "    ")
        else:
            moves = f"{a} = {b}", f"{a}, {b} = {b}, {a}", f"{a} = {b} + 1", f"{a} = np.ones(4)"
            writes = f"{a}[n] = {b}[0] + 2", f"{a} += {c}", f"{a}[1:] %= 5"
            yield indent + rng.choice([*moves, *writes, f"{a} = {b} if {c}[1] > 1 else {c}"])


def test_random_moves_and_writes(tmp_path):
    rng, lines = random.Random(1), ["import numpy as np"]
    for number in range(25):
        lines += [f"def f{number}(x, n):", "    a, b, c = x, x + 1, x * 2"]
        lines += [*random_statements(rng, 2, "    "), *random_statements(rng, 2, "    ")]
        lines += ["    a[0] += 100", "    return a, b, c, x"]
    (path := tmp_path / "moves.py").write_text("\n".join(lines) + "\n")
    exec(compile(path.read_text(), str(path), "exec"), namespace := {})
    for number in range(25):
        compiled = lw.jit(function := namespace[f"f{number}"], backend="numpy")
        for n in (0, 1, 3):
            assert_same_arrays(compiled(X, n), function(X.copy(), n))


def test_arrays_in_an_elementwise_function(backend):
    def f(x):
        weights = np.zeros(4)
        weights[int(x) % 4] = x
        return weights @ SHARED + xp.max(SHARED * x)

    assert_matches_python(f, X, backend=backend)


def test_ordinary_loops_neither_select_nor_carry_more_arrays_than_they_name():
    def f(x, n):
        y, old, new = x, x * 2, np.zeros(4)
        for i in range(n):
            y = y + 1
            y[0] = i
            new[i] = old[i] + y[1]
            old, new = new, old
        return y, old

    graph = lw.jit(f).explain(X, 3).graph
    assert not [line for line in graph.splitlines() if "select" in line and "[4]" in line]


def grows(x):
    y = np.zeros(3)
    while y.sum() < x:
        y = np.concatenate([y, [x]])
    return y[0]


def branches_differ(x):
    y = np.zeros(3) + x if x > 0 else np.zeros((3, 1))
    return y[0]


def scalar_or_vector(x):
    total = 0.0
    for _ in range(int(x)):
        total = total + SHARED
    return np.sum(total)


def writes_a_shared_view(x):
    SHARED[1:][0] += x


def writes_what_may_be_shared(x):
    y = SHARED if x > 0 else SHARED * 2
    y[0] = 1


def writes_what_may_be_a_view(x):
    a = np.outer(SHARED, SHARED)
    y = a[0] if x > 0 else a[0] + 1
    y[0] = 1
    return a.sum()


def writes_what_memory_order_makes_a_view(x):
    a = np.outer(SHARED, SHARED).T + x
    a.reshape(-1)[1] = 5
    return a.sum()


def writes_through_flat(x):
    a = np.zeros((2, 2))
    if x > 0:
        a.flat[1] = 2
    return a.sum()


def reinterprets(x):
    return (SHARED * x).view(np.int64)[0]


@pytest.mark.parametrize(
    ("function", "at", "saying"),
    [
        (grows, "y", r"'y' is a float64\[3\] array on some paths and a float64\[4\] array"),
        (branches_differ, "y =", r"float64\[3\] array on some paths and a float64\[3,1\]"),
        (scalar_or_vector, "total", r"'total' is a float on some paths and a float64\[4\]"),
        (writes_a_shared_view, "+=", "read-only"),
        (writes_what_may_be_shared, "y[0]", "read-only"),
        (writes_what_may_be_a_view, "a.sum()", "a write through a view cannot be honoured"),
        (writes_what_memory_order_makes_a_view, "a.sum()", "memory order"),
        (writes_through_flat, "a.flat", r"has no \.flat"),
        (reinterprets, "return", r"has no \.view"),
    ],
)
def test_refused(function, at, saying):
    assert_refused(function, at=at, saying=saying)
