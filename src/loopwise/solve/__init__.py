"""Solvers of equations, written in loopwise.

Each works on any library's arrays and inside compiled code. Its derivatives, in `args` and in what
`f` closes over, are those of the exact solution, at every order.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from loopwise.solve import _bracketing, _iterating
from loopwise.solve._arguments import check, is_vector, numbers

__all__ = ["Solution", "find_root", "fixed_point", "newton"]


@dataclass(frozen=True)
class Solution:
    """What a solver found. Each field has an entry for each element.

    Attributes
    ----------
    x
        The solution. Where `converged` is false it is NaN, and so are its derivatives.
    converged
        Whether the tolerance was met.
    steps
        How many steps were taken.
    """

    x: Any
    converged: Any
    steps: Any


def find_root(
    f: Callable[..., Any],
    lower: Any,
    upper: Any,
    *,
    args: tuple[Any, ...] = (),
    atol: Any = None,
    rtol: Any = None,
    max_steps: Any = None,
) -> Solution:
    """Solve `f(x, *args) == 0` between two bounds, by Chandrupatla's method.

    A pole or a jump at which `f` changes sign is no root, and does not converge.

    Parameters
    ----------
    f
        A function of scalars, whose signs at the bounds differ.
    lower, upper, args
        Numbers, or arrays that broadcast. Each element is solved on its own.
    atol, rtol
        The root is found to within `atol + rtol * abs(x)`. By default they are four times the
        dtype's smallest normal number, and four times its epsilon.
    max_steps
        By default, twice as many as bisection could need.

    Examples
    --------
    >>> from loopwise.solve import find_root
    >>> find_root(lambda x, a: x * x - a, 0, 10, args=([4.0, 9.0, -1.0],)).x
    array([ 2.,  3., nan])
    """
    check(f, args, atol, rtol, max_steps)
    lower, upper = numbers(lower, "lower"), numbers(upper, "upper")
    return Solution(*_bracketing.find_root(f, lower, upper, atol, rtol, max_steps, *args))


def newton(
    f: Callable[..., Any],
    x0: Any,
    *,
    args: tuple[Any, ...] = (),
    atol: Any = None,
    rtol: Any = None,
    max_steps: Any = None,
    vector: bool | None = None,
) -> Solution:
    """Solve `f(x, *args) == 0` by Newton's method, from `x0`. The slope is found for you.

    Parameters
    ----------
    atol, rtol
        It ends once the steps shrink, and show `x` to be within `atol + rtol * abs(x)`. By default
        `rtol` is the square root of the dtype's epsilon, since the last step doubles the digits.
        `atol` is four epsilons, or proportionally less if `x` has always been under 1. Each
        unknown of a system has its own tolerance.
    max_steps
        100 by default.
    vector
        What an array `x0` is, which must be said. With `False` it holds a start for each element,
        and broadcasts with `args`. With `True` it holds the unknowns of one system, and `f` gets
        them and `args` whole.

    Examples
    --------
    >>> from loopwise.solve import newton
    >>> newton(lambda x: x * x - 4, [1.0, -1.0], vector=False).x
    array([ 2., -2.])
    >>> newton(lambda v: [v[0] * v[1] - 6, v[0] - v[1] - 1], [2.0, 1.0], vector=True).x
    array([3., 2.])
    """
    check(f, args, atol, rtol, max_steps)
    solve = _iterating.newton_system if is_vector(x0, vector) else _iterating.newton
    return Solution(*solve(f, numbers(x0, "x0"), atol, rtol, max_steps, *args))


def fixed_point(
    f: Callable[..., Any],
    x0: Any,
    *,
    args: tuple[Any, ...] = (),
    atol: Any = None,
    rtol: Any = None,
    max_steps: Any = None,
    vector: bool | None = None,
) -> Solution:
    """Solve `f(x, *args) == x` by applying `f` again and again, from `x0`.

    Parameters
    ----------
    atol, rtol
        It ends once the steps, and the distance that their rate says is left, are within
        `atol + rtol * abs(x)`. By default `rtol` is the dtype's epsilon to the power 3/4, and
        `atol` is as for `newton`.
    max_steps
        10,000 by default.
    vector
        As for `newton`.

    Examples
    --------
    >>> import math
    >>> from loopwise.solve import fixed_point
    >>> print(f"{fixed_point(math.cos, 1.0).x:.10f}")
    0.7390851332
    """
    check(f, args, atol, rtol, max_steps)
    solve = _iterating.fixed_point_system if is_vector(x0, vector) else _iterating.fixed_point
    return Solution(*solve(f, numbers(x0, "x0"), atol, rtol, max_steps, *args))
