"""Long runs of arithmetic are reordered, which keeps fewer values live and changes no bit."""

import numpy as np

import loopwise as lw
from loopwise._codegen.lowering import expand, pressure
from loopwise._ir.graph import Var
from loopwise._ir.ops.structured import Loop
from loopwise._ir.verifier import verified


def sandwich(p, m):
    for _ in range(50):
        p = m @ p @ m.T + m
        if p[0, 0] > 1:
            p = p / np.sqrt(p[0, 0])
    return p


def most_live(region):
    live, most = {x for x in region.results if isinstance(x, Var)}, 0
    for node in reversed(region.nodes):
        live = live.difference(node.outputs).union(x for x in node.inputs if isinstance(x, Var))
        most = max(most, len(live))
    return most


def test_products_are_summed_as_they_are_made(monkeypatch):
    explained = lw.blockwise("(n,n),(n,n)")(sandwich).explain(np.eye(4)[None], np.eye(4)[None])
    program = explained._executable._lower().program.body
    after = verified(expand(program))
    monkeypatch.setattr(pressure, "_LONG", np.inf)
    before = expand(program)
    trips = [next(x.body for x in each.nodes if isinstance(x, Loop)) for each in (before, after)]
    assert len(trips[0].nodes) == len(trips[1].nodes)
    assert most_live(trips[1]) < 0.6 * most_live(trips[0])


def test_the_order_changes_no_bit():
    def product(a, b):
        return sum(a[:, k, None] * b[k] for k in range(4))

    def in_numpy(p, m):
        for _ in range(50):
            p = product(product(m, p), m.T) + m
            p = p / np.sqrt(max(p[0, 0], 1))
        return p

    p, m = np.random.default_rng(0).normal(0, 0.4, (2, 21, 4, 4))
    actual = lw.blockwise("(n,n),(n,n)")(sandwich)(p, m)
    np.testing.assert_array_equal(actual, list(map(in_numpy, p, m)))
