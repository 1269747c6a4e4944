"""Whatever users write is safe in C++, and their messages come through."""

import ast
import math
import os
import re
import subprocess
import sys

import numpy as np
import pytest

import c_programs
import loopwise as lw
import loopwise.cpp
from c_programs import needs_compiler
from loopwise._codegen import c
from loopwise._codegen.c.spelling import number

TEXTS = [
    *("", 'a "quoted" word', "back\\slash", "ends in \\", "ends in \\  ", "\\\n", "two\nlines\r"),
    *("what??/", "???=", "/* opens", "*/ closes /*/", "nul\x001", "\x7f\x1b7", "100% {0} %s %n"),
    *(
        "größe",
        "λ",
        "角度",
        "😀",
        "\u202eright to left",
        "\u2066",
        "\u2028",
        "\ud800",
        "x" * 70_000,
    ),
]
NAMES = [
    *("int", "class", "and", "restrict", "errno", "NAN", "EOF", "M_PI", "linux", "assert", "std"),
    *("__LINE__", "_Pragma", "_", "__", "x", "x_", "_x", "x_2", "x", "2", "a.b", "a_b", "θ", "Θ"),
    *("scratch", "evidence", "t1", "LOOPWISE_SCALARS_H", "y" * 999, "y" * 1000, *TEXTS),
]


@needs_compiler
def test_strings_comments_and_names_are_harmless():
    names = c.identifiers(NAMES)
    lines = ["#include <cassert>", "#include <cerrno>", "#include <cstdio>", "int main() {"]
    for text in TEXTS:  # a comment that ran on would swallow the line after it
        lines += [c.comment(text), f"std::fputs({c.string(text)}, stdout); std::putchar(0);"]
    lines += [f"const int {name} = 1;" for name in names]
    lines += [f'std::printf("%d", {" + ".join(names)});', "}"]
    flags = "-O0 -Wno-overlength-strings"
    *shown, count = c_programs.output_of("\n".join(lines), flags=flags).split(b"\0")
    wanted = [text.replace("\0", "\\x00").encode(errors="backslashreplace") for text in TEXTS]
    assert shown == wanted
    assert int(count) == len(NAMES)


def test_names_stay_recognisable_and_unreserved():
    given = ["M", "kc", "class", "θ", "größe", "state.x", "x", "x"]
    assert c.identifiers(given) == "M_ kc_ class_ theta_ groe_ state_x_ x_ x_2_".split()
    assert not [name for name in c.identifiers(NAMES) if name[0] == "_" or "__" in name]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_literals_are_short_and_round_trip(dtype):
    values = np.frombuffer(np.random.default_rng(0).bytes(8000), dtype)
    for value in [*values[np.isfinite(values)], dtype(-0.0), np.finfo(dtype).smallest_subnormal]:
        assert dtype(ast.literal_eval(number(value).rstrip("f"))).tobytes() == value.tobytes()
    assert number(dtype(0.1)).rstrip("f") == "0.1"


class OutOfRangeError(ValueError):
    def __init__(self, x):
        super().__init__("far too large" if x > 100 else "too large")


class CodedError(ValueError):
    def __init__(self, x):
        super().__init__(f"code {str(x)[:2]}")


def _reports(function, *args):
    (pair,) = c_programs.pairs_for(lw.elementwise(function), *args, with_vjp=False)
    return pair.job.element("f").failures


def _raising(make):
    def function(x, n, flag):
        if x > 0:
            raise make(x, n, flag)
        return x

    return _reports(function, np.ones(2, np.float32), np.ones(2, np.uint8), np.ones(2, bool))


@pytest.mark.parametrize(
    ("make", "kind", "message", "evidence"),
    [
        (lambda x, n, flag: ValueError("a {brace}"), ValueError, "a {{brace}}", ""),
        (lambda x, n, flag: ValueError(f"{n} {x} {flag}"), ValueError, "{0} {1} {2}", "ugb"),
        (lambda x, n, flag: TypeError(f"{x:8.2e}|{n:05d}"), TypeError, "{0:8.2e}|{1:05d}", "gu"),
        (
            lambda x, n, flag: ValueError(f"{x!r} " + str(n)),
            ValueError,
            "np.float32({0}) {1}",
            "gu",
        ),
        (lambda x, n, flag: KeyError(int(n)), KeyError, "{0}", "i"),
    ],
)
def test_messages_become_templates(make, kind, message, evidence):
    assert [report[:3] for report in _raising(make)] == [(kind, message, evidence)]


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (lambda x, n, flag: OutOfRangeError(x), OutOfRangeError),
        (lambda x, n, flag: CodedError(x), CodedError),
        (lambda x, n, flag: ValueError(f"{x:>9,.1%}"), ValueError),
    ],
)
def test_no_message_is_invented(make, kind):
    message = "only Python can write this message, from the values {0}"
    assert [report[:3] for report in _raising(make)] == [(kind, message, "g")]


def test_a_conversion_has_a_report_for_each_of_its_errors():
    kinds = [report.kind for report in _reports(lambda x: math.floor(x), np.ones(2))]
    assert kinds == [ValueError, OverflowError, OverflowError]


def test_no_absolute_path():
    def halve(x):
        while x > 1:
            x /= 2
        return x

    (report,) = _reports(halve, np.ones(2))
    assert re.match(r"the loop at test_c_text\.py:\d+ had not ended", report.message)


def _text(function, *args):
    (pair,) = c_programs.pairs_for(function, *args, with_vjp=False)
    return pair.job.element("f").text


def test_a_chain_of_conditions_stays_flat():
    def chain(x):
        if x < 1:
            y = math.sin(x)
        elif x < 2:
            y = math.cos(x)
        elif x < 3:
            y = math.tan(x)
        else:
            y = math.exp(x)
        return y

    text = _text(lw.elementwise(chain), np.ones(2))
    assert re.findall(r"^( *)\} else if ", text, re.MULTILINE) == ["  ", "  "]


def test_tests_of_one_integer_are_not_side_by_side():
    """Clang warns of those that cannot both hold."""
    text = _text(lw.elementwise(lambda n: (n > 3) & (n < 1)), np.arange(2))
    assert re.search(r"= t1 && n_ [<>] \d;", text)


def test_a_function_and_its_derivative_share_their_tables(tmp_path):
    table = np.random.default_rng(0).random(300)
    scaled = lw.elementwise(lambda x, n: x * table[n])
    loopwise.cpp.export(scaled, 1.0, 1, directory=tmp_path, name="f", bindings="none")
    text = (tmp_path / "f_kernel.h").read_text()
    (entries,) = re.findall(r"LOOPWISE_TABLE .* = \{([^}]*)\}", text)
    assert list(map(float, entries.split(","))) == table.tolist()
    assert text.count("value_table1[") == 3


def test_choosing_a_triangle_needs_no_table_of_the_whole_matrix():
    assert len(_text(lw.jit(lambda a: np.linalg.eigvalsh(a)), np.eye(200))) < 200 * 200


_PRINT_TEXT = """
import c_programs, numpy
from examples import plasticity
points = plasticity.random_points(numpy.random.default_rng(0), 2)
text = "".join(x.job.element("f").text for x in c_programs.pairs_for(plasticity.update, *points))
"""


def test_the_same_text_in_another_process():
    exec(_PRINT_TEXT, here := {})
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "PYTHONHASHSEED": "1"}
    command = [sys.executable, "-c", f"{_PRINT_TEXT}print(end=text)"]
    assert subprocess.check_output(command, env=environment, text=True) == here["text"]
