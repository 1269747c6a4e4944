import math

import numpy as np
import pytest

import loopwise as lw
from loopwise import xp


def test_finfo_follows_the_value(any_backend):
    f = lw.elementwise(lambda x: x + xp.finfo(x).eps, backend=any_backend)
    assert f(np.float32(0)) == 2.0**-23 and f(np.float32(0)).dtype == np.float32
    assert f(0.0) == 2.0**-52
    assert lw.elementwise(lambda n: xp.iinfo(n).max, backend=any_backend)(np.int8(0)) == 127


def test_dtype_functions(any_backend):
    def f(x):
        single = xp.astype(x, xp.float32)
        is_integer = xp.isdtype(x.dtype, "integral")
        return single, xp.ones_like(single), xp.asarray(2, dtype=x.dtype), is_integer

    results = lw.elementwise(f, backend=any_backend)(np.int16(3))
    assert [each.dtype for each in results] == ["f4", "f4", "i2", "?"]
    assert results == (3, 1, 2, True)
    assert xp.result_type(np.float32(1), 2.0, xp.int8) == xp.float32
    assert xp.can_cast(xp.int8, xp.float32) and not xp.can_cast(np.ones(1), xp.float32)


def test_code_written_for_the_standard_runs_unchanged(any_backend):
    def softplus(x):
        namespace = x.__array_namespace__()
        return namespace.where(x > 30, x, namespace.log1p(namespace.exp(x)))

    result = lw.elementwise(softplus, backend=any_backend)([0.0, 40.0])
    np.testing.assert_allclose(result, [math.log(2), 40], rtol=1e-15)


def test_python_numbers_give_python_numbers():
    results = xp.sqrt(4), xp.maximum(1, 2), xp.isnan(1.0), xp.erf(0.0), xp.clip(5, max=2.5)
    assert results == (2, 2, False, 0, 2.5)
    assert list(map(type, results)) == [float, int, bool, float, float]
    assert xp.log(0.0) == -math.inf


def test_arrays_outside_a_kernel():
    x = np.float32([0.5, 2])
    np.testing.assert_array_equal(xp.atan2(x, 1), np.arctan2(x, 1), strict=True)
    for name in ("erf", "erfc", "gamma", "lgamma"):
        result = getattr(xp, name)(x)
        assert result.dtype == np.float32
        np.testing.assert_allclose(result, [getattr(math, name)(v) for v in x], rtol=1e-6)


@pytest.mark.parametrize("dtype", ["i1", "u4", "i8"])
def test_integer_functions_match_numpy(dtype, backend):
    def f(a, b, on=xp):
        return [
            *(on.abs(a), on.sign(a), on.square(a), on.maximum(a, b), on.minimum(a, b), on.round(a)),
            *(on.bitwise_invert(a), on.fmod(a, b), on.pow(a, b), on.clip(a, -1000, 3), on.isinf(a)),
            *(on.logical_xor(a, b), on.logical_not(a), on.signbit(a), on.conj(a), on.imag(a)),
        ]

    a, b = np.array([0, 1, -7, 100, -128]).astype(dtype), np.array([1, 2, 3, 7, 100], dtype)
    results = lw.elementwise(f, static="on", backend=backend)(a, b)
    for pair in zip(results, f(a, b, np), strict=True):
        np.testing.assert_array_equal(*pair, strict=True)


def mixed(x, y):
    z = xp.at(xp.sin(x) @ xp.matrix_transpose(y))[0, 1:].add(xp.sum(xp.maximum(x, 0.5)))
    joined = xp.concat([xp.reshape(z, (-1,)), xp.astype(xp.mean(y, axis=0), x.dtype)])
    return xp.linalg.vector_norm(xp.add(joined, xp.ones_like(joined)))


def library(name):
    if name == "jax":
        return pytest.importorskip("jax.numpy")
    return pytest.importorskip(name)


@pytest.mark.parametrize("name", ["torch", "jax", "array_api_strict"])
def test_other_libraries_get_their_own_arrays_back(name):
    x = np.float32([[0.5, 2, -1], [1, 3, 0.25]])
    theirs = library(name).asarray(x)
    result = mixed(theirs, theirs)
    assert type(result) is type(theirs) and result.dtype == theirs.dtype
    assert float(result) == pytest.approx(mixed(x, x), rel=1e-6)
    assert xp.finfo(theirs).eps == 2.0**-23


def test_torch_differentiates_through_xp():
    torch = pytest.importorskip("torch")
    x = torch.tensor([[0.75, 2, -1], [1, 3, 0.25]], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: mixed(x, 2 * x), [x])


def test_torch_spellings_take_traced_arrays(backend):
    torch = pytest.importorskip("torch")
    f = lambda x: torch.where(x > 0, torch.sigmoid(x), torch.zeros_like(x)) + torch.clamp(x, max=1)
    x = torch.tensor([-1.0, 0.5, 3.0], dtype=torch.float64)
    torch.testing.assert_close(lw.jit(f, backend=backend)(x), f(x))
