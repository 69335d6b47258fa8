"""Choose from the data which block represents each ordered column under `rank-bic`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cmsl.data.type_inference import MAX_LEVEL_COUNT, MAX_RATING_VALUES, MIN_SAMPLES_PER_CODE
from cmsl.runtime.memory import require_memory
from cmsl.scores.blocks import Margin, compute_basis, multiply_rows, sum_blocks
from cmsl.structures.dataset import BlockType, Dataset, Variable

_MAX_SAMPLES = 20_000
_MIN_SAMPLES = 1000
_MAX_PRODUCTS = 4e9  # in the cross-products of all candidates, which limits the samples of a wide dataset
_MAX_INDICATOR_DIMENSIONS = 8000
_PAIRS_PER_CHUNK = 1 << 21
_CANDIDATE_TYPES: tuple[BlockType, ...] = ("linear", "quadratic", "indicator")

# A larger block must improve some pair's score by this ratio plus a margin,
_MIN_SCORE_RATIO = 1.25
_MIN_SCORE_MARGIN = 10
# and by a fraction of the column's best pair score or by an amount for each sample. Otherwise the slight curvature
# that a large sample reveals in any rating scale would double the parameters of every edge.
_MIN_RELATIVE_GAIN = 0.25
_MIN_GAIN_PER_SAMPLE = 0.03
_MAX_MONOTONE_FRACTION = 2 / 3  # of the variance that indicators explain; more is an effect of the order


class _Blocks(NamedTuple):
    values: np.ndarray
    """(dimension, row), times the root of the row's weight."""
    sizes: np.ndarray

    def select_variables(self, variables: np.ndarray) -> _Blocks:
        mask = np.isin(np.arange(len(self.sizes)), variables)
        return _Blocks(self.values[np.repeat(mask, self.sizes)], self.sizes[mask])


