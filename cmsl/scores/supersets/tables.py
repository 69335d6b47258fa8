"""The exhaustive scan: every parent set choice among the sets of a score table."""

import numpy as np

from cmsl.runtime.budget import Budget
from cmsl.runtime.jit import kernel
from cmsl.runtime.jit.atomic import is_set
from cmsl.scores.supersets.thresholds import (
    GainThreshold,
    ScanResult,
    evaluate_threshold,
    record_choice,
    scan_in_threads,
)
from cmsl.structures import sets


def scan_table(table: np.ndarray, max_size: int, threshold: GainThreshold, budget: Budget) -> ScanResult:
    """Compare every choice among the sets of the colex `table` with `threshold`."""
    n = len(threshold.base)

    def run_thread(result: ScanResult, worker: tuple) -> None:
        start, end = (len(table) * part // budget.threads for part in (worker[0], worker[0] + 1))
        first_set = sets.unrank_range(n, max_size, start, start + 1)[0]
        _scan_sets(table, sets.get_count_table(n, max_size), first_set, start, end, threshold, result, budget.stop_flag)

    return scan_in_threads(n, max_size - 1, run_thread, budget)


@kernel
def _scan_sets(
    table: np.ndarray,
    set_counts: np.ndarray,
    members: np.ndarray,
    start: int,
    end: int,
    threshold: GainThreshold,
    result: ScanResult,
    stop_flag: np.ndarray,
) -> None:
    max_size, size = len(members), 0
    for member in members:
        size += member != sets.PAD
    for rank in range(start, end):
        if is_set(stop_flag):
            return
        rank_shift = 0  # the change in rank when each later member moves up one index
        for index in range(size - 1, -1, -1):
            v = members[index]
            gain = table[rank] - table[rank + rank_shift - set_counts[v, max_size - index]]
            if gain > threshold.base[v]:
                record_choice(result, v, gain - evaluate_threshold(threshold, v, members, size), members, size)
            if index:
                rank_shift += set_counts[v, max_size - index + 1] - set_counts[v, max_size - index]
        size = sets.advance_set(members, size)
