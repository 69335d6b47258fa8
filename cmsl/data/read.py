"""Read any source of rows as a `RawTable` of named columns, without inferring their types."""

import os
from bisect import bisect_right
from collections import Counter
from copy import replace
from itertools import accumulate
from typing import Any

import numpy as np

from cmsl.data import header_detection
from cmsl.data.arff import read_arff
from cmsl.data.arrow import is_in, to_text_array
from cmsl.data.column import MISSING_LABELS, NUMBER_PATTERN, Column, RawTable, format_names
from cmsl.data.delimited import name_columns, read_delimited
from cmsl.data.frames import read_arrow_file, read_frame
from cmsl.data.keywords import Scope
from cmsl.data.layout import Layout, detect_grid_layout, detect_layout
from cmsl.data.legacy import ReadingRules, get_reading_rules
from cmsl.data.limits import check_shape
from cmsl.data.options import Options
from cmsl.data.source import SourceFile
from cmsl.data.statistical import PROGRAMS, read_statistical
from cmsl.data.validation import find_non_data_rows, find_statistics_rows, find_survey_header_rows
from cmsl.data.workbook import read_worksheet
from cmsl.errors import InputError, format_option

_ROW_NAME_HEADERS = ("", "Unnamed: 0", "...1", "rownames")  # as R, pandas, readr and Rdatasets write them


def read_raw_table(source: Any, options: Options, is_training: bool) -> RawTable:
    """Read a path, a `SourceFile` or a table in memory. If `is_training`, rows that are not data are errors."""
    rules = get_reading_rules(options)
    if isinstance(source, str | os.PathLike):
        source = SourceFile.from_path(source, options.input_format)
    if isinstance(source, SourceFile):
        raw_table = _read_file(source, options, rules, is_training)
    else:
        options.reject_options(Scope.FILE, "a table in memory")
        raw_table = read_frame(source, options)
        _clean_rows(raw_table, options, rules, is_training)
        _drop_unnamed_columns(raw_table, is_training)
    check_shape(raw_table.row_count, len(raw_table.columns))
    _make_names_unique(raw_table, options)
    _interpret_values(raw_table, options, rules, is_training)
    return raw_table


def _read_file(file: SourceFile, options: Options, rules: ReadingRules, is_training: bool) -> RawTable:
    target = f"the {file.format} format"
    if file.format in ("score", "jkl"):
        raise InputError("this is a score file, which has no rows")
    if file.format == "xlsx":
        options.reject_options(Scope.TEXT, target)
        return _read_workbook(file, options, rules, is_training)
    options.reject_options(Scope.WORKBOOK, target)
    if file.format in ("parquet", "feather"):
        options.reject_options(Scope.TEXT | Scope.GRID, target)
        raw_table = read_arrow_file(file.content, file.format, options)
    elif file.format in PROGRAMS:
        options.reject_options((Scope.TEXT | Scope.GRID) & ~Scope.ENCODING, target)
        options.reject_options(["encoding"] * (file.format == "por"), target)
        raw_table = read_statistical(file.content, file.format, options)
    else:
        text = file.decode_text(options.encoding)
        text += "" if text.endswith("\n") else "\n"
        if file.format != "arff":
            return _read_text(text, file, options, rules, is_training)
        options.reject_options(Scope.DELIMITER | Scope.GRID, target)
        raw_table = read_arff(text, bool(options.drop_ragged), rules.allows_question_mark_level)
    _clean_rows(raw_table, options, rules, is_training)
    return raw_table


def _read_workbook(file: SourceFile, options: Options, rules: ReadingRules, is_training: bool) -> RawTable:
    grid, notes = read_worksheet(file.content, options.sheet, rules.converts_times, rules.reads_worksheet_rows)
    skip = options.skip or 0
    if not rules.reads_worksheet_rows:
        skip = bisect_right(list(accumulate(1 + "".join(row).count("\n") for row in grid[:skip])), skip)
    layout = detect_grid_layout(grid, skip, options, rules.allows_hash_in_header)
    rows = grid[layout.lines_before if options.header is False else layout.lines_through :]
    raw_table = RawTable([Column("", to_text_array([row[v] for row in rows])) for v in range(layout.width)])
    _interpret_grid(raw_table, layout, options, rules, is_training, is_dat=False)
    raw_table.notes[:0] = notes
    return raw_table


