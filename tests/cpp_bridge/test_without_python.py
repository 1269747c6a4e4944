"""An export serves programs in C and C++, and builds by hand as its CMakeLists.txt says."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import loopwise as lw
from benchmarks import kernels
from c_programs import COMPILER, STRICT, needs_compiler
from cpp_bridge.building import descend, descend_arguments, thorough
from loopwise import cpp
from support import run_script

pytestmark = needs_compiler
HERE = Path(__file__).parent
kepler = lw.elementwise(kernels.kepler)

PROJECT = """
cmake_minimum_required(VERSION 3.21)
project(user LANGUAGES C CXX)
add_subdirectory(kepler)
add_subdirectory(half)
add_executable(user {source})
target_link_libraries(user PRIVATE {target} half_c)
"""
IN_C = r"""
#include <stdio.h>
#include "half_c.h"
#include "kepler_c.h"

int main(void) {
  double M = 1, e, E;
  loopwise_array a[] = {{&M, LOOPWISE_FLOAT64}, {&e, LOOPWISE_FLOAT64}, {&E, LOOPWISE_FLOAT64}};
  if (half_entry(a, a + 1) != LOOPWISE_OK) return 1;
  if (kepler_entry(a, a + 1, a + 2) != LOOPWISE_OK) return 1;
  printf("%.17g", E);
}
"""
ON_TENSORS = r"""
#include <cstdio>
#include "half_c.h"
#include "kepler_torch.h"
#include <torch/torch.h>

int main() {
  const torch::Tensor M = torch::ones({}, torch::kDouble).requires_grad_(), e = M.detach().div(2);
  const torch::Tensor E = kepler_torch::entry(M, e);
  E.backward();
  const auto [dM, de] = kepler_torch::entry_vjp(M, e, M);
  std::printf("%.17g %.17g %.17g", E.item<double>(), M.grad().item<double>(), de.item<double>());
}
"""


def printed(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def with_cmake(folder):
    cmake = cpp._building._program("cmake")
    printed(cmake, "-S", folder, "-B", folder / "build", f"-DPython_EXECUTABLE={sys.executable}")
    printed(cmake, "--build", folder / "build", "-j", 2)
    return folder / "build"


@pytest.mark.parametrize(
    "sanitizers", ["address,undefined", pytest.param("thread", marks=thorough)]
)
def test_program_is_clean_under_sanitizers(sanitizers, tmp_path):
    cpp.export(descend, *descend_arguments((1,)), directory=tmp_path, bindings="none")
    flags = *STRICT.split(), f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all", "-pthread"
    sources = HERE / "caller.cpp", *tmp_path.glob("*.cpp")
    printed(COMPILER, *flags, "-I", tmp_path, *sources, "-o", tmp_path / "caller")

    v, slot = np.sin(np.arange(60_000.0)).reshape(-1, 3), np.arange(20_000, dtype=np.int32) % 4
    floats = v, 0.25, np.arange(1.0, 5)
    results, pullback = lw.vjp(lambda v, limit, table: descend(v, limit, slot, table)[::2], *floats)
    expected = [*results, *pullback(tuple(map(np.ones_like, results)))]
    found = list(map(float, printed(tmp_path / "caller").split()))
    assert found == pytest.approx(list(map(np.sum, expected)), rel=1e-10)


@thorough
@pytest.mark.parametrize(
    ("bindings", "target", "source", "text"),
    [("none", "kepler_c", "user.c", IN_C), ("torch", "kepler_torch", "user.cpp", ON_TENSORS)],
    ids=["c", "torch"],
)
def test_is_part_of_a_larger_project(bindings, target, source, text, tmp_path):
    cpp.export(kepler, 1.0, 0.5, directory=tmp_path / "kepler", bindings=bindings)
    cpp.export(lambda x: x / 2, 1.0, directory=tmp_path / "half", bindings="none", name="half")
    (tmp_path / "CMakeLists.txt").write_text(PROJECT.format(source=source, target=target))
    (tmp_path / source).write_text(text)
    found = list(map(float, printed(with_cmake(tmp_path) / "user").split()))
    expected = [kepler(1.0, 0.5), *lw.grad(kepler, (0, 1))(1.0, 0.5)]
    assert found == pytest.approx(expected if bindings == "torch" else expected[:1], rel=1e-14)


@thorough
@pytest.mark.parametrize(
    ("bindings", "script"),
    [
        ("numpy", "import kepler_numpy; print(kepler_numpy.entry(1.0, 0.5))"),
        (
            "torch",
            "import glob, torch; torch.ops.load_library(*glob.glob('libkepler_torch.*'))\n"
            "print(torch.ops.kepler_torch.entry(*torch.tensor([1, 0.5]).double()).item())",
        ),
    ],
    ids=["numpy", "torch"],
)
def test_builds_by_hand_for_python(bindings, script, tmp_path):
    folder = with_cmake(cpp.export(kepler, 1.0, 0.5, directory=tmp_path, bindings=bindings))
    assert float(run_script(folder, script, cwd=folder)) == pytest.approx(kepler(1.0, 0.5), 1e-14)


@thorough
def test_libraries_of_one_name_keep_their_own_tables(tmp_path):
    """Built with no CMake, and so with every symbol visible."""

    def module(table):
        folder = tmp_path / str(table[0])
        cpp.export(lw.elementwise(lambda n: table[n]), 0, directory=folder, bindings="none")
        path, sources = folder / "library.so", folder.glob("*.cpp")
        printed(COMPILER, *STRICT.split(), "-shared", "-fPIC", "-pthread", *sources, "-o", path)
        manifest = json.loads((folder / "loopwise.json").read_text())
        return cpp._modules.through_c(path, "lambda_c", manifest)

    modules = [module(np.arange(start, start + 100.0)) for start in (0, 500)]
    assert [each.entry(7) for each in modules] == [7, 507]
