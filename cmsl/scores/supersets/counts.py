"""The scan of a categorical score: a depth-first traversal of parent sets, each with its open children.

A child is closed at P once no superset of P can exceed the threshold. So P + a + b is tried only for the children
that are open at both P + a and P + b. `likelihood` and `bdeu` have the rules that close them.
"""

import math

import numpy as np

from cmsl.runtime.budget import Budget
from cmsl.runtime.cost_model import COSTS
from cmsl.runtime.jit import kernel, subroutine
from cmsl.runtime.jit.atomic import is_set
from cmsl.scores.rows import DistinctRows
from cmsl.scores.supersets import bdeu, likelihood
from cmsl.scores.supersets.state import ScanData, ScanState, create_scan_state, split_cells
from cmsl.scores.supersets.thresholds import (
    ParentSetScan,
    ScanRequest,
    ScanResult,
    claim_task,
    exceeds_work_limit,
    scan_in_threads,
)

_TASK_DEPTH = 2
_SAMPLED_PARENTS = 18
_NODE_TIME = COSTS.scan_node_time


class CountScan(ParentSetScan):
    """`ess` is 0 for a likelihood. A row represents its weight divided by `draws` samples."""

    def __init__(self, rows: DistinctRows, ess: float, penalty: float, draws: int) -> None:
        # Adjacent sorted rows often share a cell, which would make each update depend on the previous one.
        permutation = np.random.default_rng(0).permutation(len(rows.weights))
        self._rows = rows = DistinctRows(rows.codes[:, permutation].copy(), rows.weights[permutation], rows.arities)
        self._ess, self._penalty, total_weight = float(ess), float(penalty), int(rows.weights.sum())
        fits = [likelihood.sum_count_terms(cells, rows.weights) for cells in rows.codes]
        self._order = np.argsort(fits, kind="stable")
        self._terms = likelihood.build_term_table(0 if ess else total_weight, draws)
        self._max_fits = np.zeros(0) if ess else likelihood.compute_max_fits(rows) / draws
        self.max_gains = -np.log(rows.arities) if ess else self._max_fits - penalty * (rows.arities - 1)
        self.error = 1e-8 * len(rows.weights) + 1e-12 * (total_weight + ess) * math.log(total_weight + ess + 1)
        self.uses_set_filter, self._sample_count = bool(ess), float(total_weight)
        self._base_score = math.lgamma(ess) - math.lgamma(ess + total_weight) + self.error if ess else 0.0

    @staticmethod
    def fits_in_memory(rows: DistinctRows, budget: Budget) -> bool:
        """Return whether the scan's tables, which grow with the samples and with rows times levels, fit in `budget`."""
        n, row_count = rows.codes.shape
        byte_count = budget.threads * (8 * row_count * (int(rows.arities.sum()) + 64) + 32 * n * n)
        return rows.weights.sum() <= likelihood.MAX_TOTAL_WEIGHT and byte_count < 2**32 and budget.fits(byte_count)

    def scan_choices(self, request: ScanRequest, budget: Budget) -> ScanResult:
        n, order, arities = len(self._order), self._order, self._rows.arities
        if request.is_sample:  # a subset of the parents, spread evenly over the entropies
            parent_count = min(-(-n // 2), _SAMPLED_PARENTS)
            order = order[((np.arange(parent_count) + 0.5) * n / parent_count).astype(int)]
        # `scales[size]` extrapolates the time of the sampled sets of each size to all sets.
        scales = np.cumprod((n - np.arange(len(order))) / (len(order) - np.arange(len(order))))
        # The children that should stay open longest get the first lanes, so that the others can be skipped.
        headroom = self.max_gains - request.threshold.base - request.relaxation
        by_depth = np.argsort(-headroom / np.maximum(np.log(arities) if self._ess else arities - 1, 0.5), kind="stable")
        lanes = (bdeu.build_level_bits if self._ess else likelihood.build_level_weights)(self._rows, by_depth)
        constants = self._ess, self._penalty, self._sample_count, self._base_score
        data = ScanData(*self._rows, order, *lanes, self._terms, self._max_fits, np.log(arities), *constants)

        def run_thread(result: ScanResult, worker: tuple) -> None:
            _walk_parent_sets(data, create_scan_state(data, request.max_parents), request, result, scales, worker)

        return scan_in_threads(n, request.max_parents, run_thread, budget)


@kernel
def _walk_parent_sets(
    data: ScanData, state: ScanState, request: ScanRequest, result: ScanResult, scales: np.ndarray, worker: tuple
) -> None:
    """Traverse the top of the tree in every thread. Each subtree at `_TASK_DEPTH` is one task.

    A task's index depends on its ranks alone, so machines that round and prune differently still cover all tasks.
    """
    (thread, task_counter, stop_flag), max_parents = worker, request.max_parents
    claimed_index, size, is_new, counts_top = -1, 0, True, thread == 0 and request.part[0] == 0
    while size >= 0 and not is_set(stop_flag):
        if is_new:
            work_time = _scan_extensions(data, state, request, result, size) * scales[size]
            result.deterministic_time[thread] += work_time if size >= _TASK_DEPTH or counts_top else 0.0
            if exceeds_work_limit(result, request.work_limit):
                return
            state.ranks[size] = state.ranks[size - 1] if size else -1
        state.ranks[size] += 1
        rank, is_new = state.ranks[size], False
        if rank >= len(data.order) - 1 or size + 1 == max_parents:
            size -= 1
        elif state.max_penalty[size, rank] > -np.inf:
            if size + 1 == _TASK_DEPTH:
                task_index = state.ranks[0] * len(data.order) + rank
                while claimed_index < task_index:
                    claimed_index = claim_task(request, task_counter)
                if claimed_index > task_index:
                    continue
            state.members[size] = data.order[rank]
            size, is_new = size + 1, True


@subroutine
def _scan_extensions(data: ScanData, state: ScanState, request: ScanRequest, result: ScanResult, size: int) -> float:
    """Scan the sets that extend the current `size` parents by one, and return the deterministic time."""
    last_rank, work_time, is_split = state.ranks[size - 1] if size else -1, 0.0, size == 0
    open_children = state.open_children
    for rank in range(last_rank + 1, len(data.order)):
        max_penalty = min(state.max_penalty[size - 1, last_rank], state.max_penalty[size - 1, rank]) if size else np.inf
        state.max_penalty[size, rank] = -np.inf
        if max_penalty == -np.inf:
            continue
        u = state.members[size] = data.order[rank]
        if size:
            state.cell_count[size] = state.cell_count[size - 1] * data.arities[state.members[size - 1]]
        is_open, cell_count, lane_end = open_children[size, rank], state.cell_count[size] * data.arities[u], 0
        for v in range(len(data.arities)):
            is_open[v] = open_children[size - 1, last_rank, v] & open_children[size - 1, rank, v] if size else v != u
        for v in range(len(data.arities)):
            if is_open[v] and not data.ess:
                is_open[v] = likelihood.can_exceed_threshold(data, state, request, size + 1, v, cell_count, max_penalty)
            if is_open[v]:
                lane_end = max(lane_end, data.first_lanes[v] + data.lane_counts[v])
        work_time += _NODE_TIME
        if not lane_end:
            continue
        if not is_split:
            is_split, work_time = True, work_time + split_cells(data, state, size - 1)
        if data.ess:
            work_time += bdeu.close_children(data, state, request, result, size, rank, lane_end)
        else:
            work_time += likelihood.score_children(data, state, request, result, size, rank, max_penalty, lane_end)
    return work_time
