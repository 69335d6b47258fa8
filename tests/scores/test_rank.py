"""The statistics of `rank-bic` against plain NumPy, and its kernels against its definition."""

import math
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
from scipy import linalg, stats

from cmsl import Instance, solve
from cmsl.runtime.budget import Budget
from cmsl.runtime.jit import kernel
from cmsl.runtime.jit.callback import run_callback
from cmsl.scores.block_statistics import compute_statistics
from cmsl.scores.blocks import Margin, compute_basis
from cmsl.scores.rank import RankBIC
from cmsl.scores.score_requests import REQUEST_COUNT, ScoreRequestBuffer
from cmsl.structures import sets
from cmsl.structures.dataset import Dataset
from tests.support import create_block_dataset, make_names


def create_dataset(seed, n=5, rows=120, missing_fraction=0.0, max_levels=8):
    return create_block_dataset(np.random.default_rng(seed), n, rows, missing_fraction, max_levels)


def select_rows(dataset, rows):
    return replace(dataset, columns=tuple(column[rows] for column in dataset.columns), weights=dataset.weights[rows])


def compute_table(dataset):
    return RankBIC(dataset).compute_score_table(len(dataset.variables), Budget(1)).values


def encode_column(values, block_type):
    """Return a whitened block for each of the observed `values`, in any basis."""
    if block_type == "indicator":
        block = (values[:, None] == np.unique(values)[1:]).astype(float)
    else:
        lower, upper = (stats.rankdata(values, "min") - 1) / len(values), stats.rankdata(values, "max") / len(values)
        normal_scores = (stats.norm.pdf(stats.norm.ppf(lower)) - stats.norm.pdf(stats.norm.ppf(upper))) / (
            upper - lower
        )
        block = np.column_stack([normal_scores, ((lower + upper) / 2 - 0.5) ** 2][: 1 + (block_type == "quadratic")])
    return linalg.orth(block - block.mean(axis=0)) * np.sqrt(len(values))


def run_plain_em(blocks):
    """Return the mean and R of `blocks`, which has NaN for missing entries, by regressions on the observed ones."""
    count, dimension = blocks.shape
    identity, shrinkage = np.eye(dimension), dimension**2 / (dimension**2 + count**2)
    mean, covariance = np.zeros(dimension), identity
    for iteration in range(101):
        model, completed, scatter = (1 - shrinkage) * covariance + shrinkage * identity, blocks.copy(), identity.copy()
        for row in completed:
            m, o = np.isnan(row), ~np.isnan(row)
            slopes = np.linalg.solve(model[np.ix_(o, o)], model[np.ix_(o, m)]).T
            row[m] = mean[m] + slopes @ (row[o] - mean[o])
            scatter[np.ix_(m, m)] += model[np.ix_(m, m)] - slopes @ model[np.ix_(o, m)]
        mean = completed.mean(axis=0)
        previous, covariance = covariance, (scatter + (completed - mean).T @ (completed - mean)) / (count + 1)
        if iteration and np.abs(covariance - previous).max() < 0.01 / np.sqrt(count):
            break
    return mean, covariance


def test_normal_score_of_tied_value_is_mean_over_its_interval():
    counts = np.array([5.0, 1, 30, 2, 12])
    bounds = stats.norm.ppf(np.append(0, counts.cumsum()) / counts.sum())
    expected = np.array([stats.truncnorm.mean(*interval) for interval in pairwise(bounds)])
    expected /= np.sqrt(np.average(expected**2, weights=counts))
    assert compute_basis(counts, "linear")[:-1, 0] == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("block_type", ["linear", "quadratic", "indicator"])
