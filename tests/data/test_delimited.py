import gzip
import io
import multiprocessing
import subprocess
import sys
import zipfile
from compression import bz2, lzma, zstd

import pytest

from cmsl import load
from cmsl.data import source
from cmsl.data.load import read_columns
from tests.data.support import HEADER, ROWS, format_lines, get_load_error, load_dataset, load_rows, write_file

NUMBERED = [[str(number), *row] for number, row in enumerate(ROWS, 1)]
DIALECTS = {
    "plain": format_lines(),
    "semicolons": format_lines(delimiter=";"),
    "tabs": format_lines(delimiter="\t"),
    "bars": format_lines(delimiter="|"),
    "quoted": format_lines(template='"{}"'),
    "padded": format_lines(template=" {}\xa0"),
    "padded quotes": format_lines(delimiter=", ", template='"{}"'),
    "aligned": format_lines(delimiter=" \t  ", template='"{}"'),
    "byte-order mark": "\ufeff" + format_lines(),
    "CRLF": format_lines().replace("\n", "\r\n"),
    "CR": format_lines().replace("\n", "\r"),
    "no last line end": format_lines().rstrip(),
    "blank rows": "\n" + format_lines().replace("\nno", "\n\n,,\n  \nno"),
    "title": "Survey of 2020\n" + format_lines(),
    "padded title": "Survey;;\n;;\n" + format_lines(delimiter=";"),
    "details": "Exported,today,\nBy,me,\n\n" + format_lines(),
    "comment": "# made by a script, twice\n" + format_lines(),
    "comments as wide as the table": "# one,two,three\n# made by a script, twice, today\n" + format_lines(),
    "separator line": "sep=;\n" + format_lines(delimiter=";"),
    "trailing delimiter": format_lines().replace("\n", ",\n"),
    "trailing delimiter in the rows": format_lines([HEADER]) + format_lines(ROWS).replace("\n", ",\n"),
    "write.csv": format_lines([["", *HEADER], *NUMBERED], template='"{}"'),
    "write.table": format_lines([HEADER, *NUMBERED], " ", '"{}"'),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_dialects_load_same_table(tmp_path, dialect):
    assert load_rows(write_file(tmp_path, DIALECTS[dialect], "table.txt")) == [HEADER, *ROWS]


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(DIALECTS["tabs"].encode())))
    assert load_rows("-") == [HEADER, *ROWS]


def test_quotes_preserve_delimiters_and_line_breaks(tmp_path):
    path = write_file(tmp_path, 'a,"b, c"\n"x, ""y""","two\nlines"\nz,w\n')
    assert load_rows(path) == [["a", "b, c"], ['x, "y"', "two\nlines"], ["z", "w"]]


@pytest.mark.parametrize(
    "text", ["1 High St,\nLeeds, UK", "cheap, fast,\nand kind,", ",\n\nsaid ''no''", "x\n" * 99_999 + "y"], ids=len
)
def test_multiline_quoted_field_with_delimiters(tmp_path, text):
    path = write_file(tmp_path, 'a,b\nx,"' + text.replace("'", '"') + '"\nz,w\n')
    assert load_rows(path)[1:] == [["x", text.replace("''", '"')], ["z", "w"]]


def test_unclosed_quote_is_not_dropped_as_ragged(tmp_path):
    path = write_file(tmp_path, 'a,b\nx,y\n"x,y\nx,z\nw,z\n')
    assert "line 3 opens a quoted field" in get_load_error(path, drop_ragged=True)


def test_nul_is_located(tmp_path):
    assert "line 3 contains a NUL" in get_load_error(write_file(tmp_path, "a,b\r\nx,y\r\nx,\0\r\n"))


def test_header_starting_with_hash(tmp_path):
    assert load_rows(write_file(tmp_path, "# of " + format_lines())) == [["# of smoke", *HEADER[1:]], *ROWS]


def test_header_of_consecutive_years(tmp_path):
    years = list(map(str, range(1990, 1995)))
    assert load_rows(write_file(tmp_path, format_lines([years, "01010", "11001"])))[0] == years


def test_unicode_minus_sign(tmp_path):
    assert load_rows(write_file(tmp_path, "x\n−1.5\n2e−1\n-3.5\n"))[1:] == [[-1.5], [0.2], [-3.5]]


def test_gzip_input(tmp_path, monkeypatch):
    compressed = gzip.compress(format_lines([HEADER, *ROWS * 50]).encode())
    assert load_rows(write_file(tmp_path, compressed, "table.csv.gz")) == [HEADER, *ROWS * 50]
    assert load_dataset(write_file(tmp_path, gzip.compress(b"0 3\n1 0\n"), "table.dat.gz")).arities == [2, 4]
    assert "not a readable gzip" in get_load_error(write_file(tmp_path, compressed[:-9]))
    monkeypatch.setattr(source, "MAX_FILE_BYTES", 2 * len(compressed))
    assert "bytes in the file" in get_load_error(write_file(tmp_path, compressed))


