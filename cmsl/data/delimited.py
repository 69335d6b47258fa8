"""Read delimited text: CSV, TSV, and fields separated by whitespace."""

import csv
import re
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from cmsl.data.arrow import get_text_bytes, match_pattern
from cmsl.data.column import Column, RawTable, format_count
from cmsl.data.layout import WHITESPACE, Layout, find_line_offset
from cmsl.data.limits import MAX_LINE_BYTES, check_limit, check_memory, check_shape
from cmsl.data.options import Options
from cmsl.errors import InputError, format_option

_BLOCK_BYTES = 1 << 22
_BYTES_PER_VALUE = 20
_MAX_RAGGED_ROWS = 1000
_WHITESPACE_FIELD = re.compile(r'"(?:[^"\\]|\\.|"")*+"(?!\S)|\S+')


def read_delimited(text: str, layout: Layout, options: Options, validates_quotes: bool) -> RawTable:
    """Parse the rows of `text` below its header, if it has one, into unnamed columns. Each line ends in a line feed."""
    lines_above = layout.lines_before if options.header is False else layout.lines_through
    body = _normalize_body(text[find_line_offset(text, lines_above) :], layout.delimiter)
    escape = "\\" if layout.delimiter == WHITESPACE and '\\"' in body else False
    dialect = {"delimiter": layout.delimiter, "escape_char": escape}
    return parse_rows(body, layout.width, dialect, lines_above, bool(options.drop_ragged), validates_quotes)


def name_columns(raw_table: RawTable, layout: Layout, options: Options) -> None:
    """Give the columns their names and decimal marks. Without a header, they are numbered from 0."""
    if layout.has_title:
        raw_table.notes.insert(0, f"skipped {format_count(layout.lines_before, 'line')} above the table")
    names = map(str, range(layout.width)) if options.header is False else _get_column_names(layout, raw_table)
    decimal_marks = options.decimal or (",." if layout.delimiter == ";" else ".,")
    named_columns = zip(names, raw_table.columns, strict=True)
    raw_table.columns = [replace(column, name=name, decimal_marks=decimal_marks) for name, column in named_columns]


def parse_rows(
    body: str, width: int, dialect: dict, lines_above: int, drop_ragged: bool, validates_quotes: bool = True
) -> RawTable:
    """Parse `body` into unnamed text columns. `dialect` has fields of Arrow's `ParseOptions`."""
    line_count = body.count("\n")
    check_shape(line_count, width - 1)
    check_memory(2 * len(body) + _BYTES_PER_VALUE * min(len(body), line_count * width))
    ragged_rows: list[arrow_csv.InvalidRow] = []

    def handle_invalid_row(row: arrow_csv.InvalidRow) -> str:
        if not row.text.replace(dialect["delimiter"], "").strip():
            return "skip"
        ragged_rows.append(row)
        return "skip" if drop_ragged or len(ragged_rows) < _MAX_RAGGED_ROWS else "error"

    names, content = list(map(str, range(width))), (body or "\n").encode()
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(content),
            arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=_choose_block_size(content)),
            arrow_csv.ParseOptions(**dialect, newlines_in_values=True, invalid_row_handler=handle_invalid_row),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid as error:
        if not ragged_rows or drop_ragged:
            raise InputError("a row of several lines is longer than 4 MB; is a quotation mark never closed?") from error
        raise _build_ragged_error(ragged_rows, ragged_rows[-1].number or 0, body, lines_above) from None
    del content
    # A field has a line break only if there are fewer rows than lines, or if it is open at the end.
    row_count, last_line = len(table) + len(ragged_rows), body[body.rfind("\n", 0, -1) + 1 :]
    if validates_quotes and (row_count < line_count or dialect.get("quote_char", '"') in last_line):
        has_line_break = (pc.any(pc.match_substring(values, "\n")).as_py() for values in table.columns)
        if any("\n" in row.text for row in ragged_rows) or any(has_line_break):
            _validate_quotes(body, dialect, lines_above)
    if ragged_rows and (not drop_ragged or _is_triangular(ragged_rows, row_count)):
        raise _build_ragged_error(ragged_rows, row_count, body, lines_above)
    raw_table, parsed_columns = RawTable([]), table.columns[::-1]
    del table
    while parsed_columns:  # one at a time, so that each column reuses the memory of the previous one
        values = parsed_columns.pop().combine_chunks()
        may_have_whitespace = get_text_bytes(values).min(initial=127) <= ord(" ")  # non-ASCII bytes are negative
        raw_table.columns.append(Column("", pc.utf8_trim_whitespace(values) if may_have_whitespace else values))
    if ragged_rows:
        raw_table.notes.append(f"dropped {format_count(len(ragged_rows), 'ragged row')}")
    elif drop_ragged:
        raw_table.notes.append(f"{format_option('drop_ragged')} matched no row")
    return raw_table


