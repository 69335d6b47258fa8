"""Optimize the multipliers of the cluster bound, on a growing pool of parent set choices.

The optimal multipliers are the dual solution of the cluster LP (Jaakkola, Sontag, Globerson and Meila, 2010). Here
each variable takes its choices with probabilities proportional to exp((gain + multipliers) / temperature). A choice
enters a cluster that contains its child and none of its parents. Coordinate descent sets each multiplier so that a
mass of 1 enters its cluster, and the temperature decreases. Any multipliers give a valid bound, so soundness does
not depend on this module.
"""

import math
from collections.abc import Callable
from itertools import count

import numpy as np

from cmsl.methods.clusters.bound import ClusterBound
from cmsl.methods.clusters.pool import ParentChoicePool
from cmsl.runtime.jit import kernel
from cmsl.scores.supersets.thresholds import ScanResult
from cmsl.search.state import Search
from cmsl.structures import sets
from cmsl.structures.graphs import find_perfect_ordering

_INITIAL_TEMPERATURE = 0.03  # as a fraction of the largest gain
_MIN_TEMPERATURE = 1e-5  # as a fraction of the largest gain
_FINAL_TEMPERATURE = 0.01  # as a fraction of the optimality gap per variable
_RESTART_FACTOR = 100.0
_COOLING_RATE = 0.8
_SWEEP_COUNT = 12
_ROUNDS_PER_EXTENSION = 8
_MAX_SCALED_COST = 16  # choices whose reduced cost exceeds this many temperatures are ignored
_MAX_STEP = 3.0
_MIN_VIOLATION = 0.02
_MIN_SUPPORT = 0.003  # the probability above which a choice is used for separation
_MIN_EXTENSION_SUPPORT = 0.2  # the probability above which its neighbours are added to the pool


class MultiplierOptimizer:
    """Each variable takes a mixture of choices, subject to some member of each cluster having no parent in it."""

    def __init__(self, search: Search, max_size: int, before_step: Callable[[float], None]) -> None:
        self._before_step = before_step
        self._search, n = search, search.n
        self._pool = ParentChoicePool(search.objective, max_size)
        self._pool.add_neighbours(find_perfect_ordering(n, search.best.edges))
        self._scale = max(1.0, float(self._pool.gains.max()))
        self._temperature = _INITIAL_TEMPERATURE * self._scale
        self.bound = self._build_bound(np.zeros((0, n), bool), np.zeros(0))[0]
        """The lowest bound so far. Its `best_gains` is valid only for the choices in the pool."""

    def add_scan_result(self, result: ScanResult) -> None:
        """Add the choices in `result` to the pool, and optimize again."""
        n, slot_count, width = result.members.shape
        children, members = np.repeat(np.arange(n, dtype=np.int32), slot_count), result.members.reshape(-1, width)
        parents = -np.sort(-np.where(members == children[:, None], sets.PAD, members), axis=1)
        self._pool.add_choices(children, parents[:, : max(1, sets.get_sizes(parents).max())])
        self.optimize_multipliers()

    def optimize_multipliers(self, extend: bool = False) -> None:
        """Run one annealing schedule. With `extend`, periodically add the neighbours of probable choices."""
        search, pool = self._search, self._pool
        search.progress.report("pricing clusters")
        clusters, multipliers, temperature = self.bound.clusters, self.bound.multipliers, self._temperature
        self.bound, costs = self._build_bound(clusters, multipliers)
        for round_count in count(1):
            search.budget.check()
            self._before_step(0.0)  # one round is short, but their total time is unpredictable
            active = np.flatnonzero((costs < _MAX_SCALED_COST * temperature) | (pool.gains == 0))
            active, multipliers = active[np.argsort(pool.children[active], kind="stable")], multipliers.copy()
            starts = np.searchsorted(pool.children[active], np.arange(search.n + 1))
            parents, scaled_costs = pool.parents[active], costs[active] / temperature
            probabilities = _update_multipliers(starts, parents, scaled_costs, clusters, multipliers, temperature)
            clusters, multipliers = clusters[multipliers > 0], multipliers[multipliers > 0]
            if extend and round_count % _ROUNDS_PER_EXTENSION == 0:
                pool.add_neighbours(pool.get_choices(active[probabilities > _MIN_EXTENSION_SUPPORT]))
                self.bound = self._build_bound(self.bound.clusters, self.bound.multipliers)[0]
            bound, costs = self._build_bound(clusters, multipliers)
            self.bound = min(self.bound, bound, key=lambda candidate: candidate.value)
            temperature *= _COOLING_RATE
            gap = min(bound.value - search.best.value, self._scale)
            if temperature < max(_FINAL_TEMPERATURE * gap / search.n, _MIN_TEMPERATURE * self._scale):
                break
            support, masses = active[probabilities > _MIN_SUPPORT], probabilities[probabilities > _MIN_SUPPORT]
            violated = _separate_clusters(pool.children[support], pool.get_parent_masks(support), masses)
            distinct = {cluster.tobytes(): cluster for cluster in (*clusters, *violated[violated.any(axis=1)])}
            clusters = np.array(list(distinct.values()), bool).reshape(-1, search.n)
            multipliers = np.pad(multipliers, (0, len(clusters) - len(multipliers)))
        self._temperature = min(_INITIAL_TEMPERATURE * self._scale, _RESTART_FACTOR * temperature)

    def _build_bound(self, clusters: np.ndarray, multipliers: np.ndarray) -> tuple[ClusterBound, np.ndarray]:
        """Return the bound with the smallest `best_gains` valid for the pool, and each choice's reduced cost."""
        pool, best_gains = self._pool, np.zeros(self._search.n)
        bound = ClusterBound(clusters[multipliers > 0], multipliers[multipliers > 0], best_gains.copy())
        reduced_gains = pool.gains - bound.evaluate_thresholds(pool.children, pool.parents)
        np.maximum.at(best_gains, pool.children, reduced_gains)
        return bound.raise_gains(best_gains), best_gains[pool.children] - reduced_gains


