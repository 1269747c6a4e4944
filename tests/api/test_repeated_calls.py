"""Repeated calls skip Python. They must give what a first call would, whatever has changed."""

import dataclasses
import gc
import logging
import math
import os
import sys
import types
import weakref
from collections import namedtuple

import numpy as np
import pytest

import loopwise as lw
from loopwise._api import running
from loopwise._backends import recycling
from loopwise._backends.native import plans, shortcuts, strategies, target
from support import run_script

X = np.array([0.5, 1.5, 2.5, 4.0])


@pytest.fixture(autouse=True)
def _plan_at_once(monkeypatch):
    monkeypatch.setattr(shortcuts, "_calls_before_any", 0)
    monkeypatch.setattr(shortcuts, "_LONGEST_WAIT", 1)


def is_short(call, /, *args, **kwargs):
    names = []
    sys.setprofile(lambda frame, event, _: names.append(frame.f_code.co_name))
    try:
        call(*args, **kwargs)
    finally:
        sys.setprofile(None)
    return "_prepare" not in names


def warmed(call, /, *args, **kwargs):
    """The result of a call that is known to take the short path."""
    assert any(is_short(call, *args, **kwargs) for _ in range(8))
    return call(*args, **kwargs)


def same(actual, expected):
    assert type(actual) is type(expected)
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_every_layout_and_type_gets_its_own_plan():
    f = lw.elementwise(lambda a, b: a * 2 + b)
    grid = np.arange(72.0).reshape(6, 12)
    firsts = [grid, grid[:5], grid[:4], grid[:2], grid[:1], grid[::-1], np.asfortranarray(grid)]
    firsts += [grid[0], grid[:, :1], grid.astype("f4"), grid.astype("i8"), grid.astype("u1")]
    firsts += [np.array(2.0), np.float32(3), np.float64(3), np.int64(-1), np.bool(True)]
    cases = [(a, b) for a in firsts for b in (grid[1], 0.5, 3)]
    for a, b in cases:
        same(warmed(f, a, b), a * 2 + b)
    unaligned = np.frombuffer(b"\0" + grid.tobytes(), offset=1).reshape(grid.shape)
    for a, b in [*cases[::-1], (unaligned, 3), (grid[:0], 3)]:
        same(f(a, b), a * 2 + b)
    warmed(f, grid, 3)
    same(f(grid.astype(">f8"), 3), grid * 2 + 3)
    masked = np.ma.masked_less(grid, 5)
    assert f(masked, 3).tolist() == (masked * 2 + 3).tolist()


def test_a_plan_serves_nearby_lengths_but_not_unequal_ones():
    f = lw.elementwise(lambda a, b: a - b)
    x = np.arange(70_000.0)
    for size in (1000, 50_000):
        warmed(f, x[:size], x[:size])
        for other in (size - 77, size + 9):
            assert is_short(f, x[:other], x[:other])
            same(f(x[:other] * 3, x[:other]), x[:other] * 2)
        with pytest.raises(ValueError, match="broadcast"):
            f(x[:size], x[: size - 1])


def test_python_numbers():
    f = lw.elementwise(lambda n, x, flag: n + x if flag else n - x)
    same(warmed(f, -1, 0.5, True), np.float64(-0.5))
    same(f(7, 2.0, False), np.float64(5))
    same(f(7, 2, True), np.int64(9))
    same(f(2**70, 1.0, True), np.float64(2.0**70))


def test_keywords_and_defaults():
    def scaled(x, k=2.0, *rest, shift=1.0, mode="add"):
        return x * k + sum(rest) + (shift if mode == "add" else -shift)

    f = lw.elementwise(scaled)
    same(warmed(f, X), X * 2 + 1)
    same(warmed(f, X, 3.0, X, 1), X * 4 + 2)
    same(warmed(f, k=X, x=3.0), X * 3 + 1)
    same(warmed(f, X, shift=4.0), X * 2 + 4)
    same(f(X, k=4.0), X * 4 + 1)
    same(warmed(f, X, mode="add"), X * 2 + 1)
    same(f(X, mode="subtract"), X * 2 - 1)
    warmed(f, X)
    scaled.__defaults__ = (5.0,)
    same(f(X), X * 5 + 1)
    warmed(f, X)
    scaled.__kwdefaults__["shift"] = 7.0
    same(f(X), X * 5 + 7)
    assert f(X, out=(out := np.empty(4))) is out
    with pytest.raises(TypeError, match="nonsense"):
        f(X, nonsense=1)


