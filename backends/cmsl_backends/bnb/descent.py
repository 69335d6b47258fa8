"""The depth-first search (thesis, Algorithm 1), which each worker runs in slices of bounded work."""

import numpy as np

from cmsl.runtime.jit import inline, kernel
from cmsl.runtime.jit.atomic import is_set
from cmsl.runtime.jit.bits import bit_count
from cmsl_backends.bnb.choices import apply_choice, find_conflicts, list_choices, list_pending_choices
from cmsl_backends.bnb.dominance_table import DominanceTable, is_dominated
from cmsl_backends.bnb.path import SearchPath
from cmsl_backends.bnb.problem import Problem
from cmsl_backends.bnb.tight_bound import BoundScratch, can_exceed_cutoff

COUNTER_NAMES = ("nodes", "graphs", "closed_by_memory", "closed_by_tight_bound")
NODES, _GRAPHS, _BY_DOMINANCE, _BY_TIGHT_BOUND = range(len(COUNTER_NAMES))

# A slice's work is the number of parent sets that its nodes examine.
_NODE_WORK = 32
_MAX_SLICE_WORK = 2**19
_MIN_SLICE_WORK = 2**13  # before a pause, so that synchronization stays a small fraction of the run time


@kernel
def run_search_slice(
    problem: Problem,
    path: SearchPath,
    scratch: BoundScratch,
    table: DominanceTable,
    counters: np.ndarray,
    level: int,
    cutoff: float,
    pause_flag: np.ndarray,
    stop_flag: np.ndarray,
) -> int:
    """Continue the search from `level`, and return the level reached.

    The result is n at a graph whose value exceeds `cutoff`, -1 if the subtree is exhausted, and any other at a pause.
    """
    n, options, work = problem.n, problem.options, 0
    while level >= 0 and work < (_MIN_SLICE_WORK if is_set(pause_flag) else _MAX_SLICE_WORK) and not is_set(stop_flag):
        index = _select_choice(path, level, cutoff, options.bayes_bound)
        if index < 0:
            level -= 1
            continue
        choice, child = path.choices[index], level + 1
        choice["bound"] = -np.inf
        counters[NODES] += 1
        inherited_count = path.choice_starts[child] - path.choice_starts[level]
        work += _NODE_WORK + inherited_count + (1 << bit_count(choice["parents"]))
        apply_choice(path, child, choice)
        if child == n:
            counters[_GRAPHS] += 1
            if path.value[n] > cutoff:
                return n
            continue
        newest = choice["vertex"]
        conflicts = find_conflicts(problem, path, newest)
        list_choices(problem, path, child, choice, conflicts, cutoff)
        if path.choice_starts[child] == path.choice_starts[child + 1]:
            continue
        if child == n - 1:
            if options.last_vertex:
                _prune_last_vertex(path, child)
        elif options.memory and is_dominated(table, path, child, counters[NODES]):
            counters[_BY_DOMINANCE] += 1
            continue
        elif options.tight_bound:
            # A complete graph leaves no immorality to forbid.
            skip = options.skip_rules and bit_count(path.parents[newest]) == level
            if not skip and not can_exceed_cutoff(
                problem, path, scratch, child, newest, conflicts, cutoff, counters[NODES], stop_flag
            ):
                counters[_BY_TIGHT_BOUND] += 1
                continue
            list_pending_choices(problem, path, child, newest, conflicts, cutoff)
        level = child
    return level


@inline
def _select_choice(path: SearchPath, level: int, cutoff: float, by_bound: bool) -> int:
    """Return the index of the untried choice with the best bound or gain, or -1 if no bound exceeds `cutoff`."""
    best_index, best_priority = -1, -np.inf
    for index in range(path.choice_starts[level], path.choice_starts[level + 1]):
        choice = path.choices[index]
        priority = choice["bound"] if by_bound else choice["gain"]
        if choice["bound"] > cutoff and priority > best_priority:
            best_index, best_priority = index, priority
    return best_index


@inline
def _prune_last_vertex(path: SearchPath, level: int) -> None:
    """Prune all but the best choice at the last `level`: no later variable depends on the last one's parents."""
    best_index = _select_choice(path, level, -np.inf, False)
    for index in range(path.choice_starts[level], path.choice_starts[level + 1]):
        if index != best_index:
            path.choices[index]["bound"] = -np.inf
