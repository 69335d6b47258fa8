"""An upper bound on the Gaussian scores of all chordal graphs, from a few factorisations of the covariance M.

Along a perfect ordering of a graph G, the log residual variances sum to ln det M_G. Of all positive definite matrices
that equal M on the diagonal blocks and on the edges of G, M_G has the largest determinant (Dempster, 1972). So any such
matrix gives a lower bound on ln det M_G, and M itself gives the likelihood of the complete graph.

A better one is B + Y. The *base* B is M plus an *offset* Z that is 0 on the diagonal blocks. Y is −Z on the edges of G,
and arbitrary on its other pairs. With K = B⁻¹, the eigenvalues e of K Y have Σ e² ≤ s² = ‖K‖₂² ‖Y‖_F². If s ≤ r < 1,
then ln(1 + e) ≥ e − κ e² for each of them, where κ = (−r − ln(1 − r)) / r², and so

    ln det M_G ≥ ln det B + tr(K Y) − κ s².

Both tr(K Y) and s² are sums over the pairs of variables. A fractional knapsack therefore bounds them for all graphs
whose edges have a given total penalty. This holds for any offset and any scaling of M, so neither has to be optimal.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from cmsl.runtime.cost_model import COSTS
from cmsl.scores.base import BoundRequest

_EIGENVALUE_ERROR = 1e-14  # times the dimension and the largest eigenvalue; covers the rounding of the entries too
_RELATIVE_MARGIN = 1e-8  # for each dimension of a log determinant
_MIN_PENALTY = 1e-6
_GRID_SIZE = 2048
_SCALING_ITERATIONS = 20
_SCALING_POWER = 16
_ADMM_ITERATIONS = 4
_ADMM_STEP = 0.4
_PENALTY_SCALES = 2 ** np.arange(3, -5, -0.25)
_OFFSET_DAMPING, _LIMIT_DAMPING = 0.65, 0.4  # the second-order optimum is too large for κ and for s ≤ r
_RADII = (0.3, 0.5, 0.7, 0.85)


class GaussianTerms(NamedTuple):
    """A score in which variable v gains, from its parents P and with the residual covariance R,

    −`weight` ln det R − `weight_slope` (|P| ln det R + ln det M_P) − Σ over u in P of `penalties[u, v]`.
    """

    get_covariance: Callable[[], np.ndarray]
    starts: np.ndarray
    """Variable v has the rows `starts[v]` to `starts[v + 1]` of M, and at least one."""
    min_eigenvalue: float
    """A positive lower bound for the submatrix of every clique that has a score, known without a factorisation."""
    weight: float
    penalties: np.ndarray | float
    weight_slope: float = 0.0
    """Must be 0 unless every variable has one row."""


def compute_gaussian_bound(terms: GaussianTerms, request: BoundRequest) -> float:
    """Return an upper bound on the total gain of every graph that `request` describes."""
    n, dimension = len(terms.starts) - 1, int(terms.starts[-1])
    if not n:
        return 0.0
    margin = _RELATIVE_MARGIN * terms.weight * dimension
    if COSTS.eigendecomposition_time * dimension**3 > request.max_time:
        return margin + _compute_coarse_bound(terms, request)
    covariance = terms.get_covariance()
    eigenvalues, vectors = _decompose_matrix(covariance)
    if eigenvalues[0] <= 0:
        return margin + _compute_coarse_bound(terms, request)
    # No residual variance of v is below that given all other variables, and det M_P is a product of such variances.
    rewards = terms.weight_slope * np.log(vectors**2 @ (1 / eigenvalues))[terms.starts[:-1]]
    penalties = terms.penalties + request.edge_penalty - rewards - rewards[:, None]
    pairs = np.triu_indices(n, 1)
    # The knapsack needs positive penalties, so `correction` adds back the amounts by which they are raised.
    correction = _sum_largest((_MIN_PENALTY - penalties[pairs]).clip(0), request.max_edge_count)
    penalties = penalties.clip(_MIN_PENALTY)
    totals = _sum_largest(penalties[pairs], request.max_edge_count) * np.linspace(0, 1, _GRID_SIZE) ** 2
    log_determinants = np.full(_GRID_SIZE, np.log(eigenvalues).sum())
    if n > 1 and COSTS.offset_search_time * dimension**2 <= request.max_time:
        scales = _compute_scales(vectors / eigenvalues @ vectors.T)
        scaled = covariance * scales * scales[:, None]
        for offset, limits in _generate_offsets(scaled, terms.starts, penalties / terms.weight):
            bounds = _bound_log_determinants(scaled + offset, offset, terms.starts, limits, penalties, totals)
            log_determinants = np.maximum(log_determinants, bounds - 2 * np.log(scales).sum())
    # Each graph has a total penalty between two consecutive `totals`.
    return float(margin + correction - np.min(totals[:-1] + terms.weight * log_determinants[1:]))


def _compute_coarse_bound(terms: GaussianTerms, request: BoundRequest) -> float:
    """Bound the total gain by `min_eigenvalue`, and by ln det M if M is regular and its Cholesky factor affordable."""
    dimension, log_variance = int(terms.starts[-1]), math.log(terms.min_eigenvalue)  # no residual variance is lower
    log_determinant = dimension * log_variance
    if COSTS.cholesky_time * dimension**3 <= request.max_time:
        covariance = terms.get_covariance()
        shift = _EIGENVALUE_ERROR * dimension * max(1.0, np.trace(covariance))  # as in `_decompose_matrix`
        with suppress(np.linalg.LinAlgError):
            factor = np.linalg.cholesky(covariance - shift * np.eye(dimension))
            log_determinant = max(log_determinant, 2 * float(np.log(factor.diagonal()).sum()))
    max_reward = -2 * terms.weight_slope * log_variance - float(np.min(terms.penalties)) - request.edge_penalty
    return request.max_edge_count * max(0.0, max_reward) - terms.weight * log_determinant


def _decompose_matrix(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues and eigenvectors of a matrix that is below `matrix` by more than any rounding error.

    Subtracting a positive definite matrix raises no residual variance, so the bounds remain valid.
    """
    eigenvalues, vectors = np.linalg.eigh(matrix)
    return eigenvalues - _EIGENVALUE_ERROR * len(matrix) * max(1.0, eigenvalues[-1]), vectors


