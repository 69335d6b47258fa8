"""Detect the delimiter of a text table, and the line where it starts."""

import csv
import re
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from cmsl.data.limits import MAX_COLUMNS, MAX_LINE_BYTES, check_limit
from cmsl.data.options import Options
from cmsl.errors import InputError, format_option

WHITESPACE = " "
"""The delimiter that stands for any run of spaces and tabs."""

_DELIMITERS = "\t;|,"
_SAMPLE_LINES = 200
_SAMPLE_CHARACTERS = 2_000_000
_MAX_TITLE_ROWS = 100
_QUOTED = re.compile(r'(?<![^\s,;|])"[^"]*+(?:""[^"]*+)*+"')
csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))


class _Row(NamedTuple):
    fields: list[str]
    lines_before: int
    lines_through: int

    @property
    def filled_count(self) -> int:
        return len(self.fields) - self.fields.count("")


class Layout(NamedTuple):
    """`first_row` is the header, if there is one. R writes it with `width - 1` fields."""

    delimiter: str
    width: int
    first_row: list[str]
    lines_before: int
    lines_through: int
    has_title: bool


def detect_layout(text: str, options: Options, expects_whitespace: bool | None, allows_hash_in_header: bool) -> Layout:
    """Detect the layout from the first lines of `text`. `expects_whitespace` is what the file name suggests, if any."""
    skip = options.skip or 0
    start = find_line_offset(text, skip)
    sample = text[start : start + _SAMPLE_CHARACTERS]
    sample = sample if "\n" in sample else text[start : text.find("\n", start) + 1]
    check_limit(len(sample) - 1, MAX_LINE_BYTES, "bytes in a line")
    lines = [line + "\n" for line in sample.split("\n", _SAMPLE_LINES)[:-1]]
    delimiter = options.delimiter
    if lines and (match := re.fullmatch(r'"?sep=([\t -!#-~])"?\n', lines[0])):  # Excel's delimiter declaration
        delimiter, lines[0] = delimiter or match[1], "\n"
    delimiter = delimiter or _detect_delimiter(lines, expects_whitespace)
    return _locate_table(_split_rows(lines, delimiter), lines, delimiter, skip, options, allows_hash_in_header)


def detect_grid_layout(grid: list[list[str]], skip: int, options: Options, allows_hash_in_header: bool) -> Layout:
    """Detect the layout of the rows of a worksheet, after the first `skip`. Each row counts as a line."""
    rows = [_Row(fields, index, index + 1) for index, fields in enumerate(grid[skip : skip + _SAMPLE_LINES])]
    return _locate_table(rows, [",".join(row.fields) for row in rows], ",", skip, options, allows_hash_in_header)


def _locate_table(
    rows: list[_Row], lines: list[str], delimiter: str, skip: int, options: Options, allows_hash_in_header: bool
) -> Layout:
    if not any(row.filled_count for row in rows):
        raise InputError("there is no table: the file is empty, or blank at its start")
    width = _find_modal_width(rows)
    check_limit(width, MAX_COLUMNS + 1, "columns")
    first_index = _find_first_row(rows, lines, width, delimiter, options, allows_hash_in_header)
    has_title = any(row.filled_count for row in rows[:first_index])
    fields, lines_before, lines_through = rows[first_index]
    if options.header is False or not _omits_row_name(len(fields), width, delimiter):
        width = len(fields)
    return Layout(delimiter, width, fields, skip + lines_before, skip + lines_through, has_title)


def find_line_offset(text: str, line_count: int) -> int:
    """Return the offset in `text` after the first `line_count` lines."""
    offset = 0
    for _ in range(line_count):
        offset = text.find("\n", offset) + 1 or len(text)
    return offset


def _split_rows(lines: list[str], delimiter: str) -> list[_Row]:
    if delimiter == WHITESPACE:
        lines = [line.replace("\t", " ").replace('\\"', '""').strip() + "\n" for line in lines]
    reader, rows, lines_before = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), [], 0
    for fields in reader:
        rows.append(_Row(list(map(str.strip, fields)), lines_before, reader.line_num))
        lines_before = reader.line_num
    return rows


def _find_modal_width(rows: list[_Row]) -> int:
    """Return the most common number of fields. A tie goes to the earliest row that has several."""
    widths = Counter(len(row.fields) for row in rows if row.filled_count)
    return max(widths, key=lambda width: (widths[width], width > 1), default=1)


