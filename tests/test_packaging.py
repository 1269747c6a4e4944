import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import loopwise as lw
from support import run_script

ROOT = Path(__file__).parents[1]
USE = """
    import loopwise as lw

    @lw.elementwise
    def halvings(x):
        n = 0
        while x > 1:
            x, n = x / 2, n + 1
        return n

    print(halvings([1.0, 1000.0]), lw.__file__)
"""


def pip(command, *args):
    flags = ["--quiet", "--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run([sys.executable, "-m", "pip", command, *flags, *map(str, args)], check=True)


def assert_runs_from(source, folder):
    pip("install", "--target", folder / "site", source)
    # With no PATH, there is no C compiler to find.
    variables = os.environ | {"PYTHONPATH": str(folder / "site"), "PATH": ""}
    printed = run_script(folder, USE, cwd=folder, env=variables)
    assert printed == f"[ 0 10] {folder / 'site' / 'loopwise' / '__init__.py'}"


def test_wheel_is_pure_and_runs_outside_the_checkout(tmp_path):
    pip("wheel", "--wheel-dir", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("loopwise-*-py3-none-any.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert "loopwise/py.typed" in names and any(name.endswith("/LICENSE") for name in names)
    assert_runs_from(wheel, tmp_path)


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")
def test_installs_from_a_git_url(tmp_path):
    assert_runs_from(f"git+{ROOT.as_uri()}", tmp_path)


def test_import_is_light(tmp_path):
    script = """
    import sys
    import loopwise
    print(*sorted({name.partition(".")[0] for name in sys.modules}))
    """
    assert not {"torch", "jax", "scipy", "numba", "mpmath", "dask", "pandas", "xarray"} & set(
        run_script(tmp_path, script).split()
    )


def test_only_the_documented_names_are_public():
    imported_apart = {"special", "solve", "random", "torch", "onnx", "adjoint", "cpp"}
    assert {name for name in vars(lw) if name[0] != "_"} - imported_apart == set(lw.__all__)