def test_out():
    f = lw.elementwise(lambda x: (x + 1, x * 2))
    memory = np.zeros(13)
    x, first, second = np.arange(6.0), memory[:6], memory[7:]
    result = warmed(f, x, out=(first, second))
    assert result[0] is first and result[1] is second
    same(memory, np.array([*(x + 1), 0, *(x * 2)]))
    assert is_short(f, x[:5] * 3, out=(first[:5], second[:5]))
    same(first, np.array([1.0, 4, 7, 10, 13, 6]))
    same(f(memory[1:7], out=(first, second))[1], np.array([8.0, 14, 20, 26, 12, 0]))
    same(f(x, out=(first, np.empty(6, "f4")))[1], (x * 2).astype("f4"))
    same(f(x, out=(None, second))[0], x + 1)
    same(f(x[:1], out=(first, second))[0], np.ones(6))
    warmed(f, x, out=(first, second))
    with pytest.raises(ValueError, match="broadcast"):
        f(x, out=(first, second[:5]))
    second.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        f(x, out=(first, second))

    g, cell = lw.elementwise(lambda x: x + 1), np.zeros(())
    assert warmed(g, 2.0, out=cell) is cell and cell == 3
    same(warmed(g, 2.0, out=None), np.float64(3))
    assert g(4.0, out=cell) is cell and cell == 5
    warmed(g, x, out=first)
    for _ in range(5):
        g(first, out=first)
    same(first, x + 6)


def test_trees_cores_and_derivatives():
    Pair = namedtuple("Pair", "low high")
    f = lw.elementwise(lambda p: {"both": Pair(p["a"], p["a"] + p["b"]), "name": "sum"})
    result = warmed(f, {"a": X, "b": 2.0})
    assert result["name"] == "sum"
    same(result["both"].high, X + 2)
    same(f({"b": X, "a": 2.0})["both"].low, np.full(4, 2.0))

    stack = np.arange(45.0).reshape(5, 3, 3)
    g = lw.blockwise("(n,n),(n)->(n)")(lambda m, v: m @ v)
    for m in (stack, stack[:4], stack.mT, stack[0]):
        same(warmed(g, m, X[:3]), m @ X[:3])
    same(g(stack[:, :2, :2], X[:2]), stack[:, :2, :2] @ X[:2])
    total = lw.jit(lambda v: (v.sum(), v[::-1]))
    same(warmed(total, X)[1], X[::-1])
    same(total(np.arange(5.0))[0], np.float64(10))

    both = lw.value_and_grad(lw.elementwise(lambda a, b: a * a * b), (0, 1))
    value, (by_a, by_b) = warmed(both, X, X + 1)
    same(np.stack([value, by_a, by_b]), np.stack([X * X * (X + 1), 2 * X * (X + 1), X * X]))


MODULE = """
import math
SCALE, TABLE, CONFIG = 2.0, np.array([1.0, 2.0]), {"k": 1.0}
def helper(x):
    return x + 1
def make(offset):
    def f(x):
        wave = math.fabs(x) + abs(x)
        return helper(x) * SCALE + TABLE[1] + CONFIG["k"] + holder.dt + offset + wave + getattr(
            holder, "absent", 0)
    return f
f = make(10.0)
"""


@pytest.mark.parametrize(
    "change",
    [
        "SCALE = 3.0",
        "SCALE = np.float64(3)",
        "TABLE[1] = 9",
        "TABLE = np.array([5, 6, 7])",
        "TABLE = TABLE.view(np.int64)",
        "CONFIG['k'] = 4.0",
        "CONFIG = {'k': 8}",
        "holder.dt = 0.25",
        "holder.absent = 3",
        "helper = lambda x: x - 1",
        "helper.__code__ = (lambda x: x * 4).__code__",
        "f.__closure__[0].cell_contents = 20.0",
        "f.__code__ = (lambda offset: lambda x: x - offset)(0).__code__",
        "math.fabs = math.sqrt",
        "abs = math.floor",
    ],
)
def test_nothing_goes_stale(change, tmp_path, monkeypatch):
    monkeypatch.setattr(math, "fabs", math.fabs)
    namespace = {"np": np, "holder": types.SimpleNamespace(dt=0.5)}

    def run(name, text):
        (tmp_path / name).write_text(text)
        exec(compile(text, tmp_path / name, "exec"), namespace)

    run("model.py", MODULE)
    f = lw.elementwise(namespace["f"])
    before = warmed(f, X)
    run("change.py", change)
    expected = np.array([namespace["f"](x) for x in X.tolist()])
    assert not np.array_equal(expected, before)
    same(f(X), expected)
    same(warmed(f, X), expected)


