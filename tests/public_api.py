"""Describes the public API as lines of text, and says whether new lines keep old promises.

`make public-api` runs this file, which records additions in `public_api.txt`.
"""

import ast
import dataclasses
import importlib
import inspect
import re
import sys
from inspect import Parameter
from pathlib import Path

import loopwise as lw
from loopwise._options import Options

PACKAGE = Path(lw.__file__).parent
SNAPSHOT = Path(__file__).with_suffix(".txt")
HEADER = "# What programs may rely on. `make public-api` records additions; nothing is removed.\n"

_NO_PROTOCOL = {"__init__", "__repr__", "__reduce__", "__getattr__", "__setattr__"}
_NO_PROTOCOL |= {"__annotate__", "__annotate_func__"}  # which Python 3.14 makes of annotations
_STANDARD = ("__version__", "__array_api_version__", "__array_namespace_info__")


def modules():
    """The names of the modules that have no underscore in front of any part."""
    paths = (path.relative_to(PACKAGE.parent).with_suffix("") for path in PACKAGE.rglob("*.py"))
    names = (".".join(path.parts).removesuffix(".__init__") for path in paths)
    return sorted(name for name in names if "._" not in name)


def exported(module_name):
    module = importlib.import_module(module_name)
    names = getattr(module, "__all__", [name for name in vars(module) if name[0] != "_"])
    values = {name: getattr(module, name) for name in names}
    return {name: value for name, value in values.items() if not inspect.ismodule(value)}


def members(cls):
    """Those that loopwise wrote, since what is inherited varies with Python and other libraries."""
    found = {}
    for base in filter(_is_ours, reversed(cls.__mro__)):
        for name, value in vars(base).items():
            file = Path(value.__code__.co_filename) if inspect.isfunction(value) else Path()
            is_protocol = name.endswith("__") and PACKAGE in file.parents
            if name[0] != "_" or (is_protocol and name not in _NO_PROTOCOL):
                found[name] = value
    return found


def _is_ours(value):
    return value.__module__.partition(".")[0] == "loopwise"


def _parameters(function, *, skip=0):
    listed = list(inspect.signature(function).parameters.values())[skip:]
    bare = [each.replace(annotation=each.empty) for each in listed if each.name[0] != "_"]
    return str(inspect.Signature(bare)).replace("=Ellipsis", "=...")


def _describe_members(name, cls):
    for member, value in members(cls).items():
        is_method = inspect.isfunction(value) and member[0] != "_"
        yield f"{name}.{member}{_parameters(value, skip=1) if is_method else ''}"


def _describe(name, value):
    if inspect.isclass(value) and _is_ours(value):
        has_own_init = inspect.isfunction(value.__init__)
        yield name + (_parameters(value.__init__, skip=1) if has_own_init else "")
        for base in value.__mro__[1:]:
            if "._" not in base.__module__ and base not in (object, BaseException):
                package = base.__module__.partition(".")[0]
                yield f"{name} is a {package}.{base.__name__}"
        if dataclasses.is_dataclass(value):
            yield from (f"{name}.{field.name}" for field in dataclasses.fields(value))
        yield from _describe_members(name, value)
    elif isinstance(value, lw.Function):
        yield name + _parameters(value)
        yield f"{name} is a loopwise.Function"
    else:
        yield name + (_parameters(value) if inspect.isfunction(value) else "")


def _results():
    """Objects whose classes have no public name, or whose attributes are not their class's."""

    @lw.elementwise(backend="numpy", max_steps=1)
    def forever(x):
        while x > 0:
            x += 1
        return x

    try:
        forever(1.0)
    except lw.StepLimitError as error:
        yield "loopwise.StepLimitError", error
    yield "loopwise.Function.explain[result]", forever.explain(1.0)
    yield "loopwise.xp.at[result]", lw.xp.at(0.0)
    yield "loopwise.xp.__array_namespace_info__[result]", lw.xp.__array_namespace_info__()
    onnx = importlib.import_module("loopwise.onnx")
    yield "loopwise.onnx.load[result]", onnx.load(onnx.export(forever, 1.0))


def current():
    """A line for each promise."""
    lines = [f"option {name}={default!r}" for name, default in Options._field_defaults.items()]
    for module in modules():
        lines.append(module)
        values = exported(module)
        values |= {name: x for name, x in vars(sys.modules[module]).items() if name in _STANDARD}
        for name, value in values.items():
            lines.extend(_describe(f"{module}.{name}", value))
    for name, result in _results():
        lines.extend(_describe_members(name, type(result)))
        lines.extend(f"{name}.{each}" for each in vars(result) if each[0] != "_")
    return sorted(set(lines))


def recorded():
    return SNAPSHOT.read_text("utf-8").removeprefix(HEADER).splitlines()


def _parsed(parameters):
    """Each default is left as text."""
    given = ast.parse(f"def f{parameters}: ...").body[0].args
    kinds = [Parameter.POSITIONAL_ONLY] * len(given.posonlyargs)
    kinds += [Parameter.POSITIONAL_OR_KEYWORD] * len(given.args)
    defaults = [None] * (len(kinds) - len(given.defaults)) + given.defaults
    rows = [
        *zip(given.posonlyargs + given.args, kinds, defaults, strict=True),
        (given.vararg, Parameter.VAR_POSITIONAL, None),
        *(
            (each, Parameter.KEYWORD_ONLY, default)
            for each, default in zip(given.kwonlyargs, given.kw_defaults, strict=True)
        ),
        (given.kwarg, Parameter.VAR_KEYWORD, None),
    ]
    return [
        Parameter(each.arg, kind, default=ast.unparse(default) if default else Parameter.empty)
        for each, kind, default in rows
        if each
    ]


def takes_the_same_calls(old, new):
    """Whether each call that fits the parameters `old` fits `new`, and binds in the same way."""
    old, new = _parsed(old), _parsed(new)
    added = list(new)
    for position, was in enumerate(old):
        if was.kind is Parameter.VAR_KEYWORD:
            places = [each for each in new if each.kind is was.kind]
        elif was.kind is Parameter.KEYWORD_ONLY:
            places = [each for each in new if each.name == was.name]
        else:
            places = new[position : position + 1]
        if not places or places[0] not in added:
            return False
        added.remove(now := places[0])
        is_named = was.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
        is_fixed = was.kind in (Parameter.POSITIONAL_ONLY, Parameter.KEYWORD_ONLY)
        is_widened = is_fixed and now.kind is Parameter.POSITIONAL_OR_KEYWORD
        if now.kind is not was.kind and not is_widened:
            return False
        if (is_named and now.name != was.name) or was.default not in (was.empty, now.default):
            return False
    variadic = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    return all(each.default is not each.empty or each.kind in variadic for each in added)


def broken(old, new):
    """The lines of `old` whose promise no line of `new` keeps."""
    kept = dict(map(_split, new))
    return [
        line
        for line, (name, parameters) in zip(old, map(_split, old), strict=True)
        if name not in kept
        or (parameters and not (kept[name] and takes_the_same_calls(parameters, kept[name])))
    ]


def _split(line):
    return re.fullmatch(r"([^(]*)(.*)", line).groups()


def record():
    lines = current()
    if lost := broken(recorded(), lines):
        sys.exit("\n".join(["Nothing was recorded, since programs may rely on these:", *lost]))
    SNAPSHOT.write_text(HEADER + "\n".join(lines) + "\n", "utf-8")


if __name__ == "__main__":
    record()
