"""Timing calls and whole processes, and printing Markdown tables."""

import json
import subprocess
import sys
import time
from typing import NamedTuple

CMSL = (sys.executable, "-m", "cmsl.cli")
_MIN_TOTAL_TIME = 2
_MAX_REPEATS = 5

# A process inherits its parent's peak memory, so a small wrapper process starts and measures it.
_WRAPPER = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
output = subprocess.run(sys.argv[1:], capture_output=True, text=True)
if output.returncode:
    sys.exit(output.stderr)
elapsed_time = time.perf_counter() - start
print(json.dumps([elapsed_time, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024, output.stdout]))
"""


class Run(NamedTuple):
    elapsed_time: float
    peak_megabytes: float
    output: str


def run_process(*command, **keywords):
    arguments = [sys.executable, "-S", "-c", _WRAPPER, *map(str, command)]
    return Run(*json.loads(subprocess.run(arguments, stdout=subprocess.PIPE, check=True, **keywords).stdout))


def measure_process(*command):
    """Return the fastest of up to `_MAX_REPEATS` runs of `command`."""
    runs = [run_process(*command)]
    while sum(run.elapsed_time for run in runs) < _MIN_TOTAL_TIME and len(runs) < _MAX_REPEATS:
        runs.append(run_process(*command))
    return min(runs)


def measure_call(call):
    """Return the minimum time of several calls of `call`. The first loads kernels, so there are always at least two."""
    times = []
    while len(times) < 2 or (sum(times) < _MIN_TOTAL_TIME and len(times) < _MAX_REPEATS):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def format_time(elapsed_time):
    if elapsed_time is None:
        return ""
    if elapsed_time >= 10:
        return f"{elapsed_time:,.0f} s"
    return f"{elapsed_time:.2g} s" if elapsed_time >= 0.1 else f"{1000 * elapsed_time:.2g} ms"


def print_heading(title, *columns):
    print(f"\n## {title}\n")
    print_row(*columns)
    print("|---" + "|--:" * (len(columns) - 1) + "|")


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
