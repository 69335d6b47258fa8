"""Detect values that may stand for no answer: codes such as 999 or a labelled "Don't know", and the label NA."""

import re
from collections.abc import Collection, Iterator, Mapping
from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np

from cmsl.data.column import MAX_RATING_VALUES, MISSING_LABELS, Column, format_names
from cmsl.data.keywords import Scope
from cmsl.data.levels import are_numbers
from cmsl.data.options import Options
from cmsl.scores.rank import RankBIC
from cmsl.structures.dataset import MISSING_LABEL

CODE_PATTERN = re.compile(r"9|9+[6-9](\.9+)?|77+|88+|-(\d|(\d)\3+|9+\d(\.9+)?|10+)")
_INNER_CODE = re.compile(rf"[78]|{CODE_PATTERN.pattern}")  # 7 and 8 are codes only beside 9
_RARE_NUMBER = re.compile(r"-99+|999+")  # a single occurrence is evidence
_NO_ANSWER_LABEL = re.compile(
    r"(?i)\b(do(n.?t| not) know|refus|declined|prefer not|no (answer|response)|unknown|missing|inapplicable"
    r"|not (appl|answered|ascertained|asked|available|stated)|(dk|iap|n/?a)\b)"
)
_PLACEHOLDER = re.compile(r"(?i)[-–—]+|n[./]?a\.?|nan|null|\\N|\.[a-z]|#[a-z]+[!?]")  # MySQL's \N, Stata's .a, #REF!
_TAIL_LENGTH = 6
_MIN_RARE_NUMBER_STEPS = 12
_MAX_FALSE_ALARM_RATE = 0.02  # of a table in which every column ends in such a number by chance
_MIN_GAP_FRACTION = 0.1  # of the distance from the end of the other values to their middle
_MIN_ASYMMETRY = 3  # of the range and the counts above 0 to those below it; a scale such as -2 to 2 is symmetric
_MIN_ZERO_COUNT = 20
_MIN_ZERO_RATIO = 0.8  # of the count of 0 to that of the next value


def find_labelled_codes(observed: Collection[float], labels: Mapping[Any, str]) -> list[float]:
    """Return the `observed` values whose label says no answer, or which lie apart from the unlabelled values."""
    labelled = sorted(value for value in observed if value in labels)
    unlabelled = np.array(sorted(value for value in observed if value not in labels))

    def is_apart(value: float) -> bool:
        # The label of an end of a scale, or of a top code such as "90 or older", adjoins the other values.
        if len(unlabelled) <= max(2, len(labelled)):
            return False
        if abs(value) > 9 and CODE_PATTERN.fullmatch(text := f"{value:.15g}") and text not in labels[value]:
            return True
        step = np.diff(unlabelled).max()
        return value < 0 <= unlabelled[0] or not unlabelled[0] - 2 * step <= value <= unlabelled[-1] + 2 * step

    return [value for value in labelled if _NO_ANSWER_LABEL.search(labels[value]) or is_apart(value)]


