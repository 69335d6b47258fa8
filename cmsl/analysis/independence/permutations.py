"""Permutation p-values for contingency tables that are too sparse for the chi-square distribution."""

import math
from collections import Counter

import numpy as np
from scipy.special import chdtrc, gammaln, xlogy

from cmsl.analysis.independence.deviances import Deviance, compute_expected_counts, count_interactions

_BLOCK_CELLS = 1 << 20
_MIN_EXCEEDANCES = 10
_MAX_RELATIVE_BIAS = 0.08
_MIN_PERMUTATIONS = 199
_MAX_SAMPLED_CELLS = 5_000_000


def is_sparse(counts: np.ndarray) -> bool:
    """Return whether the deviance of `counts` is far from chi-square.

    That is so by Cochran's (1954) rule, if an expected count is below 1 or a fifth of them are below 5. It is also so
    if the small biases of many slices, by Williams's (1976) formula, add up to a fraction of the standard deviation.
    """
    expected = compute_expected_counts(counts := _select_permutable_slices(counts))
    if not len(expected := expected[expected > 0]):
        return False
    totals, margins = counts.sum(axis=(1, 2)), (counts.sum(axis=axis) for axis in (1, 2))
    rows, columns = (totals * (1 / np.where(margin, margin, np.inf)).sum(axis=1) - 1 for margin in margins)
    is_biased = np.sum(rows * columns / (6 * totals)) > _MAX_RELATIVE_BIAS * math.sqrt(2 * count_interactions(counts))
    return bool(is_biased or expected.min() < 1 or np.mean(expected < 5) > 0.2)


def limit_permutation_count(counts: np.ndarray, max_count: int) -> int:
    """Return `max_count`, or fewer for a large table, whose statistic the first two moments describe well."""
    return min(max_count, max(_MIN_PERMUTATIONS, _MAX_SAMPLED_CELLS // _select_permutable_slices(counts).size))


def _select_permutable_slices(counts: np.ndarray) -> np.ndarray:
    return counts[(counts.any(axis=2).sum(axis=1) > 1) & (counts.any(axis=1).sum(axis=1) > 1)]


def compute_permutation_p_value(deviance: Deviance, permutation_count: int, rng: np.random.Generator) -> float:
    """Return the probability of reaching `deviance.statistic` when B is permuted within each slice.

    With fewer than `_MIN_EXCEEDANCES` exceedances the tail is extrapolated, as the largest of: a gamma tail with the
    permutations' mean and variance, the chi-square tail, and the probability of the observed table.
    """
    assert deviance.counts is not None
    counts = _select_permutable_slices(deviance.counts)
    sums = _sample_entropy_terms(counts, permutation_count, rng)
    statistics = deviance.statistic + 2 * (sums - xlogy(counts, counts).sum())
    exceedance_count = np.count_nonzero(statistics >= deviance.statistic - 1e-12 * counts.sum() - 1e-9)
    p_value = (1 + exceedance_count) / (1 + permutation_count)
    if exceedance_count >= _MIN_EXCEEDANCES:
        return p_value
    margins = sum(gammaln(counts.sum(axis=axis) + 1).sum() for axis in (1, 2))
    table_probability = math.exp(margins - gammaln(counts.sum(axis=(1, 2)) + 1).sum() - gammaln(counts + 1).sum())
    scale = statistics.var() / max(2 * statistics.mean(), 1e-9)
    gamma_tail = chdtrc(statistics.mean() / scale, deviance.statistic / scale) if scale > 0 else 0.0
    return float(max(table_probability, min(p_value, max(gamma_tail, chdtrc(deviance.df, deviance.statistic)))))


def _sample_entropy_terms(counts: np.ndarray, permutation_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return Σ n ln n over the cells for each permutation. No other term of the statistic changes."""
    from scipy.stats import random_table

    sums = np.zeros(permutation_count)
    sorted_margins = (np.sort(counts.sum(axis=axis)).astype(int).tolist() for axis in (2, 1))
    margins = Counter(tuple(tuple(filter(None, side)) for side in pair) for pair in zip(*sorted_margins, strict=True))
    for (rows, columns), slice_count in margins.items():
        block_size = max(1, _BLOCK_CELLS // (slice_count * len(rows) * len(columns)))
        for block in (sums[start : start + block_size] for start in range(0, permutation_count, block_size)):
            tables = random_table.rvs(rows, columns, size=(len(block), slice_count), random_state=rng)
            block += (tables * np.log(np.maximum(tables, 1))).sum(axis=(1, 2, 3))
    return sums
