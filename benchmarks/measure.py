"""Ways to take a measurement that the jobs share."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# Long enough for the last contender's workers to stop spinning.
PAUSE_SECONDS = 0.01
# loopwise compiles costlier variants of a kernel once its work has repaid them.
WARM_UP_SECONDS = 0.5
# A contender sits out the later rounds once it has had its seconds. Long calls vary the least.
FEWEST_ROUNDS, MOST_ROUNDS, SECONDS_EACH = 2, 30, 1.0
ROOT = Path(__file__).parents[1]

METHOD = (
    f"Results are cross-checked first. Each contender then runs for {WARM_UP_SECONDS} s to warm "
    f"up. A time is the least of {MOST_ROUNDS} rounds taken in turn, {PAUSE_SECONDS * 1e3:.0f} ms "
    f"apart, or of as many as fit in {SECONDS_EACH:.0f} s but at least {FEWEST_ROUNDS}. "
    "It includes allocating the output."
)


def fastest_in_turn(functions, arguments, *, calls=1):
    """Each function's least seconds for a call. Taking turns spreads the machine's noise evenly."""
    for function in functions.values():
        deadline = time.perf_counter() + WARM_UP_SECONDS
        while time.perf_counter() < deadline:
            function(*arguments)
    times = {name: [] for name in functions}
    for number in range(MOST_ROUNDS):
        for name, function in functions.items():
            if number < FEWEST_ROUNDS or sum(times[name]) < SECONDS_EACH:
                time.sleep(PAUSE_SECONDS)
                start = time.perf_counter()
                for _ in range(calls):
                    function(*arguments)
                times[name].append(time.perf_counter() - start)
    return {name: min(each) / calls for name, each in times.items()}


def nanoseconds_each(functions, arguments, size):
    return {name: each / size * 1e9 for name, each in fastest_in_turn(functions, arguments).items()}


def within(context, function):
    """The function, with each call made inside a new `context()`."""

    def call(*arguments):
        with context():
            return function(*arguments)

    return call


def cores():
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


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
