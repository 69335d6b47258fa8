"""The likelihood-ratio statistic of "A and B are independent given the other variables", without missing values.

A and B are the dataset's first two variables. The alternative is the saturated model, in which all cells have a
common covariance. Unobserved levels and cells add no degrees of freedom.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, xlogy

from cmsl.runtime.memory import CELL_BYTES, require_memory
from cmsl.structures.dataset import Dataset

_MIN_RELATIVE_VARIANCE = 1e-20


class Deviance(NamedTuple):
    statistic: float
    df: int
    counts: np.ndarray | None = None
    """If all variables are categorical: `[slice, level of A, level of B]`."""


def compute_deviance(dataset: Dataset) -> Deviance:
    """Return the statistic and its degrees of freedom for the first two variables of `dataset`."""
    if not len(dataset.weights):
        return Deviance(0.0, 0)
    if not (continuous := dataset.continuous):
        counts = _count_cells(dataset)[1]
        return Deviance(_compute_g_statistic(counts), count_interactions(counts), counts)
    return _fit_regressions(dataset, continuous[0]) if continuous[0] < 2 else _fit_iteratively(dataset)


def _count_cells(dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's cell index, and the counts. A slice is a cell of the categorical variables after A and B."""
    slices, (row_count, column_count) = dataset.compute_cell_indices(dataset.categorical[2:])[0], dataset.arities[:2]
    cell_count = (int(slices.max()) + 1) * row_count * column_count
    require_memory(4 * CELL_BYTES * cell_count, "the table of this test", "give fewer variables")
    cell_indices = (slices * row_count + dataset.columns[0]) * column_count + dataset.columns[1]
    return cell_indices, np.bincount(cell_indices, dataset.weights, cell_count).reshape(-1, row_count, column_count)


def compute_expected_counts(counts: np.ndarray) -> np.ndarray:
    """Return the expected `counts` under independence within each slice."""
    row_sums = counts.sum(axis=2, keepdims=True)
    return row_sums * counts.sum(axis=1, keepdims=True) / np.maximum(1, row_sums.sum(axis=1, keepdims=True))


def _compute_g_statistic(counts: np.ndarray) -> float:
    occupied = counts > 0
    return max(0.0, 2 * float(counts[occupied] @ np.log(counts[occupied] / compute_expected_counts(counts)[occupied])))


def count_interactions(counts: np.ndarray) -> int:
    row_dfs, column_dfs = (np.maximum(1, counts.any(axis=axis).sum(axis=1)) - 1 for axis in (2, 1))
    return int(row_dfs @ column_dfs)


def _center_within_cells(dataset: Dataset, continuous: list[int], categorical: list[int]) -> tuple[np.ndarray, int]:
    """Return the weighted, standardised `continuous` columns minus their cell means, and the occupied cell count."""
    cell_indices, weights = dataset.compute_cell_indices(categorical)[0], dataset.weights
    values = np.array([dataset.columns[v] - dataset.columns[v][0] for v in continuous])
    counts = np.bincount(cell_indices, weights)
    values -= (values @ weights / weights.sum())[:, None]
    norms = np.sqrt(values**2 @ weights)
    if categorical:
        means = np.array([np.bincount(cell_indices, row * weights) / np.maximum(1, counts) for row in values])
        values -= means[:, cell_indices]
    return (values * np.sqrt(weights)).T / np.where(norms > 0, norms, 1), int(np.count_nonzero(counts))


def _fit_regressions(dataset: Dataset, response: int) -> Deviance:
    def fit_regression(excluded: tuple[int, ...]) -> tuple[float, int]:
        """Return the residual fraction of the variance without the `excluded` variables, and the parameter count."""
        covariates = [v for v in dataset.continuous if v not in excluded]
        factors = [v for v in dataset.categorical if v not in excluded]
        columns, cell_count = _center_within_cells(dataset, [response, *covariates], factors)
        basis = _compute_basis(columns[:, 1:])
        residuals = columns[:, 0] - basis @ (columns[:, 0] @ basis)
        return max(_MIN_RELATIVE_VARIANCE, float(residuals @ residuals)), cell_count + basis.shape[1]

    null_variance, null_rank = fit_regression((0, 1))
    full_variance, full_rank = fit_regression((response,))
    if full_rank == dataset.sample_count:  # any response would be fitted exactly
        return Deviance(0.0, 0)
    statistic = max(0.0, dataset.sample_count * math.log(null_variance / full_variance))
    return Deviance(statistic, full_rank - null_rank)


