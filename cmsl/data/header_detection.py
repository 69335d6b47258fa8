"""Detect a header that may be data, and a first row that may be arities."""

import re
from dataclasses import replace

import numpy as np

from cmsl.data.arrow import is_in, to_numpy
from cmsl.data.column import MAX_RATING_VALUES, NUMBER_PATTERN, Column, RawTable, format_names
from cmsl.data.legacy import ReadingRules
from cmsl.data.levels import declare_arity
from cmsl.data.limits import check_limit
from cmsl.data.options import Options
from cmsl.errors import InputError, format_option
from cmsl.structures.dataset import MAX_LEVELS, MISSING_LABEL

_MIN_ARITY_ROW_ODDS = 100
_MAX_INFERRED_ARITY = 1000
_MIN_ROW_COUNT = 20
_SAMPLE_CHARACTERS = 500_000


def convert_old_gobnilp(text: str) -> str | None:
    """Rewrite GOBNILP's older layout (width, arities, row count, rows) with a header. Return None for any other."""
    match = re.match(r"\s*+(\d{1,9}) *+\n *+(\d++(?:[ \t]++\d++)++) *+\n *+(\d{1,18}) *+\n", text[:100_000])
    if match is None or len(match[2].split()) != int(match[1]):
        return None
    rows = text[match.end() :]
    if (row_count := len(re.findall(r"\S.*", rows))) != int(match[3]):
        raise InputError(f"line 3 declares {int(match[3]):,} rows, but the file has {row_count:,}")
    return f"\n{' '.join(map(str, range(int(match[1]))))}\n{match[2]}\n{rows}"


def infer_dat_options(text: str) -> dict[str, bool]:
    """Return the options of a .dat file that starts with integers: DMscore's data, or GOBNILP's numbered names."""
    words, *rows = (line.split() for line in text[:_SAMPLE_CHARACTERS].split("\n")[:-1] or [""])
    if not words or not all(map(str.isdecimal, words)):
        return {}
    is_numbered = len(words) > 2 and _is_consecutive(words)
    arities, *rows = [row for row in rows if len(row) == len(words)] or [[]]
    if is_numbered and rows and all(re.fullmatch(r"[1-9]\d{0,3}", arity) for arity in arities):
        distinct_counts = (len(set(values) - {MISSING_LABEL}) for values in zip(*rows, strict=True))
        pairs = list(zip(distinct_counts, map(int, arities), strict=True))
        if all(count <= arity for count, arity in pairs) and len(rows) > max(count for count, _ in pairs):
            return {"header": True, "arities": True}
    if len(set(words)) == len(words) > 4 or is_numbered:
        raise InputError(
            f"the first row may be names or data; "
            f"give {format_option('header', True)} or {format_option('header', False)}"
        )
    return {"header": False}


def _is_consecutive(words: list[str]) -> bool:
    return any(words == [str(v + first) for v in range(len(words))] for first in (0, 1))


def check_header(columns: list[Column], row_numbers: np.ndarray, options: Options) -> None:
    """Raise an `InputError` if a row repeats the names of `columns`, or if most names look like values."""
    columns = [column for column in columns if column.name]
    names = [column.name for column in columns]
    match_masks = [is_in(column.values, [column.name]) for column in columns]
    match_counts = [mask.true_count for mask in match_masks]
    is_repeated = len(columns) > 1 and match_counts[0] and all(mask.equals(match_masks[0]) for mask in match_masks)
    if is_repeated and not any(map(NUMBER_PATTERN.fullmatch, names)):
        rows = row_numbers[to_numpy(match_masks[0])].tolist()
        raise InputError(
            f"row {rows[0]:,} repeats the header; give {options.format_extended('drop_rows', rows)}, "
            f"or {format_option('header', False)} if both rows are data"
        )
    are_numeric = [bool(NUMBER_PATTERN.fullmatch(column.name)) and column.numbers is not None for column in columns]
    integers = [int(name) for name in names if name.isdecimal() and len(name) < 10]  # such as years
    is_sequence = (len(names) > 1 and _is_consecutive(names)) or (len(integers) > 4 and set(np.diff(integers)) == {1})
    column_evidence = zip(match_counts, are_numeric, strict=True)
    if 2 * sum(count > 0 or (is_number and not is_sequence) for count, is_number in column_evidence) > len(columns):
        raise InputError(
            f"the first row looks like data ({format_names(names, 3)}); "
            f"give {format_option('header', False)}, or {format_option('header', True)} if these are the names"
        )


def extract_arities(
    raw_table: RawTable, options: Options, is_expected: bool, is_training: bool, rules: ReadingRules
) -> None:
    """Turn a first row of arities into declared levels. `is_expected` is true for a GOBNILP file.

    If the row may be either arities or data, it is an error in training data, and else data.
    """
    is_requested = options.arities
    words = [column.get_label(0) for column in raw_table.columns] if raw_table.row_count else [""]
    arities = [int(word) for word in words if word.isdecimal() and len(word) < 10 and int(word)]
    if len(arities) < len(words):
        if is_requested:
            raise InputError(f"{format_option('arities')} needs a first row of positive integers")
        return
    if not is_requested and min(arities) > _MAX_INFERRED_ARITY:
        return
    columns = [column.select_rows(slice(1, None)) for column in raw_table.columns]
    if not is_requested and not _is_arity_row(columns, arities, is_expected, is_training, rules):
        return
    check_limit(max(arities), MAX_LEVELS - 1, "levels in the line of arities")
    raw_table.columns = [_declare_levels(column, arity) for column, arity in zip(columns, arities, strict=True)]
    raw_table.notes.append("levels from the line of arities")