def choose_block_types(dataset: Dataset, code_candidates: Sequence[int]) -> list[BlockType]:
    """Return a block type for each variable. An ordered one can get indicators only if it is in `code_candidates`.

    Each candidate block is scored against the initial blocks of the other columns, so one enlargement cannot cause
    another. The largest gain is taken first, since either end of an edge can explain it, and only one needs to.
    """
    block_types = [variable.block_type for variable in dataset.variables]
    dataset, n = dataset.subsample(_MAX_SAMPLES), len(block_types)
    margins = [Margin.from_dataset(dataset, v) for v in range(n)]
    value_counts, is_ordered = np.array([len(margin.values) for margin in margins]), np.array(block_types) == "linear"
    is_open = is_ordered & (value_counts > 2)
    if n < 2 or not is_open.any():
        return block_types
    is_code = is_open & np.isin(np.arange(n), code_candidates)
    is_code &= [_can_be_codes(*pair) for pair in zip(dataset.variables, margins, strict=True)]
    by_size = np.argsort(value_counts, kind="stable")
    is_code[by_size] &= np.cumsum((value_counts * is_code)[by_size]) <= _MAX_INDICATOR_DIMENSIONS
    dimension = np.where(is_ordered, 1, value_counts).sum()
    max_samples = max(_MIN_SAMPLES, int(_MAX_PRODUCTS / dimension / (dimension + 2 * n + value_counts @ is_code)))
    if max_samples < dataset.sample_count:
        dataset = dataset.subsample(max_samples)
        margins = [Margin.from_dataset(dataset, v) for v in range(n)]
    weights = dataset.weights / dataset.draw_count
    chunk_size = max(1, _PAIRS_PER_CHUNK // n)
    product_count = dimension * (2 * min(chunk_size, is_open.sum()) + value_counts @ is_code + len(weights))
    require_memory(24 * n**2 + 12 * product_count, f"choosing the blocks of {n:,} variables", "use fewer variables")
    is_observed = np.array([margin.indices < len(margin.values) for margin in margins], np.float32)
    initial = _encode_blocks(margins, block_types, weights)

    def score_candidates(variables: np.ndarray) -> np.ndarray:
        """Return (variable, layer, partner). The layers are the scores of `_CANDIDATE_TYPES`, and the sample count."""
        scores = np.zeros((len(variables), 4, n), np.float32)
        partners_observed = is_observed[:1] if is_observed.all() else is_observed
        counts = multiply_rows(is_observed[variables] * weights.astype(np.float32), partners_observed).clip(1)
        for layer, block_type in enumerate(_CANDIDATE_TYPES):
            if len(rows := np.flatnonzero(is_code[variables] | (block_type != "indicator"))):
                if block_type == "linear":
                    blocks = initial.select_variables(variables)
                else:
                    blocks = _encode_blocks([margins[v] for v in variables[rows]], [block_type] * len(rows), weights)
                scores[rows, layer] = _score_pairs(blocks, initial, counts[rows]).clip(0)
        scores[np.arange(len(variables)), :, variables] = 0
        scores[:, -1] = counts
        return scores

    # Scores only rise, so a stored gain is an upper bound, and is recomputed when it is the largest.
    best_gains = np.zeros(n, np.float32)
    tables: dict[int, np.ndarray] = {}  # only of the variables that can gain
    for variables in np.split(np.flatnonzero(is_open), range(chunk_size, is_open.sum(), chunk_size)):
        scores = score_candidates(variables)
        best_gains[variables] = _compute_gains(*scores.swapaxes(0, 1)).max(axis=(0, 2))
        tables |= {int(v): table.copy() for v, table in zip(variables, scores, strict=True) if best_gains[v] > 0}
    while best_gains[v := int(best_gains.argmax())] > 0:
        current, quadratic, indicator, _ = tables[v]
        gains = _compute_gains(*tables[v])
        is_indicator, partner = divmod(int(gains.argmax()), n)
        if gains.max() < best_gains[v]:
            best_gains[v] = gains.max()
        elif is_indicator and _has_monotone_effect(margins[v], margins[partner], is_ordered[partner], weights):
            indicator[partner] = 0
        else:
            block_types[v] = "indicator" if is_indicator else "quadratic"
            np.maximum(current, indicator if is_indicator else quadratic, out=current)
            for u, table in tables.items():
                table[0, v] = current[u]
    return block_types


def _compute_gains(current: np.ndarray, quadratic: np.ndarray, indicator: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the qualifying gains of both larger blocks over the `current` scores. Indicators must beat both others."""
    gains = np.zeros((2, *current.shape), np.float32)
    for index, candidate in enumerate((quadratic, indicator)):
        if candidate.any():
            baseline = np.maximum(current, quadratic) if index else current
            max_scores = baseline.max(axis=-1, keepdims=True)
            min_gain = np.minimum(_MIN_RELATIVE_GAIN * max_scores, _MIN_GAIN_PER_SAMPLE * counts)
            qualifies = candidate > np.maximum(_MIN_SCORE_RATIO * baseline + _MIN_SCORE_MARGIN, baseline + min_gain)
            np.subtract(candidate, current, out=gains[index], where=qualifies)
    return gains


def _encode_blocks(margins: Sequence[Margin], block_types: Sequence[BlockType], weights: np.ndarray) -> _Blocks:
    blocks = [
        compute_basis(margin.counts, block_type).T.astype(np.float32)[:, margin.indices]
        for margin, block_type in zip(margins, block_types, strict=True)
    ]
    return _Blocks(np.vstack(blocks) * np.sqrt(weights, dtype=np.float32), np.array(list(map(len, blocks))))


def _score_pairs(first: _Blocks, second: _Blocks, counts: np.ndarray) -> np.ndarray:
    """Return the BIC of each pair of columns, as if all its canonical correlations were equal."""
    squares = sum_blocks(sum_blocks(multiply_rows(first.values, second.values) ** 2, first.sizes).T, second.sizes).T
    first_sizes, second_sizes = first.sizes.astype(np.float32), second.sizes.astype(np.float32)
    second_sizes = second_sizes if np.ptp(second_sizes) else second_sizes[:1]  # broadcasting saves half of the time
    ranks = np.minimum.outer(first_sizes, second_sizes).clip(1)
    explained = np.minimum(squares / (ranks * counts**2), counts / (counts + 1))
    return -(counts * ranks * np.log1p(-explained) + np.outer(first_sizes, second_sizes) * np.log(counts)) / 2


def _can_be_codes(variable: Variable, margin: Margin) -> bool:
    if not variable.is_continuous or len(margin.values) < 3:
        return not variable.is_continuous
    has_few_values = len(margin.values) <= min(MAX_LEVEL_COUNT, margin.counts.sum() / MIN_SAMPLES_PER_CODE)
    return has_few_values and margin.values[0] >= 0 and not (margin.values % 1).any()


def _has_monotone_effect(margin: Margin, partner: Margin, is_partner_ordered: bool, weights: np.ndarray) -> bool:
    """Return whether the column has many values, and monotone functions explain most of its effect on `partner`.

    A threshold, such as that between an age and its group, is then no reason to take the values for codes.
    """
    if len(margin.values) <= MAX_RATING_VALUES:
        return False
    from scipy.optimize import isotonic_regression

    total = monotone = 0.0
    for response in compute_basis(partner.counts, "linear" if is_partner_ordered else "indicator").T:
        sums = np.bincount(margin.indices, weights * response[partner.indices], len(margin.values) + 1)[:-1]
        fits = (isotonic_regression(sign * sums / margin.counts, weights=margin.counts).x for sign in (1, -1))
        total += sums**2 @ (1 / margin.counts)
        monotone += max(margin.counts @ fit**2 for fit in fits)
    return monotone > _MAX_MONOTONE_FRACTION * total
