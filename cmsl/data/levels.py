"""The levels of a categorical variable: its labels, or bins of its numbers."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from decimal import Decimal
from itertools import pairwise

import numpy as np

from cmsl.data.column import Column, format_names, get_canonical_key
from cmsl.errors import InputError, format_option
from cmsl.structures.dataset import MAX_LEVELS, MISSING_LABEL, Variable
from cmsl.structures.margin import MIN_GROUP_SIZE, find_round_number


def get_levels(column: Column, merge_similar: bool) -> tuple[str, ...]:
    """Return the declared levels, or else the sorted labels. `merge_similar` keeps one of each similar group."""
    if column.has_more_values_than(MAX_LEVELS - 1) or len(column.declared or ()) >= MAX_LEVELS:
        raise InputError(
            f"column {column.name!r} has {MAX_LEVELS:,} levels or more, which exceeds the limit; "
            f"give {format_option('exclude', [column.name])}"
        )
    if column.declared is not None:
        return column.declared
    return tuple(label for group in _group_similar_labels(column) for label in (group[:1] if merge_similar else group))


def are_numbers(labels: Iterable[str]) -> bool:
    return all(label == MISSING_LABEL or isinstance(get_canonical_key(label, True), Decimal) for label in labels)


def match_stated_order(variable: Variable, order: list[str]) -> list[str]:
    """Return the levels of `variable`, sorted like the labels in `order`. Their case and notation may differ."""
    ranks = {get_canonical_key(label, ignore_case=True): index for index, label in enumerate(order)}
    keys = {level: get_canonical_key(level, ignore_case=True) for level in variable.levels or ()}
    if unlisted := [level for level, key in keys.items() if key not in ranks]:
        raise InputError(
            f"{format_option('ordinal')} does not list {format_names(unlisted)}, which column {variable.name!r} has; "
            f"list every label, or give {format_option('missing', unlisted[:1])} if it is no answer"
        )
    return sorted(keys, key=lambda level: order.index(level) if level in order else ranks[keys[level]])


def declare_arity(column: Column, arity: int) -> Column:
    """Return `column` with `arity` declared levels: its labels, and placeholders for the unobserved ones."""
    observed = get_levels(column, merge_similar=False)
    if len(observed) > arity:
        raise InputError(f"column {column.name!r} has {len(observed):,} levels, and its arity is {arity:,}")
    return replace(column, declared=(*observed, *(f"(unseen {index + 1})" for index in range(arity - len(observed)))))


def find_similar_labels(column: Column) -> list[str]:
    """Return two labels that differ only in case or notation, or an empty list."""
    groups = _group_similar_labels(column) if column.declared is None else []
    return next((group[:2] for group in groups if len(group) > 1), [])


def _group_similar_labels(column: Column) -> list[list[str]]:
    groups: dict[Hashable, list[str]] = {}
    labels = sorted(column.observed_labels)
    for label, key in zip(labels, column.get_keys(labels, ignore_case=True), strict=True):
        groups.setdefault(key, []).append(label)
    if all(isinstance(key, Decimal) for key in groups):
        return [groups[key] for key in sorted(groups)]  # type: ignore[type-var]
    return list(groups.values())


def compute_bins(
    column: Column, weights: np.ndarray, bin_count: int, are_frequencies: bool
) -> tuple[tuple[str, ...], tuple[float, ...]]:
    """Return the names and edges of up to `bin_count` bins of nearly equal weight. Equal values are never split.

    Model files store the edges, so an edge is an observed value only if `MIN_GROUP_SIZE` samples share it.
    """
    numbers = column.get_finite_numbers()
    is_present = ~np.isnan(numbers)
    values, value_indices = np.unique(numbers[is_present], return_inverse=True)
    cumulative_weights = np.cumsum(np.bincount(value_indices, weights[is_present]))
    edges: list[float] = []
    if len(values) > 1:
        target_weights = cumulative_weights[-1] * np.arange(1, bin_count) / bin_count
        nearest = np.searchsorted((cumulative_weights[:-2] + cumulative_weights[1:-1]) / 2, target_weights)
        sizes = np.bincount(value_indices, (weights if are_frequencies else np.sign(weights))[is_present])
        for index in np.unique(nearest):
            low, high = values[index : index + 2].tolist()
            edges.append(low if sizes[index] >= MIN_GROUP_SIZE else find_round_number(low, high))
    texts = [f"{edge:.8g}" for edge in edges]
    if len(set(texts)) < len(texts):
        texts = list(map(repr, edges))
    inner_names = [f"({low}, {high}]" for low, high in pairwise(texts)]
    names = (f"<={texts[0]}", *inner_names, f">{texts[-1]}") if edges else ("any",)
    return names, tuple(edges)
