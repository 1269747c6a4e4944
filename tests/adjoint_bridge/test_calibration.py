"""The example with scikit-fem, on a small mesh. It exits if the saved law gives another answer."""

import numpy as np
import pyadjoint
import pytest

from examples import calibration
from loopwise.adjoint import Array


def test_the_parameters_are_recovered_and_the_law_is_saved(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(calibration, "NOISE", 2e-4)  # there are few nodes to average it over
    assert calibration.main(tmp_path, rows=2) == pytest.approx(calibration.TRUTH, rel=0.03)
    printed = capsys.readouterr()
    assert "On 108 cells" in printed.out and "misfit=" in printed.err
    assert (tmp_path / "calibration.png").read_bytes().startswith(b"\x89PNG")


def test_the_adjoint_of_the_solve():
    parameters = Array(calibration.TRUTH)
    u = calibration.Equilibrium(calibration.Beam(2), parameters).displacements
    rf = pyadjoint.ReducedFunctional(np.sum(u * u), pyadjoint.Control(parameters))
    rate = pyadjoint.taylor_test(rf, parameters, Array(calibration.TRUTH * [1, -0.5, 0.3]))
    assert rate == pytest.approx(2, abs=0.05)
