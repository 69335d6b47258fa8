import sys
import zipfile
from datetime import timedelta

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
from pyarrow import feather, parquet

from cmsl import CmslError, load
from cmsl.data import limits
from cmsl.data.edge_lists import read_edges
from tests.data.support import (
    HEADER,
    ROWS,
    assert_loads_or_raises_cleanly,
    get_load_error,
    load_dataset,
    load_rows,
    write_file,
)

COLUMNS = dict(zip(HEADER, map(list, zip(*ROWS, strict=True)), strict=True)) | {"grade": [1, 2, 2, 1, 3]}
ARFF = """% about
@RELATION survey
@attribute 'my mood' { 'so, so', "it's fine", unseen} % a comment
@ATTRIBUTE size\tNUMERIC
@data
'so, so', 1
% between rows
  "it's fine" ,? % after a row
'it\\'s fine',2
"""


@pytest.mark.parametrize(
    "constructor",
    [
        dict,
        pd.DataFrame,
        pl.DataFrame,
        pa.table,
        lambda columns: pa.table(columns).to_reader(),
        lambda columns: pd.DataFrame(columns).to_records(index=False),
    ],
)
def test_frame_types_load_same_table(constructor):
    assert load_rows(constructor(COLUMNS)) == [HEADER, *ROWS]


def test_array_sources():
    assert load_rows(np.array(ROWS)) == load_rows(ROWS) == [["0", "1", "2"], *ROWS]
    assert load_rows(np.array([[0.0, 1], [np.nan, 1], [0, 0]])) == [["0", "1"], ["0", "1"], ["?", "1"], ["0", "0"]]
    assert "2-D array" in get_load_error(np.zeros(3))
    assert "different lengths" in get_load_error({"a": [1], "b": [1, 2]})
    assert "not dict" in get_load_error(pd.DataFrame(COLUMNS).to_dict())


def test_pandas_dtypes_with_missing_values():
    frame = pd.DataFrame(
        {
            "mixed": [1, "x", None],
            "whole": pd.array([1, None, 2], "Int64"),
            "truth": pd.array([True, False, None], "boolean"),
            "cut": pd.cut([1, 5, np.nan], [0, 2, 9]),
        }
    )
    assert load_rows(frame)[1:] == [["1", "1", "True", "(0, 2]"], ["x", "?", "False", "(2, 9]"], ["?", "2", "?", "?"]]


def test_polars_128_bit_integers():
    assert load_rows(pl.DataFrame({"a": pl.Series([2**100, 1], dtype=pl.Int128)}))[1:] == [[str(2**100)], ["1"]]


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_durations_are_seconds(unit):
    frame = pd.DataFrame({"wait": np.array([60, 90_000, "NaT"], "timedelta64[s]").astype(f"timedelta64[{unit}]")})
    assert load_rows(frame)[1:] == load_rows(pl.from_pandas(frame))[1:] == [["60"], ["90000"], ["?"]]


@pytest.mark.parametrize("write", [parquet.write_table, feather.write_feather])
def test_arrow_files_with_nested_values_and_periods(tmp_path, write):
    frame = pd.DataFrame({"month": pd.period_range("2020-11", periods=2, freq="M").repeat(2), "tags": [["a"], []] * 2})
    write(pa.table(frame), path := tmp_path / "table")
    assert load_dataset(path).levels == load_dataset(frame).levels == (("2020-11", "2020-12"), ("['a']", "[]"))
    assert load_rows(pa.table(frame)) == load_rows(frame)
    assert load_dataset(path, exclude="tags").names == ("month",)


def test_row_groups_with_different_dictionaries(tmp_path):
    labels = [[f"{prefix}{index}" for index in range(100)] for prefix in "ab"]
    chunks = [pa.DictionaryArray.from_arrays(np.arange(100, dtype=np.int8), part) for part in labels]
    parquet.write_table(table := pa.table({"key": pa.chunked_array(chunks)}), tmp_path / "table", row_group_size=100)
    assert load_rows(table)[1:] == load_rows(tmp_path / "table")[1:] == [[label] for part in labels for label in part]


@pytest.mark.parametrize("is_nested", [False, True])
def test_expanding_parquet_file_is_rejected(tmp_path, is_nested):
    values = pa.DictionaryArray.from_arrays(np.zeros(100_000, np.int32), ["x" * 30_000])
    values = pa.FixedSizeListArray.from_arrays(values, 1) if is_nested else values
    parquet.write_table(pa.table({"a": values}), tmp_path / "table", store_schema=False)
    with pytest.raises(CmslError, match="bytes of text, unpacked"):
        load(tmp_path / "table")


def test_parquet_string_views(tmp_path):
    parquet.write_table(pa.table({"a": pa.array(["x", "y"], pa.string_view())}), tmp_path / "table")
    assert load_rows(tmp_path / "table") == [["a"], ["x"], ["y"]]


