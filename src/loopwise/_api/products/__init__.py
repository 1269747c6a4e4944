"""`jvp` and `vjp`, which treat a call as a whole."""

from collections.abc import Callable, Sequence
from typing import Any

from loopwise._api.jacobians import split_aux
from loopwise._api.products import inside, outside
from loopwise._trace.builder import ACTIVE
from loopwise._trees import flatten


def jvp(
    f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> Any:
    """Return `f(*primals)`, and how it changes as they move along `tangents`.

    `tangents` has the form of `primals`, with `None` for what does not move. In the result, the
    tangent of anything but a float is `None`. With `has_aux`, `f` returns `(value, aux)`, and this
    returns `(value, tangent, aux)`.

    Examples
    --------
    >>> import loopwise as lw
    >>> value, tangent = lw.jvp(lambda x, y: x * y, (2.0, 5.0), (1.0, None))
    >>> float(value), float(tangent)
    (10.0, 5.0)
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("jvp needs its primals, and its tangents, as a tuple or a list")
    run = inside.jvp if ACTIVE.get() else outside.jvp
    result, tangent = run(f, tuple(primals), tuple(tangents))
    value, aux = split_aux("jvp", result, has_aux)
    return (value, tangent[0], aux) if has_aux else (value, tangent)


def vjp(f: Callable[..., Any], *primals: Any, has_aux: bool = False) -> Any:
    """Return `f(*primals)`, and a function from its cotangent to a tuple of the primals'.

    The gradients of broadcast and shared arguments are summed to their own shapes, and those of
    anything but floats are `None`. With `has_aux`, `f` returns `(value, aux)`, and this returns
    `(value, pullback, aux)`.

    Examples
    --------
    >>> import numpy as np
    >>> import loopwise as lw
    >>> value, pullback = lw.vjp(lw.elementwise(lambda x, y: x * y), np.array([1.0, 2.0]), 5.0)
    >>> in_x, in_y = pullback(np.ones(2))
    >>> in_x, float(in_y)
    (array([5., 5.]), 3.0)
    """
    result, pullback = (inside.vjp if ACTIVE.get() else outside.vjp)(f, primals)
    value, aux = split_aux("vjp", result, has_aux)
    if not has_aux:
        return value, pullback
    pair = flatten(result, lambda node: node is not result)[1]
    return value, lambda cotangent: pullback(pair.build(iter([cotangent, None]))), aux
