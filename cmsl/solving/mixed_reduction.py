"""Reduce strongly decomposable graphs to chordal ones, so that no solver depends on variable types.

A graph is strongly decomposable if and only if it stays chordal when an auxiliary vertex is joined to exactly the
categorical variables (Leimer, 1989). That vertex has the last index, changes no score, and does not count towards
the clique limit.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from cmsl.instance import Instance
from cmsl.runtime.budget import Budget
from cmsl.runtime.jit import kernel, subroutine
from cmsl.runtime.jit.callback import Callback, bind_arguments, run_callback
from cmsl.scores.base import Scores, SetScore
from cmsl.scores.score_requests import REQUEST_COUNT, ScoreRequestBuffer
from cmsl.structures import sets
from cmsl.structures.graphs import Edge, GainFunction, find_best_forest


class _AugmentedScore(SetScore):
    """`original` with the auxiliary vertex. Sets with more than `size_limit` original variables are infeasible."""

    def __init__(self, original: SetScore, size_limit: int) -> None:
        self.name, self.n, self.magnitude = original.name, original.n + 1, original.magnitude
        self.max_size = self.n if size_limit == original.n else size_limit + (len(original.discrete) >= size_limit)
        self._original, self._size_limit = original, size_limit

    def score_set(self, members: tuple[int, ...]) -> float:
        return self._original.score_set(tuple(v for v in members if v < self._original.n))

    def score_batch(self, batch: np.ndarray, budget: Budget) -> Scores:
        original_sets = np.sort(np.where(batch == self._original.n, sets.PAD, batch), axis=1)[:, ::-1]
        if original_sets.shape[1] <= self._size_limit:
            return self._original.score_batch(original_sets, budget)
        scores, is_feasible = np.full(len(batch), -np.inf), original_sets[:, self._size_limit] == sets.PAD
        scores[is_feasible], largest_term = self._original.score_batch(
            original_sets[is_feasible, : self._size_limit], budget
        )
        return Scores(scores, largest_term)

    def build_score_callback(self, requests: ScoreRequestBuffer) -> Callback | None:
        original_requests = ScoreRequestBuffer.build(*requests.sets.shape)._replace(counters=requests.counters)
        callback = self._original.build_score_callback(original_requests)
        if callback is None:
            return None
        arguments = tuple(requests), tuple(original_requests), callback.target, self._original.n, self._size_limit
        return Callback.from_kernel(_bind_evaluator, arguments, callback)

    def count_candidates(self, max_size: int) -> int:
        """Forbidden edges exclude the auxiliary vertex from all sets with a continuous variable."""
        auxiliary_count = sets.count_sets(len(self._original.discrete), min(max_size - 1, self._size_limit))
        return sets.count_sets(self._original.n, min(max_size, self._size_limit)) + auxiliary_count

    def estimate_table_time(self, max_size: int) -> float:
        return self._original.estimate_table_time(min(max_size, self._size_limit))

    def compute_score_table(self, max_size: int, budget: Budget) -> Scores:
        """Colex order lists the sets without the auxiliary vertex before those with it. One table fills both."""
        n, size = self._original.n, min(max_size, self._size_limit)
        (scores, largest_term), sizes = (
            self._original.compute_score_table(size, budget),
            _compute_colex_sizes(n, min(max_size, n)),
        )
        table = np.full(len(sizes), -np.inf)
        table[sizes <= size] = scores
        return Scores(np.concatenate([table, table[sizes < max_size]]), largest_term)


@kernel
def _bind_evaluator(arguments: tuple, buffer: np.ndarray) -> int:
    return bind_arguments(_evaluate_requests, arguments, buffer)


@subroutine
def _evaluate_requests(arguments: tuple) -> None:
    (requested_sets, scores, counters), (original_sets, original_scores, _), target, auxiliary_vertex, size_limit = (
        arguments
    )
    for index in range(counters[REQUEST_COUNT]):
        size = 0
        for v in requested_sets[index]:
            original_sets[index, size] = v
            size += v != auxiliary_vertex and v != sets.PAD
        scores[index] = 0.0 if size <= size_limit else -np.inf
        for column in range(size if size <= size_limit else 0, requested_sets.shape[1]):
            original_sets[index, column] = sets.PAD
    run_callback(target[0], target[1])
    for index in range(counters[REQUEST_COUNT]):
        scores[index] += original_scores[index]


def _compute_colex_sizes(n: int, max_size: int) -> np.ndarray:
    """Return the size of each set of at most `max_size` of `n` variables, in colex order."""
    sizes_by_limit = [np.zeros(1, np.uint8)] * (max_size + 1)
    for _ in range(n):
        sizes_by_limit[1:] = [np.append(current, smaller + 1) for smaller, current in pairwise(sizes_by_limit)]
    return sizes_by_limit[max_size]


def add_auxiliary_vertex(instance: Instance) -> Instance:
    """Return an instance whose feasible graphs are those of `instance` plus the auxiliary edges, with equal scores."""
    if not instance.needs_strong_decomposability:
        return instance
    auxiliary_name = "+" * (1 + max(map(len, instance.names)))
    required = [(instance.names[v], auxiliary_name) for v, _ in get_auxiliary_edges(instance)]
    forbidden = [(name, auxiliary_name) for v, name in enumerate(instance.names) if v not in instance.score.discrete]
    penalty_offsets = dict.fromkeys(required, instance.edge_penalty) if instance.edge_penalty else {}
    return replace(
        instance,
        names=(*instance.names, auxiliary_name),
        score=_AugmentedScore(instance.score, instance.clique_limit),
        max_clique_size=None,
        observed_dataset=None,
        required=(*instance.required, *required),
        forbidden=(*instance.forbidden, *forbidden),
        edge_weights={**instance.edge_weights, **penalty_offsets},
    )


def get_auxiliary_edges(instance: Instance) -> list[Edge]:
    """Return the edges of the auxiliary vertex, or [] if `instance` needs none."""
    return [(v, instance.n) for v in sorted(instance.score.discrete)] if instance.needs_strong_decomposability else []


def remove_auxiliary_edges(instance: Instance, edges: Iterable[Edge]) -> list[Edge]:
    return [edge for edge in edges if instance.n not in edge]


def find_best_feasible_forest(instance: Instance, gains: GainFunction) -> Iterator[Edge]:
    """Yield the auxiliary edges, and then the best strongly decomposable forest of `instance`.

    In such a forest the categorical variables induce a forest, and the other edges form a forest
    even when all categorical variables are merged into one. The two can be chosen independently.
    """
    yield from get_auxiliary_edges(instance)
    categorical = np.array([v for v, _ in get_auxiliary_edges(instance)], int)
    others = np.setdiff1d(np.arange(instance.n), categorical)
    yield from find_best_forest(categorical, gains)
    link, link_gain = np.zeros_like(others), np.zeros(len(others))
    for v in categorical.tolist():
        new_gains = gains(v, others)
        link[new_gains > link_gain], link_gain = v, np.maximum(link_gain, new_gains)
    yield from find_best_forest(others, gains, (link, link_gain))
