"""A subproblem, and the family of sets that can be complete in its counterexamples."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from cmsl.checker.problem import CATEGORICAL_SCORES, CheckerProblem
from cmsl.errors import VerificationError

INFEASIBLE = -(2**62)
"""The value of a set that is complete in no counterexample."""
type Completions = Callable[[np.ndarray], np.ndarray]


class SetFamily(NamedTuple):
    """Sets by size, from the empty one, with all of their subsets and every single variable.

    `members` is ascending and padded with -1. `subsets[i, j]` is set i minus its member j, or the empty set.
    """

    members: np.ndarray
    subsets: np.ndarray
    values: np.ndarray

    def contains_edge(self, edge: frozenset[int]) -> np.ndarray:
        return np.isin(self.members, list(edge)).sum(axis=1) == 2

    def restrict_to(self, keep: np.ndarray) -> SetFamily:
        """Return the single variables, and the sets in the mask `keep` whose subsets are all in it."""
        sizes = (self.members >= 0).sum(axis=1)
        keep = keep | (sizes <= 1)
        for size in range(2, sizes.max() + 1):
            keep[sizes == size] &= keep[self.subsets[sizes == size]].all(axis=1)
        return SetFamily(self.members[keep], (np.cumsum(keep) - 1)[self.subsets[keep]], self.values[keep])


@dataclass(frozen=True)
class Subproblem:
    """The graphs with the `required` edges and a value above `claim`. If `sets` is None, all are candidates."""

    required: set[frozenset[int]]
    weights: np.ndarray
    forbidden: np.ndarray
    claim: int
    sets: SetFamily | None = None


def compute_values(problem: CheckerProblem, node: Subproblem, sets: np.ndarray) -> np.ndarray:
    """Return each set's score minus its members' scores, plus its edge weights, which so count once in a graph."""
    values, weights = np.full(len(sets), INFEASIBLE), np.zeros(len(sets))
    largest_sum = 0.0  # float64 adds integers exactly while every partial sum is below 2^53
    is_feasible = (sets < problem.real_count).sum(axis=1) <= problem.clique_limit
    for first, second in combinations(sets.T, 2) if node.forbidden.any() or node.weights.any() else ():
        is_feasible &= ~node.forbidden[first, second]
        weights += (pair_weights := node.weights[first, second])
        largest_sum += np.abs(pair_weights).max(initial=0)
    statistics, rows = problem.score_sets(sets[is_feasible]), np.flatnonzero(is_feasible)
    if problem.score.name in CATEGORICAL_SCORES:
        # Later variables fit no better than the saturated model, and gain at most all positive weights.
        upper_bounds = statistics[0] + problem.saturated_fit - statistics[1] - problem.singles.sum()
        max_reward = node.weights.clip(0).sum(dtype=float) / 2
        is_viable = upper_bounds / problem.unit + max_reward > node.claim - 1 / problem.unit
        statistics, rows = statistics[:, is_viable], rows[is_viable]
    if largest_sum >= 2**53:
        raise VerificationError("the weights of the edges are too large to add exactly")
    scores, sets = statistics[0], sets[rows]
    values[rows] = problem.to_units(scores - problem.singles[sets].sum(axis=1)) + weights[rows].astype(int)
    problem.record_arithmetic_error(scores, sets)
    return values


def extend_sets(sets: np.ndarray, n: int) -> np.ndarray:
    """Return each of `sets` extended by each variable above its last, in lexicographic order."""
    row, added = np.nonzero(np.arange(n) > (sets[:, -1:] if sets.shape[1] else np.full((len(sets), 1), -1)))
    return np.column_stack([sets[row], added]).astype(np.int16)


def pad_rows(rows: np.ndarray, width: int, padding: int) -> np.ndarray:
    return np.pad(rows, ((0, 0), (0, width - rows.shape[1])), constant_values=padding)


def find_rows(sets: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Return the row in `sets` of each of `queries`, or -1."""
    key_type = f"S{2 * sets.shape[1]}"
    keys, query_keys = (np.ascontiguousarray(part, ">i2").view(key_type)[:, 0] for part in (sets, queries))
    order = np.argsort(keys, kind="stable")
    matches = order[np.searchsorted(keys[order], query_keys).clip(max=len(keys) - 1)]
    return np.where(keys[matches] == query_keys, matches, -1)


def generate_family(problem: CheckerProblem, node: Subproblem, completions: Completions | None = None) -> SetFamily:
    """Return the feasible sets C, dropping those where value(C) + `completions`(C) is at most the claim.

    That sum bounds every graph in which C is complete, since C can come first in its perfect ordering.
    """
    level, offset = np.arange(problem.n)[:, None], 1
    parts = [(level[:1, :0], level[:1, :0], np.zeros(1, int)), (level, 0 * level, np.zeros(problem.n, int))]
    while len(level):
        candidates, subsets = extend_sets(level, problem.n), list[np.ndarray]()
        for omitted in range(candidates.shape[1]):
            subset_rows = find_rows(level, np.delete(candidates, omitted, axis=1))
            is_found = subset_rows >= 0
            candidates, subsets = candidates[is_found], [rows[is_found] for rows in (*subsets, subset_rows)]
        values = compute_values(problem, node, candidates)
        keep = values > INFEASIBLE
        if completions:
            keep[keep] = values[keep] + completions(candidates[keep]) > node.claim
        parts.append((candidates[keep], offset + np.column_stack(subsets)[keep], values[keep]))
        level, offset = candidates[keep], offset + len(level)

    def stack_levels(field: int, padding: int) -> np.ndarray:
        return np.vstack([pad_rows(part[field], len(parts) - 2, padding) for part in parts[:-1]]).astype(np.int32)

    return SetFamily(stack_levels(0, -1), stack_levels(1, 0), np.concatenate([part[2] for part in parts]))
