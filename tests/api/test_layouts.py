import numpy as np
import pytest

import loopwise as lw
from support import peak_bytes

combine = lw.elementwise(lambda a, b: a * 2 - b if a > b else a + b)


def expected(a, b):
    return np.where(a > b, a * 2 - b, a + b)


def unaligned(array):
    shifted = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    shifted[...] = array
    return shifted


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def field_of_records(array):
    records = np.zeros(array.shape, [("pad", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


LAYOUTS = {
    "steps": lambda a: a[::2, 1::3, ::5],
    "negative strides": lambda a: a[::-1, :, ::-1],
    "short rows": lambda a: a[:, :, :3],
    "fortran": np.asfortranarray,
    "transposed": lambda a: a.transpose(1, 2, 0),
    "broadcast": lambda a: np.broadcast_to(a[:, :1], a.shape),
    "unaligned": unaligned,
    "read-only": read_only,
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder()),
    "field": field_of_records,
    "empty": lambda a: a[:, :0],
    "0-d": lambda a: a[3, 2, 1, ...],
    "one": lambda a: a[:1, :1, 4:5],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["f8", "f4", "i2", "i1"])
def test_any_layout_is_as_a_plain_copy(layout, dtype, backend):
    values = np.random.default_rng(0).uniform(-40, 40, (2, 7, 11, 601)).astype(dtype)
    a, b = (LAYOUTS[layout](each) for each in values)
    result = combine.with_options(backend=backend)(a, b)
    np.testing.assert_array_equal(result, expected(a, b), strict=True)


@pytest.mark.parametrize("size", [1, 2, 3, 15, 16, 17, 63, 65, 511, 513, 8193, 300_007])
def test_every_length_writes_exactly_its_elements(size):
    a, buffer = np.arange(size, dtype=float), np.full(size + 200, -7.0)
    combine(a, 5.0, out=buffer[100:-100])
    np.testing.assert_array_equal(buffer, np.pad(expected(a, 5.0), 100, constant_values=-7))


def test_broadcasting(any_backend):
    a, b = np.arange(30.0).reshape(5, 1, 6), np.arange(4.0).reshape(4, 1) * 9
    np.testing.assert_array_equal(combine.with_options(backend=any_backend)(a, b), expected(a, b))


def test_highest_rank(backend):
    a = np.arange(6.0).reshape(3, *[1] * 62, 2)[::-1]
    np.testing.assert_array_equal(combine.with_options(backend=backend)(a, 2.0), expected(a, 2.0))


def test_inputs_are_not_copied():
    a = np.arange(4_000_000, dtype=">f8")[::-2].reshape(-1, 1000).T
    row, out = np.arange(2000.0), np.empty((1000, 2000), "f4")
    assert peak_bytes(lambda: combine(a, row, out=out)) < a.nbytes / 100


@pytest.mark.parametrize("layout", ["steps", "fortran", "unaligned", "big-endian", "0-d"])
def test_out_of_any_layout(layout, any_backend):
    out = LAYOUTS[layout](np.zeros((4, 5, 30)))
    a = np.arange(out.size, dtype=float).reshape(out.shape)
    assert combine.with_options(backend=any_backend)(a, 9.0, out=out) is out
    np.testing.assert_array_equal(out, expected(a, 9.0))


@pytest.mark.parametrize(
    ("source", "target"),
    [(np.s_[:], np.s_[:]), (np.s_[:-1], np.s_[1:]), (np.s_[::-1], np.s_[:]), (np.s_[:1], np.s_[:])],
)
def test_out_overlapping_an_input(source, target, backend):
    a = np.arange(50_000.0) + 20
    result = np.broadcast_to(expected(a[source], 9.0), a[target].shape)
    combine.with_options(backend=backend)(a[source], 9.0, out=a[target])
    np.testing.assert_array_equal(a[target], result)


def test_out_overlapping_a_table(backend):
    table = np.arange(50_000.0)
    f = lw.elementwise(lambda i: table[i], backend=backend)
    f(np.arange(50_000)[::-1], out=table)
    np.testing.assert_array_equal(table, np.arange(50_000.0)[::-1])


def test_out_casts_broadcasts_and_may_be_a_tuple(any_backend):
    f = lw.elementwise(lambda x: (x / 3, int(x)), backend=any_backend)
    first = np.empty((2, 2), "f4")
    result = f([1.0, 2.0], out=(first, None))
    assert result[0] is first and result[1].tolist() == [[1, 2], [1, 2]]
    np.testing.assert_array_equal(first, np.float32([[1 / 3, 2 / 3]] * 2))
    assert f.attempt([3.0, 6.0], out=(first, None))[1].all() and first[1, 1] == 2


def test_parameter_named_out_is_just_a_parameter():
    assert lw.elementwise(lambda x, out: x + out)([1], out=[2]).tolist() == [3]


@pytest.mark.parametrize(
    ("out", "error", "saying"),
    [
        (np.zeros(4), ValueError, r"'out' has shape \(4,\)"),
        (np.zeros(1), ValueError, r"'out' has shape \(1,\)"),
        (np.zeros(3, int), TypeError, "'out' has dtype int64, which cannot hold a float64"),
        (np.zeros(3, complex), TypeError, "'out' has dtype complex128"),
        (read_only(np.zeros(3)), ValueError, "'out' is read-only"),
        ([0, 0, 0], TypeError, "'out' must be a NumPy array"),
        ((np.zeros(3), np.zeros(3)), ValueError, "'out' holds 2 arrays"),
    ],
)
def test_bad_out_is_named_and_untouched(out, error, saying, any_backend):
    with pytest.raises(error, match=saying):
        combine.with_options(backend=any_backend)(np.ones(3), 2.0, out=out)
    assert not np.any(out)


def test_in_place_failure_reports_the_original_argument(backend):
    @lw.elementwise(backend=backend)
    def f(x):
        assert x != 1000
        return -x

    x = np.arange(5000.0)
    with pytest.raises(AssertionError, match=r"x=1000.0"):
        f(x, out=x)


def test_result_too_large_is_an_error():
    huge = np.broadcast_to(1.0, (2**29, 1))
    with pytest.raises((MemoryError, ValueError)):
        combine(huge, huge.T)
