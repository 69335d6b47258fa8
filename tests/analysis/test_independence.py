import json
from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pytest
from scipy import stats

import cmsl
from cmsl import InputError
from cmsl.analysis.independence.api import _enumerate_separations, run_graph_tests
from cmsl.analysis.independence.ranks import RankTest
from cmsl.structures.dataset import Dataset, Variable
from cmsl.structures.graphs import triangulate
from cmsl.structures.solution import Solution
from tests.benchmarks.independence import SETTINGS, draw_log_normal_chain
from tests.mixed_tables import generate_mixed_dataset, mask_values
from tests.support import invoke_cli, list_pairs, make_names


# The expected values are from ciTest in gRim 0.3.4, which reports half of the deviance for mixed data.
@pytest.mark.parametrize(
    ("example", "variables", "statistic", "df"),
    [
        ("voting", "party water_project", 0.217467215, 2),
        ("voting", "immigration crime party mx_missile", 25.182972, 11),
        ("clinic", "age height weight", 0.0654373314, 1),
        ("clinic", "height weight sex age", 2 * 28.6424175, 1),
        ("clinic", "treatment pressure age", 2 * 49.6092508, 1),
        ("clinic", "sex smoker height cough", 2 * 9.48957938, 4),
        ("clinic", "sex treatment height pressure", 2 * 1.71240011, 3),
    ],
)
def test_deviance_matches_grim(example, variables, statistic, df):
    first, second, *given = variables.split()
    for pair in ((first, second), (second, first)):
        actual = cmsl.independence(f"example:{example}", *pair, given, permutations=0)
        assert (actual.statistic, actual.df) == (pytest.approx(statistic, rel=1e-4), df)
        assert actual.chi_square_p_value == pytest.approx(stats.chi2.sf(actual.statistic, df))


@pytest.mark.parametrize("column_types", ["dddd", "cccc", "dcdc", "ddcd"])
def test_weights_and_missing_values_match_repeated_rows(column_types):
    dataset, weights = generate_mixed_dataset(1, column_types, 200), np.arange(200) % 3 + 1
    is_missing = np.outer([0, 1, 0, 0], np.arange(200) < 20) > 0
    dataset = mask_values(dataset, is_missing)
    weighted = cmsl.independence(replace(dataset, weights=weights), "x0", "x1", ["x2", "x3"])
    repeated = cmsl.independence(dataset.take(np.repeat(np.arange(200), weights)), "x0", "x1", ["x2", "x3"])
    assert (weighted.cases, weighted.df) == (weights[20:].sum(), repeated.df)
    assert (weighted.statistic, weighted.p_value) == pytest.approx((repeated.statistic, repeated.p_value), rel=1e-5)


@pytest.mark.parametrize(("draw", "size"), [(draw, min(size, 400)) for draw, size in list(SETTINGS.values())[1:]])
def test_rank_test_holds_level_and_has_power(draw, size):
    def count_rejections(effect, count):
        rejection_count = 0
        for seed in range(count):
            columns = draw(np.random.default_rng(seed), size, effect)
            dataset = build_dataset(columns)
            rejection_count += RankTest(dataset).compute_p_value(list(range(len(columns))), np.arange(size)) <= 0.05
        return rejection_count

    assert count_rejections(0.0, 60) <= 8 and count_rejections(0.9, 4) >= 3


def build_dataset(columns):
    variables, codes = [], []
    for name, column in zip(make_names(len(columns)), columns, strict=True):
        levels, indices = np.unique(column, return_inverse=True)
        is_continuous = column.dtype.kind in "fi" and len(levels) > 10
        variables.append(Variable(name, None if is_continuous else tuple(map(str, levels))))
        codes.append(column if is_continuous else indices)
    return Dataset(tuple(variables), tuple(codes), np.ones(len(columns[0]), int))


def test_rank_test_ignores_monotone_transforms_and_order_of_pair():
    a, b, z = draw_log_normal_chain(np.random.default_rng(0), 200, 0.1)
    expected = cmsl.independence({"a": a, "b": b, "z": z}, "a", "b", "z")
    actual = cmsl.independence({"a": np.log(a), "b": b, "z": z**3}, "b", "a", "z")
    assert (actual.method, actual.p_value) == ("rank", pytest.approx(expected.p_value))
    assert cmsl.independence({"flat": [0.5] * 200, "b": b}, "flat", "b", continuous=["flat"]).p_value == 1


def test_rare_values_that_meet_by_chance_are_not_overrated():
    first, second = np.arange(1000) < 20, np.arange(1000) >= 17
    columns = {"a": first, "b": second & (np.arange(1000) < 37), "z": np.random.default_rng(0).normal(size=1000)}
    assert cmsl.independence(columns, "a", "b", "z").p_value > stats.hypergeom.sf(2, 1000, 20, 20) / 5


def test_bias_of_many_slices_selects_permutations():
    counts = np.random.default_rng(0).multinomial(200, np.full(25, 0.04), 100).reshape(100, 5, 5)
    dataset = Dataset.from_codes("zab", [make_names(100), "vwxyz", "vwxyz"], np.argwhere(counts >= 0).T, counts.ravel())
    actual = cmsl.independence(dataset, "a", "b", "z")
    assert actual.method == "permutation" and actual.p_value > 2 * actual.chi_square_p_value


