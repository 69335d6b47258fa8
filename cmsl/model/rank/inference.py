"""Predictions, draws and likelihoods under a rank model, for rows with any missing values.

Unobserved variables are integrated out in the normal distribution of the blocks. A `Correction` is then weighted by
the fraction of its information that the evidence has, so it applies in full if all its inputs are observed.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from cmsl.model.rank.batches import Batch, Selection, invert_matrices, process_batches
from cmsl.model.rank.parameters import RankParameters

_MIN_INFORMATION = 1e-9
_GAIN_EXPONENT = 0.75  # the Gaussian terms already shrink with the evidence, so their gain fades more slowly


def _compute_logits(
    parameters: RankParameters,
    selection: Selection,
    means: np.ndarray,
    precisions: np.ndarray,
    blocks: np.ndarray,
    is_sequential: bool,
    buffer: np.ndarray,
) -> np.ndarray:
    """Return log probabilities `[cell, row]` with a maximum of 0, given the block's `means` and `precisions`.

    `blocks` has the observed or expected blocks of all variables. If `is_sequential`, the evidence may be no more than
    the parents, and the two corrections are interpolated. The result is a view of `buffer`.
    """
    v, patterns = selection.v, selection.patterns
    v_slice, (parents, neighbours) = parameters.layout.slices[v], parameters.conditionings[v]
    information = np.tensordot(parameters.covariance[v_slice, v_slice], precisions, 2) - len(precisions)
    start = parents.information * is_sequential
    fraction = ((information - start) / max(neighbours.information - start, _MIN_INFORMATION * 1e3)).clip(0, 1)
    weights = (information / max(start, _MIN_INFORMATION)).clip(0, 1) * (1 - fraction) * is_sequential, fraction
    terms = zip(weights, parameters.conditionings[v], parameters.corrections[v], strict=True)
    active = [
        (weight, inputs, correction) for weight, (inputs, *_), correction in terms if correction and weight.max() > 1e-6
    ]
    gain = sum(weight * correction.gain for weight, _, correction in active)
    scale = 1 + gain / (sum(weights) + _MIN_INFORMATION) ** _GAIN_EXPONENT
    slopes = patterns.multiply_matrices(precisions * scale, means)
    with np.errstate(divide="ignore"):
        offsets = parameters.compute_curvatures(v, precisions) * scale
        offsets += np.log(parameters.encodings[v].probabilities)[:, None]
    for weight, inputs, correction in active:
        index = inputs if isinstance(selection.rows, slice) else np.ix_(inputs, selection.rows)
        slopes += np.dot(correction.slopes, blocks[index]) * patterns.repeat_for_rows(weight)
        offsets += correction.offsets[:, None] * weight
    basis, logits = parameters.bases[v], buffer[: len(offsets) * slopes.shape[1]].reshape(len(offsets), -1)
    if offsets.shape[1] == 1 and np.isfinite(offsets).all():  # the product adds them at no cost
        slopes = np.vstack([slopes, np.ones(slopes.shape[1])], dtype=buffer.dtype)
        np.matmul(np.hstack([basis, offsets], dtype=buffer.dtype), slopes, out=logits)
    else:
        np.add(np.dot(basis, slopes), patterns.repeat_for_rows(offsets), out=logits, casting="same_kind")
    logits -= logits.max(axis=0)
    return logits


def _allocate_buffer(parameters: RankParameters, batch: Batch, dtype: type) -> np.ndarray:
    """Return memory for any variable's logits. Allocating it for each would cost more than the arithmetic."""
    return np.empty(len(batch.rows) * max(map(len, parameters.bases)), dtype)


