"""Whatever is done to an `Array` is taped or refused."""

import copy
import math
import operator
import pickle

import array_api_strict
import dask.array as da
import jax.numpy as jnp
import numpy as np
import pyadjoint
import pytest
import torch
from pyadjoint import AdjFloat, Control, ReducedFunctional

import loopwise as lw
from loopwise import xp
from loopwise.adjoint import Array, overload

X = np.array([[0.3, 0.7, 1.1], [0.9, 0.2, 0.5]])
OTHER = np.array([[1.2, 0.1, 0.4], [0.6, 1.4, 0.8]])


def in_place(x):
    y = x * 1
    y += x
    y *= y
    y **= 2
    return y


TAPED = {
    "operators": lambda x: (2 - x) * x / (1 + x) + 2**x - abs(-x) ** 1.5 + x % 0.25 + x // 0.45,
    "arrays on the left": lambda x: OTHER * x + OTHER.T[:2] @ x + np.float64(2) / x,
    "scalars": lambda x: x[0, 0] * x + x / x.sum() - x.max(),
    "indices": lambda x: x[:, ::-1][[0, 0, 1]][..., None, 1:] * x[-1][1],
    "slices": lambda x: x[:, :2] * x[:, 1:] ** 2,
    "masks": lambda x: x[OTHER > 0.5].sum() + np.where((x > 0.55) & (x != 0), x * x, -x),
    "taped indices": lambda x: x[0][x.argmax(axis=1)] * x[1][np.argsort(x[0])[0]],
    "layout": lambda x: x.T.reshape(2, 3) * x.transpose(1, 0).ravel()[:3] + x.mT.flatten()[0],
    "reductions": lambda x: x.mean(axis=0) * x.prod(1, keepdims=True) + x.std() + x.cumsum(1),
    "ufuncs": lambda x: np.hypot(np.sin(x), xp.exp(x)) + np.maximum(x, 0.55) + np.add.reduce(x),
    "functions": lambda x: np.concatenate([x, x * x])[1:3] * np.linalg.norm(x) * np.shape(x)[0],
    "products": lambda x: np.linalg.solve(x @ x.T, x) + np.einsum("ij,ij", x, x) + x.dot(x[0])[0],
    "iteration": lambda x: sum(row * row for row in x),
    "copies": lambda x: x.copy() * copy.copy(x) * copy.deepcopy(x) * x.astype(float),
    "in place": in_place,
}


@pytest.mark.parametrize("f", TAPED.values(), ids=TAPED)
def test_taped(f):
    """At another point than the one recorded, against NumPy and its differences."""
    x = Array(X)
    y = f(x)
    np.testing.assert_allclose(y.value, f(X), rtol=1e-13)
    rf = ReducedFunctional((y * y).sum(), Control(x))

    def total(x):
        return (f(x) ** 2).sum()

    assert rf(Array(OTHER)) == pytest.approx(total(OTHER), rel=1e-13)
    slope = (total(OTHER + 1e-6 * X) - total(OTHER - 1e-6 * X)) / 2e-6
    assert np.vdot(rf.derivative().value, X) == pytest.approx(slope, rel=1e-7)
    assert x.value.tolist() == X.tolist()


def test_an_array_made_of_taped_values_is_taped():
    a = AdjFloat(2.0)
    J = (Array(Array([a, 1.0, a * a])) * Array(a)).sum()
    rf = ReducedFunctional(J, Control(a))
    assert (rf(3.0), rf.derivative()) == (39, 34)


def test_an_adjfloat_before_an_array_in_a_ufunc_is_taped():
    a, x = AdjFloat(2.0), Array([1.0, 4.0])
    J = (np.maximum(a, x) + np.copysign(a, x)).sum() + np.multiply(a, a)
    rf = ReducedFunctional(J, Control(a))
    assert (rf(3.0), rf.derivative()) == (22, 9)


REFUSED = {
    "float": lambda x: float(x.sum(keepdims=True).reshape(1)),
    "math": lambda x: math.sin(Array(1.0)),
    "truth": lambda x: bool(x > 0),
    "index": lambda x: [1, 2][x.argmin()],
    "asarray": np.asarray,
    "in a list": lambda x: np.array([x, x]),
    "tolist": lambda x: x.tolist(),
    "torch": torch.tensor,
    "as_tensor": torch.as_tensor,
    "jax": jnp.asarray,
    "item": lambda x: operator.setitem(x, 0, 1.0),
    "into a plain array": lambda x: operator.setitem(X.copy(), ..., x),
    "added to a plain array": lambda x: operator.iadd(X.copy(), x),
    "out": lambda x: np.sin(X, out=x),
    "positional out": lambda x: np.cumsum(x, 0, None, X.copy()),
    "at": lambda x: np.add.at(x, 0, 1.0),
    "copyto": lambda x: np.copyto(x, X),
    "nan_to_num": lambda x: np.nan_to_num(x, copy=False),
    "value": lambda x: operator.setitem(x.value, 0, 1.0),
    "flags": lambda x: x.value.setflags(write=True),
    "new value": lambda x: setattr(x, "value", X),
    "mask": lambda x: x[x > 0.5],
    "no traced form": np.fft.fft,
}


@pytest.mark.parametrize("f", REFUSED.values(), ids=REFUSED)
def test_refused(f):
    x = Array(X)
    with pytest.raises((TypeError, ValueError, AttributeError, lw.TraceError)):
        f(x)
    assert x.value.tolist() == X.tolist()


def test_off_the_tape_it_converts(tape):
    x, total = Array(X), X.copy()
    with pyadjoint.stop_annotating():
        total += x
        assert np.asarray(x[x > 1]).tolist() == [1.1] and float(Array(2.0)) == 2
        assert np.allclose(total, 2 * x) and torch.tensor(x).tolist() == X.tolist()
    assert not tape.get_blocks()
    assert pickle.loads(pickle.dumps(x)).value.tolist() == X.tolist()


@pytest.mark.parametrize("make", [np.array, torch.tensor, array_api_strict.asarray, da.from_array])
def test_any_library_and_writes_from_outside(make):
    source = make(X.copy())
    x = Array(source)
    rf = ReducedFunctional(overload(lambda x: xp.sum(x * x))(2 * x), Control(x))
    source[0, 0] = 100.0
    assert rf(x) == pytest.approx(4 * (X * X).sum())
    gradient = rf.derivative().value
    assert type(gradient) is type(source) and np.asarray(gradient) == pytest.approx(8 * X)
    with pytest.raises(ValueError, match=r"read-only|was written to"):
        x.value[0, 0] = 100.0
        x * 2