def test_parquet_delta_encoding(tmp_path):
    encodings = {"smoke": "DELTA_BYTE_ARRAY", "town": "DELTA_LENGTH_BYTE_ARRAY"}
    parquet.write_table(pa.table(COLUMNS), tmp_path / "table", use_dictionary=False, column_encoding=encodings)
    assert load_rows(tmp_path / "table") == [HEADER, *ROWS]


def test_unobserved_declared_levels_are_kept(tmp_path):
    levels, labels = ["low", "mid", "high"], ["high", "low"]
    frame = pd.DataFrame({"a": pd.Categorical(labels, levels)}, index=[7, 3])
    frame.to_parquet(tmp_path / "table.parquet")
    for source in (frame, tmp_path / "table.parquet", pl.DataFrame({"a": pl.Series(labels, dtype=pl.Enum(levels))})):
        assert load_dataset(source).levels == (("low", "mid", "high"),)
    assert load_dataset(pl.DataFrame({"a": pl.Series(labels, dtype=pl.Categorical)})).arities == [2]


def test_arff_attribute_types(tmp_path):
    path = write_file(tmp_path, ARFF, "any name")
    assert load_rows(path) == [["my mood", "size"], ["so, so", 1], ["it's fine", "?"], ["it's fine", 2]]
    assert load_dataset(path).arities == [3, 0]
    assert load_dataset(path, score="bdeu").arities == load_dataset(path, categorical="size").arities == [3, 2]


@pytest.mark.parametrize("row", ["{}\t{}", "{} {}", "{},{},", " {} , {} ", "{}  {} % why, and how"])
def test_arff_separators_escapes_and_question_marks(tmp_path, row):
    header = "@relation r\n@attribute a {'a\\tb',atb,'?',NA,'x, y'}\n@attribute b {u,v}\n@data\n"
    rows = [("'a\\tb'", "u"), ("atb", "?"), ("'?'", "v"), ("?", "v"), ("NA", "u"), ("'x, y'", "u")]
    path = write_file(tmp_path, header + "".join(row.format(*pair) + "\n" for pair in rows))
    assert load_rows(path)[1:] == [["a\tb", "u"], ["atb", "?"], ["'?'", "v"], ["?", "v"], ["NA", "u"], ["x, y", "u"]]


def test_parquet_uses_pandas_metadata(tmp_path):
    frame = pd.DataFrame({"site": list("xxy"), "dose": pd.Categorical([1, 5, 1], [1, 2, 5], True)}).set_index("site")
    frame.to_parquet(tmp_path / "table.parquet")
    for source in (frame, tmp_path / "table.parquet"):
        dataset = load_dataset(source)
        assert (dataset.names, dataset.arities, dataset.variables[0].is_ordered) == (("dose",), [3], True)


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_spss_and_stata_labels_and_missing_values(tmp_path, suffix):
    ages, path = [20.0 + 3 * row for row in range(14)], tmp_path / f"table.{suffix}"
    labels = {"said": {1: "no", 2: "yes", 3: "unsure"}, "scale": {1: "low", 3: "high"}}
    frame = pd.DataFrame({"said": [1, 2, 9] * 5, "scale": [1, 2, 3] * 5, "age": [*ages, 999]})
    if suffix == "sav":
        labels |= {"said": labels["said"] | {9: "refused"}, "age": {999: "unknown"}}
        ranges = {"said": [9], "age": [{"lo": 900, "hi": 999}]}
        pyreadstat.write_sav(frame, path, variable_value_labels=labels, missing_ranges=ranges)
    else:
        labels["said"]["a"] = "refused"
        frame = frame.astype(object).replace({9: "a", 999: None})
        pyreadstat.write_dta(frame, path, variable_value_labels=labels, missing_user_values={"said": ["a"]})
    unnamed = write_file(tmp_path, path.read_bytes(), "unnamed")
    assert load_dataset(unnamed).levels == (("no", "yes", "unsure"), ("low", "2", "high"), ())
    assert load_rows(path)[-2:] == [["yes", "2", 59], ["?", "high", "?"]]
    assert "not a readable" in get_load_error(write_file(tmp_path, path.read_bytes()[:-200], path.name))


def test_spss_corrupt_name_does_not_crash(tmp_path):
    pyreadstat.write_sav(pd.DataFrame({"first": [1, 2]}), path := tmp_path / "table.sav")
    assert_loads_or_raises_cleanly(
        write_file(tmp_path, path.read_bytes().replace(b"=first", b"=\xffirst"), path.name), {}
    )


