"""Untyped columns, which can be viewed as labels or as numbers."""

import re
import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmsl.data.arrow import get_text_bytes, is_in, match_pattern, to_mask, to_numpy, to_text_array, with_nulls
from cmsl.data.units import LIMIT_PATTERN, detect_unit, get_limit_signs, strip_notation
from cmsl.errors import InputError, format_option
from cmsl.structures.dataset import MISSING_LABEL

NUMBER_PATTERN = re.compile(r"[-+−]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][-+−]?[0-9]{1,3})?")
MISSING_LABELS = frozenset(
    ("*", ".", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "#N/A", "#NULL!", "#DIV/0!")
)
_MISSING_NUMBER_PATTERN = f"(?i)^({'|'.join(map(re.escape, (*MISSING_LABELS, MISSING_LABEL, 'None')))})?$"
MAX_RATING_VALUES = 10  # the most distinct values of a rating scale
_NOTATION_PATTERN = re.compile(r"[0-9][^0-9.]|[^-0-9.][-0-9.]|\.\d\d\d(\.|$)")  # more than a plain number or a word
_HEAD_LENGTH = 2000  # the first values decide most queries about a column


@dataclass(frozen=True, eq=False)
class Column:
    """A named column. `values` contains stripped text or numbers, and nulls."""

    name: str
    values: pa.Array
    declared: tuple[str, ...] | None = None
    """The levels, if the source declares them."""
    is_declared_continuous: bool = False
    declared_order: Literal["ordinal", "codes"] | None = None
    """Whether the source declares an order of the levels, or lists them by numeric codes, which may have one."""
    decimal_marks: str = "."
    """The decimal marks that text values may use, in order of preference. The second could also group thousands."""
    missing_labels: frozenset[str] = MISSING_LABELS
    """Labels that mean `MISSING_LABEL` unless they are declared levels. "." does so only in a numeric column."""
    original: pa.Array | None = None
    """The values before any conversion or masking, if they differ. `Model.impute` returns observed values from it."""
    aliases: tuple[tuple[str, str], ...] = ()
    """From value labels: pairs of a code or else a label, and the label in `values` that stands for it."""
    missing_codes: tuple[str, ...] = ()
    """The labels whose value labels suggest that they are no answer."""
    is_declared_weight: bool = False
    unit: str | None = None
    """The unit that numbers may have. With "" they have none, but may group thousands. With None they are plain."""
    is_censored: bool = False
    """Whether values may be limits such as <0.5, each of which is the float next to its number."""

    def __len__(self) -> int:
        return len(self.values)

    @property
    def is_text(self) -> bool:
        return not (pa.types.is_integer(self.values.type) or pa.types.is_floating(self.values.type))

    @property
    def is_empty(self) -> bool:
        return not self.has_more_values_than(0)

    def select_rows(self, rows: np.ndarray | slice) -> Column:
        """Return the column with only `rows`, which is a slice or a mask."""
        values, original = (
            array and (array[rows] if isinstance(rows, slice) else array.filter(to_mask(rows)))
            for array in (self.values, self.original)
        )
        return replace(self, values=values, original=original)

    def mask_label(self, label: str, matches_equal_numbers: bool) -> Column:
        """Return the column with nulls for `label` and optionally for equal numbers, or `self` if nothing matches."""
        key, is_match = get_canonical_key(label, ignore_case=False), np.zeros(len(self), bool)
        number = key if matches_equal_numbers and NUMBER_PATTERN.fullmatch(label) else None
        spellings = {label, *(text for alias, text in self.aliases if get_canonical_key(alias, False) == key)}
        if isinstance(number, Decimal) and self.numbers is not None and self.declared is None:
            is_match = self.numbers == float(number)
        elif number is not None:
            texts = filter(NUMBER_PATTERN.fullmatch, (*self._texts, *(self.declared or ())))
            spellings |= {text for text in texts if get_canonical_key(text, ignore_case=False) == number}
        is_match |= to_numpy(is_in(self.values.cast(pa.string()), list(spellings)))
        declared = self.declared and tuple(level for level in self.declared if level not in spellings)
        if not is_match.any() and declared == self.declared:
            return self
        values = with_nulls(self.values, to_mask(is_match))
        return replace(self, values=values, declared=declared, original=self.original or self.values)

    def infer_notation(self) -> Column:
        """Return the column with `unit` and `is_censored` set if that makes numbers of its text, and else `self`."""
        has_many_values = self.has_more_values_than(MAX_RATING_VALUES)
        if not self.is_text or self.declared is not None or (has_many_values and self.numbers is not None):
            return self
        if not has_many_values and not any(map(_NOTATION_PATTERN.search, self._texts)):
            return self
        values = self._encoded.dictionary.drop_null()
        texts = values.filter(to_mask(~match_pattern(values, _MISSING_NUMBER_PATTERN)))[:_HEAD_LENGTH].to_pylist()
        if (unit := detect_unit(texts, has_many_values)) is None or replace(self, values=values).numbers is not None:
            return self
        column = replace(self, unit=unit, is_censored=bool(match_pattern(values, LIMIT_PATTERN).any()))
        return column if column.numbers is not None or (has_many_values and (unit or column.is_censored)) else self

    def get_keys(self, labels: Sequence[str], ignore_case: bool) -> list[Hashable]:
        """Return the canonical key of each of `labels`. That of a number with a unit, or of a limit, is a number."""
        keys = [get_canonical_key(text, ignore_case) for text in self.strip_unit(labels)]
        if not self.is_censored:
            return keys
        signed_keys = zip(keys, get_limit_signs(to_text_array(labels)).tolist(), strict=True)
        return [key + sign * Decimal("1e-15") if isinstance(key, Decimal) else key for key, sign in signed_keys]

    def strip_unit(self, labels: Sequence[str]) -> Sequence[str]:
        """Return `labels` as plain numbers, if the column has a `unit`."""
        return labels if self.unit is None else replace(self, values=to_text_array(labels))._plain_values.to_pylist()

    @cached_property
    def _plain_values(self) -> pa.Array:
        if self.unit is None:
            return self.values
        return strip_notation(self.values, self.unit, self.decimal_marks, self.is_censored)

    def get_label(self, row: int) -> str:
        """Return the label in `row`, or `MISSING_LABEL`."""
        value = self.values[row] if self.is_text else self.values[row].cast(pa.string())
        return self._resolve_label(normalize_label(value.as_py()))

    def _resolve_label(self, text: str) -> str:
        is_missing = text in self.missing_labels and text not in (self.declared or ())
        return MISSING_LABEL if is_missing and (text != "." or self.numbers is not None) else text

    @cached_property
    def _encoded(self) -> pa.DictionaryArray:
        return self.values.dictionary_encode(null_encoding="encode")

    @cached_property
    def _texts(self) -> list[str]:
        return list(map(normalize_label, self._encoded.dictionary.cast(pa.string()).to_pylist()))

    def _expand_codes(self, codes: list[int]) -> np.ndarray:
        """Map each row to the element of `codes` at the index of its value in `_texts`."""
        return np.array(codes, np.int32)[to_numpy(self._encoded.indices)]

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """The distinct labels in order of appearance. Missing values have the label `MISSING_LABEL`."""
        return tuple(dict.fromkeys(map(self._resolve_label, self._texts)))

    @property
    def observed_labels(self) -> list[str]:
        return [label for label in self.labels if label != MISSING_LABEL]

    @cached_property
    def codes(self) -> np.ndarray:
        """The index in `labels` of each row."""
        indices = {label: code for code, label in enumerate(self.labels)}
        return self._expand_codes([indices[self._resolve_label(text)] for text in self._texts])

    @cached_property
    def missing_mask(self) -> np.ndarray:
        """The mask of the rows whose label is `MISSING_LABEL`."""
        is_null = to_numpy(self.values.is_null())
        if not self.is_text:
            return is_null
        texts = list(filter(self._is_missing, ("", MISSING_LABEL, *self.missing_labels)))
        return is_null | to_numpy(is_in(self.values, texts))

    def _is_missing(self, text: str | None) -> bool:
        return not text or self._resolve_label(text) == MISSING_LABEL

    def _count_observed(self, distinct_values: pa.Array) -> int:
        candidates = {None, "", MISSING_LABEL, *self.missing_labels}.intersection(distinct_values.to_pylist())
        return len(distinct_values) - sum(map(self._is_missing, candidates))

    def has_more_values_than(self, count: float) -> bool:
        """Whether there are more than `count` distinct non-missing values. It avoids building `labels`."""
        return self._head_distinct_count > count or self.distinct_count > count

    @cached_property
    def _head_distinct_count(self) -> int:
        return self._count_observed(self.values[:_HEAD_LENGTH].unique())

    @cached_property
    def distinct_count(self) -> int:
        if len(self) <= _HEAD_LENGTH:
            return self._head_distinct_count
        return self._count_observed(self._encoded.dictionary)

    @cached_property
    def numbers(self) -> np.ndarray | None:
        """The values as float64, with NaN for missing ones, or None if any value is non-numeric text."""
        if not self.is_text:
            return _to_floats(self.values)
        values = self._plain_values
        for mark in self.decimal_marks:
            if _parse_numbers(values[:2], mark) is None:  # Arrow is slow on each value that fails to parse
                continue
            numbers = _parse_numbers(values[:_HEAD_LENGTH], mark)
            if numbers is not None and len(values) > _HEAD_LENGTH:
                numbers = _parse_numbers(values, mark, bool(np.isnan(numbers).any()))
            if numbers is not None and self.is_censored:
                signs = get_limit_signs(self.values)
                return np.where(signs, np.nextafter(numbers, np.copysign(np.inf, signs)), numbers)
            if numbers is not None:
                return numbers
        return None

    def get_finite_numbers(self) -> np.ndarray:
        """Return `numbers`, or raise an `InputError` for a non-finite value or an ambiguous decimal mark."""
        if self.numbers is None or np.isinf(self.numbers).any():
            text = self.find_non_numeric_values()[0]
            raise InputError(
                f"column {self.name!r} contains {text!r}, which is not a finite number; "
                f"correct it, or give {format_option('missing', [text])} if it marks a missing value"
            )
        return self._unambiguous_numbers

    @cached_property
    def _unambiguous_numbers(self) -> np.ndarray:
        for mark in self.decimal_marks[1:]:
            if ord(mark) not in get_text_bytes(self._plain_values):
                continue
            marked_values = self._plain_values.filter(pc.match_substring(self._plain_values, mark))
            if len(marked_values) and match_pattern(marked_values, rf"^[-−]?[1-9]\d?\d?[{mark}]\d\d\d$").all():
                raise InputError(
                    f"in column {self.name!r}, {marked_values[0].as_py()!r} could mark decimals or thousands; "
                    f"give {format_option('decimal', mark)} for decimals, "
                    f"or {format_option('decimal', self.decimal_marks[0])} for thousands"
                )
        return np.asarray(self.numbers)

    def find_non_numeric_values(self) -> list[str]:
        """Return the distinct non-missing values that are not finite numbers."""
        if self.numbers is not None:
            return list(self.select_rows(np.isinf(self.numbers)).labels)
        values = self._encoded.dictionary.drop_null()
        patterns = (NUMBER_PATTERN.pattern.replace("[.,]", f"[{mark}]") for mark in self.decimal_marks)
        plain_values = replace(self, values=values)._plain_values
        masks = (match_pattern(plain_values, f"{_MISSING_NUMBER_PATTERN}|^{pattern}$") for pattern in patterns)
        return values.filter(to_mask(~max(masks, key=np.sum))).to_pylist()

    def compute_level_codes(
        self, levels: Sequence[str], bin_edges: Sequence[float] | None = None, ignore_case: bool = False
    ) -> np.ndarray:
        """Return the index in `levels` of each row, or -1 if it has none.

        A value that is not a level maps to the only level with the same canonical key, and a missing value to the
        level `MISSING_LABEL`, if there is one. With `bin_edges`, level i is (bin_edges[i - 1], bin_edges[i]].
        """
        indices = {level: code for code, level in enumerate(levels)}
        if bin_edges is not None:
            numbers = self.get_finite_numbers()
            return np.where(np.isnan(numbers), indices.get(MISSING_LABEL, -1), np.searchsorted(bin_edges, numbers))
        codes_by_key: dict[Hashable, int] = {}
        for key, code in zip(self.get_keys(list(indices), ignore_case), indices.values(), strict=True):
            codes_by_key[key] = -1 if key in codes_by_key else code
        keys = self.get_keys(list(map(self._resolve_label, self._texts)), ignore_case)
        pairs = zip(self._texts, keys, strict=True)
        return self._expand_codes([indices.get(text, codes_by_key.get(key, -1)) for text, key in pairs])