@pytest.mark.parametrize("value_count", [2, 3, 40, 400])
def test_basis_is_centred_and_whitened(block_type, value_count):
    counts = np.random.default_rng(0).geometric(0.05, value_count).astype(float)
    basis, size = compute_basis(counts, block_type), {"linear": 1, "quadratic": 2, "indicator": 250}[block_type]
    assert basis.shape == (value_count + 1, min(size, value_count - 1)) and not basis[-1].any()
    assert counts @ basis[:-1] == pytest.approx(0, abs=1e-9)
    assert np.allclose(basis[:-1].T * counts @ basis[:-1] / counts.sum(), np.eye(basis.shape[1]), rtol=0, atol=1e-12)


@pytest.mark.parametrize("seed", range(4))
def test_complete_covariance_matches_independent_encoding(seed):
    dataset = create_dataset(seed)
    blocks = [encode_column(values, v.block_type) for v, values in zip(dataset.variables, dataset.columns, strict=True)]
    score = RankBIC(dataset)
    for members in sets.unpack(sets.unrank_range(5, 5, 1, 32)):
        block, dimensions = np.hstack([blocks[v] for v in members]), score.get_dimensions(members)
        expected = np.linalg.eigvalsh((block.T @ block + np.eye(block.shape[1])) / (len(block) + 1))
        assert np.linalg.eigvalsh(score.covariance[np.ix_(dimensions, dimensions)]) == pytest.approx(
            expected, abs=1e-11
        )


@pytest.mark.parametrize(("seed", "missing_fraction"), [(0, 0.02), (1, 0.2), (2, 0.5)])
def test_incomplete_covariance_matches_plain_em(seed, missing_fraction):
    dataset, blocks = create_dataset(seed, rows=80, missing_fraction=missing_fraction), []
    for v, variable in enumerate(dataset.variables):
        margin = Margin.from_dataset(dataset, v)
        block = compute_basis(margin.counts, variable.block_type)[margin.indices]
        blocks.append(np.where(dataset.get_missing_mask(v)[:, None], np.nan, block))
    (mean, covariance), score = run_plain_em(np.hstack(blocks)), RankBIC(dataset)
    assert score.mean == pytest.approx(mean, abs=1e-11)
    assert score.covariance == pytest.approx(covariance, abs=1e-11)


@pytest.mark.parametrize("missing_fraction", [0, 0.2])
class TestInvariance:
    def test_weights_equal_repeated_rows(self, missing_fraction):
        dataset, weights = create_dataset(0, missing_fraction=missing_fraction), np.arange(120) % 4
        expected = compute_table(select_rows(dataset, np.repeat(np.arange(120), weights)))
        assert compute_table(replace(dataset, weights=weights)) == pytest.approx(expected, abs=1e-9)
        assert compute_table(replace(dataset, weights=8 * weights, draw_count=8)) == pytest.approx(expected, abs=1e-9)

    def test_monotone_transform_changes_no_score(self, missing_fraction):
        dataset = create_dataset(1, missing_fraction=missing_fraction)
        columns = [-np.exp(column) if v in dataset.continuous else column for v, column in enumerate(dataset.columns)]
        assert dataset.continuous
        assert compute_table(replace(dataset, columns=columns)) == pytest.approx(compute_table(dataset), abs=1e-9)

    def test_row_and_column_order_change_no_score(self, missing_fraction):
        dataset, rng = create_dataset(2, missing_fraction=missing_fraction), np.random.default_rng(0)
        order = rng.permutation(5).tolist()
        expected = RankBIC(dataset).select(order).compute_score_table(5, Budget(1)).values
        assert compute_table(select_rows(dataset, rng.permutation(120)).select(order)) == pytest.approx(
            expected, abs=1e-9
        )

    def test_thread_count_changes_no_bit(self, missing_fraction):
        dataset = create_dataset(3, rows=10_000, missing_fraction=missing_fraction)
        assert all(
            map(np.array_equal, *(compute_statistics(dataset, Budget(threads)) for threads in (1, 3)), strict=True)
        )


