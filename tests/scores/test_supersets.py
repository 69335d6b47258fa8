"""Each superset bound against the enumeration of all parent set choices."""

from dataclasses import replace

import numpy as np
import pytest

from cmsl.methods.clusters.bound import ClusterBound
from cmsl.runtime.budget import Budget
from cmsl.scores.registry import build_score
from cmsl.scores.supersets.tables import scan_table
from cmsl.scores.supersets.thresholds import ScanRequest, build_constant_threshold, merge_results
from cmsl.structures import sets
from cmsl.structures.dataset import Dataset
from tests.support import add_parity, create_block_dataset, create_random_dataset, make_names

CATEGORICAL = [{"score": "bic"}, {"score": "aic"}, {"score": "loglik"}, {}, {"ess": 0.01}, {"ess": 50.0}]
GAUSSIAN = [{"score": "gaussian-bic"}, {"score": "bge"}, {"score": "bge", "alpha_mu": 30.0, "alpha_w": 40.0}]


def generate_categorical_dataset(rng, n):
    """Return skewed, repeated, weighted and high-arity columns, often with a parity."""
    row_count = int(rng.choice([3, 30, 300, 1500]))
    dataset = create_random_dataset(rng, n, row_count, int(rng.choice([2, 2, 4, 20])))
    codes, levels = np.array(dataset.columns), list(dataset.levels)
    for v in rng.permutation(n)[: rng.integers(n)]:
        codes[v] *= rng.random(row_count) < rng.choice([0.02, 0.3])
    if rng.random() < 0.3:
        codes[0], levels[0] = (0, ("k",)) if rng.random() < 0.5 else (codes[1], levels[1])
    dataset = Dataset.from_codes(dataset.names, levels, codes, rng.integers(1, rng.choice([2, 2, 5, 400]), row_count))
    return add_parity(rng, dataset, rng.permutation(n)[: rng.integers(4, 8)]) if rng.random() < 0.6 else dataset


def generate_gaussian_dataset(rng, n):
    """Return sparsely dependent columns, one of which is a noisy sum of several others."""
    row_count = int(rng.choice([n + 3, 50, 2000]))
    coefficients = np.eye(n) + np.tril(rng.normal(size=(n, n)) * (rng.random((n, n)) < 0.2), -1)
    values = coefficients @ rng.normal(size=(n, row_count))
    values[-1] = values[: rng.integers(3, 7)].sum(axis=0) + rng.choice([0.02, 0.5]) * rng.normal(size=row_count)
    return Dataset.from_values(
        make_names(n), rng.permutation(values) * 10.0 ** rng.integers(-3, 4, (n, 1)), np.ones(row_count, int)
    )


def enumerate_choices(score, max_parents):
    """Yield, for each variable, its parent sets as a batch and its gain from each."""
    table, batch = (
        score.compute_score_table(score.n, Budget(1)).values,
        sets.unrank_range(score.n, score.n, 0, 2**score.n),
    )
    masks = np.arange(len(table))
    for v in range(score.n):
        parent_masks = masks[(masks >> v & 1 == 0) & (np.bitwise_count(masks) <= max_parents)]
        yield batch[parent_masks], table[parent_masks | 1 << v] - table[parent_masks]


def check_scan(rng, score):
    n, scan = score.n, score.build_parent_set_scan(Budget(1))
    max_parents = int(rng.choice([n - 1, n - 1, 4]))
    clusters = rng.random((rng.choice([0, 5, 70]), n)) < 0.35
    bound = ClusterBound(clusters, rng.exponential(3, len(clusters)), np.zeros(n))
    choices = list(enumerate_choices(score, max_parents))
    excesses = [
        gains - bound.evaluate_thresholds(np.full(len(gains), v, np.int32), parents)
        for v, (parents, gains) in enumerate(choices)
    ]
    # The threshold is just below each variable's best choice, which an unsound rule would prune.
    base = np.array([max(excess[0], excess.max() - rng.choice([0.01, 2, 30])) for excess in excesses])
    relaxation = rng.choice([0.0, 0.0, 5.0], n)
    request = ScanRequest(bound.raise_gains(base).threshold, relaxation, max_parents, 0, np.inf, False)
    results = [scan.scan_choices(request, Budget(threads)) for threads in (1, 3)]
    parts = [scan.scan_choices(request._replace(part=(index, 3)), Budget(1 + index % 2)) for index in range(3)]
    excess, members, times = zip(*parts, strict=True)
    results.append(merge_results(np.array(excess), np.array(members), np.concatenate(times)))
    claimed_excess = np.maximum(results[0].excess.max(axis=1), relaxation) + scan.error
    true_excess = np.array([excess.max() for excess in excesses]) - base
    assert (true_excess <= claimed_excess).all()
    assert (scan.max_gains + scan.error >= [gains.max() for _, gains in choices]).all()
    for result in results[1:]:
        assert np.array_equal(result.excess, results[0].excess) and np.array_equal(result.members, results[0].members)
        assert result.deterministic_time.sum() == pytest.approx(results[0].deterministic_time.sum())
    return true_excess, claimed_excess - relaxation