def test_methods_and_copies_with_options():
    @dataclasses.dataclass
    class Model:
        rate: float

        @lw.elementwise
        def step(self, x):
            return x * self.rate

    slow, fast = Model(2.0), Model(3.0)
    same(warmed(slow.step, X), X * 2)
    same(warmed(fast.step, X), X * 3)
    slow.rate = 5.0
    same(slow.step(X), X * 5)

    f, x = lw.elementwise(lambda x: (x + 1e-9) - x, compute_dtype=None), np.ones(2, "f4")
    assert warmed(f, x)[0] == 0
    assert f.with_options(compute_dtype="float64")(x)[0] > 0


def test_failures_are_reported_as_ever():
    @lw.elementwise
    def root(x):
        if x < 0:
            raise ValueError(f"{x} is negative")
        return math.sqrt(x)

    bad = np.array([1.0, -2.0, 4.0, -3.0])
    warmed(root, X)
    with pytest.raises(ValueError, match=r"-2\.0 is negative") as caught:
        root(bad)
    assert caught.value.index == (1,)
    same(warmed(root.attempt, bad)[1], bad > 0)
    with lw.Environment(on_error="nan"):
        same(warmed(root, bad), np.array([1, np.nan, 2, np.nan]))
    with pytest.raises(ValueError, match="negative"):
        root(bad)


def test_the_setting_is_honoured(caplog):
    f = lw.elementwise(lambda x: math.erf(x))
    expected = warmed(f, X)
    for setting in (
        lw.Environment(backend="python"),
        lw.Environment(debug=True),
        target.compiling_for(target.host()._replace(cpu="generic")),
        strategies.forced("masked"),
    ):
        warmed(f, X)
        with setting, caplog.at_level(logging.DEBUG):
            assert not is_short(f, X)
    with lw.Environment() as environment:
        same(warmed(f, X), expected)
        environment.register(math.erf, lambda x: x + 1)
        same(warmed(f, X), X + 1)
        environment.register(math.erf, lambda x: x + 2)
        same(f(X), X + 2)
    same(f(X), expected)
    warmed(f, 0.5)
    assert "erf" in lw.elementwise(lambda x: x + f(0.5) + f(x)).explain(X).graph


def test_a_registration_made_during_a_call_holds_for_the_next(monkeypatch):
    f, run = lw.elementwise(lambda x: math.erf(x)), running.run
    with lw.Environment() as environment:
        environment.register(math.erf, lambda x: x + 1)
        f(X)

        def run_and_register(*args):
            environment.register(math.erf, lambda x: x + 2)
            return run(*args)

        with monkeypatch.context() as patch:
            patch.setattr(running, "run", run_and_register)
            same(f(X), X + 1)
        same(f(X), X + 2)


def test_the_number_of_threads_is_read_afresh(monkeypatch):
    f, x = lw.elementwise(lambda x: math.sin(x)), np.ones(10**5)
    warmed(f, x)
    monkeypatch.setenv("LOOPWISE_NUM_THREADS", "many")
    with pytest.raises(ValueError, match="LOOPWISE_NUM_THREADS"):
        f(x)


def test_repeated_calls_earn_a_better_strategy():
    @lw.elementwise
    def halvings(x):
        count = 0
        while x > 1:
            x, count = x / 2, count + 1
        return count

    exponents = np.where(np.arange(1024) % 16, 1, 1000)
    x = 2.0**exponents
    warmed(halvings, x)
    assert "compacted" not in str(halvings.explain(x))
    for _ in range(2000):
        halvings(x)
    assert "compacted" in str(halvings.explain(x))
    same(warmed(halvings, x), exponents)


