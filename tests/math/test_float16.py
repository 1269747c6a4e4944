"""float16 arrays are widened on the way in, and rounded once on the way out."""

import numpy as np

import loopwise as lw
from loopwise import xp

POSITIVE = np.arange(0x7C00, dtype=np.uint16).view(np.float16)
EVERY = np.concatenate([POSITIVE, -POSITIVE, np.array([np.inf, -np.inf, np.nan], np.float16)])


def test_every_float16_widens_exactly(draw, assert_identical):
    widen = lw.elementwise(lambda x, one: x * one, backend="native")
    assert_identical(widen(EVERY, draw.array(1)), draw.array(EVERY), EVERY)


def test_every_float16_survives_a_round_trip(native, assert_identical):
    assert_identical(native("negative", EVERY), -EVERY, EVERY)


def test_narrowing_rounds_to_nearest_even(draw, assert_identical):
    steps = np.append(draw.array(POSITIVE), draw.array(2.0**16))
    ties = (steps[:-1] + steps[1:]) / 2
    x = np.concatenate(
        [ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), draw.special(), draw.anything()]
    )
    x = np.concatenate([x, -x])
    narrow = lw.elementwise(lambda x: xp.astype(x, np.float16), backend="native")
    with np.errstate(over="ignore"):
        expected = x.astype(np.float16)
    # The rounded value is held in float32, like every float16 inside a kernel.
    assert_identical(narrow(x), expected.astype(np.float32), x)


def test_functions_of_float16_compute_in_float32(native, assert_identical):
    expected = native("sin", EVERY.astype(np.float32)).astype(np.float16)
    assert_identical(native("sin", EVERY), expected, EVERY)
