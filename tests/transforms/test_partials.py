"""Each primitive's first three derivatives, against mpmath's numerical ones."""

import math

import mpmath
import numpy as np
import pytest

import loopwise as lw
from loopwise import xp
from loopwise._ir.ops.primitive import PRIMITIVES

POSITIVE, UNIT, REAL = [0.01, 0.7, 1.0, 3.0, 25.0], [-0.9, 0.0, 0.3], [-20.0, -1.5, 0.0, 0.6, 4.0]
UNARY = {
    **dict.fromkeys(["exp", "expm1", "sin", "cos", "tan", "atan", "sinh", "cosh", "tanh"], REAL),
    **dict.fromkeys(["asinh", "erf", "erfc"], REAL[1:]),
    **dict.fromkeys(["log", "log10", "log1p", "sqrt", "cbrt"], POSITIVE),
    **dict.fromkeys(["asin", "acos", "atanh"], UNIT),
    **dict.fromkeys(["gamma", "lgamma"], (*POSITIVE, -0.4, -2.5)),
    **{"acosh": [1.1, 9.0], "exp2": REAL, "log2": POSITIVE, "abs": [-2.0, 3.0]},
}
BINARY = ["add", "subtract", "multiply", "divide", "pow", "hypot", "atan2", "logaddexp", "fmod"]
BINARY += ["remainder", "maximum", "minimum", "copysign"]
EXACT = {
    **{"exp2": lambda x: 2**x, "log2": lambda x: mpmath.log(x, 2), "abs": abs},
    **{"lgamma": lambda x: mpmath.log(abs(mpmath.gamma(x))), "pow": mpmath.power},
    **{"add": lambda a, b: a + b, "subtract": lambda a, b: a - b, "multiply": lambda a, b: a * b},
    **{"divide": lambda a, b: a / b, "maximum": max, "minimum": min},
    "logaddexp": lambda a, b: mpmath.log(mpmath.exp(a) + mpmath.exp(b)),
    "remainder": lambda a, b: a - b * mpmath.floor(a / b),
    "fmod": lambda a, b: a - b * int(a / b),
    "copysign": lambda a, b: abs(a) * mpmath.sign(b),
}


def exact_derivative(name, at, orders):
    with mpmath.workdps(60):
        function = EXACT.get(name) or getattr(mpmath, name)
        return float(mpmath.diff(function, [mpmath.mpf(x) for x in at], orders))


@pytest.mark.parametrize("name", UNARY)
def test_functions_of_one_float(name):
    function = getattr(xp, name)
    f = lw.elementwise(lambda x: function(x))
    for order in (1, 2, 3):
        f = lw.grad(f)
        expected = [exact_derivative(name, [x], [order]) for x in UNARY[name]]
        np.testing.assert_allclose(f(list(UNARY[name])), expected, rtol=1e-12, atol=1e-40)


@pytest.mark.parametrize("name", BINARY)
def test_functions_of_two_floats(name):
    function = getattr(xp, name)
    f = lw.elementwise(lambda a, b: function(a, b))
    for at in [(2.3, 0.7), (0.4, -1.9)]:
        first, second = lw.grad(f, (0, 1))(*at), lw.hessian(f, (0, 1))(*at)
        orders = [(1, 0), (0, 1), (2, 0), (1, 1), (1, 1), (0, 2)]
        expected = [exact_derivative(name, at, each) for each in orders]
        np.testing.assert_allclose(
            [*first, *second[0], *second[1]], expected, rtol=1e-13, atol=1e-40
        )


@pytest.mark.parametrize("name", BINARY)
def test_one_operand_constant_in_a_pullback(name):
    function = getattr(xp, name)
    f = lw.elementwise(lambda a, b: function(a, 0.7) + function(2.3, b))
    expected = [exact_derivative(name, (2.3, 0.7), orders) for orders in [(1, 0), (0, 1)]]
    np.testing.assert_allclose(lw.vjp(f, 2.3, 0.7)[1](1.0), expected, rtol=1e-14, atol=1e-40)


def test_the_rest():
    def f(x):
        fraction, _ = math.frexp(x)
        steps = math.floor(x) + xp.round(x) + xp.sign(x) + x // 2 + (x > 0)
        return fraction, math.ldexp(x, 3), math.nextafter(x, 9), -np.float32(x), steps

    assert lw.jacobian(f)(5.5) == (1 / 8, 8, 1, -1, 0)


def test_every_float_primitive_has_a_derivative_or_is_flat():
    without = {
        name
        for name, primitive in PRIMITIVES.items()
        if primitive.is_elementwise and not primitive.partials
    }
    on_integers = {name for name in without if name.startswith(("bit", "integer", "truncate"))}
    assert without - on_integers == {
        *("floor", "ceil", "trunc", "rint", "floor_divide", "exponent", "stop_gradient"),
        *("equal", "not_equal", "less", "less_equal", "add_overflows"),
    }
