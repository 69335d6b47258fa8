"""Fitting a rank model. After the margins, it sees only the cells of the data, each of which has several samples.

A numeric variable has up to 250 cells. A block also gets the raw value, a square, or an indicator of a frequent value
if the variable's neighbours predict that.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from cmsl.model.rank.corrections import fit_correction
from cmsl.model.rank.encoding import Encoding, NumericEncoding
from cmsl.model.rank.inference import draw_missing_values, predict_cells
from cmsl.model.rank.parameters import BlockLayout, RankParameters
from cmsl.runtime.budget import Budget
from cmsl.scores.block_statistics import run_em
from cmsl.scores.blocks import Margin, compute_basis
from cmsl.scores.rank import RankBIC
from cmsl.structures.dataset import BlockType, Dataset
from cmsl.structures.margin import MIN_CELL_SIZE, MIN_GROUP_SIZE, SmoothedMargin, merge_small_groups
from cmsl.structures.solution import Solution

_CELL_WIDTH_RATIO = 0.4  # to the variable's sd given the others, in normal scores
_CELL_WIDTH_RANGE = (0.03, 0.2)
_MIN_ATOM_PROBABILITY = 0.05  # for a cell of its own
_MIN_HEAP_RATIO = 4
_MAX_ROWS = 50_000  # for everything but the margins and the covariance
_ROWS_PER_CHUNK = 50_000
_MIN_EXTENSION_RATIO = 3.0  # of an extra dimension's likelihood-ratio statistic to its degrees of freedom
_MIN_EXTENSION_GAIN = 0.004
_MAX_EXTENDED_VARIABLES = 300
_MAX_SATURATED_DIMENSIONS = 300
_MARGIN_ITERATIONS = 20


def estimate_parameters(score: RankBIC, graph: Solution, smoothing: float) -> RankParameters:
    """Return the model on `graph` for the data of `score`. Each categorical margin gets the pseudocount `smoothing`."""
    dataset, score_layout = score.data, BlockLayout(graph, np.diff(score.starts))
    diagonal, weights = (
        score_layout.compute_precision(score.covariance).diagonal(),
        dataset.weights / dataset.draw_count,
    )

    def encode_variable(v: int) -> tuple[Encoding, np.ndarray, int]:
        if dataset.variables[v].is_continuous:
            return _encode_numbers(dataset, v, diagonal[score_layout.slices[v]].max(initial=1) ** -0.5)
        return _encode_levels(dataset, v, smoothing)

    encodings, columns, base_sizes = zip(*Budget().map_parallel(encode_variable, range(score.n)), strict=True)
    cells, rows = np.array(columns), np.arange(len(weights))
    if len(rows) > _MAX_ROWS:
        rows = np.sort(np.random.default_rng(0).choice(rows, _MAX_ROWS, replace=False))
    selected = _select_dimensions(graph, list(encodings), base_sizes, cells[:, rows], weights[rows])
    layout = BlockLayout(graph, [encoding.basis.shape[1] for encoding in selected])
    mean, covariance = _estimate_moments(layout, selected, cells, weights)
    has_all_pairs = len(mean) <= min(_MAX_SATURATED_DIMENSIONS, score.sample_count / 2)
    parameters = RankParameters(
        layout, layout.find_order(), selected, mean, covariance, [[None, None]] * score.n, has_all_pairs
    )
    cells, weights = cells[:, rows], weights[rows]
    is_observed = cells >= 0
    if not is_observed.all():
        parameters, cells = _complete_cells(parameters, cells, weights)
    blocks = np.vstack([basis.T.take(column, axis=1) for basis, column in zip(parameters.bases, cells, strict=True)])
    # Whether v is missing may depend on later variables, so the rows that have it are representative only given all.
    corrections = [
        [
            fit_correction(parameters, v, given, cells[v], blocks, weights * mask)
            for given, mask in zip(conditionings, (True, is_observed[v]), strict=True)
        ]
        for v, conditionings in enumerate(parameters.conditionings)
    ]
    return replace(parameters, corrections=corrections)


def _count_cells(dataset: Dataset, cells: np.ndarray, cell_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the samples in each cell, with and without sampling weights. A missing value has the cell −1."""
    return tuple(  # type: ignore[return-value]
        np.bincount(cells + 1, weights, cell_count + 1)[1:]
        for weights in (dataset.weights / dataset.draw_count, dataset.row_sizes)
    )


