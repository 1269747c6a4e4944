"""Control flow as functions, for compiled code and for any library's arrays."""

import operator
from collections.abc import Callable, Sequence
from types import EllipsisType
from typing import Any

from loopwise._api.cores import Whole
from loopwise._api.flow import forms, plain, traced
from loopwise._api.function import Function, is_in_dynamo
from loopwise._backends import python
from loopwise._options import validated
from loopwise._trace.builder import ACTIVE
from loopwise._trace.scalars import blame

Checkpoints = int | str | None


def _implementation() -> Any:
    """The module that does the work; `None` outside compiled code, which must be entered first."""
    if is_in_dynamo():
        return None
    return traced if ACTIVE.get() else plain if python.IS_RUNNING.get() else None


def _options(gradient: Any, checkpoints: Any, max_steps: Any = ...) -> dict[str, Any]:
    """Those that a loop sets for itself."""
    given = {"gradient": gradient, "checkpoints": checkpoints}
    given = {name: value for name, value in given.items() if value is not None}
    if max_steps is not ...:
        given["max_steps"] = max_steps
    # A number from outside that keeps changing is traced, until it is asked for like this.
    return validated({n: operator.index(x) if blame(x) else x for n, x in given.items()})


def _require_functions(name: str, functions: dict[str, Any]) -> None:
    for parameter, function in functions.items():
        if not callable(function):
            raise TypeError(f"{name} needs a function as {parameter}; got {function!r}")


def while_loop(
    cond: Callable[[Any], Any],
    body: Callable[[Any], Any],
    init: Any,
    *,
    max_steps: int | EllipsisType | None = ...,
    gradient: str | None = None,
    checkpoints: Checkpoints = None,
) -> Any:
    """Replace the state with `body(state)` for as long as `cond(state)` holds, and return it.

    Like the other loops, it works inside compiled code and directly on any library's arrays. There
    it is compiled and cached by program, so a fresh lambda does not recompile.

    Parameters
    ----------
    cond
        Returns a scalar. For an exit for each element, use `elementwise`, `blockwise` or `vmap`.
    body
        Returns a state with the same tree and shapes. It may write to the one that it is given.
    init
        A number, an array or a tree of them. Its dtypes widen to hold what `body` returns.
    max_steps, gradient, checkpoints
        The options of those names, for this loop alone.

    Examples
    --------
    >>> import loopwise as lw
    >>> steps, x = lw.while_loop(lambda s: s[1] < 100, lambda s: (s[0] + 1, s[1] ** 2), (0, 2.0))
    >>> int(steps), float(x)
    (3, 256.0)
    """
    _require_functions("while_loop", {"cond": cond, "body": body})
    if (here := _implementation()) is None:
        return _WHILE_LOOP(
            cond, body, init, max_steps=max_steps, gradient=gradient, checkpoints=checkpoints
        )
    return here.while_loop(cond, body, init, _options(gradient, checkpoints, max_steps))


def fori_loop(
    lower: Any,
    upper: Any,
    body: Callable[[Any, Any], Any],
    init: Any,
    *,
    gradient: str | None = None,
    checkpoints: Checkpoints = None,
) -> Any:
    """Replace the state with `body(i, state)` for each `i` in `range(lower, upper)`, and return it.

    The bounds may be traced. The rest is as for `while_loop`.

    Examples
    --------
    >>> import numpy as np
    >>> import loopwise as lw
    >>> lw.fori_loop(1, 4, lambda i, x: x * i, np.array([1.0, 0.5]))
    array([6., 3.])
    """
    _require_functions("fori_loop", {"body": body})
    if (here := _implementation()) is None:
        return _FORI_LOOP(lower, upper, body, init, gradient=gradient, checkpoints=checkpoints)
    return here.fori_loop(lower, upper, body, init, _options(gradient, checkpoints))


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    *,
    reverse: bool = False,
    gradient: str | None = None,
    checkpoints: Checkpoints = None,
) -> tuple[Any, Any]:
    """Run `carry, y = f(carry, x)` for each `x` in `xs`, and return `(carry, ys)`.

    Parameters
    ----------
    init
        The first carry, which is as the state of `while_loop`.
    xs
        An array, or a tree of them, to step through along the first axis. Without it, each `x`
        is `None`.
    length
        The number of steps, which is needed only without `xs`.
    reverse
        Whether to start from the end. Each `y` still goes where its `x` came from.
    gradient, checkpoints
        The options of those names, for this loop alone.

    Examples
    --------
    >>> import numpy as np
    >>> import loopwise as lw
    >>> total, before = lw.scan(lambda s, x: (s + x, s), 0, np.array([1.0, 2.0, 3.0]))
    >>> float(total), before
    (6.0, array([0., 1., 3.]))
    """
    _require_functions("scan", {"f": f})
    carry, ys, _ = _scan(
        None,
        f,
        init,
        xs,
        length=length,
        reverse=reverse,
        gradient=gradient,
        checkpoints=checkpoints,
    )
    return carry, ys


