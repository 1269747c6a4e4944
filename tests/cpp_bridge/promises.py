"""What every binding promises: broadcasting, strides, checks, failures and logs."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from cpp_bridge.building import (
    assert_agrees,
    assert_close,
    descend,
    descend_arguments,
)


def broadcasts(module):
    for shapes in [
        [(), (), ()],
        [(7,), (), (7,)],
        [(5, 1), (4,), (1, 1)],
        [(2, 1, 3), (6, 1), (2, 6, 3)],
        [(0, 1), (4,), ()],
        [(3000, 2), (3000, 1), (2,)],
    ]:
        args = [descend_arguments(shape)[n] for n, shape in enumerate([*shapes, ()])]
        assert_agrees(module, descend, *args)


def takes_any_strides(module):
    v, limit, slot, table = descend_arguments((6, 8))
    records = np.zeros((6, 8), [("pad", "u1"), ("v", "f8", 3), ("limit", "f8")])
    records["v"], records["limit"] = v, limit
    for args in [
        (v[::2, ::-1, ::-1], limit[1::2], slot[:3], table[::-1]),
        (np.asfortranarray(v), np.asfortranarray(limit), slot, np.repeat(table, 2)[::2]),
        (np.broadcast_to(v[0, :, :1], v.shape), np.broadcast_to(0.5, (6, 8)), slot[:, :1], table),
        (records["v"], records["limit"], slot, table),
        (v.astype(">f8"), limit, slot.astype(">i4"), table),
    ]:
        assert_agrees(module, descend, *args)


def takes_numbers(module):
    v, _, _, table = descend_arguments((5,))
    assert_close(module.entry(v, 1, 2, table), descend(v, 1.0, 2, table))
    assert_close(module.entry(v, np.float64(0.5), np.int32(2), table), descend(v, 0.5, 2, table))
    ones = module.entry_vjp(v, 0.5, 2, table, np.ones((5, 3)), np.ones(5))
    assert_close(module.entry_vjp(v, 0.5, 2, table, np.ones(3), 1.0), ones)
    with pytest.raises(TypeError, match="'slot'"):
        module.entry(v, 0.5, 2.5, table)
    with pytest.raises(OverflowError):
        module.entry(v, 0.5, 2**40, table)


def checks_its_arguments(module):
    v, limit, slot, table = args = descend_arguments((5,))
    for error, message, given in [
        (TypeError, r"takes the arguments \(v, limit, slot, table\), but got 3", args[:3]),
        (
            TypeError,
            "'v' has dtype float32, but was exported as float64",
            (np.float32(v), *args[1:]),
        ),
        (TypeError, "'limit' has dtype complex128", (v, limit + 0j, slot, table)),
        (TypeError, "'limit'", (v, None, slot, table)),
        (
            ValueError,
            r"'v' has shape \(5, 2\), but must have the shape \(..., 3\)",
            (v[:, :2], *args[1:]),
        ),
        (ValueError, r"'v' has shape \(\)", (1.0, *args[1:])),
        (ValueError, r"'slot' has shape \(4,\), but .* \(5,\)", (v, limit, slot[:4], table)),
        (ValueError, r"'table' .* the shape \(4,\)", (*args[:3], np.ones((5, 4)))),
    ]:
        with pytest.raises(error, match=message):
            module.entry(*given)
    with pytest.raises(ValueError, match=r"'d_result.2' has shape \(2, 5\), but its result has"):
        module.entry_vjp(*args, v, np.ones((2, 5)))


def reports_the_first_failure(module):
    v, limit, slot, table = descend_arguments((300, 200))
    v[150, 7], slot[150, 7], limit[150, 7], limit[151:] = (1, 2, 3), 1, -0.25, -1
    for call in (module.entry, lambda *args: module.entry_vjp(*args, v, limit)):
        with pytest.raises(ValueError) as caught:
            call(v, limit, slot, table)
        message, line, source, element = str(caught.value).splitlines()[:4]
        assert message == "the limit -0.25 is not positive"
        assert line.startswith("at building.py:") and "raise ValueError" in source
        assert element.startswith(
            "for element (150, 7), where v=[1.0, 2.0, 3.0], limit=-0.25, slot=1,"
        )
    with pytest.raises(IndexError, match="index 9 is out of"):
        module.entry(v[0], 1.0, 9, table)


def serves_several_threads(module):
    calls = [descend_arguments((20_000,), seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda args: module.entry(*args), calls))
    assert_close(results, [descend(*args) for args in calls])


def logs(module, capfd):
    args = np.zeros(3), 0.5, np.arange(10, dtype=np.int32) % 2, np.array([2, 1e-7, 0, np.nan])
    module.entry(*args)
    module.set_logging(True)
    module.entry(*args)
    module.set_logging(False)
    module.entry(*args)
    assert capfd.readouterr().err.splitlines() == [
        "descend.entry takes",
        "  v: float64 (3,) = [0.0, 0.0, 0.0]",
        "  limit: float64 () = 0.5",
        "  slot: int32 (10,) = [0, 1, 0, 1, ..., 0, 1, 0, 1]",
        "  table: float64 (4,) = [2.0, 1e-07, 0.0, nan]",
        "descend.entry gives",
        "  result.0: float64 (10, 3) = [0.0, 0.0, 0.0, 0.0, ..., 0.0, 0.0, 0.0, 0.0]",
        "  result.1: int64 (10,) = [0, 0, 0, 0, ..., 0, 0, 0, 0]",
        "  result.2: float64 (10,) = [1.0, 5e-08, 1.0, 5e-08, ..., 1.0, 5e-08, 1.0, 5e-08]",
    ]


def sums_alike_on_any_threads(module):
    v, limit, slot, table = descend_arguments((50_000,))
    found = []
    for count in (1, 2, 5, 0):
        module.set_threads(count)
        found.append(module.entry_vjp(v, 0.5, slot, table, v, limit))
    for other in found[1:]:
        assert_close(other, found[0], tolerance=0)


def refuses_masks(module):
    v, limit, slot, table = descend_arguments((5,))
    with pytest.raises(TypeError, match="'limit' is a masked array"):
        module.entry(v, np.ma.masked_less(limit, 0.5), slot, table)


def keeps_every_promise(module, capfd):
    """In one test, so that no second worker builds the module again."""
    broadcasts(module)
    takes_any_strides(module)
    takes_numbers(module)
    checks_its_arguments(module)
    reports_the_first_failure(module)
    serves_several_threads(module)
    logs(module, capfd)
