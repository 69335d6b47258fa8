"""A test of "A and B are independent given the other variables" that assumes no distribution of a continuous one.

A and B are encoded as normal scores or contrasts, and regressed on splines of the given variables within strata of
similar rows. The statistic is Cochran, Mantel and Haenszel's on the residuals: their cross-products, standardised by
the covariance that permuting B within each stratum would give. So unequal spread does not inflate it.
"""

import math
from functools import cache
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array
from scipy.special import chdtrc, gammainc, ndtri

from cmsl.runtime.memory import require_memory
from cmsl.scores.blocks import Margin, compute_basis
from cmsl.structures.dataset import Dataset

_SAMPLES_PER_STRATUM = 20
_MIN_SAMPLES_PER_CELL = 3  # on average; with fewer, the given categories are regressors and not strata
_MAX_STRATIFIED_VARIABLES = 3  # continuous ones; more would leave each with too few splits
_SAMPLES_PER_REGRESSOR = 10
_MAX_SPLINE_TERMS = 80
_MAX_PRODUCTS = 500  # of the contrasts of A and B; beyond it the rarest levels are pooled
_MAX_INTERACTION_TERMS = 60
_INTERACTION_ALPHA_FRACTION = 0.2
_MIN_RELATIVE_VARIANCE = 1e-10
_BLOCK_ROWS = 2048  # so that a block of all terms stays in the CPU cache


class _Strata(NamedTuple):
    """Row i is in the stratum `indices[i]`. `weights` has a row for each stratum, and `counts` has its sums."""

    indices: np.ndarray
    weights: csc_array
    counts: np.ndarray

    @classmethod
    def from_labels(cls, labels: np.ndarray, weights: np.ndarray) -> _Strata:
        """Make a stratum of each distinct value of `labels`, which are small non-negative integers."""
        indices = (np.cumsum(np.bincount(labels) > 0) - 1)[labels]
        return cls(indices, csc_array((weights, indices, np.arange(len(indices) + 1))), np.bincount(indices, weights))

    def subtract_means(self, values: np.ndarray) -> np.ndarray:
        return values - (self.weights @ values / self.counts[:, None]).take(self.indices, axis=0)