def _encode_levels(dataset: Dataset, v: int, smoothing: float) -> tuple[Encoding, np.ndarray, int]:
    """Return the encoding with all candidate dimensions, each row's cell, and the size of the score's block.

    A rare level shares the block of other levels. Its own would store the other values of its few samples.
    """
    variable, arity = dataset.variables[v], len(dataset.variables[v].levels or ())
    cells = np.where(dataset.get_missing_mask(v), -1, dataset.columns[v].astype(np.int32))
    counts, sizes = _count_cells(dataset, cells, arity)
    order = np.argsort(sizes, kind="stable") if variable.block_type == "indicator" else np.arange(arity)
    starts = merge_small_groups(sizes[order], MIN_CELL_SIZE if dataset.continuous else 1)
    basis, base_size = _build_basis(np.add.reduceat(counts[order], starts), variable.block_type, [])
    pools = np.searchsorted(starts, np.argsort(order), side="right") - 1
    counts = counts + (smoothing if counts.any() else 1) / arity
    return Encoding(counts / counts.sum(), basis[pools]), cells, base_size


def _encode_numbers(dataset: Dataset, v: int, conditional_sd: float) -> tuple[Encoding, np.ndarray, int]:
    """Return the same as `_encode_levels`. The cells are narrower if the other variables determine `v` more closely."""
    values, counts, indices = Margin.from_dataset(dataset, v)
    indices = np.where(indices < len(values), indices, -1)
    if not len(values):
        values, counts = np.zeros(1), np.ones(1)
    margin = SmoothedMargin.from_counts(values, counts, sizes := _count_cells(dataset, indices, len(values))[1].clip(1))
    groups, probabilities = np.searchsorted(margin.thresholds, values), np.diff(margin.cumulative)
    width = np.clip(_CELL_WIDTH_RATIO * conditional_sd, *_CELL_WIDTH_RANGE)
    is_start = np.diff(ndtri(margin.cumulative[1:] - probabilities / 2) // width, prepend=-np.inf) > 0
    is_heavy = margin.is_atom & (probabilities >= _MIN_ATOM_PROBABILITY)
    starts = np.flatnonzero(is_start | is_heavy | np.roll(is_heavy, 1))
    cell_sizes = np.add.reduceat(np.bincount(groups, sizes, len(probabilities)), starts)
    starts = starts[merge_small_groups(cell_sizes, min(MIN_GROUP_SIZE, cell_sizes.sum() // 3) or 1)]
    value_cells = np.searchsorted(starts, groups, side="right").astype(np.int32) - 1
    counts = np.bincount(value_cells, counts)
    encoding = NumericEncoding(counts / counts.sum(), np.zeros((len(counts), 0)), margin, starts)
    basis, base_size = _build_basis(counts, dataset.variables[v].block_type, [encoding.means / (margin.sd or 1)])
    return replace(encoding, basis=basis), np.append(value_cells, np.int32(-1))[indices], base_size


def _build_basis(counts: np.ndarray, block_type: BlockType, candidates: list[np.ndarray]) -> tuple[np.ndarray, int]:
    """Return the whitened block of each cell, extended by candidate dimensions, and its size without those.

    For an ordered variable they are indicators of a frequent minimum and of a heap, `candidates`, and a square.
    """
    basis = compute_basis(counts, block_type)[:-1]
    size, probabilities = basis.shape[1], counts / max(counts.sum(), 1e-300)
    if block_type != "indicator" and len(counts) > 2:
        is_frequent, cells = probabilities >= _MIN_ATOM_PROBABILITY, np.arange(len(counts))
        is_heap = (cells == counts.argmax()) & (counts > _MIN_HEAP_RATIO * np.median(counts))
        indicators = is_frequent & (cells == 0), is_frequent & is_heap
        for column in (*indicators, *candidates, compute_basis(counts, "quadratic")[:-1, 1]):
            column = column - probabilities @ column
            column -= basis @ ((probabilities * column) @ basis)
            if (variance := probabilities @ column**2) > 1e-4:
                basis = np.column_stack([basis, column / math.sqrt(variance)])
    return basis, size


def _encode_blocks(encodings: list[Encoding], cells: np.ndarray) -> np.ndarray:
    """Return the blocks `[dimension, row]` of `cells`, with zeros for a missing value."""
    bases = (np.pad(encoding.basis.T, ((0, 0), (0, 1))) for encoding in encodings)
    return np.vstack([basis.take(column, axis=1) for basis, column in zip(bases, cells, strict=True)])


def _select_dimensions(
    graph: Solution, encodings: list[Encoding], base_sizes: tuple[int, ...], cells: np.ndarray, weights: np.ndarray
) -> list[Encoding]:
    """Keep each extra dimension that the neighbours' own blocks predict, which under a Gaussian copula none does."""
    selected = [replace(e, basis=e.basis[:, :size]) for e, size in zip(encodings, base_sizes, strict=True)]
    if len(encodings) > _MAX_EXTENDED_VARIABLES:
        return selected
    layout, blocks = BlockLayout(graph, base_sizes), _encode_blocks(selected, cells)
    for v, (encoding, size) in enumerate(zip(encodings, base_sizes, strict=True)):
        if encoding.basis.shape[1] > size:
            roots = np.sqrt(weights * (cells[v] >= 0))
            inputs, count = blocks[layout.get_dimensions([v, *layout.neighbours[v]])] * roots, roots @ roots
            products = inputs @ (encoding.basis[cells[v], size:] * roots[:, None])
            explained = (products * np.linalg.solve(inputs @ inputs.T + np.eye(len(inputs)), products)).sum(axis=0)
            is_kept = explained > max(_MIN_EXTENSION_RATIO * (len(inputs) - size + 1), _MIN_EXTENSION_GAIN * count)
            selected[v] = replace(encoding, basis=encoding.basis[:, np.append(np.ones(size, bool), is_kept)])
    return selected


def _estimate_moments(
    layout: BlockLayout, encodings: list[Encoding], cells: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the covariance of the blocks, estimated like those of the score."""
    scatter = np.zeros((len(layout.owners),) * 2)
    for rows in (slice(start, start + _ROWS_PER_CHUNK) for start in range(0, len(weights), _ROWS_PER_CHUNK)):
        blocks = _encode_blocks(encodings, cells[:, rows]) * np.sqrt(weights[rows])
        scatter += blocks @ blocks.T
    is_incomplete = (cells < 0).any(axis=0)
    incomplete = cells[:, is_incomplete]
    blocks, mask = (
        array.T.copy() for array in (_encode_blocks(encodings, incomplete), (incomplete < 0)[layout.owners])
    )
    mean, covariance = run_em(scatter, weights.sum(), blocks, weights[is_incomplete], mask, Budget())
    return mean, (covariance + covariance.T) / 2


def _complete_cells(
    parameters: RankParameters, cells: np.ndarray, weights: np.ndarray
) -> tuple[RankParameters, np.ndarray]:
    """Return `parameters` with the margins of all rows, by EM, and `cells` with the missing ones drawn.

    The margin of the observed values is biased if whether a value is missing depends on other variables.
    """
    pairs = zip(parameters.encodings, cells, strict=True)
    categorical = replace(parameters, encodings=[Encoding(e.probabilities, e.basis) for e in parameters.encodings])
    values, parts = np.where(cells < 0, np.nan, cells), [{} for _ in cells]  # type: ignore[var-annotated]
    predict_cells(categorical, values, lambda v, rows, table: parts[v].update({rows[0]: (weights[rows], table.copy())}))
    encodings = []
    for (encoding, column), part in zip(pairs, parts, strict=True):
        margin = encoding.probabilities
        if part:
            missing_weights, table = map(np.hstack, zip(*(part[row] for row in sorted(part)), strict=True))
            likelihoods, counts = table / margin.clip(1e-300)[:, None], margin * max(1, weights @ (column >= 0))
            for _ in range(_MARGIN_ITERATIONS):
                margin = counts + margin * (likelihoods @ (missing_weights / (margin @ likelihoods)))
                margin /= margin.sum()
        encodings.append(replace(encoding, probabilities=margin))
    categorical = replace(parameters, encodings=[Encoding(e.probabilities, e.basis) for e in encodings])
    completed = draw_missing_values(categorical, values, np.random.default_rng(0))
    return replace(parameters, encodings=encodings), completed.astype(np.intp)