@pytest.mark.parametrize(("n", "max_size", "max_levels"), [(1, 1, 8), (7, 7, 3), (19, 19, 30), (40, 3, 60)])
def test_kernels_match_definition(n, max_size, max_levels):
    dataset = create_dataset(n, n, 300, 0.05 * (n < 10), max_levels)
    score = RankBIC(replace(dataset, columns=[column * (v != n // 2) for v, column in enumerate(dataset.columns)]))
    table = score.compute_score_table(max_size, Budget(3)).values
    indices = np.random.default_rng(0).integers(len(table), size=60).tolist()
    batch = np.vstack([sets.unrank_range(n, max_size, index, index + 1) for index in indices])
    expected = pytest.approx(list(map(score.score_set, sets.unpack(batch))), abs=1e-8, rel=0)
    assert table[indices] == expected
    assert score.score_batch(batch, Budget(3)).values == expected


def duplicate_columns(dataset, sample_count):
    """Return two copies of each column, with weights that total `sample_count`."""
    variables = zip(2 * dataset.variables, make_names(2 * len(dataset.variables)), strict=True)
    weights = dataset.weights * (sample_count // dataset.sample_count)
    return Dataset(tuple(replace(v, name=name) for v, name in variables), 2 * dataset.columns, weights)


@pytest.mark.parametrize("sample_count", [10**3, 10**6, 2 * 10**9])
def test_scores_of_duplicate_columns_are_within_stated_rounding_error(sample_count):
    score = RankBIC(duplicate_columns(create_dataset(0, 2, 100, max_levels=4), sample_count))
    values, largest_term = score.compute_score_table(4, Budget(1))
    for members, actual in zip(sets.unpack(sets.unrank_range(4, 4, 0, 16)), values, strict=True):
        dimensions = score.get_dimensions(members)
        matrix = np.frompyfunc(Fraction, 1, 1)(score.covariance[np.ix_(dimensions, dimensions)])
        exact = -score.penalties[np.ix_(members, members)].sum() / 2
        while len(matrix):
            exact -= (
                score.sample_count
                / 2
                * (math.log(matrix[0, 0]) if matrix[0, 0] < 0.5 else math.log1p(matrix[0, 0] - 1))
            )
            matrix = matrix[1:, 1:] - np.outer(matrix[1:, 0], matrix[0, 1:]) / matrix[0, 0]
        assert actual == pytest.approx(exact, rel=1e-14, abs=1e-12)
        assert abs(score.score_set(members) - exact) <= 4 * np.finfo(float).eps / 2 * largest_term


@pytest.mark.parametrize("missing_fraction", [0, 0.1])
def test_duplicate_columns_with_million_samples_are_proven_optimal(missing_fraction):
    dataset = duplicate_columns(create_dataset(1, 8, 1000, missing_fraction), 10**6)
    result = solve(Instance(dataset.names, RankBIC(dataset)), backend="dp")
    assert result.status == "optimal" and {(f"x{v}", f"x{v + 8}") for v in range(8)} <= set(result.edges)


@kernel
def invoke_callback(address, argument):
    run_callback(address, argument)


@pytest.mark.parametrize(("max_levels", "max_nan_count"), [(8, 0), (400, 30)])
def test_callback_matches_definition_unless_set_has_too_many_dimensions(max_levels, max_nan_count):
    score = RankBIC(duplicate_columns(create_dataset(5, 4, 2000, max_levels=max_levels), 10**5))
    rng, requests, members, nan_count = np.random.default_rng(0), ScoreRequestBuffer.build(1, 8), set(), 0
    callback, requests.counters[REQUEST_COUNT] = score.build_score_callback(requests), 1
    for v in rng.integers(8, size=40).tolist():
        members ^= {v}
        requests.sets[0] = [*rng.permutation(list(members)), *[sets.PAD] * (8 - len(members))]
        invoke_callback(*callback.target)
        if np.isnan(requests.results[0]):
            nan_count += 1
            assert len(score.get_dimensions(members)) > 500
        else:
            assert requests.results[0] == pytest.approx(score.score_set(tuple(members)), rel=1e-9, abs=1e-6)
    assert nan_count <= max_nan_count
