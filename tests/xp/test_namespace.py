"""`xp` as a namespace, and traced values as its arrays, against array-api-strict."""

import functools
import inspect
import itertools
import operator

import array_api_strict as strict
import numpy as np
import pytest

import loopwise as lw
from loopwise import xp
from support import assert_same_arrays
from xp_cases import ANY, FLOATS, INTEGERS, ROWS, function_in

NOT_IN_THE_STANDARD = {
    *("ArrayAPIStrictFlags", "Device", "__version__", "get_array_api_strict_flags"),
    *("reset_array_api_strict_flags", "set_array_api_strict_flags"),
    *("broadcast_shapes", "isin", "linalg.eig", "linalg.eigvals"),  # since 2025.12
}
NAMES = sorted(
    {*strict.__all__, *(f"linalg.{name}" for name in strict.linalg.__all__)}
    - {*NOT_IN_THE_STANDARD, "complex64", "complex128", "fft"}
)
FUNCTIONS = [name for name in NAMES if inspect.isfunction(function_in(strict, name))]
KINDS = ["bool", "signed integer", "unsigned integer", "integral", "real floating", "numeric"]


@pytest.fixture(autouse=True)
def _of_2024():
    with strict.ArrayAPIStrictFlags(api_version="2024.12"):
        yield


def theirs(dtype):
    return getattr(strict, np.dtype(dtype).name)


def test_every_name_is_there():
    assert [name for name in NAMES if not hasattr(*_holder(name))] == []
    assert xp.__array_api_version__ == "2024.12"
    assert (xp.e, xp.pi, xp.inf, xp.newaxis) == (strict.e, strict.pi, strict.inf, None)


def _holder(name):
    module, _, last = name.rpartition(".")
    return xp.linalg if module else xp, last


def parameters(function):
    listed = inspect.signature(function).parameters.values()
    # array-api-strict has a marker of its own for some defaults of `None`.
    return [(x.name, x.kind, None if "Undef" in repr(x.default) else x.default) for x in listed]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_signature(name):
    expected = parameters(function_in(strict, name))
    if name == "expand_dims":  # which lost its default in 2025.12
        expected[1] = (*expected[1][:2], 0)
    assert parameters(function_in(xp, name)) == expected


def test_every_function_says_what_it_does():
    assert all(inspect.getdoc(function_in(xp, name)) for name in {*FUNCTIONS, *ROWS})


def test_functions_take_more_than_their_signatures_show():
    x = np.arange(6.0).reshape(2, 3)
    assert_same_arrays(lw.jit(lambda x: (xp.sum(x, 0), xp.squeeze(x[:1])))(x), (x.sum(0), x[0]))
    assert_same_arrays(lw.jit(xp.squeeze)(x[:1]), x[0])
    assert_same_arrays(lw.jit(functools.partial(xp.sum, axis=0))(x), x.sum(0))
    assert_same_arrays(lw.vmap(functools.partial(xp.sum, axis=0))(x), x.sum(1))
    assert_same_arrays(lw.grad(lw.jit(xp.var))(x), (x - x.mean()) / 3)
    wrapper = functools.wraps(xp.sum)(lambda x, scale=2: xp.sum(x) * scale)
    assert lw.jit(wrapper)(x, scale=3) == 45


def test_inspection():
    info, reference = xp.__array_namespace_info__(), strict.__array_namespace_info__()
    assert info.capabilities().keys() == reference.capabilities().keys()
    assert info.devices() == [info.default_device()]
    defaults = info.default_dtypes(device=info.default_device())
    assert {kind: theirs(x) for kind, x in defaults.items()} == reference.default_dtypes()
    for kind in (None, *KINDS, "complex floating", ("bool", "real floating")):
        real = {k: x for k, x in reference.dtypes(kind=kind).items() if "complex" not in k}
        assert {name: theirs(x) for name, x in info.dtypes(kind=kind).items()} == real
    with pytest.raises(ValueError, match="only device"):
        info.dtypes(device="moon")


@pytest.mark.parametrize("shape", [(), (2, 3)])
def test_traced_values_know_their_namespace_and_device(shape):
    def f(x, version):
        on = x.__array_namespace__(api_version=version)
        device = on.__array_namespace_info__().default_device()
        made = on.zeros(x.shape, device=x.device) + on.ones_like(x, device=device)
        return on is xp, x.device == device, made + x.to_device(device), x.ndim, x.size

    compiled, x = lw.jit(f), np.ones(shape)
    for version in (None, "2022.12", "2024.12"):
        assert_same_arrays(compiled(x, version), (True, True, x + 1, x.ndim, x.size))
    with pytest.raises(ValueError, match="version '1999"):
        compiled(x, "1999.12")


def test_traced_arrays_have_every_attribute():
    names = {name for name in vars(type(strict.ones(1))) if name[0] != "_" or name[1] == "_"}
    names -= {"__annotations__", "__buffer__", "__dict__", "__weakref__", "__array__"}

    def count_missing(x):
        return [name for name in sorted(names) if getattr(x, name, names) is names]

    assert lw.jit(count_missing)(np.ones((2, 2))) == []
    assert lw.jit(lambda x: x.__dlpack_device__())(np.ones(2)) == (1, 0)
    with pytest.raises(lw.TraceError, match="exported"):
        lw.jit(lambda x: x.__dlpack__())(np.ones(2))


