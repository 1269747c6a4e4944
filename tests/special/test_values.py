"""What holds for every special function."""

import inspect
import itertools

import numpy as np
import pytest

from loopwise import special

from . import accuracy

every_case = pytest.mark.parametrize("case", accuracy.cases().values(), ids=accuracy.cases())


def test_every_function_has_a_case():
    assert sorted(accuracy.cases()) == sorted(special.__all__)


@every_case
def test_accuracy(case):
    arguments, ours, *theirs = accuracy.compared(case)
    worst = [float(x[ours.argmax()]) for x in arguments]
    assert ours.max() <= accuracy.allowed(*theirs), worst


@every_case
def test_float32_is_the_same_function(case):
    with np.errstate(all="ignore"):
        arguments = [x if x.dtype.kind == "i" else x.astype("f4") for x in accuracy.points(case)]
        expected = case.ours(*(x if x.dtype.kind == "i" else x.astype(float) for x in arguments))
        rounded = expected.astype("f4")
    found = case.ours(*(x.astype("i1") if x.dtype.kind == "i" else x for x in arguments))
    assert found.dtype == np.float32
    is_plain = np.isfinite(rounded) & np.all(np.isfinite(arguments), 0)
    np.testing.assert_array_equal(found[~np.isfinite(rounded)], rounded[~np.isfinite(rounded)])
    for value, right, *point in zip(*(x[is_plain] for x in (found, expected, *arguments))):  # noqa: B905
        scale = float(case.scale(right, *map(float, point))) if case.scale else abs(right)
        assert abs(value - right) <= 2e-6 * max(scale, float(np.finfo("f4").tiny)), point


@every_case
def test_edges_have_scipys_answers(case):
    count = len(inspect.signature(case.ours).parameters)
    grid = list(itertools.product(*(case.edges or [accuracy.EDGES] * count)))
    arguments = [np.array(column) for column in zip(*grid, strict=True)]
    found = case.ours(*arguments)
    if case.scipys is None:
        assert np.isnan(found[np.any(np.isnan(arguments), 0)]).all()
        return
    with np.errstate(all="ignore"):
        expected = case.scipys(*arguments)
    for point, value in (case.corrections or {}).items():
        expected[[str(point) == str(each) for each in grid].index(True)] = value
    is_right = np.isclose(found, expected, rtol=1e-13, atol=0, equal_nan=True)
    assert not [(grid[n], found[n], expected[n]) for n in np.flatnonzero(~is_right)]
