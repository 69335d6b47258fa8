"""Fitting a `Correction`: a multinomial logistic regression of a variable's cell, shrunk towards the Gaussian model."""

import numpy as np

from cmsl.model.rank.parameters import Conditioning, Correction, RankParameters

_ROWS_PER_FIT = 3000
_MAX_CELLS = 300
_MAX_SLOPES = 400
_MAX_PRODUCTS_PER_ROW = 2000
_MAX_ITERATIONS = 15
_MIN_STEP = 1e-3
# The squared Newton decrement is twice the expected gain in log-likelihood. The first one is a score test of the
# Gaussian model, under which it averages less than the number of coefficients.
_MIN_FIRST_DECREMENT_RATIO = 0.75
_MIN_DECREMENT = 1.0
# The prior precisions. Slopes are in units of the residual's and the input's standard deviations.
_GAIN_PENALTY = 4.0
_OFFSET_PENALTY = 2.0
_SLOPE_PENALTY = 50.0


def fit_correction(
    parameters: RankParameters, v: int, given: Conditioning, cells: np.ndarray, blocks: np.ndarray, weights: np.ndarray
) -> Correction | None:
    """Return the correction of variable `v`, or None if the data do not need one.

    `cells` are its training cells, and `blocks[:, row]` the centred blocks of all variables.
    """
    basis, margin = parameters.bases[v], parameters.encodings[v].probabilities
    if not (len(given.inputs) and basis.size) or len(basis) > _MAX_CELLS:
        return None
    rows, weights = _subsample_rows(cells, inputs := blocks[given.inputs], weights)
    inputs, observed = inputs[:, rows], (cells[rows], np.arange(len(rows)))
    gaussian = np.dot(basis, given.coefficients @ inputs) + parameters.compute_curvatures(
        v, given.precision[:, :, None]
    )
    gaussian -= gaussian[observed]
    root = np.linalg.cholesky(given.precision)
    targets, size = basis @ root, len(root)
    if size * len(inputs) > _MAX_SLOPES or size**2 * len(inputs) > _MAX_PRODUCTS_PER_ROW:
        targets, size = targets[:, :0], 0
    penalties = np.repeat([_GAIN_PENALTY, _OFFSET_PENALTY, _SLOPE_PENALTY], [1, len(basis), size * len(inputs)])
    log_margin = np.log(margin.clip(1e-300))

    def unpack_coefficients(vector: np.ndarray) -> Correction:
        return Correction(
            float(vector[0]), vector[1 : 1 + len(basis)], vector[1 + len(basis) :].reshape(size, len(inputs))
        )

    def compute_loss(vector: np.ndarray) -> tuple[float, np.ndarray]:
        gain, offsets, slopes = unpack_coefficients(vector)
        logits = (1 + gain) * gaussian + np.dot(targets, slopes @ inputs) + (offsets + log_margin)[:, None]
        logits -= logits.max(axis=0)
        totals = (probabilities := np.exp(logits.clip(-50))).sum(axis=0)
        return weights @ (np.log(totals) - logits[observed]) + penalties @ vector**2 / 2, probabilities / totals

    def sum_features(masses: np.ndarray) -> np.ndarray:
        """Return the derivative of the logits by each coefficient, summed with the weights `masses[cell, row]`."""
        return np.concatenate(
            [[np.vdot(masses, gaussian)], masses.sum(axis=1), np.ravel(targets.T @ masses @ inputs.T)]
        )

    def compute_newton_step(vector: np.ndarray, probabilities: np.ndarray) -> tuple[np.ndarray, float]:
        masses, hessian = probabilities * weights, np.diag(penalties)
        offsets, slopes = slice(1, 1 + len(basis)), slice(1 + len(basis), None)
        means = targets.T @ probabilities
        seconds = np.tensordot(targets[:, :, None] * targets[:, None], masses, (0, 0))
        covariances = seconds - means[:, None] * (means * weights)
        products = (covariances[:, None] * inputs[:, None]) @ inputs.T  # indexed by [target, input, target, input]
        hessian[slopes, slopes] += products.reshape(hessian[slopes, slopes].shape)
        hessian[offsets, offsets] += np.diag(masses.sum(axis=1)) - masses @ probabilities.T
        cross = targets[:, :, None] * (masses @ inputs.T)[:, None] - np.tensordot(
            masses, means[:, None] * inputs, (1, 2)
        )
        hessian[offsets, slopes] = cross.reshape(len(basis), -1)
        hessian[0] += sum_features(masses * (gaussian - np.einsum("cr,cr->r", probabilities, gaussian)))
        masses[observed] -= weights
        gradient = sum_features(masses) + penalties * vector
        step = np.linalg.solve(np.triu(hessian) + np.triu(hessian, 1).T, gradient)
        return step, step @ gradient

    vector = np.zeros(len(penalties))
    loss, probabilities = compute_loss(vector)
    for iteration in range(_MAX_ITERATIONS):
        step, decrement = compute_newton_step(vector, probabilities)
        length = 1 / max(1, 1.5 * step[0] / (1 + vector[0]))  # saturated probabilities make the step far too long
        if not decrement > (_MIN_DECREMENT if iteration else _MIN_FIRST_DECREMENT_RATIO * len(vector)):
            break
        while (trial := compute_loss(vector - length * step))[0] > loss and length > _MIN_STEP:
            length /= 4
        if not trial[0] <= loss:
            break
        vector, (loss, probabilities) = vector - length * step, trial
    gain, offsets, slopes = unpack_coefficients(vector)
    return Correction(gain, offsets, root[:, :size] @ slopes) if vector.any() else None


def _subsample_rows(cells: np.ndarray, inputs: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return about `_ROWS_PER_FIT` rows, favouring rare cells and rare `inputs`, and weights that undo that."""
    if (row_count := np.count_nonzero(weights)) <= _ROWS_PER_FIT:
        return np.flatnonzero(weights), weights[weights > 0]
    totals = np.bincount(cells, weights)
    rarities = (weights.sum() / np.count_nonzero(totals) / totals.clip(1e-9))[cells]
    rates = np.minimum(
        1, (1 + rarities + np.einsum("ir,ir->r", inputs, inputs) / len(inputs)) * (_ROWS_PER_FIT / 3 / row_count)
    )
    rows = np.flatnonzero((np.random.default_rng(0).random(len(rates)) < rates) & (weights > 0))
    cells, weights = cells[rows], weights[rows] / rates[rows]
    return rows, weights * totals[cells] / np.bincount(cells, weights)[cells] * len(rows) / row_count
