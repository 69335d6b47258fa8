"""Infer whether a column is categorical, continuous, or not a variable. docs/formats.md summarises the rules."""

import re

import numpy as np

from cmsl.data.arrow import match_pattern
from cmsl.data.column import MAX_RATING_VALUES, NUMBER_PATTERN, Column

MAX_CODE_COUNT = 20  # up to this many distinct integers can be codes without further evidence
MAX_LEVEL_COUNT = 100  # more distinct values are not inferred to be levels
MIN_SAMPLES_PER_CODE = 4
_ID_NAME = re.compile(
    r"(.* )?(id|uuid)|id .*|index|(row|case|user|subj|p)id|rownames|unnamed \d+"
    r"|subject|participant|respondent|(.* )?(case|code|serial|record|account|phone) (no|number)"
)
_KEY_NAME = re.compile(r"(.* )?(code|zip|zipcode|postcode)")
_QUANTITY_NAME = re.compile(r"(.* )?(age|years?|days|score|marks?|count)( .*)?")
_MONTH_PATTERN = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATETIME_PATTERN = (
    r"^(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}|\d\d?:\d\d)\b|^\d{4}-\d\d-\d\dT"
    rf"|^\d\d?[- ]?{_MONTH_PATTERN}[- ]?\d\d|^{_MONTH_PATTERN} \d\d?,? \d{{4}}"
)
_FORMATTED_NUMBER = re.compile(r"[-+−(<>$€£]{0,2}[\d.,\s']{1,40}([eE][-+]?\d{1,3})?[-+%)$€£]?")


def is_fractional(column: Column) -> bool:
    """Whether `column` is numeric and has a non-integer value."""
    if (numbers := column.numbers) is not None and column.is_censored:
        numbers = numbers.round(9)  # a limit is the float next to its number
    return numbers is not None and bool((numbers > np.floor(numbers)).any())


def has_many_numbers(column: Column, sample_count: float) -> bool:
    """Whether `column` has more distinct numbers than a rating scale, or in a small table several fractions."""
    threshold = min(MAX_RATING_VALUES, sample_count / 2, max(3, sample_count / 5))
    if column.declared is not None or not column.has_more_values_than(threshold) or column.numbers is None:
        return False
    return column.has_more_values_than(MAX_RATING_VALUES) or is_fractional(column)


def has_non_numeric_values(column: Column) -> bool:
    """Whether `column` is continuous except for a few words, or for mixed units."""
    if column.declared is not None or not column.has_more_values_than(MAX_RATING_VALUES) or column.numbers is not None:
        return False
    if column.unit is not None:
        return True
    sample = column.values[:10_000].unique().drop_null().to_pylist()
    formatted = [text for text in sample if _FORMATTED_NUMBER.fullmatch(text) and not re.match(_DATETIME_PATTERN, text)]
    if len(sample) <= MAX_CODE_COUNT and not any(NUMBER_PATTERN.fullmatch(text) and "." in text for text in formatted):
        return False
    return len(formatted) >= 0.7 * len(sample) and len(sample) - len(formatted) <= MAX_RATING_VALUES


def get_exclusion_reason(
    column: Column, weights: np.ndarray, is_missing_a_level: bool, was_omitted: bool
) -> str | None:
    """Return why `column` is not a variable, such as "identifier", or None if it is one.

    `was_omitted` says that the stored file whose options are in use lacks this variable.
    """
    if column.declared is not None and column.has_more_values_than(0):
        return None
    sample_count = int(weights.sum())
    if not is_missing_a_level and not column.has_more_values_than(MAX_RATING_VALUES):
        if not column.distinct_count:
            return "empty"
        if column.distinct_count < len(column.labels) and weights[~column.missing_mask].sum() < min(
            10, sample_count / 20
        ):
            return "nearly empty"
    if not column.has_more_values_than(min(MAX_RATING_VALUES, max(2, sample_count / 2))) or is_fractional(column):
        return None
    if _matches_name(column, _ID_NAME) and column.has_more_values_than(min(MAX_CODE_COUNT, sample_count / 2)):
        return "identifier"
    if column.numbers is not None:
        is_key = was_omitted or is_zero_padded(column) or _matches_name(column, _KEY_NAME)
        if is_key and column.has_more_values_than(max(MAX_CODE_COUNT, sample_count / 2)):
            return "identifier"
        # In a continuous integer column, ties are half as common as differences of 1. Serial numbers have no ties.
        is_quantity = _matches_name(column, _QUANTITY_NAME)
        if sample_count <= MAX_RATING_VALUES or is_quantity or not column.has_more_values_than(sample_count - 1):
            return None
        return "identifier" if np.sum(np.diff(np.sort(column.numbers)) == 1) >= min(sample_count - 1, 20) else None
    if has_non_numeric_values(column):
        return None
    observed_count = int(weights[~column.missing_mask].sum())
    is_mostly_unique = (
        column.has_more_values_than(max(MAX_CODE_COUNT, observed_count / 2))
        or column.distinct_count == observed_count > 5
    )
    has_many_values = is_mostly_unique or column.has_more_values_than(MAX_LEVEL_COUNT)
    if (
        has_many_values
        and match_pattern(column.select_rows(~column.missing_mask).values[:100], _DATETIME_PATTERN).all()
    ):
        return "dates or times"
    return "identifier or free text" if is_mostly_unique else None


def is_zero_padded(column: Column) -> bool:
    """Whether `column` has integers with leading zeros."""
    return column.is_text and not is_fractional(column) and bool(match_pattern(column.values[:100], r"^0\d+$").any())


def has_only_digits(column: Column) -> bool:
    """Whether `column` has few labels, and all are integers without a sign."""
    has_few_labels = not column.has_more_values_than(MAX_LEVEL_COUNT)
    return has_few_labels and all(map(str.isdecimal, column.observed_labels))


def can_be_levels(column: Column, sample_count: int) -> bool:
    """Whether a categorical score can use the numbers in `column` as levels, without binning."""
    has_few_integers = not column.has_more_values_than(MAX_CODE_COUNT) and not is_fractional(column)
    return has_few_integers or can_be_codes(column, sample_count, MAX_LEVEL_COUNT)


def can_be_codes(column: Column, sample_count: int, max_count: int) -> bool:
    """Whether `column` has up to `max_count` small integers that start at 0 or 1, with several samples per value."""
    if column.has_more_values_than(min(max_count, sample_count / MIN_SAMPLES_PER_CODE)) or is_fractional(column):
        return False
    numbers = column.numbers
    return numbers is not None and np.nanmin(numbers) in (0, 1) and bool(np.nanmax(numbers) < MAX_LEVEL_COUNT)


def _matches_name(column: Column, pattern: re.Pattern[str]) -> bool:
    words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", column.name)
    return bool(pattern.fullmatch(words.strip().lower()))
