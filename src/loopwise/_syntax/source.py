"""Finds a function's syntax tree, and makes sure that it is the code that Python would run."""

import __future__

import ast
import contextlib
import functools
import inspect
import linecache
import os
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from types import CodeType, FunctionType, ModuleType

from loopwise._syntax.objects import TorchValue

FunctionNode = ast.FunctionDef | ast.Lambda

_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_HISTORY = 2000  # lines
_WRITTEN_IN_LOOPWISE = tuple(
    f"loopwise.{package}." for package in ("_math", "_library", "special", "solve")
)
PRELUDES = (".prelude", "._syntax.summation")
# These parts of those never branch on a traced value, so Python can run them, and sooner.
_STRAIGHT_LINE = (
    ".toolkit",
    ".polynomial",
    ".double_word",
    ".formats",
    ".exponential",
    ".logarithm",
    ".solve._arguments",
)


class Owner(Enum):
    """Whose code a function is, which decides how it is traced."""

    USER = auto()  # interpreted
    LIBRARY = auto()  # loopwise's own, written in loopwise: interpreted, but never blamed
    COMPILER = auto()  # loopwise's own, made for traced values: called
    FOREIGN = auto()  # the standard library's or NumPy's: called, under watch


def owner_of(function: FunctionType) -> Owner:
    namespace = function.__globals__
    return owner_of_module(namespace.get("__name__") or "", namespace.get("__file__"))


def owner_of_module(name: str, file: str | None) -> Owner:
    package = name.partition(".")[0]
    if package == "loopwise":
        is_written = name.startswith(_WRITTEN_IN_LOOPWISE) and not name.endswith(_STRAIGHT_LINE)
        return Owner.LIBRARY if is_written or name.endswith(PRELUDES) else Owner.COMPILER
    is_standard = package in sys.stdlib_module_names and (file or _STANDARD_LIBRARY).startswith(
        _STANDARD_LIBRARY
    )
    return Owner.FOREIGN if is_standard or package == "numpy" else Owner.USER


def is_foreign(value: object) -> bool:
    """Whether a value is an instance of a class from the standard library or NumPy, or is one."""
    return _owner_of_class(value if isinstance(value, type) else type(value)) is Owner.FOREIGN


def has_user_methods(value: object) -> bool:
    return _owner_of_class(type(value)) is Owner.USER


def _owner_of_class(cls: type) -> Owner:
    if hasattr(cls, "__dataclass_fields__") and cls.__module__ == "types":
        return Owner.USER  # `make_dataclass` puts its classes there
    if issubclass(cls, TorchValue):
        return Owner.FOREIGN
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return owner_of_module(cls.__module__, file)


@dataclass(frozen=True)
class Source:
    """Where a function, and everything nested in it, was written."""

    filename: str
    lines: tuple[str, ...]
    class_name: str | None  # the enclosing class, which mangles private names
    is_library: bool


def remember(function: object) -> None:
    """Read a function's file now, so that editing it later does not lose the text."""
    if isinstance(function, FunctionType):
        linecache.checkcache(function.__code__.co_filename)
        linecache.getlines(function.__code__.co_filename, function.__globals__)


def find(function: FunctionType) -> tuple[FunctionNode, Source] | None:
    """A function's definition; `None` if there is no text, or the text has since been edited."""
    code = function.__code__
    key = code.co_filename, code
    if key not in _FOUND:
        is_library = owner_of(function) is Owner.LIBRARY
        attempts = (_find_in(lines, code, is_library) for lines in _texts(function))
        if len(_FOUND) >= 4096:
            _FOUND.clear()
        _FOUND[key] = next(filter(None, attempts), None)
    return _FOUND[key]


_FOUND: dict[tuple[str, CodeType], tuple[FunctionNode, Source] | None] = {}


