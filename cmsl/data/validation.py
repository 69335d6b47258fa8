"""Detect rows and columns that would probably be misread. Each error message includes a hint."""

import math
import operator
import re
from collections.abc import Callable, Iterator
from itertools import accumulate, islice
from typing import Any

import numpy as np
import pyarrow.compute as pc

from cmsl.data.arrow import is_in
from cmsl.data.column import NUMBER_PATTERN, Column, format_names
from cmsl.data.options import Options
from cmsl.data.type_inference import MAX_CODE_COUNT, MAX_LEVEL_COUNT, MAX_RATING_VALUES, has_many_numbers, is_fractional
from cmsl.data.units import get_limit_signs
from cmsl.errors import InputError, format_option
from cmsl.structures.dataset import MISSING_LABEL

_COUNT_NAME = re.compile(r"(?i)freq|counts?")
_POSSIBLE_COUNT_NAME = re.compile(r"(?i)n|num|number|frequency|cases|total|w|wt|weights?")
_SUMMARY_LABEL = re.compile(r"(?i)((grand |sub-?)?totals?|sum|mean|average)( \(.*\))?:?")
_CENTER_LABEL = re.compile(r"(?i)mean|average|median")
_STATISTIC_LABEL = re.compile(rf"{_CENTER_LABEL.pattern}|n|count|s[de]|std|st.*dev.*|(min|max)(imum)?|(25|50|75)%")
_SURVEY_HEADER_LABEL = re.compile(r"(Open-Ended )?Response|Other \(please specify\)|\{.ImportId.*")
_MAX_FRACTION_BEYOND_LIMIT = 0.1
_MAX_FOOTER_ROWS = 20
_MAX_SUMMED_COLUMNS = 8


def find_survey_header_rows(columns: list[Column]) -> dict[int, str]:
    """Describe the further header rows that SurveyMonkey and Qualtrics write, by row index."""
    texts = [column for column in columns if column.is_text and column.declared is None and len(column) > 1]
    heads = [[text or "" for text in column.values[:2].to_pylist()] for column in texts]

    def find_unique_labels(row: int, is_match: Callable[[str, str], Any]) -> list[str]:
        matches = ((c, head[row]) for c, head in zip(texts, heads, strict=True) if is_match(head[row], c.name))
        return [label for column, label in matches if is_in(column.values, [label]).true_count == 1]

    for row in (1, 0):
        labels = find_unique_labels(row, lambda label, _: _SURVEY_HEADER_LABEL.fullmatch(label))
        if labels and (row == 0 or labels[0].startswith("{")):  # Qualtrics has the questions above its JSON
            return dict.fromkeys(range(row + 1), "a survey's header")
    prompts = find_unique_labels(0, lambda label, _: label.endswith("?") and len(label) > 5)
    spelled_names = find_unique_labels(0, lambda label, name: " " in label and label.replace(" ", "") == name)
    if 2 * len(prompts) > len(columns) > 1 or len(spelled_names) > 1:
        return {0: "a survey's header"}
    return {}


def find_statistics_rows(columns: list[Column], options: Options) -> dict[int, str]:
    """Describe the last rows that the first column labels Mean, SD and so on, by row index. SD alone may be a code."""
    if not columns or columns[0].declared or options.get_column_type(columns[0].name) == "categorical":
        return {}
    labels = {row: columns[0].get_label(row) for row in range(len(columns[0]))[-_MAX_FOOTER_ROWS:]}
    matches = {row: label for row, label in labels.items() if _STATISTIC_LABEL.fullmatch(label)}
    rows = [row for row, label in matches.items() if is_in(columns[0].values, [label]).true_count == 1]
    has_center = any(_CENTER_LABEL.fullmatch(labels[row]) for row in rows)
    return {row: f"statistics ({labels[row]!r})" for row in rows if has_center}


