"""Gaussian scores of sets that differ little from one to the next, by updating one Cholesky factor.

The factor's members are dimensions. Adding or deleting one costs k² operations, where a new factor costs k³.
These scores guide a search or a sampler, and prove nothing. Sets that are too close to collinear for float64, or that
have too many dimensions, get NaN.
"""

import math

import numpy as np

from cmsl.runtime.jit import inline, kernel, subroutine
from cmsl.runtime.jit.callback import Callback, bind_arguments
from cmsl.scores.determinants import BlockMatrix, ScoreTerms, get_packed_index
from cmsl.scores.score_requests import REQUEST_COUNT, WORK, ScoreRequestBuffer
from cmsl.structures.sets import PAD

# The error of a score is about ε b(k) / pivot, so `_PIVOT_PER_WEIGHT` keeps it near 2e-5.
_PIVOT_PER_WEIGHT = 1e-11
_MIN_PIVOT = 1e-7
_MAX_EXTRA_DIMENSIONS = 500  # beyond one for each variable
_MIN_PRODUCT = 1e-200  # far from underflow
_DELETION_COST = 3  # as a multiple of adding a member


def build_score_callback(requests: ScoreRequestBuffer, matrix: BlockMatrix, terms: ScoreTerms) -> Callback:
    """Return a compiled callback for `requests`."""
    max_size, sizes = requests.sets.shape[1], np.sort(np.diff(matrix.starts))[::-1]
    width = min(int(sizes[:max_size].sum()), max_size + _MAX_EXTRA_DIMENSIONS)
    members, is_requested = np.full(width + 1, PAD, np.int32), np.zeros(matrix.starts[-1], np.bool_)
    state = np.zeros((width + 2, width + 1)), members, is_requested, np.empty(matrix.starts[-1], np.int32)
    return Callback.from_kernel(_bind_callback, (tuple(requests), matrix, terms, state))


@kernel
def _bind_callback(arguments: tuple, buffer: np.ndarray) -> int:
    return bind_arguments(_evaluate_requests, arguments, buffer)


@subroutine
def _evaluate_requests(arguments: tuple) -> None:
    (sets, results, counters), matrix, terms, (factor, members, is_requested, dimensions) = arguments
    for index in range(counters[REQUEST_COUNT]):
        size, dimension_count, total = 0, 0, 0.0
        while size < sets.shape[1] and sets[index, size] != PAD:
            v = np.uint64(sets[index, size])
            for u in sets[index, : size if len(matrix.penalties) else 0]:
                total -= matrix.penalties[v, np.uint64(u)]
            dimension, total, size = matrix.starts[v], total + terms.shifts[v], size + 1
            while dimension < matrix.starts[v + np.uint64(1)]:
                dimensions[np.uint64(dimension_count)], is_requested[np.uint64(dimension)] = dimension, True
                dimension, dimension_count = dimension + 1, dimension_count + 1
        count, update_count = _delete_extra_members(factor, members, is_requested)
        min_pivot, fits = max(_MIN_PIVOT, _PIVOT_PER_WEIGHT * terms.weights[size]), dimension_count < len(members)
        for dimension in dimensions[:dimension_count]:
            if (
                fits
                and is_requested[dimension]
                and _append_member(matrix, min_pivot, factor, members, count, dimension)
            ):
                count, update_count = count + 1, update_count + 1
            is_requested[dimension] = False
        product, log_product = 1.0 if count == dimension_count else np.nan, 0.0
        for row in range(count):
            product *= factor[row, row]
            if product < _MIN_PRODUCT:
                product, log_product = 1.0, log_product + math.log(product)
        results[index] = terms.constants[size] - 2 * terms.weights[size] * (log_product + math.log(product)) + total
        counters[WORK] += 60 + update_count * dimension_count * (10 + dimension_count // 3)


@inline
def _delete_extra_members(factor: np.ndarray, members: np.ndarray, is_requested: np.ndarray) -> tuple[int, int]:
    """Delete the members that are not requested, and unmark the others. Return the member and update counts."""
    count = extra_count = update_count = 0
    while members[count] != PAD:
        count, extra_count = count + 1, extra_count + (not is_requested[members[count]])
    index = 0
    while index < count:
        if is_requested[members[index]]:
            is_requested[members[index]], index = False, index + 1
        elif count - index <= (1 + _DELETION_COST) * extra_count:
            count = index
        else:
            _delete_member(factor, members, count, index)
            count, extra_count, update_count = count - 1, extra_count - 1, update_count + 1
    members[count] = PAD
    return count, update_count


@inline
def _append_member(
    matrix: BlockMatrix, min_pivot: float, factor: np.ndarray, members: np.ndarray, count: int, v: int
) -> bool:
    """Append a column for `v` to the upper triangular `factor`, whose last two rows are a buffer and 1 / diagonal."""
    column, reciprocals, pivot = factor[-2], factor[-1], matrix.high[get_packed_index(v, v)] + matrix.ridge
    for row in range(count):
        column[row] = matrix.high[get_packed_index(v, members[row])]
    for row in range(count):
        entry = factor[row, count] = column[row] * reciprocals[row]
        pivot -= entry * entry
        for other_row in range(np.uint64(row + 1), np.uint64(count)):
            column[other_row] -= entry * factor[row, other_row]
    if not pivot > min_pivot:
        return False
    factor[count, count], members[count], members[count + 1] = math.sqrt(pivot), v, PAD
    reciprocals[count] = 1 / factor[count, count]
    return True


@inline
def _delete_member(factor: np.ndarray, members: np.ndarray, count: int, index: int) -> None:
    """Delete column `index`, and clear the resulting subdiagonal by Givens rotations."""
    for row in range(count):
        for column in range(np.uint64(max(index, row - 1)), np.uint64(count - 1)):
            factor[row, column] = factor[row, column + np.uint64(1)]
    for row in range(index, count - 1):
        members[row], upper, lower = members[row + 1], factor[row], factor[row + 1]
        reciprocal = factor[-1, row] = 1 / math.sqrt(upper[row] ** 2 + lower[row] ** 2)
        cosine, sine = upper[row] * reciprocal, lower[row] * reciprocal
        for column in range(np.uint64(row), np.uint64(count - 1)):
            above, below = upper[column], lower[column]
            upper[column], lower[column] = cosine * above + sine * below, cosine * below - sine * above