def _detect_delimiter(lines: list[str], expects_whitespace: bool | None) -> str:
    """Return the delimiter under which most rows have the same number of fields."""
    unquoted = _QUOTED.sub("q", "".join(line for line in lines if not line.startswith("# ")))
    lines = [line + "\n" for line in unquoted.split("\n")]

    def count_consistent_rows(delimiter: str) -> int:
        rows = _split_rows(lines, delimiter) if delimiter in unquoted or delimiter == WHITESPACE else []
        width = _find_modal_width(rows)
        widths = [len(row.fields) for row in rows if row.filled_count]
        return 0 if width == 1 else widths.count(width) + (_omits_row_name(widths[0], width, delimiter))

    allows_whitespace = expects_whitespace is not False and not re.search(r"[,;|] ", unquoted[len(unquoted) // 2 :])
    candidates = _DELIMITERS + WHITESPACE * allows_whitespace
    row_counts = {delimiter: count_consistent_rows(delimiter) for delimiter in candidates}
    max_count = max(row_counts.values())
    if not max_count:
        return WHITESPACE if expects_whitespace else ","
    best, *alternatives = (delimiter for delimiter, count in row_counts.items() if count == max_count)
    has_only_decimal_commas = not re.search(r"(?<!\d),|,(?!\d)", unquoted)
    for alternative in alternatives if best != "\t" else []:
        if alternative != WHITESPACE and not (alternative == "," and has_only_decimal_commas):
            raise InputError(
                f"both {best!r} and {alternative!r} could be the delimiter; "
                f"give {format_option('delimiter', best)} or {format_option('delimiter', alternative)}"
            )
    return best


def _omits_row_name(name_count: int, width: int, delimiter: str) -> bool:
    """Whether a header of `name_count` fields lacks only that of the row names. One field is more likely a title."""
    return name_count == width - 1 and (name_count > 1 or delimiter == WHITESPACE)


def _find_first_row(
    rows: list[_Row], lines: list[str], width: int, delimiter: str, options: Options, allows_hash_in_header: bool
) -> int:
    """Return the index of the first row after blank rows, comments, titles, and narrow rows above a blank one."""
    allows_titles = options.skip is None and options.header is not False
    nonblank_indices = [index for index, row in enumerate(rows) if row.filled_count]
    max_filled_count = max(row.filled_count for row in rows if len(row.fields) == width)

    def is_narrow(row: _Row, header: _Row) -> bool:
        is_padded = not row.fields[-1] and row.filled_count < header.filled_count
        return is_padded or not (len(row.fields) == width or _omits_row_name(len(row.fields), width, delimiter))

    def is_comment(row: _Row, next_row: _Row) -> bool:
        """A header may also start with #, as in "# of children". A sentence has spaces after its commas."""
        if not row.fields[0].startswith("#") or delimiter == WHITESPACE or len(row.fields) != width:
            return row.fields[0].startswith("#")
        line, next_line = lines[row.lines_before], lines[next_row.lines_before]
        is_sentence = f"{delimiter} " in line and f"{delimiter} " not in next_line
        allows_header = allows_hash_in_header and options.header is not False
        is_not_header = not allows_header or width == 1 or row.filled_count < next_row.filled_count
        return row.fields[0].startswith("# ") and bool(is_sentence or is_not_header or next_line.startswith("# "))

    first = 0
    for position, (index, next_index) in enumerate(pairwise(nonblank_indices[:_MAX_TITLE_ROWS])):
        row, next_row = rows[index], rows[next_index]
        has_row_names = _omits_row_name(len(row.fields), width, delimiter) and next_row.fields[0] == "1"
        is_single_field = row.filled_count == 1 < max_filled_count and bool(row.fields[0]) and not has_row_names
        precedes_blank_row = next_index > index + 1 and next_row.filled_count >= max_filled_count - 1
        rows_above = (rows[above] for above in nonblank_indices[first : position + 1])
        is_preamble = precedes_blank_row and all(is_narrow(above, next_row) for above in rows_above)
        is_title = is_preamble or (position == first and is_single_field)
        if (position == first and is_comment(row, next_row)) or (allows_titles and is_title):
            first = position + 1
    return nonblank_indices[first]
