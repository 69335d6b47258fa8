"""Count and score every set up to a size, in one depth-first traversal.

The traversal adds variables in descending order. At a set A that may still take variables up to v, the data is a
list of items: a cell of A's table, a row, and a weight. Three things keep that list short.

- Adding v splits each cell by v's value, in two passes over the items.
- A singleton, the only item of its cell, is one in every superset, so its terms are accumulated and it is dropped.
- Items of one cell that agree on the variables up to v are never separated again, so they are merged. Rows are
  sorted with variable 0 most significant, which puts such items in one run.

The cost of a set thus depends on its number of occupied cells, not of rows.
"""

import math
from typing import NamedTuple

import numpy as np

from cmsl.runtime.budget import Budget
from cmsl.runtime.cost_model import COSTS
from cmsl.runtime.jit import inline, kernel, simd, subroutine
from cmsl.runtime.jit.atomic import fetch_and_increment, is_set
from cmsl.scores.cell_terms import LANES, CellTerms, combine_terms, compute_cell_term, get_lookup_limit, score_cells
from cmsl.scores.rows import DistinctRows
from cmsl.structures import sets

_TASK_COUNT = 128  # independent of the thread count, which must not change the order of any sum
_MIN_TASK_SETS = 256
_SAMPLED_SETS = 4
_ITEMS_PER_SHARED_CELL = 6
_NEGLIGIBLE_VISITS = 3e7
_CELL, _ROW, _WEIGHT = range(3)


class PruningCutoff(NamedTuple):
    """A set A is pruned if its score s(A) is below `min_score`, or LL(A) − s(A) exceeds `max_regret`."""

    min_score: float
    max_regret: float


NO_CUTOFF = PruningCutoff(-np.inf, np.inf)


class _WalkState(NamedTuple):
    """One thread's state. The first axis of the first six fields is the size of the set."""

    items: np.ndarray
    item_count: np.ndarray
    shared_cells: np.ndarray
    cell_count: np.ndarray
    singleton_terms: np.ndarray
    members: np.ndarray
    keys: np.ndarray
    counts: np.ndarray
    cell_ids: np.ndarray


def fits_in_memory(rows: DistinctRows, max_size: int, budget: Budget) -> bool:
    """Return whether the traversal's tables, which grow with rows times levels, fit in `budget`."""
    span = len(rows.weights) * int(rows.arities.max(initial=1))
    thread_bytes = 8 * span + 12 * len(rows.weights) * (max_size + 1)
    return max_size > 0 and span < 2**31 and budget.fits(budget.threads * thread_bytes + 4 * rows.codes.size)


