import enum
import functools
import math
import operator
from dataclasses import InitVar, dataclass, field
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

import loopwise as lw
from support import assert_matches_python, logged

XS = [-3.0, -0.5, 0.0, 0.25, 1.0, 2.5, 7.0]


def halve_below(x, limit=1.0, *extra, factor=0.5, **more):
    while abs(x) > limit:
        x *= factor
    return x + sum(extra) + more.get("shift", 0)


class Pair(NamedTuple):
    low: float
    high: float = 9.0

    def width(self):
        return self.high - self.low if self.high > self.low else 0.0


@dataclass(frozen=True, slots=True)
class Vector:
    x: float
    y: float

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __rmul__(self, scale):
        return Vector(scale * self.x, scale * self.y)

    def __abs__(self):
        return abs(self.x) if abs(self.x) > abs(self.y) else abs(self.y)

    def __lt__(self, other):
        return abs(self) < abs(other)

    @property
    def total(self):
        return self.x + self.y if self.x > 0 else self.y


@dataclass
class Clamped:
    value: float
    ceiling: InitVar[float] = 2.0
    history: list = field(default_factory=lambda: [0.0])

    def __post_init__(self, ceiling):
        if self.value > ceiling:
            self.value = ceiling


class Counter:
    step = 2

    def __init__(self):
        self.__count = 0

    def bump(self):
        self.__count += self.step
        return self.__count

    @staticmethod
    def double(x):
        return 2 * x if x > 0 else x

    @classmethod
    def make(cls):
        return cls()


class LoudCounter(Counter):
    def bump(self):
        return 10 * super().bump()


class Mode(enum.Enum):
    FAST = 1
    SLOW = 2


@functools.cache
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def logged_call(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs) + 1

    return wrapper


def helpers(x):
    options = {"shift": x, "factor": 0.25}
    return halve_below(x), halve_below(x, 0.1, 1, 2, **options), logged_call(halve_below)(x)


def closures(x):
    count = 0

    def visit(value, weight=2):
        nonlocal count
        if value > 0:
            count += weight

    for k in range(4):
        visit(x - k)
    late = lambda: x
    x += 1
    return count, late()


def closure_sees_writes_before_a_return(x):
    def make():
        y = 0.0
        read = lambda: y
        if x > 0:
            y = 1.0
            return read
        y = 2.0
        return read

    return make()()


def named_tuples(x):
    pair = Pair(x)
    while pair.width() > 1:
        pair = Pair(pair.low + 1, pair.high - 0.5)
    return pair.low, pair._replace(high=0.0).high


def operator_overloads(x):
    v = Vector(x, 1.0)
    while v < Vector(20.0, 0.0):
        v = v + 0.5 * v
    return v.total


def records(x):
    clamped = Clamped(x)
    if x < 0:
        clamped.history[0] = x
    state = SimpleNamespace(n=0)
    while state.n < x:
        state.n += 1
    return clamped.value, clamped.history[0], Clamped(x, 0.5).value, state.n


def comparisons_and_generators(x):
    total = functools.reduce(operator.add, (x * k for k in range(3)))
    return Vector(x, 1.0) == Vector(1.0, 1.0), total, dict((k, x) for k in "ab")["b"]


def methods(x):
    counter, last = LoudCounter.make(), 0
    while last < 10 * x:
        last = counter.bump()
    return last, counter.double(x)


def through_the_standard_library(x):
    largest = functools.reduce(lambda a, b: a if a > b else b, [x, 0.5, -x])
    product = functools.reduce(operator.mul, [x, x, 2])
    return largest, product, functools.partial(halve_below, factor=0.1)(x), fibonacci(80) + 0 * x


def bounded_recursion(x, depth=4):
    if depth == 0 or x < 1:
        return x
    return bounded_recursion(x / 2, depth - 1) + 1


def recursion(x):
    return bounded_recursion(x)


def introspection(x):
    import math as maths
    from math import fabs

    kinds = isinstance(x, float), isinstance(x, int), isinstance(int(x), int), hasattr(x, "dtype")
    return *kinds, type(x)(3), x is None, maths.floor(fabs(x)), x.is_integer(), x.real + x.imag


