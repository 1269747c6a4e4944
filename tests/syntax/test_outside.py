import collections
import enum
import functools
import gc
import math
import sys
import types
import weakref
from dataclasses import dataclass

import numpy as np
import pytest

import loopwise as lw
from support import logged

SCALE = 2.0
CONFIG = {"k": 1.0, "unrelated": "a"}
TABLE = np.array([1.0, 2.0, 3.0])
THIS = sys.modules[__name__]


def helper(x):
    return x + 1


@dataclass
class Material:
    stiffness: float
    limit: float = 1.0


def test_rebound_global(monkeypatch, any_backend):
    f = lw.elementwise(lambda x: x * SCALE, backend=any_backend)
    for value in [2.0, 3.0, 4, np.float32(0.5), -0.0, 0.0, True]:
        monkeypatch.setattr(THIS, "SCALE", value)
        np.testing.assert_equal(f(1.0), 1.0 * value)


def test_changed_item(monkeypatch, any_backend):
    f = lw.elementwise(lambda x: x * CONFIG["k"] + CONFIG.get("late", 0), backend=any_backend)
    assert f(1.0) == 1
    monkeypatch.setitem(CONFIG, "k", 5.0)
    assert f(1.0) == 5
    monkeypatch.setitem(CONFIG, "late", 1)
    assert f(1.0) == 6


def test_unrelated_item_does_not_retrace(monkeypatch):
    f = lw.elementwise(lambda x: x * CONFIG["k"])
    f(1.0)
    monkeypatch.setitem(CONFIG, "unrelated", "b")
    with logged("trace") as traces:
        f(1.0)
    assert not traces


def test_global_table_written_or_replaced(monkeypatch, any_backend):
    monkeypatch.setattr(THIS, "TABLE", TABLE.copy())
    f = lw.elementwise(lambda i: TABLE[i] + len(TABLE), backend=any_backend)
    assert f(1) == 5
    TABLE[1] = 10
    assert f(1) == 13
    monkeypatch.setattr(THIS, "TABLE", np.arange(5, dtype=np.int8))
    assert f(1) == 6


def test_replaced_helper(monkeypatch):
    f = lw.elementwise(lambda x: helper(x))
    assert f(1.0) == 2
    monkeypatch.setattr(THIS, "helper", lambda x, shift=5: x + shift)
    assert f(1.0) == 6
    helper.__defaults__ = (7,)
    assert f(1.0) == 8


def test_closure_cell_and_list():
    shift, terms = 1.0, [1.0, 2.0]
    f = lw.elementwise(lambda x: x + shift + sum(terms))
    assert f(0.0) == 4
    shift = 2.0
    terms[0] = 3.0
    assert f(0.0) == 7
    terms.append(1.0)
    assert f(0.0) == 8
    terms[:] = [1.0] * 100
    assert f(0.0) == 102
    terms[70] = 2.0
    assert f(0.0) == 103


def test_attribute_that_keeps_changing_stops_recompiling():
    class Stepper:
        dt, steps = 0.5, 1

        @lw.elementwise
        def advance(self, x):
            for _ in range(self.steps):
                x += self.dt
            return x

    stepper = Stepper()
    with logged("trace") as traces:
        for k in range(1, 12):
            stepper.dt, stepper.steps = k / 4, k
            assert stepper.advance([0.0]).tolist() == [k * k / 4]
            stepper = Stepper()
    assert len(traces) == 2


def test_changing_number_that_must_be_concrete_still_works():
    functions, which = [abs, lambda v: v * 2, lambda v: v - 1], 0
    f = lw.elementwise(lambda x: functions[which](x))
    for which, expected in [(0, 3), (1, -6), (2, -4), (0, 3)]:
        assert f(-3.0) == expected


def test_fresh_lambdas_share_one_trace():
    f = lw.elementwise(lambda x, g: g(x))
    with logged("trace") as traces:
        assert [f(1.0, lambda v: v + 1) for _ in range(10)] == [2] * 10
        assert [f(1.0, lambda v: v + k) for k in range(10)] == list(range(1, 11))
    assert len(traces) == 3


def test_properties_class_attributes_and_optional_attributes():
    class Model:
        rate = 1.0

        @property
        def doubled(self):
            return 2 * self.rate

    class Local:
        def get(self):
            return Model.rate + self.extra

        extra = 0.0

    model = Model()
    f = lw.elementwise(lambda x: x + model.doubled + getattr(model, "bonus", 0) + Local().get())
    assert f(0.0) == 3
    Model.rate = 2.0
    assert f(0.0) == 6
    model.bonus = 10
    assert f(0.0) == 16
    Local.extra = 1.0
    assert f(0.0) == 17


def test_objects_that_stop_being_the_same_object():
    space = types.SimpleNamespace(a=Material(1.0))
    space.b = space.a
    f = lw.elementwise(lambda x: space.a.stiffness + 10 * space.b.stiffness + (space.a is space.b))
    assert f(0.0) == 12
    space.b = Material(2.0)
    assert f(0.0) == 21
    space.b = space.a
    assert f(0.0) == 12


