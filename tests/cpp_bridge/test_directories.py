"""What export writes and refuses to write, and what load makes of a directory."""

import functools
import json
import os
import re
from pathlib import Path

import numpy as np
import pytest

import loopwise as lw
from c_programs import needs_compiler
from loopwise import cpp
from loopwise._codegen import c
from support import logged


@lw.elementwise
def double(x):
    assert x < 100
    return 2 * x


def export(folder, function=double, bindings="none", **kwargs):
    return cpp.export(function, np.ones(2), directory=folder, bindings=bindings, **kwargs)


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("bindings", ["none", "numpy", "torch"])
def test_text_is_repeatable_and_holds_no_path(bindings, tmp_path):
    first = contents(export(tmp_path / "a" / "b", bindings=bindings))
    assert first == contents(export(str(tmp_path / "c"), double.with_options(), bindings))
    for folder in (Path(__file__).parent, Path(lw.__file__).parent, tmp_path):
        assert not any(str(folder).encode() in data for data in first.values())


def test_only_the_binding_knows_its_library(tmp_path):
    plain, on_tensors = (contents(export(tmp_path / x, bindings=x)) for x in ("none", "torch"))
    shared = {name for name in plain if plain[name] == on_tensors.get(name)}
    assert {"double_kernel.h", "double_loops.cpp", "loopwise_runtime.h"} <= shared
    assert not any(word in plain[x] for x in shared for word in (b"torch", b"ATen", b"Python.h"))


def test_the_runtime_is_named_after_its_text(tmp_path, monkeypatch):
    def namespaces(folder):
        text = b"".join(contents(export(tmp_path / folder)).values())
        return set(re.findall(rb"inline namespace (\w+)", text))

    (before,), later = namespaces("before"), tmp_path / c.SCALARS.name
    later.write_text(f"{c.SCALARS.read_text()}// a change\n")
    monkeypatch.setattr(c, "SCALARS", later)
    (after,) = namespaces("after")
    assert before != after


def test_replaces_an_earlier_export_and_nothing_else(tmp_path):
    export(tmp_path / "used", bindings="torch")
    (tmp_path / "used" / "notes.txt").write_text("mine")
    (tmp_path / "used" / "double_torch.h").write_text("edited")
    for folder in ("used", "new"):
        export(tmp_path / folder, lw.elementwise(lambda x: -x), name="minus")
    kept = {"notes.txt": b"mine", "double_torch.h": b"edited"}
    assert contents(tmp_path / "used") == contents(tmp_path / "new") | kept


def test_leaves_the_files_that_would_not_change(tmp_path):
    header = export(tmp_path) / "loopwise_runtime.h"
    header.write_bytes(header.read_bytes().replace(b"\n", b"\r\n"))
    os.utime(header, (0, 0))
    export(tmp_path, name="other")
    assert header.stat().st_mtime == 0


@pytest.mark.parametrize("name", ["CMakeLists.txt", "double_kernel.h", "loopwise.json"])
@pytest.mark.parametrize("is_second", [False, True])
@pytest.mark.parametrize(
    "make", [lambda x: x.write_text("mine"), Path.touch, Path.mkdir, lambda x: x.symlink_to("gone")]
)
def test_never_overwrites_what_it_did_not_write(name, is_second, make, tmp_path):
    if is_second:
        (export(tmp_path) / name).unlink()
    make(tmp_path / name)
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match=name):
        export(tmp_path, bindings="numpy")
    assert contents(tmp_path) == before


