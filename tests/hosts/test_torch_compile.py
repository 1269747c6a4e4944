"""Calls inside torch.compile, torch.export and make_fx."""

import dataclasses
import gc
import math
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import loopwise as lw
from derivative_cases import kepler, nested
from loopwise._hosts.torch import keys

# torch causes both itself, and hides the second unless warnings are errors.
pytestmark = pytest.mark.filterwarnings(
    r"ignore:`torch\.jit\.script(_method)?` is (deprecated|not supported):DeprecationWarning",
    r"ignore:The \.grad attribute of a Tensor that is not a leaf:UserWarning",
)


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    torch.compiler.reset()


def tensor(values, requires_grad=False):
    return torch.tensor(values, dtype=torch.float64, requires_grad=requires_grad)


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, backend=backend, fullgraph=True, **options)


def assert_same_with_gradients(function, other, args, leaves):
    ours, expected = other(*args), function(*args)
    assert_close(ours, expected)
    assert_close(*(torch.autograd.grad(each.sum(), leaves) for each in (ours, expected)))


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.k = torch.nn.Parameter(tensor(0.5))
        self.table = torch.nn.Parameter(tensor([1.0, 2.0, 3.0]))
        self.power = 2

    @lw.elementwise
    def look_up(self, x):
        return self.k * self.table[int(x) % 3] * x**self.power

    def forward(self, x):
        return self.look_up(x + 1).sin()


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_forward_and_backward(backend):
    args = tensor([0.3, 0.7], True), tensor(1.1, True)
    function = lambda x, y: nested(x * 1.5, y=y).exp()
    assert_same_with_gradients(function, compiled(function, backend), args, args)


def test_a_function_can_be_compiled_itself():
    args = tensor([0.3, 0.7], True), tensor(0.1, True)
    assert_same_with_gradients(kepler, compiled(kepler), args, args)


def test_new_sizes_and_numbers_do_not_keep_recompiling():
    counter = CompileCounterWithBackend("aot_eager")
    function = lambda x, e: kepler(x, e) * 2
    fast = compiled(function, counter, dynamic=True)
    for size, e in [(3, 0.1), (5, 0.2), (8, 0.3)]:
        x = torch.linspace(0, 3, size, dtype=torch.float64, requires_grad=True)
        assert_same_with_gradients(function, fast, (x, e), [x])
    assert counter.frame_count == 1


def test_equal_numbers_are_told_apart_and_static_ones_are_guarded():
    f = lw.elementwise(lambda x, a, b, c: x * a + b * 10 + len(range(c)), static="c")
    fast, x = compiled(lambda x, a, b, c: f(x, a, c=c, b=b), dynamic=True), tensor([1.0, 2.0])
    for numbers in [(2, 2, 2), (3, 4, 2), (3, 4, 5)]:
        assert_close(fast(x, *numbers), f(x, *numbers))


def test_a_modules_parameters_are_inputs_of_the_graph():
    model, x = Model(), tensor([0.3, 1.7, 2.2], True)
    fast = compiled(model)
    for change in (
        lambda: None,
        lambda: model.k.data.mul_(3),
        lambda: setattr(model, "table", torch.nn.Parameter(tensor([4.0, 5.0, 6.0, 7.0]))),
        lambda: setattr(model, "power", 3),
    ):
        change()
        assert_same_with_gradients(model, fast, [x], [x, *model.parameters()])


def test_each_instance_has_its_own_parameters():
    first, second, x = Model(), Model(), tensor([0.3, 1.7])
    second.k.data.fill_(7)
    fast = compiled(lambda model, x: model(x))
    for model in (first, second):
        assert_close(fast(model, x), model(x))


def test_forward_can_be_the_decorated_method():
    class Direct(Model):
        @lw.elementwise
        def forward(self, x):
            return self.look_up(x) + self.k

    model, x = Direct(), tensor([0.3, 1.7])
    assert_same_with_gradients(model, compiled(model), [x], list(model.parameters()))


def test_functional_call():
    model, x = Model(), tensor([0.3, 1.7])
    k, table = tensor(2.0, True), tensor([3.0, 1.0, 2.0], True)
    function = lambda k, table: torch.func.functional_call(model, {"k": k * 2, "table": table}, x)
    assert_same_with_gradients(function, compiled(function), [k, table], [k, table])


GAIN = tensor(2.0, True)
OFFSETS = np.array([1.0, 2.0])


def test_globals_and_cells_are_followed(monkeypatch):
    scale, shift = tensor(3.0, True), 1.0
    f = lw.elementwise(lambda x: GAIN * scale * x + shift + OFFSETS[int(x)])
    fast, x = compiled(lambda x: f(x)), tensor([0.5, 1.5])
    assert_same_with_gradients(f, fast, [x], [GAIN, scale])
    scale = tensor(4.0, True)
    monkeypatch.setitem(globals(), "GAIN", tensor(5.0, True))
    assert_same_with_gradients(f, fast, [x], [GAIN, scale])
    for shift in (2.0, 3.0):
        assert_close(fast(x), f(x))


def test_another_function_in_the_same_place_is_noticed():
    inner = math.sin
    outer = lw.elementwise(lambda x: inner(x))
    fast, x = compiled(lambda f, x: f(x)), tensor([0.5, 1.5])
    for f in (lw.elementwise(lambda x: x + 1), lw.elementwise(lambda x: x + 2), outer):
        assert_close(fast(f, x), f(x))
    for inner in (math.cos, lambda x: -x, lw.elementwise(lambda x: 3 * x)):
        assert_close(fast(outer, x), outer(x))