def _texts(function: FunctionType) -> Iterator[tuple[str, ...]]:
    yield tuple(linecache.getlines(function.__code__.co_filename, function.__globals__))
    # Slower, but it rereads the file, and from Python 3.13 knows what was typed at the prompt.
    with contextlib.suppress(OSError, IndexError, SyntaxError):
        yield tuple(inspect.findsource(function)[0])
    if function.__code__.co_filename == "<string>" and sys.argv[:1] == ["-c"]:
        yield from (tuple(each.splitlines(keepends=True)) for each in sys.orig_argv[1:])
    if function.__code__.co_filename == "<stdin>" and "readline" in sys.modules:
        yield from _typed_statements(sys.modules["readline"])


def _typed_statements(readline: ModuleType) -> Iterator[tuple[str, ...]]:
    """The definitions in the prompt's history, the latest first."""
    count = readline.get_current_history_length()
    items = map(readline.get_history_item, range(max(count - _HISTORY, 0) + 1, count + 1))
    lines = tuple(f"{line}\n" for item in items for line in (item or "").splitlines())
    edges = [n for n, line in enumerate(lines) if not line[0].isspace()] + [len(lines)]
    for position, start in reversed(list(enumerate(edges[:-1]))):
        if lines[start].startswith(("@", "def ", "class ")) or "lambda" in lines[start]:
            # Decorators, comments and closing brackets lie at the margin too.
            yield from (lines[start:end] for end in edges[position + 1 : position + 9])


def _find_in(
    lines: tuple[str, ...], code: CodeType, is_library: bool
) -> tuple[FunctionNode, Source] | None:
    module = _parse(lines)
    candidates = [
        (node, class_name, statement)
        for statement in module.body
        if _first_line(statement) <= code.co_firstlineno <= (statement.end_lineno or 0)
        for node, class_name in _definitions(statement, None)
        if _first_line(node) == code.co_firstlineno and _is_definition_of(node, code)
    ]
    if not candidates:
        return None
    # Of lambdas that enclose one another, the one whose body holds the code is the last.
    node, class_name, statement = candidates[-1]
    if is_library or _is_instrumented(code) or _compiles_to(code, module, statement):
        return node, Source(code.co_filename, lines, class_name, is_library)
    return None


@functools.lru_cache(maxsize=64)
def _parse(lines: tuple[str, ...]) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):  # they were shown on import
            return ast.parse("".join(lines))
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def _first_line(node: ast.stmt | ast.expr) -> int:
    return min(each.lineno for each in [node, *getattr(node, "decorator_list", [])])


def _definitions(node: ast.AST, owner: str | None) -> Iterator[tuple[FunctionNode, str | None]]:
    if isinstance(node, FunctionNode):
        yield node, owner
    for child in ast.iter_child_nodes(node):
        yield from _definitions(child, node.name if isinstance(node, ast.ClassDef) else owner)


def _is_definition_of(node: FunctionNode, code: CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        return node.name == code.co_name
    if code.co_name != "<lambda>":
        return False
    # Lambdas can share a line, so see whether this one's body holds the instructions.
    start = node.body.lineno, node.body.col_offset
    end = node.body.end_lineno or 0, node.body.end_col_offset or 0
    is_inside = [
        start <= (line, column) and (end_line, end_column) <= end
        for line, end_line, column, end_column in code.co_positions()
        if line and end_line and column is not None and end_column
    ]
    return bool(is_inside) and all(is_inside)


def _is_instrumented(code: CodeType) -> bool:
    """Whether an import hook, such as pytest's for `assert`, has added names that no text has."""
    return any(name[0] == "@" for each in nested_codes(code) for name in each.co_varnames)


def _compiles_to(code: CodeType, module: ast.Module, statement: ast.stmt) -> bool:
    flags = code.co_flags & __future__.annotations.compiler_flag
    # Notebooks compile each statement alone, which can give other instructions than a file does.
    return code in _compiled(module, flags) or code in _compiled(ast.Module([statement], []), flags)


@functools.lru_cache(maxsize=64)
def _compiled(module: ast.Module, flags: int) -> list[CodeType]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return list(nested_codes(compile(module, "", "exec", flags, dont_inherit=True)))
    except SyntaxError:
        return []


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_codes(constant)