class RankTest:
    """The tests on one dataset, which share the encoding of each variable."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset, self._get_encoding = dataset, cache(self._encode_variable)

    def _encode_variable(self, v: int) -> tuple[np.ndarray, np.ndarray]:
        margin = Margin.from_dataset(self._dataset, v)
        block_type = "linear" if self._dataset.variables[v].is_continuous else "indicator"
        return compute_basis(margin.counts, block_type), margin.indices  # type: ignore[arg-type]

    def compute_p_value(self, variables: list[int], rows: np.ndarray) -> float:
        """Test the first two of `variables` given the others, on the `rows` in which all are observed."""
        dataset, encodings = self._dataset.select(variables[2:]).take(rows), list(map(self._get_encoding, variables))
        width = _MAX_SPLINE_TERMS + sum(basis.shape[1] for basis, _ in encodings)
        require_memory(32 * width * len(rows), "this test", "give fewer variables")
        blocks = [basis.take(indices[rows], axis=0) for basis, indices in encodings]
        weights = dataset.weights.astype(float)
        second, first = sorted(blocks[:2], key=lambda block: block.shape[1])
        second = second[:, : math.isqrt(_MAX_PRODUCTS)]
        if not (len(rows) and second.shape[1]):
            return 1.0
        first = first[:, : _MAX_PRODUCTS // second.shape[1]]

        scores = [blocks[2 + v][:, 0] for v in dataset.continuous if blocks[2 + v].size]
        contrasts = [column for v in dataset.categorical for column in blocks[2 + v].T]
        terms = _list_spline_terms(scores, contrasts, weights.sum())
        if len(scores) > 1:  # effects that are additive in the original units are not additive in normal scores
            responses = np.column_stack([self._dataset.columns[v][rows] for v in variables[:2]])
            covariates = np.column_stack([*(dataset.columns[v] for v in dataset.continuous), *contrasts])
            for prediction in _predict_linearly(responses, covariates, weights).T:
                terms += _list_spline_terms([_compute_normal_scores(prediction, weights)], [], weights.sum() / 2)
        additive_terms = terms + contrasts
        cells = _Strata.from_labels(dataset.compute_cell_indices(dataset.categorical)[0], weights)
        all_rows, cell_size = _Strata.from_labels(np.zeros(len(rows), np.intp), weights), cells.counts.mean()
        strata, terms = (cells, terms) if cell_size >= _MIN_SAMPLES_PER_CELL else (all_rows, additive_terms)
        if is_stratified := len(scores) <= _MAX_STRATIFIED_VARIABLES:
            strata = _split_strata(strata, scores, weights)
        centred = strata.subtract_means(np.hstack([first, second]))
        fitted, rank = _fit_regression(centred, terms, strata, weights)
        first, second = (_whiten_columns(x, weights) for x in np.hsplit(centred - fitted, [first.shape[1]]))
        residual_df = np.sum(strata.counts - 1) - rank
        if not is_stratified or cell_size < (2 * _SAMPLES_PER_STRATUM if scores else _MIN_SAMPLES_PER_CELL):
            # Those strata do not hold the spread constant, so the covariance uses strata of the predicted spread.
            squares = all_rows.subtract_means(np.column_stack([np.sum(x**2, axis=1) for x in (first, second)]))
            spreads = _fit_regression(squares, additive_terms, all_rows, weights)[0]
            strata = _split_strata(all_rows, list(spreads.T), weights)
        p_value = _test_residuals(first, second, weights, strata, residual_df)

        # Associations of opposite signs in different cells cancel in that statistic, so interactions get their own.
        max_term_count = min(_MAX_INTERACTION_TERMS, int(weights.sum()) // _SAMPLES_PER_STRATUM)
        if cell_size >= _SAMPLES_PER_STRATUM and 0 < len(cells.counts) - 1 <= max_term_count:
            contrasts = list(compute_basis(cells.counts, "indicator")[cells.indices].T)
        if not (contrasts := contrasts[: max_term_count // max(1, first.shape[1] * second.shape[1])]) or p_value == 1:
            return p_value
        products = _whiten_columns(
            np.hstack([first * contrast[:, None] for contrast in contrasts]) * math.sqrt(weights.sum()), weights
        )
        interaction_p_value = _test_residuals(products, second, weights, strata, residual_df)
        return min(1.0, p_value / (1 - _INTERACTION_ALPHA_FRACTION), interaction_p_value / _INTERACTION_ALPHA_FRACTION)


def _predict_linearly(responses: np.ndarray, covariates: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the least-squares fit of each column of `responses` on `covariates`, up to a shift and a scale."""
    responses, covariates = (x - np.average(x, axis=0, weights=weights) for x in (responses, covariates))
    responses, covariates = (x / np.where(x.any(axis=0), np.abs(x).max(axis=0), 1) for x in (responses, covariates))
    weighted = covariates.T * weights
    coefficients = np.linalg.lstsq(weighted @ covariates, weighted @ responses)[0]
    return (covariates @ coefficients).round(10)  # equal rows must stay tied