def _is_plausible_extreme(number: float, others: np.ndarray, step: float) -> bool:
    """Whether `number` may be an ordinary value beyond `others`, whose first values are up to `step` apart."""
    gap = abs(number - others[0])
    is_near = gap < _MIN_GAP_FRACTION * np.ptp(others[: len(others) // 2 + 1])
    is_small = abs(number) < 10 and (-7 < number < 0 or step != 1)  # 9 and -9 need consecutive integers
    is_lower_end = abs(number) < abs(others[0]) and (number < 999 or gap < 4 * number)  # 999 below salaries is a code
    is_price = (others[:3] % 10 == 9).all()
    return bool(is_near or is_small or is_lower_end or is_price)


def _find_outlying_codes(numbers: np.ndarray, counts: np.ndarray, column_count: int) -> list[float]:
    """Return the first of the distinct `numbers`, sorted from one end, that are codes apart from the others."""
    texts = [f"{number:.15g}" for number in numbers[: min(9, len(numbers) - 2)]]
    codes: list[float] = []
    for index, text in enumerate(texts):
        if not (_INNER_CODE if index else CODE_PATTERN).fullmatch(text):
            break
        code, others = numbers[index], numbers[index + 1 :]
        gap, step = abs(code - others[0]), np.abs(np.diff(others[:_TAIL_LENGTH])).max()
        if code < 0 and others.min() >= (0 if code > -99 else code / 3):
            step = min(step, 1)
        elif _is_plausible_extreme(code, others, step):
            continue
        # The probability that a uniform tail puts all its values on the codes, and none in the gap before them.
        count, steps = counts[: index + 1].sum(), max(1, gap / step)
        probability = ((index + 1) / (index + steps)) ** count
        is_spike = count > 1 and steps >= 2 and probability * column_count < _MAX_FALSE_ALARM_RATE
        if is_spike or (steps > _MIN_RARE_NUMBER_STEPS and _RARE_NUMBER.fullmatch(text)):
            codes = numbers[: index + 1].tolist()
    return codes


def _find_codes_below_zero(numbers: np.ndarray, counts: np.ndarray, column_count: int) -> list[float]:
    """Return -1, or -2 and -1, if the ascending `numbers` start with them, but they are not the tail of the others."""
    zero = int(np.searchsorted(numbers, 0))
    if numbers[: zero + 1].tolist() not in ([-1, 0], [-2, -1, 0]) or numbers[-1] < _MIN_ASYMMETRY * zero:
        return []
    code_count, lowest_count, zero_count = counts[:zero].sum(), counts[0], counts[zero]
    # A distribution that continues below 0 either thins out towards it, or has many negative values.
    is_zero_common = zero_count >= max(_MIN_ZERO_COUNT, _MIN_ZERO_RATIO * counts[zero + 1])
    ends_at_zero = is_zero_common and 1 < code_count < counts[zero + 1 :].sum() / _MIN_ASYMMETRY
    # A tail would also have lower values: about half as many as a geometric decay predicts.
    expected_count = lowest_count * min(1, lowest_count / zero_count) / 2
    is_spike = np.exp(-expected_count) * column_count < _MAX_FALSE_ALARM_RATE
    return numbers[:zero].tolist() if ends_at_zero or is_spike else []


def _find_missing_codes(column: Column, is_numeric: bool, column_count: int) -> list[str]:
    """Return the labels in `column` that may be codes for no answer. `is_numeric` says that it has no levels."""
    labelled_codes = [code for code in column.missing_codes if code in column.labels]
    if is_numeric:
        values = column.numbers
    else:  # the labels are parsed, which is faster than the rows
        code_by_label = {label: code for code, label in reversed(column.aliases)}
        keys = column.get_keys([code_by_label.get(label, label) for label in column.labels], ignore_case=False)
        keys = [Decimal("NaN") if key == MISSING_LABEL else key for key in keys]
        values = np.array(keys, float) if all(isinstance(key, Decimal) for key in keys) else None
    extremes = () if values is None else (np.fmin.reduce(values), np.fmax.reduce(values))
    if values is None or not any(CODE_PATTERN.fullmatch(f"{number:.15g}") for number in extremes):
        return labelled_codes
    is_finite = np.isfinite(values)
    numbers, counts = np.unique(values[is_finite], return_counts=True)
    if not is_numeric:
        label_counts = np.bincount(column.codes)[is_finite]
        counts = np.bincount(np.searchsorted(numbers, values[is_finite]), label_counts).astype(np.intp)
    codes = [code for end in (1, -1) for code in _find_outlying_codes(numbers[::end], counts[::end], column_count)]
    is_remaining = ~np.isin(numbers, codes)
    codes += _find_codes_below_zero(numbers[is_remaining], counts[is_remaining], column_count)
    texts = (f"{code:.15g}" for code in sorted(codes))
    return list(dict.fromkeys([*labelled_codes, *(dict(column.aliases).get(text, text) for text in texts)]))


def _allows_ranks(options: Options) -> bool:
    return options.score == RankBIC.name or not (options.bins or options.to_keywords(Scope.SCORING))


def _is_ranked(column: Column, options: Options) -> bool:
    """Whether the categorical `column` would be ordered by numbers that no value labels explain."""
    if not _allows_ranks(options):
        return False
    if column.declared is None:
        return not column.has_more_values_than(MAX_RATING_VALUES)
    return bool(column.declared_order and set(column.labels) - {MISSING_LABEL, *dict(column.aliases).values()})


def report_missing_codes(numeric: list[Column], categorical: list[Column], options: Options) -> Iterator[str]:
    """Yield an error for the codes that would be used as numbers. Its hint names the columns of a shared value."""
    columns, ranked = numeric + categorical, {column for column in categorical if _is_ranked(column, options)}
    candidates = [*numeric, *filter(ranked.__contains__, categorical)]
    untyped = (column for column in candidates if not options.get_column_type(column.name))
    suspects = {
        column: codes
        for column in untyped
        if (codes := _find_missing_codes(column, column not in ranked, len(columns)))
    }
    if not suspects:
        return
    entries, descriptions = [], []
    for code in dict.fromkeys(code for codes in suspects.values() for code in codes):
        owners = [column for column in suspects if code in suspects[column]]
        is_shared = any(column.mask_label(code, True) is not column for column in columns if column not in owners)
        entries += [f"{column.name}={code}" for column in owners] if is_shared else [code]
        aliases = [alias for alias, label in owners[0].aliases if label == code != alias]
        descriptions.append(code + "".join(f" ({alias})" for alias in aliases[:1]))
    names = [column.name for column in suspects]
    keyword = "continuous" if ranked.isdisjoint(suspects) else "ordinal"  # an ordinal column may be continuous
    yield (
        f"{' and '.join(descriptions[:6])} in {format_names(names)} may mark missing values; "
        f"give {options.format_extended('missing', entries)} if so, or else {options.format_extended(keyword, names)}"
    )


def report_ambiguous_labels(columns: list[Column], options: Options) -> Iterator[str]:
    """Yield errors for the categorical `columns` in which NA or * is missing, though it resembles all their labels."""

    def is_ambiguous(column: Column, code: str, pattern: str) -> bool:
        labels = column.observed_labels
        are_codes = labels and code not in labels and all(re.fullmatch(pattern, label) for label in labels)
        return bool(are_codes) and column.mask_label(code, False) is not column

    for code, pattern in {"NA": "[A-Z]{2}", "*": r"\*+"}.items():
        if names := [column.name for column in columns if is_ambiguous(column, code, pattern)]:
            entries = [f"{name}={code}" for name in names]
            yield (
                f"{code} in {format_names(names)} may be a code like the other labels, or a missing value; give "
                f"{options.format_extended('not_missing', entries)} or {options.format_extended('missing', entries)}"
            )


def report_placeholders(columns: list[Column], options: Options) -> Iterator[str]:
    """Yield an error for the `columns` of three or more numbers that a placeholder such as "-" would make unordered."""
    entries = {}
    for column in columns:
        if column.declared is None and not options.get_column_type(column.name):
            # One of `MISSING_LABELS` is a label only if `options.not_missing` names it.
            placeholders = sorted(filter(_PLACEHOLDER.fullmatch, set(column.labels) - MISSING_LABELS))
            others = set(column.observed_labels).difference(placeholders)
            if placeholders and len(others) > 2 and are_numbers(others):
                entries[column.name] = [f"{column.name}={label}" for label in placeholders]
    if entries and _allows_ranks(options):
        yield (
            f"the numbers in {format_names(entries)} are mixed with placeholders; "
            f"give {options.format_extended('missing', chain(*entries.values()))} for missing values, "
            f"or {options.format_extended('categorical', entries)} for categories"
        )
