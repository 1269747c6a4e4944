"""Programs that were written against public names keep working."""

import inspect
from pathlib import Path

import pytest

import public_api

REFERENCE = Path(__file__).parents[1] / "docs" / "reference"


@pytest.fixture(scope="module")
def lines():
    return public_api.current()


def test_nothing_is_removed_or_changed_incompatibly(lines):
    assert public_api.broken(public_api.recorded(), lines) == []


def test_additions_are_recorded(lines):
    assert sorted({*lines} - {*public_api.recorded()}) == [], "run `make public-api`"


@pytest.mark.parametrize("module", public_api.modules())
def test_module_is_documented(module):
    """A name needs a docstring, unless its page or the docstring of its class describes it."""
    page = (REFERENCE / f"{module}.md").read_text("utf-8")
    assert f"::: {module}\n" in page or f"functions in {module} -->" in page
    named = [(name, value, page) for name, value in public_api.exported(module).items()]
    for cls in [value for _, value, _ in named if inspect.isclass(value)]:
        members = public_api.members(cls).items()
        named += [(name, value, cls.__doc__) for name, value in members if name[0] != "_"]
    for name, value, text in named:
        has_own = (callable(value) or isinstance(value, property)) and value.__doc__
        assert has_own or f"`{name}`" in text, f"{name} needs a docstring"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("f(a)", "f(a, b=1, *rest, c=2, **more)"),
        ("f(a)", "f(a=0)"),
        ("f(a, /)", "f(b)"),
        ("f(a, *, b=1, c=2)", "f(a, c=2, *, b=1)"),
        ("f(*args, **kwargs)", "f(*rest, b=1, **more)"),
        ("f", "f(a)"),
    ],
)
def test_compatible_change_is_allowed(old, new):
    assert public_api.broken([old], [new, "g"]) == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("f", "g"),
        ("f()", "f"),
        ("f(a)", "f()"),
        ("f(a)", "f(b)"),
        ("f(a)", "f(a, /)"),
        ("f(a)", "f(*, a)"),
        ("f(a)", "f(a, b)"),
        ("f(a)", "f(a, *, b)"),
        ("f(a, b)", "f(b, a)"),
        ("f(a=1)", "f(a)"),
        ("f(a=1)", "f(a=1.0)"),
        ("f(a, /)", "f(*, a)"),
        ("f(*, a)", "f(a, /)"),
        ("f(x, /, *, a)", "f(a)"),
        ("f(*args)", "f(a=1, *args)"),
        ("f(**options)", "f(a=1)"),
        ("E is a builtins.ValueError", "E is a builtins.TypeError"),
        ("option max_steps=10", "option max_steps=20"),
    ],
)
def test_incompatible_change_is_refused(old, new):
    assert public_api.broken([old], [new]) == [old]


def test_recording_only_adds(monkeypatch, tmp_path):
    monkeypatch.setattr(public_api, "SNAPSHOT", tmp_path / "api.txt")
    public_api.SNAPSHOT.write_text(public_api.HEADER + "f(a)\n")
    monkeypatch.setattr(public_api, "current", lambda: ["f(a, b=1)", "g"])
    public_api.record()
    monkeypatch.setattr(public_api, "current", lambda: ["f(a, b=1)", "h"])
    with pytest.raises(SystemExit, match=r"these:\ng$"):
        public_api.record()
    assert public_api.recorded() == ["f(a, b=1)", "g"]
