"""Encode a column as a block of d numbers that are centred and whitened under the column's own distribution.

A "linear" block is the normal score. A "quadratic" block adds (mid-rank − ½)², which captures a U-shaped effect. An
"indicator" block spans all functions of the value. Each depends on the values only through their order.
"""

import math
from typing import NamedTuple

import numpy as np

from cmsl.structures.dataset import BlockType, Dataset

_MAX_BLOCK_SIZE = 250
_MIN_POOLED_BLOCK_SIZE = 5
_SAMPLES_PER_DIMENSION = 5  # larger blocks would be correlated with each other by chance alone
_MAX_SERIAL_PRODUCTS = 190_000  # OpenBLAS starts no threads for a matrix product of this size
_MIN_PANEL_SIZE = 32


class Margin(NamedTuple):
    """The distinct observed `values` of a column in ascending order, and their sample `counts`.

    `indices[row]` is the index of the row's value, or `len(values)` if the value is missing or has no weight.
    """

    values: np.ndarray
    counts: np.ndarray
    indices: np.ndarray

    @classmethod
    def from_dataset(cls, dataset: Dataset, v: int) -> Margin:
        column, weights = dataset.columns[v], dataset.weights
        is_observed = ~dataset.get_missing_mask(v) & (weights > 0)
        if dataset.variables[v].is_continuous:
            rows, sorted_values = _sort_rows(column, is_observed)
            is_first = np.append(True, sorted_values[1:] != sorted_values[:-1])[: len(rows)]
            values = sorted_values[is_first]
            indices = np.full(len(column), len(values), np.int32)
            indices[rows] = np.cumsum(is_first, dtype=np.int32) - 1
        else:
            values = np.flatnonzero(np.bincount(column[is_observed]))
            index_of_code = np.full(int(column.max(initial=0)) + 1, len(values), np.int32)
            index_of_code[values] = np.arange(len(values))
            indices = index_of_code[column]
        return cls(values, np.bincount(indices, weights, len(values) + 1)[:-1] / dataset.draw_count, indices)


def _sort_rows(column: np.ndarray, row_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows in `row_mask` in ascending order of `column`, and their values.

    Sorting integers that hold a value's leading bits and its row is several times as fast as `argsort`.
    """
    row_bits, bits = (1 << len(column).bit_length()) - 1, column.view(np.int64)
    keys = ((bits ^ (bits >> 63 & 2**63 - 1)) & ~row_bits | np.arange(len(column)))[row_mask]
    keys.sort()
    rows = keys & row_bits
    values = column[rows]
    if (values[1:] < values[:-1]).any():  # some differ only in their last bits
        order = np.argsort(values, kind="stable")
        return rows[order], values[order]
    return rows, values


def compute_basis(counts: np.ndarray, block_type: BlockType) -> np.ndarray:
    """Return the block of each value as a row, given the values' `counts`, and a last row of zeros.

    The number of columns is d. It is 0 for a constant column.
    """
    if len(counts) < 2:
        return np.zeros((len(counts) + 1, 0))
    probabilities = counts / counts.sum()
    if block_type == "indicator":
        return _compute_contrasts(probabilities, counts.sum())
    from scipy.special import ndtri

    # A value that fills the interval (p, p′] of the distribution gets the mean of a standard normal over it.
    cumulative = np.append(0, np.cumsum(counts))
    cumulative /= cumulative[-1]
    columns = [-np.diff(np.exp(-0.5 * ndtri(cumulative) ** 2)) / probabilities]
    if block_type == "quadratic" and len(counts) > 2:
        columns.append((cumulative[1:] - probabilities / 2 - 0.5) ** 2)
    basis = np.zeros((len(counts) + 1, len(columns)))
    for index, column in enumerate(columns):
        column -= np.sum(probabilities * column)  # not a BLAS product, whose threads would compete with the caller's
        if index:
            column -= np.sum(probabilities * column * basis[:-1, 0]) * basis[:-1, 0]
        basis[:-1, index] = column / math.sqrt(np.sum(probabilities * column**2))
    return basis


def _compute_contrasts(probabilities: np.ndarray, sample_count: float) -> np.ndarray:
    """Return whitened contrasts of each value against all rarer ones. Values past the size limit are pooled."""
    max_size = min(_MAX_BLOCK_SIZE, max(_MIN_POOLED_BLOCK_SIZE, int(sample_count / _SAMPLES_PER_DIMENSION)))
    size, order = min(len(probabilities) - 1, max_size), np.argsort(-probabilities, kind="stable")
    leading = probabilities[order][:size]
    rarer = np.cumsum(probabilities[order][::-1])[::-1][1 : size + 1]
    ranks = np.argsort(order)[:, None]
    contrasts = (ranks == np.arange(size)) * rarer - (ranks > np.arange(size)) * leading
    return np.vstack([contrasts / np.sqrt(leading * rarer * (leading + rarer)), np.zeros(size)])


def multiply_rows(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return `first @ second.T`. Few long rows are multiplied in panels, on one thread.

    BLAS would synchronise its threads every few hundred columns, which takes 30 times as long on a busy machine.
    """
    size = _MAX_SERIAL_PRODUCTS // max(1, len(first) * len(second))
    count = first.shape[1] // size if size >= _MIN_PANEL_SIZE else 0
    left, right = (
        array[:, : count * size].reshape(len(array), count, size).swapaxes(0, 1) for array in (first, second)
    )
    product = first[:, count * size :] @ second[:, count * size :].T
    return product + (left @ right.mT).sum(axis=0) if count else product


def sum_blocks(array: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the sums of consecutive groups of rows of `array`, of the given `sizes`."""
    if (sizes == 1).all():
        return array
    return np.array([part.sum(axis=0) for part in np.split(array, np.cumsum(sizes)[:-1])])