def test_another_closure_or_method_with_the_same_code_is_noticed():
    def times(k):
        return lambda x: k * x

    class Scale:
        def __init__(self, k):
            self.k = k

        def times(self, x):
            return self.k * x

    inner = None
    outer = lw.elementwise(lambda x: inner(x))
    fast, x = compiled(lambda x: outer(x)), tensor([0.5, 1.5])
    for make in (times, lambda k: lw.elementwise(times(k)), lambda k: Scale(k).times):
        for k in (2, 3):
            inner = make(tensor(k))
            assert_close(fast(x), k * x)


class Pair(NamedTuple):
    value: float
    steps: int


@dataclasses.dataclass
class Point:
    x: float
    y: float


def test_trees_go_in_and_come_out():
    @lw.elementwise
    def f(point, extra, *, shared):
        value = point.x * shared["table"][int(point.y)] + extra * shared["gain"]
        return {"pair": Pair(value, int(point.y)), "point": Point(value, -value), "name": "f"}

    def function(x, table):
        result = f(Point(x, x + 1), [1.0, 2.0], shared={"table": table * 2, "gain": 3})
        return result["pair"], result["point"].y, len(result["name"])

    args = tensor([0.2, 1.4]), tensor([1.0, 2.0, 3.0])
    result = compiled(function)(*args)
    assert type(result[0]) is Pair
    assert_close(result, function(*args))


root = lw.elementwise(lambda x, *, table: math.sqrt(x) * table[int(x)])
slope = lw.grad(kepler, 1)
in_table = lw.jacobian(lw.elementwise(lambda x, t: x * t[int(x)], shared="t"), 1)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: root.attempt(x * 3, table=x),
        lambda x: kepler.with_options(max_steps=1, on_error="nan")(x, 0.5),
        lambda x: kepler(x.bfloat16(), 0.5),
        lambda x: kepler(x, np.array([0.1, 0.2])),
        lambda x: slope(x, 0.5),
        lambda x: in_table(x, x),
        lambda x: torch.func.hessian(lambda x: kepler(x, x).sum())(x),
        lambda x: torch.func.vmap(torch.func.grad(kepler))(x, x),
        lambda x: torch.func.jvp(kepler, (x, x), (x, x)),
    ],
    ids=["attempt", "options", "bfloat16", "numpy", "grad", "jacobian", "hessian", "vmap", "jvp"],
)
def test_every_kind_of_call(function):
    x = tensor([0.3, 0.8])
    assert_close(compiled(function)(x), function(x), equal_nan=True)


def test_an_error_is_not_lost_when_only_the_gradient_is_used():
    @lw.elementwise
    def positive(x):
        if x < 0:
            raise ValueError("negative")
        return 2 * x

    with pytest.raises(ValueError, match="negative") as caught:
        compiled(torch.func.grad(lambda x: positive(x).sum()))(tensor([1.0, -1.0]))
    assert caught.value.index == (1,)


def test_what_cannot_go_into_a_graph_runs_outside_it():
    apply = lw.elementwise(lambda f, x: f(x))

    def function(x, k):
        doubled = k * 2
        return apply(lambda x: x * doubled, x).sin()

    args = tensor([0.5, 1.5]), tensor(2.0, True)
    with pytest.raises(torch._dynamo.exc.Unsupported, match="made by the compiled code"):
        compiled(function)(*args)
    torch.compiler.reset()
    assert_same_with_gradients(function, torch.compile(function, backend="eager"), args, args[1])


def test_a_change_made_by_the_compiled_code_is_seen():
    def function(model, x):
        model.power = 3
        return model(x)

    x = tensor([0.3, 1.7])
    assert_close(torch.compile(function, backend="eager")(Model(), x), function(Model(), x))


@pytest.mark.parametrize("strict", [False, True])
def test_export(strict):
    model, x = Model(), tensor([0.3, 1.7, 2.2], True)
    sizes = [{0: torch.export.Dim("size")}]
    exported = torch.export.export(model, (x,), dynamic_shapes=sizes, strict=strict).module()
    x = tensor([0.1, 0.2, 1.5, 2.5], True)
    assert_same_with_gradients(model, exported, [x], [x])


def test_a_graph_keeps_its_kernel_and_an_eager_call_does_not():
    def kernels():
        gc.collect()
        return len(keys._KERNELS)

    x, before = tensor([1.0, 2.0], True), kernels()
    f = lw.elementwise(lambda x: x * x)
    with torch.utils.flop_counter.FlopCounterMode(display=False):
        result = f(x)
    del f
    assert kernels() == before + 1
    result.sum().backward()
    del result
    assert kernels() == before
    graph = make_fx(lambda x: lw.elementwise(lambda x: x * x * x)(x))(x)
    assert kernels() == before + 1
    assert_close(torch.autograd.grad(graph(x).sum(), x)[0], 3 * x * x)


def test_a_graph_from_another_process_is_refused():
    with pytest.raises(lw.LoopwiseError, match="calls kepler, which was compiled in another"):
        torch.ops.loopwise.run([tensor(1.0)], "kepler:0")


def test_libraries_are_imported_only_when_they_are_used():
    code = """
import sys, loopwise as lw
f = lw.elementwise(lambda x: x * x)
f([1.0])
assert "torch" not in sys.modules
import torch
f(torch.ones(2, requires_grad=True)).sum().backward()
assert "torch._dynamo" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
