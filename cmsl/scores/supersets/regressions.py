"""The superset bound of Gaussian scores, by leaps and bounds (Furnival and Wilson, 1974).

With k parents P, a child v gains  a(k + 1) − a(k) − b(k + 1) ln rss(v | P) − (b(k + 1) − b(k)) ln det P,
where rss is the residual variance in the ridged correlations. The last term is 0 under the BIC.

No parents within a pool leave less residual variance than the whole pool does. And each further parent
multiplies det P by its own residual variance, which is at least that given all other variables. Together
these bound the gain of every superset of P within the pool, for each number of parents.

A variable can be a block of dimensions, if b is constant. Then rss is the determinant of the child's residual
covariance, which no further parent increases either. Pair penalties are added to the threshold.

Each child has a separate search. The most informative candidate is branched on first, so that the pools without
it are pruned immediately.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cmsl.runtime.budget import Budget
from cmsl.runtime.cost_model import COSTS
from cmsl.runtime.jit import inline, kernel, subroutine
from cmsl.runtime.jit.atomic import is_set
from cmsl.scores.determinants import ScoreTerms
from cmsl.scores.supersets.thresholds import (
    GainThreshold,
    ParentSetScan,
    ScanRequest,
    ScanResult,
    claim_task,
    evaluate_threshold,
    exceeds_work_limit,
    record_choice,
    scan_in_threads,
)

_MAX_DIMENSIONS = 500  # each parent set costs cubic time
_MAX_INFLATION = 1e7  # up to this sum of variance inflation factors, plain float64 keeps enough digits
_SAMPLING_INTERVAL = 4  # a sample takes each node's first branch, and one in this many of the others
_CANDIDATE_TIME = COSTS.regression_candidate_time
_PRODUCT_TIME = COSTS.regression_product_time


class _GainTerms(NamedTuple):
    """With k parents, the gain is `constants[k] + shifts[v] − weights[k] ln rss − det_weight ln det P`."""

    constants: np.ndarray
    shifts: np.ndarray
    weights: np.ndarray
    det_weight: float
    min_log_pivot: float
    min_penalties: np.ndarray
    """For each child, the smallest pair penalty of any parent."""
    starts: np.ndarray


class _SearchState(NamedTuple):
    """One thread's state. The first axis of all but the last three fields is the number of parents."""

    residuals: np.ndarray
    """The covariances given the parents: of the child, first, and of the candidates, least informative first."""
    candidates: np.ndarray
    offsets: np.ndarray
    """By index: the candidate's first dimension in `residuals`."""
    min_log_rss: np.ndarray
    """By index: the child's ln rss given the parents and all candidates up to that index."""
    log_dets: np.ndarray
    indices: np.ndarray
    """The index of the candidate that was added at this size. Indices are tried in descending order."""
    members: np.ndarray
    sample_weights: np.ndarray
    """In a sample, the number of nodes that this one represents."""
    scratch: np.ndarray
    block_scratch: np.ndarray
    dimensions: np.ndarray


class RegressionScan(ParentSetScan):
    """The scan of the score with `terms` on the dense `matrix`. `starts` and `penalties` are as in `BlockMatrix`."""

    def __init__(self, matrix: np.ndarray, terms: ScoreTerms, starts: np.ndarray, penalties: np.ndarray) -> None:
        (a, b, shifts), n, inverse = terms, len(terms.shifts), np.linalg.inv(matrix)
        self._matrix, self._penalties = matrix, penalties
        log_inflation = np.array([np.linalg.slogdet(inverse[i:j, i:j])[1] for i, j in pairwise(starts)])
        min_penalties = penalties.min(axis=1, where=~np.eye(n, dtype=bool), initial=np.inf)
        det_weight, min_log_pivot = float(b[1] - b[0]), float(-log_inflation.max())
        self._terms = _GainTerms(np.diff(a), shifts, b[1:], det_weight, min_log_pivot, min_penalties, starts)
        size_terms = np.diff(a) - det_weight * min_log_pivot * np.arange(n)
        self.max_gains = (size_terms + np.outer(log_inflation, b[1:])).max(axis=1) + shifts
        largest_term = b[-1] * np.trace(inverse) + np.abs(a).max() + np.abs(shifts).max() + penalties.max()
        self.error = 1e-14 * len(matrix) * largest_term

    @staticmethod
    def fits_in_memory(starts: np.ndarray, budget: Budget) -> bool:
        """Return whether the state of a scan of the blocks at `starts` fits in `budget`."""
        return starts[-1] <= _MAX_DIMENSIONS and budget.fits(8 * budget.threads * len(starts) * starts[-1] ** 2)

    @staticmethod
    def is_well_conditioned(matrix: np.ndarray) -> bool:
        """Return whether `matrix` is conditioned well enough for a scan in float64."""
        eigenvalues = np.linalg.eigvalsh(matrix)
        return bool(eigenvalues[0] > 0 and np.sum(1 / eigenvalues) <= _MAX_INFLATION)

    def scan_choices(self, request: ScanRequest, budget: Budget) -> ScanResult:
        n, depth_count, threshold = len(self._penalties), request.max_parents + 1, request.threshold
        request = request._replace(
            threshold=threshold._replace(edge_penalties=threshold.edge_penalties + self._penalties)
        )

        def run_thread(result: ScanResult, worker: tuple) -> None:
            state = _SearchState(
                np.empty((depth_count, *self._matrix.shape)),
                np.empty((depth_count, n + 1), np.int64),
                np.empty((depth_count, n + 1), np.int64),
                np.empty((depth_count, n)),
                np.zeros(depth_count),
                np.zeros(depth_count, np.int64),
                np.zeros(depth_count, np.int64),
                np.ones(depth_count),
                np.empty(self._matrix.shape),
                np.empty(self._matrix.shape),
                np.empty(len(self._matrix), np.int64),
            )
            _search_children(self._matrix, self._terms, state, request, result, worker)

        return scan_in_threads(n, request.max_parents, run_thread, budget)


