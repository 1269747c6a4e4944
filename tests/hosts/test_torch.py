"""Tensors as arguments: layouts, dtypes, devices, failures, and torch's functions in kernels."""

import math
import operator

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import loopwise as lw
from derivative_cases import kepler
from loopwise._backends.kernel import Kernel
from support import line_of, logged


def points(*shape):
    return torch.linspace(0.2, 2.8, math.prod(shape), dtype=torch.float64).reshape(shape)


def assert_equal(actual, expected):
    assert_close(actual, torch.as_tensor(expected), rtol=0, atol=0, equal_nan=True)


@pytest.fixture(params=["native", "torch"])
def backend(request):
    return request.param


@pytest.fixture
def addresses(monkeypatch):
    """Where each run's first input and first output lie."""
    seen, original = [], Kernel.run

    def spy(kernel, arrays):
        outputs = original(kernel, arrays)
        seen.append((arrays[0].ctypes.data, outputs[0].ctypes.data))
        return outputs

    monkeypatch.setattr(Kernel, "run", spy)
    return seen


@lw.elementwise
def root(x):
    if x < 0:
        raise ValueError(f"no root of {x}")
    return math.sqrt(x)


LAYOUTS = {
    "contiguous": lambda: points(70, 90),
    "transposed": lambda: points(70, 90).T,
    "steps and an offset": lambda: points(70, 90)[3::2, 5::7],
    "expanded": lambda: points(70, 1).expand(3, 70, 9),
    "overlapping": lambda: points(70).unfold(0, 5, 2),
    "channels last": lambda: points(2, 3, 4, 5).contiguous(memory_format=torch.channels_last),
    "real part": lambda: torch.complex(points(70), points(70)).real,
    "no dimensions": lambda: points(3)[1],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("requires_grad", [False, True])
def test_any_layout_runs_without_a_copy(layout, requires_grad, addresses):
    x = LAYOUTS[layout]().requires_grad_(requires_grad)
    result = kepler(x, 0.3)
    assert addresses == [(x.data_ptr(), result.data_ptr())]
    assert result.is_contiguous() and result.requires_grad == requires_grad
    assert_equal(result, kepler(np.array(x.detach().numpy(), order="C"), 0.3))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_on_the_torch_backend(layout):
    x = LAYOUTS[layout]()
    assert_close(kepler.with_options(backend="torch")(x, 0.3), kepler(x, 0.3))


def test_the_negative_bit_is_honoured(backend):
    f = lw.elementwise(lambda x, *, table: x * x * x + table[1], backend=backend)
    z = torch.complex(points(4), points(4)).requires_grad_()
    x = z.conj().imag
    assert x.is_neg()
    ours, expected = f(x, table=x), x * x * x + x[1]
    assert_equal(ours, expected)
    assert_equal(f(x.detach(), table=x.detach()), expected)
    gradients = (torch.autograd.grad(y, z, x, retain_graph=True) for y in (ours, expected))
    assert_close(*gradients)


def test_an_empty_batch(backend):
    M, e = points(0, 3).requires_grad_(), points(3).requires_grad_()
    result = kepler.with_options(backend=backend)(M, e)
    result.sum().backward()
    assert result.shape == M.grad.shape == (0, 3)
    assert e.grad.tolist() == [0, 0, 0]


def test_a_result_never_aliases_an_argument(backend):
    x = points(3)
    first, second = lw.elementwise(lambda x: (x, x), backend=backend)(x)
    first.zero_()
    assert_equal(x, points(3))
    assert_equal(second, points(3))


@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "int8", "int16", "uint32", "int64", "uint64", "float32"]
)
def test_dtypes_follow_numpy(dtype, backend):
    f = lw.elementwise(lambda x: (x, x > 0, x / 2), backend=backend)
    x = np.array([0, 1, 100]).astype(dtype)
    for result, expected in zip(f(torch.from_numpy(x)), f(x), strict=True):
        assert_equal(result, expected)


