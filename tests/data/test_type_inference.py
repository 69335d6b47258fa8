"""Which columns are categorical, continuous or excluded, and which values are missing."""

import numpy as np
import pandas as pd
import pytest

from cmsl import load
from tests.data.support import format_lines, get_load_error, load_dataset, load_rows, write_file

RNG, ROWS = np.random.default_rng(0), 400
COIN, HEIGHT, GROUP = RNG.integers(2, size=ROWS), RNG.normal(170, 9, ROWS), RNG.integers(1, 16, ROWS)
DAYS = pd.date_range("2020-01-01", periods=ROWS // 2).repeat(2)
PEOPLE = {"sex": np.array(["f", "m"])[COIN], "height": HEIGHT}


def get_continuous_names(source, **options):
    dataset = load_dataset(source, **options)
    return [dataset.names[v] for v in dataset.continuous]


@pytest.mark.parametrize(
    ("name", "values", "is_continuous"),
    [
        ("x", RNG.integers(18, 29, ROWS), True),
        ("x", RNG.integers(18, 28, ROWS), False),
        ("x", RNG.integers(0, 90, ROWS), True),
        ("x", np.clip(HEIGHT - 150, 0, 40).astype(int), True),
        ("x", RNG.integers(3, size=ROWS) / 2, False),
        ("x", np.sort(RNG.choice(10**6, ROWS, replace=False)), True),
        ("x", pd.Categorical(RNG.integers(18, 80, ROWS)), False),
        ("x", [f"{code:03}" for code in 7 * GROUP], False),
        ("days_in_state", GROUP, True),
    ],
)
def test_numeric_column_type_beside_continuous_column(name, values, is_continuous):
    assert get_continuous_names(PEOPLE | {name: values}) == ["height", name][: 1 + is_continuous]
    assert get_continuous_names(PEOPLE | {name: values}, continuous=name) == ["height", name]
    assert get_continuous_names(PEOPLE | {name: values}, categorical=name) == ["height"]


def test_arbitrarily_ordered_numbers_are_codes():
    effects = np.random.default_rng(1).normal(0, 9, 16)
    assert get_continuous_names({"x": GROUP, "y": HEIGHT + effects[GROUP]}) == ["y"]
    for effect in (np.sort(effects)[GROUP], (GROUP - 8) ** 2, 50 * (GROUP > 1), 0):
        assert get_continuous_names({"x": GROUP, "y": HEIGHT + effect}) == ["x", "y"]


def test_table_of_small_integers_is_categorical_under_ess():
    codes = {"a": COIN, "b": RNG.binomial(60, RNG.random(ROWS)), "c": GROUP}
    assert get_continuous_names(codes, ess=1) == get_continuous_names({"sex": PEOPLE["sex"], "c": GROUP}, ess=1) == []
    assert "took the numbers in 'b', 'c' for codes" in load(codes, ess=1).description
    assert get_continuous_names(codes | {"a": PEOPLE["sex"]}, ess=1) == get_continuous_names(codes) == ["b", "c"]
    assert get_continuous_names({"a": codes["b"] + 30, "b": codes["b"][::-1] + 20}, score="cg-bge") == ["a", "b"]


def test_score_and_bins_affect_types():
    columns = {"coin": COIN, "size": GROUP + 30}
    assert (
        get_continuous_names(columns)
        == get_continuous_names(columns, ess=2)
        == get_continuous_names(columns, score="cg-bic")
        == ["size"]
    )
    assert (
        get_continuous_names(columns, score="bge") == get_continuous_names(columns, continuous="*") == ["coin", "size"]
    )
    assert load_dataset(columns, score="bic").arities == [2, 15]
    assert load_dataset(columns, bins=3).arities == [2, 3]
    assert load_dataset(columns | PEOPLE, bins=3, continuous="height").arities == [2, 3, 2, 0]
    assert get_continuous_names(columns, categorical="*", continuous="coin") == ["coin"]
    assert "both name 'coin'" in get_load_error(columns, categorical="coin", continuous="coin")
    assert load({"x": HEIGHT, "same": np.ones(ROWS), "dose": COIN / 2}, alpha_mu=1).score.name == "bge"


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("row", np.arange(ROWS), "identifier"),
        ("seq", RNG.choice(8 * ROWS, ROWS, replace=False), "identifier"),
        ("PatientId", np.arange(ROWS) // 4 * 1001, "identifier"),
        ("zip", RNG.choice(10**5, ROWS), "identifier"),
        ("who", [f"person {row}" for row in range(ROWS)], "identifier or free text"),
        ("remark", [f"said {row}" if row % 9 == 0 else "" for row in range(ROWS)], "identifier or free text"),
        ("ticket", [f"{'A/' * (row % 5 == 0)}{row * 31}" for row in range(ROWS)], "identifier or free text"),
        ("day", (np.datetime64("2020-01-01") + np.arange(ROWS) // 3).astype(str), "dates or times"),
        ("day", [f"{1 + row % 28}.{1 + row % 11}.2020" for row in range(ROWS)], "dates or times"),
        *(("day", DAYS.strftime(template), "dates or times") for template in ("%d%b%Y", "%d-%b-%y", "%B %d, %Y")),
        ("rare", [1.5, 2.5, 3.5] + [None] * (ROWS - 3), "nearly empty"),
    ],
)
def test_non_variable_is_excluded_and_noted(name, values, reason):
    instance = load(PEOPLE | {name: values})
    assert instance.names == ("sex", "height")
    assert instance.description.endswith(f"left out {name!r} ({reason})")
    assert name in load(PEOPLE | {name: values}, categorical=name).names


def test_empty_column_is_excluded():
    assert load(PEOPLE | {"x": ["NA"] * ROWS}, drop_missing=True).score.data.sample_count == ROWS
    assert "no variable remains" in get_load_error({"x": [None, None]})


@pytest.mark.parametrize("label", ["", "?", "*", "NA", "N/A", "NaN", "nan", "NULL", "#N/A"])
def test_missing_labels_in_each_column_type(tmp_path, label):
    rows = [["no", "1", 0.5], ["yes", "2", 1.5], [label, label, 2.5], ["no", "1", label], ["no", "2", 3.5]]
    path = write_file(tmp_path, format_lines(["abc", *rows]))
    dataset = load_dataset(path)
    assert dataset.levels == (("no", "yes"), ("1", "2"), ())
    assert [np.flatnonzero(dataset.get_missing_mask(v)).tolist() for v in range(3)] == [[2], [2], [3]]
    assert load_dataset(path, missing_as="level").levels == (("no", "yes", "?"), ("1", "2", "?"), ())
    assert load_rows(path, drop_missing=True)[1:] == [rows[0], rows[1], rows[4]]


def test_labels_resembling_missing_values():
    columns = {"area": ["Asia", "NA", "Asia"], "aid": ["None", ".", "some"], "kids": ["1", ".", "2"]}
    assert load_dataset(columns).levels == (("Asia",), (".", "None", "some"), ("1", "2"))
    assert "only one label in 'area'" in load(columns).description
    assert load_dataset(columns, not_missing="NA").levels[0] == ("Asia", "NA")
    assert load_dataset({"x": [*"123", "NA"]}, not_missing="NA").arities == [4]
    assert load_dataset({"area": pd.Categorical(columns["area"])}).levels == (("Asia", "NA"),)


def test_missing_number_matches_equal_numbers():
    columns = {"x": [-99.0, 1.5, 2.5], "text": ["-99.0", "lost", "4"], "word": ["u", "-99.00", "v"]}
    columns["declared"] = pd.Categorical(["1", "2", "-99.0"])
    assert load_rows(columns, missing=[-99, "lost"])[1:] == [
        ["?", "?", "u", "1"],
        [1.5, "?", "?", "2"],
        [2.5, "4", "v", "?"],
    ]


@pytest.mark.parametrize(
    "options",
    [
        {"missing": -99},
        {"not_missing": "NA"},
        {"missing_as": "level"},
        {"drop_missing": True},
        {"drop_ragged": True},
        {"unique_names": True},
        {"bins": 3},
        {"similar_labels": "merge"},
    ],
)
def test_unmatched_option_is_noted(tmp_path, options):
    note = load(write_file(tmp_path, format_lines()), **options).description.split("; ")[-1]
    assert note.startswith(*options) and "matched no" in note


def test_wide_table_description_is_short():
    columns = {f"gene {v}": HEIGHT[v % 300 :][:60] for v in range(500)} | {"kind": [None, *PEOPLE["sex"][:59]]}
    assert load(columns, ess=1).description == (
        "60 rows, 1 categorical variable ('kind') with 2 levels, 500 continuous variables, 1 missing cell (unobserved)"
    )
