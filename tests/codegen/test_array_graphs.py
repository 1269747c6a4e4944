import numpy as np
import pytest

import graphs
from native_graphs import assert_right_in_every_mode


@pytest.mark.parametrize("name", graphs.CASES)
def test_cases(name):
    region = graphs.CASES[name]
    assert_right_in_every_mode(
        region, graphs.random_inputs(region, np.random.default_rng(0), (11,))
    )
