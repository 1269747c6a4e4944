import copy
import inspect
import pickle
import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest

import loopwise as lw
from support import logged


@lw.elementwise
def affine(x, slope=2.0, *, shift=0.0):
    """A line."""
    return slope * x + shift


def undecorated(x, n):
    return x * n


class Bounds(NamedTuple):
    low: float
    high: float


@dataclass
class Summary:
    value: float
    is_big: bool


class Spring:
    def __init__(self, k):
        self.k = k

    @lw.elementwise
    def force(self, x):
        return -self.k * x if x > 0 else 0.0

    @lw.elementwise
    def doubled(self, x):
        return 2 * self.force(x)

    @staticmethod
    @lw.elementwise
    def unit(x):
        return x + 1


def test_keeps_name_docstring_and_signature():
    assert isinstance(affine, lw.Function)
    assert (affine.__name__, affine.__doc__, affine.__module__) == ("affine", "A line.", __name__)
    assert str(inspect.signature(affine)) == "(x, slope=2.0, *, shift=0.0)"
    assert affine.py_func(1.0) == 2.0 and type(affine.py_func(1.0)) is float


def test_arguments_bind_as_in_python(any_backend):
    f = affine.with_options(backend=any_backend)
    assert f([1, 2]).tolist() == [2, 4]
    assert f(slope=[[1], [3]], x=[1, 2], shift=1).tolist() == [[2, 3], [4, 7]]
    g = lw.elementwise(lambda a, /, *rest, **named: a + sum(rest) + named["a"], backend=any_backend)
    assert g([1, 2], 10, [100, 200], a=1000).tolist() == [1111, 1212]


def test_scalars_in_give_a_numpy_scalar(any_backend):
    f = affine.with_options(backend=any_backend)
    assert type(f(1.0)) is type(f(np.array(1.0))) is np.float64
    assert type(f(np.float32(1))) is np.float32


def test_works_as_a_method(any_backend):
    with lw.Environment(backend=any_backend):
        assert Spring(2.0).force([1.0, -1.0]).tolist() == [-2, 0]
        assert Spring.force(Spring(3.0), 1.0) == -3
        assert Spring(4.0).doubled.attempt(1.0) == (-8, True)
        assert Spring(1.0).unit(1.0) == 2
    assert Spring(5.0).force.py_func(1.0) == -5
    assert str(inspect.signature(Spring(1.0).force)) == "(x)"


def test_method_called_in_a_kernel_is_traced_once():
    spring = Spring(2.0)
    spring.doubled(1.0)
    with logged("trace") as traces:
        assert spring.doubled(2.0) == -8
    assert not traces


def test_pickles():
    assert pickle.loads(pickle.dumps(affine)) is affine is copy.deepcopy(affine)
    variant = pickle.loads(pickle.dumps(affine.with_options(backend="numpy")))
    assert variant(1.0) == 2 and "numpy" in str(variant.explain(1.0))
    assert pickle.loads(pickle.dumps(lw.elementwise(undecorated, static="n")))(2.0, 3) == 6
    assert pickle.loads(pickle.dumps(Spring(2.0).force))(1.0) == -2


def test_results_may_be_trees_of_mixed_dtypes(any_backend):
    @lw.elementwise(backend=any_backend)
    def f(x):
        summary = Summary(x, x > 1) if x < 5 else Summary(0.0, False)
        return {"z": Bounds(x - 1, x + 1), "a": (int(x), summary, None, "m")}

    result = f(np.float32([1, 2]))
    assert list(result) == ["z", "a"] and type(result["z"]) is Bounds
    count, summary, nothing, unit = result["a"]
    assert (count.dtype, summary.value.dtype, nothing, unit) == (np.int64, np.float32, None, "m")
    assert summary.is_big.tolist() == [False, True]


def test_positional_trees_are_batched_leaf_by_leaf(any_backend):
    f = lw.elementwise(lambda b, d: b.high - b.low + d["x"], backend=any_backend)
    assert f(Bounds(1.0, [2.0, 3.0]), {"x": np.array([10, 20])}).tolist() == [11, 22]