def standard_pairs():
    for a, b in itertools.product(ANY, repeat=2):
        try:
            yield a, b, strict.result_type(theirs(a), theirs(b))
        except TypeError:
            continue


def test_promotion():
    pairs = list(standard_pairs())

    def promoted(x, y):
        is_bool = x.dtype == xp.bool
        return [
            *(xp.where(x == y, x, y), xp.concat([x, y]), xp.stack([x, y]), xp.where(True, x[0], y)),
            *((x & y, x[0] | y) if is_bool else (x + y, x[0] * y, x @ y, xp.maximum(x, y))),
            xp.zeros(1, dtype=xp.result_type(x, y.dtype)),
        ]

    each = lw.jit(lambda given: [promoted(x, y) for x, y in given], backend="numpy")
    results = each(tuple((np.ones(2, a), np.ones(2, b)) for a, b, _ in pairs))
    for (a, b, expected), arrays in zip(pairs, results, strict=True):
        assert {theirs(x.dtype) for x in arrays} == {expected}, (a, b)
        assert theirs(xp.result_type(a, b)) == expected
        assert xp.can_cast(a, b) == strict.can_cast(theirs(a), theirs(b))


@pytest.mark.parametrize("dtype", ANY)
def test_questions_about_dtypes(dtype):
    def answers(on, x):
        info = on.finfo if dtype in FLOATS else on.iinfo
        fields = ("bits", "max", "min", *("eps", "smallest_normal") * (dtype in FLOATS))
        limits = [] if dtype is np.bool else [info(x), info(x.dtype)]
        return [
            *[on.isdtype(x.dtype, kind) for kind in (*KINDS, on.int8, (on.uint8, "bool"))],
            *[float(getattr(each, name)) for each in limits for name in fields],
            *[each.dtype == x.dtype for each in limits],
            on.result_type(x, dtype(1).item()) == x.dtype,
            on.can_cast(x, x.dtype),
            on.isdtype(x.dtype, x.dtype),
        ]

    x = np.ones(2, dtype)
    expected = answers(strict, strict.asarray(x))
    assert answers(xp, x) == lw.jit(lambda x: answers(xp, x), backend="numpy")(x) == expected


@pytest.mark.parametrize("name", ["torch", "jax.numpy", "array_api_strict"])
def test_questions_about_other_libraries_dtypes(name):
    library = pytest.importorskip(name)
    x = library.ones(2, dtype=library.int16)
    assert xp.isdtype(x.dtype, "integral") and not xp.isdtype(x.dtype, library.int8)
    assert xp.can_cast(x, library.int32) and not xp.can_cast(x.dtype, library.int8)
    assert xp.iinfo(x).max == 2**15 - 1 and xp.result_type(x, library.uint8) == xp.int16


ARITHMETIC = "add sub mul floordiv mod pow"
OPERATORS = {
    **dict.fromkeys(FLOATS, f"{ARITHMETIC} truediv"),
    **dict.fromkeys(INTEGERS, f"{ARITHMETIC} and or xor lshift rshift"),
    np.bool: "and or xor",
}


@pytest.mark.parametrize("dtype", ANY)
def test_operators(dtype, backend):
    is_bool, number = dtype is np.bool, dtype(2).item()
    names = OPERATORS[dtype].split()
    comparisons = ["eq", "ne", *("lt", "le", "gt", "ge") * (not is_bool)]
    binary = [getattr(operator, f"__{name}__") for name in names + comparisons]
    in_place = [getattr(operator, f"__i{name}__") for name in names]
    unary = [operator.neg, operator.pos, abs] * (not is_bool)
    unary += [operator.invert] * (dtype not in FLOATS)

    def f(x, y):
        on = x.__array_namespace__()
        pairs = (x, y), (x, number), (number, y), (x[0, 1], y), (x[1, 0], y[1])
        return [
            *[op(a, b) for op in binary for a, b in pairs],
            *[op(on.asarray(x, copy=True), y) for op in in_place],
            *[op(each) for op in unary for each in (x, y[0])],
            *(x.T, x.mT, x[::-1, None, ...], x[on.asarray([1, 0]), on.asarray([0, 0])]),
        ]

    x, y = np.array([[0, 5], [-7, 100]]).astype(dtype), np.array([3, 1], dtype)
    expected = [np.from_dlpack(each) for each in f(strict.asarray(x), strict.asarray(y))]
    assert_same_arrays(lw.jit(f, backend=backend)(x, y), expected)


def test_conversions_to_python_numbers():
    f = lw.jit(lambda x, n: (bool(x), int(x), float(n), operator.index(n), [5, 6][n]))
    assert f(np.array(-2.5), np.array(1, np.int8)) == (True, -2, 1.0, 1, 6)


def test_a_tolerance_can_be_a_traced_number():
    f = lw.jit(lambda x, rtol: xp.linalg.pinv(x, rtol=rtol), backend="numpy")
    assert_same_arrays(f(np.diag([2, 1e-4]), 1e-3), np.diag([0.5, 0]))
