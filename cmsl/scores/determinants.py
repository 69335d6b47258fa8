"""Log determinants of many principal submatrices, by an LDLᵀ factorisation in double-double numbers.

A Gaussian score multiplies a log determinant by N / 2, and factorising a correlation matrix squares the
data's condition number. Plain float64 would therefore lose the digits that a proof needs once columns
are nearly collinear. A double-double number is an unevaluated sum of two float64, with about 32 digits.
Consecutive sets of a batch share their larger members, so most sets cost only the new rows of one member.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba import types

from cmsl.runtime.budget import Budget
from cmsl.runtime.cost_model import COSTS
from cmsl.runtime.jit import inline, kernel, primitive
from cmsl.runtime.jit.atomic import is_set
from cmsl.runtime.jit.bits import bit_count, find_lowest_bit, isolate_highest_bit
from cmsl.structures.sets import PAD, count_sets

type DoubleDouble = tuple[float, float]

_WORK_PER_TASK = 200_000  # in squared dimensions: the minimum that justifies starting a thread
_TASKS_PER_THREAD = 4
_MAX_UNSORTED_BLOCK_SIZE = 4
_MIN_SUBSET_TABLE_VARIABLES = 15  # smaller tables do not justify compiling another kernel
_MIN_SETS_PER_CHUNK = 1 << 17
_HIGH, _LOW, _INVERSE = range(3)


class BlockMatrix(NamedTuple):
    """The symmetric matrix `high` + `low` + `ridge` I, whose lower triangle is stored row by row.

    Variable v has the rows and columns `starts[v]` to `starts[v + 1]`, which are its dimensions.
    """

    high: np.ndarray
    low: np.ndarray
    ridge: float
    starts: np.ndarray
    penalties: np.ndarray = np.zeros((0, 0))
    """For each pair of variables. Empty if all are 0."""


class ScoreTerms(NamedTuple):
    """A set of k variables scores `constants[k]` − `weights[k]` ln det M + its `shifts` − its pairs' penalties."""

    constants: np.ndarray
    weights: np.ndarray
    shifts: np.ndarray


