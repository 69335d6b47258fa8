"""The checker's conditional-Gaussian scores, and the error of a log determinant."""

import math
from typing import Any

import numpy as np

from cmsl.checker.counts import EPSILON, bound_count_error, score_counts


def score_gaussian_sets(
    score: Any, continuous: list[int], member_lists: list[tuple[int, ...]]
) -> tuple[np.ndarray, float]:
    """Return the scores of docs/scores.md, and a bound on their error. `continuous` omits constant columns."""
    dataset, arities, scores, max_error = score.data, score.data.arities, np.zeros(len(member_lists)), 0.0
    total, weights, is_bayesian = dataset.sample_count, dataset.weights / dataset.draw_count, score.name.endswith("bge")
    values = np.array([dataset.columns[v] for v in continuous]).reshape(len(continuous), len(weights)).T
    for _ in range(2):  # the second pass corrects the rounding error of the first
        values = values - weights @ values / total
    deviations = np.sqrt(weights @ values**2 / total)
    values, column_indices = values / deviations, {v: index for index, v in enumerate(continuous)}
    alpha_mu, extra_dof = getattr(score, "alpha_mu", 0.0), getattr(score, "alpha_w", 0.0) or 0.0
    extra_dof -= len(dataset.continuous)
    ridge = alpha_mu * (extra_dof - 1) / (alpha_mu + 1)
    groups: dict[tuple[int, ...], dict[int, list[int]]] = {}
    for index, members in enumerate(member_lists):
        discrete = tuple(v for v in members if arities[v])
        groups.setdefault(discrete, {}).setdefault(sum(v in column_indices for v in members), []).append(index)
    for discrete, by_size in groups.items():
        row_cells, cell_count = np.zeros(len(weights), int), math.prod(arities[v] for v in discrete)
        for v in discrete:
            row_cells = np.unique(row_cells * arities[v] + dataset.columns[v], return_inverse=True)[1]
        draws = np.bincount(row_cells, dataset.weights).astype(int)
        counts, means = draws / dataset.draw_count, np.zeros((len(draws), len(continuous)))
        for index, column in enumerate(values.T):
            means[:, index] = np.bincount(row_cells, weights * column) / counts.clip(1 / dataset.draw_count)
        within, prior = (values - means[row_cells]) * np.sqrt(weights)[:, None], alpha_mu / cell_count
        means, counts = means[counts > 0], counts[counts > 0]
        between = means * np.sqrt(prior * counts / (prior + counts))[:, None]
        root: Any = np.linalg.qr(np.vstack([within, between, math.sqrt(ridge) * np.eye(len(continuous))]), "r")
        ess, penalty = getattr(score, "ess", 1.0) * is_bayesian, math.log(total) / 2 * (not is_bayesian)
        count_score = score_counts(draws, dataset.draw_count, float(cell_count), ess, penalty, np.zeros(64, int))[0]
        count_error = bound_count_error(total, ess, len(counts), math.log(cell_count))
        for size, set_indices in by_size.items():
            group = (member_lists[index] for index in set_indices)
            selected = np.array([[column_indices[v] for v in row if v in column_indices] for row in group], int)
            factors: Any = np.linalg.qr(root[:, selected].swapaxes(0, 1), "r") if size else None
            pivots = factors.diagonal(0, 1, 2) if size else selected
            log_det = 2 * np.log(np.abs(pivots)).sum(axis=1)
            det_weight = (total + (extra_dof + size) * is_bayesian) / 2
            if is_bayesian:
                halves = [(extra_dof + j + 1) / 2 for j in range(size)]
                gamma_terms = math.fsum(math.lgamma(total / 2 + half) - math.lgamma(half) for half in halves)
                member_term = (extra_dof + size) * math.log(ridge) - total * math.log(math.pi)
                member_term -= np.log1p(counts / prior).sum()
                fit = gamma_terms + size / 2 * member_term - det_weight * log_det
            else:
                fit = -total / 2 * (size * (math.log(2 * math.pi / total) + 1) + log_det)
                fit -= penalty * (size * cell_count + size * (size + 1) / 2)
            scores[set_indices] = count_score + fit - total * np.log(deviations[selected]).sum(axis=1)
            # Each continuous member adds terms of at most 2 det_weight times these logarithms.
            logarithms = np.abs(np.log(np.abs(pivots))) + np.abs(np.log(deviations[selected]))
            logarithms += math.log(8 * det_weight) + abs(math.log(ridge or 1)) + abs(math.log(prior or 1))
            magnitudes = 2 * det_weight * logarithms.sum(axis=1) + np.abs(fit) + abs(count_score)
            magnitudes += size * is_bayesian * np.log1p(counts / (prior or 1)).sum()
            errors = count_error + (4 + size) * EPSILON * magnitudes
            if size:
                errors += det_weight * bound_log_det_error(
                    factors, bound_sum_error(len(weights)) * math.sqrt(total + ridge)
                )
            max_error = max(max_error, np.nan_to_num(errors.max(), nan=math.inf))
    return scores, max_error


def bound_sum_error(row_count: int) -> float:
    """Return the relative error of a sum or QR factorisation over `row_count` rows, in the probabilistic model."""
    return (8 + math.sqrt(row_count)) * EPSILON


def bound_log_det_error(factors: np.ndarray, column_errors: float | np.ndarray) -> np.ndarray:
    """Return a bound on the error of ln det RᵀR for each QR factor R, whose columns are within `column_errors`.

    A change D multiplies |det R| by at least 1 − t and at most exp(t), where t = Σ ‖D column j‖ ‖R⁻¹ row j‖
    bounds the nuclear norm of D R⁻¹. The bound is not finite if t >= 1.
    """
    return -2 * np.log1p(-(column_errors * np.linalg.norm(np.linalg.inv(factors), axis=2)).sum(axis=1))
