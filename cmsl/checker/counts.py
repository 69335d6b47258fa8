"""The checker's scores of contingency tables. A count of `draw_count` is one sample."""

import math
import sys

import numpy as np
from numba import njit

EPSILON = sys.float_info.epsilon


def bound_count_error(sample_count: int, ess: float, occupied_count: int, log_cell_count: float) -> float:
    """Return a bound on the float64 error of `score_counts`, apart from the relative error of its penalty.

    Its summation is compensated, so the error is a few ulps of the terms' absolute sum. That sum has
    N ln N for the cells and again for the total, and under BDeu |ln Γ(prior)| twice for each occupied cell.
    """
    magnitude = 2 * (sample_count + ess + 1) * math.log(sample_count + ess + 2)
    if ess:
        magnitude += 2 * ess * math.log1p(ess)
        magnitude += 2 * (occupied_count + 1) * (2 + log_cell_count + abs(math.log(ess)))
    return 8 * EPSILON * magnitude


@njit
def _add_compensated(total: float, correction: float, term: float) -> tuple[float, float]:
    """Add `term` to `total`, and the exact rounding error of that to `correction` (Knuth's two-sum)."""
    rounded = total + term
    rounded_term = rounded - total
    return rounded, correction + ((total - (rounded - rounded_term)) + (term - rounded_term))


@njit
def score_counts(
    counts: np.ndarray, draw_count: int, cell_count: float, ess: float, penalty: float, histogram: np.ndarray
) -> tuple[float, float]:
    """Return the score and log-likelihood of the table `counts`. The term of each small count is computed once."""
    total, prior, likelihood, bdeu = counts.sum(), ess / cell_count, 0.0, 0.0
    likelihood_correction = bdeu_correction = 0.0
    prior_term = math.lgamma(prior) if ess else 0.0
    for count in counts:
        histogram[min(count, len(histogram) - 1)] += 1
    for count in counts:
        multiplicity = histogram[count] if count < len(histogram) - 1 else 1
        histogram[min(count, len(histogram) - 1)] = 0
        if multiplicity and count:
            term = multiplicity * count / draw_count * math.log(count / total)
            likelihood, likelihood_correction = _add_compensated(likelihood, likelihood_correction, term)
            term = multiplicity * (math.lgamma(count / draw_count + prior) - prior_term) if ess else 0.0
            bdeu, bdeu_correction = _add_compensated(bdeu, bdeu_correction, term)
    likelihood, bdeu = likelihood + likelihood_correction, bdeu + bdeu_correction
    if ess:
        return bdeu + math.lgamma(ess) - math.lgamma(ess + total / draw_count), likelihood
    return likelihood - penalty * (cell_count - 1), likelihood


@njit
def score_count_sets(
    rows: np.ndarray,
    weights: np.ndarray,
    draw_count: int,
    arities: np.ndarray,
    ess: float,
    penalty: float,
    sets: np.ndarray,
) -> np.ndarray:
    """Index each row's cell one member at a time. A set reuses the prefix that it shares with the previous one."""
    statistics, size, histogram = np.zeros((3, len(sets))), sets.shape[1], np.zeros(64, np.int64)
    row_cells, occupied = np.zeros((size + 1, len(weights)), np.uint32), np.ones(size + 1, np.int64)
    cell_ids, counts = np.zeros(len(weights) * arities.max(), np.uint32), np.zeros(len(weights), np.int64)
    for index in range(len(sets) if size else 0):
        is_cached, cell_count = index > 0, 1.0
        for depth in range(size):
            v = sets[index, depth]
            is_cached = is_cached and depth < size - 1 and v == sets[index - 1, depth]
            cell_count *= arities[v]
            if not is_cached:
                span, id_count = occupied[depth] * arities[v], 0
                cell_ids[:span], counts[:span] = 0, 0
                old_cells, new_cells, arity = row_cells[depth], row_cells[depth + 1], np.uint64(arities[v])
                column = rows[v]
                for row in range(len(weights)):
                    key = old_cells[row] * arity + column[row]
                    cell_id = np.int64(cell_ids[key])
                    id_count += cell_id == 0  # a branch here would often be mispredicted
                    cell_ids[key] = cell_id = cell_id if cell_id else id_count
                    new_cells[row] = cell_id - 1
                    counts[np.uint64(cell_id - 1)] += weights[row]
                occupied[depth + 1] = id_count
        table = counts[: occupied[size]]
        statistics[0, index], statistics[1, index] = score_counts(
            table, draw_count, cell_count, ess, penalty, histogram
        )
        statistics[2, index] = np.count_nonzero(table)
    return statistics