def scan_until(
    done: Callable[[Any], Any],
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    *,
    gradient: str | None = None,
    checkpoints: Checkpoints = None,
) -> tuple[Any, Any, Any]:
    """As `scan`, but stop after the first step whose carry makes `done(carry)` true.

    Return `(carry, ys, steps)`. Beyond the `steps` that were taken, `ys` is zero.

    Examples
    --------
    >>> import loopwise as lw
    >>> _, ys, steps = lw.scan_until(lambda x: x > 5, lambda x, _: (2 * x, x), 1, length=5)
    >>> ys, int(steps)
    (array([1, 2, 4, 0, 0]), 3)
    """
    _require_functions("scan_until", {"done": done, "f": f})
    carry, ys, steps = _scan(
        done, f, init, xs, length=length, reverse=False, gradient=gradient, checkpoints=checkpoints
    )
    return carry, ys, steps


def _scan(
    done: Any,
    f: Any,
    init: Any,
    xs: Any,
    *,
    length: Any,
    reverse: Any,
    gradient: Any,
    checkpoints: Any,
) -> Any:
    here, name = _implementation(), "scan" if done is None else "scan_until"
    xs = (here or plain).with_arrays(xs)
    count = forms.scan_length(name, xs, length)
    static = {
        "length": length,
        "reverse": reverse,
        "gradient": gradient,
        "checkpoints": checkpoints,
    }
    if here is None:
        return _SCAN(done, f, init, xs, **static)
    if here is plain and not count:  # only a trace can tell the form of `ys`
        with python.suspended():
            return _SCAN.with_options(backend="numpy")(done, f, init, xs, **static)
    options = _options(gradient, checkpoints)
    carry, ys, steps = here.scan(name, done, f, init, xs, count, bool(reverse), options)
    return carry, ys, None if done is None else steps


def cond(
    pred: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], *operands: Any
) -> Any:
    """Return `if_true(*operands)` if the scalar `pred` is true, and else `if_false(*operands)`.

    Only the chosen function runs. Both must return the same tree, with the same shapes.

    Examples
    --------
    >>> import numpy as np
    >>> import loopwise as lw
    >>> x = np.array([3.0, 4.0])
    >>> lw.cond(x.sum() > 1, lambda x: x / 10, lambda x: x, x)
    array([0.3, 0.4])
    """
    _require_functions("cond", {"if_true": if_true, "if_false": if_false})
    if (here := _implementation()) is None:
        return _COND(pred, if_true, if_false, *operands)
    return here.cond(pred, if_true, if_false, operands)


def switch(index: Any, branches: Sequence[Callable[..., Any]], *operands: Any) -> Any:
    """Return `branches[index](*operands)`, with the integer `index` clamped into range.

    Only the chosen function runs. All must return the same tree, with the same shapes.

    Examples
    --------
    >>> import loopwise as lw
    >>> float(lw.switch(7, [lambda x: x + 1, lambda x: x * 10], 2.0))
    20.0
    """
    if not isinstance(branches, Sequence):
        raise TypeError(f"switch needs a sequence of functions as branches; got {branches!r}")
    if not branches:
        raise ValueError("switch needs at least one branch")
    _require_functions("switch", {f"branches[{n}]": each for n, each in enumerate(branches)})
    if (here := _implementation()) is None:
        return _SWITCH(index, tuple(branches), *operands)
    return here.switch(index, branches, operands)


def _compiled(function: Callable[..., Any], *static: str) -> Function:
    """One for all its callers, so that a fresh lambda does not recompile."""
    return Function(function, static=static, _cores=Whole(pins_integers=True, lists_are_trees=True))


_WHILE_LOOP = _compiled(while_loop, "max_steps", "gradient", "checkpoints")
_FORI_LOOP = _compiled(fori_loop, "gradient", "checkpoints")
_SCAN = _compiled(_scan, "length", "reverse", "gradient", "checkpoints")
_SCAN.__name__ = "scan"
_COND = _compiled(cond)
_SWITCH = _compiled(switch)
