import json
from unittest.mock import ANY

import numpy as np
import pytest

from cmsl import load, solve
from cmsl.data.load import read_columns
from tests.data.support import HEADER, ROWS, format_lines, get_load_error, load_dataset, write_file

RNG = np.random.default_rng(0)
COIN, HEIGHT = RNG.integers(2, size=60), RNG.normal(170, 9, 60)
DAYS = np.array(["2020-01-01", "2020-01-02T09:30"], "M8[s]")
COLUMNS = {"a": list("xxyyz"), "b": list("uvuvu")}


def test_weights_equal_expanded_rows():
    counts = [30, 2, 4, 25, 0]
    weighted = solve(COLUMNS | {"Freq": counts}, weights="Freq", backend="brute")
    expanded = solve({name: np.repeat(labels, counts) for name, labels in COLUMNS.items()}, backend="brute")
    assert weighted.edges == expanded.edges == (("a", "b"),)
    assert weighted.score == pytest.approx(expanded.score, abs=1e-9)


def test_similar_labels_keep_and_merge():
    columns = {"said": ["Yes", "yes", "no", "no."], "gene": ["Aa", "aa", "AA", "aa"]}
    assert load_dataset(columns, similar_labels="keep").arities == [4, 3]
    assert load_dataset(columns, similar_labels="merge").arities == [2, 1]
    assert load_dataset(columns, similar_labels="merge", categorical="gene").arities == [2, 3]


def test_integer_codes_are_categorical():
    columns = {"many": np.arange(1000) % 80, "half": np.arange(1000) % 5 / 2, "n": np.arange(1000) % 3}
    assert load_dataset(columns).arities == [80, 5, 3]
    assert load_dataset(columns).levels[0][:3] == ("0", "1", "2")


def test_bins_have_equal_weight_and_keep_ties():
    dataset = load_dataset({"x": [*np.arange(12) + 0.5, None], "w": [1] * 13}, bins=3, weights="w", missing_as="level")
    assert dataset.levels == (("<=4", "(4, 8]", ">8", "?"),)
    assert np.bincount(dataset.columns[0]).tolist() == [4, 4, 4, 1]
    assert load_dataset({"x": np.arange(12) + 0.5, "w": [1] * 11 + [100]}, bins=2, weights="w").variables[
        0
    ].bin_edges == (11,)


def test_constant_column_is_isolated_vertex():
    for values in (COIN, HEIGHT):
        result = solve({"a": values, "same": [5] * 60, "b": values}, backend="dp")
        assert (result.status, result.edges, result.variables) == ("optimal", (("a", "b"),), ("a", "same", "b"))


def test_huge_contingency_tables():
    copies = load({f"x{v}": [0, 1, 1, 0] for v in range(45)})
    assert len(solve(copies, backend="local", max_clique_size=2).edges) == 44
    assert np.isfinite(copies.score.score_set(tuple(range(45))))
    assert solve(RNG.integers(20, size=(200, 6)), backend="dp", score="bdeu").status == "optimal"


def test_recorded_options_reproduce_instance(tmp_path):
    path = write_file(tmp_path, format_lines(ROWS, ";"))
    first = load(path, header=False, columns=np.array([2, 0]), ess=np.float32(2), forbid=[(0, 2)], edge_penalty=1)
    reloaded = load(path, **json.loads(json.dumps(first.options)))
    assert (reloaded.names, reloaded.forbidden, reloaded.score.ess, reloaded.edge_penalty) == (
        ("2", "0"),
        (("2", "0"),),
        2,
        1,
    )


def test_options_override_instance(tmp_path):
    path = write_file(tmp_path, format_lines())
    first = load(path, ess=5, require="smoke,town")
    second = load(first, score="bic", max_clique_size=2)
    assert second.options == {"require": [["smoke", "town"]], "score": "bic", "max_clique_size": 2, "blocks": ANY}
    assert (second.required, second.score.name, load(first, score="bdeu").score.ess) == (first.required, "bic", 5)
    assert load(first.score.data, exclude="grade").names == ("smoke", "town")
    assert "does not apply" in get_load_error(first, header=False)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"score": "bic", "ess": 2}, "ess does not apply"),
        ({"alpha_mu": 2}, "alpha_mu does not apply"),
        ({"sheet": "first"}, "sheet does not apply"),
        ({"score": "k2"}, "'bdeu'"),
        ({"score": "bge"}, "not the categories in 'smoke', 'town'"),
        ({"columns": ["smoking"]}, "did you mean 'smoke'"),
        ({"exclude": HEADER}, "no columns"),
        ({"require": ["smoke"]}, "pairs of names"),
        ({"require_file": "edges.txt"}, "there is no option"),
        ({"drop_rows": ["last"]}, "drop_rows takes an integer"),
        ({"bins": 1}, "bins takes"),
        ({"ess": "high"}, "a number"),
        ({"encoding": "rot13"}, "no text encoding"),
    ],
)
def test_invalid_options_are_rejected(tmp_path, options, expected_message):
    assert expected_message in get_load_error(write_file(tmp_path, format_lines()), **options)


def test_function_score():
    def score(names):
        return float({"a", "c"} <= names) - 0.25 * (len(names) - 1) ** 2

    for source in (["a", "b", "c"], dict.fromkeys("abc", HEIGHT)):
        result = solve(source, score=score, backend="dp")
        assert (result.edges, result.score, result.options) == ((("a", "c"),), 0.75, {"score": "function"})


def test_new_rows_use_training_levels(tmp_path):
    training = load(
        {"said": ["Yes", "yes", "no", None] * 15, "coin": COIN, "x": np.arange(60) + 0.5},
        bins=2,
        similar_labels="merge",
        missing_as="level",
    )
    path = write_file(tmp_path, "id;x;coin;said\n1;29,5;1.0;YES\n2;1000;0;\n3;NA;7;maybe\n")
    columns = read_columns(path)
    codes = [
        columns[v.name].compute_level_codes(v.levels, v.bin_edges, v.is_case_insensitive).tolist()
        for v in training.score.data.variables
    ]
    assert training.score.data.levels[0] == ("Yes", "no", "?")
    assert codes == [[0, 2, -1], [1, 0, -1], [0, 1, -1]]
    assert read_columns({"gene": ["AA", "aa"]})["gene"].compute_level_codes(["Aa", "aa"]).tolist() == [-1, 1]


@pytest.mark.parametrize(
    ("training", "spellings"),
    [
        ([False, True], [[1, 0], [1.0, 0.0], ["TRUE", "false"]]),
        ([0, 1], [[True, False], ["1.0", "0.0"]]),
        (
            DAYS.astype("M8[ns]"),
            [["2020-01-02T09:30", "2020-01-01"], DAYS[::-1].astype("M8[s]"), DAYS[::-1].astype("M8[ms]")],
        ),
        (["2020-01-01", "2020-01-02"], [DAYS[::-1].astype("M8[D]").astype("M8[us]")]),
    ],
)
def test_level_matches_equivalent_notations(training, spellings):
    (levels,) = load_dataset({"x": training}).levels
    for values in spellings:
        assert read_columns({"x": values})["x"].compute_level_codes(levels).tolist() == [1, 0]
