"""The continuous part of many sets' mixed scores, from the scatter within their categorical cells.

For standardised columns with correlations C, the matrix is C + ridge I − Σ bᵢ bᵢ′ / (a + nᵢ), where bᵢ sums
the columns over cell i, and counts and sums are fractions of the sample count. The subtraction cancels where the cells
explain a column, so the sums are taken in integers, which accumulate no rounding error.

Consecutive sets with the same categorical variables share the cells, the sums and the matrix entries, and
those that also share their larger continuous members share those rows of a Cholesky factor.
"""

import inspect
import math
from typing import NamedTuple

import numpy as np

from cmsl.runtime.budget import Budget
from cmsl.runtime.jit import kernel, subroutine
from cmsl.runtime.jit.atomic import is_set
from cmsl.runtime.jit.callback import Callback, bind_arguments, run_callback
from cmsl.scores.count_batch import compute_cell_keys, count_hash_slots
from cmsl.scores.determinants import get_packed_index
from cmsl.scores.gaussian import MAX_VARIANCE_INFLATION
from cmsl.scores.moments import Moments
from cmsl.scores.score_requests import REQUEST_COUNT, WORK, ScoreRequestBuffer
from cmsl.structures.dataset import Dataset
from cmsl.structures.sets import PAD

_UNIT = 2.0**-62  # a standardised column's absolute values average at most 1, so no sum overflows
_CACHE_SIZE = 32  # the matrix entries of this many variables are cached for the next sets
# The error of a score is about ε b(k) times the inverse's trace. Above both of these limits it exceeds 1e-7,
# and a factorisation of the rows has at least two more digits.
_MAX_FLOAT_INFLATION = 1e4
_MAX_WEIGHTED_INFLATION = 5e8
_ROW_VISITS_PER_THREAD = 2_000_000
_ROW_VISITS_PER_SET = 500


class MixedRows(NamedTuple):
    """`addends[v, row]` is a standardised value times the row's fraction of the samples, in units of `_UNIT`."""

    codes: np.ndarray
    arities: np.ndarray
    weights: np.ndarray
    addends: np.ndarray
    correlations: np.ndarray

    @classmethod
    def build(cls, categorical: Dataset, moments: Moments, correlations: np.ndarray) -> MixedRows:
        """Collect the rows of positive weight from the `categorical` columns and the continuous ones' `moments`."""
        has_weight = categorical.weights > 0
        weights = categorical.weights[has_weight]
        codes = np.array([column[has_weight] for column in categorical.columns], np.uint16).reshape(-1, len(weights))
        addends = np.empty((len(moments.mean), len(weights)), np.int64)
        for v in range(len(addends)):
            addends[v] = np.rint(moments.standardise_columns([v])[0, has_weight] * (weights / weights.sum() / _UNIT))
        return cls(codes, np.array(categorical.arities, np.int64), weights, addends, correlations)


class MixedTerms(NamedTuple):
    """`coefficients[k]` is the Gaussian score's a(k) and b(k), and `unit_terms[v]` is −N ln σ.

    `prior` is α_μ / N, and `penalty` the penalty for a cell's mean.
    """

    coefficients: np.ndarray
    unit_terms: np.ndarray
    ridge: float
    prior: float
    penalty: float


class SplitSets(NamedTuple):
    """A batch as two batches: of each set's categorical members, and of its non-constant continuous ones.

    In `order`, sets with the same categorical members are consecutive. Set i is in the group `groups[i]`, whose
    first set is `group_heads[groups[i]]`.
    """

    categorical: np.ndarray
    continuous: np.ndarray
    order: np.ndarray
    groups: np.ndarray
    group_heads: np.ndarray

    @classmethod
    def build(cls, batch: np.ndarray, categorical_ids: np.ndarray, continuous_ids: np.ndarray) -> SplitSets:
        """Split `batch`. The `ids` map each variable to its index among those of that type, or to `PAD`."""
        batch = np.ascontiguousarray(batch, np.int32)
        hashes, groups, group_heads = np.zeros((3, len(batch)), int)
        parts = np.full((2, *batch.shape), PAD, np.int32)
        widths = _split_members(batch, categorical_ids, continuous_ids, parts, hashes)
        categorical, continuous = (part[:, :width].copy() for part, width in zip(parts, widths, strict=True))
        order = hashes.argsort(kind="stable")
        group_count = _group_sets(categorical, order, groups, group_heads)
        return cls(categorical, continuous, order, groups, group_heads[:group_count])


