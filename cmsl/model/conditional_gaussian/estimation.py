"""Closed-form parameter estimates from complete data, under the prior of a score.

For N samples, n continuous variables, and a clique with q cells and the scatter matrix S about its cell means:

    with a prior      a cell has the probability (count + ess / q) / (N + ess), and the covariance is
                      (T + S) / (N + α_w − n − 1) for the prior scale T. Cell means are shrunk, and S changes with them,
                      as in cg-bge (docs/scores.md).
    without a prior   count / N and S / N.

An unobserved cell has the overall mean, and a constant column is a point mass. The distribution is normal, so its tails
are lighter than those of BGe's predictive t distribution.
"""

import numpy as np

from cmsl.model.conditional_gaussian.parameters import CliqueStatistics, Parameters, compute_table_shapes
from cmsl.scores.base import SetScore
from cmsl.scores.mixed import MixedBGe, MixedBIC, MixedScore
from cmsl.scores.registry import SCORES, get_score_keywords
from cmsl.structures.dataset import Dataset
from cmsl.structures.solution import Solution


def build_mixed_score(score: SetScore, dataset: Dataset | None = None) -> MixedScore:
    """Return the conditional-Gaussian score with the prior of `score`, on `dataset` or else on `score.data`."""
    dataset = dataset or score.data
    assert dataset is not None
    prior = {name: value for name, value in get_score_keywords(score).items() if name in MixedBGe.hyperparameters}
    return MixedBGe(dataset, **prior) if SCORES[score.name].has_prior else MixedBIC(dataset)


def estimate_parameters(score: MixedScore, graph: Solution, smoothing: float | None = None) -> Parameters:
    """Return the posterior mean under cg-bge, or the maximum likelihood estimate under cg-bic."""
    dataset, moments = score.data, score.gaussian.moments
    mean, deviation = np.zeros((2, score.n))
    mean[dataset.continuous], deviation[dataset.continuous] = moments.mean, moments.deviation
    prior_smoothing, shrinkage = 0.0, 1.0
    if isinstance(score, MixedBGe):
        prior_smoothing, shrinkage = (
            score.ess,
            dataset.sample_count / (dataset.sample_count + score.alpha_w - score.gaussian.n - 1),
        )
    index_of, cliques = {name: v for v, name in enumerate(dataset.names)}, []
    for clique, shape in zip(graph.cliques, compute_table_shapes(graph, dataset.variables), strict=True):
        members = tuple(index_of[name] for name in clique)
        cells, counts = np.zeros(1, int), np.array([dataset.sample_count])
        if shape:
            codes = [dataset.columns[v] for v in members if v in score.discrete]
            counts = np.bincount(np.ravel_multi_index(codes, shape), dataset.weights) / dataset.draw_count
            cells, counts = np.flatnonzero(counts), counts[counts > 0]
        sds = deviation[[v for v in members if v not in score.discrete]]
        shifts, scatter = np.zeros((len(cells), len(sds))), np.zeros((len(sds), len(sds)))
        if sds.any():
            factor, _, means = score.compute_scatter(members)
            shifts[:, sds > 0], scatter[np.ix_(sds > 0, sds > 0)] = means * bool(shape), factor.T @ factor
        counts = counts.astype(np.int64) if dataset.draw_count == 1 else counts
        cliques.append(CliqueStatistics(cells, counts, shifts * sds, shrinkage * scatter * np.outer(sds, sds)))
    smoothing = prior_smoothing if smoothing is None else float(smoothing)
    return Parameters(graph, dataset.variables, smoothing, mean, cliques)