@pytest.mark.parametrize(("module", "suffix"), [(bz2, "bz2"), (lzma, "xz"), (zstd, "zst")])
def test_other_compressions(tmp_path, module, suffix):
    compressed = module.compress(b"0 3\n1 0\n")
    assert load_dataset(write_file(tmp_path, compressed, f"table.dat.{suffix}")).arities == [2, 4]
    assert "not a readable" in get_load_error(write_file(tmp_path, compressed[:-6]))


def test_zip_of_one_file(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "table.zip", "w") as archive:
        archive.writestr("table.csv", format_lines())
    assert load_rows(path) == [HEADER, *ROWS]
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("other.csv", format_lines())
    assert "unpack it" in get_load_error(path)


def test_single_column_preserves_spaces(tmp_path):
    assert load_rows(write_file(tmp_path, "my mood\nvery good\nnot bad\n")) == [["my mood"], ["very good"], ["not bad"]]


@pytest.mark.parametrize(
    "text", ["x;y\n1,5;2,25\n-3,75;4\n", 'x,y\n"1,5","2,25"\n"-3,75",4\n', "x y\n1,5 2,25\n-3,75 4\n"]
)
def test_decimal_commas(tmp_path, text):
    assert list(map(list, load_dataset(write_file(tmp_path, text, "table.txt")).columns)) == [[1.5, -3.75], [2.25, 4]]


@pytest.mark.parametrize(("text", "mark"), [("x;y\n1.250;2,5\n980;4,5\n", "."), ("x\ty\n1,250\t2.5\n980\t4.5\n", ",")])
def test_ambiguous_decimal_mark_is_rejected(tmp_path, text, mark):
    path = write_file(tmp_path, text)
    assert "thousands" in get_load_error(path)
    assert load_dataset(path, decimal=mark, columns=["x"]).columns[0].tolist() == [1.25, 980]


@pytest.mark.parametrize(
    ("text", "expected_message", "options", "expected"),
    [
        (format_lines(ROWS), "header=False", {"header": False}, [["0", "1", "2"], *ROWS]),
        ("2001,2002\n0,1\n1,0\n", "header=True", {"header": True}, [["2001", "2002"], ["0", "1"], ["1", "0"]]),
        (format_lines() + "\nyes,1\n", "line 8 has 2 fields", {"drop_ragged": True}, [HEADER, *ROWS]),
        ("a;b,c\nx;y,z\n", "delimiter=','", {"delimiter": ","}, [["a;b", "c"], ["x;y", "z"]]),
        ("a,a\nx,y\n", "unique_names=True", {"unique_names": True}, [["a.1", "a.2"], ["x", "y"]]),
        ("a,a,b\nx,y,z\n", "named 'a'", {"columns": ["b"]}, [["b"], ["z"]]),
        ("Person,,Place\n" + format_lines(), "column 2 has no name", {"skip": 1}, [HEADER, *ROWS]),
        (format_lines() + format_lines([HEADER]), "row 6 repeats the header", {"drop_rows": [6]}, [HEADER, *ROWS]),
        (format_lines() + "Total,9,\n", "totals", {"drop_rows": [-1]}, [HEADER, *ROWS]),
        (format_lines([HEADER, ["", "points", ""], *ROWS]), "units", {"drop_rows": [1]}, [HEADER, *ROWS]),
        (format_lines().encode("utf-16"), "encoding='utf-16'", {"encoding": "utf-16"}, [HEADER, *ROWS]),
        ("é\nx\n".encode("cp1252"), "encoding='cp1252'", {"encoding": "cp1252"}, [["é"], ["x"]]),
    ],
)
def test_hinted_option_resolves_error(tmp_path, text, expected_message, options, expected):
    path = write_file(tmp_path, text)
    assert expected_message in get_load_error(path)
    assert load_rows(path, **options) == expected


@pytest.mark.parametrize("text", ['a,b\nx,"y\nx,z\n', 'a,b\nx,"y\nx,"z\nw,z\n', 'a,b\nx,"\nx,"\n', 'a,b\nx,"y'])
def test_unclosed_quote_is_rejected(tmp_path, text):
    assert "line 2 opens a quoted field" in get_load_error(write_file(tmp_path, text))


@pytest.mark.parametrize(("name", "delimiter"), [("gobnilp.dat", " "), ("benchpress.csv", ",")])
def test_arity_row_declares_levels(tmp_path, name, delimiter):
    dataset = load_dataset(
        write_file(tmp_path, format_lines(["ABC", "232", "010", "101", "110", "000"], delimiter), name)
    )
    assert (dataset.arities, dataset.sample_count) == ([2, 3, 2], 4)