def test_shared_arguments_arrive_whole(any_backend):
    @lw.elementwise(shared=("weights", "model"), backend=any_backend)
    def f(x, weights, model):
        return sum(w * x for w in weights) + model["summary"].value + model["bounds"][1]

    model = {"summary": Summary(1.0, True), "bounds": Bounds(0, 10)}
    for weights in (np.array([1.0, 2.0]), [1.0, 2.0], (1, 2)):
        assert f([1.0, 2.0, 3.0], weights, model).tolist() == [14, 17, 20]


def test_new_sizes_and_values_do_not_retrace():
    f = lw.elementwise(lambda x, n, *, tol, p, flag: x * n + tol + p["s"].value + p["t"][1] + flag)
    with logged("trace") as traces:
        for k, shape in enumerate([(3,), (), (0,), (4, 5), (10**5,)]):
            p = {"s": Summary(k / 2, True), "t": np.arange(3.0) * k}
            result = f(np.ones(shape), k, tol=k / 4, p=p, flag=k > 2)
            np.testing.assert_array_equal(result, np.full(shape, 2.75 * k + (k > 2)))
    assert len(traces) == 1


def test_static_values_each_compile_once():
    f = lw.elementwise(lambda x, n, how: x**n if how == "power" else x * n, static="n")
    with logged("trace") as traces:
        for _ in range(2):
            assert [f(3, 2, "power"), f(3, 3, "power"), f(3, 3, None), f(3, 0.5, None)] == [
                9,
                27,
                9,
                1.5,
            ]
    assert len(traces) == 4


def test_with_options_leaves_the_original_alone():
    assert "backend: numpy" in str(affine.with_options(backend="numpy").explain(1.0))
    assert "backend: native" in str(affine.explain(1.0))


def test_explain():
    @lw.elementwise(threads=3)
    def f(x):
        while x < 1:
            x *= 3
        return x

    explanation = f.explain(np.ones(4))
    lanes = int(re.search(r"lanes: (\d+)", str(explanation))[1])
    assert lanes > 1 and "masked" in str(explanation) and "up to 3" in str(explanation)
    assert "loop(" in explanation.graph and f"<{lanes} x double>" in explanation.llvm
    assert "mul" in explanation.asm
    assert f.with_options(backend="python").explain(1.0).asm == ""


def test_compute_dtype_casts_arguments_in_and_results_back(any_backend):
    def f(x, n, *, table):
        return (x + table[0] * 1e-9) - x, n + 1

    wide = lw.elementwise(f, backend=any_backend, compute_dtype="float64")
    gap, n = wide(np.float32([1]), np.int8([1]), table=np.float32([1]))
    assert (gap.dtype, n.dtype) == (np.float32, np.int8) and gap[0] == pytest.approx(1e-9)
    gap, _ = wide.with_options(compute_dtype=np.float32)(1.0, 1, table=np.ones(1))
    assert (gap.dtype, gap) == (np.float64, 0)


def test_inner_compute_dtype(any_backend):
    inner = lw.elementwise(lambda x: (x + 1e-9) - x, compute_dtype="float64")
    result = lw.elementwise(lambda x: inner(x), backend=any_backend)(np.float32(1))
    assert result.dtype == np.float32 and result == pytest.approx(1e-9)


def test_python_backend_can_print(capsys):
    def f(x):
        print(type(x).__name__, x)
        return affine(x)

    assert lw.elementwise(f, backend="python")(np.float32([1, 2])).tolist() == [2, 4]
    assert capsys.readouterr().out == "float32 1.0\nfloat32 2.0\n"


def test_fast_math_is_only_in_the_function_that_asks_for_it():
    loose = lw.elementwise(lambda a: a * a + 1, fast_math=True)
    f = lw.elementwise(lambda a, b: (loose(a), a * a - b * b))
    assert f([0.1], [0.1]) == (pytest.approx(1.01), 0)
    assert f.explain([0.1], [0.1]).graph.count("[fast_math]") == 2


