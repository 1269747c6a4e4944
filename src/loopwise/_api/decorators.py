"""The decorators that make a `Function`."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, overload

from loopwise._api.cores import SCALARS, Cores, Signature, Whole
from loopwise._api.function import Function, Names
from loopwise._options import validated


@overload
def elementwise(
    fn: Callable[..., Any], *, shared: Names = (), static: Names = (), **options: Any
) -> Function: ...


@overload
def elementwise(
    *, shared: Names = (), static: Names = (), **options: Any
) -> Callable[[Callable[..., Any]], Function]: ...


def elementwise(fn: Any = ..., *, shared: Names = (), static: Names = (), **options: Any) -> Any:
    """Compile a function of scalars into one of arrays that broadcast.

    Use it as `@elementwise`, or as `@elementwise(...)` with arguments.

    Parameters
    ----------
    fn
        The function. It may loop, branch, raise and call helpers as any Python function does.
    shared
        Parameters that reach every element whole, such as tables. Keyword-only ones always do.
    static
        Parameters that are constants when compiling; each new value compiles anew. Strings,
        `None` and callables always are.
    **options
        `backend`, `threads`, `compute_dtype`, `fast_math`, `max_steps`, `on_error`, `gradient`
        and `checkpoints`.

    Examples
    --------
    >>> import loopwise as lw
    >>> @lw.elementwise
    ... def collatz_steps(n):
    ...     steps = 0
    ...     while n != 1:
    ...         n = 3 * n + 1 if n % 2 else n // 2
    ...         steps += 1
    ...     return steps
    >>> collatz_steps([1, 6, 27])
    array([  0,   8, 111])
    """
    decorator = _decorator(SCALARS, shared, static, options)
    return decorator if fn is ... else decorator(fn)


def blockwise(
    signature: str, *, shared: Names = (), static: Names = (), **options: Any
) -> Callable[[Callable[..., Any]], Function]:
    """Compile a function of small arrays into one of stacks of them, whose batches broadcast.

    Parameters
    ----------
    signature
        As for a gufunc, such as `"(3,3),(n),()->(3,3)"`: the last dimensions of each positional
        argument, which are its *core*. The part from `->` on is optional, and checked if given.
        A tree has an entry for each of its leaves, or else every argument has just one entry,
        for all its leaves.
    shared, static, **options
        As for `elementwise`. Shared and static parameters take no place in the signature.

    Examples
    --------
    >>> import loopwise as lw
    >>> @lw.blockwise("(n),()->(n)")
    ... def halve_until_below(v, limit):
    ...     while v.max() >= limit:
    ...         v = v / 2
    ...     return v
    >>> halve_until_below([[8.0, 2.0], [1.0, 0.5]], 2.0).tolist()
    [[1.0, 0.25], [1.0, 0.5]]
    """
    return _decorator(Signature.parse(signature), shared, static, options)


@overload
def jit(fn: Callable[..., Any], *, static: Names = (), **options: Any) -> Function: ...


@overload
def jit(*, static: Names = (), **options: Any) -> Callable[[Callable[..., Any]], Function]: ...


def jit(fn: Any = ..., *, static: Names = (), **options: Any) -> Any:
    """Compile a function of whole arrays, or trees of them, with all its loops and branches.

    Use it as `@jit`, or as `@jit(...)` with arguments. It compiles once for each set of shapes
    and dtypes. A list of numbers is an array, and any other list is a tree.

    Parameters
    ----------
    fn, static, **options
        As for `elementwise`.

    Examples
    --------
    >>> import numpy as np
    >>> import loopwise as lw
    >>> @lw.jit
    ... def running_total(x):
    ...     for i in range(1, len(x)):
    ...         x[i] += x[i - 1]
    ...     return x
    >>> x = np.arange(4)
    >>> running_total(x), x
    (array([0, 1, 3, 6]), array([0, 1, 2, 3]))
    """
    decorator = _decorator(Whole(), (), static, options)
    return decorator if fn is ... else decorator(fn)


def _decorator(
    cores: Cores, shared: Names, static: Names, options: Mapping[str, Any]
) -> Callable[[Callable[..., Any]], Function]:
    settings = validated(options)
    return functools.partial(Function, shared=shared, static=static, _cores=cores, **settings)
