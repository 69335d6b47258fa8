"""Edge frequencies of the chains, with batch-means standard errors and a convergence diagnostic."""

from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np

from cmsl.analysis.posterior.metropolis import END

_MIN_BATCHES = 4  # per chain; adjacent batches are merged at twice this count
_MAX_CHAIN_RANGE = 0.1
_MAX_VARIANCE_RATIO = 0.02


class EdgeCounts(NamedTuple):
    """The number of graphs that contain each edge. The first code is `END`, which counts all graphs."""

    codes: np.ndarray
    counts: np.ndarray

    @classmethod
    def merge_counts(cls, parts: Sequence[EdgeCounts]) -> EdgeCounts:
        codes, indices = np.unique(np.concatenate([part.codes for part in parts]), return_inverse=True)
        return cls(codes, np.bincount(indices, np.concatenate([part.counts for part in parts])))

    def get_frequencies(self, codes: np.ndarray) -> np.ndarray:
        frequencies = np.zeros(len(codes))
        frequencies[np.searchsorted(codes, self.codes)] = self.counts / self.counts[0]
        return frequencies


class EdgeEstimates(NamedTuple):
    codes: np.ndarray
    probabilities: np.ndarray
    errors: np.ndarray
    disputed: np.ndarray
    """True for the edges on which the chains disagree."""


class ChainSummary:
    """One chain's edge counts in batches of equal length, and about `sample_count` evenly spaced graphs."""

    def __init__(self, best_graph: np.ndarray, sample_count: int) -> None:
        self._best_graph, self._sample_count = best_graph, sample_count
        self.batches: list[EdgeCounts] = []
        self.samples: list[np.ndarray] = []
        self.graph_count = self.best_graph_count = self._round_count = 0
        self._rounds_per_batch = self._thinning = 1

    def add_trace(self, trace: np.ndarray) -> None:
        """Count the graphs that one round of `run_chain` wrote to `trace`."""
        ends = np.flatnonzero(trace == END)
        if not len(ends):
            return
        starts, length = np.append(0, ends[:-1] + 1), len(self._best_graph)
        candidates = trace[starts[ends - starts == length, None] + np.arange(length)]
        self.best_graph_count += int((candidates == self._best_graph).all(axis=1).sum())
        for index in range(-self.graph_count % self._thinning, len(ends) if self._sample_count else 0, self._thinning):
            self.samples.append(trace[starts[index] : ends[index]].copy())
        while len(self.samples) > 2 * self._sample_count:
            self.samples, self._thinning = self.samples[::2], 2 * self._thinning
        counts = EdgeCounts(*np.unique(trace, return_counts=True))
        if self._round_count % self._rounds_per_batch:
            counts = EdgeCounts.merge_counts([self.batches.pop(), counts])
        self.batches.append(counts)
        self.graph_count, self._round_count = self.graph_count + len(ends), self._round_count + 1
        if self._round_count == 2 * _MIN_BATCHES * self._rounds_per_batch:
            self.batches = [EdgeCounts.merge_counts(pair) for pair in batched(self.batches, 2, strict=True)]
            self._rounds_per_batch *= 2


def estimate_edges(summaries: list[ChainSummary]) -> EdgeEstimates:
    """Return the mean over the chains, with the larger of the between-chain and between-batch standard errors."""
    totals = [EdgeCounts.merge_counts(summary.batches) for summary in summaries]
    codes = EdgeCounts.merge_counts(totals).codes
    chain_means = np.array([total.get_frequencies(codes) for total in totals])
    mean, chain_variance = chain_means.mean(axis=0), chain_means.var(axis=0, ddof=1)
    batches = [batch for summary in summaries for batch in summary.batches]
    weights = np.array([batch.counts[0] for batch in batches])
    batch_means = np.array([batch.get_frequencies(codes) for batch in batches])
    batch_variance = weights @ (batch_means - mean) ** 2 / weights.sum()
    variance = np.maximum(chain_variance / len(chain_means), batch_variance / (len(batches) - 1))
    # The second test is that of Gelman and Rubin (1992), for a potential scale reduction of about 1.01.
    disputed = np.ptp(chain_means, axis=0) > _MAX_CHAIN_RANGE
    disputed &= chain_variance > _MAX_VARIANCE_RATIO * mean * (1 - mean)
    return EdgeEstimates(codes[1:], mean[1:], np.maximum(np.sqrt(variance), 1 / weights.sum())[1:], disputed[1:])