@kernel
def _update_multipliers(
    starts: np.ndarray,
    parents: np.ndarray,
    costs: np.ndarray,
    clusters: np.ndarray,
    multipliers: np.ndarray,
    temperature: float,
) -> np.ndarray:
    """Run coordinate descent on `multipliers`, and return each choice's probability. `starts[v]` is v's first."""
    n, weights = clusters.shape[1], np.empty(len(costs))
    totals, masses = np.zeros(n), np.empty(n)
    enters = np.zeros((len(clusters), len(weights)), np.bool_)
    for v in range(n):
        for choice in range(starts[v], starts[v + 1]):
            weights[choice] = math.exp(-min(costs[choice], 100.0))
            totals[v] += weights[choice]
            for cluster in range(len(clusters)):
                enters[cluster, choice] = clusters[cluster, v]
                for u in parents[choice]:
                    if u == sets.PAD or not enters[cluster, choice]:
                        break
                    enters[cluster, choice] = not clusters[cluster, u]
    for _ in range(_SWEEP_COUNT):
        for cluster in range(len(clusters)):
            total_mass, variance = 0.0, 1e-12
            for v in range(n):
                if clusters[cluster, v]:
                    masses[v] = totals[v] = 0.0
                    for choice in range(starts[v], starts[v + 1]):
                        masses[v] += weights[choice] * enters[cluster, choice]
                        totals[v] += weights[choice]
                    fraction = masses[v] / totals[v]
                    total_mass, variance = total_mass + fraction, variance + fraction * (1 - fraction)
            # Newton's step on the logarithm, which is exact while all fractions are small.
            total_mass = max(total_mass, 1e-12)
            step = -math.log(total_mass) * min(total_mass / variance, 2.0)
            min_step = -multipliers[cluster] / temperature
            step = max(min(step, _MAX_STEP), -_MAX_STEP, min_step)
            multipliers[cluster] = 0.0 if step == min_step else multipliers[cluster] + step * temperature
            increase = math.exp(step) - 1
            for v in range(n):
                if clusters[cluster, v] and step:
                    totals[v] += increase * masses[v]
                    for choice in range(starts[v], starts[v + 1]):
                        weights[choice] *= (1 + increase * enters[cluster, choice]) / totals[v]
                    totals[v] = 1.0
    for v in range(n):
        for choice in range(starts[v], starts[v + 1]):
            weights[choice] /= totals[v]
    return weights


@kernel
def _separate_clusters(children: np.ndarray, parents: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """From each variable, grow a cluster greedily by the member that minimizes the mass entering it."""
    n = parents.shape[1]
    clusters, change = np.zeros((n, n), np.bool_), np.empty(n)
    for start in range(n):
        cluster, is_disjoint = clusters[start], np.ones(len(probabilities), np.bool_)
        mass, vertex, change[:] = 0.0, start, 1.0
        min_mass, best_size, join_sizes = 1 - _MIN_VIOLATION, -1, np.full(n, n)
        for size in range(n):
            mass += change[vertex]
            cluster[vertex], join_sizes[vertex] = True, size
            if mass < min_mass:
                min_mass, best_size = mass - _MIN_VIOLATION, size
            elif best_size >= 0:
                break
            for choice in range(len(probabilities)):
                if is_disjoint[choice] and (parents[choice, vertex] or children[choice] == vertex):
                    # The choice stops entering, or starts to; adding any of its parents would then stop it.
                    is_disjoint[choice], probability = not parents[choice, vertex], probabilities[choice]
                    if not is_disjoint[choice]:
                        change[children[choice]] -= probability
                    if cluster[children[choice]]:
                        for u in range(n):
                            change[u] -= parents[choice, u] * (probability if is_disjoint[choice] else -probability)
            min_change = np.inf
            for u in range(n):
                if not cluster[u] and change[u] < min_change:
                    min_change, vertex = change[u], u
            if min_change >= 1 - _MIN_SUPPORT:  # no variable is adjacent to the cluster
                break
        for u in range(n):
            cluster[u] = join_sizes[u] <= best_size
    return clusters