def _compute_normal_scores(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    indices = np.unique(values, return_inverse=True)[1]
    counts = np.bincount(indices, weights)
    return ndtri((np.cumsum(counts) - counts / 2) / counts.sum())[indices]


def _list_spline_terms(scores: list[np.ndarray], contrasts: list[np.ndarray], sample_count: float) -> list[np.ndarray]:
    """Return a piecewise linear basis for each of `scores`, and their interactions, as far as `sample_count` allows."""
    max_count = int(min(_MAX_SPLINE_TERMS, sample_count / _SAMPLES_PER_REGRESSOR))
    pairs = list(combinations(scores, 2)) if len(scores) ** 2 <= max_count else []
    if len(scores) * (len(scores) + 2 * len(contrasts)) <= max_count:
        pairs += product(scores, contrasts)
    knot_count = min(round(sample_count**0.25), (max_count - len(pairs)) // max(1, len(scores)) - 1)
    knots = np.linspace(-2.5, 2.5, max(0, knot_count) + 2)[1:-1]
    return [*scores, *(x * y for x, y in pairs), *(np.abs(x - knot) for x in scores for knot in knots)]


def _split_strata(strata: _Strata, keys: list[np.ndarray], weights: np.ndarray) -> _Strata:
    """Split each stratum at quantiles of each of `keys` in turn, into parts of about `_SAMPLES_PER_STRATUM`."""
    for index, key in enumerate(keys):
        ranks = np.unique(key, return_inverse=True)[1]  # ties stay together
        groups, group_indices = np.unique(strata.indices * len(key) + ranks, return_inverse=True)
        owners, counts = groups // len(key), np.bincount(group_indices, weights)
        positions = np.cumsum(counts) - counts / 2 - (np.cumsum(strata.counts) - strata.counts)[owners]
        part_counts = np.round((strata.counts / _SAMPLES_PER_STRATUM) ** (1 / (len(keys) - index))).clip(1)
        parts = (np.cumsum(part_counts) - part_counts)[owners] + positions // (strata.counts / part_counts)[owners]
        strata = _Strata.from_labels(parts.astype(np.intp)[group_indices], weights)
    return strata


def _whiten_columns(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis under `weights` for `values`, whose columns had a variance of about 1 at first."""
    return values @ _compute_whitening_matrix((values.T * weights) @ values, weights.sum())


def _compute_whitening_matrix(scatter: np.ndarray, sample_count: float) -> np.ndarray:
    variances, directions = np.linalg.eigh(scatter)
    is_varying = variances > _MIN_RELATIVE_VARIANCE * sample_count
    return directions[:, is_varying] / np.sqrt(variances[is_varying])


def _fit_regression(
    responses: np.ndarray, terms: list[np.ndarray], strata: _Strata, weights: np.ndarray
) -> tuple[np.ndarray, int]:
    """Return the fit of `responses`, whose mean in each stratum is 0, on `terms`, and the rank of that regression.

    The terms are centred only in their scatter matrix, since each pass over all of them dominates the time.
    """
    scatter, products = np.zeros((len(terms), len(terms))), np.zeros((len(terms), responses.shape[1]))
    if not terms:
        return np.zeros(responses.shape), 0
    for start in range(0, len(weights), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        block, roots = np.array([term[rows] for term in terms]), np.sqrt(weights[rows])
        block *= roots
        scatter += block @ block.T
        products += block @ (responses[rows] * roots[:, None])
    sums = np.array([strata.weights @ term for term in terms]) / np.sqrt(strata.counts)
    whitening = _compute_whitening_matrix(scatter - sums @ sums.T, weights.sum())
    coefficients = whitening @ (whitening.T @ products)
    fitted = [
        np.array([term[start : start + _BLOCK_ROWS] for term in terms]).T @ coefficients
        for start in range(0, len(weights), _BLOCK_ROWS)
    ]
    return strata.subtract_means(np.vstack(fitted)), whitening.shape[1]


def _test_residuals(
    first: np.ndarray, second: np.ndarray, weights: np.ndarray, strata: _Strata, residual_df: float
) -> float:
    """Return the p-value for the orthonormal residuals `first` and `second`, which is the narrower."""
    (a, b), total_df = (first.shape[1], second.shape[1]), np.sum(strata.counts - 1)
    if not a * b or residual_df <= max(a, b):
        return 1.0
    covariance = np.empty((b, a, b, a))
    for j in range(b):
        spreads = strata.weights @ (second[:, j, None] * second) / (strata.counts - 1).clip(1)[:, None]
        for k in range(j + 1):
            covariance[j, :, k] = covariance[k, :, j] = (first.T * (weights * spreads[strata.indices, k])) @ first
    variances, directions = np.linalg.eigh(covariance.reshape(a * b, -1) * (total_df / residual_df))
    if not (df := np.count_nonzero(is_varying := variances * total_df > _MIN_RELATIVE_VARIANCE)):
        return 1.0
    statistic = np.sum(
        (((second.T * weights) @ first).ravel() @ directions[:, is_varying]) ** 2 / variances[is_varying]
    )

    # Under permutation, the statistic's variance is that of Pillai's trace plus the product of two excess kurtoses.
    total = weights.sum()
    kurtoses = (total * weights @ np.sum(x**2, axis=1) ** 2 - d * (d + 2) for x, d in ((first, a), (second, b)))
    kurtosis = math.prod(kurtoses) / total / (a * b)
    scale = max(0.1, (1 - a / residual_df) * (1 - b / residual_df) + kurtosis / 2)
    p_value = chdtrc(df / scale, statistic / scale)
    if kurtosis > 1e-6 and statistic > df:
        # Rare values that meet by chance follow a Poisson law, whose far tail is heavier.
        mean, excess = 1 / kurtosis, math.sqrt(statistic - df + 1)
        p_value = max(p_value, df * gammainc(mean + excess * math.sqrt(mean) + 0.5, mean))
    return min(1.0, float(p_value))
