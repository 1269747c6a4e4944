"""Runs the code in the README, the manual, the docstrings and the examples."""

import ast
import doctest
import re
import runpy
from pathlib import Path

import pytest

from loopwise import xp

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    """`python` blocks run as files, and `pycon` blocks as sessions, in one namespace.

    A block that cannot run here, such as one that needs numba, is marked `py`.
    """
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "manual"}
    runner = doctest.DocTestRunner(optionflags=FLAGS)
    blocks = re.findall(r"^```(python|pycon)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
    for number, (language, code) in enumerate(blocks):
        if language == "python":
            path = tmp_path / f"block{number}.py"
            path.write_text(code, "utf-8")
            exec(compile(code, str(path), "exec"), namespace)
        else:
            session = doctest.DocTestParser().get_doctest(code, {}, page.name, str(page), 0)
            session.globs = namespace
            runner.run(session, clear_globs=False)
    assert runner.failures == 0


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.M | re.S)
    titles = re.findall(r"^#+ (.*)", prose, re.M)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    """When the page is read in the repository. `make docs` checks those of the site."""
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def docstrings_with_examples():
    for path in sorted((ROOT / "src").rglob("*.py")):
        if ">>> " in (source := path.read_text("utf-8")):
            for node in ast.walk(ast.parse(source)):
                is_definition = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
                if is_definition and ">>> " in (text := ast.get_docstring(node) or ""):
                    name = getattr(node, "name", "")
                    yield pytest.param(text, id=f"{path.parent.name}/{path.stem}:{name}")


@pytest.mark.parametrize("text", list(docstrings_with_examples()))
def test_docstring(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(optionflags=FLAGS)
    runner.run(doctest.DocTestParser().get_doctest(text, {}, "docstring", None, 0))
    assert runner.tries and not runner.failures


def test_manual_lists_every_function():
    page = (ROOT / "docs" / "functions.md").read_text("utf-8")
    tool = runpy.run_path(str(ROOT / "tools" / "list_functions.py"))
    assert tool["updated"](page) == page, "run tools/list_functions.py"
    by_hand = set(re.findall(r"`(\w+)`", page.partition(tool["START"])[0]))
    assert {name for name in vars(xp) if name[0] != "_"} - by_hand == set()


def test_kepler_example(capsys):
    runpy.run_path(str(ROOT / "examples" / "kepler.py"), run_name="__main__")
    assert capsys.readouterr().out.count("largest residual") == 2


def test_radial_velocity_example(tmp_path):
    example = runpy.run_path(str(ROOT / "examples" / "radial_velocity.py"))
    fits = example["main"](tmp_path / "fit.png")
    assert fits["torch"] == pytest.approx(fits["JAX"], rel=1e-3)
    assert fits["torch"] == pytest.approx(example["TRUTH"], rel=0.05)
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")
