import math
from fractions import Fraction

import numpy as np
import pytest
from scipy.stats import multivariate_t

from cmsl import InputError, load, solve
from cmsl.runtime.budget import Budget
from cmsl.scores.gaussian import BGe, GaussianBIC
from cmsl.structures import sets
from cmsl.structures.dataset import Dataset
from cmsl.verifier import get_tolerance
from tests.support import make_names


def generate_correlated_rows(seed, rows, n):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(rows, n)).cumsum(axis=1) * 10.0 ** rng.integers(-2, 3, n) + rng.normal(0, 50, n)


def build_dataset(rows, weight=1):
    return Dataset.from_values(make_names(rows.shape[1]), rows.T.copy(), np.full(len(rows), weight))


def list_sets(n, max_size):
    return sets.unpack(sets.unrank_range(n, max_size, 0, sets.count_sets(n, max_size)))


def compute_exact_log_determinant(rows):
    """Return the log determinant of the covariance of `rows`, in rational arithmetic."""
    values = np.array([[Fraction(value) for value in row] for row in rows.tolist()])
    centred = values - values.sum(axis=0) / len(rows)
    matrix, total = centred.T @ centred / len(rows), 0.0
    while len(matrix):
        total += math.log(matrix[0, 0])
        matrix = matrix[1:, 1:] - np.outer(matrix[1:, 0], matrix[0, 1:]) / matrix[0, 0]
    return total


@pytest.mark.parametrize("hyperparameters", [{}, {"alpha_mu": 0.3, "alpha_w": 11.5}])
def test_bge_equals_product_of_predictive_densities(hyperparameters):
    rows = np.random.default_rng(0).normal(3, 2, (12, 4)).cumsum(axis=1)  # SciPy needs similar scales
    score = BGe(build_dataset(rows), **hyperparameters)
    for members in list_sets(4, 4)[1:]:
        mean, scale = score.prior_mean[list(members)], score.prior_scale[np.ix_(members, members)]
        weight, freedom, total = score.alpha_mu, score.alpha_w - 4 + 1, 0.0
        for row in rows[:, members]:
            total += multivariate_t(mean, scale * (weight + 1) / (weight * freedom), freedom).logpdf(row)
            scale = scale + weight / (weight + 1) * np.outer(row - mean, row - mean)
            mean, weight, freedom = (weight * mean + row) / (weight + 1), weight + 1, freedom + 1
        assert score.score_set(members) == pytest.approx(total, abs=1e-10)


@pytest.mark.parametrize("score_class", [BGe, GaussianBIC])
@pytest.mark.parametrize(("n", "max_size"), [(1, 1), (7, 7), (14, 14), (15, 15), (130, 2)])
def test_kernel_matches_definition(score_class, n, max_size):
    rows = generate_correlated_rows(n, 200, n)
    if n != 15:  # a constant column excludes the kernel for all subsets
        rows[:, n // 2] = 0.1
    score, all_sets = score_class(build_dataset(rows)), list_sets(n, max_size)
    indices = np.random.default_rng(0).integers(len(all_sets), size=150)
    expected = [score.score_set(all_sets[index]) for index in indices]
    assert score.compute_score_table(max_size, Budget(2)).values[indices] == pytest.approx(expected, abs=1e-9, rel=0)
    assert score.score_batch(sets.pack([all_sets[index] for index in indices]), Budget()).values == pytest.approx(
        expected, abs=1e-9, rel=0
    )


@pytest.mark.parametrize("noise", [1e-2, 1e-4, 3e-6])
@pytest.mark.parametrize("offset", [0, 1e8])
def test_near_collinear_scores_are_within_stated_rounding_error(noise, offset):
    rows = np.random.default_rng(1).normal(size=(30, 4))
    rows[:, 3] = rows[:, 0] - rows[:, 1] + noise * rows[:, 3]
    rows += offset
    score = GaussianBIC(build_dataset(rows, weight=30_000))
    scores = score.compute_score_table(4, Budget())
    for members, actual in zip(list_sets(4, 4)[1:], scores.values[1:], strict=True):
        constant, weight = score.compute_coefficients(len(members))
        exact = constant - weight * compute_exact_log_determinant(rows[:, members])
        rounding = 4 * np.finfo(float).eps / 2 * scores.largest_term
        assert max(abs(actual - exact), abs(score.score_set(members) - exact)) <= rounding <= get_tolerance(exact)


@pytest.mark.parametrize("name", ["bge", "gaussian-bic"])
def test_solve_is_invariant_to_weights_and_units(name):
    rows, counts = generate_correlated_rows(2, 20, 5), np.arange(20) % 4
    weighted = solve(np.column_stack([rows, counts]), weights=5, score=name, backend="dp")
    expanded = solve(np.repeat(rows, counts, axis=0), score=name, backend="brute")
    rescaled = solve(
        np.repeat(rows, counts, axis=0) * [1e-9, 1e9, 1, 3, 1 / 3] + [0, 0, 1e4, 0, 0],
        score=name,
        backend="dp",
    )
    assert weighted.edges == expanded.edges == rescaled.edges != ()
    assert weighted.score == pytest.approx(expanded.score) == rescaled.score


def test_collinear_columns_fail_under_bic_but_not_bge():
    rows = generate_correlated_rows(3, 50, 5)
    rows[:, 4] = rows[:, 0] + 2 * rows[:, 2]
    for limit in (None, 3):
        with pytest.raises(InputError, match="the columns '0', '2', '4' are collinear"):
            solve(rows, score="gaussian-bic", max_clique_size=limit, backend="dp")
    assert solve(rows, score="gaussian-bic", max_clique_size=2, backend="dp").status == "optimal"
    assert solve(rows, backend="dp").status == "optimal"


def test_collinearity_is_detected_without_small_pivot():
    first, second, third = np.random.default_rng(4).normal(size=(3, 50))
    rows = np.column_stack([second + 1e-4 * third, first + 1e-4 * second, first])
    with pytest.raises(InputError, match="collinear"):
        GaussianBIC(build_dataset(rows)).compute_score_table(3, Budget())


def test_bic_rejects_clique_limit_above_row_count():
    rows = generate_correlated_rows(5, 4, 6)
    with pytest.raises(InputError, match="max_clique_size=3"):
        load(rows, score="gaussian-bic")
    assert solve(rows, score="gaussian-bic", max_clique_size=3, backend="dp").status == "optimal"
    assert solve(rows, backend="dp").status == "optimal"
    assert solve(rows[:1], score="bge", backend="dp").edges == ()