@pytest.mark.parametrize(
    "function",
    [
        *(helpers, closures, closure_sees_writes_before_a_return, named_tuples, records, methods),
        *(operator_overloads, through_the_standard_library, recursion, introspection),
        comparisons_and_generators,
    ],
)
def test_means_what_python_means(function, backend):
    assert_matches_python(function, XS, backend=backend)
    f = lw.elementwise(function, backend=backend)
    f(XS)
    with logged("trace") as traces:
        f(XS)
    assert not traces


def test_lambdas_on_one_line_are_told_apart():
    a, b, c = (
        (lambda x: 1 if x else 2),
        (lambda x: 3 if x else 4),
        (lambda: lambda x: 5 if x else 6),
    )
    assert [lw.elementwise(f)([1, 0]).tolist() for f in (a, b, c())] == [[1, 2], [3, 4], [5, 6]]


def test_enum_arguments_choose_at_compile_time():
    f = lw.elementwise(lambda x, mode: x if mode is Mode.FAST else x * mode.value)
    assert (f(3.0, Mode.FAST), f(3.0, Mode.SLOW)) == (3, 6)


def test_any_callable_can_be_decorated():
    class Scaler:
        def __call__(self, x):
            return 2 * x if x > 0 else 0.0

    assert lw.elementwise(Scaler())([-1.0, 2.0]).tolist() == [0, 4]
    assert lw.elementwise(math.hypot)([3.0], 4.0).tolist() == [5]
    assert lw.elementwise(functools.partial(halve_below, factor=0.25))([8.0]).tolist() == [0.5]


def test_function_without_source_is_traced_as_it_stands():
    namespace = {"math": math, "K": 2.0, "TABLE": np.arange(4.0), "halve_below": halve_below}
    exec("def f(x): return math.sqrt(x) * K + TABLE[math.floor(x)] + halve_below(x)", namespace)
    f = lw.elementwise(namespace["f"])
    assert f([1.0, 2.25]).tolist() == [2 + 1 + 1, 3 + 2 + 0.5625]
    namespace["K"] = 4.0
    assert f([1.0]).tolist() == [4 + 1 + 1]


def test_function_without_source_cannot_branch():
    namespace = {}
    exec("def f(x):\n    y = x + 1\n    return y if y > 0 else 0.0", namespace)
    with pytest.raises(lw.TraceError, match=r"(?s)<string>:3.*f has no source text.*xp.where"):
        lw.elementwise(namespace["f"])([1.0])


def test_function_without_source_cannot_have_effects():
    namespace = {"LOG": []}
    exec(
        "def f(x):\n    LOG.append(1)\n    return x\ndef g(x):\n    global y\n    y = x", namespace
    )
    for name in "fg":
        with pytest.raises(lw.TraceError, match="once, while compiling"):
            lw.elementwise(namespace[name])([1.0])
    assert namespace["LOG"] == [] and "y" not in namespace


def test_edited_file_is_not_mistaken_for_the_running_code(tmp_path):
    path = tmp_path / "edited.py"
    path.write_text("def f(x):\n    return x + 1\ndef g(x):\n    return 1 if x else 2\n")
    namespace = {}
    exec(compile(path.read_text(), str(path), "exec"), namespace)
    path.write_text("def f(x):\n    return x - 1\ndef g(x):\n    return 3 if x else 4\n")
    assert lw.elementwise(namespace["f"])(1.0) == 2
    with pytest.raises(lw.TraceError, match="edited since it was imported"):
        lw.elementwise(namespace["g"])(1.0)


def test_a_partial_keeps_the_very_functions_that_it_is_given(backend):
    def apply(op, x):
        return {operator.mul: 1, math.hypot: 2}[op] * op(x, 3.0) + (op is math.hypot)

    def f(x):
        bound = [functools.partial(apply, op) for op in (operator.mul, math.hypot)]
        return bound[0](x) + bound[1](0 * x) + functools.reduce(functools.partial(max), [x, 1.0])

    assert_matches_python(f, XS, backend=backend)
