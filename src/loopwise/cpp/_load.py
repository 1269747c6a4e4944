"""Builds an export, keeps the library in the disk cache, and opens it."""

import hashlib
import importlib
import os
import sys
import sysconfig
import tempfile
from collections.abc import Mapping
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import ModuleType
from typing import Any

from loopwise._backends.native import cache, target
from loopwise._extras import require
from loopwise._locks import COMPILING
from loopwise.cpp import _building, _directory, _modules
from loopwise.cpp._bindings import BINDINGS

# A library cannot be closed, and torch takes each operator only once.
_OPENED: dict[str, ModuleType] = {}


def load(directory: str | os.PathLike[str]) -> ModuleType:
    """Build what `export` wrote in a directory, and return it as a module.

    The first load needs a C++17 compiler and the `cpp` extra. Later ones come from the disk cache,
    until a source, `CXX`, `CXXFLAGS` or `LDFLAGS` changes. This runs the directory's code, so
    load only what you trust.

    Returns
    -------
    module
        It has `entry(*args)`, `entry_vjp(*args, *cotangents)` and `set_logging(is_on)`. Those of
        the torch binding work on tensors. The others work on NumPy's arrays, and also have
        `set_threads(count)`.

    Raises
    ------
    RuntimeError
        If there is no compiler, or the build fails.
    """
    folder = Path(directory)
    manifest = _directory.read_manifest(folder)
    sources = _directory.read_sources(folder, manifest)
    name = f"{manifest['name']}_{BINDINGS[manifest['bindings']][0]}"
    options, version = _host(manifest["bindings"])
    variables = [os.environ.get(each) for each in _building.VARIABLES]
    machine = sysconfig.get_platform(), target.host().cpu
    key = hashlib.sha256(
        repr((manifest, sources, version, variables, machine)).encode()
    ).hexdigest()
    space = f"{name}_{key[:12]}"
    if manifest["bindings"] == "torch":
        options["LOOPWISE_TORCH_NAMESPACE"] = space
    if key not in _OPENED:
        library = cache.cached(name, key, lambda: _building.build(sources, name, options))
        with COMPILING:
            if key not in _OPENED:
                _OPENED[key] = _opened(library, name, space, manifest)
    return _OPENED[key]


def _host(bindings: str) -> tuple[dict[str, str], str]:
    """What CMake must be told of the library that is bound, and what a build of it depends on."""
    if bindings == "torch":
        require("loopwise.cpp.load", "torch", "torch")
        torch = importlib.import_module("torch")
        return {"TORCH_ROOT": torch.__path__[0]}, f"{torch.__version__} {torch.__path__[0]}"
    if bindings == "numpy":
        require("loopwise.cpp.load", "cpp", "nanobind")
        nanobind = importlib.import_module("nanobind")
        options = {"Python_EXECUTABLE": sys.executable, "nanobind_ROOT": nanobind.cmake_dir()}
        return options, f"{nanobind.__version__} {EXTENSION_SUFFIXES[0]}"
    return {}, ""


def _opened(library: bytes, name: str, space: str, manifest: Mapping[str, Any]) -> ModuleType:
    """From a file of its own, so that deleting or damaging the cache cannot harm running code."""
    with tempfile.TemporaryDirectory(prefix="loopwise-", ignore_cleanup_errors=True) as folder:
        path = Path(folder, name + EXTENSION_SUFFIXES[-1])
        path.write_bytes(library)
        if manifest["bindings"] == "torch":
            return _modules.on_tensors(path, name, space, manifest)
        if manifest["bindings"] == "numpy":
            return _modules.extension(path, name)
        return _modules.through_c(path, name, manifest)