@kernel
def _search_children(
    matrix: np.ndarray, terms: _GainTerms, state: _SearchState, request: ScanRequest, result: ScanResult, worker: tuple
) -> None:
    (thread, task_counter, stop_flag), threshold = worker, request.threshold
    n, max_parents, dimension_count = len(terms.shifts), request.max_parents, len(matrix)
    while True:
        v = claim_task(request, task_counter)
        if v >= n:
            return
        for index in range(n):
            state.candidates[0, index] = (v + index) % n
        for row in range(dimension_count):
            source = matrix[(terms.starts[v] + row) % dimension_count]
            for column in range(row + 1):
                state.scratch[row, column] = source[(terms.starts[v] + column) % dimension_count]
        result.deterministic_time[thread] += _expand_node(terms, state, threshold, result, 0, n)
        np.random.seed(v)
        size, is_first = 0, True
        while size >= 0:
            if is_set(stop_flag) or exceeds_work_limit(result, request.work_limit):
                return
            state.indices[size] -= 1
            index = state.indices[size]
            if index < 2 or size + 1 == max_parents:
                size, is_first = size - 1, False
                continue
            residuals, state.members[size] = state.residuals[size], state.candidates[size, index]
            start, stop = state.offsets[size, index], state.offsets[size, index + 1]
            log_det = state.log_dets[size] + (math.log(residuals[start, start]) if terms.det_weight else 0.0)
            max_gain, log_rss = -np.inf, state.min_log_rss[size, index]
            for added_count in range(1, min(index, max_parents - size)):
                min_log_det = log_det + added_count * terms.min_log_pivot
                max_gain = max(max_gain, _compute_gain(terms, v, size + 1 + added_count, log_rss, min_log_det))
            tolerance = max(request.relaxation[v], result.excess[v].max())
            weight = _SAMPLING_INTERVAL if request.is_sample and not is_first else 1
            cutoff = evaluate_threshold(threshold, v, state.members, size + 1) + tolerance
            # Each proper superset pays at least one more pair penalty.
            is_first = max_gain - terms.min_penalties[v] > cutoff and np.random.randint(weight) == 0
            if is_first:
                size += 1
                state.sample_weights[size] = weight * state.sample_weights[size - 1]
                state.log_dets[size] = log_det
                for row in range(index):
                    state.candidates[size, row] = state.candidates[size - 1, row]
                _condition_on_block(residuals, start, stop, state.scratch)
                node_time = _expand_node(terms, state, threshold, result, size, index)
                result.deterministic_time[thread] += state.sample_weights[size] * node_time


@inline
def _compute_gain(terms: _GainTerms, v: int, size: int, log_rss: float, log_det: float) -> float:
    return terms.constants[size] + terms.shifts[v] - terms.weights[size] * log_rss - terms.det_weight * log_det


@inline
def _condition_on_block(source: np.ndarray, start: int, stop: int, target: np.ndarray) -> None:
    """Store in `target` the covariances below `start`, given the dimensions `start` to `stop`, as lower triangles."""
    for dimension in range(stop - 1, start - 1, -1):
        pivot_row = source[dimension]
        for row in range(dimension):
            slope = pivot_row[row] / pivot_row[dimension]
            for column in range(row + 1):
                target[row, column] = source[row, column] - slope * pivot_row[column]
        source = target