def test_arity_row_with_text_labels_and_comments(tmp_path):
    dataset = load_dataset(write_file(tmp_path, "# about\nA B\n3 2\nno up\n# more\nyes down\n", "table.dat"))
    assert (dataset.arities, dataset.sample_count) == ([3, 2], 2)


def test_ambiguous_arity_row_is_rejected(tmp_path):
    path = write_file(tmp_path, "a,b\n2,2\n0,1\n1,0\n")
    assert "arities=False" in get_load_error(path)
    assert load_dataset(path, arities=True).sample_count == 2
    assert load_dataset(path, arities=False).sample_count == 3
    assert "column 'c'" in get_load_error(write_file(tmp_path, "a,b,c\n2,2,2\n" + "0,1,1\n1,0,2\n" * 10))
    assert "arities=True" in get_load_error(write_file(tmp_path, "a b\n2 2\n1 2\n2 1\n", "from_one.dat"))


def test_maximal_first_row_is_data(tmp_path):
    rows = [[900 - 9 * row - row % 4, 500 - 7 * row + row % 5] for row in range(40)]
    assert load_rows(write_file(tmp_path, format_lines([["x", "y"], *rows]))) == [["x", "y"], *rows]
    for short_rows in (["abcd", "5455", "1232", "3121"], ["abcde", "22222", "01101", "10010"]):
        assert len(read_columns(write_file(tmp_path, format_lines(short_rows)))["a"]) == 3


def test_old_gobnilp_layout(tmp_path):
    text = "3\n2 3 2 \n2\n0 1 0\n1 0 1\n"
    dataset = load_dataset(write_file(tmp_path, text, "table.dat"))
    assert (dataset.names, dataset.arities, dataset.sample_count) == (("0", "1", "2"), [2, 3, 2], 2)
    assert "declares 2 rows" in get_load_error(write_file(tmp_path, text + "0 0 0\n", "table.dat"))


def test_gobnilp_file_with_numbered_names(tmp_path):
    rows = ["011", "130", "031", "110", "010"]
    dataset = load_dataset(write_file(tmp_path, format_lines(["012", "222", *rows], " "), "table.dat"))
    assert (dataset.levels, dataset.sample_count) == ((("0", "1"), ("1", "3"), ("0", "1")), 5)
    assert "header=False" in get_load_error(write_file(tmp_path, format_lines(["012", "111", *rows], " "), "table.dat"))


def test_rare_first_row_of_one_based_maxima_is_ambiguous(tmp_path):
    path = write_file(tmp_path, format_lines(["abc", "232", *["111", "221", "132"] * 40, "232"]))
    assert "arities=True" in get_load_error(path)
    assert load_dataset(path, read_as="0.2").sample_count == 122


def test_dmscore_levels_start_at_zero(tmp_path):
    dataset = load_dataset(write_file(tmp_path, "0 3\n1 0\n1 3\n", "table.dat"))
    assert (dataset.names, dataset.arities, dataset.sample_count) == (("0", "1"), [2, 4], 3)
    marks = format_lines([[row % 2, 40 + row % 30] for row in range(90)], " ")
    assert load_dataset(write_file(tmp_path, marks, "marks.dat")).arities == [2, 0]


def test_size_limits(tmp_path, monkeypatch):
    assert "10,000 columns" in get_load_error(
        write_file(tmp_path, format_lines([[f"c{v}" for v in range(10_001)], "0" * 10_001]))
    )
    for above in ("", "a,b\n" + "x,y\n" * 300):
        assert "10,000,000 bytes in a line" in get_load_error(write_file(tmp_path, above + "y" * 9_999_999 + ",z\n"))
    assert len(read_columns(write_file(tmp_path, "a,b\n" + "y" * 9_999_998 + ",z\nx,y\n"))["a"]) == 2
    assert "levels" in get_load_error(write_file(tmp_path, "a b\n99999999 2\n0 1\n", "table.dat"))
    monkeypatch.setattr(source, "MAX_FILE_BYTES", 10)
    assert "10 bytes" in get_load_error(write_file(tmp_path, format_lines()))


def test_text_reader_does_not_import_pandas(tmp_path):
    labels = write_file(tmp_path, format_lines() + "?,,Oslo\n,,\n")
    numbers = write_file(tmp_path, "x;y\n1,5;NA\n2,5;3,5\n0,5;1,5\n", "numbers.csv")
    script = f"""
import sys, cmsl
cmsl.load({str(labels)!r}, missing=["3"])
cmsl.load({str(numbers)!r}, drop_missing=True)
sys.exit("pandas" in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", script], timeout=120).returncode == 0


@pytest.mark.filterwarnings("ignore:.*fork")
def test_reading_after_fork(tmp_path):
    path = write_file(tmp_path, format_lines([HEADER, *ROWS * 100_000]))
    assert load_dataset(path).sample_count == 500_000
    child = multiprocessing.get_context("fork").Process(target=load, args=(path,), daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