@kernel
def _split_members(
    batch: np.ndarray, categorical_ids: np.ndarray, continuous_ids: np.ndarray, parts: np.ndarray, hashes: np.ndarray
) -> tuple[int, int]:
    categorical_width = continuous_width = 0
    for index in range(len(batch)):
        categorical_size = continuous_size = 0
        for v in batch[index]:
            if categorical_ids[v] != PAD:
                parts[0, index, categorical_size], categorical_size = categorical_ids[v], categorical_size + 1
                hashes[index] = hashes[index] * len(categorical_ids) + v + 1  # a collision only costs time
            elif continuous_ids[v] != PAD:
                parts[1, index, continuous_size], continuous_size = continuous_ids[v], continuous_size + 1
        categorical_width = max(categorical_width, categorical_size)
        continuous_width = max(continuous_width, continuous_size)
    return categorical_width, continuous_width


@kernel
def _group_sets(categorical: np.ndarray, order: np.ndarray, groups: np.ndarray, group_heads: np.ndarray) -> int:
    count = 0
    for index in order:
        is_same = count > 0
        for column in range(categorical.shape[1]):
            is_same = is_same and categorical[index, column] == categorical[group_heads[count - 1], column]
        if not is_same:
            group_heads[count], count = index, count + 1
        groups[index] = count - 1
    return count