def test_a_full_disk_leaves_the_earlier_export(tmp_path, monkeypatch):
    before, write = contents(export(tmp_path)), Path.write_bytes

    def failing(path, data):
        write(path, data[:10])
        if b'"format"' in data:
            raise OSError("no space left")

    monkeypatch.setattr(Path, "write_bytes", failing)
    with pytest.raises(OSError, match="no space"):
        export(tmp_path, name="other")
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("function", "options", "error", "message"),
    [
        (double, {"bindings": "c"}, ValueError, "bindings must be"),
        (double, {"bindings": None}, ValueError, "bindings must be"),
        (double, {"name": "../up"}, ValueError, "name must be"),
        (double, {"name": ""}, ValueError, "name must be"),
        (3, {}, TypeError, "needs a function"),
        (lw.jit(lambda x: "text"), {}, TypeError, "returns no numbers"),
        (lw.elementwise(lambda x: print(x)), {}, lw.TraceError, "print"),
        (functools.partial(lw.elementwise(lambda a, x: a * x), np.ones(2)), {}, TypeError, "'a'"),
        (lw.vmap(lambda x: 1.0, out_axes=None), {}, ValueError, "None in out_axes"),
    ],
)
def test_bad_input_writes_nothing(function, options, error, message, tmp_path):
    with pytest.raises(error, match=message):
        export(tmp_path / "new", function, **options)
    assert contents(tmp_path) == {}


def test_refuses_a_file_as_its_folder(tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(NotADirectoryError, match="not a folder"):
        export(tmp_path / "file")


def test_load_says_what_is_wrong_with_a_folder(tmp_path):
    with pytest.raises(FileNotFoundError, match="holds no export"):
        cpp.load(tmp_path)
    path = export(tmp_path) / "loopwise.json"
    sound = json.loads(path.read_text())
    for change, message in [
        ({"format": 2}, "needs a later loopwise"),
        ({"bindings": "rust"}, "not the manifest"),
        ({"name": "../up"}, "not the manifest"),
        ({"entry": {"arguments": [["x"]], "results": 1}}, "not the manifest"),
        ({"entry": {"arguments": [["x", "object"]], "results": 1}}, "not the manifest"),
        ({"files": {"../outside": 64 * "0"}}, "not the manifest"),
        ({"files": {"double_c.h": ""}}, "not the manifest"),
    ]:
        path.write_text(json.dumps(sound | change))
        with pytest.raises(ValueError, match=message):
            cpp.load(tmp_path)
    path.write_text(json.dumps(sound))
    (tmp_path / "double_c.h").unlink()
    with pytest.raises(FileNotFoundError, match=r"lacks double_c\.h"):
        cpp.load(tmp_path)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"PATH": "", "CXX": ""}, r"no C\+\+ compiler was found"),
        ({"CXX": "gone++ -O2"}, "CXX names"),
    ],
)
def test_missing_compiler(variables, message, tmp_path, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(RuntimeError, match=message):
        cpp.load(export(tmp_path))


@needs_compiler
def test_load_caches_by_the_sources(tmp_path, monkeypatch):
    folder = export(tmp_path / "a folder; with $odd 'marks'")
    before = contents(folder)
    module = cpp.load(folder)
    assert module.entry(4.0) == 8 and cpp.load(folder) is module and contents(folder) == before

    with monkeypatch.context() as patch, logged("cache hit") as hits:
        patch.setattr(cpp._load, "_OPENED", {})
        patch.setenv("PATH", "")
        assert cpp.load(export(tmp_path / "elsewhere")).entry(4.0) == 8 and len(hits) == 1

    # With too few pointers for its results, the library would write to any address.
    with monkeypatch.context() as patch:
        patch.setattr(cpp._load, "_OPENED", {})
        opened = cpp._load._opened
        stale = {"entry": {"arguments": [["x", "float64"]], "results": 0}}
        patch.setattr(cpp._load, "_opened", lambda *args: opened(*args[:3], args[3] | stale))
        with pytest.raises(ValueError, match="does not describe its sources"):
            cpp.load(folder)

    (folder / "double_c.h").write_text("#error an edit\n")
    (folder / "loopwise_c_binding.h").write_text("")
    with pytest.raises(RuntimeError, match=r"could not build double_c:(.|\n)*#error an edit"):
        cpp.load(folder)
