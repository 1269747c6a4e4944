"""Folders that a release wrote still load, and are still known as an export's own.

Never write an archive again; add one for each new format. Each has a folder for each binding, of:

    @lw.blockwise("(2),()")
    def halve(v, limit):
        if limit <= 0:
            raise ValueError(f"the limit {limit} is not positive")
        steps = 0
        while v[0] > limit:
            v, steps = v / 2, steps + 1
        return v * limit, steps
"""

import tarfile
from pathlib import Path

import numpy as np
import pytest

from c_programs import needs_compiler
from cpp_bridge.building import OnArrays, each_binding
from loopwise import cpp


@pytest.fixture(params=range(1, cpp._directory.FORMAT + 1))
def stored(request, tmp_path):
    with tarfile.open(Path(__file__).with_name(f"format_{request.param}.tar.gz")) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # new in 3.11.4
        archive.extractall(tmp_path)
    return tmp_path


@needs_compiler
@each_binding
def test_loads(stored, bindings):
    module = cpp.load(stored / bindings)
    module = OnArrays(module) if bindings == "torch" else module
    v = np.array([[8.0, 4.0], [1.0, 2.0]])
    np.testing.assert_equal(module.entry(v, 3.0), ([[6, 3], [3, 6]], [2, 0]))
    np.testing.assert_equal(module.entry_vjp(v, 3.0, np.ones(2)), ([[0.75, 0.75], [3, 3]], 6))
    with pytest.raises(ValueError, match=r"the limit -1\.0 is not positive"):
        module.entry(v, -1.0)


@pytest.mark.parametrize("bindings", ["none", "numpy", "torch"])
def test_a_new_export_replaces_it(stored, bindings):
    folders = stored / bindings, stored / "new"
    for folder in folders:
        cpp.export(lambda x: -x, 1.0, directory=folder, bindings=bindings)
    replaced, new = ({x.name: x.read_bytes() for x in folder.iterdir()} for folder in folders)
    assert replaced == new
