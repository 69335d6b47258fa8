"""Compilation changes no answer, and background workers compile what a solve needs."""

import subprocess
import sys

import numba
import psutil
import pytest

import cmsl
from cmsl.runtime import machine
from cmsl.runtime.jit import clock, inline, kernel
from cmsl.search.objective import Objective
from cmsl.solving.precompile import compile_in_background
from tests.comparison.faulty_backends import advance_clock_in_compiler
from tests.support import create_random_instance

TIME_LIMIT = 200
ZOO = {"source": "example:zoo", "columns": ["hair", "milk", "eggs", "legs", "tail"]}
COMMANDS = {
    "solve": lambda **limit: cmsl.solve(**ZOO, **limit).upper_bound,
    "top": lambda **limit: cmsl.solve(**ZOO, top=5, **limit).top,
    "missing": lambda **limit: cmsl.solve("example:clinic", score="cg-bge", **limit).completion,
    "edges": lambda **limit: cmsl.edges(**ZOO, **limit).firmness.present,
    "posterior": lambda **limit: cmsl.posterior(**ZOO, **limit).log_evidence,
}


@pytest.mark.parametrize("command", COMMANDS)
def test_compile_time_does_not_count_against_time_limit(command, monkeypatch):
    expected, delays = COMMANDS[command](), [1.1 * TIME_LIMIT]
    compute_table = Objective.compute_table

    def compile_slowly(*arguments):
        if delays:
            advance_clock_in_compiler(delays.pop(), monkeypatch.setattr)
        return compute_table(*arguments)

    monkeypatch.setattr(Objective, "compute_table", compile_slowly)
    monkeypatch.setattr(clock._timer, "elapsed_time", clock._timer.elapsed_time)  # restored with the clock
    assert COMMANDS[command](time_limit=TIME_LIMIT) == expected
    assert not delays


@inline
def add_one(value):
    return value + 1


def add_constants():
    return add_one(1) + add_one(2)


def test_subroutine_compiles_once_for_all_constant_arguments(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert kernel(add_constants)() == 5
    assert add_one.signatures == [(numba.int64,)]


@pytest.mark.parametrize(("threads", "expected_count"), [(1, 0), (2, 1), (None, 2)])
def test_workers_run_from_first_cache_miss_to_end_of_block(threads, expected_count, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(machine, "get_core_count", lambda: 3)
    initial_children = set(psutil.Process().children())
    with compile_in_background(create_random_instance(0, 3).score, threads):
        assert set(psutil.Process().children()) <= initial_children
        kernel(add_constants)()
        assert len(set(psutil.Process().children()) - initial_children) == expected_count
    assert set(psutil.Process().children()) <= initial_children


def test_first_solve_of_default_example_needs_few_kernels():
    """Each kernel adds up to a second to the first run after installing."""
    script = """
import gc, cmsl
from cmsl.runtime.jit.linking import ValueIndependentDispatcher
from cmsl.solving import precompile

score = cmsl.solve("example:clinic", threads=1).instance.score
assert score.name == "rank-bic" and precompile._select_tasks(score)[0] is precompile._compile_dynamic_program
kernels = [item for item in gc.get_objects() if type(item) is ValueIndependentDispatcher]
names = [kernel.__name__ for kernel in kernels if kernel.targetoptions.get("nogil") for _ in kernel.signatures]
assert 0 < len(names) <= 6, names
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def test_worker_tasks_compile_only_signatures_that_solves_use():
    script = """
import gc, cmsl
from cmsl.runtime.jit.linking import ValueIndependentDispatcher
from cmsl.solving import precompile

def list_signatures():
    kernels = [item for item in gc.get_objects() if type(item) is ValueIndependentDispatcher]
    return {(kernel, signature) for kernel in kernels for signature in kernel.signatures}

scores = [cmsl.solve(f"example:{name}", threads=1).instance.score for name in ("clinic", "voting")]
used = list_signatures()
for task in {task for score in scores for task in precompile._select_tasks(score)}:
    task()
assert used and list_signatures() == used, list_signatures() - used
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
