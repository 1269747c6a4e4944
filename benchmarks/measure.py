"""Ways to take a measurement that the jobs share."""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# Long enough for the last contender's workers to stop spinning.
PAUSE_SECONDS = 0.01
ROOT = Path(__file__).parents[1]


def fastest_in_turn(functions, arguments, *, rounds, calls=1):
    """Each function's least seconds for a call. Taking turns spreads the machine's noise evenly."""
    best = dict.fromkeys(functions, math.inf)
    for _ in range(rounds):
        for name, function in functions.items():
            time.sleep(PAUSE_SECONDS)
            start = time.perf_counter()
            for _ in range(calls):
                function(*arguments)
            best[name] = min(best[name], (time.perf_counter() - start) / calls)
    return best


def seconds_of(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def with_empty_cache(function, *arguments):
    with tempfile.TemporaryDirectory() as cache:
        return in_fresh_process(function, *arguments, LOOPWISE_CACHE_DIR=cache)


def in_fresh_process(function, *arguments, **environment):
    """What a module-level function returns in a new interpreter. Values must suit JSON."""
    call = f"{function.__name__}(*{arguments!r})"
    source = f"import json, {function.__module__} as job; print(json.dumps(job.{call}))"
    return json.loads(output_of(source, **environment))


def output_of(source, **environment):
    command = [sys.executable, "-c", source]
    return subprocess.check_output(command, cwd=ROOT, env=os.environ | environment, text=True)
