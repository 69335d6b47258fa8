"""What SPSS, Stata and SAS files declare."""

from datetime import date, datetime

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import cmsl
from tests.data.exports import write_weighted_sav
from tests.data.support import get_load_error, load_dataset, load_rows, parse_hints


@pytest.mark.parametrize("write", ["write_sav", "write_por", "write_dta", "write_xport", "write_sas7bdat"])
def test_each_format_is_detected_with_its_dates(tmp_path, write):
    days, instants = [date(2020, 2, 29), date(1950, 1, 2)], [datetime(2020, 2, 29, 13, 5, 1), datetime(2021, 1, 1)]
    getattr(pyreadstat, write)(pd.DataFrame({"A": ["x", "y"], "B": days, "C": instants}), tmp_path / "table")
    expected = [["x", "2020-02-29", "2020-02-29 13:05:01"], ["y", "1950-01-02", "2021-01-01"]]
    assert load_rows(tmp_path / "table") == [list("ABC"), *expected]


def test_stata_periods(tmp_path):
    formats = {"m": "%tm", "q": "%tq", "h": "%th", "w": "%tw", "t": "%tcHH:MM"}
    pyreadstat.write_dta(pd.DataFrame(dict.fromkeys(formats, (601, -1))), tmp_path / "table", variable_format=formats)
    expected = [
        ["2010-02", "2110Q2", "2260H2", "1971W30", 0.601],
        ["1959-12", "1959Q4", "1959H2", "1959W52", -0.001],
    ]
    assert load_rows(tmp_path / "table")[1:] == expected


def test_spss_durations_and_dates_with_codes(tmp_path):
    day = (date(2020, 1, 5) - date(1582, 10, 14)).days * 86400.0
    pyreadstat.write_sav(
        pd.DataFrame({"wait": [3600.0, 90_000, 3600], "day": [day, -9, -8]}),
        tmp_path / "table",
        variable_format={"wait": "TIME10", "day": "DATE11"},
        variable_value_labels={"day": {-9: "Away", -8: "Forgot"}},
        missing_ranges={"day": [-9]},
    )
    assert load_rows(tmp_path / "table")[1:] == [["3600", "2020-01-05"], ["90000", "?"], ["3600", "?"]]


def test_codes_among_values_and_among_labels(tmp_path):
    frame = pd.DataFrame({"pulse": range(80, 120), "age": range(60, 100), "said": [1, 2, 3, 99] * 10})
    labels = {"pulse": {99: "Sans réponse"}, "age": {99: "99 or older"}, "said": {1: "Low", 2: "Mid", 3: "High"}}
    pyreadstat.write_sav(pd.concat([frame, frame]), tmp_path / "table", variable_value_labels=labels)
    assert parse_hints(get_load_error(tmp_path / "table"))[0] == {"missing": ["pulse=99", "said=99"]}


def test_labelled_codes(tmp_path):
    frame = pd.DataFrame({"age": [-1, *range(30), 30], "scale": [*range(1, 8)] * 4 + [8] * 4, "said": [1, 2, 3, 8] * 8})
    labels = {
        "age": {-1: "Weiß nicht", 30: "30 or older"},
        "scale": {1: "Left", 7: "Right", 8: "Refused"},
        "said": {1: "Low", 2: "Mid", 3: "High", 8: "Don't know"},
    }
    pyreadstat.write_dta(frame, path := tmp_path / "table", variable_value_labels=labels)
    assert parse_hints(get_load_error(path))[0] == {"missing": ["-1", "Refused"]}
    assert not load_dataset(path, columns="said").variables[0].is_ordered
    by_label = load_dataset(path, missing=["Weiß nicht", "Refused", "Don't know"])
    assert by_label.variables == load_dataset(path, missing=[-1, "scale=8", "said=8"]).variables
    assert [by_label.get_missing_mask(v).sum() for v in range(3)] == [1, 4, 8] and by_label.variables[2].is_ordered


@pytest.mark.parametrize(
    ("weights", "keyword"),
    [([1, 2, 7], "weights"), ([0.5, 1, 2], "sampling_weights"), ([900, 1400, 2100], "sampling_weights")],
)
def test_spss_weight_is_applied_and_recorded(tmp_path, weights, keyword):
    frame = pd.DataFrame(
        {"text": ["a long answer", "no"] * 30, "n0": [0, 0, 1] * 20, "w": [*weights * 19, np.nan, -1, 0]}
    )
    path = write_weighted_sav(frame, tmp_path / "table", 4, column_labels=["Said", "A label", None])
    instance, expected = cmsl.load(path), load_dataset(frame[:57], **{keyword: "w"})
    assert instance.options[keyword] == "w" and instance.names == expected.names
    assert instance.score.data.weights.tolist() == expected.weights.tolist()
    assert cmsl.load(path, **instance.options).description == instance.description
    assert load_dataset(path, exclude="w").sample_count == 60


def test_spss_portable_weight(tmp_path):
    pyreadstat.write_por(pd.DataFrame({"A": [1, 2], "W": [3, 4]}), path := tmp_path / "table")
    content = path.read_bytes().replace(b"\r\n", b"").replace(b"/5C/7", b"/5C/61/W7")
    path.write_bytes(b"".join(content[start : start + 80] + b"\r\n" for start in range(0, len(content), 80)))
    assert load_dataset(path).weights.tolist() == [3, 4]
