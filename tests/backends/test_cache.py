import os
import subprocess
import sys
import textwrap

import pytest

from support import run_script

SCRIPT = """
    import logging, sys
    import loopwise as lw
    from helpers import shift

    logging.basicConfig(stream=sys.stdout, format="%(message)s")
    with lw.Environment(debug=True):
        print(lw.elementwise(lambda x: shift(x))([1.0, -1.0]))
"""


@pytest.fixture
def run(tmp_path):
    """Run the script in a new process; return its result, and how many things it compiled."""
    (tmp_path / "helpers.py").write_text("def shift(x):\n    return x + 1 if x > 0 else x\n")

    def run(cache=tmp_path / "cache"):
        lines = run_script(tmp_path, SCRIPT, env=os.environ | {"LOOPWISE_CACHE_DIR": str(cache)})
        return lines.splitlines()[-1], lines.count("compile ")

    return run


def test_second_process_compiles_nothing_until_a_helper_is_edited(run, tmp_path):
    assert run() == ("[ 2. -1.]", 2)
    assert run() == ("[ 2. -1.]", 0)
    (tmp_path / "helpers.py").write_text("def shift(x):\n    return x + 2 if x > 0 else x\n")
    assert run() == ("[ 3. -1.]", 1)


def test_damaged_or_foreign_files_cost_a_compile(run, tmp_path):
    run()
    first, second = sorted((tmp_path / "cache").iterdir())
    a, b = first.read_bytes(), second.read_bytes()
    flipped = b[:-100] + bytes([b[-100] ^ 1]) + b[-99:]
    for contents in [(a[: len(a) // 2], b""), (b, a), (b"\0" * 5, flipped)]:
        first.write_bytes(contents[0])
        second.write_bytes(contents[1])
        assert run() == ("[ 2. -1.]", 2)
    assert run() == ("[ 2. -1.]", 0)


def test_unwritable_folder_costs_a_compile(run, tmp_path):
    # Even root cannot make a folder inside a file.
    assert run(tmp_path / "helpers.py" / "cache") == ("[ 2. -1.]", 2)


def test_eight_processes_at_once(run, tmp_path):
    (tmp_path / "many.py").write_text(textwrap.dedent(SCRIPT))
    variables = os.environ | {"LOOPWISE_CACHE_DIR": str(tmp_path / "cache")}
    processes = [
        subprocess.Popen(
            [sys.executable, tmp_path / "many.py"], stdout=-1, env=variables, text=True
        )
        for _ in range(8)
    ]
    assert [each.communicate()[0].splitlines()[-1] for each in processes] == ["[ 2. -1.]"] * 8
    assert run() == ("[ 2. -1.]", 0)
    assert len(list((tmp_path / "cache").iterdir())) == 2
