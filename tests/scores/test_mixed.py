import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import multivariate_normal, multivariate_t

from cmsl import InputError, Instance, solve
from cmsl.runtime.budget import Budget
from cmsl.scores.registry import build_score
from cmsl.structures import sets
from cmsl.structures.dataset import Dataset, Variable
from tests.mixed_tables import generate_mixed_dataset


def list_all_sets(n):
    return sets.unpack(sets.unrank_range(n, n, 0, 2**n))


def test_cg_bge_equals_product_of_predictive_densities():
    dataset = generate_mixed_dataset(0, "dcdc", 14)
    score = build_score(dataset, ess=2.0, alpha_mu=0.7, alpha_w=5.5)
    cell_count, rows = math.prod(dataset.arities[::2]), np.transpose(dataset.columns[1::2])
    scale, freedom, total, cell_states = score.gaussian.prior_scale, 5.5 - 2 + 1, 0.0, {}
    for index, (cell, row) in enumerate(zip(zip(*dataset.columns[::2], strict=True), rows, strict=True)):
        count, mean = cell_states.get(cell, (0, rows.mean(axis=0)))
        weight = 0.7 / cell_count + count
        total += math.log((count + 2 / cell_count) / (index + 2))
        total += multivariate_t(mean, scale * (weight + 1) / (weight * freedom), freedom).logpdf(row)
        scale, freedom = scale + weight / (weight + 1) * np.outer(row - mean, row - mean), freedom + 1
        cell_states[cell] = count + 1, (weight * mean + row) / (weight + 1)
    assert (score.name, score.score_set((0, 1, 2, 3))) == ("cg-bge", pytest.approx(total, abs=1e-9))


def test_cg_bic_equals_penalised_likelihood():
    dataset = generate_mixed_dataset(1, "cdc", 50)
    cell, rows, q = dataset.columns[1], np.transpose(dataset.columns[::2]), dataset.arities[1]
    residuals = rows - np.array([rows[cell == level].mean(axis=0) for level in range(q)])[cell]
    fit = multivariate_normal(cov=residuals.T @ residuals / 50).logpdf(residuals).sum()
    fit += np.log(np.bincount(cell)[cell] / 50).sum()
    expected = fit - (q - 1 + 2 * q + 3) * math.log(50) / 2
    assert build_score(dataset, "cg-bic").score_set((0, 1, 2)) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("name", ["cg-bge", "cg-bic"])
@pytest.mark.parametrize("kinds", ["dcdccdc", "cccc", "dddd", "c" * 45 + "dd"])
def test_kernel_matches_definition(name, kinds):
    dataset, rng = generate_mixed_dataset(2, kinds, 200), np.random.default_rng(0)
    cells = (dataset.columns[0], 0 * dataset.columns[1], *dataset.columns[2:])
    score = build_score(replace(dataset, columns=cells, weights=rng.integers(4, size=200)), name)
    groups = [tuple(sorted(rng.permutation(score.n)[: rng.integers(8)].tolist())) for _ in range(150)]
    expected = pytest.approx([score.score_set(group) for group in groups], abs=1e-8, rel=1e-13)
    assert score.score_batch(sets.pack(groups), Budget(2)).values == expected
    if score.n < 8:
        assert (
            score.compute_score_table(score.n, Budget()).values[[sum(1 << v for v in group) for group in groups]]
            == expected
        )
    if score.n > 41:
        all_variables = tuple(range(score.n))
        assert score.score_batch(sets.pack([all_variables]), Budget()).values == pytest.approx(
            [score.score_set(all_variables)]
        )
    variables = [3, 0, 2]
    assert score.select(variables).score_set((0, 1, 2)) == pytest.approx(score.score_set((0, 2, 3)))


@pytest.mark.parametrize(
    ("kinds", "name", "plain_name"),
    [
        ("ddd", "cg-bge", "bdeu"),
        ("ddd", "cg-bic", "bic"),
        ("ccc", "cg-bge", "bge"),
        ("ccc", "cg-bic", "gaussian-bic"),
    ],
)
def test_mixed_score_equals_plain_score_on_one_column_type(kinds, name, plain_name):
    mixed, plain = (build_score(generate_mixed_dataset(3, kinds, 40), score_name) for score_name in (name, plain_name))
    assert mixed.compute_score_table(3, Budget()).values == pytest.approx(plain.compute_score_table(3, Budget()).values)


@pytest.mark.parametrize("name", ["bdeu", "bic", "bge", "cg-bge", "cg-bic"])
@pytest.mark.parametrize("draws", [3, 8])
def test_fractional_weights_match_definition(name, draws):
    kinds = {"bdeu": "d" * 9, "bic": "d" * 9, "bge": "cccc"}.get(name, "dcdc")
    dataset = generate_mixed_dataset(4, kinds, 30 * draws)
    score = build_score(replace(dataset, draw_count=draws), name)
    expected = pytest.approx([score.score_set(group) for group in list_all_sets(score.n)], abs=1e-9, rel=0)
    assert score.compute_score_table(score.n, Budget()).values == expected
    assert score.score_batch(sets.pack(list_all_sets(score.n)), Budget()).values == expected
    repeated = build_score(replace(dataset.take(np.repeat(range(30 * draws), draws)), draw_count=draws), name)
    assert repeated.compute_score_table(3, Budget()).values == pytest.approx(
        build_score(dataset, name).compute_score_table(3, Budget()).values
    )


def generate_explained_column(noise, rows=3000):
    rng = np.random.default_rng(5)
    group = rng.integers(3, size=rows)
    variables = Variable("group", ("a", "b", "c")), Variable("dose"), Variable("other")
    cells = group, 0.1 * group + noise * rng.normal(size=rows), rng.normal(size=rows)
    return Dataset(variables, cells, np.ones(rows, np.int64))


@pytest.mark.parametrize(("name", "noise"), [("cg-bge", 0), ("cg-bic", 1e-3), ("cg-bic", 1e-6)])
def test_cancellation_is_within_stated_rounding_error(name, noise):
    score = build_score(generate_explained_column(noise), name)
    scores = score.compute_score_table(3, Budget())
    error = np.abs(scores.values - [score.score_set(group) for group in list_all_sets(3)]).max()
    assert error <= np.finfo(float).eps / 2 * scores.largest_term < 1e-5


@pytest.mark.parametrize("name", ["cg-bge", "cg-bic"])
@pytest.mark.parametrize("kinds", ["ccdcdc", "ccdcd" + "c" * 40])
def test_ill_conditioned_sets_match_definition(name, kinds):
    dataset, rng = generate_mixed_dataset(6, kinds, 100), np.random.default_rng(0)
    x, _, group, _, *other_columns = dataset.columns
    cells = (x, x + group + 1e-4 * rng.normal(size=100), group, np.zeros(100), *other_columns)
    score = build_score(replace(dataset, columns=cells, weights=np.full(100, 1000)), name)
    groups = list_all_sets(6) + [(0, 1, 2, v) for v in range(6, score.n)]
    expected = [score.score_set(group) for group in groups]
    assert score.score_batch(sets.pack(groups), Budget(2)).values == pytest.approx(expected, abs=1e-5, rel=0)


@pytest.mark.parametrize("limit", [None, 2])
def test_unbounded_likelihood_raises_input_error(limit):
    dataset = generate_explained_column(0)
    with pytest.raises(InputError, match=r"'dose' is constant within the cells of 'group'.*score='cg-bge'"):
        solve(Instance(dataset.names, build_score(dataset, "cg-bic"), limit))
    assert solve(Instance(dataset.names, build_score(dataset), limit)).status == "optimal"
