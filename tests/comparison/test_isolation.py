"""Every run produces exactly one row and leaves no process behind."""

import os
import signal
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
import pytest

from cmsl.comparison import driver
from cmsl.comparison.driver import compare
from cmsl.comparison.isolation.monitor import GRACE_PERIOD
from cmsl.comparison.job import try_solve
from cmsl.data.generators import generate
from cmsl.methods import dp
from cmsl.solving.settings import Settings
from tests.comparison.faulty_backends import (
    ALLOCATES,
    ALLOCATES_IN_CHILDREN,
    ALWAYS_EXITS,
    RAISES,
    REQUIRES_GIGABYTE,
    RUNS_UNTIL_DEADLINE,
    SEGFAULT,
    advance_clock_in_compiler,
    build_faulty_backend,
    build_hanging_backend,
    install_faulty_backends,
    simulate_compilation,
    wait_until,
)
from tests.support import create_random_instance, invoke_cli


def has_exited(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def run_backends(backends, **limits):
    comparison = compare(create_random_instance(0, 8), backends, jobs=2, **limits)
    assert comparison.agreed and [row.variant for row in comparison.rows] == list(backends)
    return comparison.rows


def test_crashed_and_unsupported_runs_do_not_stop_others(open_shared_pool):
    (exits,) = run_backends({"exits": ALWAYS_EXITS})  # which needs its own warm-up
    with patch.object(driver, "open_pool", open_shared_pool):
        segfault, brute, dp = run_backends({"segfault": SEGFAULT, "brute": "brute", "dp": "dp"})
    assert [row.status for row in (exits, segfault, brute, dp)] == ["crash", "crash", "unsupported", "optimal"]
    assert "signal 11" in segfault.message and "status 7" in exits.message and "7 variables" in brute.message
    assert 0 <= dp.time_to_best <= dp.time_to_proof and 1e7 < dp.peak_memory < 1e9


def test_exception_is_crash_with_location():
    row = try_solve(create_random_instance(0, 6), Settings(RAISES))
    assert (
        row.status == "crash"
        and "ZeroDivisionError" in row.message
        and f"{Path(RAISES.solve.__code__.co_filename).name}, line" in row.message
    )


@pytest.mark.usefixtures("shared_fork_server")
def test_time_limit_is_enforced(tmp_path):
    backends = {"hangs": build_hanging_backend(tmp_path / "pids"), "slow": RUNS_UNTIL_DEADLINE}
    hangs, slow = run_backends(backends, time_limit=2)
    assert (hangs.status, hangs.score, slow.status) == ("timeout", None, "timeout") and slow.edges
    wait_until(lambda: all(map(has_exited, (tmp_path / "pids").read_text().split())))


@pytest.mark.usefixtures("shared_fork_server")
def test_memory_limit_is_enforced_and_includes_children():
    backends = {
        "allocates": ALLOCATES,
        "children": ALLOCATES_IN_CHILDREN,
        "requires": REQUIRES_GIGABYTE,
    }
    allocates, children, requires = rows = run_backends(backends, memory_limit=3e8)
    assert [row.status for row in rows] == ["memout"] * 3 and "test table" in requires.message
    assert requires.peak_memory < 3e8 < children.peak_memory and allocates.peak_memory < 5e8


def test_run_formats_options_like_its_parent(tmp_path, open_shared_pool):
    generate("chordal", 22, rows=50).save(path := tmp_path / "wide.csv")
    with patch.object(driver, "open_pool", open_shared_pool):
        (row,) = compare(path, "dp", memory_limit=5e8).rows
    stdout = invoke_cli("compare", path, "--backends", "dp", "--memory-limit", "500MB", "--json").stdout
    assert "max_clique_size" in row.message and "--max-clique-size" in stdout


@pytest.mark.usefixtures("shared_fork_server")
def test_run_time_excludes_compilation():
    backend = build_faulty_backend(lambda search: advance_clock_in_compiler(100))
    (row,) = compare(create_random_instance(0, 6), {"compiles": backend}).rows
    assert row.status == "feasible" and row.seconds < 90 < row.compile_seconds


@pytest.mark.usefixtures("shared_fork_server")
def test_compilation_outside_search_does_not_trigger_timeout(tmp_path):
    instance, cache, parent_pid = create_random_instance(0, 6, "data"), tmp_path / "cache", os.getpid()

    class CompiledOnLoad(type(instance.score)):
        def __setstate__(self, state):
            vars(self).update(state)
            if os.getpid() != parent_pid and not cache.exists():
                simulate_compilation(GRACE_PERIOD + 2.5)
                cache.touch()

    instance = replace(instance, score=CompiledOnLoad(instance.score.data))
    (row,) = compare(instance, "dp", time_limit=2).rows
    assert row.status == "optimal" and cache.exists()


@pytest.mark.usefixtures("shared_fork_server")
def test_compiler_memory_does_not_cause_memout(tmp_path):
    cache = tmp_path / "cache"

    def compile_and_solve(search):
        if not cache.exists():
            simulate_compilation(0.7)
            np.ones(50_000_000)
            cache.touch()
        dp.solve(search)

    (row,) = run_backends({"compiles": build_faulty_backend(compile_and_solve)}, memory_limit=3e8)
    assert row.status == "optimal" and row.peak_memory < 3e8


def test_killed_fork_server_is_restarted():
    other_children = set(psutil.Process().children())

    def kill_fork_servers(row, finished_count, _):
        for child in set(psutil.Process().children()) - other_children if finished_count == 1 else ():
            child.kill()
            wait_until(partial(has_exited, child.pid))

    comparison = compare(create_random_instance(0, 6), "dp", first=[5, 6], on_row=kill_fork_servers)
    assert [row.status for row in comparison.rows] == ["optimal", "optimal"]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_signal_kills_runs_and_keeps_rows(tmp_path, signal_number):
    install_faulty_backends(tmp_path)
    generate("random", 6).save(tmp_path / "a.score")
    pids, log = tmp_path / "pids", tmp_path / "log.jsonl"
    environment = {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path]), "CMSL_TEST_PID_FILE": str(pids)}
    command = ["-m", "cmsl.cli", "compare", tmp_path, "--backends", "hangs", "--first", "5-6", "-o", log]
    with subprocess.Popen(
        [sys.executable, *command],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until(lambda: process.poll() or (pids.exists() and pids.read_text().endswith("\n")))
        descendants = [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
        process.send_signal(signal_number)
        stdout, errors = process.communicate(timeout=120)
    wait_until(lambda: all(map(has_exited, descendants)))
    assert len(descendants) >= 4 and len(log.read_text().splitlines()) == 1 and "Traceback" not in errors
    if signal_number != signal.SIGKILL:
        assert process.returncode == 128 + signal_number and "optimal" in stdout and "interrupted" in stdout
