"""Numbers that are written with a unit, a percent or currency sign, groups of thousands, or as a limit such as <0.5."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmsl.data.arrow import match_pattern, to_mask

_CURRENCY = r"[A-Z]{0,2}[$€£¥₹₩₽]|USD|EUR|GBP|CHF"
_SPACE = "[ \xa0\u202f]*"
_DIGITS = "(?:[0-9][0-9.,'’ \xa0\u202f]*)?[.,]?[0-9]+(?:[eE][-+−]?[0-9]{1,3})?"
_LIMIT = "[<>]=?|[≤≥]"
_QUANTITY = re.compile(
    rf"(?P<limit>{_LIMIT})?{_SPACE}[-+−(]?(?P<prefix>{_CURRENCY})?{_SPACE}[-+−(]?{_DIGITS}(?P<plus>\+)?\)?"
    rf"(?P<space>{_SPACE})(?P<suffix>(?:[^\W\d_]|[%‰°$€£¥₹₩₽]|/[^\W\d])[^\s)]{{0,15}})?\)?"
)
_MAX_TEXT_LENGTH = 60
LIMIT_PATTERN = rf"^({_LIMIT})|[0-9]\+"


def detect_unit(texts: list[str], allows_outliers: bool) -> str | None:
    """Return the unit of the distinct `texts`, "" for numbers without one, or None if they are not numbers.

    With `allows_outliers`, half of `texts` are enough, so that the others can be reported.
    """
    matches = [match for text in texts if len(text) <= _MAX_TEXT_LENGTH and (match := _QUANTITY.fullmatch(text))]
    if 2 * len(matches) <= len(texts) or all(match["limit"] or match["plus"] for match in matches):
        return None
    units = Counter(_to_singular(match["prefix"] or match["suffix"] or "") for match in matches)
    unit = max(units, key=lambda unit: (bool(unit), units[unit]))
    if not unit:
        return unit
    is_word, is_majority = unit.isalpha(), 2 * units[unit] > len(texts)
    if is_word and not any(match["space"] or match["prefix"] for match in matches):
        return unit if is_majority and units[unit] + min(1, units[""]) == len(texts) else None  # not in 1, 2, 2a, 3
    is_uniform = units[unit] + units[""] == len(texts)
    return unit if (is_uniform and (is_majority or not is_word)) or (allows_outliers and is_majority) else None


def _to_singular(unit: str) -> str:
    return unit.removesuffix("s") if len(unit) > 2 else unit


def strip_notation(values: pa.Array, unit: str, decimal_marks: str, allows_limits: bool) -> pa.Array:
    """Return `values` as plain numbers. Those with another unit, or with ambiguous groups, do not become numbers."""
    if allows_limits:
        values = pc.replace_substring_regex(values, rf"^(?:{_LIMIT}){_SPACE}|([0-9])\+", r"\1")
    if unit:
        escaped = re.escape(unit) + "s?" * (len(unit) > 1)
        values = pc.replace_substring_regex(values, rf"^([-+−(]?){escaped}{_SPACE}([-+−(]?[0-9.,])", r"\1\2")
        values = pc.replace_substring_regex(values, rf"([0-9)]){_SPACE}{escaped}(\)?)$", r"\1\2")
    if is_currency := bool(re.fullmatch(_CURRENCY, unit)):
        values = pc.replace_substring_regex(values, r"^\(([0-9.,].*)\)$", r"-\1")  # an accountant's negative amount
    for mark in decimal_marks:
        other_mark = ".,".replace(mark, "")
        separator = f"[{other_mark}'’\xa0\u202f{' ' * bool(unit)}]"
        is_grouped = match_pattern(values, rf"^[-+−]?[1-9]\d?\d?({separator}\d\d\d)+([{mark}]\d*)?$")
        is_evident = ~match_pattern(values, rf"^[-+−]?\d+[{other_mark}]\d+$")
        is_trusted = mark == decimal_marks[0] and (is_currency or len(decimal_marks) == 1)
        if (is_grouped & (is_evident | is_trusted)).any() and (is_grouped | is_evident).all():
            return pc.if_else(to_mask(is_grouped), pc.replace_substring_regex(values, separator, ""), values)
    return values


def get_limit_signs(values: pa.Array) -> np.ndarray:
    """Return -1 for each of `values` that lies below its number, 1 if it lies above, and else 0."""
    return match_pattern(values, LIMIT_PATTERN) - 2 * match_pattern(values, "^[<≤]")
