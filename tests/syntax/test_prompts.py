"""Functions that were never in a file."""

import os
import subprocess
import sys

import pytest

PROGRAM = """\
import loopwise as lw
@lw.elementwise
def halvings(x): return -1

@lw.elementwise(
    backend="numpy",
)
def halvings(x):
    n = 0
    while x > 1:
        x, n = x / 2, n + 1
    return n

print("gives", halvings([1.0, 1000.0]))
"""


def test_python_dash_c():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert done.stdout == "gives [ 0 10]\n", done.stderr


def test_the_plain_prompt(tmp_path):
    pytest.importorskip("readline")
    keyboard, terminal = pytest.importorskip("pty").openpty()
    variables = os.environ | {"HOME": str(tmp_path), "TERM": "dumb", "PYTHON_BASIC_REPL": "1"}
    program = PROGRAM.replace("]))", "]), file=sys.stderr)")
    os.write(keyboard, f"import sys\n{program}exit()\n".encode())
    try:
        streams = {"stdin": terminal, "stdout": terminal, "stderr": subprocess.PIPE}
        done = subprocess.run([sys.executable], **streams, env=variables, text=True, timeout=120)
    finally:
        os.close(keyboard)
        os.close(terminal)
    assert "gives [ 0 10]" in done.stderr