@inline
def _compute_log_rss(state: _SearchState, child_size: int, start: int, stop: int) -> float:
    """Return the child's ln rss given the dimensions `start` to `stop` of the lower triangle of `scratch`."""
    scratch = state.scratch
    if child_size > 1 or stop > start + 1:
        return _compute_block_log_rss(scratch, child_size, start, stop, state.block_scratch)
    return math.log(scratch[0, 0] - (scratch[start, 0] ** 2 / scratch[start, start] if stop > start else 0.0))


@subroutine
def _compute_block_log_rss(scratch: np.ndarray, child_size: int, start: int, stop: int, block: np.ndarray) -> float:
    count, gap, log_rss = child_size + stop - start, start - child_size, 0.0
    for row in range(count):
        for column in range(row + 1):
            block[row, column] = scratch[row + gap * (row >= child_size), column + gap * (column >= child_size)]
    _condition_on_block(block, 0, count, block)  # leaves the pivots on the diagonal
    for row in range(child_size):
        log_rss += math.log(block[row, row])
    return log_rss


@subroutine
def _expand_node(
    terms: _GainTerms, state: _SearchState, threshold: GainThreshold, result: ScanResult, size: int, count: int
) -> float:
    """Score the `count` candidates from the covariances in `scratch`, sort them, bound each pool, return the time."""
    scratch, candidates, log_rss = state.scratch, state.candidates[size], state.min_log_rss[size]
    v, order, unsorted_offsets = candidates[0], state.candidates[size + 1], state.offsets[size + 1]
    child_size = terms.starts[v + 1] - terms.starts[v]
    order[0], unsorted_offsets[0], unsorted_offsets[1] = 0, 0, child_size
    for index in range(1, count):
        u, start = candidates[index], unsorted_offsets[index]
        stop = unsorted_offsets[index + 1] = start + terms.starts[u + 1] - terms.starts[u]
        log_rss[index], state.members[size] = _compute_log_rss(state, child_size, start, stop), u
        log_det = state.log_dets[size] + (math.log(scratch[start, start]) if terms.det_weight else 0.0)
        gain = _compute_gain(terms, v, size + 1, log_rss[index], log_det)
        excess = gain - evaluate_threshold(threshold, v, state.members, size + 1)
        record_choice(result, v, excess, state.members, size + 1)
        target = index
        while target > 1 and log_rss[order[target - 1]] < log_rss[index]:
            order[target], target = order[target - 1], target - 1
        order[target] = index

    residuals, offsets, dimensions, total = state.residuals[size], state.offsets[size], state.dimensions, 0
    for index in range(count):
        offsets[index], dimension = total, unsorted_offsets[order[index]]
        while dimension < unsorted_offsets[order[index] + 1]:
            dimensions[total], total, dimension = dimension, total + 1, dimension + 1
        order[index] = candidates[order[index]]
    offsets[count] = total
    for index in range(count):
        candidates[index] = order[index]
    for row in range(total):
        for column in range(row + 1):
            first, second = np.uint64(dimensions[row]), np.uint64(dimensions[column])
            residuals[row, column] = scratch[max(first, second), min(first, second)]
    # Eliminate the candidates in order, in the upper triangle because its rows are contiguous. The child's own
    # covariances stay in the lower triangle.
    for row in range(total):
        for column in range(row + 1):
            scratch[column, row] = residuals[row, column]
    for index in range(1, count):
        for dimension in range(np.uint64(offsets[index]), np.uint64(offsets[index + 1])):
            pivot_row, next_dimension = scratch[dimension], dimension + np.uint64(1)
            for row in range(child_size):
                slope = scratch[row, dimension] / pivot_row[dimension]
                for column in range(row + 1):
                    scratch[row, column] -= slope * scratch[column, dimension]
                for column in range(next_dimension, np.uint64(total)):
                    scratch[row, column] -= slope * pivot_row[column]
            for row in range(next_dimension, np.uint64(total)):
                slope = pivot_row[row] / pivot_row[dimension]
                for column in range(row, np.uint64(total)):
                    scratch[row, column] -= slope * pivot_row[column]
        log_rss[index] = _compute_log_rss(state, child_size, total, total)
    state.indices[size] = count
    product_count = total**2 * (10 + total / 3) + count * (child_size - 1) ** 3
    return _CANDIDATE_TIME * (total + count * (child_size - 1)) + _PRODUCT_TIME * product_count