def estimate_time(rows: DistinctRows, max_size: int) -> float:
    """Estimate the traversal's time on two cores, from the item counts of a few sets of the most common size."""
    n, row_count = rows.codes.shape
    item_count = float(row_count)
    if 2 * max_size > n and row_count * 2.0**n > _NEGLIGIBLE_VISITS:
        rng, shared_counts = np.random.default_rng(0), []
        for _ in range(_SAMPLED_SETS):
            codes = rows.codes[rng.permutation(n)[: n // 2]]
            cells = rng.integers(2**40, size=len(codes)) @ codes
            shared_counts.append(np.count_nonzero(np.unique(cells, return_counts=True)[1] > 1))
        item_count = min(item_count, _ITEMS_PER_SHARED_CELL * float(np.mean(shared_counts)))
    return sets.count_sets(n, max_size) * (COSTS.count_set_time + COSTS.count_item_time * item_count)


def score_all_sets(
    rows: DistinctRows, cell_terms: CellTerms, max_size: int, cutoff: PruningCutoff, budget: Budget
) -> np.ndarray:
    """Return the scores of all sets of at most `max_size` variables, in colex order.

    A set that fails `cutoff` gets -inf, and so does its subtree in the traversal.
    """
    n, row_count = rows.codes.shape
    scores = np.zeros(sets.count_sets(n, max_size))
    runs, set_counts, task_counter = (
        _compute_run_ids(rows.codes),
        sets.get_count_table(n, max_size),
        np.zeros(1, np.int64),
    )
    task_size = max(_MIN_TASK_SETS, len(scores) // _TASK_COUNT)

    def run_thread(_: int) -> None:
        span = row_count * int(rows.arities.max())
        state = _WalkState(
            np.zeros((max_size + 1, 3, row_count), np.uint32),
            np.full(max_size + 1, row_count),
            np.ones(max_size + 1, np.int64),
            np.ones(max_size + 1),
            np.zeros((max_size + 1, LANES)),
            np.full(max_size + 1, n),
            np.empty(row_count, np.uint32),
            np.zeros(span, np.uint32),
            np.zeros(span, np.uint32),
        )
        state.items[0, _ROW], state.items[0, _WEIGHT] = np.arange(row_count), rows.weights
        _walk_sets(rows, runs, cell_terms, set_counts, task_size, cutoff, state, scores, task_counter, budget.stop_flag)

    budget.run_parallel(run_thread, len(scores) // task_size)
    return scores


def _compute_run_ids(codes: np.ndarray) -> np.ndarray:
    """Return `runs[v, row]`, the index of the row's pattern on variables 0 to v, for each v where some rows agree."""
    runs, differs = [], np.zeros(codes.shape[1], bool)
    for column in codes:
        differs[1:] |= column[1:] != column[:-1]
        if differs[1:].all():
            break
        runs.append(np.cumsum(differs, dtype=np.uint32))
    return np.array(runs, np.uint32).reshape(len(runs), codes.shape[1])


@kernel
def _walk_sets(
    rows: DistinctRows,
    runs: np.ndarray,
    cell_terms: CellTerms,
    set_counts: np.ndarray,
    task_size: int,
    cutoff: PruningCutoff,
    state: _WalkState,
    scores: np.ndarray,
    task_counter: np.ndarray,
    stop_flag: np.ndarray,
) -> None:
    """Traverse the top of the tree in every thread. Each subtree of at most `task_size` sets is one task."""
    max_size = set_counts.shape[1] - 1
    task_index, tasks_seen = fetch_and_increment(task_counter), 0
    size, rank = 0, 0
    while not is_set(stop_flag):
        v = state.members[size] - 1
        state.members[size] = v
        depth_left = max_size - size
        if v < 0:
            if size == 0:
                return
            size -= 1
            rank -= set_counts[state.members[size], depth_left + 1]
            continue
        set_count = set_counts[v, depth_left - 1]
        is_task = set_count <= task_size and (size == 0 or set_counts[state.members[size - 1], depth_left] > task_size)
        if is_task:
            if task_index < tasks_seen:
                task_index = fetch_and_increment(task_counter)
            tasks_seen += 1
            if task_index >= tasks_seen:
                continue
        child_rank = rank + set_counts[v, depth_left]
        # Merging is not worthwhile for one set, but a task's sums must not depend on which thread runs it.
        if v < len(runs) and (set_count > 1 or (is_task and depth_left > 1)):
            _merge_items(runs, state, size, v)
        if set_count == 1:
            score = scores[child_rank] = _score_leaf(rows, cell_terms, state, size, v)
        else:
            score = scores[child_rank] = _score_and_split(rows, cell_terms, state, size, v)
        if score < cutoff.min_score or (
            set_count > 1 and _bound_regret(cell_terms, state, size + 1) > cutoff.max_regret
        ):
            for pruned_rank in range(child_rank, child_rank + set_count):
                scores[pruned_rank] = -np.inf
        elif set_count > 1:
            size, rank = size + 1, child_rank
            state.members[size] = v


@inline
def _bound_regret(cell_terms: CellTerms, state: _WalkState, size: int) -> float:
    """Return a lower bound on LL(A) − s(A) that grows with A, for the set A that `_score_and_split` just scored."""
    if not cell_terms.ess:
        return cell_terms.penalty * (state.cell_count[size] - 1)
    prior = cell_terms.ess / state.cell_count[size]
    if prior > 0.25 or cell_terms.draws > 1:
        return -np.inf
    # By Stirling's inequality, a cell of c samples adds at most c ln c − c + ln α + α + 1 to BDeu.
    occupied = state.shared_cells[size] + state.singleton_terms[size, 0]
    return cell_terms.base_regret - occupied * (math.log(prior) + prior + 1)


@inline
def _count_cells(rows: DistinctRows, state: _WalkState, size: int, v: int) -> None:
    """Fill `state.counts` with the table of the current set plus `v`, and `state.keys` with each item's cell."""
    items, arity = state.items, rows.arities[v]
    for item in range(state.item_count[size]):
        key = np.uint32(items[size, _CELL, item] * arity + rows.codes[v, items[size, _ROW, item]])
        state.keys[item] = key
        state.counts[key] += items[size, _WEIGHT, item]


@subroutine
def _score_leaf(rows: DistinctRows, cell_terms: CellTerms, state: _WalkState, size: int, v: int) -> float:
    _count_cells(rows, state, size, v)
    keys, span = state.keys[: state.item_count[size]], state.shared_cells[size] * rows.arities[v]
    terms = simd.load(state.singleton_terms, size * LANES, LANES)
    return score_cells(cell_terms, state.cell_count[size] * rows.arities[v], state.counts, keys, span, terms)


@subroutine
def _score_and_split(rows: DistinctRows, cell_terms: CellTerms, state: _WalkState, size: int, v: int) -> float:
    """Score the current set plus `v`, and write that set's items at depth `size` + 1."""
    _count_cells(rows, state, size, v)
    items, cell_count = state.items, state.cell_count[size] * rows.arities[v]
    limit, direct_terms = get_lookup_limit(cell_terms, cell_count), 0.0
    summed_terms = singleton_terms = simd.load(state.singleton_terms, size * LANES, LANES)
    kept_count = shared_cells = 0
    for item in range(state.item_count[size]):
        key, weight = state.keys[item], items[size, _WEIGHT, item]
        count = int(state.counts[key])  # non-zero for the first item of a cell only
        state.counts[key] = 0
        is_first = int(count != 0)
        if count >= limit:
            direct_terms += compute_cell_term(cell_terms, cell_count, count)
            count = 0
        # Arithmetic instead of branches, which would be mispredicted half of the time.
        is_singleton = int(count == weight)
        summed_terms = summed_terms + simd.load(cell_terms.terms, count * LANES, LANES)
        singleton_terms = singleton_terms + simd.load(cell_terms.terms, count * is_singleton * LANES, LANES)
        cell_id = state.cell_ids[key] + is_first * (shared_cells - state.cell_ids[key])
        state.cell_ids[key] = cell_id
        target = np.uint32(kept_count)
        items[size + 1, _CELL, target] = cell_id
        items[size + 1, _ROW, target] = items[size, _ROW, item]
        items[size + 1, _WEIGHT, target] = weight
        shared_cells += is_first - is_singleton
        kept_count += 1 - is_singleton
    state.item_count[size + 1], state.shared_cells[size + 1] = kept_count, shared_cells
    state.cell_count[size + 1] = cell_count
    simd.store(state.singleton_terms, (size + 1) * LANES, singleton_terms)
    return combine_terms(cell_terms, cell_count, summed_terms, direct_terms)


@subroutine
def _merge_items(runs: np.ndarray, state: _WalkState, size: int, v: int) -> None:
    """Merge the items that share a cell and agree on variables 0 to `v`."""
    items, cell_ends = state.items, state.cell_ids
    for cell in range(state.shared_cells[size]):
        cell_ends[cell] = 0
    kept_count, run, run_start = 0, -1, 0
    for item in range(state.item_count[size]):
        cell, row, weight = items[size, _CELL, item], items[size, _ROW, item], items[size, _WEIGHT, item]
        run_start = max(run_start, kept_count * (runs[v, row] != run))
        run = runs[v, row]
        is_new = int(cell_ends[cell] <= run_start)
        cell_end = max(int(cell_ends[cell]), is_new * (kept_count + 1))
        cell_ends[cell] = cell_end
        target = np.uint32(kept_count)
        items[size, _CELL, target], items[size, _ROW, target], items[size, _WEIGHT, target] = cell, row, 0
        items[size, _WEIGHT, np.uint32(cell_end - 1)] += weight
        kept_count += is_new
    state.item_count[size] = kept_count
