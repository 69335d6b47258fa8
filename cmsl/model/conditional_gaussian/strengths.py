"""The strength of each edge of a graph in a dataset."""

import math
from functools import cache

import numpy as np

from cmsl.model.conditional_gaussian.estimation import build_mixed_score
from cmsl.model.strengths import CORRELATION, INFORMATION, Strength
from cmsl.scores.base import DataScore, SetScore
from cmsl.scores.categorical import CountScore
from cmsl.scores.gaussian import GaussianScore
from cmsl.scores.mixed import MixedScore
from cmsl.structures.graphs import build_neighbour_sets
from cmsl.structures.solution import Solution


def compute_strengths(score: SetScore, graph: Solution) -> tuple[Strength, ...]:
    """Return the strength of each edge of `graph`, or () unless `score` is defined directly on its dataset."""
    if not isinstance(score, DataScore):
        return ()
    if not isinstance(score, CountScore | GaussianScore | MixedScore):  # these already have the statistics
        score = build_mixed_score(score)
    index_of, continuous = {name: v for v, name in enumerate(graph.variables)}, set(score.data.continuous)
    pairs = [(index_of[first], index_of[second]) for first, second in graph.edges]
    neighbours, precision = build_neighbour_sets(score.n, pairs), dict[tuple[int, int], float]()
    # The precision of a decomposable model is that of its cliques minus that of its separators.
    for groups, sign in ((graph.cliques, 1), (graph.separators, -1)) if continuous else ():
        for members in (tuple(index_of[name] for name in group) for group in groups):
            varying, covariance = _compute_covariance(score, members)
            for (row, column), entry in np.ndenumerate(np.linalg.inv(covariance)):
                key = varying[row], varying[column]
                precision[key] = precision.get(key, 0.0) + sign * entry
    entropy = cache(lambda members: _compute_entropy(score, tuple(sorted(members))))

    def measure_edge(u: int, w: int) -> tuple[str, float]:
        if {u, w} <= continuous:
            scale = math.sqrt(precision.get((u, u), 1) * precision.get((w, w), 1))
            return CORRELATION, float(-precision.get((u, w), 0.0) / scale) + 0.0
        given = frozenset(neighbours[u] & neighbours[w])
        information = entropy(given | {u}) + entropy(given | {w}) - entropy(given | {u, w}) - entropy(given)
        return INFORMATION, max(0.0, information)

    return tuple(Strength(edge, *measure_edge(*pair)) for edge, pair in zip(graph.edges, pairs, strict=True))


def _compute_covariance(score: DataScore, members: tuple[int, ...]) -> tuple[list[int], np.ndarray]:
    """Return the non-constant continuous `members`, and their standardised covariance under the prior of `score`."""
    if isinstance(score, GaussianScore):
        varying = [v for v in members if score.moments.deviation[v]]
        return varying, score.get_covariance(varying)
    if isinstance(score, MixedScore) and (varying := score.get_varying_members(members)):
        factor = score.compute_scatter(members)[0]
        return varying, factor.T @ factor
    return [], np.zeros((0, 0))


def _compute_entropy(score: DataScore, members: tuple[int, ...]) -> float:
    """Return the entropy of `members`, up to a term for each continuous variable, which cancels."""
    if isinstance(score, MixedScore):
        data, categorical = score.count_score.data, score.get_count_indices(members)
    else:
        data, categorical = score.data, members
    frequencies = np.bincount(data.compute_cell_indices(categorical)[0], data.weights) / data.weights.sum()
    frequencies = frequencies[frequencies > 0]
    eigenvalues = np.linalg.eigvalsh(_compute_covariance(score, members)[1]).clip(1e-16)
    return float(np.log(eigenvalues).sum() / 2 - frequencies @ np.log(frequencies))
