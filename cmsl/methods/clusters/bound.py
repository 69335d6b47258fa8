"""The upper bound given by multipliers on clusters."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cmsl.runtime.jit import kernel
from cmsl.scores.supersets.thresholds import GainThreshold, SetFilter, evaluate_threshold
from cmsl.structures import sets
from cmsl.structures.sets import PAD


@dataclass(frozen=True, eq=False)
class ClusterBound:
    """`clusters[k, v]` marks the members of cluster k. The bound is valid once `best_gains` covers every choice."""

    clusters: np.ndarray
    multipliers: np.ndarray
    best_gains: np.ndarray

    @property
    def value(self) -> float:
        """The upper bound, including a margin for rounding."""
        rounding_error = 1e-12 * (np.abs(self.best_gains).sum() + (self.multipliers @ self.clusters).sum())
        return float(self.best_gains.sum() - self.multipliers.sum() + rounding_error)

    def raise_gains(self, amounts: np.ndarray) -> ClusterBound:
        """Return a copy with `amounts` added to `best_gains`."""
        return ClusterBound(self.clusters, self.multipliers, self.best_gains + amounts)

    @cached_property
    def threshold(self) -> GainThreshold:
        """The threshold that a choice exceeds by exactly its violation of `best_gains`."""
        is_pair = self.clusters.sum(axis=1) == 2
        edge_penalties = self.clusters[is_pair].T * self.multipliers[is_pair] @ self.clusters[is_pair]
        np.fill_diagonal(edge_penalties, 0)
        base = self.best_gains - self.multipliers @ self.clusters
        return GainThreshold(base, edge_penalties, _pack_clusters(self.clusters[~is_pair]), self.multipliers[~is_pair])

    def build_set_filter(self, cutoff: float, singleton_scores: np.ndarray) -> SetFilter:
        """Return the filter that excludes a set if its value plus `bound_completions` is below `cutoff`.

        No edge may have a positive weight, so that a set's value is at most its score minus its `singleton_scores`.
        """
        costs = self.best_gains + singleton_scores
        return SetFilter(cutoff - self.value, costs, _pack_clusters(self.clusters), self.multipliers)

    def evaluate_thresholds(self, children: np.ndarray, parents: np.ndarray) -> np.ndarray:
        """Return `threshold` for each choice (`children[i]`, `parents[i]`)."""
        return _evaluate_batch(self.threshold, children, parents, sets.get_sizes(parents))

    def bound_completions(self, batch: np.ndarray) -> np.ndarray:
        """Return, for each set in `batch`, an upper bound on what the other variables add if it comes first.

        They are charged the multiplier of every cluster that is disjoint from the set, and of no other.
        """
        return self.value + _sum_set_terms(
            np.ascontiguousarray(self.clusters.T), self.multipliers, self.best_gains, batch
        )


def _pack_clusters(clusters: np.ndarray) -> np.ndarray:
    bits = np.zeros((clusters.shape[1], 8 * -(-len(clusters) // 64)), np.uint8)
    packed = np.packbits(clusters.T, axis=1, bitorder="little")
    bits[:, : packed.shape[1]] = packed
    return bits.view("<i8")


@kernel
def _evaluate_batch(
    threshold: GainThreshold, children: np.ndarray, parents: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    values = np.empty(len(children))
    for index in range(len(children)):
        values[index] = evaluate_threshold(threshold, children[index], parents[index], sizes[index])
    return values


@kernel
def _sum_set_terms(members: np.ndarray, multipliers: np.ndarray, gains: np.ndarray, batch: np.ndarray) -> np.ndarray:
    """Return, for each set, the multipliers of the clusters that it intersects minus its members' `gains`."""
    totals, is_covered = np.zeros(len(batch)), np.zeros(len(multipliers), np.bool_)
    for row in range(len(batch)):
        for cluster in range(len(multipliers)):
            is_covered[cluster] = False
        for v in batch[row]:
            if v != PAD:
                totals[row] -= gains[v]
                for cluster in range(len(multipliers)):
                    is_covered[cluster] |= members[v, cluster]
        for cluster in range(len(multipliers)):
            totals[row] += multipliers[cluster] * is_covered[cluster]
    return totals
