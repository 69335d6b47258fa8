"""The load options of one call, validated and in the JSON form that results store."""

from collections.abc import Iterable, Mapping
from itertools import combinations
from types import SimpleNamespace
from typing import Any

from cmsl.data.keywords import OPTION_SPECS, Scope, get_keywords
from cmsl.errors import InputError, format_option, uses_flag_syntax
from cmsl.scores.registry import SCORES

ALL_COLUMNS = "*"
COLUMN_TYPES = get_keywords(Scope.COLUMN_TYPE)
READING_OPTIONS = get_keywords(Scope.READING)
"""The options that affect only how a source is parsed."""


class Options(SimpleNamespace):
    """Has one attribute for each option in `cmsl.data.keywords`, which is None if it is unset."""

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Options:
        """Validate and normalize `keywords`, or raise an `InputError`."""
        values: dict[str, Any] = dict.fromkeys(OPTION_SPECS)
        for name, value in keywords.items():
            if name not in OPTION_SPECS:
                raise InputError(f"there is no option {name!r}; choose from {', '.join(sorted(OPTION_SPECS))}")
            try:
                values[name] = None if value is None else OPTION_SPECS[name].value_type.parse(value)
            except (ValueError, OverflowError) as error:
                raise InputError(f"{format_option(name)} takes {error}, not {value!r}") from None
        for first, second in combinations(COLUMN_TYPES, 2):
            for name in set(values[first] or []) & set(values[second] or []):
                raise InputError(f"{format_option(first)} and {format_option(second)} both name {name!r}")
        if values["weights"] is not None and values["sampling_weights"] is not None:
            raise InputError(f"give {format_option('weights')} or {format_option('sampling_weights')}, not both")
        return cls(values)

    @property
    def score_column_types(self) -> str | None:
        """The column type that the named score accepts, or None if no score is named."""
        return SCORES[self.score].column_types if isinstance(self.score, str) else None

    def get_column_type(self, name: str) -> str | None:
        """Return the type that the options assign to the column `name`. Its name overrides `ALL_COLUMNS`."""
        for pattern in (name, ALL_COLUMNS):
            for column_type in COLUMN_TYPES:
                if pattern in (getattr(self, column_type) or []):
                    return column_type
        return None

    def is_excluded(self, name: str) -> bool:
        """Whether the options omit the column `name` from both the variables and the weights."""
        is_unlisted = self.columns and name not in (*self.columns, self.weights, self.sampling_weights)
        return bool(is_unlisted) or name in (self.exclude or [])

    def get_stated_order(self, name: str) -> list[str] | None:
        """Return the labels that `ordinal` lists for the column `name`."""
        is_ordinal = self.get_column_type(name) == "ordinal"
        return self.ordinal.get(name, self.ordinal.get(ALL_COLUMNS)) if is_ordinal else None

    def format_extended(self, keyword: str, items: Iterable[str | int]) -> str:
        """Format the list option `keyword` with `items` appended, for a hint."""
        current = getattr(self, keyword) or []
        if isinstance(current, dict) and any(current.values()):  # a list would discard the orders; the flag can repeat
            return format_option(keyword, list(items) if uses_flag_syntax() else current | dict.fromkeys(items))
        return format_option(keyword, [*current, *items])

    def to_keywords(self, scope: Scope = Scope.ALL) -> dict[str, Any]:
        """Return the options in `scope` that are set."""
        return {name: value for name in get_keywords(scope) if (value := getattr(self, name)) is not None}

    def reject_options(self, keywords: Scope | Iterable[str], target: str) -> None:
        """Raise an `InputError` if any of `keywords` is set, because `target` would ignore it."""
        for name in get_keywords(keywords) if isinstance(keywords, Scope) else keywords:
            if (value := getattr(self, name)) is not None:
                raise InputError(f"{format_option(name, value if value is False else None)} does not apply to {target}")
