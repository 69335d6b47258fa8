"""Decide from two-way tables whether small integers are ordered, and in which order shared labels stand."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from cmsl.data.block_selection import choose_block_types
from cmsl.data.type_inference import MAX_LEVEL_COUNT, MIN_SAMPLES_PER_CODE
from cmsl.scores.blocks import Margin, compute_basis
from cmsl.structures.dataset import MISSING_LABEL, Dataset
from cmsl.structures.graphs import find_best_forest

_MAX_SAMPLES = 5000
_MAX_COLUMNS = 60
_MIN_TREND_RATIO = 0.85
_MAX_SHARED_LABELS = 12
_MIN_SHARED_LABELS = 3
_MIN_MIDDLE_FRACTION = 0.15
_MIN_LINEAR_FRACTION = 0.65
_MIN_EVIDENCE = 10  # a smaller shortfall of the trends shows nothing


def are_unordered_codes(dataset: Dataset, candidates: Sequence[int]) -> bool:
    """Return whether the data show that the values of all `candidates`, which are ordered so far, have no order."""
    dataset = dataset.subsample(_MAX_SAMPLES)
    many_valued = [v for v in candidates if dataset.variables[v].is_continuous]
    for v in many_valued:
        values = Margin.from_dataset(dataset, v).values
        is_small = len(values) and values[0] in (0, 1) and values[-1] < MAX_LEVEL_COUNT and not (values % 1).any()
        if not is_small or len(values) > dataset.sample_count / MIN_SAMPLES_PER_CODE:
            return False
    # A count among many coded columns would hardly change their total, so it must show its own lack of order.
    groups = [candidates] + [many_valued] * (0 < len(many_valued) < len(candidates))
    gains = (_compare_forests(dataset, group) for group in groups)
    return all(trend < _MIN_TREND_RATIO * full - _MIN_EVIDENCE for trend, full in gains)


def infer_label_orders(dataset: Dataset) -> dict[str, list[str]]:
    """Return the order of the labels of each variable that shares them with others, if the data show one."""
    orders: dict[str, list[str]] = {}
    for labels, members in _group_by_labels(dataset):
        tested = members[:_MAX_COLUMNS]
        others = sorted(set(range(len(dataset.variables))).difference(members))[:_MAX_COLUMNS]
        sample = dataset.select(tested + others).subsample(_MAX_SAMPLES)
        order = _sort_labels(sample.select(range(len(tested))), labels)
        if _is_rating_scale(sample.sort_levels(dict.fromkeys(range(len(tested)), order)), len(tested), order):
            orders |= {dataset.variables[v].name: order for v in members}
    return orders


def _is_rating_scale(dataset: Dataset, item_count: int, order: list[str]) -> bool:
    """Return whether trends along `order` explain the effects of the first `item_count` variables, which follow it."""
    group = dataset.select(variables := range(item_count))
    if len(order) == 3:  # a rare label between yes and no, such as "unknown", is no answer
        middle_counts = (group.weights[group.columns[v] == 1].sum() for v in variables)
        if sum(middle_counts) < _MIN_MIDDLE_FRACTION * item_count * group.weights.sum():
            return False
    trend, full = _compare_forests(group, variables)
    order_penalty = len(order) * math.log(group.sample_count) / 2  # the order was fitted to the same data
    if trend <= order_penalty or trend < _MIN_TREND_RATIO * full:
        return False
    return choose_block_types(dataset, variables)[:item_count].count("linear") >= _MIN_LINEAR_FRACTION * item_count


def _group_by_labels(dataset: Dataset) -> list[tuple[list[str], list[int]]]:
    """Return the labels and the variables of each group of two or more that have mostly the same labels."""
    groups: list[tuple[set[str], list[int]]] = []
    for v, variable in sorted(enumerate(dataset.variables), key=lambda item: -len(item[1].levels or ())):
        labels = set(variable.levels or ())
        if variable.block or MISSING_LABEL in labels or not _MIN_SHARED_LABELS <= len(labels) <= _MAX_SHARED_LABELS:
            continue
        for shared, members in groups:
            if len(shared & labels) >= max(_MIN_SHARED_LABELS, len(labels) - 1):
                shared |= labels
                members.append(v)
                break
        else:
            groups.append((labels, [v]))
    return [(sorted(labels), members) for labels, members in groups if len(members) > 1]


def _sort_labels(group: Dataset, labels: list[str]) -> list[str]:
    """Sort `labels` by the leading eigenvector of the pooled standardised residuals of all two-way tables.

    The tables are squared, so that reversed items do not cancel. The data cannot tell which end is the low one, so
    the direction follows the alphabetical order, which is right for labels that start with a number.
    """
    weights, size = group.weights / group.draw_count, len(labels)
    margins = []
    for v, levels in enumerate(group.levels):
        margin = Margin.from_dataset(group, v)
        indices = np.array([*(labels.index(levels[code]) for code in margin.values), size])[margin.indices]
        margins.append(Margin(np.arange(size), np.bincount(indices, weights, size + 1)[:-1], indices))
    pooled = np.zeros((size, size))
    for first, second in combinations(margins, 2):
        table = _tabulate_pair(first, second, weights)
        expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / max(1, table.sum())
        residuals = (table - expected) / np.sqrt(expected + 1)
        pooled += residuals @ residuals.T + residuals.T @ residuals
    scores = np.linalg.eigh(pooled)[1][:, -1] / np.sqrt(sum(margin.counts for margin in margins) + 1)
    order = np.argsort(scores, kind="stable")
    is_reversed = (order @ np.arange(size), -order[0]) < (order[::-1] @ np.arange(size), -order[-1])
    return [labels[index] for index in (order[::-1] if is_reversed else order)]


def _compare_forests(dataset: Dataset, candidates: Sequence[int]) -> tuple[float, float]:
    """Return the `candidates`' part of the best forest's BIC: with a trend on each edge, and with full tables."""
    others = sorted(set(dataset.categorical).difference(candidates))
    first, second = (
        [
            margin
            for v in group[:_MAX_COLUMNS]
            if len((margin := Margin.from_dataset(dataset, v)).values) <= MAX_LEVEL_COUNT
        ]
        for group in (candidates, others)
    )
    margins, weights = first + second, dataset.weights / dataset.draw_count
    bases = [
        compute_basis(margin.counts, "linear" if v < len(first) else "indicator")[:-1]
        for v, margin in enumerate(margins)
    ]
    trend, full = np.zeros((2, len(margins), len(margins)))
    for a, b in zip(*np.tril_indices(len(margins), -1), strict=True):
        table = _tabulate_pair(margins[a], margins[b], weights)
        if (total := table.sum()) < 2:
            continue
        expected, occupied = np.outer(table.sum(axis=1), table.sum(axis=0)) / total, table > 0
        gain = table[occupied] @ np.log(table[occupied] / expected[occupied])
        full[a, b] = trend[a, b] = gain - (table.shape[0] - 1) * (table.shape[1] - 1) * math.log(total) / 2
        if b < len(first):
            correlations = bases[a].T @ (table - expected) @ bases[b] / total
            trend_gain = -total / 2 * math.log(max(1 - np.sum(correlations**2), 1 / total))
            trend[a, b] = min(gain, trend_gain) - correlations.size * math.log(total) / 2
    baseline = _score_forest(full[len(first) :, len(first) :])
    return _score_forest(trend) - baseline, _score_forest(full) - baseline


def _score_forest(lower_triangle: np.ndarray) -> float:
    gains = lower_triangle + lower_triangle.T
    return sum(gains[edge] for edge in find_best_forest(np.arange(len(gains)), lambda v, others: gains[v, others]))


def _tabulate_pair(first: Margin, second: Margin, weights: np.ndarray) -> np.ndarray:
    shape = len(first.values) + 1, len(second.values) + 1
    return np.bincount(first.indices * shape[1] + second.indices, weights, math.prod(shape)).reshape(shape)[:-1, :-1]