def find_non_data_rows(columns: list[Column], options: Options) -> dict[int, str]:
    """Return a description of each row that contains units, notes or totals, by row index."""
    row_count = len(columns[0]) if columns else 0
    if row_count < 3:
        return {}
    start, stop = min(3, max(1, row_count // 4)), max(row_count - _MAX_FOOTER_ROWS, row_count * 3 // 4)
    untyped = [c for c in columns if c.declared is None and options.get_column_type(c.name) != "categorical"]
    kinds: dict[int, str] = {}
    for boundary_rows in (range(start), range(row_count - 1, stop - 1, -1)):
        for row in boundary_rows:
            if (kind := _classify_row(columns, set(untyped), row, slice(start, stop))) is None:
                break
            kinds[row] = kind
    if not any(kind.startswith("totals") for kind in kinds.values()):
        remaining_rows = np.delete(np.arange(row_count), list(kinds))
        if kinds:
            untyped = [column.select_rows(np.isin(np.arange(row_count), remaining_rows)) for column in untyped]
        if (totals_row := _find_totals_row(untyped)) is not None:
            kinds[int(remaining_rows[totals_row])] = "totals"
    return dict(sorted(kinds.items()))


def _classify_row(columns: list[Column], untyped: set[Column], row: int, interior_rows: slice) -> str | None:
    """Describe `row` if it is not data. `interior_rows` are far from both ends."""
    is_at_top = row < interior_rows.start
    labels = {column: label for column in columns if (label := column.get_label(row)) != MISSING_LABEL}

    def is_unique_value(column: Column) -> bool:
        return column in untyped and pc.equal(column.values, column.values[row]).true_count == 1

    for column, label in labels.items():
        if _SUMMARY_LABEL.fullmatch(label) and is_unique_value(column) and (column is columns[0] or not is_at_top):
            return f"totals ({label!r})"
    if not 0 < len(labels) <= len(columns) / (1 if is_at_top else 2) or len(columns) == 1:
        return None
    if any(map(NUMBER_PATTERN.fullmatch, labels.values())) or not all(map(is_unique_value, labels)):
        return None
    interiors = {column: column.select_rows(interior_rows) for column in labels}
    are_numeric = {c: interior.numbers is not None and not interior.is_empty for c, interior in interiors.items()}
    first_label = next(iter(labels.values()))
    is_prose = not is_at_top and len(labels) == 1 and re.search(r": |^[*#]|( \S+){3}", first_label)
    is_atypical = (are_numeric[c] or not interiors[c].has_more_values_than(len(c) / 5) for c in labels)
    if is_prose or sum(are_numeric.values()) > 1 or all(is_atypical):
        return f"{'units or more names' if is_at_top else 'a note'} ({first_label[:40]!r})"
    return None


def _find_totals_row(columns: list[Column]) -> int | None:
    """Return a row that equals the sum of all the others in most numeric `columns`, or None."""
    numeric = (column.numbers for column in columns if column.numbers is not None)
    candidate_rows = []
    for numbers in (sample := list(islice(numeric, _MAX_SUMMED_COLUMNS))):
        numbers = np.where(np.abs(numbers) < 1e100, numbers, 0)
        maximum = numbers.max()
        is_sum = abs(numbers.sum() - 2 * maximum) <= maximum / 1000
        if is_sum and maximum > MAX_RATING_VALUES and np.count_nonzero(numbers) > 5:
            candidate_rows.append(int(numbers.argmax()))
    row = max(candidate_rows, key=candidate_rows.count, default=None)
    if row is None or 2 * candidate_rows.count(row) < len(sample):
        return None
    return row if candidate_rows.count(row) > 1 or row == len(columns[0]) - 1 else None


def reject_symmetric_matrix(columns: list[Column]) -> None:
    """Raise an `InputError` for a symmetric or triangular numeric matrix, with or without a column of names."""
    size = len(columns[0])
    if size < 3 or len(columns) - size not in (0, 1):
        return
    numbers = [column.numbers for column in columns[-size:]]
    if any(values is None for values in numbers) or not any(map(is_fractional, columns)):
        return
    matrix = np.array(numbers)
    with np.errstate(all="ignore"):
        is_symmetric = np.isclose(matrix, matrix.T, rtol=1e-3) | (np.isnan(matrix) != np.isnan(matrix.T))
    if (is_symmetric | np.eye(size, dtype=bool)).all():
        raise InputError("this is a correlation, covariance or distance matrix; cmsl needs one sample per row")


def report_frequency_columns(candidates: list[Column], columns: list[Column]) -> Iterator[str]:
    """Yield an error for each of `candidates` that is named like a count, or holds a contingency table's counts."""
    many_valued = [
        column for column in columns if column.has_more_values_than(MAX_RATING_VALUES) and column.declared is None
    ]
    continuous = [
        column for column in many_valued if is_fractional(column) or column.has_more_values_than(MAX_LEVEL_COUNT)
    ]
    for column in candidates:
        if continuous in ([], [column]) and len(columns) > 1 and _is_frequency_column(column, columns):
            name = column.name
            yield (
                f"column {name!r} looks like frequency weights; give {format_option('weights', name)}, or if it is a "
                f"variable {format_option('continuous', [name])} or {format_option('categorical', [name])}"
            )


def _is_frequency_column(column: Column, columns: list[Column]) -> bool:
    has_count_name, has_ambiguous_name = _COUNT_NAME.fullmatch(column.name), _POSSIBLE_COUNT_NAME.fullmatch(column.name)
    min_distinct_count = max(3, min(MAX_CODE_COUNT, len(column) / 2))
    if not (has_count_name or has_ambiguous_name or column.has_more_values_than(min_distinct_count)):
        return False
    if column.numbers is None or is_fractional(column) or not (column.numbers >= 0).all():
        return False
    if has_count_name:
        return True
    cell_counts = accumulate((len(other.labels) for other in columns if other is not column), operator.mul)
    is_dense = all(cell_count <= 2 * len(column) for cell_count in cell_counts)  # stops early in a wide table
    if not (has_ambiguous_name or is_dense):
        return False
    others = [other for other in columns if other is not column]
    arities = [len(other.labels) for other in others]
    is_cross_product = is_dense and len(others) > 1 and max(arities) < len(column) <= math.prod(arities)
    if not (has_ambiguous_name or is_cross_product) or column.numbers.max() <= max(arities):
        return False
    if not is_cross_product and any(has_many_numbers(other, len(column)) for other in others):
        return False
    return np.unique([other.codes for other in others], axis=1).shape[1] == len(column)


def report_invalid_numbers(columns: list[Column], options: Options) -> Iterator[str]:
    """Yield errors for text in the numeric `columns`, ambiguous decimal marks, and limits without a rank."""
    texts: dict[str, list[str]] = {}
    separator_errors = []
    for column in columns:
        if column.numbers is None or np.isinf(column.numbers).any():
            texts[column.name] = column.find_non_numeric_values()
            continue
        try:
            numbers = column.get_finite_numbers()
        except InputError as error:
            separator_errors.append(str(error))
            continue
        signs = get_limit_signs(column.values) if column.is_censored else np.zeros(0)
        for sign in np.unique(signs[signs != 0]):
            row = int(np.nanargmin(np.where(signs == sign, sign * numbers, np.nan)))  # the innermost limit
            if np.mean((signs == 0) & (sign * numbers > sign * numbers[row])) > _MAX_FRACTION_BEYOND_LIMIT:
                texts.setdefault(column.name, []).append(column.get_label(row))
    yield from separator_errors[:1]
    if texts:
        labels = list(dict.fromkeys(label for column_labels in texts.values() for label in column_labels))
        hints = [f"{options.format_extended('missing', labels)} for missing values"] * (
            len(labels) <= MAX_RATING_VALUES
        )
        hints.append(options.format_extended("exclude", texts))
        if options.score_column_types != "continuous" and not options.continuous:
            hints.append(f"{options.format_extended('categorical', texts)} for categories")
        yield (
            f"the numbers in {format_names(texts)} are mixed with {format_names(labels, 3)}; "
            f"save them as plain numbers, or give {', or '.join(hints)}"
        )