def test_numpy_s_arrays_lists_and_numbers_mix_in(backend):
    f, x = kepler.with_options(backend=backend), points(2).requires_grad_()
    read_only = np.broadcast_to(np.array([0.2, 0.1], ">f8")[::-1], (2,))
    for e in (read_only, [0.1, 0.2]):
        assert_close(f(x, e), f(x, torch.tensor([0.1, 0.2], dtype=torch.float64)))
    assert f(x.float(), 0.3).dtype == torch.float32


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_goes_in_and_comes_back(dtype):
    x = points(5).to(dtype).requires_grad_()
    result, wide = kepler(x, 0.3), kepler(x.float(), 0.3)
    assert_equal(result, wide.to(dtype))
    assert_equal(kepler(x.detach(), 0.3), wide.to(dtype))
    assert kepler(x, torch.full((5,), 0.3)).dtype == torch.float32
    slope = (1 / (1 - 0.3 * wide.cos())).to(dtype)
    assert_close(torch.autograd.grad(result.sum(), x)[0], slope)
    assert_close(lw.grad(kepler)(x, 0.3), slope)
    assert_close(lw.vjp(kepler, x, 0.3)[1](torch.ones_like(x))[0], slope)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_tables(dtype, backend):
    look_up = lw.elementwise(lambda i, *, table: table[i] ** 2, backend=backend)
    table = torch.tensor([1, 2, 3], dtype=dtype, requires_grad=True)
    result = look_up(torch.tensor([1, 1, 0]), table=table)
    result.sum().backward()
    assert_equal(result, torch.tensor([4, 4, 1], dtype=dtype))
    assert_equal(table.grad, torch.tensor([2, 8, 0], dtype=dtype))


def test_inference_mode(backend):
    f, e = kepler.with_options(backend=backend), torch.nn.Parameter(points(5) / 4)
    with torch.inference_mode():
        x = points(5)
        result = f(x, e)
    assert result.is_inference() and not result.requires_grad
    assert_equal(result, f(points(5), e))
    assert_equal(f(x, e.detach()), result)
    with torch.no_grad():
        assert not f(x, e).requires_grad


def test_meta_tensors_get_shapes_and_dtypes_and_compile_nothing():
    f = lw.elementwise(lambda x, y, *, table: (x * y * table[int(x)], int(x)))
    x, y, table = (torch.empty(s, device="meta", requires_grad=True) for s in [(4, 1), (3,), (7,)])
    with logged("compile") as messages:
        value, index = f(x, y, table=table)
        gradients = torch.autograd.grad(value.sum(), (x, y, table))
    assert messages == []
    assert all(each.is_meta for each in (value, index, *gradients))
    assert (value.shape, value.dtype, index.dtype) == ((4, 3), torch.float32, torch.int64)
    assert [each.shape for each in gradients] == [(4, 1), (3,), (7,)]


def test_the_default_device_does_not_move_results(backend):
    f, x = kepler.with_options(backend=backend), points(3).requires_grad_()
    with torch.device("meta"):
        result = f(x, 0.3)
    assert_equal(result, f(x, 0.3))


def test_explain_names_what_runs():
    assert "backend: native" in str(kepler.explain(points(3), 0.3))
    explanation = kepler.explain(points(3).to("meta"), 0.3)
    assert "backend: torch" in str(explanation) and "on meta" in str(explanation)
    assert "loop(" in explanation.graph and explanation.llvm == ""


def test_a_captured_tensor_decides_the_library_and_is_never_stale():
    table = points(3)
    look_up = lw.elementwise(lambda n: table[n])
    assert_equal(look_up([2, 0]), table[[2, 0]])
    with logged(("trace", "compile")) as messages:
        table.mul_(2)
        assert_equal(look_up([2, 0]), points(3)[[2, 0]] * 2)
        table = -points(3)
        assert_equal(look_up([2, 0]), -points(3)[[2, 0]])
    assert messages == []


def test_the_python_backend_takes_tensors_that_need_no_gradient():
    f = kepler.with_options(backend="python")
    assert_close(f(points(3), 0.3), kepler(points(3), 0.3))
    with pytest.raises(lw.TraceError, match="has no derivatives"):
        f(points(3).requires_grad_(), 0.3)


UNARY = """abs acos arcsin asinh atan atanh ceil cos cosh deg2rad erf erfc exp exp2 expm1 floor frac
    isfinite isnan lgamma log log10 log1p log2 neg reciprocal relu round rsqrt sigmoid sign signbit
    sin sinh sqrt square tan tanh trunc special.ndtr special.expit ones_like zeros_like""".split()
BINARY = """add atan2 clamp_max clamp_min copysign div eq floor_divide fmax fmod ge hypot logaddexp
    logical_and lt max minimum mul ne nextafter pow remainder sub xlogy""".split()
SAMPLES = [-math.inf, -800, -2.5, -0.75, 0, 0.5, 1, 3.25, 800, math.nan]


