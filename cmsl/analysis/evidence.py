"""Temper edge losses and probabilities under `rank-bic`, where missing values leave some pairs few samples.

The score treats every pair as if N samples had both variables, so a pair with N_ab samples has its differences
inflated by N / N_ab. Its penalty is inflated too, so a well-observed edge a – b can replace a path a – c – b.
"""

import math
from functools import cached_property

import numpy as np

from cmsl.instance import Instance
from cmsl.scores.blocks import sum_blocks
from cmsl.scores.rank import RankBIC
from cmsl.structures.dataset import NamedEdge

_MIN_VARIANCE_RATIO = 4 / 3  # below it, the posterior itself weighs the path against the edge well enough
_MAX_PATH_COUNT = 16
_MAX_SAMPLE_RATIO = 8  # the prior's part of the log odds is multiplied as well
_MIN_RESOLVED_PROBABILITY = 1e-9


class PairEvidence:
    """The evidence on the pairs of `instance`, whose score is `score`."""

    def __init__(self, instance: Instance, score: RankBIC) -> None:
        self._instance, self._score = instance, score
        self._indices = {name: v for v, name in enumerate(instance.names)}
        self.unobserved_pairs = {(instance.names[u], instance.names[v]) for u, v in score.find_unobserved_pairs()}
        self._fixed_pairs = {*instance.required, *instance.forbidden, *self.unobserved_pairs}

    @classmethod
    def from_instance(cls, instance: Instance) -> PairEvidence | None:
        """Return None unless `instance` has missing values under `rank-bic`, and allows edges."""
        if isinstance(score := instance.score, RankBIC) and instance.clique_limit > 1:
            return cls(instance, score) if score.data.incomplete_mask.any() else None
        return None

    def get_fraction(self, edge: NamedEdge) -> float:
        """Return N_ab / N, up to 1. It is 0 for a pair that is never observed together."""
        u, v = map(self._indices.__getitem__, edge)
        return 0.0 if edge in self.unobserved_pairs else round(self._score.get_evidence_fraction(u, v), 9)

    def compute_max_log_odds(self, edge: NamedEdge) -> float:
        """Return the weakest evidence for `edge` against a path a – c – b with a rarely observed pair, or infinity.

        The path implies r_ab = r_ac r_bc. By the delta method, the difference has a variance of about 1 / N_ab +
        r_bc² / N_ac + r_ac² / N_bc. The evidence is N_ab I(a; b | c), divided by the growth of that variance.
        """
        a, b = map(self._indices.__getitem__, edge)
        counts, squares = self._score.pair_counts, self._squared_correlations
        ratios = 1 + squares[b] * (counts[a, b] / counts[a] - 1).clip(0)
        ratios += squares[a] * (counts[a, b] / counts[b] - 1).clip(0)
        ratios[[a, b]], log_odds = 1, math.inf
        for c in np.argsort(-ratios)[:_MAX_PATH_COUNT].tolist():
            if ratios[c] > _MIN_VARIANCE_RATIO:
                ac, bc, abc, single = map(self._compute_log_determinant, ([a, c], [b, c], [a, b, c], [c]))
                log_odds = min(log_odds, float(counts[a, b] / ratios[c]) * max(0.0, ac + bc - abc - single) / 2)
        return log_odds

    def temper_probability(self, edge: NamedEdge, probability: float) -> float:
        """Return `probability` with the data's part of its log odds multiplied by N_ab / N.

        Log odds for the edge are then at most `compute_max_log_odds`.
        """
        u, v = map(self._indices.__getitem__, edge)
        penalty, prior = self._score.penalties[u, v], self._instance.edge_weights.get(edge, 0.0)
        if edge in self._fixed_pairs or not penalty:  # a constant column has no penalty
            return probability
        resolved = min(max(probability, _MIN_RESOLVED_PROBABILITY), 1 - _MIN_RESOLVED_PROBABILITY)
        log_odds, prior = math.log(resolved / (1 - resolved)), prior - self._instance.edge_penalty
        if resolved > probability:  # too small to compute, as for a pair that gains nothing
            log_odds = min(log_odds, prior - penalty)
        # More than N samples only count against an edge: the rivals of a likely one may have fewer.
        ratio = self._score.pair_counts[u, v] / self._score.sample_count
        ratio = min(ratio, 1 if max(log_odds, log_odds - prior) > 0 else _MAX_SAMPLE_RATIO)
        # The penalty is ln(N) / 2 per parameter, where N_ab samples justify ln(N_ab) / 2. This corrects one parameter.
        tempered = prior + ratio * (log_odds - prior) - math.log(min(ratio, 1)) / 2
        if tempered > 0:
            tempered = min(tempered, self.compute_max_log_odds(edge))
        result = (1 + math.tanh(tempered / 2)) / 2
        return result if abs(result - probability) > 2 * _MIN_RESOLVED_PROBABILITY else probability

    @cached_property
    def _squared_correlations(self) -> np.ndarray:
        """For each pair, the sum of its squared canonical correlations, up to 1."""
        sizes = np.diff(self._score.starts)
        return sum_blocks(sum_blocks(self._score.covariance**2, sizes).T, sizes).clip(max=1)

    def _compute_log_determinant(self, members: list[int]) -> float:
        dimensions = self._score.get_dimensions(members)
        return float(np.linalg.slogdet(self._score.covariance[np.ix_(dimensions, dimensions)])[1])
