"""The special functions inside compiled code, under other options, and on other arrays."""

import ast
from pathlib import Path

import numpy as np
import pytest
import scipy.special

import loopwise as lw
from loopwise import special

from . import accuracy

SHARED = [name for name in special.__all__ if hasattr(scipy.special, name)]


def some_points(name):
    return [x[:: len(x) // 7] for x in accuracy.points(accuracy.cases()[name])]


@pytest.mark.parametrize("name", SHARED)
def test_scipys_function_reaches_ours_whatever_the_callers_options(name):
    theirs, arguments = getattr(scipy.special, name), some_points(name)
    options = {"backend": "numpy", "max_steps": 1, "gradient": "bounded", "fast_math": True}
    kernel = lw.elementwise(lambda *given: theirs(*given), **options)
    expected = getattr(special, name).with_options(backend="numpy")(*arguments)
    np.testing.assert_array_equal(kernel(*arguments), expected)
    assert "fast_math" not in kernel.explain(*arguments).graph


@pytest.mark.parametrize("name", special.__all__)
def test_the_python_backend_agrees(name):
    function, arguments = getattr(special, name), some_points(name)
    with np.errstate(all="ignore"):
        found = function.with_options(backend="python")(*arguments)
    np.testing.assert_allclose(found, function(*arguments), 1e-11, 1e-300)


def test_scipys_elementary_functions_on_traced_arrays():
    def f(x):
        s = scipy.special
        return s.erf(x), s.erfc(x), s.gamma(x), s.gammaln(x), s.psi(x), s.ndtr(x) * s.ndtr(0.5)

    x = np.array([*accuracy.EDGES, -0.0, -2.5, 30.25])
    np.testing.assert_allclose(lw.jit(f)(x), f(x), 1e-14)


def test_a_function_that_scipy_takes_from_numpy_is_still_known():
    assert lw.elementwise(lambda x: scipy.special.sinc(x))(0.5) == pytest.approx(2 / np.pi)


def test_scipys_other_functions_are_named():
    with pytest.raises(lw.TraceError, match=r"(?s)j0.*register"):
        lw.elementwise(lambda x: scipy.special.j0(x))([1.0])


def test_what_only_scipy_can_do_is_left_to_it_on_constants():
    f = lw.elementwise(lambda x: x * scipy.special.lambertw(-1.0, tol=1e-12).imag)
    assert f(2.0) == 2 * scipy.special.lambertw(-1.0, tol=1e-12).imag


def test_torch_and_jax_differentiate_them():
    torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")
    x = torch.tensor([0.25, 0.5], requires_grad=True)
    special.ndtri(x).sum().backward()
    expected = torch.func.vmap(torch.func.grad(torch.special.ndtri))(x.detach())
    np.testing.assert_allclose(x.grad, expected, 1e-6)
    np.testing.assert_allclose(jax.jit(jax.grad(special.ndtri))(0.25), expected[0], 1e-6)


@pytest.mark.parametrize("package", ["special", "solve"])
def test_only_the_public_api_is_used(package):
    files = list((Path(lw.__file__).parent / package).glob("*.py"))
    assert files
    for node in (node for file in files for node in ast.walk(ast.parse(file.read_text()))):
        if isinstance(node, ast.ImportFrom):
            assert not node.module.startswith(("loopwise._", "loopwise.xp._"))
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") in ("lw", "xp"):
            assert not node.attr.startswith("_")
