"""Masked arrays, pandas and xarray, against what NumPy's ufuncs do with the same arguments."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import loopwise as lw
from loopwise import xp
from support import logged, run_script


@lw.elementwise
def product(x, y):
    return x * y


@lw.elementwise
def halvings(x, limit=1.0):
    if x < 0:
        raise ValueError("negative")
    count = 0
    while not x <= limit:
        x, count = x / 2, count + 1
    return x, count


@lw.elementwise
def dot(x, *, weights):
    return x * weights[0] + x * x * weights[1]


MASKED = np.ma.array([[4.0, -1.0, 6.0], [np.nan, 0.5, 2.0]], mask=[[0, 1, 0], [1, 0, 0]])
SERIES = pd.Series([4.0, 0.5, 6.0], list("abc"), name="size")
FRAME = pd.DataFrame([[1.0, 2, 3.0], [4.0, 5, 6.0]], list("ab"), list("xyx"))
ALONG_X = xr.DataArray([4.0, 0.5, 6.0], {"x": [10, 20, 30]}, name="size", attrs={"unit": "m"})
GRID = xr.DataArray(np.arange(9.0).reshape(3, 3), {"y": list("abc"), "x": [10, 20, 30]})


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, np.ma.MaskedArray):
        assert (actual.dtype, actual.tolist()) == (expected.dtype, expected.tolist())
    elif isinstance(expected, pd.Series):
        pd.testing.assert_series_equal(actual, expected)
    elif isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(actual, expected)
    else:
        xr.testing.assert_identical(actual, expected)


PAIRS = {
    "masked, number": (MASKED.astype(np.float32), np.float32(2)),
    "masks that broadcast": (MASKED[:, None], np.ma.array([[1], [2]], mask=[[0], [1]])),
    "masked, list": (MASKED, [1, 2, 3]),
    "nothing masked": (np.ma.array([1, 2]), 3),
    "all masked": (np.ma.array([1.0, 2.0], mask=True), 3),
    "masked constant": (np.ma.masked, np.ones(2)),
    "empty masked": (np.ma.zeros((0, 2)), 1.0),
    "series": (SERIES, SERIES),
    "series of two names": (SERIES, SERIES.rename("other")),
    "series, array": (np.arange(3), SERIES),
    "series, weak number": (SERIES.astype(np.float32), 2.0),
    "repeated labels": (SERIES.set_axis(list("aab")),) * 2,
    "nullable": (pd.Series([1, None, 3], list("abc"), "Int64"), SERIES),
    "frames": (FRAME, FRAME),
    "frames of one dtype": (FRAME.astype(float), FRAME.astype(int)),
    "frame, row": (FRAME, np.arange(3)),
    "nullable frame": (pd.DataFrame({"a": [1, None], "b": [3, 4]}, dtype="Int32"), 2),
    "by name": (ALONG_X, GRID),
    "transposed": (GRID, GRID.T),
    "outer": (ALONG_X, ALONG_X.rename(x="z")),
    "reordered": (ALONG_X, ALONG_X[::-1]),
    "overlapping": (ALONG_X[:2], ALONG_X[1:]),
    "data array, weak number": (ALONG_X.astype(np.float32), 2.0),
    "data array, array": (GRID, np.arange(3)),
    "no dimensions": (ALONG_X[0], ALONG_X[0]),
    "variable": (ALONG_X.variable, GRID.variable),
    "dataset": (xr.Dataset({"a": ALONG_X, "b": GRID}, {"t": [1, 2]}, {"by": "me"}), ALONG_X[1:]),
}


@pytest.mark.parametrize("pair", PAIRS.values(), ids=PAIRS)
def test_as_a_ufunc_would(pair):
    assert_same(product(*pair), np.multiply(*pair))


def test_masked_elements_do_not_run(any_backend):
    x, count = halvings.with_options(backend=any_backend)(MASKED)
    assert x.tolist() == [[1.0, None, 0.75], [None, 0.5, 1.0]]
    assert count.tolist() == [[2, None, 3], [None, 0, 1]]
    assert np.isnan(x.data[MASKED.mask]).all()
    x[0, 0] = np.ma.masked
    assert not count.mask[0, 0] and not MASKED.mask[0, 0]


def test_masked_scalars():
    assert all(each is np.ma.masked for each in halvings(np.ma.array(-1.0, mask=True)))
    assert halvings(np.ma.array(4.0)) == (1.0, 2)


def test_missing_values_do_not_run():
    _, count = halvings(pd.Series([4.0, None], dtype="Float64"))
    assert_same(count, pd.Series([2, None], dtype="Int64"))
    mixed = pd.DataFrame({"a": [np.nan, 4.0], "b": pd.array([None, 2], "Int64")})
    _, ok = halvings.with_options(max_steps=9).attempt(mixed)
    assert_same(ok, pd.DataFrame({"a": [False, True], "b": pd.array([None, True], "boolean")}))


def test_an_error_has_its_index_in_the_whole_array(any_backend):
    x = MASKED.copy()
    x[1, 1] = -2.0
    with pytest.raises(ValueError, match=r"for element \(1, 1\), where x=-2.0") as caught:
        halvings.with_options(backend=any_backend)(x)
    assert caught.value.index == (1, 1)
    with pytest.raises(ValueError, match=r"for element \(0, 1\)"):
        halvings.with_options(backend=any_backend)(FRAME * [1, -1, 1])


def test_each_result_of_a_dataset_has_every_variable():
    _, count = halvings(xr.Dataset({"b": ALONG_X, "a": 4.0}))
    assert (count.b.values.tolist(), count.a.item()) == ([2, 0, 3], 2)


def test_attempt():
    (x, _), ok = halvings.attempt(np.ma.array([4.0, -1.0, -1.0], mask=[0, 0, 1]))
    assert ok.tolist() == [True, False, None] and np.isnan(x[1])
    for labelled in (SERIES, ALONG_X):
        (_, count), ok = halvings.attempt(labelled - 1)
        assert_same(ok, labelled >= 1)
        assert count.values.tolist() == [2, 0, 3]


@pytest.mark.parametrize("x", [MASKED, SERIES, FRAME * 1.0, GRID], ids=lambda x: type(x).__name__)
def test_derivatives(x):
    value, slope = lw.value_and_grad(dot)(x, weights=np.array([1.0, 2.0]))
    assert_same(value, x + 2.0 * x * x)
    assert_same(slope, 1.0 + 4 * x)


def test_trees_keywords_and_methods():
    class Scaler:
        factor = 2.0

        @lw.elementwise
        def apply(self, point, *rest, mode="sum"):
            return {"total": self.factor * (point["x"] + point["y"] + rest[1]), "mode": mode}

    result = Scaler().apply({"x": ALONG_X, "y": GRID}, None, 1.0, out=None)
    assert result["mode"] == "sum"
    xr.testing.assert_equal(result["total"], 2 * (ALONG_X + GRID + 1))
    assert_same(halvings(limit=SERIES, x=8.0)[1], pd.Series([1, 4, 1], SERIES.index, name="size"))


def test_a_mask_covers_the_arrays_that_an_element_gives():
    both = lw.elementwise(lambda x: xp.asarray([x, -x]))(MASKED[0])
    assert both.tolist() == [[4.0, -4.0], [None, None], [6.0, -6.0]]


def test_xarray_keeps_dask_lazy():
    def never():
        raise AssertionError("computed")

    unready = da.zeros(3, chunks=2).map_blocks(lambda _: never(), meta=np.zeros(0))
    assert halvings(ALONG_X.copy(data=unready))[1].chunks == ((2, 1),)
    assert_same(product(GRID.chunk(x=2), ALONG_X).compute(), np.multiply(GRID, ALONG_X))


def test_xarray_follows_its_option_to_refuse():
    with xr.set_options(arithmetic_join="exact"), pytest.raises(ValueError, match="align"):
        product(ALONG_X, ALONG_X[::-1])


def test_labels_cost_no_trace():
    product(np.ones(2), np.ones(2))
    with logged("trace") as traces:
        for x in (MASKED, SERIES, ALONG_X):
            product(x, x)
    assert traces == []


REFUSED = {
    "labels of 'x' and 'y' differ": lambda: product(SERIES, SERIES[::-1]),
    "labels of 'x' and 'y' differ;": lambda: product(FRAME, FRAME.set_axis(list("xyz"), axis=1)),
    "a Series and a DataFrame": lambda: product(SERIES, FRAME),
    "pandas Series and 'y' is a xarray DataArray": lambda: product(SERIES, ALONG_X),
    "MaskedArray and 'y' is a xarray": lambda: product(MASKED[0], ALONG_X),
    r"the labels are for \(3,\)": lambda: product(SERIES, np.ones((2, 1))),
    r"'x' has shape \(2, 3\), 'y' has shape \(2,\)": lambda: product(MASKED, np.ones(2)),
    "'x' has dtype object": lambda: product(pd.Series(["a"]), 1),
    "'y' is a dask Array": lambda: product(MASKED, da.ones(3)),
    "a result is a dask Array": lambda: dot(SERIES, weights=da.ones(2)),
    "variable names": lambda: product(GRID.to_dataset(name="a"), GRID.to_dataset(name="b")),
    "axes have no labels": lambda: lw.elementwise(lambda x: xp.asarray([x, x]))(ALONG_X),
    "axes have no labels;": lambda: lw.elementwise(lambda x: xp.asarray([x, x]))(SERIES),
    "without out=": lambda: product(MASKED, 1.0, out=np.empty((2, 3))),
    r"pass its \.data": lambda: lw.jit(lambda x: x)(ALONG_X),
    r"pass its \.to_numpy": lambda: lw.blockwise("(n)")(lambda x: x)(FRAME),
    r"pass its \.filled": lambda: lw.vjp(product, MASKED, 1.0),
    "list that holds masked": lambda: product([[1.0, np.ma.masked]], 1.0),
    "whose mask can only": lambda: lw.vmap(lambda x: x)(MASKED),
}


@pytest.mark.parametrize("saying", REFUSED)
def test_refusals(saying):
    with pytest.raises((TypeError, ValueError), match=saying):
        REFUSED[saying]()


def test_no_library_is_imported_to_find_out(tmp_path):
    script = """
        import sys
        import numpy as np
        import loopwise as lw

        assert lw.elementwise(lambda x: x + 1)(np.ma.array([1, 2], mask=[0, 1])).count() == 1
        print({"pandas", "xarray", "dask"} & set(sys.modules))
    """
    assert run_script(tmp_path, script) == "set()"