@pytest.mark.parametrize("scoring", CATEGORICAL, ids=str)
def test_count_scan_covers_every_choice(scoring):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        check_scan(rng, build_score(generate_categorical_dataset(rng, 9), **scoring))


@pytest.mark.parametrize("ess", [0.01, 1.0, 50.0])
def test_filtered_scan_covers_every_choice_that_filter_keeps(ess):
    n, saved_time = 8, 0.0
    batch = sets.unrank_range(n, n, 0, 2**n)
    for seed in range(30):
        rng = np.random.default_rng(seed)
        score = build_score(generate_categorical_dataset(rng, n), ess=ess)
        scan, table = score.build_parent_set_scan(Budget(1)), score.compute_score_table(n, Budget(1)).values
        bound = ClusterBound(rng.random((70, n)) < 0.35, rng.exponential(1, 70), rng.exponential(3, n))
        choices = list(enumerate_choices(score, n - 1))
        # The cutoff barely keeps one random parent set and its subsets, and the threshold is just below its gain.
        v, index = rng.integers(n), rng.integers(1, 2 ** (n - 1))
        (mask,), base = sets.to_masks(choices[v][0][[index]]), np.zeros(n)
        cutoff = (table + bound.bound_completions(batch))[np.arange(2**n) & ~mask == 0].min()
        base[v] = choices[v][1][index] - 0.01
        request = ScanRequest(build_constant_threshold(base), np.zeros(n), n - 1, 0, np.inf, False)
        result = scan.scan_choices(request._replace(set_filter=bound.build_set_filter(cutoff, np.zeros(n))), Budget(1))
        slot = sum((2 * position + 1) * u for position, u in enumerate(u for u in scan._order if mask >> u & 1))
        assert result.excess[v, slot % result.excess.shape[1]] >= 0.009
        saved_time += scan.scan_choices(request, Budget(1)).deterministic_time[0] - result.deterministic_time[0]
    assert saved_time > 0


@pytest.mark.parametrize("scoring", GAUSSIAN, ids=str)
def test_regression_scan_finds_exact_excess(scoring):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        true_excess, claimed_excess = check_scan(rng, build_score(generate_gaussian_dataset(rng, 9), **scoring))
        assert (claimed_excess <= true_excess + 0.01).all()


@pytest.mark.parametrize("missing_fraction", [0, 0.3])
def test_block_regression_scan_finds_exact_excess(missing_fraction):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        dataset = create_block_dataset(rng, 9, int(rng.choice([25, 300, 3000])), missing_fraction)
        true_excess, claimed_excess = check_scan(rng, build_score(dataset, "rank-bic"))
        assert (claimed_excess <= true_excess + 0.01).all()


def test_fractional_counts_support_likelihood_scan_but_not_bdeu():
    rng = np.random.default_rng(0)
    dataset = add_parity(rng, create_random_dataset(rng, 8, 400, 2), range(5))
    completed = replace(dataset, draw_count=4)
    check_scan(rng, build_score(completed, "bic"))
    assert build_score(completed).build_parent_set_scan(Budget(1)) is None


def test_regression_scan_is_unavailable_for_singular_data():
    values = np.random.default_rng(0).normal(size=(9, 5))
    assert (
        build_score(Dataset.from_values(make_names(9), values, np.ones(5, int)), "gaussian-bic").build_parent_set_scan(
            Budget(1)
        )
        is None
    )


@pytest.mark.parametrize("name", ["bic", "bdeu"])
def test_count_scan_prunes_and_sample_estimates_its_time(name):
    score = build_score(create_random_dataset(np.random.default_rng(0), 26, 40, 9), name)
    scan, singles = score.build_parent_set_scan(Budget(1)), score.compute_score_table(1, Budget(1)).values[1:]
    threshold, relaxation = build_constant_threshold(singles), 0.1 * (scan.max_gains - singles)
    sampled_time, full_time = (
        scan.scan_choices(ScanRequest(threshold, relaxation, 25, 3, 1.0, is_sample), Budget(1)).deterministic_time.sum()
        for is_sample in (True, False)
    )
    assert full_time < 1.0 and full_time / 3 < sampled_time < 3 * full_time


@pytest.mark.parametrize("max_size", [2, 4, 7])
def test_scan_table_finds_best_choice_of_each_variable(max_size):
    score = build_score(create_random_dataset(np.random.default_rng(max_size), 7, 200))
    best = np.array([gains.max() for _, gains in enumerate_choices(score, max_size - 1)])
    result = scan_table(
        score.compute_score_table(max_size, Budget(1)).values, max_size, build_constant_threshold(best - 1), Budget(3)
    )
    assert result.excess.max(axis=1) == pytest.approx(np.ones(7))
