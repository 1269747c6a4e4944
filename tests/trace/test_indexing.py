"""Indexing and item assignment, against NumPy."""

import random

import numpy as np
import pytest

import loopwise as lw
from loopwise import xp
from support import assert_matches_numpy

T = (np.arange(60.0).reshape(3, 4, 5) * 7) % 31 - 9
IS_POSITIVE = T[0] > 0
AT = np.array([2, -1, 0, 2])


def keys(t, at):
    i, j = at[0], at[1]
    rows = np.array([[0], [2]])
    return [
        *(1, -1, i, (i, j), (i, j, 3), slice(1, None), (..., j), (None, i, ..., None), (), ...),
        *((slice(None, None, -1), j, slice(4, 0, -2)), slice(2, 1), slice(i - 1, i + 1), at[:3]),
        *((slice(None), slice(j - 2, j), slice(2 * i, 2 * (i - 2), -2)), (at[:2], slice(i, i + 2))),
        *((rows, at[:3]), (slice(None), at[:3], [0, 1, 4]), (at[:3], slice(None), [0, 1, 4])),
        *((i, slice(None), at[:3]), (slice(1, 3), i, at[:3]), (rows, None, 1), (..., rows), []),
        *(np.array([True, False, True]), (slice(None), IS_POSITIVE), (at.astype(np.uint8)[:1], 0)),
    ]


def test_reading(backend):
    assert_matches_numpy(lambda t, at: [t[key] for key in keys(t, at)], T, AT, backend=backend)


def test_writing(backend):
    def written(t, key):
        (a := t.copy())[key] = t[key] * 2
        return a

    assert_matches_numpy(
        lambda t, at: [written(t, key) for key in keys(t, at)], T, AT, backend=backend
    )


def test_writing_numbers_and_in_place():
    def written(t, key):
        (a := t.copy())[key] = 0.5
        a[key] += t[key]
        return a

    assert_matches_numpy(
        lambda t, at: [written(t, key) for key in keys(t, at)], T, AT, backend="numpy"
    )


def test_a_mask_from_outside_is_never_stale():
    mask = np.array([True, False, False])
    f = lw.jit(lambda x: x[mask], backend="numpy")
    assert f(np.arange(3)).tolist() == [0]
    mask[2] = True
    assert f(np.arange(3)).tolist() == [0, 2]


def random_step(rng, shape):
    """One way to make a view of an array of this shape."""
    kind = rng.choice(["key", "key", "transpose", "reshape"])
    if kind == "transpose":
        axes = rng.sample(range(len(shape)), len(shape))
        return lambda x: x.transpose(axes)
    if kind == "reshape":
        new = rng.choice([(-1,), (*shape[:1], -1), (-1, *shape[-1:]), (1, *shape[::-1])])
        return lambda x: x.reshape(new)
    key = [
        rng.choice([rng.randrange(n), slice(rng.randrange(n), None, rng.choice([1, 2, -1, -2]))])
        for n in shape
    ]
    key.insert(rng.randrange(len(key) + 1), None)
    return lambda x, key=tuple(key): x[key]


def test_views_of_views_share_what_numpy_shares():
    rng, chains = random.Random(0), []
    for _ in range(60):
        chain, x = [], T
        for _ in range(3):
            chain.append(random_step(rng, x.shape))
            x = chain[-1](x)
        chains.append(chain)

    def through(t, chain):
        base = view = t.copy()
        for step in chain:
            view = step(view)
        view += 100 + np.arange(view.size).reshape(view.shape)
        view[[0]] *= 2
        base *= -1
        return base, view

    assert_matches_numpy(lambda t: [through(t, chain) for chain in chains], T, backend="numpy")


def masks(t, at):
    a, b, c, d, n = t.copy(), t.copy(), t.copy(), t.copy(), t.astype(int)
    a[a < 0] = 0
    b[b > 0] += t[0, 0, 0]
    c[t > 0] = np.sqrt(t[t > 0]) * c[t > 0]
    c[t[:, :, 0] > 0] = t[0, 0]
    d[:, t[0, :, 0] > 0] *= -1
    d[1, :, :][t[0] > 3] = 7
    n[n != 0] = 100 // n[n != 0]
    return a, b, c, d, n