def test_sampling_weights_are_rejected():
    with pytest.raises(InputError, match="do not take sampling_weights"):
        cmsl.independence("example:clinic", "sex", "cough", sampling_weights="age")


def test_sparse_counts_match_exact_permutation_p_value():
    counts = np.array([[[4, 1], [1, 3]], [[2, 0], [1, 3]]])
    rows = np.repeat(np.argwhere(counts >= 0), counts.ravel(), axis=0)

    def enumerate_outcomes(table):
        (top_sum, bottom_sum), left_sum = table.sum(axis=1), table[:, 0].sum()
        for k in range(max(0, left_sum - bottom_sum), min(top_sum, left_sum) + 1):
            shuffled = [[k, top_sum - k], [left_sum - k, bottom_sum - left_sum + k]]
            deviance = stats.chi2_contingency(shuffled, False, "log-likelihood").statistic
            yield deviance, stats.hypergeom.pmf(k, top_sum + bottom_sum, top_sum, left_sum)

    actual = cmsl.independence(rows, 1, 2, 0, permutations=200_000)
    pairs = product(*map(enumerate_outcomes, counts))
    exact = sum(p * q for (a, p), (b, q) in pairs if a + b > actual.statistic - 1e-9)
    assert actual.p_value == pytest.approx(exact, rel=0.03) and actual.chi_square_p_value < exact / 2
    assert cmsl.independence(rows, 1, 2, 0).method == "permutation"


def test_extrapolated_p_value_is_at_least_table_probability():
    dataset = Dataset.from_codes("ab", ["xy"] * 2, np.array([[0, 1], [0, 1]]), np.array([99_999, 1]))
    assert 0.99e-5 < cmsl.independence(dataset, "a", "b").p_value < 1e-4  # the exact value is 1e-5


@pytest.mark.parametrize("seed", range(10))
def test_separations_cover_each_absent_edge_with_minimal_separator(seed):
    rng = np.random.default_rng(seed)
    edges = triangulate(8, [pair for pair in list_pairs(range(8)) if rng.random() < 0.3])
    graph = Solution.from_edges(make_names(8), [(f"x{u}", f"x{v}") for u, v in edges])
    tests = [
        [f"x{v}" for v in test] for test in _enumerate_separations(generate_mixed_dataset(seed, "d" * 8, 9), edges)
    ]
    assert sorted([*graph.edges, *(tuple(test[:2]) for test in tests)]) == list_pairs(make_names(8))
    for first, second, *given in tests:
        assert graph.separates([first], [second], given)
        assert not given or not any(
            graph.separates([first], [second], subset) for subset in combinations(given, len(given) - 1)
        )


@pytest.mark.parametrize("level_count", [0, 2, 7])
def test_graph_tests_hold_level_and_detect_missing_edge(level_count):
    rng, chain, rejection_count = (
        np.random.default_rng(level_count),
        list(zip(make_names(6), make_names(6)[1:], strict=False)),
        0,
    )
    for _ in range(60):
        values, weights = rng.normal(size=(6, 60)).cumsum(axis=0), np.ones(60, int)
        dataset = Dataset.from_values(make_names(6), values, weights)
        if level_count:
            codes = (rng.integers(level_count, size=(6, 60)) * (rng.random((6, 60)) < 0.3)).cumsum(axis=0) % level_count
            dataset = Dataset.from_codes(make_names(6), [make_names(level_count)] * 6, codes, weights)
        rejection_count += bool(run_graph_tests(cmsl.load(dataset), chain, 0.05, 0, None).rejected)
    actual = run_graph_tests(cmsl.load(dataset), chain[:-1], 0.05, 0, None)
    assert rejection_count <= 7 and actual.rejected[0].pair == ("x4", "x5")
    assert actual.adjusted_p_values[0] == pytest.approx(actual.tested * actual.rejected[0].p_value)


def test_cli_output_matches_python_api(tmp_path):
    result = cmsl.solve("example:clinic", exclude=["weight"], max_clique_size=2)
    result.save(tmp_path / "r.json")
    actual = json.loads(invoke_cli("test", "example:clinic", tmp_path / "r.json", "--json").stdout)
    assert actual == json.loads(json.dumps(cmsl.implied_independences(result).to_dict()))
    assert actual["rejected"][0]["pair"] == ["age", "treatment"]
    output = invoke_cli("test", "example:clinic", "sex", "cough", "--given", "smoker,treatment").stdout
    assert output == f"{cmsl.independence('example:clinic', 'sex', 'cough', ['smoker', 'treatment'])}\n"


@pytest.mark.parametrize(
    ("arguments", "keywords", "expected_message"),
    [
        (("sex", "smokr"), {}, "no variable 'smokr'"),
        (("sex", "age", "sex"), {}, "each variable once"),
        (("sex", "age"), {"permutations": 99}, "variables are categorical"),
        (("sex", "cough"), {"permutations": -1}, "between 0 and"),
        (("sex", "cough"), {"seed": -1}, "seed must be >= 0, got -1"),
    ],
)
def test_invalid_arguments_raise_input_error(arguments, keywords, expected_message):
    with pytest.raises(InputError, match=expected_message):
        cmsl.independence("example:clinic", *arguments, **keywords)
