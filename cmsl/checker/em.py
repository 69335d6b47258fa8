"""The checker's EM for the covariance of the blocks of `rank-bic`.

The iteration is part of the score's definition. With D dimensions and N samples, it starts from independent blocks,
and then imputes under R shrunk towards I by D² / (D² + N²), until no entry changes by `_TOLERANCE` / √N.
"""

import math

import numpy as np

from cmsl.checker.counts import EPSILON

_MAX_ITERATIONS = 100
_TOLERANCE = 0.01
_MAX_DIMENSIONS_PER_SAMPLE = 3  # above it, the start is the estimate
_SAFETY_FACTOR = 16
_VALUES_PER_CHUNK = 1 << 20


def estimate_covariance_root(
    blocks: np.ndarray, is_missing: np.ndarray, weights: np.ndarray, block_errors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the upper Cholesky factor of R, and the error of a log determinant of k dimensions at index k − 1.

    A worst-case bound would multiply the condition numbers of all iterations, so the error is measured. A second run
    takes the rows in reverse, with noise of the size `block_errors`. By interlacing, the log determinants of
    k dimensions differ by at most the sum of the k largest |ln λ| over the two estimates' generalised eigenvalues λ.
    """
    root = np.linalg.cholesky(_run_em(blocks, is_missing, weights), upper=True)
    noisy_blocks = blocks + np.random.default_rng(0).normal(0, block_errors, blocks.shape)
    other_root = np.linalg.cholesky(_run_em(noisy_blocks[::-1], is_missing[::-1], weights[::-1]), upper=True)
    inverse = np.linalg.inv(root)
    differences = np.sort(2 * np.abs(np.log(np.linalg.svdvals(other_root @ inverse))))[::-1]
    # Both runs may round an entry of R alike, which the second term covers.
    return root, np.cumsum(_SAFETY_FACTOR * differences + 4 * EPSILON * np.linalg.svdvals(inverse) ** 2)


def _run_em(blocks: np.ndarray, is_missing: np.ndarray, weights: np.ndarray) -> np.ndarray:
    total, identity = math.fsum(weights), np.eye(dimension := blocks.shape[1])
    mean, covariance = _run_iteration(blocks, is_missing, weights, np.zeros(dimension), identity)
    shrinkage = dimension**2 / (dimension**2 + total**2)
    for _ in range(_MAX_ITERATIONS if dimension <= _MAX_DIMENSIONS_PER_SAMPLE * total else 0):
        previous, precision = covariance, np.linalg.inv((1 - shrinkage) * covariance + shrinkage * identity)
        mean, covariance = _run_iteration(blocks, is_missing, weights, mean, precision)
        if np.abs(covariance - previous).max() < _TOLERANCE / math.sqrt(total):
            break
    return covariance


def _run_iteration(
    blocks: np.ndarray, is_missing: np.ndarray, weights: np.ndarray, mean: np.ndarray, precision: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the next mean and R. Given the rest of a row, its missing entries m have the covariance K_mm⁻¹."""
    dimension, total, missing_counts = len(mean), math.fsum(weights), is_missing.sum(axis=1)
    deviations, scatter = np.where(is_missing, 0, blocks - mean), np.eye(dimension)
    gradients = deviations @ precision
    for count in np.unique(missing_counts[missing_counts > 0]).tolist():
        group = np.flatnonzero(missing_counts == count)
        for rows in np.array_split(group, 1 + len(group) * count**2 // _VALUES_PER_CHUNK):
            missing = np.nonzero(is_missing[rows])[1].reshape(-1, count)
            entries = missing[:, :, None] * dimension + missing[:, None, :]
            variances = np.linalg.inv(precision.ravel()[entries])
            deviations[rows[:, None], missing] = -np.matvec(variances, gradients[rows[:, None], missing])
            variances *= weights[rows, None, None]
            scatter += np.bincount(entries.ravel(), variances.ravel(), dimension**2).reshape(scatter.shape)
    shift = weights @ deviations / total
    deviations = (deviations - shift) * np.sqrt(weights)[:, None]
    return mean + shift, (scatter + deviations.T @ deviations) / (total + 1)