def functional_updates(t, at):
    return [
        *(xp.at(t)[at[0], 1:].set(1.5), xp.at(t)[at].add(1), xp.at(t[0, 0])[at].set(t[1, :, 0])),
        *(xp.at(t)[:, at, 0].add(t[..., 1]), xp.at(t)[t > 0].add(2), xp.at(np.zeros(3))[at].add(1)),
        t,
    ]


def casts_and_overlaps(t, at):
    n, x = at.copy(), t[0, 0].copy()
    n[0], n[1:3] = t[0, 0, 0] / 2, np.array([[2.7, t[0, 0, 1]]])
    x[1:] = x[:-1]
    x[:2], x[3] = x[3:], at[0]
    x[::-1] += x
    np.add.at(x, at, 1)
    t[0].fill(x[0])
    return n, x, t, x[0][None], x[1][...]


def slices_that_pass_the_end(t, at):
    x, total = t[0, 0], 0.0
    for i in range(at[0] + 3):
        window = x[i : i + 3]
        total += sum(window) * len(window) + sum(x[:i])
    return total


def forward_substitution(t, at):
    y = np.zeros(4)
    for i in range(4):
        y[i] = t[1, i, 0] - np.dot(t[0, i, :i], y[:i]) + y[:i].sum()
    return y


@pytest.mark.parametrize(
    "function",
    [masks, functional_updates, casts_and_overlaps, slices_that_pass_the_end, forward_substitution],
)
def test_means_what_numpy_means(function, backend):
    assert_matches_numpy(function, T, AT, backend=backend)


def assigns_integers(t, at):
    at += 0.5


def assigns_too_many(t, at):
    t[0, 0] = at


def assigns_past_the_end(t, at):
    t[at + 1] = 0
    return t


def assigns_to_a_broadcast(t, at):
    xp.broadcast_to(at, (2, 4))[0] = 1


def assigns_a_selection_elsewhere(t, at):
    t[t > 0] = t[t > 1]


@pytest.mark.parametrize(
    ("function", "error", "saying"),
    [
        (lambda t, at: t[at[0] + 1], IndexError, "index 3 is out of bounds for size 3"),
        (lambda t, at: t[:, at * 5], IndexError, "index 10 is out of bounds for size 4"),
        (lambda t, at: t[:0][at[2]], IndexError, "for size 0"),
        (lambda t, at: t[0, 0, 0, 0], IndexError, "too many"),
        (lambda t, at: t[at > 0], IndexError, "does not match"),
        (lambda t, at: t[at[0] : at[0] + 2] * 2, IndexError, "passes an end"),
        (assigns_past_the_end, IndexError, "index 3"),
        (lambda t, at: t[t[0, 0]], TypeError, "must be integers"),
        (lambda t, at: t[t > 0].cumsum(), lw.TraceError, "depends on a traced mask"),
        (lambda t, at: t[t > 0], lw.TraceError, "depends on"),
        (lambda t, at: t[: at[0]] + 1, lw.TraceError, "length of this slice"),
        (assigns_a_selection_elsewhere, lw.TraceError, "depends on a traced mask"),
        (assigns_integers, TypeError, "float64 cannot be stored in place in an array of int64"),
        (assigns_too_many, ValueError, r"from shape \(4,\) into shape \(5,\)"),
        (assigns_to_a_broadcast, lw.TraceError, "read-only"),
    ],
)
def test_errors(function, error, saying, backend):
    with pytest.raises(error, match=saying):
        lw.jit(function, backend=backend)(T, AT)


def test_a_chain_of_views_is_one_access():
    def f(a, i, j):
        a.T[j][i] = a[i][1:][j]
        return a

    graph = lw.jit(f).explain(np.ones((50, 60)), 1, 2).graph
    assert graph.count("index") == graph.count("update") == 1 and "transpose" not in graph


def test_a_mask_times_a_bool_stays_a_mask(backend):
    def f(x):
        x[(x > 1) * (x[0] > 0)] = 0
        x[np.multiply(True, x == 0)] -= 1
        return x

    assert_matches_numpy(f, np.array([1.0, 0.5, 2.0]), backend=backend)


def test_the_real_part_is_the_array_itself(backend):
    def f(x):
        np.real(x)[0] = 5
        xp.real(x)[1] = 6
        return x

    assert_matches_numpy(f, np.zeros(3), backend=backend)


def test_none_is_compared_with_each_entry(backend):
    assert_matches_numpy(lambda x: (x == None, x != None), np.zeros(3), backend=backend)  # noqa: E711
