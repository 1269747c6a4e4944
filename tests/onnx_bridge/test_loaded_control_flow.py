"""`If`, `Loop`, `Scan` and functions in loaded models."""

import os

import numpy as np
import pytest

import loopwise as lw
from onnx_bridge.models import assert_matches_runtime, in_runtime, loaded, parsed
from support import run_script


def doubling(operands="n, go", again="Identity(on)", shape="", stacks=True):
    """Doubles x on each trip, and may stack what it was."""
    x = f"double[{shape}]" if shape else "double"
    return f"""(int64 n, bool go, {x} x) => ({x} y{", double[] ys" * stacks}) {{
        limit = Constant<value = double {{100}}>()
        last = Constant<value = int64 {{2}}>()
        y{", ys" * stacks} = Loop({operands}, x) <body = trip (int64 i, bool on, {x} v)
            => (bool again, {x} w{f", {x} row" * stacks}) {{
                w = Add(v, v)
                row = Identity(v)
                again = {again}
            }}>
    }}"""


@pytest.mark.parametrize("shape", [(), (2, 2)])
@pytest.mark.parametrize(("trips", "go"), [(3, True), (0, True), (-1, True), (3, False)])
def test_stacked_outputs(shape, trips, go, backend):
    graph, x = doubling(shape=",".join(map(str, shape))), np.full(shape, 1.5)
    assert_matches_runtime(graph, np.int64(trips), np.bool(go), x, backend=backend)


@pytest.mark.parametrize("operands", ['n, ""', '"", go', '"", ""'])
@pytest.mark.parametrize(("again", "stacks"), [("Less(i, last)", True), ("Less(w, limit)", False)])
def test_omitted_count_or_condition(operands, again, stacks):
    graph = doubling(operands, again, stacks=stacks)
    assert_matches_runtime(graph, np.int64(20), np.True_, np.float64(1.5))


def test_a_new_count_is_seen():
    f = loaded(doubling())
    assert [f(n, True, 1.0)[1].tolist() for n in (2, 3, 2)] == [[1, 2], [1, 2, 4], [1, 2]]


def test_a_stack_whose_length_depends_on_data_is_refused():
    with pytest.raises(NotImplementedError, match="Loop: the length of a stacked output"):
        loaded(doubling(again="Less(w, limit)"))(20, True, 1.0)


def test_derivatives_of_a_stack(backend):
    last, stack = lw.jacobian(loaded(doubling(), backend), 2)(3, True, 1.5)
    assert (last, stack.tolist()) == (8, [1, 2, 4])


def test_a_stack_without_end_is_refused():
    with pytest.raises(ValueError, match="Loop: it stacks an output, and never ends"):
        loaded(doubling('"", ""'))(0, True, 1.0)


def test_each_element_takes_its_own_trips(backend):
    f = loaded(doubling('"", ""', "Less(w, limit)", stacks=False), backend)
    slopes = lw.vmap(lw.grad(f, 2), (None, None, 0))(0, True, np.array([1.0, 30.0, 200.0]))
    assert slopes.tolist() == [128, 4, 2]


COUNTING = """(double x) => (double y) {
    one = Constant<value = double {1}>()
    y = Loop("", "", one) <body = trip (int64 i, bool on, double v) => (bool again, double w) {
        w = Add(v, one)
        again = Less(w, x)
    }>
}"""


def test_there_is_no_step_limit():
    with lw.Environment(max_steps=10):
        assert loaded(COUNTING, "native")(3e6) == 3e6


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_an_endless_loop_can_be_interrupted(tmp_path):
    (path := tmp_path / "counting.onnx").write_bytes(parsed(COUNTING).SerializeToString())
    script = f"""
    import os, signal, sys, threading
    import loopwise.onnx
    f = loopwise.onnx.load({str(path)!r})
    f(2.0)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        f(float("inf"))
    except KeyboardInterrupt:
        print(f(5.0), "torch" in sys.modules, "jax" in sys.modules)
    """
    assert run_script(tmp_path, script).split() == ["5.0", "False", "False"]


def test_state_that_grows_is_unrolled():
    graph = """(int64 n, double[2] x) => (double[] y) {
        y = Loop(n, "", x) <body = trip (int64 i, bool on, double[] v) => (bool again, double[] w) {
            w = Concat<axis = 0>(v, x)
            again = Identity(on)
        }>
    }"""
    assert_matches_runtime(graph, np.int64(3), np.array([1.0, 2.0]))


def choosing(otherwise):
    return f"""(bool flag, double[2] x) => (double[] y) {{
        y = If(flag) <
            then_branch = a () => (double[] r) {{ r = Sqrt(x) }},
            else_branch = b () => (double[] r) {{ r = {otherwise} }}>
    }}"""


def test_only_the_branch_that_is_taken_counts(backend):
    f = loaded(choosing("Neg(x)"), backend)
    slopes = lw.vmap(lw.jacobian(f, 1))(np.array([True, False]), np.array([[4.0, 1], [-4, 0]]))
    assert slopes.tolist() == [[[0.25, 0], [0, 0.5]], [[-1, 0], [0, -1]]]


def test_branches_of_different_shapes_need_a_known_condition():
    f, x = loaded(choosing("Concat<axis = 0>(x, x)")), np.array([4.0, 9.0])
    assert [f(flag, x).tolist() for flag in (True, np.False_)] == [[2, 3], [4, 9, 4, 9]]
    with pytest.raises(NotImplementedError, match=r"If: data chooses between .*\[2\].*\[4\]"):
        lw.vmap(f, (0, None))(np.array([True, False]), x)


def test_scan_with_axes_and_directions(backend):
    graph = """(double[2] s, double[2,3] a, double[3,2] b)
        => (double[2] t, double[] u, double[] v) {
        t, u, v = Scan(s, a, b) <num_scan_inputs = 2,
            scan_input_axes = [-1, 0], scan_input_directions = [1, 0],
            scan_output_axes = [0, -1], scan_output_directions = [1, 0],
            body = step (double[2] old, double[2] p, double[2] q)
                => (double[2] new, double[2] c, double[2] d) {
                    c = Mul(old, p)
                    new = Add(c, q)
                    d = Neg(new)
                }>
    }"""
    a = np.arange(6.0).reshape(2, 3)
    assert_matches_runtime(graph, np.array([1.0, 2.0]), a, a.T + 7, backend=backend)


def test_functions_pass_attributes_on():
    graph = """(float[3] x) => (float[3] y, float[3] z) {
        y = own.outer<slope = 0.5>(x)
        z = own.inner(x)
    }
    <domain: "own", opset_import: ["": 20, "own": 1]>
    outer <slope> (a) => (b) { b = own.inner<leak: float = @slope>(a) }
    <domain: "own", opset_import: ["": 20]>
    inner <leak: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @leak>(a) }"""
    y, z = loaded(graph)(np.float32([-4, 0, 4]))
    assert (y.tolist(), z.tolist()) == ([-2, 0, 4], [-1, 0, 4])


def test_an_older_opset_keeps_its_meaning():
    graph = "(float[2,3,2] x) => (float[] y) { y = Softmax<axis = 1>(x) }"
    x = np.arange(12, dtype=np.float32).reshape(2, 3, 2)
    assert_matches_runtime(graph, x, opset=11)
    assert not np.allclose(in_runtime(parsed(graph), x)[0], loaded(graph, opset=11)(x))
