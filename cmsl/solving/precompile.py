"""Compile kernels on idle cores before a solve needs them.

Numba compiles one function at a time in a process. So at a solve's first cache miss, worker processes run
the later stages on a small synthetic problem, and the solve then finds their kernels in the disk cache. A
worker that fails or is late costs nothing: the solve compiles whatever it does not find.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from subprocess import DEVNULL, PIPE

import numpy as np

from cmsl.instance import Instance
from cmsl.runtime import machine
from cmsl.runtime.budget import Budget
from cmsl.runtime.jit.cache import on_cache_miss
from cmsl.scores.base import SetScore
from cmsl.scores.categorical import BDeu
from cmsl.scores.rank import RankBIC
from cmsl.scores.stored import StoredScore
from cmsl.search.objective import Objective
from cmsl.search.state import Search
from cmsl.search.warm_start import WarmStart
from cmsl.structures import sets
from cmsl.structures.dataset import Dataset
from cmsl.structures.family import Family

_VARIABLE_COUNT = 6
_NAMES = tuple(map(str, range(_VARIABLE_COUNT)))
_NICENESS = 10  # a search with a time limit keeps its cores


@contextmanager
def compile_in_background(score: SetScore, threads: int | None) -> Iterator[None]:
    """Start up to `threads` - 1 workers at the block's first cache miss, and kill them when it ends."""
    lock, workers = threading.Lock(), ExitStack()
    pending = True

    def start_workers() -> None:
        nonlocal pending
        with lock, suppress(OSError):
            if pending:
                pending, tasks = False, [task.__name__ for task in _select_tasks(score)]
                worker_count = min(len(tasks), min(threads or sys.maxsize, machine.get_core_count()) - 1)
                for index in range(worker_count):
                    command = [sys.executable, "-P", "-m", __name__, *tasks[index::worker_count]]
                    worker = subprocess.Popen(command, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL)
                    workers.callback(workers.enter_context(worker).kill)

    try:
        with on_cache_miss(start_workers):
            yield
    finally:
        with lock:
            pending = False
            workers.close()


def _select_tasks(score: SetScore) -> list[Callable[[], None]]:
    """Return the tasks in order of need. The solve itself compiles the local search and the kernels of `score`."""
    tasks = [_compile_dynamic_program, _compile_bn_bound, _compile_lattice_lp, _compile_crossover]
    if score.discrete:
        return [_compile_count_batch, *tasks]
    has_counts = score.data and score.data.categorical and score.name != RankBIC.name
    return [_compile_count_table, *tasks] if has_counts else tasks


def _create_search() -> Search:
    scores = np.append(0, np.random.default_rng(0).normal(size=2**_VARIABLE_COUNT - 1))
    score = StoredScore(_VARIABLE_COUNT, _VARIABLE_COUNT, scores)
    return Search(Objective(Instance(_NAMES, score), Budget(1)))


def _compile_dynamic_program() -> None:
    from cmsl.methods import dp

    dp.solve(_create_search())


def _create_count_score() -> BDeu:
    codes, weights = np.eye(_VARIABLE_COUNT, dtype=np.uint16), np.ones(_VARIABLE_COUNT, np.int64)
    return BDeu(Dataset.from_codes(_NAMES, [("0", "1")] * _VARIABLE_COUNT, codes, weights))


def _compile_count_batch() -> None:
    _create_count_score().score_batch(sets.pack([[0]]), Budget(1))


def _compile_count_table() -> None:
    _create_count_score().compute_score_table(_VARIABLE_COUNT, Budget(1))


def _compile_bn_bound() -> None:
    from cmsl.methods.bayes.bound import BayesBound, UndominatedParentSets
    from cmsl.methods.candidate_generation import generate_candidates

    search = _create_search()
    parents = UndominatedParentSets.from_values(search.dense_values(prune_below_cutoff=True), search.budget)
    BayesBound.build(parents, search.budget, search.progress)
    generate_candidates(search, search.objective.values, search.objective.values, search.n)


def _compile_lattice_lp() -> None:
    from cmsl.methods.lattice.program import LatticeLP

    search = _create_search()
    family = Family.from_table(search.n, search.n, search.compute_table())
    lp = LatticeLP(family, WarmStart.from_graph(family, [], 1.0), search.budget)
    lp.run_iterations(1)
    lp.find_survivors(0.0)


def _compile_crossover() -> None:
    from cmsl.methods.local.worker_pool import WorkerPool

    pool = WorkerPool(_create_search(), np.random.default_rng(0))
    pool.apply_crossover(pool.best_graph, [np.array([[0, 1]])])


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the parent's end of the pipe closes
    os._exit(0)


def _run_worker(tasks: list[str]) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    for task in tasks:
        globals()[task]()


if __name__ == "__main__":
    _run_worker(sys.argv[1:])
