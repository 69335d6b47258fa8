import re

import numpy as np
import pytest

import cmsl
from cmsl.structures.margin import SmoothedMargin

NORMAL = np.random.default_rng(0).normal(size=200)


def smooth_column(values):
    return SmoothedMargin.from_column(values.astype(float), np.ones(len(values), int), are_frequencies=True)


@pytest.mark.parametrize(
    ("values", "step"),
    [
        (NORMAL, 0),
        (NORMAL.round(2), 0.01),
        (NORMAL.round(1).astype(np.float32), 0.1),
        ((NORMAL * 9).round() / 2, 0.5),
        ((NORMAL * 9).round() * 100, 100),
        (1e9 + (NORMAL / 1000).round(4), 0.0001),
        (np.append(np.zeros(50), 5000), 1),
    ],
)
def test_step_is_largest_round_divisor(values, step):
    assert smooth_column(values).step == step


@pytest.mark.parametrize("values", [NORMAL, np.exp(2 * NORMAL), NORMAL.clip(0), NORMAL[:7]])
def test_margin_stores_only_shared_values_and_stays_in_range(values):
    margin = smooth_column(values)
    distinct, counts = np.unique(values, return_counts=True)
    assert not np.isin(margin.means, distinct[counts == 1]).any()
    assert margin.counts.min() >= min(5, len(values) // 3)
    quantiles = margin.compute_quantiles(np.linspace(0, 1, 1001))
    assert values.min() <= quantiles[0] and (np.diff(quantiles) >= 0).all() and quantiles[-1] <= values.max()
    assert np.mean(quantiles == 0) == pytest.approx(np.mean(values == 0), abs=0.01)


@pytest.mark.parametrize("score", ["bdeu", "rank-bic"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_binned_model_file_has_no_single_measurement(tmp_path, score, dtype):
    salaries = np.exp(10 + NORMAL).round(2)
    model = cmsl.solve({"salary": salaries.astype(dtype)}, bins=4, score=score).fit()
    model.save(tmp_path / "model.json")
    numbers = np.array(re.findall(r"\d+\.?\d*", (tmp_path / "model.json").read_text()), float)
    edges = model.distribution.variables[0].bin_edges
    assert np.abs(np.subtract.outer(edges, salaries)).min() > 0.5 and not np.isin(numbers, salaries).any()
    assert np.bincount(np.searchsorted(edges, salaries)).tolist() == [50] * 4


@pytest.mark.parametrize(
    ("options", "edge"), [({}, 10.5), ({"weights": "count"}, 10), ({"sampling_weights": "count"}, 10.5)]
)
def test_bin_edge_is_an_observed_value_only_if_samples_share_it(options, edge):
    columns = {"x": np.r_[-50, 2:20, 90]} | ({"count": [5] * 20} if options else {})
    assert cmsl.load(columns, bins=2, **options).score.data.variables[0].bin_edges == (edge,)


def test_bins_convert_to_multiples_of_step_on_their_side_of_the_edge():
    bins = np.repeat([0, 1], 101)
    values = smooth_column(np.arange(1, 21)).convert_bins(bins, (10.5,), np.tile(np.linspace(0, 1, 101), 2))
    assert (values % 1 == 0).all() and values[:101].max() == 10 and values[101:].min() == 11