def declare_code_ranges(raw_table: RawTable, rejects_ambiguity: bool) -> None:
    """Declare the levels 0 to each column's maximum, as DMscore does. `rejects_ambiguity` exempts continuous data."""
    many_valued = [column for column in raw_table.columns if column.has_more_values_than(MAX_RATING_VALUES)]
    if rejects_ambiguity and any({"0", "1"}.isdisjoint(column.labels) for column in many_valued):
        return
    if any(column.declared or column.has_more_values_than(_MAX_INFERRED_ARITY) for column in raw_table.columns):
        return
    max_codes = {column: _get_max_code(column) for column in raw_table.columns}
    if all(max_code is not None and max_code < _MAX_INFERRED_ARITY for max_code in max_codes.values()):
        raw_table.columns = [_declare_levels(column, 1 + (max_code or 0)) for column, max_code in max_codes.items()]
        raw_table.notes.append("levels from 0 to each column's largest")


def _get_max_code(column: Column) -> int | None:
    """Return the largest label, or None unless every label is a plain non-negative integer."""
    labels = column.observed_labels
    are_integers = all(label.isdecimal() and len(label) < 10 and label == str(int(label)) for label in labels)
    return max(map(int, labels), default=0) if are_integers else None


def _fits_arity(column: Column, arity: int) -> bool:
    """Whether `column` has at most `arity` levels, and `arity` could not be one of them."""
    if column.has_more_values_than(min(arity, _MAX_INFERRED_ARITY) + 2):
        return False
    if (max_code := _get_max_code(column)) is not None:
        return max_code < arity
    return len(column.observed_labels) <= arity and column.numbers is None


def _is_arity_attained(column: Column, arity: int) -> bool:
    """Whether `column`, which fits `arity`, has all its levels or its first and last codes."""
    return len(column.observed_labels) == arity or ("0" in column.labels and _get_max_code(column) == arity - 1)


def _is_arity_row(
    columns: list[Column], arities: list[int], is_expected: bool, is_training: bool, rules: ReadingRules
) -> bool:
    row_count = len(columns[0])
    fit_flags = [_fits_arity(column, arity) for column, arity in zip(columns, arities, strict=True)]
    bounded = [(c, arity) for c, arity, fits in zip(columns, arities, fit_flags, strict=True) if fits and arity > 1]
    # The first row of a sorted table also exceeds the others, but they do not use all the levels below it.
    evidence_count = sum(_is_arity_attained(*pair) for pair in bounded) if rules.rejects_ambiguity else len(bounded)
    # A data row exceeds all others in each of these columns with probability (row_count + 1) ** -len(bounded).
    is_decisive = (row_count + 1) ** min(len(bounded), 10) >= _MIN_ARITY_ROW_ODDS and evidence_count > 1
    if all(fit_flags) and row_count and (is_expected or (is_decisive and (is_training or row_count >= _MIN_ROW_COUNT))):
        return True
    if all(fit_flags):
        is_ambiguous = row_count > 0 and (evidence_count > 0 or all("0" in column.labels for column in columns))
    else:
        is_mostly_attained = is_decisive and 2 * evidence_count > len(columns)
        is_ambiguous = is_mostly_attained or _matches_one_based_arities(columns, arities, is_expected, rules)
    if is_ambiguous and is_training and rules.rejects_ambiguity:
        violating_names = [column.name for column, fits in zip(columns, fit_flags, strict=True) if not fits]
        detail = f", though column {violating_names[0]!r} does not fit its arity" if violating_names else ""
        raise InputError(
            f"the first row may be a line of arities{detail}; "
            f"give {format_option('arities', True)} if so, or {format_option('arities', False)} if it is data"
        )
    return False


def _matches_one_based_arities(
    columns: list[Column], arities: list[int], is_expected: bool, rules: ReadingRules
) -> bool:
    """Whether `arities` are the maxima of 1-based codes, and either `is_expected` or few data rows equal them."""
    equals_arities = np.ones(len(columns[0]), bool)
    for column, arity in zip(columns, arities, strict=True):
        is_small = not column.has_more_values_than(arity + 2)
        if not (is_small and len(column.observed_labels) == arity == _get_max_code(column)):
            return False
        equals_arities &= column.codes == column.labels.index(str(arity))
    return is_expected or (
        len(equals_arities) >= _MIN_ROW_COUNT and bool(equals_arities.mean() <= rules.max_arity_row_fraction)
    )


def _declare_levels(column: Column, arity: int) -> Column:
    max_code = _get_max_code(column)
    for first in (0, 1):
        if max_code is not None and max_code < arity + first and not (first and "0" in column.labels):
            return replace(column, declared=tuple(map(str, range(first, first + arity))))
    return declare_arity(column, arity)