def _condition_blocks(
    parameters: RankParameters, batch: Batch, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the centred blocks of `values`, in expectation if missing, and the missing ones' means and covariances."""
    blocks, is_missing = np.zeros((len(parameters.mean), len(batch.rows))), np.isnan(values)
    covariances = invert_matrices(batch.take_submatrices(parameters.precision))
    if is_missing.all():
        return blocks, np.zeros((len(covariances), len(batch.rows))), covariances
    for v in np.flatnonzero(~is_missing.all(axis=1)).tolist():
        v_slice = parameters.layout.slices[v]
        centred = parameters.encodings[v].compute_blocks(values[v]) - parameters.mean[v_slice, None]
        blocks[v_slice] = np.where(is_missing[v], 0, centred)
    means = -batch.patterns.multiply_matrices(covariances, batch.take_subvectors(parameters.precision @ blocks))
    batch.put_subvectors(blocks, means)
    return blocks, means, covariances


def predict_cells(
    parameters: RankParameters,
    values: np.ndarray,
    callback: Callable[[int, np.ndarray, np.ndarray], None],
    target: int | None = None,
) -> None:
    """Call `callback` with a variable, some rows in which it is missing, and its probabilities `[cell, row]` there.

    The calls cover all missing values of the variable `target`, or else of all. The probabilities are then overwritten.
    """

    def process_batch(batch: Batch, _: int) -> None:
        blocks, means, covariances = _condition_blocks(parameters, batch, values.take(batch.rows, axis=1))
        buffer = _allocate_buffer(parameters, batch, np.float64)
        for selection in batch.iterate_variables():
            if target in (None, selection.v):
                precisions = invert_matrices(selection.get_diagonal_blocks(covariances))
                logits = _compute_logits(
                    parameters, selection, means[selection.vector_index], precisions, blocks, False, buffer
                )
                weights = np.exp(logits, out=logits)
                callback(selection.v, batch.rows[selection.rows], np.divide(weights, weights.sum(axis=0), out=weights))

    process_batches(parameters, np.isnan(values), process_batch)


def _iterate_chain(
    parameters: RankParameters,
    batch: Batch,
    means: np.ndarray,
    covariances: np.ndarray,
    blocks: np.ndarray,
    dtype: type,
) -> Iterator[tuple[Selection, np.ndarray]]:
    """Yield each variable of `batch` with its logits given the earlier ones. The caller then sets its `blocks`."""
    factors = np.linalg.cholesky(covariances.transpose(2, 0, 1)).transpose(1, 2, 0)
    buffer = _allocate_buffer(parameters, batch, dtype)
    residuals = np.zeros(means.shape, buffer.dtype)
    for selection in batch.iterate_variables():
        patterns, end = selection.patterns, selection.positions[:1].max(initial=0)
        loadings = factors[selection.positions, :end, selection.pattern_indices].transpose(0, 2, 1)
        mean = means[selection.vector_index] + patterns.multiply_matrices(
            loadings.astype(dtype), residuals[:end, selection.rows]
        )
        inverses = invert_matrices(selection.get_diagonal_blocks(factors))
        precisions = np.einsum("kip,kjp->ijp", inverses, inverses)
        yield selection, _compute_logits(parameters, selection, mean, precisions, blocks, True, buffer)
        deviations = blocks[parameters.layout.slices[selection.v], selection.rows] - mean
        residuals[selection.vector_index] = patterns.multiply_matrices(inverses, deviations)


def draw_missing_values(parameters: RankParameters, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return `values` with each missing value drawn, given the observed ones and the earlier draws in its row."""
    completed, seed = np.empty(values.shape), int(rng.integers(2**63))
    completed[:] = values

    def process_batch(batch: Batch, index: int) -> None:
        batch_rng = np.random.default_rng([seed, index])
        blocks, means, covariances = _condition_blocks(parameters, batch, values.take(batch.rows, axis=1))
        for (v, rows, *_), logits in _iterate_chain(parameters, batch, means, covariances, blocks, np.float32):
            cumulative = np.exp(np.maximum(logits, -80, out=logits), out=logits)  # subnormal results are slow
            for previous, current in pairwise(cumulative):  # several times as fast as cumsum
                current += previous
            thresholds = (1 - batch_rng.random(logits.shape[1], np.float32)) * cumulative[-1]
            cells = (cumulative < thresholds).sum(axis=0, dtype=np.uint16).astype(np.intp)
            blocks[parameters.layout.slices[v], rows] = parameters.bases[v].T.take(cells, axis=1)
            completed[v, batch.rows[rows]] = parameters.encodings[v].draw_values(cells, batch_rng)

    process_batches(parameters, np.isnan(values), process_batch)
    return completed


def compute_log_likelihoods(parameters: RankParameters, values: np.ndarray) -> np.ndarray:
    """Return each row's sum over its observed values of their log density, given the earlier observed ones."""
    logs, covariance = np.zeros(values.shape[1]), parameters.implied_covariance

    def process_batch(batch: Batch, _: int) -> None:
        blocks, covariances = np.zeros((len(parameters.mean), len(batch.rows))), batch.take_submatrices(covariance)
        means = np.zeros((len(covariances), len(batch.rows)))
        for selection, logits in _iterate_chain(parameters, batch, means, covariances, blocks, np.float64):
            v, rows = selection.v, selection.rows
            encoding, column = parameters.encodings[v], values[v, batch.rows[rows]]
            cells = encoding.find_cells(column)
            cell_logs = logits[cells, np.arange(len(cells))] - np.log(np.exp(logits).sum(axis=0))
            logs[batch.rows[rows]] += cell_logs + encoding.compute_log_densities(column, cells)
            blocks[parameters.layout.slices[v], rows] = parameters.bases[v].T.take(cells, axis=1)

    process_batches(parameters, ~np.isnan(values), process_batch)
    return logs