class Quantity(np.ndarray):
    def __array_ufunc__(self, *args, **kwargs):
        return NotImplemented


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "saying"),
    [
        ((np.ones(3), np.ones(4)), {}, ValueError, r"'x' has shape \(3,\), 'slope' has shape \(4,"),
        ((1.0, np.array([None])), {}, TypeError, "'slope' has dtype object"),
        ((np.array(["a"]),), {}, TypeError, "'x' has dtype <U1"),
        ((["a"],), {}, TypeError, "'x' has dtype <U1"),
        ((np.ones(2, complex),), {}, TypeError, "'x' has dtype complex128"),
        ((1.0, 1j), {}, TypeError, "'slope' has dtype complex128"),
        ((1.0,), {"shift": np.ones(2, complex)}, TypeError, "'shift' has dtype complex128"),
        ((np.zeros(1, "M8[s]"),), {}, TypeError, "'x' has dtype datetime64"),
        (([[1], [2, 3]],), {}, ValueError, "'x' cannot be read as an array"),
        ((object(),), {}, TypeError, "'x' is an? object"),
        (((1.0, {1}),), {}, TypeError, r"'x\[1\]' is a set"),
        ((1.0,), {"shift": np.ma.ones(2)}, TypeError, "'shift' is a numpy MaskedArray"),
        ((np.ones(2).view(Quantity),), {}, TypeError, "'x' is a .*Quantity"),
        ((), {}, TypeError, r"affine\(\) missing 1 required positional argument: 'x'"),
        ((1, 2, 3), {}, TypeError, r"affine\(\) takes from 1 to 2 positional arguments"),
        ((1,), {"slop": 2}, TypeError, "unexpected keyword argument 'slop'"),
    ],
)
def test_bad_arguments_are_named(args, kwargs, error, saying, any_backend):
    with pytest.raises(error, match=saying):
        affine.with_options(backend=any_backend)(*args, **kwargs)


@pytest.mark.parametrize(
    ("options", "error", "saying"),
    [
        ({"max_step": 1}, TypeError, "unknown option 'max_step'; did you mean 'max_steps'"),
        ({"backend": "gpu"}, ValueError, "backend must be one of 'native'"),
        ({"threads": 0}, ValueError, "threads must be a positive integer"),
        ({"max_steps": 1.5}, TypeError, "max_steps must be a positive integer"),
        ({"compute_dtype": "int32"}, ValueError, "compute_dtype must be float32"),
        ({"compute_dtype": "nonsense"}, TypeError, "compute_dtype must be float32"),
        ({"on_error": "ignore"}, ValueError, "on_error must be one of"),
        ({"fast_math": "yes"}, ValueError, "fast_math must be one of"),
    ],
)
def test_bad_options_are_named(options, error, saying):
    for make in (lw.elementwise, affine.with_options, lw.Environment):
        with pytest.raises(error, match=saying):
            make(**options)


def test_bad_decoration():
    with pytest.raises(ValueError, match=r"static= names 'm'.*\(x, n\)"):
        lw.elementwise(undecorated, static="m")
    with pytest.raises(ValueError, match="'n' cannot be both"):
        lw.elementwise(undecorated, static="n", shared=["n"])
    with pytest.raises(TypeError, match="needs a function"):
        lw.elementwise("(n)->()")


def test_a_kernel_of_scalars_hands_on_the_tables_in_a_tree_whole(any_backend):
    table = np.array([1.0, 10.0, 100.0])

    @lw.elementwise
    def look_up(curve, i):
        scale, entries, more = curve
        return scale * entries[i] + more[1]

    outer = lw.elementwise(lambda x, i: look_up((x, table, [x, 0.5]), i), backend=any_backend)
    assert outer([2.0, 3.0], [0, 2]).tolist() == [2.5, 300.5]