def test_spss_row_limit(tmp_path, monkeypatch):
    pyreadstat.write_sav(pd.DataFrame({"a": [1, 2] * 50}), tmp_path / "table.zsav", compress=True)
    assert load_dataset(tmp_path / "table.zsav").sample_count == 100
    monkeypatch.setattr(limits, "MAX_ROWS", 99)
    assert "99 rows" in get_load_error(tmp_path / "table.zsav")


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (ARFF + "other,1\n", "'other', which it does not declare"),
        (ARFF + "unseen,big\n", "'big'"),
        (ARFF + "unseen\n", "line 10 has 1 field"),
        (ARFF + "{1 2}\n", "line 10 is a sparse"),
        (ARFF.replace("NUMERIC", "relational"), "line 4"),
        (ARFF.partition("@data")[0], "no @data"),
    ],
)
def test_invalid_arff_is_rejected(tmp_path, text, expected_message):
    assert expected_message in get_load_error(write_file(tmp_path, text, "table.arff"))


def test_xlsx_sheet_selection(tmp_path):
    workbook, path = openpyxl.Workbook(), tmp_path / "table.xlsx"
    for row in (["A title"], [], HEADER, *zip(*COLUMNS.values(), strict=True)):
        workbook.active.append(row)
    workbook.active.merge_cells("C5:C6")
    workbook.save(path)
    assert load_rows(path) == [HEADER, *ROWS]
    workbook.create_sheet("Read me", 0).append(["Made by", "us"])
    workbook.create_sheet("Source").append(["A survey"])
    workbook.save(path)
    assert load_rows(path) == [HEADER, *ROWS]
    second = workbook.create_sheet("Second")
    for row in (["x", "y"], [1 / 3, "u"], [2.5e-12, "u"]):
        second.append(row)
    workbook.save(path)
    assert "sheet='Sheet'" in get_load_error(path)
    assert load_rows(path, sheet="Sheet") == [HEADER, *ROWS]
    assert load_dataset(path, sheet="Second").columns[0] == pytest.approx([1 / 3, 2.5e-12], rel=1e-15, abs=0)


def test_xlsx_line_breaks_and_durations(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "table.xlsx"
    for row in (["Two\nlines", "x"], ["note", "wait"], ['a,\n"b",', timedelta(hours=25)], ["c", timedelta(hours=1)]):
        book.active.append(row)
    book.save(path)
    assert load_rows(path, skip=1) == [["note", "wait"], ['a,\n"b",', "90000"], ["c", "3600"]]
    assert load_dataset(path, skip=2, read_as="0.2").levels[1] == ("1 day, 1:00:00", "1:00:00")


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
@pytest.mark.parametrize(
    "cells", ['<c t="n" r="CU900000"><v>1</v></c>', '</row><row><c t="s"><v>0</v></c>' * 9000], ids=len
)
def test_expanding_workbook_is_rejected(tmp_path, monkeypatch, cells):
    openpyxl.Workbook().save(tmp_path / "empty.xlsx")
    parts = {
        "xl/worksheets/sheet1.xml": f"<worksheet><sheetData><row><c><v>1</v></c>{cells}</row></sheetData></worksheet>",
        "xl/sharedStrings.xml": f"<sst><si><t>{'x' * 32_000}</t></si></sst>",
    }
    with zipfile.ZipFile(tmp_path / "empty.xlsx") as empty, zipfile.ZipFile(tmp_path / "table.xlsx", "w") as archive:
        for name, content in ({name: empty.read(name) for name in empty.namelist()} | parts).items():
            archive.writestr(name, content)
    monkeypatch.setattr("cmsl.data.workbook._BASE_MEMORY_BYTES", 100_000_000)
    assert "expands to over" in get_load_error(tmp_path / "table.xlsx")


@pytest.mark.parametrize("name", ["table.xlsx", "table.parquet", "table.feather", "table.sav", "table.xpt"])
def test_invalid_binary_file_is_rejected(tmp_path, name):
    assert "not a readable" in get_load_error(write_file(tmp_path, "a,b\n", name))


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_corrupt_footer_loads_or_raises_cleanly(tmp_path, suffix):
    path = tmp_path / f"table.{suffix}"
    pd.DataFrame(COLUMNS).to_parquet(path) if suffix == "parquet" else pd.DataFrame(COLUMNS).to_excel(path)
    content = path.read_bytes()
    for offset in range(len(content) - 40, len(content), 1 if suffix == "parquet" else 5):
        assert_loads_or_raises_cleanly(
            write_file(tmp_path, content[:offset] + b"\x7f" + content[offset + 1 :], path.name), {}
        )


def test_read_edges_delimiters_and_errors(tmp_path):
    path = write_file(tmp_path, '# known\nfrom,to\na b, c\n\n"x,y";z;\nu v\nq\tr s\n')
    assert read_edges(path) == [["a b", "c"], ["x,y", "z"], ["u", "v"], ["q", "r s"]]
    with pytest.raises(ValueError, match="line 2"):
        read_edges(write_file(tmp_path, "a,b\na,b,c\n"))