def _read_text(text: str, file: SourceFile, options: Options, rules: ReadingRules, is_training: bool) -> RawTable:
    is_dat = file.format == "dat"
    if options.header is None and options.skip is None and (converted := header_detection.convert_old_gobnilp(text)):
        text, options = converted, replace(options, header=True, arities=True)
    if is_dat and options.header is None:
        options = replace(options, **header_detection.infer_dat_options(text) | options.to_keywords(Scope.GRID))
    expects_whitespace = True if is_dat else False if file.suffix in ("csv", "tsv") else None
    layout = detect_layout(text, options, expects_whitespace, rules.allows_hash_in_header)
    raw_table = read_delimited(text, layout, options, rules.validates_quotes)
    _interpret_grid(raw_table, layout, options, rules, is_training, is_dat)
    return raw_table


def _interpret_grid(
    raw_table: RawTable, layout: Layout, options: Options, rules: ReadingRules, is_training: bool, is_dat: bool
) -> None:
    """Name the columns of delimited text or a worksheet, and remove the rows and columns that are not data."""
    if is_training:  # a prediction has one row for each new row
        raw_table.drop_blank_rows()
    name_columns(raw_table, layout, options)
    _clean_rows(raw_table, options, rules, is_training, checks_header=is_training and options.header is None)
    if options.header is False and len(raw_table.columns) > 1 and raw_table.columns[-1].is_empty:
        raw_table.columns.pop()  # each line ends in a delimiter
    _drop_unnamed_columns(raw_table, is_training)
    if options.arities is not False and raw_table.columns:
        is_expected = is_dat and options.header is not False
        header_detection.extract_arities(raw_table, options, is_expected, is_training, rules)
    if is_dat and options.header is False:
        header_detection.declare_code_ranges(raw_table, rules.rejects_ambiguity)


def _drop_unnamed_columns(raw_table: RawTable, is_training: bool) -> None:
    """Drop the empty columns that have no name, and if `is_training`, the row names."""
    raw_table.columns = [column for column in raw_table.columns if column.name or not column.is_empty]
    first = raw_table.columns[0] if len(raw_table.columns) > 1 else None
    if first is None or first.name not in _ROW_NAME_HEADERS or len(first.values.unique()) < len(first):
        return
    if is_training:
        del raw_table.columns[0]
        raw_table.notes.append("dropped the row names")
    else:
        raw_table.columns[0] = replace(first, name=first.name or "rownames")


def _build_row_mask(options: Options, keyword: str, row_count: int) -> np.ndarray:
    mask = np.zeros(row_count, bool)
    for row in getattr(options, keyword) or []:
        if not 0 < abs(row) <= row_count:
            raise InputError(
                f"{format_option(keyword)} names row {row}; rows are numbered 1 to {row_count}, and -1 is the last"
            )
        mask[row - (row > 0)] = True
    return mask


def _clean_rows(
    raw_table: RawTable, options: Options, rules: ReadingRules, is_training: bool, checks_header: bool = False
) -> None:
    """Drop `options.drop_rows`. Report and drop the rows that are not data, so that they mask no other error."""
    entries = _parse_label_entries(raw_table, options.not_missing, rules)
    for v, column in enumerate(raw_table.columns):
        levels = (label for _, name, label in entries if name in (None, column.name))
        raw_table.columns[v] = replace(column, missing_labels=rules.missing_labels.difference(levels))
    keep_mask = ~_build_row_mask(options, "drop_rows", raw_table.row_count)
    data_rows = np.flatnonzero(_build_row_mask(options, "keep_rows", raw_table.row_count)) + 1
    raw_table.filter_rows(keep_mask, "by number")
    row_numbers = np.flatnonzero(keep_mask) + 1
    if checks_header:
        header_detection.check_header(raw_table.columns, row_numbers, options)
    detected = find_non_data_rows(raw_table.columns, options) if is_training and rules.rejects_ambiguity else {}
    if is_training and rules.detects_extra_rows:
        extra_rows = find_survey_header_rows(raw_table.columns) | find_statistics_rows(raw_table.columns, options)
        detected = dict(sorted((extra_rows | detected).items()))
    if kinds := {int(row_numbers[row]): kind for row, kind in detected.items() if row_numbers[row] not in data_rows}:
        raw_table.errors.append(
            f"{', '.join(f'row {number:,} looks like {kind}' for number, kind in kinds.items())}; "
            f"give {options.format_extended('drop_rows', kinds)}, "
            f"or {options.format_extended('keep_rows', kinds)} for data"
            + f", or {format_option('skip')} with the number of lines above it if row 1 is the header"
            * (1 in kinds and checks_header)
        )
        raw_table.filter_rows(~np.isin(row_numbers, list(kinds)), "that are not data")