def test_a_kernel_has_plans_of_its_own_for_other_hosts():
    torch = pytest.importorskip("torch")
    f = lw.elementwise(lambda a, b: a * a * b)
    for rows in (5, 6, 7, 6, 5, 1, 4):
        a = torch.arange(rows * 2.0).reshape(rows, 2).requires_grad_()
        b = torch.tensor([3.0, 4.0], requires_grad=True)
        by_a, by_b = torch.autograd.grad(f(a, b).sum(), (a, b))
        assert torch.equal(by_a, 2 * a * b) and torch.equal(by_b, (a * a).sum(0))
        assert torch.equal(f(torch.tensor(rows), 2), torch.tensor(2 * rows * rows))


def test_nothing_leaks():
    table = np.array([1.0, 2.0])

    def add(x, k, *, shift=0.25):
        if k < 0:
            raise ValueError
        return x + table[0] + shift, (x * k,)

    f, x, k = lw.elementwise(add), X.copy(), 1234.5
    watched = x, k, table, add, X.dtype, add.__code__, add.__kwdefaults__
    for arguments in [(x, k), (k, k)]:
        warmed(f, *arguments)
        counts, blocks = list(map(sys.getrefcount, watched)), sys.getallocatedblocks()
        for _ in range(2000):
            f(*arguments)
            f._programs.shortcuts.enter((arguments[0], -k), {}, f._settings, (), False)
        assert list(map(sys.getrefcount, watched)) == counts
        assert sys.getallocatedblocks() < blocks + 500
    references = weakref.ref(x), weakref.ref(add)
    del x, f, add, watched, arguments
    gc.collect()
    assert [each() for each in references] == [None, None]


def test_python_serves_where_the_entry_cannot(monkeypatch):
    monkeypatch.setattr(plans, "_NUMPY_ABI", 0)
    monkeypatch.setattr(plans, "_definition", plans._definition.__wrapped__)
    f = lw.elementwise(lambda x: x + 1)
    assert not any(is_short(f, X) for _ in range(8))
    same(f(X), X + 1)


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ctrl_c_and_other_threads_get_through(tmp_path):
    script = """
    import os, signal, threading
    import loopwise as lw

    @lw.elementwise(max_steps=None)
    def double_up(x):
        while x < 1:
            x *= 2
        return x

    signal.signal(signal.SIGINT, signal.default_int_handler)
    for _ in range(200):
        double_up(0.5)
    try:
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        double_up(0.0)
    except KeyboardInterrupt as error:
        print(error.__traceback__.tb_next.tb_next, double_up(0.75))
    """
    assert run_script(tmp_path, script) == "None 1.5"


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_what_a_signal_handler_raises_is_never_lost(tmp_path):
    script = """
    import math, signal
    import numpy as np, loopwise as lw

    def ring(*_):
        global has_rung
        has_rung = True
        raise TimeoutError

    signal.signal(signal.SIGALRM, ring)
    named, plain = lw.elementwise(lambda x: {"y": math.sin(x)}), lw.elementwise(lambda x: x + 1)
    x, lost = np.ones(50_000), 0
    for step in (lambda: named(x), lambda: np.sin(plain(x))):
        for _ in range(300):
            step()
        for _ in range(20):
            try:
                has_rung = False
                signal.setitimer(signal.ITIMER_REAL, 0.002)
                while not has_rung:
                    step()
                lost += 1
            except TimeoutError:
                pass
    print(lost)
    """
    assert run_script(tmp_path, script) == "0"


def test_memory_is_used_again_only_once_no_view_is_left():
    f, x = lw.elementwise(lambda x, k: x + k), np.zeros(2**20)
    view = f(x, 1.0)[10:].reshape(-1, 2).T
    address = f(x, 2.0).ctypes.data
    assert f(x, 3.0).ctypes.data == address
    assert (view == 1).all()
    view.base.flags.writeable = view.flags.writeable = False
    view.base.flags.writeable = view.flags.writeable = True
    results = [f(x, float(k)) for k in range(20)]
    assert [each[-1] for each in results] == list(range(20))
    del results
    assert 0 < sum(len(block) for block, _ in recycling._held.values()) <= recycling.MOST_HELD
