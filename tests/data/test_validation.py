"""Ambiguous input raises one error, and the options in its hints work as written."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest

from cmsl import load
from tests.data.support import format_lines, get_load_error, load_dataset, load_rows, parse_hints, write_file
from tests.support import invoke_cli

RNG = np.random.default_rng(0)
SIZES = [[f"site {row}", *RNG.normal(50, 9, 3).round(2)] for row in range(30)]
SUMS = np.sum([row[1:] for row in SIZES], axis=0).round(2).tolist()
ANSWERS = RNG.choice(["yes", "no"], (30, 3)).tolist()
FREQUENCY_ROWS = [
    [*levels, count]
    for levels, count in zip(["xup", "xuq", "xvp", "yup", "yuq", "yvq"], [90, 8, 14, 71, 3, 55], strict=True)
]
MIXED_COLUMNS = {"kind": [row[0] for row in ANSWERS], "x": [row[1] for row in SIZES], "y": [row[2] for row in SIZES]}


@pytest.mark.parametrize(
    ("header", "above", "rows", "below"),
    [
        (["", *"abc"], [], SIZES, [["Total", *SUMS]]),
        (["", *"abc"], [], SIZES, [["Insgesamt", *SUMS]]),
        (["", *"abc"], [["Everywhere", *SUMS]], SIZES, []),
        (["site", *"abc"], [], SIZES, [["Mean", 50, 50, 50]]),
        (["site", *"abc"], [], SIZES, [["N", 30, 30, 30], ["Mean", 50, 50, 50], ["SD", 9, 9, 9], ["Max", 70, 70, 70]]),
        (["site", *"abc"], [], SIZES, [["", *SUMS], ["Source: the census", "", "", ""]]),
        (["site", *"abc"], [["", "kg", "m", "s"]], SIZES, []),
        (["site", *"abc"], [["Where?", "How big?", "How old?", "How far?"], ["Q0", "Q1", "Q2", "Q3"]], SIZES, []),
        ("abc", [], ANSWERS, [["", "", ""], ["Source: a survey", "", ""], ["Unweighted", "", ""]]),
        ("abcd", [], [[*row, "u"] for row in ANSWERS], [["Exported by", "the office", "", ""]]),
    ],
)
def test_non_data_rows_are_reported(tmp_path, header, above, rows, below):
    expected = load_rows(write_file(tmp_path, format_lines([header, *rows])))
    path = write_file(tmp_path, format_lines([header, *above, *rows, *below]))
    drop_hint, keep_hint = parse_hints(get_load_error(path))
    assert load_rows(path, **drop_hint) == expected
    assert load_dataset(path, **keep_hint, categorical="*").sample_count == len(rows) + len(keep_hint["keep_rows"])


QUALTRICS_IDS = [f'"{{""ImportId"":""QID{v}""}}"' for v in range(3)]


@pytest.mark.parametrize(
    ("header", "above"),
    [
        ("abc", [["Rate the food", "Rate the price", "Rate the staff"], QUALTRICS_IDS]),
        ("abc", [["Is it good?", "Is it cheap?", "yes"]]),
        (["StartDate", "EndDate", "Q1"], [["Start Date", "End Date", "1"]]),
        (["Seen it?", "Which?", ""], [["Response", "yes", "no"]]),
    ],
)
@pytest.mark.parametrize("row_count", [3, 30])
def test_survey_header_rows_are_reported(tmp_path, header, above, row_count):
    options = {"unique_names": True, "categorical": "*"}
    expected = load_rows(write_file(tmp_path, format_lines([header, *ANSWERS[:row_count]])), **options)
    path = write_file(tmp_path, format_lines([header, *above, *ANSWERS[:row_count]]))
    assert load_rows(path, **options, **parse_hints(get_load_error(path, **options))[0]) == expected


def test_labels_of_statistics_can_be_data():
    assert load_dataset({"country": ["FR", "DE"] * 9 + ["SD", "SE"]}).sample_count == 20
    assert load_dataset({"site": ["u", "v"] * 9 + ["Mean", "SD"]}, read_as="0.2").sample_count == 20


def test_sparse_last_row_is_data(tmp_path):
    assert (
        load_dataset(
            write_file(tmp_path, format_lines([["site", *"abc"], *SIZES, ["site 30", "", "", ""]]))
        ).sample_count
        == 31
    )
    assert load_dataset(write_file(tmp_path, format_lines(["abc", *ANSWERS, ["yes", "", ""]]))).sample_count == 31


@pytest.mark.parametrize("name", ["people", "Freq", "N", "W"])
def test_frequency_column_is_reported(tmp_path, name):
    path = write_file(tmp_path, format_lines([[*"abc", name], *FREQUENCY_ROWS]))
    weights, continuous, categorical = parse_hints(get_load_error(path))
    assert load_dataset(path, **weights).sample_count == 241
    assert load_dataset(path, **continuous).arities == [2, 2, 2, 0]
    assert load_dataset(path, **categorical).arities == [2, 2, 2, 6]


@pytest.mark.parametrize("name", ["N", "W", "count"])
def test_continuous_column_named_like_count(name):
    assert load_dataset(MIXED_COLUMNS | {name: RNG.integers(100, 900, 30)}).arities == [2, 0, 0, 0]


@pytest.mark.parametrize("matrix", [np.corrcoef, np.cov])
def test_symmetric_matrix_is_rejected(tmp_path, matrix):
    square = pd.DataFrame(matrix(RNG.normal(size=(5, 40))), list("abcde"), list("abcde"))
    lower = square.where(np.tri(5, dtype=bool))
    for text in (square.to_csv(), square.to_csv(index=False), lower.to_csv(index_label="name")):
        assert "covariance" in get_load_error(write_file(tmp_path, text))
    for triangle in (lower, lower.T):
        path = write_file(tmp_path, "a,b,c,d,e\n" + format_lines(row.dropna() for _, row in triangle.iterrows()))
        assert "covariance" in get_load_error(path) == get_load_error(path, drop_ragged=True)


@pytest.mark.parametrize(
    ("columns", "options", "expected_arities"),
    [
        (MIXED_COLUMNS, {"score": "gaussian-bic"}, [[2, 0, 0], [0, 0]]),
        (MIXED_COLUMNS, {"score": "bdeu"}, [[2, 0, 0], [2, 3, 3], [2, 30, 30]]),
        (MIXED_COLUMNS | {"y": [*MIXED_COLUMNS["y"][2:], "lost", "n.d."][::-1]}, {}, [[2, 0, 0], [2, 0], [2, 0, 30]]),
        (
            MIXED_COLUMNS | {"y": [f"{'$£'[row % 2]}{y}" for row, y in enumerate(MIXED_COLUMNS["y"])]},
            {},
            [[2, 0], [2, 0, 30]],
        ),
        (MIXED_COLUMNS | {"y": [*MIXED_COLUMNS["y"][1:], np.inf]}, {}, [[2, 0, 0], [2, 0], [2, 0, 30]]),
        (MIXED_COLUMNS | {"y": [*MIXED_COLUMNS["y"][1:], -99]}, {}, [[2, 0, 0], [2, 0, 0]]),
        *(({"x": [*"12345", label] * 9}, {}, [[5], [6]]) for label in ("-", "na", "#VALUE!")),
        ({"stars": ["*", "**", "***"]}, {}, [[3], [2]]),
        ({"gene": ["Aa", "aa", "AA"], "dose": ["1", "1.0", "2"]}, {}, [[1, 2], [3, 3]]),
    ],
)
def test_column_hints_resolve_error(columns, options, expected_arities):
    hints = parse_hints(get_load_error(columns, **options))
    assert [load_dataset(columns, **options | hint).arities for hint in hints] == expected_arities


@pytest.fixture
def invalid_table_path(tmp_path):
    rows = [[answers[0], answers[1], *sizes[1:]] for answers, sizes in zip(ANSWERS, SIZES, strict=True)]
    rows[3][0], rows[4][2], rows[5][3], rows[6][4] = "Yes", "not done", "lost", "-1"
    return write_file(tmp_path, format_lines(["aaxyz", *rows, ["Source: a survey", "", "", "", ""]]))


def test_error_lists_all_problems(invalid_table_path):
    heading, *problems = re.split(r" \(\d\) ", get_load_error(invalid_table_path, missing=-1))
    assert heading == "the table has 4 problems."
    hinted_options = {key: value for problem in problems for key, value in parse_hints(problem)[0].items()}
    assert load(invalid_table_path, **hinted_options).description.startswith(
        "30 rows, 2 categorical variables ('a.1', 'a.2') with 2 levels, 3 continuous variables"
    )


def test_cli_hints_resolve_error(invalid_table_path):
    command = ["solve", invalid_table_path, "--missing=-1", "--drop-missing", "--backend", "brute"]
    for hint in re.findall(r"give (--[\w-]+(?:[ =]'.*?'| \d+| merge)?)", invoke_cli(*command).stderr):
        command += shlex.split(hint)
    assert "27 rows, 2 categorical variables" in invoke_cli(*command).stdout
