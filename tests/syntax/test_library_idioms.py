"""What libraries do around their arithmetic: generators, wrappers, warnings and NumPy's flags."""

import functools
import warnings

import numpy as np
import pytest

import loopwise as lw
from support import assert_matches_numpy, assert_matches_python, assert_refused, line_of

TABLE = np.arange(3.0)


def powers(x, count):
    for k in range(count):
        if k == 3:
            return
        yield k, x**k


def both_ways(x):
    yield from powers(x, 2)
    yield from powers(-x, 9)


def test_generator_functions(backend):
    def f(x):
        pairs = both_ways(x)
        next(pairs)
        return sum(k + term for k, term in pairs if term < 5)

    assert_matches_python(f, [0.5, 3.0, -2.0], backend=backend)


def items_of(items):
    yield from items


def same_list():
    yield [0]


def then_fails():
    yield 1
    raise KeyError


def with_result():
    yield 1
    return 2


def while_large(x):
    if x > 1:
        yield x


@pytest.mark.parametrize(
    ("function", "at", "saying"),
    [
        (lambda x: sum(items_of([x])), "items_of", "shares variables, lists or arrays"),
        (lambda x: next(same_list())[0], "yield [0]", "yields lists"),
        (lambda x: next(then_fails()), "KeyError", "raises KeyError"),
        (lambda x: next(with_result()), "with_result", "returns a value"),
        (lambda x: sum(while_large(x)), "yield x", "traced control flow"),
    ],
)
def test_a_generator_is_refused_where_running_ahead_would_show(function, at, saying):
    assert_refused(function, at=at, saying=saying)


def test_wraps_leaves_a_local_wrapper_its_own_body(backend):
    def f(x):
        inner = lambda v: v + 1

        @functools.wraps(inner)
        def doubled(v):
            return 2 * inner(v)

        doubled.__doc__ = "Twice that."
        return doubled(x) + len(doubled.__doc__)

    assert_matches_python(f, [1.0, 2.0], backend=backend)


def test_traced_code_can_be_tried_for_errors_of_type(backend):
    def f(x):
        try:
            y = np.asarray([x, 2 * x])[1] if x > 1 else x
        except (TypeError, AttributeError):
            y = 0.0
        return y

    assert_matches_python(f, [0.5, 2.0], backend=backend)


def raises_on_a_path(x):
    try:
        if x > 1:
            raise TypeError
    except TypeError:
        return 0.0
    return x


def mistaken_on_a_path(x):
    try:
        return len(1) if x > 1 else x
    except TypeError:
        return 0.0


@pytest.mark.parametrize("function", [raises_on_a_path, mistaken_on_a_path])
def test_but_not_where_some_elements_would_raise_one(function):
    assert_refused(function, at="try:", saying="`try` surrounds")


def deprecated(x):
    warnings.warn("use another", DeprecationWarning, stacklevel=2)
    return x + 1


def test_a_warning_for_every_element_is_given_while_compiling():
    def f(x):
        return deprecated(x)

    with pytest.warns(DeprecationWarning, match="use another") as given:
        assert lw.elementwise(f)(1.0) == 2
    assert (given[0].filename, given[0].lineno) == (__file__, line_of(f, "deprecated"))
    assert_refused(lambda x: deprecated(x) if x > 1 else x, at="warn(", saying="warnings.warn")


def test_flags_tell_what_can_be_written_to():
    f = lambda x: [a.flags.writeable for a in (x, x[1:], np.broadcast_to(x, (2, 3)), TABLE)]
    assert lw.jit(f)(np.ones(3)) == [True, True, False, False]
    with pytest.raises(lw.TraceError, match=r"no \.flags\.owndata"):
        lw.jit(lambda x: getattr(x.flags, "owndata", False))(np.ones(3))


def test_options_that_ask_for_nothing(backend):
    def f(x):
        same = np.asanyarray(x, order=None, dtype=None)
        copied = np.array(x, copy=np._CopyMode.ALWAYS, subok=True)
        np.array(x, copy=np._CopyMode.IF_NEEDED)[0] = 7
        return same, copied, x.astype(dtype=np.float32, copy=False), np.iterable(x[0])

    assert_matches_numpy(f, np.ones(3), backend=backend)


def test_a_function_that_does_not_dispatch_is_named():
    assert_refused(lambda x: np.i0([x, 1.0])[0], at="i0", saying="numpy.i0(.|\n)*register")


def test_a_singular_constant_gives_what_a_traced_one_does():
    assert not np.isfinite(lw.jit(lambda x: x * np.linalg.inv(np.zeros((2, 2))))(1.0)).any()
