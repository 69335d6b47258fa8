"""Results that release 0.1 wrote still read their tables as it did."""

from pathlib import Path

import pandas as pd
import pytest

import cmsl
from cmsl.solving.audit import audit_file
from cmsl.solving.result import Result
from tests.data.support import get_load_error, load_dataset, write_file

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "version1"
TABLES = {
    "labels": FIXTURE_DIRECTORY / "survey.csv",
    "bins": FIXTURE_DIRECTORY / "survey.csv",
    "continuous": FIXTURE_DIRECTORY / "survey.csv",
    "arff": FIXTURE_DIRECTORY / "survey.arff",
    "voting": cmsl.example("voting"),
}


@pytest.mark.parametrize("name", TABLES)
def test_result_verifies_fits_and_resaves(tmp_path, name):
    result = Result.load(FIXTURE_DIRECTORY / f"{name}.result.json")
    result.save(tmp_path / "again.json")
    for path in (FIXTURE_DIRECTORY / f"{name}.result.json", tmp_path / "again.json"):
        report = audit_file(TABLES[name], path, {})
        assert (report.score, report.remark) == (pytest.approx(result.score), "That matches the recorded score.")
    assert result.fit(TABLES[name]).variables == result.variables


def test_labels_keep_version_1_levels():
    dataset = cmsl.load(TABLES["labels"], **Result.load(FIXTURE_DIRECTORY / "labels.result.json").options).score.data
    assert dataset.levels[0] == ("EU", "NA", "?")
    assert dataset.arities == [3, 5, 14, 3, 1, 3, 2]


@pytest.mark.parametrize(
    ("name", "text", "options", "current_levels", "version_1_levels"),
    [
        ("a.csv", "a\nx\nNA\n", {}, ("x",), ("NA", "x")),
        ("a.csv", "a\nx\n?\n", {}, ("x",), ("x", "?")),
        ("a.csv", "a\n1\n-9.0\n", {"missing": -9}, ("1",), ("-9.0", "1")),
        ("a.csv", "# a,b\nx,y\nz,w\n", {}, ("x", "z"), ("z",)),
        ("a.arff", "@attribute a {x,'?'}\n@data\nx\n'?'\n", {}, ("x", "'?'"), ("x", "?")),
    ],
)
def test_read_as_changes_levels(tmp_path, name, text, options, current_levels, version_1_levels):
    path = write_file(tmp_path, text, name)
    assert load_dataset(path, **options).levels[0] == current_levels
    assert load_dataset(path, **options, read_as="0.1").levels[0] == version_1_levels


@pytest.mark.parametrize("text", ["a,b\n2,2\n0,1\n1,0\n", "a,b\nx,1\ny,2\nTotal,3\n", "a\nYes\nyes\nno\n"])
def test_read_as_keeps_ambiguous_rows(tmp_path, text):
    path = write_file(tmp_path, text)
    assert "give" in get_load_error(path)
    assert load_dataset(path, read_as="0.1").sample_count == 3


def test_read_as_keeps_parquet_index(tmp_path):
    pd.DataFrame({"site": list("xy"), "dose": [1, 2]}).set_index("site").to_parquet(path := tmp_path / "a.parquet")
    assert load_dataset(path, read_as="0.1").names == ("dose", "site")
