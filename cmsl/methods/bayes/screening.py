"""Screening by the Bayesian-network bound on all 2^n sets."""

import math
from typing import NamedTuple

import numpy as np

from cmsl.methods.bayes.bound import MAX_VARIABLES, BayesBound, UndominatedParentSets
from cmsl.methods.bayes.moralisation import moralise_network
from cmsl.methods.candidate_generation import generate_candidates
from cmsl.methods.local import LocalSearch
from cmsl.search.state import Search
from cmsl.structures import sets

_MAX_CACHED_VARIABLES = 25  # above this, rescoring the survivors is better than storing two tables at once


class BNTables(NamedTuple):
    """Tables indexed by bit mask, in which bit v stands for the variable `order[v]`.

    `values` may be -inf for a set that no graph at the search's threshold contains.
    """

    order: np.ndarray
    values: np.ndarray | None
    bound: BayesBound


def estimate_bn_memory(n: int) -> float:
    """Return the bytes that `screen_by_bn_bound` needs for `n` variables."""
    return math.inf if n > MAX_VARIABLES else (17 if n <= _MAX_CACHED_VARIABLES else 9) * 2**n


def compute_bn_tables(search: Search, local: LocalSearch, keep_values: bool = False) -> BNTables:
    """Bound `search` by the optimal Bayesian network, and start `local` from that network."""
    objective, order = search.objective, np.arange(search.n)
    if search.screened_family is None and search.cached_dense_values is None and objective.max_size == search.n:
        # Counting is twice as fast with the variables of least entropy first: their rows merge soonest.
        order = np.argsort(-objective.singleton_scores[:-1], kind="stable")
        table = objective.select(order.tolist()).compute_pruned_table(search.screening_floor)
    else:
        table = search.dense_values(prune_below_cutoff=True)
    search.progress.report("Bayesian-network bound")
    parents = UndominatedParentSets.from_values(table, search.budget)
    cached_table = table if keep_values or search.n <= _MAX_CACHED_VARIABLES else None
    del table
    bound = BayesBound.build(parents, search.budget, search.progress)
    if proof := search.context.proof:
        proof.log_screening(bound.completion[0], "bayes")
    search.bound(bound.completion[0])
    if not search.is_proven:
        local.climb_from_edges(*(order[np.array(edges, int)] for edges in moralise_network(bound.build_network())))
    return BNTables(order, cached_table, bound)


def screen_by_bn_bound(search: Search, local: LocalSearch) -> None:
    """Call `compute_bn_tables`, and screen the candidate family of `search`."""
    order, cached_table, bound = compute_bn_tables(search, local)
    if search.is_proven:
        return
    objective, inverse_order = search.objective, np.append(np.argsort(order), sets.PAD)

    def get_values(batch: np.ndarray) -> np.ndarray:
        return objective.values(batch) if cached_table is None else cached_table[sets.to_masks(inverse_order[batch])]

    def get_completions(batch: np.ndarray) -> np.ndarray:
        return bound.completion[sets.to_masks(inverse_order[batch])]

    family = generate_candidates(search, get_values, get_completions, objective.max_size)
    assert family is not None
    search.screen(family)
