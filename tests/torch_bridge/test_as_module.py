import copy
import pickle

import array_api_strict
import dask.array as da
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch.testing import assert_close

import loopwise as lw
from loopwise.torch import as_module


@lw.jit
def affine(params, x):
    for layer in params["layers"]:
        x = x * layer["scale"] + layer["shift"]
    return x[params["order"]]


def make(library=np):
    array = library.asarray
    layer = {"scale": array(np.float32([2, 3])), "shift": 0.5}
    return as_module(affine, {"layers": [layer], "order": array(np.int32([1, 0])), "name": "n"})


X = torch.tensor([1.0, 10.0])


@pytest.mark.parametrize("library", [np, torch, jnp, da, array_api_strict])
def test_floats_are_parameters_and_integers_buffers(library):
    module = make(library)
    assert list(dict(module.named_parameters())) == ["layers.0.scale", "layers.0.shift"]
    assert list(dict(module.named_buffers())) == ["order"]
    assert_close(module(X), torch.tensor([30.5, 2.5]))


def test_it_trains_converts_copies_and_loads():
    module = make()
    twin, loaded = copy.deepcopy(module), pickle.loads(pickle.dumps(module))
    module(X).sum().backward()
    torch.optim.SGD(module.parameters(), lr=0.125).step()
    wanted = torch.tensor([(3 - 1.25) * 10 + 0.25, (2 - 0.125) + 0.25])
    assert_close(module(X), wanted)
    assert_close(twin(X), torch.tensor([30.5, 2.5]))
    loaded.load_state_dict(module.state_dict(), assign=True)
    assert_close(loaded.double()(X), wanted.double())
    other = {"layers.0.scale": torch.zeros(2)}
    assert_close(torch.func.functional_call(twin, other, X), torch.full((2,), 0.5))


def test_names_ties_and_ownership():
    tied, own = np.ones(2), torch.nn.Parameter(torch.ones(()))
    params = {"a.b": tied, "training": tied, "forward": {0: own}}
    module = as_module(lambda p, x: (p["a.b"] + p["training"]) * p["forward"][0] * x, params)
    tied[:] = 7
    assert set(module.state_dict()) == {"a.b", "training_", "forward_.0"}
    assert len(list(module.parameters())) == 2
    module(3.0).sum().backward()
    assert module.a.b.grad.tolist() == [6, 6] and own.grad == 12
    assert list(as_module(torch.mul, tied).state_dict()) == ["params"]
    with pytest.raises(TypeError, match="needs a function"):
        as_module(params, affine)