def test_record_chosen_by_a_traced_value_or_returned():
    steel, lead = Material(200.0), Material(16.0)
    f = lw.elementwise(lambda x: steel if x > 0 else lead)
    assert f([1.0, -1.0]).stiffness.tolist() == [200, 16]
    lead.stiffness = 15.0
    assert f([1.0, -1.0]).stiffness.tolist() == [200, 15]
    g = lw.elementwise(lambda x: lead)
    assert g(0.0).stiffness == 15
    lead.stiffness = 14.0
    assert g(0.0).stiffness == 14


def test_other_containers_and_wrappers():
    queue, counts, allowed = collections.deque([1.0]), collections.Counter(a=1), {1, 2}
    scaled = functools.partial(lambda k, x: k[0] * x, factor := [1.0])
    f = lw.elementwise(lambda x: sum(queue) + counts["a"] + (x in allowed) + scaled(x) + len(queue))
    assert f(3.0) == 6
    queue.append(2.0)
    counts["a"] += 1
    allowed.add(3)
    factor[0] = 2.0
    assert f(3.0) == 3 + 2 + 1 + 6 + 2


def test_reads_by_unwatched_code_are_never_stale():
    class Setting:
        level = 1

        def __str__(self):
            return "x" * self.level

    setting = Setting()
    f = lw.elementwise(lambda x: x + len(str(setting)))
    assert f(0.0) == 1
    Setting.level = 3
    assert f(0.0) == 3
    assert "on every call" in str(f.explain(0.0))


def test_inner_compiled_function_is_watched_too():
    shift = 1.0
    inner = lw.elementwise(lambda x: x + shift)
    outer = lw.elementwise(lambda x: inner(x))
    assert outer(0.0) == 1
    shift = 2.0
    assert outer(0.0) == 2
    inner = lw.elementwise(lambda x: x - 1)
    assert outer(0.0) == -1


def test_no_array_is_kept_alive():
    holder = types.SimpleNamespace(table=np.ones(3))
    f = lw.elementwise(lambda i, *, extra: holder.table[i] + extra[i])
    argument, extra = np.zeros(10**6, int), np.ones(3)
    f(argument, extra=extra)
    references = [weakref.ref(each) for each in (holder.table, argument, extra)]
    del holder.table, argument, extra
    gc.collect()
    assert [each() for each in references] == [None] * 3


def test_missing_global_is_named_with_its_line():
    with pytest.raises(NameError, match=r"(?s)'nowhere'.*test_outside.py:\d+"):
        lw.elementwise(lambda x: x + nowhere)(1.0)  # noqa: F821


class Knob:
    def __init__(self, k):
        self.k = k

    def __index__(self):
        return self.k


class Level(enum.Enum):
    LOW = 1

    @property
    def gain(self):
        return KNOB.k


class Scaled(float):
    def __mul__(self, other):
        return KNOB.k * other


KNOB = Knob(1)
BY_KNOB, KNOBS, FROZEN = {KNOB: 2.0}, {KNOB}, frozenset({KNOB})
SETTINGS = collections.defaultdict(int, k=1)
GET, VIEW, PROXY = SETTINGS.get, SETTINGS.values(), types.MappingProxyType(SETTINGS)
RECORDS = np.ones(2, [("k", int)])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: sum(knob.k * weight for knob, weight in BY_KNOB.items()),
        lambda x: sum(knob.k for knob in KNOBS) + sum(knob.k for knob in FROZEN),
        lambda x: GET("k") + GET("missing", 5) + PROXY.get("k"),
        lambda x: math.fsum(VIEW),
        lambda x: RECORDS[0]["k"] + sum(record["k"] for record in RECORDS),
        lambda x: Level(1).gain,
        lambda x: Scaled(0) * x,
        lambda x: len(range(KNOB)) + [10, 20, 30, 40][KNOB],
        lambda x: x * 10**-KNOB.k + math.factorial(10 * KNOB.k) / 1e30,
    ],
)
def test_unusual_routes_are_never_stale(function):
    f = lw.elementwise(function)
    for k in (1, 2, 3, 1):
        KNOB.k = SETTINGS["k"] = RECORDS["k"] = k
        assert f(np.float64(1)) == function(np.float64(1))


def test_reassigned_default():
    f = lw.elementwise(lambda x, shift=1: x + shift)
    assert f(0) == 1
    f.py_func.__defaults__ = (5,)
    assert f(0) == 5


def test_static_array_is_a_constant_that_is_never_stale():
    f = lw.elementwise(lambda x, weights: x * weights.sum(), static="weights")
    weights = np.ones(3)
    assert f(1.0, weights) == 3
    weights[0] = 5
    assert f(1.0, weights) == 7


def test_a_slice_from_outside_is_never_stale():
    x = np.arange(6.0)
    given, closed_over = lw.jit(lambda x, *, at: x[at]), lw.jit(lambda x: x[window, None])
    for window in (slice(0, 2), slice(1, 3), slice(1, 3), slice(1, None), slice(1, None, 2)):
        assert given(x, at=window).tolist() == x[window].tolist()
        assert closed_over(x).tolist() == x[window, None].tolist()