def _sum_largest(values: np.ndarray, count: int) -> float:
    return float(np.sort(values)[::-1][:count].sum())


def _sum_blocks(matrix: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return, for each two variables, the sum of their block of `matrix`."""
    if len(matrix) == len(starts) - 1:
        return matrix
    return np.add.reduceat(np.add.reduceat(matrix, starts[:-1]), starts[:-1], axis=1)


def _bound_log_determinants(
    base: np.ndarray,
    offset: np.ndarray,
    starts: np.ndarray,
    limits: np.ndarray,
    penalties: np.ndarray,
    totals: np.ndarray,
) -> np.ndarray:
    """Return a lower bound on ln det M_G for the graphs whose `penalties` sum to at most each of `totals`.

    On a pair with no edge, Y is a multiple of K whose norm is at most the pair's entry in `limits`.
    """
    bounds, pairs = np.full(len(totals), -np.inf), np.triu_indices(len(penalties), 1)
    eigenvalues, vectors = _decompose_matrix(base)
    if eigenvalues[0] <= 0:
        return bounds
    precision, squared_norm = vectors / eigenvalues @ vectors.T, eigenvalues[0] ** -2
    precision_squares, products, offset_squares = (
        2 * _sum_blocks(entries, starts)[pairs] for entries in (precision**2, precision * offset, offset**2)
    )
    max_multiples, costs = limits[pairs] / np.sqrt(precision_squares / 2 + 1e-100), penalties[pairs]

    def maximise_sum(absent_values: np.ndarray, edge_values: np.ndarray) -> np.ndarray:
        increments = (edge_values - absent_values).clip(0)
        order = np.argsort(-increments / costs)
        cost_sums, increment_sums = (np.append(0, np.cumsum(array[order])) for array in (costs, increments))
        return np.asarray(absent_values.sum() + np.interp(totals, cost_sums, increment_sums))

    for radius in _RADII:
        curvature = (-radius - math.log1p(-radius)) / radius**2 * squared_norm
        multiples = np.minimum(0.5 / curvature, max_multiples)
        absent_squares = multiples**2 * precision_squares
        is_within_radius = squared_norm * maximise_sum(absent_squares, offset_squares) <= radius**2
        losses = maximise_sum(
            curvature * absent_squares - multiples * precision_squares, curvature * offset_squares + products
        )
        bounds = np.where(is_within_radius, np.maximum(bounds, np.log(eigenvalues).sum() - losses), bounds)
    return bounds


def _compute_scales(precision: np.ndarray) -> np.ndarray:
    """Return small scales for the rows of M under which `precision` has a norm near 1. Then s² overestimates least."""
    scales = np.sqrt(np.diag(precision))
    for _ in range(_SCALING_ITERATIONS):
        eigenvalues, vectors = np.linalg.eigh(precision / scales / scales[:, None])
        scales *= (vectors**2 @ eigenvalues**_SCALING_POWER) ** (0.5 / _SCALING_POWER)
    return scales * math.sqrt(np.linalg.eigvalsh(precision / scales / scales[:, None])[-1])


def _generate_offsets(
    covariance: np.ndarray, starts: np.ndarray, penalties: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield offsets for graphs from sparse to dense, each with a limit on the norm of each pair's block of Y.

    An offset maximises the second-order approximation of the bound under a multiple of `penalties`. That is the dual
    of the perspective relaxation of the l0-penalised likelihood, and ADMM solves it in the eigenbasis of K.
    """
    eigenvalues, vectors = np.linalg.eigh(covariance)
    inverses = 1 / eigenvalues.clip(1)
    precision, hessian = vectors * inverses @ vectors.T, np.outer(inverses, inverses)
    owners = np.repeat(np.arange(len(penalties)), np.diff(starts))
    consensus, multipliers = np.zeros((2, *covariance.shape))
    for scale in _PENALTY_SCALES:
        limits = np.sqrt(scale * penalties * (1 - np.eye(len(penalties))))
        for _ in range(_ADMM_ITERATIONS):
            rotated = vectors.T @ (consensus - multipliers) @ vectors / (hessian / _ADMM_STEP + 1 - hessian)
            target = vectors @ (rotated * (1 - hessian)) @ vectors.T + multipliers
            unclipped = target + precision * (1 + 1 / _ADMM_STEP)
            factors = limits / np.sqrt(_sum_blocks(unclipped**2, starts) + 1e-100)
            consensus = unclipped * factors.clip(_ADMM_STEP / (1 + _ADMM_STEP), 1)[owners][:, owners] - precision
            multipliers = target - consensus
        offset = np.where(owners < owners[:, None], vectors @ rotated @ vectors.T, 0)
        yield _OFFSET_DAMPING * (offset + offset.T), _LIMIT_DAMPING * limits