def _compute_basis(columns: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of the span of `columns`."""
    vectors, singular_values, _ = np.linalg.svd(columns, full_matrices=False)
    return vectors[:, singular_values**2 > _MIN_RELATIVE_VARIANCE]


def _fit_iteratively(dataset: Dataset) -> Deviance:
    """Return the deviance of two categorical variables given continuous ones, whose null fit has no closed form.

    Its log density is g + m · Lᵀy − |Lᵀy|² / 2, and in each slice both g and m are a term for A plus one for
    B (Lauritzen, 1996, section 6.4). Every stationary point of the likelihood is its maximum.
    """
    from scipy.optimize import minimize

    (cell_indices, counts), sample_count = _count_cells(dataset), dataset.sample_count
    values = _compute_basis(_center_within_cells(dataset, dataset.continuous, [])[0])
    values = values * np.sqrt(sample_count / dataset.weights)[:, None]
    dimension, frequencies, support = values.shape[1], counts / sample_count, compute_expected_counts(counts) > 0
    sums = np.zeros((counts.size, dimension))
    np.add.at(sums, cell_indices, values * (dataset.weights / sample_count)[:, None])
    means = sums / np.maximum(frequencies.reshape(-1, 1), 0.5 / sample_count)
    eigenvalues = np.linalg.eigvalsh(np.eye(dimension) - sums.T @ means)
    if (eigenvalues < 1e-12).any():  # the cells determine a continuous variable, so the likelihood is unbounded
        return Deviance(0.0, 0)
    saturated_fit = xlogy(frequencies, frequencies).sum() - (np.log(eigenvalues).sum() + dimension) / 2
    row_count = counts.shape[1]
    moments = np.concatenate([frequencies[..., None], sums.reshape(*counts.shape, dimension)], 3)
    margins = np.hstack([frequencies.sum(axis=2), frequencies.sum(axis=1)])[..., None]
    scales = 1 / np.sqrt(np.maximum(margins, 1 / sample_count))  # preconditions the terms of rare levels

    def evaluate_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        factor = parameters[: dimension**2].reshape(dimension, dimension)
        terms = parameters[dimension**2 :].reshape(*scales.shape[:2], -1) * scales
        joint = terms[:, :row_count, None] + terms[:, None, row_count:]
        intercepts, slopes = joint[..., 0], joint[..., 1:]
        log_masses = np.where(support, intercepts + np.sum(slopes**2, axis=3) / 2, -np.inf)
        log_normalizer, observed = logsumexp(log_masses), moments[..., 1:] @ factor
        fitted = np.exp(log_masses - log_normalizer)[..., None]
        fit = np.sum(frequencies * intercepts) + np.sum(observed * slopes) - log_normalizer
        fit += np.linalg.slogdet(factor)[1] - np.sum(factor**2) / 2
        cell_gradient = np.concatenate([moments[..., :1] - fitted, observed - fitted * slopes], 3)
        factor_gradient = sums.T @ slopes.reshape(sums.shape) - factor + np.linalg.inv(factor).T
        term_gradient = np.hstack([cell_gradient.sum(2), cell_gradient.sum(1)]) * scales
        return saturated_fit - fit, -np.append(factor_gradient, term_gradient)

    start = np.append(np.eye(dimension), np.zeros(scales.size * (1 + dimension)))
    result = minimize(evaluate_loss, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-15, "gtol": 1e-9})
    return Deviance(max(0.0, 2 * sample_count * result.fun), count_interactions(counts) * (1 + dimension))
