"""Runs the code in the README, the manual, the docstrings and the examples."""

import doctest
import re
import runpy
from pathlib import Path

import pytest

import loopwise as lw
from loopwise import xp

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path):
    """`python` blocks run as files, and `pycon` blocks as sessions, in one namespace."""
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", page.read_text("utf-8"))
    assert [each for each in targets if not (page.parent / each).exists()] == []


@pytest.mark.parametrize(
    "documented",
    [
        lw.elementwise,
        lw.Environment,
        lw.grad,
        lw.custom_jvp,
        lw.implicit,
        lw.blockwise,
        lw.jit,
        lw.vmap,
        lw.while_loop,
        lw.fori_loop,
        lw.scan,
        lw.scan_until,
        lw.cond,
        lw.switch,
    ],
)
def test_docstring(documented):
    runner = doctest.DocTestRunner(optionflags=FLAGS)
    runner.run(doctest.DocTestParser().get_doctest(documented.__doc__, {}, "docstring", None, 0))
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