@dataclass
class RawTable:
    """The columns of a source, `notes` for the summary, and `errors` that the user must resolve with options."""

    columns: list[Column]
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    @property
    def row_count(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def copy(self) -> RawTable:
        return RawTable(list(self.columns), list(self.notes), list(self.errors))

    def filter_rows(self, keep_mask: np.ndarray, reason: str) -> None:
        """Drop the rows that are false in `keep_mask`, and add a note that ends with `reason`."""
        if dropped_count := int(np.sum(~keep_mask)):
            self.columns = [column.select_rows(keep_mask) for column in self.columns]
            self.notes.append(f"dropped {format_count(dropped_count, 'row')} {reason}")

    def drop_blank_rows(self) -> None:
        """Drop the rows whose every value is the empty text."""
        is_nonblank = np.zeros(self.row_count, bool)
        for column in self.columns:
            if not is_nonblank.all():
                is_nonblank |= to_numpy(pc.binary_length(column.values)) > 0
        self.filter_rows(is_nonblank, "with every cell empty")

    def raise_on_errors(self) -> None:
        """Raise one `InputError` that lists all `errors`, if there are any."""
        errors = list(dict.fromkeys(self.errors))
        if len(errors) > 1:
            numbered = (f"({number}) {error}." for number, error in enumerate(errors, 1))
            raise InputError(f"the table has {len(errors)} problems. {' '.join(numbered)}")
        if errors:
            raise InputError(errors[0])


def format_count(count: int, noun: str) -> str:
    """Format `count` with `noun` in the singular or the plural."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_names(names: Iterable[str], max_count: int = 6) -> str:
    """Format the first `max_count` of `names`, and the number of the others."""
    names = list(names)
    return ", ".join(map(repr, names[:max_count])) + f" and {len(names) - max_count:,} more" * (len(names) > max_count)


def normalize_label(text: str | None) -> str:
    """Strip `text` and convert it to Unicode NFC. An empty or null one becomes `MISSING_LABEL`."""
    return unicodedata.normalize("NFC", (text or "").strip()) or MISSING_LABEL


@lru_cache(maxsize=4096)
def get_canonical_key(label: str, ignore_case: bool) -> Hashable:
    """Return a key that is equal for 1, 1.0 and TRUE, a date and its midnight, and with `ignore_case` No and no."""
    if re.match(r"\d{4}-\d\d-\d\d", label):
        with suppress(ValueError):
            return datetime.fromisoformat(label), *re.findall(r"\.\d{6}(\d*[1-9])", label)  # nanoseconds
    text = label
    if ignore_case:
        text = " ".join(unicodedata.normalize("NFKC", label).split()).casefold().removesuffix(".") or label
    if NUMBER_PATTERN.fullmatch(text) and not re.search(r",\d\d\d$", text):
        return Decimal(text.replace(",", ".").replace("−", "-"))
    return {"false": Decimal(0), "true": Decimal(1)}.get(text.lower(), text)


def _to_floats(values: pa.Array) -> np.ndarray:
    present = to_numpy(values.drop_null().cast(pa.float64(), safe=False))
    if not values.null_count:
        return present
    numbers = np.full(len(values), np.nan)
    numbers[to_numpy(values.is_valid())] = present
    return numbers


def _parse_numbers(values: pa.Array, mark: str, normalizes: bool = False) -> np.ndarray | None:
    if normalizes:
        is_missing = to_mask(match_pattern(values, _MISSING_NUMBER_PATTERN))
        values = pc.replace_substring(with_nulls(values, is_missing), "−", "-")
    try:
        if mark == ".":
            return _to_floats(values)
        # Where commas mark decimals, a point would mark thousands, so it must not parse.
        return _to_floats(pc.replace_substring(pc.replace_substring(values, ".", "_"), ",", "."))
    except pa.ArrowInvalid:
        return None if normalizes else _parse_numbers(values, mark, normalizes=True)