def _parse_label_entries(
    raw_table: RawTable, entries: list[str] | None, rules: ReadingRules
) -> list[tuple[str, str | None, str]]:
    """Return each of `entries` with its column and its label. Unless it is COLUMN=LABEL, the column is None."""
    names = {column.name for column in raw_table.columns if column.name and rules.detects_missing_codes}
    parts = ((entry, *entry.rpartition("=")[::2]) for entry in entries or [])
    return [(entry, name, label) if name in names else (entry, None, entry) for entry, name, label in parts]


def _interpret_values(raw_table: RawTable, options: Options, rules: ReadingRules, is_training: bool) -> None:
    """Mask `options.missing`, and set the notation of numbers: inferred if `is_training`, and else as recorded."""
    for entry, _, label in _parse_label_entries(raw_table, options.not_missing, rules):
        if label.rpartition("=")[2] not in MISSING_LABELS:  # new rows may lack the column
            raise InputError(
                f"{format_option('not_missing')} takes {format_names(sorted(MISSING_LABELS), 20)}, not {label!r}"
            )
        if not any(column.is_text and is_in(column.values, [label]).true_count for column in raw_table.columns):
            raw_table.notes.append(f"{format_option('not_missing', [entry])} matched no cell")

    def mask_labels(are_numbers: bool) -> None:
        for entry, name, label in _parse_label_entries(raw_table, options.missing, rules):
            if bool(NUMBER_PATTERN.fullmatch(label)) == are_numbers:
                masked_columns = [
                    column.mask_label(label, rules.matches_equal_numbers) if name in (None, column.name) else column
                    for column in raw_table.columns
                ]
                if masked_columns == raw_table.columns:
                    raw_table.notes.append(f"{format_option('missing', [entry])} matched no cell")
                raw_table.columns = masked_columns

    mask_labels(are_numbers=False)  # first, because they prevent a column from parsing as numbers
    weight_names = options.to_keywords(Scope.WEIGHTS).values()
    for v, column in enumerate(raw_table.columns if rules.parses_units else ()):
        name, units = column.name, options.units or {}
        is_label = options.get_column_type(name) == "categorical" and name not in weight_names
        if is_training and not (is_label or options.is_excluded(name)):
            raw_table.columns[v] = column.infer_notation()
        elif not is_training and column.is_text and name in units:
            raw_table.columns[v] = replace(column, unit=units[name], is_censored=name in (options.censored or ()))
    mask_labels(are_numbers=True)


def _make_names_unique(raw_table: RawTable, options: Options) -> None:
    """Rename the columns whose names are empty or repeated. Without `unique_names`, a selected one is an error."""
    name_counts = Counter(column.name for column in raw_table.columns)
    used_names, errors = set(name_counts), {}
    weight_names = options.to_keywords(Scope.WEIGHTS).values()
    for position, column in enumerate(raw_table.columns, 1):
        name = column.name
        if (name and name_counts[name] == 1) or (options.is_excluded(name) and not options.unique_names):
            continue
        errors[name] = f"{name_counts[name]} columns are named {name!r}" if name else f"column {position} has no name"
        name = f"{name or 'column'}.{position}"
        while name in used_names:
            name += "_"
        used_names.add(name)
        raw_table.columns[position - 1] = replace(column, name=name)
    if errors and not options.unique_names:
        raw_table.errors.append(
            f"{', '.join(list(errors.values())[:3])}; give {format_option('unique_names', True)} to number such "
            f"columns, or {format_option('skip')} with the number of lines above the header if it is on a later line"
        )
        if errors.keys() & {*(options.columns or []), *(options.categorical or []), *weight_names}:
            raw_table.raise_on_errors()
    elif options.unique_names and not errors:
        raw_table.notes.append(f"{format_option('unique_names')} matched no name")