def add_continuous_terms(
    rows: MixedRows, terms: MixedTerms, split: SplitSets, scores: np.ndarray, budget: Budget
) -> tuple[int | None, float]:
    """Add each set's continuous part to `scores`. Return the index of a singular set or None, and the largest term.

    A set whose matrix is too ill-conditioned for float64 gets NaN.
    """
    if not split.continuous.size:
        return None, 0.0
    visit_count = 4 * len(split.group_heads) * len(rows.weights) + _ROW_VISITS_PER_SET * len(scores)
    thread_count = max(1, min(budget.threads, visit_count // _ROW_VISITS_PER_THREAD))

    def run_thread(thread: int) -> tuple[int, float]:
        order = split.order[thread * len(scores) // thread_count : (thread + 1) * len(scores) // thread_count]
        sets = split.categorical, split.continuous, order, split.groups
        workspace = _create_workspace(rows, split.continuous.shape[1])
        # Plain tuples, because Numba is slow to unbox a named tuple.
        return _factorize_batch(tuple(rows), tuple(terms), sets, workspace, scores, budget.stop_flag)

    singular_sets, largest_terms = zip(*budget.run_parallel(run_thread, thread_count), strict=True)
    return next((index for index in singular_sets if index >= 0), None), max(largest_terms)


def _create_workspace(rows: MixedRows, width: int) -> tuple:
    """Allocate one thread's buffers for `_factorize_batch`. Numba compiles a new overload for each allocation type."""
    (n, row_count), cache_shape = rows.addends.shape, (_CACHE_SIZE, _CACHE_SIZE)
    slot_count = inspect.unwrap(count_hash_slots)(row_count)
    integers = [np.empty(shape, np.int64) for shape in (row_count, slot_count, row_count, n, cache_shape)]
    floats = [np.empty(shape) for shape in (row_count, n * row_count, cache_shape, (width, width), (width, width))]
    return *integers, *floats, np.zeros((3, width + 1)), int(rows.weights.sum())


def build_score_callback(
    rows: MixedRows,
    terms: MixedTerms,
    ids: tuple,
    requests: ScoreRequestBuffer,
    count_requests: ScoreRequestBuffer,
    counter: Callback,
) -> Callback:
    """Return a compiled callback for `requests`. `counter` scores `count_requests`, which shares their counters."""
    capacity, width = requests.sets.shape
    split = np.empty((2, capacity, width), np.int32), np.arange(capacity), *np.zeros((2, capacity), np.int64)
    buffers = split, _create_workspace(rows, width), np.zeros(1, np.int64)
    arguments = tuple(rows), tuple(terms), ids, tuple(requests), tuple(count_requests), counter.target, buffers
    return Callback.from_kernel(_bind_callback, arguments, counter)


@kernel
def _bind_callback(arguments: tuple, buffer: np.ndarray) -> int:
    return bind_arguments(_evaluate_requests, arguments, buffer)


@subroutine
def _evaluate_requests(arguments: tuple) -> None:
    rows, terms, ids, (batch, results, counters), (categorical, scores, _), target, buffers = arguments
    (parts, order, groups, group_heads), workspace, stop_flag = buffers
    count, row_count = counters[REQUEST_COUNT], len(rows[2])
    for index in range(count):
        for column in range(batch.shape[1]):
            parts[0, index, column] = parts[1, index, column] = PAD
    _, width = _split_members(batch[:count], ids[0], ids[1], parts, groups)
    for index in range(count):
        for column in range(batch.shape[1]):
            categorical[index, column] = parts[0, index, column]
    run_callback(target[0], target[1])
    group_count = _group_sets(parts[0], order[:count], groups, group_heads)
    sets = parts[0], parts[1], order[:count], groups
    singular, _ = _factorize_batch(rows, terms, sets, workspace, scores, stop_flag)
    for index in range(count):
        results[index] = scores[index] if singular < 0 else np.nan
    counters[WORK] += 2000 + row_count * (group_count * (3 + width) + count) + 10 * count * width**2


@kernel
def _factorize_batch(
    rows: tuple, terms: tuple, sets: tuple, workspace: tuple, scores: np.ndarray, stop_flag: np.ndarray
) -> tuple[int, float]:
    (coefficients, unit_terms, ridge, prior, penalty), (categorical, continuous, order, groups) = terms, sets
    codes, arities, weights, addends, correlations = rows
    row_cells, hash_table, sums, sum_groups, entry_keys = workspace[:5]
    scales, scaled_sums, entries, factor, inverse, prefixes, total_weight = workspace[5:]
    (n, row_count), width = addends.shape, continuous.shape[1]
    for v in range(n):
        sum_groups[v] = -1
    for row in range(_CACHE_SIZE):
        for column in range(_CACHE_SIZE):
            entry_keys[row, column] = -1
    group, previous, occupied, mean_cost, largest_term = -1, 0, 0, 0.0, 0.0
    for index in order:
        if is_set(stop_flag):
            break
        if continuous[index, 0] == PAD:
            continue
        is_cached = groups[index] == group
        if not is_cached:
            group, occupied, mean_cost = groups[index], 0, 0.0
            if categorical.shape[1] and categorical[index, 0] != PAD:  # the sum over a single cell is 0
                span, cell_count = compute_cell_keys(codes, arities, categorical[index], row_cells, hash_table)
                occupied = _renumber_cells(row_cells, hash_table, span)
                mean_cost = penalty * (cell_count - 1) - (math.log1p(1 / prior) / 2 if prior else 0)
                _sum_cells(row_cells, weights, sums, occupied)
                for cell in range(occupied):
                    scales[cell] = _UNIT / math.sqrt(prior / cell_count + sums[cell] / total_weight)
                    mean_cost += math.log1p(sums[cell] / total_weight * cell_count / prior) / 2 if prior else 0
        size = 0
        while size < width and continuous[index, size] != PAD:
            v = continuous[index, size]
            is_cached = is_cached and v == continuous[previous, size]
            if not is_cached:
                if occupied and sum_groups[v] != group:
                    sum_groups[v] = group
                    _sum_cells(row_cells, addends[v], sums, occupied)
                    for cell in range(occupied):
                        scaled_sums[v * occupied + cell] = sums[cell] * scales[cell]
                for column in range(size + 1):
                    u = continuous[index, column]
                    key = (group * n + v) * n + u
                    slot = v % _CACHE_SIZE, u % _CACHE_SIZE
                    if entry_keys[slot] != key:
                        between = 0.0
                        for cell in range(occupied):
                            between += scaled_sums[v * occupied + cell] * scaled_sums[u * occupied + cell]
                        entries[slot] = correlations[get_packed_index(v, u)] - between + ridge * (u == v)
                        entry_keys[slot] = key
                    factor[size, column] = entries[slot]
                squared_norm = append_cholesky_row(size, factor, inverse)
                prefixes[0, size + 1] = prefixes[0, size] + 2 * math.log(factor[size, size])
                prefixes[1, size + 1] = prefixes[1, size] + squared_norm
                prefixes[2, size + 1] = prefixes[2, size] + unit_terms[v]
            size += 1
        previous, inflation = index, prefixes[1, size]  # the trace of the inverse
        if not inflation < MAX_VARIANCE_INFLATION:
            return index, largest_term
        constant, weight = coefficients[size, 0], coefficients[size, 1]
        if inflation > max(_MAX_FLOAT_INFLATION, _MAX_WEIGHTED_INFLATION / weight):
            scores[index] = np.nan
            continue
        fit = -weight * prefixes[0, size]
        scores[index] += constant + fit + prefixes[2, size] - size * mean_cost
        # An error of δ in each entry moves a log determinant by at most k δ times the inverse's trace.
        # `mean_cost` is omitted: where it is huge, it cancels nothing in a graph that could be optimal.
        error_units = 2 + math.sqrt(occupied) + row_count * _UNIT * 2**53
        sensitivity = weight * size * inflation * error_units
        largest_term = max(largest_term, abs(constant) + abs(fit) + abs(prefixes[2, size]) + sensitivity)
    return -1, largest_term


@subroutine
def _renumber_cells(keys: np.ndarray, cell_ids: np.ndarray, span: int) -> int:
    """Replace `keys` by consecutive indices from 0, and return the number of distinct keys."""
    for key in range(span):
        cell_ids[key] = -1
    count = 0
    for row in range(len(keys)):
        slot = np.uint32(keys[row])
        if cell_ids[slot] < 0:
            cell_ids[slot] = count
            count += 1
        keys[row] = cell_ids[slot]
    return count


@subroutine
def _sum_cells(row_cells: np.ndarray, addends: np.ndarray, sums: np.ndarray, cell_count: int) -> None:
    for cell in range(cell_count):
        sums[cell] = 0
    for row in range(len(row_cells)):
        sums[np.uint32(row_cells[row])] += addends[row]


@subroutine
def append_cholesky_row(row: int, factor: np.ndarray, inverse: np.ndarray) -> float:
    """Convert `factor[row]` from a row of the matrix to one of its Cholesky factor. Return ‖`inverse[row]`‖²."""
    for column in range(row + 1):
        entry = factor[row, column]
        for term in range(column):
            entry -= factor[row, term] * factor[column, term]
        factor[row, column] = entry * inverse[column, column] if column < row else np.sqrt(entry)
    inverse[row, row] = reciprocal = 1 / factor[row, row]
    squared_norm = reciprocal**2
    for column in range(row):
        entry = 0.0
        for term in range(column, row):
            entry -= factor[row, term] * inverse[term, column]
        inverse[row, column] = entry * reciprocal
        squared_norm += inverse[row, column] ** 2
    return squared_norm