@pytest.mark.parametrize(("names", "arity"), [(UNARY, 1), (BINARY, 2)], ids=["unary", "binary"])
def test_torch_s_functions_work_on_traced_values(names, arity):
    functions = {name: operator.attrgetter(name)(torch) for name in names}
    f = lw.elementwise(
        lambda *xs: {name: function(*xs) for name, function in functions.items()}, backend="numpy"
    )
    x = torch.tensor(SAMPLES, dtype=torch.float64)
    args = [x, x[:, None]][:arity]
    expected = {name: function(*args) for name, function in functions.items()}
    assert_close(f(*args), expected, rtol=1e-13, atol=1e-300, equal_nan=True)


def test_a_kernel_written_with_torch_s_functions():
    @lw.elementwise
    def solve(M, e):
        E = torch.where(e > 0.8, torch.full_like(M, math.pi), M)
        while True:
            step = (E - e * torch.sin(E) - M) / (1 - e * torch.cos(E))
            E = E - torch.clamp(step, min=-1, max=1)
            if torch.abs(step) < torch.sqrt(torch.finfo(E.dtype).eps):
                return E

    M, e = points(5).requires_grad_(), torch.tensor([[0.1], [0.9]], dtype=torch.float64)
    ours, expected = solve(M, e), kepler(M, e)
    assert_close(ours, expected)
    assert_close(*(torch.autograd.grad(each.sum(), M) for each in (ours, expected)))
    assert type(solve(np.ones(2), 0.3)) is np.ndarray


def test_a_function_of_torch_s_that_is_not_known_is_refused():
    f = lw.elementwise(lambda x: torch.complex(x, x))
    with pytest.raises(lw.TraceError, match="complex"):
        f(points(3))


@pytest.mark.parametrize("requires_grad", [False, True])
def test_errors_keep_their_type_and_index(requires_grad, backend):
    x = torch.tensor([[1.0, 4], [-2, -3]], requires_grad=requires_grad)
    with pytest.raises(ValueError, match=r"no root of -2\.0") as caught:
        root.with_options(backend=backend)(x)
    assert caught.value.index == (1, 0)
    assert f":{line_of(root.py_func, 'raise')}" in str(caught.value)


def test_attempt(backend):
    x = torch.tensor([4.0, -1], requires_grad=True)
    result, ok = root.with_options(backend=backend).attempt(x)
    result.sum().backward()
    assert_equal(result, [2, math.nan])
    assert_equal(x.grad, [0.25, math.nan])
    assert ok.tolist() == [True, False]


@pytest.mark.parametrize(
    ("make", "saying"),
    [
        (lambda: torch.ones(2, dtype=torch.complex64), "complex64"),
        (lambda: torch.ones(2).to(torch.float8_e5m2), "float8"),
        (lambda: torch.ones(2).to_sparse(), "sparse_coo"),
        (lambda: torch.nested.as_nested_tensor(torch.ones(2, 3), layout=torch.jagged), "nested"),
    ],
    ids=["complex", "float8", "sparse", "nested"],
)
def test_unusable_tensors_are_refused(make, saying):
    with pytest.raises(TypeError, match=f"argument 'M': .*{saying}"):
        kepler(make(), 0.3)


def test_different_devices_are_refused():
    elsewhere = torch.empty(3, device="meta")
    captures = lw.elementwise(lambda x: x * elsewhere[0])
    for call in (lambda: kepler(points(3), elsewhere), lambda: captures(points(3))):
        with pytest.raises(ValueError, match=r"different devices \(cpu, meta\)"):
            call()
    assert kepler(elsewhere, torch.tensor(0.3)).is_meta


def test_torch_and_jax_do_not_mix():
    table = pytest.importorskip("jax.numpy").ones(3)
    captures = lw.elementwise(lambda x: x * table[0])
    for call in (lambda: kepler(points(3), table), lambda: captures(points(3))):
        with pytest.raises(TypeError, match="from PyTorch and from JAX cannot be mixed"):
            call()


def test_out_is_refused():
    with pytest.raises(TypeError, match="'out' must be a NumPy array"):
        kepler(points(3), 0.3, out=points(3))
    with pytest.raises(TypeError, match="'out' needs NumPy's arrays"):
        kepler(points(3), 0.3, out=np.empty(3))


def test_a_list_of_tensors_is_refused():
    tensor = torch.tensor(0.5, requires_grad=True)
    with pytest.raises(TypeError, match=r"argument 'e' is a list .* torch\.stack"):
        kepler(1.0, [[0.1, 0.2], [0.3, tensor]])
