"""Builds an export with its own CMake project, so that what is loaded is what would be shipped."""

import os
import shlex
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Mapping
from pathlib import Path

# The variables that CMake reads, and that change what it makes.
VARIABLES = "CXX", "CXXFLAGS", "LDFLAGS"
_COMPILERS = "c++", "g++", "clang++", "cl"
_LINES_SHOWN = 60


def build(sources: Mapping[str, bytes], target: str, options: Mapping[str, str]) -> bytes:
    """The library's file. The sources are copied, so that the user's folder gains nothing."""
    _check_compiler()
    if not (cmake := _program("cmake")):
        raise RuntimeError("building C++ needs CMake; install it with pip install 'loopwise[cpp]'")
    with tempfile.TemporaryDirectory(prefix="loopwise-") as temporary:
        folder = Path(temporary)
        for name, data in sources.items():
            (folder / name).write_bytes(data)
        settings = {**options, "CMAKE_BUILD_TYPE": "Release"}
        for kind in ("LIBRARY", "RUNTIME"):
            settings[f"CMAKE_{kind}_OUTPUT_DIRECTORY_RELEASE"] = str(folder / "out")
        configure = [cmake, "-S", ".", "-B", "build", *(f"-D{k}={v}" for k, v in settings.items())]
        if ninja := _program("ninja"):
            configure += "-GNinja", f"-DCMAKE_MAKE_PROGRAM={ninja}"
        _run(configure, folder, target)
        jobs = str(os.cpu_count() or 1)
        _run([cmake, "--build", "build", "--config", "Release", "-j", jobs], folder, target)
        (library,) = (folder / "out").glob(f"*{target}.*")
        return library.read_bytes()


def _program(name: str) -> str | None:
    """pip's comes first, as its environment need not be active."""
    return shutil.which(name, path=sysconfig.get_path("scripts")) or shutil.which(name)


def _check_compiler() -> None:
    if chosen := os.environ.get("CXX", "").strip():
        if not (shutil.which(chosen) or shutil.which(shlex.split(chosen)[0])):
            raise RuntimeError(f"the C++ compiler that CXX names, {chosen!r}, was not found")
    elif not any(map(shutil.which, _COMPILERS)):
        raise RuntimeError(
            "no C++ compiler was found. Install one for C++17, such as g++ or clang++, "
            "and put it on the PATH or name it in the variable CXX"
        )


def _run(command: list[str], folder: Path, target: str) -> None:
    done = subprocess.run(
        command,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        check=False,
    )
    if done.returncode:
        lines = done.stdout.decode(errors="replace").splitlines()
        first = next((n for n, line in enumerate(lines) if "error" in line.lower()), len(lines))
        start = max(min(first - 2, len(lines) - _LINES_SHOWN), 0)
        shown = "\n".join(lines[start : start + _LINES_SHOWN])
        raise RuntimeError(f"the C++ compiler could not build {target}:\n{shown}")
