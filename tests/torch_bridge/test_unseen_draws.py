"""A draw that torch cannot see is refused where torch would freeze it or run it again."""

import pytest

import loopwise as lw
from loopwise import random

torch = pytest.importorskip("torch")


def unseen(x):
    return x * float(random.uniform())


def seen(x):
    return x * random.uniform(0, torch.ones(3))


def test_a_trace_never_freezes_a_draw():
    from torch.fx.experimental.proxy_tensor import make_fx

    x = torch.ones(3)
    with pytest.raises(lw.TraceError, match="frozen"):
        make_fx(unseen)(x)
    traced = make_fx(seen)(x)
    assert not torch.equal(traced(x), traced(x))


def test_a_checkpoint_repeats_its_draws_or_refuses():
    from torch.utils.checkpoint import checkpoint

    x = torch.ones(3, requires_grad=True)
    y = checkpoint(seen, x, use_reentrant=True)
    y.sum().backward()
    assert torch.equal(x.grad, y)
    with pytest.raises(lw.TraceError, match="backward pass"):
        checkpoint(unseen, x, use_reentrant=True).sum().backward()
