"""The threshold on the gains of parent set choices, and the interface of a scan of all choices."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cmsl.runtime.budget import Budget
from cmsl.runtime.jit import inline
from cmsl.runtime.jit.atomic import fetch_and_increment
from cmsl.runtime.jit.bits import find_lowest_bit
from cmsl.structures.sets import PAD

_SLOT_COUNT = 32


class GainThreshold(NamedTuple):
    """For (v, P): `base[v]` + `edge_penalties[v, u]` for each u in P + `multipliers` of v's clusters that P meets.

    No penalty or multiplier is negative, so the threshold never decreases as P grows.
    """

    base: np.ndarray
    edge_penalties: np.ndarray
    clusters: np.ndarray
    """For each variable, the clusters that contain it, as bits in 64-bit words."""
    multipliers: np.ndarray


def build_constant_threshold(base: np.ndarray) -> GainThreshold:
    """Return the threshold that is `base[v]` for every parent set of v."""
    n = len(base)
    return GainThreshold(base, np.zeros((n, n)), np.zeros((n, 0), np.int64), np.zeros(0))


@inline
def evaluate_threshold(threshold: GainThreshold, v: int, members: np.ndarray, size: int) -> float:
    """Return the threshold for `v` with the parents `members[:size]`, ignoring `v` itself among them."""
    value = threshold.base[v]
    for index in range(size):
        value += threshold.edge_penalties[v, members[index]]
    for word in range(threshold.clusters.shape[1]):
        cluster_bits = 0
        for index in range(size):
            cluster_bits |= threshold.clusters[members[index], word] if members[index] != v else 0
        cluster_bits &= threshold.clusters[v, word]
        while cluster_bits:
            value += threshold.multipliers[64 * word + find_lowest_bit(cluster_bits)]
            cluster_bits &= cluster_bits - 1
    return value


class SetFilter(NamedTuple):
    """P is excluded if s(P) − `costs` of its members + `multipliers` of the clusters that it meets < `min_score`.

    So is every superset of an excluded set.
    """

    min_score: float
    costs: np.ndarray
    clusters: np.ndarray
    """As in `GainThreshold`."""
    multipliers: np.ndarray


NO_FILTER = SetFilter(-np.inf, np.zeros(0), np.zeros((0, 0), np.int64), np.zeros(0))


@inline
def is_excluded(set_filter: SetFilter, score: float, members: np.ndarray, size: int) -> bool:
    """Return whether `set_filter` excludes the set `members[:size]`, whose score is at most `score`."""
    for index in range(size):
        score -= set_filter.costs[members[index]]
    for word in range(set_filter.clusters.shape[1]):
        cluster_bits = 0
        for index in range(size):
            cluster_bits |= set_filter.clusters[members[index], word]
        while cluster_bits and score < set_filter.min_score:
            score += set_filter.multipliers[64 * word + find_lowest_bit(cluster_bits)]
            cluster_bits &= cluster_bits - 1
    return score < set_filter.min_score


class ScanResult(NamedTuple):
    """For each variable, the choices with the largest excess over the threshold: one in each of a few hash slots."""

    excess: np.ndarray
    """(variable, slot)."""
    members: np.ndarray
    """(variable, slot, position): the parents in any order, possibly with the variable itself."""
    deterministic_time: np.ndarray
    """Each thread's counted work so far, in seconds. The array is shared by all threads."""


@inline
def record_choice(result: ScanResult, v: int, excess: float, members: np.ndarray, size: int) -> None:
    """Store the parents `members[:size]` of `v` in their hash slot, unless it holds a larger `excess`."""
    slot = 0
    for index in range(size):
        slot += members[index] * (2 * index + 1)
    slot &= _SLOT_COUNT - 1
    if not excess >= result.excess[v, slot]:
        return
    stored, is_better = result.members[v, slot], excess > result.excess[v, slot]
    for index in range(len(stored)):  # the lexicographically larger set wins a tie, regardless of thread order
        member = members[index] if index < size else PAD
        if member < stored[index] and not is_better:
            return
        is_better |= member > stored[index]
        stored[index] = member
    result.excess[v, slot] = excess


@inline
def exceeds_work_limit(result: ScanResult, work_limit: float) -> bool:
    """Return whether the deterministic time of all threads together exceeds `work_limit`."""
    total = 0.0
    for thread_time in result.deterministic_time:
        total += thread_time
    return total > work_limit


def scan_in_threads(n: int, max_parents: int, run: Callable[[ScanResult, tuple], None], budget: Budget) -> ScanResult:
    """Call `run(result, (thread, task_counter, stop_flag))` on each thread with its own result, and merge them."""
    times, shared = np.zeros(budget.threads), (np.zeros(1, np.int64), budget.stop_flag)
    excess = np.full((len(times), n, _SLOT_COUNT), -np.inf)
    members = np.full((*excess.shape, max_parents + 1), PAD, np.int32)
    budget.run_parallel(lambda thread: run(ScanResult(excess[thread], members[thread], times), (thread, *shared)))
    return merge_results(excess, members, times)


def merge_results(excess: np.ndarray, members: np.ndarray, times: np.ndarray) -> ScanResult:
    """Merge the results that are stacked in `excess` and `members`, with the tie rule of `record_choice`."""
    winner = np.lexsort((*np.moveaxis(members, 3, 0)[::-1], excess), axis=0)[-1:]
    return ScanResult(excess.max(axis=0), np.take_along_axis(members, winner[..., None], 0)[0], times)


class ScanRequest(NamedTuple):
    """The parameters of one scan."""

    threshold: GainThreshold
    relaxation: np.ndarray
    """The excess that each variable's choices may have without being reported. A larger one reduces the work."""
    max_parents: int
    known_parent_count: int
    """Choices with at most this many parents are known not to exceed the threshold."""
    work_limit: float
    """The scan is aborted once its deterministic time exceeds this."""
    is_sample: bool
    """Whether only to estimate the deterministic time, from a sample of the choices."""
    set_filter: SetFilter = NO_FILTER
    """The scan may skip the parent sets that this excludes."""
    part: tuple[int, int] = (0, 1)
    """An index and a count. The merged results of all indices are the result of the scan."""


@inline
def claim_task(request: ScanRequest, task_counter: np.ndarray) -> int:
    """Return the next task index of `request.part` that no thread has claimed."""
    part_index, part_count = request.part
    return part_index + part_count * fetch_and_increment(task_counter)


class ParentSetScan(ABC):
    """A search over the parent set choices (v, P) of a score, each with the gain s(P + v) − s(P)."""

    max_gains: np.ndarray
    """An upper bound on the gain of each variable."""
    error: float
    """The maximum by which rounding can understate a gain."""
    uses_set_filter = False

    @abstractmethod
    def scan_choices(self, request: ScanRequest, budget: Budget) -> ScanResult:
        """Return a result such that no choice exceeds the threshold by more than `error` + max(excess, relaxation).

        The empty parent set is exempt, and so is any choice that gains no more than it.
        """
