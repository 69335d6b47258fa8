"""The covariance of all blocks of a dataset, by EM if values are missing, and how much evidence each pair has."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numba import types

from cmsl.errors import InputError, format_option
from cmsl.runtime.budget import Budget
from cmsl.runtime.jit import kernel, primitive
from cmsl.runtime.memory import require_memory
from cmsl.scores.blocks import Margin, compute_basis, multiply_rows, sum_blocks
from cmsl.structures.dataset import Dataset

_MAX_EM_ITERATIONS = 100
_EM_TOLERANCE = 0.01  # on the change of an entry, in units of its standard error 1 / √N
_MAX_EM_DIMENSION_RATIO = 3  # with more dimensions for each sample, the other columns predict nothing
_MAX_EM_OPERATIONS = 1e12  # for each iteration, which then takes minutes
_VALUES_PER_CHUNK = 1 << 19
_MIN_CHUNK_ROWS = 2048
_MAX_EM_TASKS = 16  # fixed, so that the thread count does not change the order of any sum
_MIN_TASK_ROWS = 2048
_MIN_LAPACK_DIMENSION = 300  # below this, its threads cost more than they save, above all on a busy machine


class BlockStatistics(NamedTuple):
    """Variable v has the rows and columns `starts[v]` to `starts[v + 1]` of `covariance`."""

    starts: np.ndarray
    covariance: np.ndarray
    """(Z′Z + I) / (N + 1) for the centred blocks Z, in expectation if values are missing."""
    mean: np.ndarray
    """0 for complete data."""
    pair_counts: np.ndarray
    """N_ab: the samples that have both variables, or fewer if one of the two varies less among those."""
    excess_products: np.ndarray
    """For each pair, the mean of |z_a|² |z_b|² minus d_a d_b, its value under independence."""


class EncodedDataset:
    """The blocks of `dataset`, generated in chunks of rows. A missing value has a block of zeros."""

    def __init__(self, dataset: Dataset, budget: Budget) -> None:
        def encode_column(v: int) -> tuple[np.ndarray, np.ndarray]:
            margin = Margin.from_dataset(dataset, v)
            return margin.indices, compute_basis(margin.counts, dataset.variables[v].block_type).T.copy()

        self.weights = dataset.weights / dataset.draw_count
        thread_count = len(self.weights) // _MIN_TASK_ROWS
        self._columns = budget.map_parallel(encode_column, range(len(dataset.variables)), thread_count)
        self.starts = np.cumsum([0, *(len(basis) for _, basis in self._columns)])

    def iterate_chunks(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield the weights of some rows, their blocks (dimension, row), and what is observed (variable, row)."""
        row_count = max(_MIN_CHUNK_ROWS, _VALUES_PER_CHUNK // max(1, self.starts[-1]))
        for start in range(0, len(self.weights), row_count):
            weights = self.weights[rows := slice(start, start + row_count)]
            blocks = np.empty((self.starts[-1], len(weights)))
            is_observed = np.empty((len(self._columns), len(weights)), bool)
            for v, (indices, basis) in enumerate(self._columns):
                basis.take(indices[rows], 1, blocks[self.starts[v] : self.starts[v + 1]], "clip")
                is_observed[v] = indices[rows] < basis.shape[1] - 1
            yield weights, blocks, is_observed


def compute_statistics(dataset: Dataset, budget: Budget) -> BlockStatistics:
    """Return the statistics of `dataset`, with the block types of its variables."""
    encoded, n = EncodedDataset(dataset, budget), len(dataset.variables)
    starts, sample_count = encoded.starts, float(encoded.weights.sum())
    sizes, dimension = np.diff(starts), int(starts[-1])
    incomplete_count = int((dataset.incomplete_mask & (dataset.weights > 0)).sum())
    size = 8 * (dimension**2 * (10 if incomplete_count else 2) + 6 * n**2 + 4 * dimension * incomplete_count)
    require_memory(
        size, f"the covariance of {n:,} variables with {dimension:,} dimensions", "use fewer variables or levels"
    )

    scatter, products, incomplete_parts = np.zeros(()), np.zeros(()), []
    for weights, blocks, is_observed in encoded.iterate_chunks():
        roots, squares = np.sqrt(weights), sum_blocks(blocks**2, sizes)
        squares *= roots
        products = _add_scatter(products, squares)
        if incomplete_count:
            rows = ~is_observed.all(axis=0) & (weights > 0)
            incomplete_parts.append((weights[rows], blocks.T[rows], is_observed.T[rows]))
        blocks *= roots
        scatter = _add_scatter(scatter, blocks)
    if not incomplete_count:
        scatter[np.diag_indices(dimension)] += 1
        scatter /= sample_count + 1
        products /= sample_count
        for row, size in zip(products, sizes, strict=True):
            row -= size * sizes
        return BlockStatistics(starts, scatter, np.zeros(dimension), np.broadcast_to(sample_count, (n, n)), products)

    weights, blocks, is_observed = map(np.concatenate, zip(*incomplete_parts, strict=True))
    del incomplete_parts
    # Each block has the mean 0 and the covariance I where it is observed. Subtracting the rows that lack b from those
    # totals gives the moments of a where both are observed.
    owners, missing_weights = np.repeat(np.arange(n), sizes), ~is_observed * weights[:, None]
    observed_counts = sample_count - missing_weights.sum(axis=0)
    counts = np.maximum(1, observed_counts[:, None] - multiply_rows(is_observed.T * 1.0, missing_weights.T))
    variation = observed_counts[owners, None] - multiply_rows(blocks.T**2, missing_weights.T)
    variation -= multiply_rows(blocks.T, missing_weights.T) ** 2 / counts[owners]
    informative_counts = sum_blocks(variation, sizes) / sizes.clip(1)[:, None]
    pair_counts = np.minimum(counts, np.minimum(informative_counts, informative_counts.T)).clip(1)
    mean, covariance = run_em(scatter, sample_count, blocks, weights, ~is_observed.take(owners, axis=1), budget)
    return BlockStatistics(starts, covariance, mean, pair_counts, products / counts - np.outer(sizes, sizes))


def _add_scatter(total: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return `total` + `rows @ rows.T`. A scalar `total` is 0, and saves a wide dataset one large allocation."""
    return np.add(total, multiply_rows(rows, rows), out=total) if total.ndim else multiply_rows(rows, rows)


def run_em(
    scatter: np.ndarray, sample_count: float, blocks: np.ndarray, weights: np.ndarray, mask: np.ndarray, budget: Budget
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the covariance, given the `scatter` of all rows, in which missing entries are 0.

    `blocks` and `weights` are the incomplete rows, and `mask` marks their missing entries. The first step imputes from
    independent blocks. Later ones shrink the covariance towards I by D² / (D² + N²), since regressions on nearly as
    many dimensions D as there are samples N would fit only noise.
    """
    identity = np.eye(dimension := len(scatter))
    mean, covariance = np.zeros(dimension), (scatter + np.diag(1 + weights @ mask)) / (sample_count + 1)
    if not mask.any() or dimension > _MAX_EM_DIMENSION_RATIO * sample_count:
        return mean, covariance
    shrinkage = dimension**2 / (dimension**2 + sample_count**2)
    task_count = max(1, min(_MAX_EM_TASKS, len(weights) // _MIN_TASK_ROWS, _VALUES_PER_CHUNK * 8 // dimension**2))
    # Rows with the same missing entries become adjacent, and share one matrix inversion.
    packed = np.packbits(mask, axis=1)
    order, missing_counts = np.lexsort(packed.T), mask.sum(axis=1, dtype=float)
    first_indices = np.flatnonzero(np.append(True, np.diff(packed[order], axis=0).any(axis=1)))
    pattern_weights, max_missing_count = np.zeros(len(weights)), int(missing_counts.max())
    pattern_weights[order[first_indices]] = np.add.reduceat(weights[order], first_indices)
    if np.sum(missing_counts[order[first_indices]] ** 3) + 3 * dimension * missing_counts.sum() > _MAX_EM_OPERATIONS:
        raise InputError(
            f"the rows lack up to {max_missing_count:,} of {dimension:,} dimensions, too many to estimate by EM; "
            f"give {format_option('exclude')} for incomplete columns, first those with many levels"
        )
    tasks = [
        (blocks[rows], weights[rows], mask[rows], pattern_weights[rows]) for rows in np.array_split(order, task_count)
    ]

    def run_e_step(task: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]) -> np.ndarray:
        sums, variance = np.zeros((dimension + 1, dimension)), np.empty((max_missing_count, max_missing_count))
        vectors, indices = np.empty((2, dimension)), np.empty(dimension + 1, np.int64)
        _accumulate_expectations(*task, mean, precision, sums, variance, vectors, indices)
        return sums

    for _ in range(_MAX_EM_ITERATIONS):
        precision = (1 - shrinkage) * covariance + shrinkage * identity
        if dimension < _MIN_LAPACK_DIMENSION:
            _invert_matrix(precision, dimension, np.empty(dimension))
        else:
            precision = np.linalg.inv(precision)
        sums = np.sum(budget.map_parallel(run_e_step, tasks), axis=0)
        mean = sums[-1] / sample_count
        expected_scatter = scatter + sums[:-1] + sums[:-1].T - sample_count * np.outer(mean, mean)
        previous, covariance = covariance, (expected_scatter + identity) / (sample_count + 1)
        if np.abs(covariance - previous).max() < _EM_TOLERANCE / math.sqrt(sample_count):
            break
    return mean, covariance


@kernel
def _accumulate_expectations(
    blocks: np.ndarray,
    weights: np.ndarray,
    mask: np.ndarray,
    pattern_weights: np.ndarray,
    mean: np.ndarray,
    precision: np.ndarray,
    sums: np.ndarray,
    variance: np.ndarray,
    vectors: np.ndarray,
    missing: np.ndarray,
) -> None:
    """Add to `sums[-1]` the expected missing entries, and to `sums[:-1]` a matrix S: S + S′ joins the scatter.

    With the precision K, the missing entries m have the covariance V = K_mm⁻¹ and the mean μ_m − V K_mo (z_o − μ_o).
    The first of consecutive rows with the same `mask` has their total weight in `pattern_weights`, and the others 0.
    """
    values, gradient, dimension, count = vectors[0], vectors[1], len(mean), 0
    for row in range(len(weights)):
        if row == 0 or pattern_weights[row]:
            count = 0
            for j in range(dimension):
                missing[count] = j
                count += mask[row, j]
            for i in range(count):
                for k in range(count):
                    variance[i, k] = precision[missing[i], missing[k]]
            _invert_matrix(variance, count, gradient)
            for i in range(count):
                for k in range(count):
                    sums[missing[i], missing[k]] += pattern_weights[row] / 2 * variance[i, k]
        for j in range(dimension):
            values[j] = (blocks[row, j] - mean[j]) * (not mask[row, j])
        for i in range(count):
            total, target = 0.0, missing[i]
            for j in range(dimension):
                total = _add_in_any_order(total, precision[target, j] * values[j])
            gradient[i] = total
        for j in range(dimension):
            values[j] = blocks[row, j]
        for i in range(count):
            total = mean[missing[i]]
            for k in range(count):
                total = _add_in_any_order(total, -variance[i, k] * gradient[k])
            values[missing[i]] = total / 2  # S and S′ both hold the products of two missing entries
        for i in range(count):
            target, weighted = missing[i], 2 * weights[row] * values[missing[i]]
            sums[dimension, target] += weighted
            for j in range(dimension):
                sums[target, j] += weighted * values[j]


@kernel
def _invert_matrix(matrix: np.ndarray, count: int, pivot_row: np.ndarray) -> None:
    """Invert the positive definite `matrix[:count, :count]` in place, by Gauss-Jordan. `pivot_row` is a buffer."""
    for pivot in range(count):
        reciprocal, matrix[pivot, pivot] = 1 / matrix[pivot, pivot], 1.0
        for column in range(count):
            pivot_row[column] = matrix[pivot, column] * reciprocal
        for row in range(count):
            slope, matrix[row, pivot] = matrix[row, pivot], 0.0
            for column in range(count):
                matrix[row, column] -= slope * pivot_row[column]
        for column in range(count):
            matrix[pivot, column] = pivot_row[column]


@primitive
def _add_in_any_order(_: Any, total: Any, term: Any) -> Any:
    """Return `total` + `term`. The compiler may reassociate a loop of these, and so vectorise it."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fadd(*arguments, flags=["reassoc"])

    return types.float64(types.float64, types.float64), emit_code
