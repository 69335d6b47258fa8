"""Faulty backends, and helpers to install them as plug-ins. Most are correct on the warm-up's 5 variables."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from numba.core.compiler_lock import global_compiler_lock

from cmsl import Backend
from cmsl.methods import dp


def install_package(directory, name, backends):
    """Write the metadata that pip would, for a package whose modules are already importable."""
    metadata_directory = Path(directory) / f"{name.replace('-', '_')}-1.0.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    lines = [f"{backend} = {target}\n" for backend, target in backends.items()]
    (metadata_directory / "entry_points.txt").write_text("[cmsl.backends]\n" + "".join(lines))


def install_faulty_backends(directory):
    """Register `UNSOUND` and `HANGS` as plug-ins in `directory`, which the caller puts on `sys.path`."""
    install_package(directory, "faulty", {name.lower(): f"{__name__}:{name}" for name in ("UNSOUND", "HANGS")})


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def build_faulty_backend(run_fault):
    """Return a backend that calls `run_fault` on more than 5 variables, and otherwise runs the DP."""
    return Backend(lambda search: run_fault(search) if search.n > 5 else dp.solve(search), "faulty")


def _prune_by_pairs(search):
    """Prune by the unsound rule that no optimum has an edge whose pair has a gain <= 0."""
    family = search.family()
    search.screen(family.restrict(family.compute_interior((family.sizes != 2) | (family.values > 0))))
    dp.solve(search)


def _allocate_memory(search):
    arrays = []
    for _ in range(100):
        arrays.append(np.ones(2_000_000))
    time.sleep(600)


def _allocate_in_children(search):
    """Start two children that exceed a limit of 300 MB together, but not individually."""
    program = "import time; data = b'x' * 150_000_000; time.sleep(600)"
    for child in [subprocess.Popen([sys.executable, "-c", program]) for _ in range(2)]:
        child.wait()


def _forge_result(search):
    import cmsl.solving.runner

    result_class = cmsl.solving.runner.Result
    cmsl.solving.runner.Result = lambda **fields: replace(result_class(**fields), score=fields["score"] + 1)


def run_until_deadline(search):
    while True:
        search.budget.check()
        time.sleep(0.01)


def simulate_compilation(duration):
    with global_compiler_lock:  # Numba holds it while it compiles
        time.sleep(duration)


def advance_clock_in_compiler(duration, set_attribute=setattr):
    """Simulate a compilation without waiting: `time.perf_counter` in this process jumps by `duration` seconds."""
    read_clock = time.perf_counter
    with global_compiler_lock:
        set_attribute(time, "perf_counter", lambda: read_clock() + duration)


def build_hanging_backend(path):
    """Return a backend that starts a child, writes both PIDs to `path`, and then blocks while holding the GIL."""

    def block_interpreter(search):
        child = subprocess.Popen(["sleep", "600"])
        Path(path).write_text(f"{os.getpid()} {child.pid}\n")
        ctypes.PyDLL(None).sleep(600)

    return build_faulty_backend(block_interpreter)


UNSOUND = Backend(_prune_by_pairs, "prunes unsoundly")
NOT_CHORDAL = Backend(lambda search: search.n > 3 and search.offer([(0, 1), (1, 2), (2, 3), (0, 3)]), "a cycle")
FORGES_SCORE = build_faulty_backend(_forge_result)
SEGFAULT = build_faulty_backend(lambda search: os.kill(os.getpid(), signal.SIGSEGV))
RAISES = build_faulty_backend(lambda search: 1 / 0)
ALWAYS_EXITS = Backend(lambda search: os._exit(7), "exits in the warm-up too")
ALLOCATES = build_faulty_backend(_allocate_memory)
ALLOCATES_IN_CHILDREN = build_faulty_backend(_allocate_in_children)
REQUIRES_GIGABYTE = build_faulty_backend(lambda search: search.budget.require(1e9, "the test table"))
RUNS_UNTIL_DEADLINE = build_faulty_backend(run_until_deadline)
HANGS = build_hanging_backend(os.environ.get("CMSL_TEST_PID_FILE", os.devnull))
