"""The strength of each edge under `rank-bic`, from the score's own covariance."""

import math

import numpy as np

from cmsl.model.rank.parameters import BlockLayout
from cmsl.model.strengths import CORRELATION, INFORMATION, Strength
from cmsl.scores.rank import RankBIC
from cmsl.structures.solution import Solution

_MIN_MONOTONE_FRACTION = 0.25  # of an edge's information; with less, it is U-shaped and has no sign


def compute_strengths(score: RankBIC, graph: Solution) -> tuple[Strength, ...]:
    """Return the partial correlation of two normal scores, or else the blocks' information, given all other blocks."""
    layout = BlockLayout(graph, np.diff(score.starts))
    precision = layout.compute_precision(score.covariance)

    def measure_edge(u: int, w: int) -> tuple[str, float]:
        covariance, size = np.linalg.inv(precision[np.ix_(*[layout.get_dimensions([u, w])] * 2)]), layout.sizes[u]
        first, second, both = (
            np.linalg.slogdet(part)[1] for part in (covariance[:size, :size], covariance[size:, size:], covariance)
        )
        information = max(0.0, float(first + second - both) / 2)
        if 0 < size < len(covariance) and all(score.data.variables[v].block_type != "indicator" for v in (u, w)):
            correlation = float(covariance[0, size] / math.sqrt(covariance[0, 0] * covariance[size, size]))
            if len(covariance) == 2 or -math.log1p(-(correlation**2)) / 2 >= _MIN_MONOTONE_FRACTION * information:
                return CORRELATION, correlation
        return INFORMATION, information

    return tuple(Strength(edge, *measure_edge(*pair)) for edge, pair in zip(graph.edges, layout.edges, strict=True))