def compute_log_determinants(matrix: BlockMatrix, batch: np.ndarray, budget: Budget) -> np.ndarray:
    """Return the rows ln det M, tr M⁻¹ and the total penalty, where M is the submatrix of each set in `batch`.

    The trace measures how close M is to singular, and is infinite if M is not positive definite.
    """
    sizes, results = np.append(np.diff(matrix.starts), 0), np.empty((3, len(batch)))
    width = batch.shape[1] if sizes.max() <= 1 else int(np.einsum("ij->i", sizes[batch]).max(initial=0))
    if is_sorted := sizes.max() > _MAX_UNSORTED_BLOCK_SIZE:  # the largest blocks become the shared prefixes
        order = np.append(np.argsort(sizes[:-1], kind="stable"), PAD)
        ranks = -np.sort(-np.append(np.argsort(order[:-1]), PAD)[batch], axis=1)
        batch = order[ranks[rows := np.lexsort(ranks.T[::-1])]]
    batch = np.ascontiguousarray(batch, np.int32)
    max_task_count = min(len(batch), _TASKS_PER_THREAD * budget.threads)
    task_count = max(1, min(max_task_count, len(batch) * (30 + width**2) // _WORK_PER_TASK))
    budget.require(24 * width**2 * min(task_count, budget.threads), f"the determinant of {width:,} dimensions")

    def run_task(task: int) -> None:
        part = slice(task * len(batch) // task_count, (task + 1) * len(batch) // task_count)
        state = np.empty((3, width + 1, width)), np.empty(width, np.int64), np.zeros((batch.shape[1] + 1, 4))
        _factorize_batch(matrix, batch[part], state, tuple(results[:, part]), budget.stop_flag)

    budget.map_parallel(run_task, range(task_count))
    if is_sorted:
        results[:, rows] = results.copy()
    return results


def is_subset_table(n: int, max_size: int) -> bool:
    """Return whether `compute_subset_scores` should compute the table of the sets of up to `max_size` of `n`."""
    return _MIN_SUBSET_TABLE_VARIABLES <= n <= max_size


def estimate_table_time(block_sizes: np.ndarray, max_size: int) -> float:
    """Estimate the time to score all sets of up to `max_size` variables. Each set adds its smallest block."""
    n, sizes = len(block_sizes), np.sort(block_sizes).astype(float)
    larger_counts = np.arange(n)[::-1]
    if is_subset_table(n, max_size):
        entry_counts = np.diff(np.cumsum(sizes) ** 3, prepend=0) / 3
        times = COSTS.gaussian_subset_time * sizes.clip(1) + COSTS.determinant_entry_time * entry_counts
        return float(2.0**larger_counts @ times)
    # The first two moments of the size of a larger block give the mean squared dimension count of k such blocks.
    mean, mean_square = ((values.sum() - values.cumsum()) / larger_counts.clip(1) for values in (sizes, sizes**2))
    entry_count, set_counts = 0.0, np.ones(n)
    for k in range(min(n, max_size)):
        entry_count += set_counts * sizes @ (k * mean_square + k * mean * ((k - 1) * mean + sizes) + sizes**2 / 3)
        set_counts *= (larger_counts - k) / (k + 1)
    return float(COSTS.gaussian_set_time * count_sets(n, max_size) + COSTS.determinant_entry_time * entry_count)


def compute_subset_scores(matrix: BlockMatrix, terms: ScoreTerms, budget: Budget) -> np.ndarray:
    """Return the scores of all 2^n sets, by bit mask. `matrix` must be positive definite."""
    n, order = len(terms.shifts), np.argsort(np.diff(matrix.starts), kind="stable")  # large blocks change rarely
    dimensions = np.concatenate([np.arange(*matrix.starts[v : v + 2]) for v in order])
    starts, entry_count = np.append(0, np.cumsum(np.diff(matrix.starts)[order])), len(matrix.high)
    budget.require(16 * (n + 1) * entry_count * budget.threads, f"the determinants of {starts[-1]:,} dimensions")
    penalties = matrix.penalties[np.ix_(order, order)] if len(matrix.penalties) else np.zeros((n, n))
    # Each chunk eliminates its largest blocks again, so there are few chunks.
    chunk_size = max(_MIN_SETS_PER_CHUNK, 2**n >> (_TASKS_PER_THREAD * budget.threads - 1).bit_length())
    scores, chunk_size = np.empty(2**n), min(2**n, chunk_size)
    layout, terms = (dimensions, starts, penalties, 1 << order), terms._replace(shifts=terms.shifts[order])
    score_chunk = partial(_score_subsets, matrix, terms, layout, budget.stop_flag, scores, chunk_size)
    budget.map_parallel(score_chunk, range(0, 2**n, chunk_size))
    return scores


@kernel
def _score_subsets(
    matrix: BlockMatrix,
    terms: ScoreTerms,
    layout: tuple,
    stop_flag: np.ndarray,
    scores: np.ndarray,
    count: int,
    start: int,
) -> None:
    """Score the `count` masks from `start`, a multiple of that power of two, over the variables in `layout`'s order.

    Row v of the buffers is for the last set whose lowest member was v, and row n for the empty set. `high` and `low`
    hold its Schur complement on the variables below v, and `shifts` the linear terms that those would add. Both follow
    from the row of the set without v, and have few entries on average.
    """
    (dimensions, starts, penalties, bits), n = layout, len(terms.shifts)
    high, low = np.empty((n + 1, len(matrix.high))), np.empty((n + 1, len(matrix.high)))
    shifts, log_dets, sums = np.empty((n + 1, n)), np.zeros(n + 1), np.zeros(n + 1)
    indices = np.zeros(n + 1, np.int64)
    for row in range(len(dimensions)):
        _load_row(matrix, dimensions, row, high[n, row * (row + 1) // 2 :], low[n, row * (row + 1) // 2 :])
    for u in range(n):
        shifts[n, u] = terms.shifts[u]
    scores[0], mask = 0.0, 0
    while mask < start + count - 1 and not is_set(stop_flag):
        mask = mask | isolate_highest_bit(start ^ mask) if mask < start else mask + 1
        v, source = np.uint64(find_lowest_bit(mask)), np.uint64(find_lowest_bit(mask & mask - 1 | 1 << n))
        for lower in range(v):
            shifts[v, lower] = shifts[source, lower] - penalties[v, lower]
        log_det, sums[v], indices[v] = log_dets[source], sums[source] + shifts[source, v], indices[source] | bits[v]
        for dimension in range(starts[v + np.uint64(1)] - 1, starts[v] - 1, -1):
            log_det, source = log_det + _eliminate_dimension(high, low, source, v, np.uint64(dimension)), v
        log_dets[v], size = log_det, np.uint64(bit_count(mask))
        if mask >= start:
            scores[np.uint64(indices[v])] = terms.constants[size] - terms.weights[size] * log_det + sums[v]


@inline
def _eliminate_dimension(high: np.ndarray, low: np.ndarray, source: Any, target: Any, dimension: Any) -> float:
    """Store in row `target` the Schur complement of `dimension` in the packed matrix `source`. Return ln pivot."""
    row_start, index, one = get_packed_index(dimension, dimension) - dimension, np.uint64(0), np.uint64(1)
    pivot = high[source, row_start + dimension], low[source, row_start + dimension]
    for row in range(dimension):
        quotient = _compute_quotient((high[source, row_start + row], low[source, row_start + row]), pivot)
        for column in range(row_start, row_start + row + one):
            entry, factor = (high[source, index], low[source, index]), (high[source, column], low[source, column])
            high[target, index], low[target, index] = _add_exactly(*_subtract_product(entry, quotient, factor))
            index += one
    return _compute_log(pivot)


@kernel
def _factorize_batch(
    matrix: BlockMatrix, batch: np.ndarray, state: tuple, results: tuple, stop_flag: np.ndarray
) -> None:
    """`prefixes[k]` holds the three results and the dimension count of the first k members."""
    (factor, dimensions, prefixes), (log_dets, traces, penalties) = state, results
    for index in range(len(batch)):
        size, is_cached = 0, index > 0
        while size < batch.shape[1] and batch[index, size] != PAD:
            v = batch[index, size]
            is_cached = is_cached and v == batch[index - 1, size]
            if not is_cached:
                log_det, trace, penalty = prefixes[size, 0], prefixes[size, 1], prefixes[size, 2]
                row = int(prefixes[size, 3])
                for dimension in range(matrix.starts[v], matrix.starts[v + 1]):
                    if is_set(stop_flag):
                        return
                    dimensions[row] = dimension
                    pivot, squared_norm = _append_dimension(matrix, dimensions, np.uint64(row), factor)
                    log_det, row = log_det + _compute_log(pivot), row + 1
                    trace = trace + squared_norm / pivot[0] if pivot[0] > 0 else np.inf
                for column in range(size if len(matrix.penalties) else 0):
                    penalty += matrix.penalties[batch[index, column], v]
                prefixes[size + 1, 0], prefixes[size + 1, 1] = log_det, trace
                prefixes[size + 1, 2], prefixes[size + 1, 3] = penalty, row
            size += 1
        log_dets[index], traces[index], penalties[index] = prefixes[size, 0], prefixes[size, 1], prefixes[size, 2]


@inline
def _append_dimension(matrix: BlockMatrix, dimensions: np.ndarray, row: Any, factor: np.ndarray) -> tuple:
    """Fill column `row` of D Lᵀ, and that row of L⁻¹ in plain float64. Return the pivot and the row's squared norm.

    The last row of `factor` is a buffer. The inner loops have independent iterations, so that they are vectorised.
    """
    high, low, inverse, one = factor[_HIGH, -1], factor[_LOW, -1], factor[_INVERSE, row], np.uint64(1)
    _load_row(matrix, dimensions, np.int64(row), high, low)
    for column in range(row + one):
        inverse[column] = column == row
    for term in range(row):
        term_high, term_low = factor[_HIGH, term], factor[_LOW, term]
        term_high[row], term_low[row] = _add_exactly(high[term], low[term])
        quotient = _compute_quotient((term_high[row], term_low[row]), (term_high[term], term_low[term]))
        for column in range(term + one, row + one):
            entry = high[column], low[column]
            high[column], low[column] = _subtract_product(entry, quotient, (term_high[column], term_low[column]))
        for column in range(term + one):
            inverse[column] -= quotient[0] * factor[_INVERSE, term, column]
    factor[_HIGH, row, row], factor[_LOW, row, row] = _add_exactly(high[row], low[row])
    squared_norm = 0.0
    for column in range(row + one):
        squared_norm += inverse[column] * inverse[column]
    return (factor[_HIGH, row, row], factor[_LOW, row, row]), squared_norm


@inline
def _load_row(matrix: BlockMatrix, dimensions: np.ndarray, row: Any, high: np.ndarray, low: np.ndarray) -> None:
    """Copy `row` of the lower triangle of the submatrix on `dimensions` to `high` and `low`."""
    for column in range(row + 1):
        index = get_packed_index(dimensions[row], dimensions[column])
        high[column], low[column] = matrix.high[index], matrix.low[index]
    high[row], error = _add_exactly(high[row], matrix.ridge)
    low[row] += error


@inline
def _compute_log(value: DoubleDouble) -> float:
    return math.log(value[0]) + value[1] / value[0]


@inline
def _compute_quotient(dividend: DoubleDouble, divisor: DoubleDouble) -> DoubleDouble:
    quotient = dividend[0] / divisor[0]
    remainder = _multiply_add(-quotient, divisor[0], dividend[0]) + dividend[1] - quotient * divisor[1]
    return quotient, remainder / divisor[0]


@inline
def _subtract_product(minuend: DoubleDouble, first: DoubleDouble, second: DoubleDouble) -> DoubleDouble:
    """Return `minuend` − `first` · `second`, not normalised: after cancellation its low part can be the larger."""
    product = first[0] * second[0]
    high, error = _add_exactly(minuend[0], -product)
    cross = first[0] * second[1] + first[1] * second[0]
    return high, minuend[1] + (error - _multiply_add(first[0], second[0], -product) - cross)


@inline
def get_packed_index(u: int, v: int) -> np.uint64:
    """Return the index of entry (`u`, `v`) in a lower triangle that is stored row by row."""
    return np.uint64((np.int64(max(u, v)) * (max(u, v) + 1) >> 1) + min(u, v))


@inline
def _add_exactly(first: float, second: float) -> DoubleDouble:
    """Return the rounded sum and its rounding error (Knuth's two-sum)."""
    total = first + second
    rounded_second = total - first
    return total, (first - (total - rounded_second)) + (second - rounded_second)


@primitive
def _multiply_add(_: Any, first: Any, second: Any, addend: Any) -> Any:
    """Return `first` · `second` + `addend`, rounded once."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fma(*arguments)

    return types.float64(types.float64, types.float64, types.float64), emit_code
