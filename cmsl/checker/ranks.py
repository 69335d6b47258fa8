"""The checker's `rank-bic`, from the rows and the definition in docs/scores.md."""

import math
from typing import Any

import numpy as np

from cmsl.checker.counts import EPSILON
from cmsl.checker.em import estimate_covariance_root
from cmsl.checker.gaussian import bound_log_det_error, bound_sum_error

_NORMAL_SCORE_ERROR = 64 * EPSILON  # in root mean square; a quantile's error grows by its square in the density
_MAX_QUADRATURE_WIDTH = 0.25
_MAX_CONTRASTS, _MIN_POOLED_CONTRASTS, _SAMPLES_PER_CONTRAST = 250, 5, 5
_MIN_PAIR_COUNT = 1.001
_VALUES_PER_CHUNK = 1 << 22


class RankStatistics:
    """`root`ᵀ `root` is R. Variable v has `sizes[v]` of its columns, from `starts[v]`."""

    def __init__(self, dataset: Any) -> None:
        dataset = dataset.take(dataset.weights > 0)
        weights, total = dataset.weights / dataset.draw_count, dataset.sample_count
        is_observed = ~np.column_stack([dataset.get_missing_mask(v) for v in range(len(dataset.columns))])
        parts, errors = zip(*(_encode_column(dataset, v, rows) for v, rows in enumerate(is_observed.T)), strict=True)
        self.sizes = np.array([part.shape[1] for part in parts])
        self.starts, blocks = np.cumsum(self.sizes) - self.sizes, np.hstack(parts)
        self.column_errors = np.array(errors) + bound_sum_error(len(weights))
        self._compute_penalties(parts, is_observed, weights)
        if (is_missing := ~np.repeat(is_observed, self.sizes, axis=1)).any():
            noise = np.repeat(errors, self.sizes)
            self.root, self.em_errors = estimate_covariance_root(blocks, is_missing, weights, noise)
        else:
            rows = np.vstack([blocks * np.sqrt(weights)[:, None], np.eye(blocks.shape[1])]) / math.sqrt(total + 1)
            self.root, self.em_errors = np.asarray(np.linalg.qr(rows, "r")), np.zeros(blocks.shape[1])

    def _compute_penalties(self, parts: tuple[np.ndarray, ...], is_observed: np.ndarray, weights: np.ndarray) -> None:
        """Set N as `sample_count`, the `penalties` of the pairs, and bounds on the errors of both."""
        degrees, observed_weights = np.outer(self.sizes, self.sizes), is_observed * weights[:, None]
        np.fill_diagonal(degrees, 0)
        squares = np.column_stack([(part**2).sum(axis=1) for part in parts])
        counts = (observed_weights.T @ is_observed).clip(1)
        products = (squares.T * weights) @ squares / counts
        pair_counts, count_errors = counts, np.zeros(counts.shape)
        relative_errors = 2 * np.add.outer(self.column_errors, self.column_errors)
        if not is_observed.all():
            # N_ab is at most the scatter of either block, for each of its dimensions, in the rows that have both.
            dimensions = self.sizes.clip(1)[:, None]
            moments = squares.T @ observed_weights / dimensions
            squared_sums = np.array([((part.T @ observed_weights) ** 2).sum(axis=0) for part in parts])
            scatters = moments - squared_sums / counts / dimensions
            pair_counts = np.minimum(counts, np.minimum(scatters, scatters.T))
            count_errors = relative_errors * np.maximum(counts, np.maximum(moments, moments.T))
            pair_counts, count_errors = pair_counts.clip(1), count_errors * (pair_counts + count_errors > 1)
        self.sample_count, self.sample_count_error = 1.0, 0.0
        if (pairs := (degrees > 0) & ((pair_counts > _MIN_PAIR_COUNT) | is_observed.all())).any():
            low, middle, high = (np.median((pair_counts + sign * count_errors)[pairs]) for sign in (-1, 0, 1))
            self.sample_count, self.sample_count_error = float(middle), float(high - low) / middle
        log_count, varying_count = math.log(self.sample_count), max(1, int(np.count_nonzero(self.sizes)))
        terms = np.minimum(degrees * log_count / 2, degrees + 2 * log_count) + (products - degrees).clip(0)
        terms += math.log(varying_count * max(1, varying_count / self.sample_count)) / 2
        scales = (degrees > 0) * self.sample_count / pair_counts
        self.penalties = scales * terms
        # A relative change of N or N_ab changes the scale by as much, and the logarithms by at most d_a d_b + 2 times.
        scale_errors = self.sample_count_error + count_errors / pair_counts + 8 * EPSILON
        self.penalty_errors = scales * ((terms + degrees + 2) * scale_errors + products * relative_errors)

    def score_sets(self, sets: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the scores of `sets`, which has a row of column indices for each, and a bound on their error."""
        scores, errors = np.zeros((2, len(sets)))
        dimensions, det_weight = self.sizes[sets].sum(axis=1), self.sample_count / 2
        for dimension in np.unique(dimensions[dimensions > 0]).tolist():
            group = np.flatnonzero(dimensions == dimension)
            for rows in np.array_split(group, 1 + len(group) * dimension * len(self.root) // _VALUES_PER_CHUNK):
                sizes, starts = self.sizes[sets[rows]].ravel(), self.starts[sets[rows]].ravel()
                columns = np.repeat(starts + sizes - np.cumsum(sizes), sizes) + np.arange(sizes.sum())
                factors: Any = np.linalg.qr(self.root[:, columns.reshape(-1, dimension)].swapaxes(0, 1), "r")
                logarithms = 2 * np.log(np.abs(factors.diagonal(0, 1, 2)))
                pairs = sets[rows, :, None], sets[rows, None, :]
                penalties = self.penalties[pairs].sum(axis=(1, 2)) / 2
                scores[rows] = -det_weight * logarithms.sum(axis=1) - penalties
                column_errors = np.repeat(self.column_errors[sets[rows]], sizes).reshape(-1, dimension)
                column_errors = (column_errors + bound_sum_error(len(self.root))) * np.linalg.norm(factors, axis=1)
                fit_errors = bound_log_det_error(factors, column_errors) + self.em_errors[dimension - 1]
                fit_errors += (self.sample_count_error + (4 + dimension) * EPSILON) * np.abs(logarithms).sum(axis=1)
                errors[rows] = det_weight * fit_errors + self.penalty_errors[pairs].sum(axis=(1, 2)) / 2
                errors[rows] += (4 + dimension) * EPSILON * penalties
        return scores, float(np.nan_to_num(errors.max(initial=0), nan=math.inf))


def _encode_column(dataset: Any, v: int, is_observed: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the block of `v` in each row, with zeros where it is missing, and its root mean square error."""
    indices = np.unique(dataset.columns[v][is_observed], return_inverse=True)[1]
    counts, block_type = np.bincount(indices, dataset.weights[is_observed]), dataset.variables[v].block_type
    if len(counts) < 2:
        return np.zeros((len(is_observed), 0)), 0.0
    if block_type == "indicator":
        basis, error = _compute_contrasts(counts, int(counts.sum()) // dataset.draw_count), 8 * EPSILON
    else:
        probabilities = counts / counts.sum()
        scores = _compute_normal_scores(counts)  # which have the mean 0
        scores /= math.sqrt(math.fsum(probabilities * scores**2))
        basis, error = scores[:, None], _NORMAL_SCORE_ERROR
        if block_type == "quadratic" and len(counts) > 2:
            squares = ((2 * np.cumsum(counts) - counts - counts.sum()) / counts.sum()) ** 2
            residuals = squares - math.fsum(probabilities * squares)
            norm = math.sqrt(math.fsum(probabilities * squares**2))
            residuals -= math.fsum(probabilities * residuals * scores) * scores
            deviation = math.sqrt(math.fsum(probabilities * residuals**2))
            basis, error = np.column_stack([scores, residuals / deviation]), 2 * error * norm / deviation
    blocks = np.zeros((len(is_observed), basis.shape[1]))
    blocks[is_observed] = basis[indices]
    return blocks, error


def _compute_normal_scores(counts: np.ndarray) -> np.ndarray:
    """Return the mean of a standard normal over each value's interval of quantiles."""
    from scipy.special import ndtri

    total, below = counts.sum(), np.append(0, np.cumsum(counts))
    quantiles = np.where(2 * below < total, ndtri(below / total), -ndtri((total - below) / total))
    scores = -np.diff(np.exp(-(quantiles**2) / 2)) / math.sqrt(2 * math.pi) * total / counts
    # That difference cancels in a narrow interval, where Gauss-Legendre quadrature is exact to rounding.
    is_narrow = np.diff(quantiles) < _MAX_QUADRATURE_WIDTH
    nodes, node_weights = np.polynomial.legendre.leggauss(8)
    points = quantiles[:-1][is_narrow, None] + np.diff(quantiles)[is_narrow, None] * (nodes + 1) / 2
    densities = np.exp(-(points**2) / 2)
    scores[is_narrow] = (points * densities) @ node_weights / (densities @ node_weights)
    return scores


def _compute_contrasts(counts: np.ndarray, sample_count: int) -> np.ndarray:
    """Return a column for each frequent level, which contrasts it with all rarer ones and has the variance 1."""
    order = np.argsort(-counts, kind="stable")
    max_size = min(_MAX_CONTRASTS, max(_MIN_POOLED_CONTRASTS, sample_count // _SAMPLES_PER_CONTRAST))
    basis = np.zeros((len(counts), min(len(counts) - 1, max_size)))
    for rank, column in enumerate(basis.T):
        count, rarer_count = counts[order[rank]], counts[order[rank + 1 :]].sum()
        column[order[rank]], column[order[rank + 1 :]] = rarer_count, -count
        column /= math.sqrt(count * rarer_count * (count + rarer_count) / counts.sum())
    return basis
