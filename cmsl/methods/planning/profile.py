"""The facts about a search that planning depends on, and the estimates that follow from them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from cmsl.methods import dp, sparse_dp
from cmsl.methods.bayes.screening import estimate_bn_memory
from cmsl.methods.lattice.program import estimate_lp_memory
from cmsl.methods.planning.stages import FinishedStage
from cmsl.runtime.cost_model import CostModel
from cmsl.runtime.memory import get_available_bytes
from cmsl.search.state import Search
from cmsl.structures import sets
from cmsl.structures.graphs import get_max_clique_size

_MAX_COUNTED_SIZE = 64  # larger sets only add to counts that are already infeasibly large


@dataclass(frozen=True)
class ProblemProfile:
    """A snapshot of a search on `n` variables with cliques of up to `max_size`. All times are deterministic."""

    n: int
    max_size: int
    estimate_scoring_time: Callable[[int], float]
    """From a size to the time for the table of all sets up to that size."""
    count_candidates: Callable[[int], int]
    """From a size to an upper bound on the number of feasible sets up to that size."""
    available_bytes: float
    dp_bytes: float
    screened_set_counts: Sequence[int] | None = None
    """The number of sets of each size that survived screening."""
    time_limit: float | None = None
    """The user's time limit, in wall-clock seconds."""
    required_edge_count: int = 0
    incumbent_clique_size: int = 2
    has_upper_bound: bool = False
    needs_certificate: bool = False
    allows_cluster_bound: bool = True
    history: Sequence[FinishedStage] = ()

    @classmethod
    def from_search(cls, search: Search, history: Sequence[FinishedStage] = ()) -> ProblemProfile:
        objective, needs_certificate = search.objective, search.context.proof is not None
        return cls(
            n=search.n,
            max_size=objective.max_size,
            estimate_scoring_time=objective.estimate_table_time,
            count_candidates=objective.score.count_candidates,
            available_bytes=get_available_bytes(),
            dp_bytes=dp.estimate_memory(search),
            screened_set_counts=None
            if search.screened_family is None
            else np.bincount(search.screened_family.sizes).tolist(),
            time_limit=search.budget.deadline.time_limit,
            required_edge_count=len(objective.required),
            incumbent_clique_size=get_max_clique_size(search.n, search.best.edges),
            has_upper_bound=search.upper_bound < math.inf,
            needs_certificate=needs_certificate,
            allows_cluster_bound=not needs_certificate or objective.score.has_checkable_scan,
            history=tuple(history),
        )

    @property
    def set_count(self) -> int:
        """The number of sets within the clique limit, or some number above 2^63."""
        return sets.count_sets(self.n, min(self.max_size, _MAX_COUNTED_SIZE))

    def estimate_dp_time(self, costs: CostModel) -> float:
        """Estimate the dynamic program without scoring; infinite if its table does not fit in memory."""
        if self.dp_bytes >= self.available_bytes:
            return math.inf
        counts = self.screened_set_counts or [math.comb(self.n, size) for size in range(self.max_size + 1)]
        return sum(
            count * (costs.dp_split_time * 3.0 ** (self.n - size) + costs.dp_state_time * 2.0 ** (self.n - size))
            for size, count in enumerate(counts)
        )

    def estimate_lp_time(self, costs: CostModel, max_size: int) -> float:
        """Estimate scoring all sets up to `max_size` and the LP on them; infinite if they do not fit in memory."""
        size = min(max_size, _MAX_COUNTED_SIZE)
        smaller_count, count = map(self.count_candidates, (size - 1, size))
        listing_bytes = (12 + 4 * size) * sets.count_sets(self.n, size)  # including the infeasible sets
        if max(listing_bytes, estimate_lp_memory(self.n, count, smaller_count, max_size)) >= self.available_bytes:
            return math.inf
        return self.estimate_scoring_time(max_size) + costs.lp_dual_value_time * count * self.n

    def estimate_bn_time(self, costs: CostModel) -> float:
        """Estimate scoring and the Bayesian-network bound on all 2^n sets; infinite if they do not fit in memory."""
        if estimate_bn_memory(self.n) >= self.available_bytes:
            return math.inf
        return self.estimate_scoring_time(self.max_size) + costs.bn_set_time * 2**self.n

    def estimate_sparse_dp_time(self, costs: CostModel) -> float:
        """Estimate scoring and the sparse dynamic program on an easy problem; infinite if its tables do not fit."""
        if sparse_dp.estimate_memory(self.n) >= self.available_bytes:
            return math.inf
        scoring_time = self.estimate_scoring_time(self.max_size) if self.screened_set_counts is None else 0.0
        return scoring_time + costs.sparse_set_time * 2**self.n + costs.sparse_search_time

    def estimate_pricing_time(self, costs: CostModel) -> float:
        """Estimate the search for the multipliers of the cluster bound."""
        return self.estimate_reward_slowdown(costs) * max(costs.min_pricing_time, costs.pricing_pair_time * self.n**2)

    def estimate_reward_slowdown(self, costs: CostModel) -> float:
        return costs.reward_slowdown if 4 * self.required_edge_count >= self.n else 1