def _choose_block_size(content: bytes) -> int:
    """Return a size that holds each line of `content`, since Arrow rejects a row that spans three blocks."""
    block_size, start = _BLOCK_BYTES, 0
    while start + block_size < len(content):
        end = content.rfind(b"\n", start, start + block_size)
        if end < 0:
            end, block_size = content.index(b"\n", start), MAX_LINE_BYTES + 1
            check_limit(end - start, MAX_LINE_BYTES, "bytes in a line")
        start = end + 1
    return block_size


def _is_triangular(ragged_rows: list[arrow_csv.InvalidRow], row_count: int) -> bool:
    return max(2, row_count - 2) <= len(ragged_rows) == len({row.actual_columns for row in ragged_rows})


def _build_ragged_error(
    ragged_rows: list[arrow_csv.InvalidRow], row_count: int, body: str, lines_above: int
) -> InputError:
    text = ragged_rows[0].text.removesuffix("\n") + "\n"
    line = lines_above + (1 if body.startswith(text) else body.count("\n", 0, body.find("\n" + text) + 1) + 1)
    if _is_triangular(ragged_rows, row_count):
        hint = "all rows differ in length, as in a correlation or covariance matrix; cmsl needs one sample per row"
    elif 2 * len(ragged_rows) > row_count:
        hint = f"most rows are ragged, so give the correct {format_option('delimiter')} or {format_option('skip')}"
    else:
        hint = f"correct it, or give {format_option('drop_ragged', True)}"
    fields = format_count(ragged_rows[0].actual_columns, "field")
    return InputError(f"line {line:,} has {fields}, not {ragged_rows[0].expected_columns}; {hint}")


def _validate_quotes(body: str, dialect: dict, lines_above: int) -> None:
    """Raise an `InputError` for a field of several lines that is not closed properly. Arrow accepts any."""
    quote, delimiter, escape = dialect.get("quote_char", '"'), dialect["delimiter"], dialect["escape_char"] or None
    lines = {number: line for number, line in enumerate(body.split("\n"), lines_above + 1) if quote in line}
    texts = [*(line.rstrip(" ") + "\n" for line in lines.values()), "\n"]
    reader = csv.reader(texts, delimiter=delimiter, quotechar=quote, escapechar=escape, strict=True)
    while (start := reader.line_num) < len(lines):
        try:
            # Two ditto marks are valid CSV, for a field that starts and ends with a delimiter or a line break.
            is_valid = not any(
                {field[:1], field[-1:]} <= {delimiter, "\n"} and delimiter in field for field in next(reader)
            )
        except csv.Error:
            is_valid = False
        if not is_valid and reader.line_num > start + 1:
            raise InputError(f"line {list(lines)[start]:,} opens a quoted field that spans the next rows; close it")


def _normalize_body(body: str, delimiter: str) -> str:
    """Rewrite `body` in the strict dialect that Arrow parses, with the same line numbers."""
    if delimiter == WHITESPACE:
        if body.startswith((" ", "#")) or any(pattern in body for pattern in ("  ", "\t", " \n", "\n ", "\n#")):
            split = _WHITESPACE_FIELD.findall if '"' in body else str.split
            lines = ("" if line.startswith("#") else " ".join(split(line)) for line in body.split("\n"))
            return "\n".join(lines)
    elif '"' in body and ' "' in body:
        escaped = re.escape(delimiter)
        return re.sub(rf'(?<![^{escaped}\n]) *+("[^"]*+(?:""[^"]*+)*+")', r"\1", body)
    return body


def _get_column_names(layout: Layout, raw_table: RawTable) -> list[str]:
    """Return the names. A header with one field too few lacks that of the row names, or of an empty last column."""
    if len(layout.first_row) == layout.width:
        return layout.first_row
    if not match_pattern(raw_table.columns[-1].values, ".").any():
        return [*layout.first_row, ""]
    if len(raw_table.columns[0].values.unique()) == raw_table.row_count:
        return ["", *layout.first_row]
    raise InputError(
        f"line {layout.lines_through:,} has {format_count(layout.width - 1, 'name')} for {layout.width} columns; "
        f"correct it, or give {format_option('skip', layout.lines_through)} if it is not the header"
    )
