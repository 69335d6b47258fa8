"""A scan of parent sets in parts, on the workers of a Dask cluster."""

from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from typing import NamedTuple

import numpy as np

from cmsl.errors import CmslError
from cmsl.runtime.budget import Budget
from cmsl.runtime.pool import Pool
from cmsl.runtime.progress import ProgressTracker
from cmsl.scores.supersets.thresholds import ParentSetScan, ScanRequest, ScanResult, merge_results

_PARTS_PER_SLOT = 16  # a dead worker's part is repeated, and the last part leaves the other slots idle

type ScanPool = Pool[ScanJob, ScanResult]


class ScanJob(NamedTuple):
    scan: ParentSetScan
    request: ScanRequest
    version: str
    """Of the client's cmsl. Another version may divide the scan differently, and so leave choices out."""


class ScanRunner:
    """Scans each part on one thread of a worker."""

    def __init__(self, slot_count: int) -> None:
        self._budget = Budget(threads=1)

    def run_job(self, job: ScanJob) -> ScanResult:
        """Return the result of the part in `job`. A part that `close` interrupts raises `SearchInterrupted`."""
        if job.version != _get_version():
            raise CmslError(f"a worker has cmsl {_get_version()}, and the client has {job.version}")
        return job.scan.scan_choices(job.request, self._budget)

    def close(self) -> None:
        self._budget.deadline.stop()


class DistributedScan(ParentSetScan):
    """Runs `scan` on `pool`. A part without a result is scanned locally, and `add_note` gets the reason."""

    def __init__(
        self, scan: ParentSetScan, pool: ScanPool, progress: ProgressTracker, add_note: Callable[[str], None]
    ) -> None:
        self.max_gains, self.error, self.uses_set_filter = scan.max_gains, scan.error, scan.uses_set_filter
        self._scan, self._pool, self._progress, self._add_note = scan, pool, progress, add_note
        try:
            self._slot_count = max(1, pool.count_slots())
        except CmslError:  # the first scan reports it
            self._slot_count = 1

    def scan_choices(self, request: ScanRequest, budget: Budget) -> ScanResult:
        """`work_limit` and `deterministic_time` are divided by the cluster's advantage over `budget.threads`."""
        speedup = max(1.0, self._slot_count / budget.threads)
        request = request._replace(work_limit=request.work_limit * speedup)
        result = self._scan.scan_choices(request, budget) if request.is_sample else self._scan_parts(request, budget)
        return result._replace(deterministic_time=result.deterministic_time / speedup)

    def _scan_parts(self, request: ScanRequest, budget: Budget) -> ScanResult:
        """Return the merged result of all parts, with an infinite deterministic time if they exceed `work_limit`."""
        part_count = _PARTS_PER_SLOT * self._slot_count
        parts = [request._replace(part=(index, part_count)) for index in range(part_count)]
        results: dict[int, ScanResult] = {}

        def is_aborted() -> bool:
            budget.check()
            self._progress.fraction = len(results) / part_count
            return sum(result.deterministic_time.sum() for result in results.values()) > request.work_limit

        jobs = enumerate(ScanJob(self._scan, part, _get_version()) for part in parts)
        try:
            for index, result in self._pool.run_jobs(jobs, is_aborted):
                if result is None:
                    self._add_note("A part of the scan ran locally: every Dask worker that tried it died.")
                else:
                    results[index] = result
        except CmslError as error:
            budget.check()  # the pool closes at the deadline
            self._add_note(f"The rest of the scan ran locally: {error}.")
        for index, part in enumerate(parts):
            if index not in results and not is_aborted():
                results[index] = self._scan.scan_choices(part, budget)
        excess, members, times = zip(*results.values(), strict=True)
        return merge_results(
            np.array(excess), np.array(members), np.array([np.inf]) if is_aborted() else np.concatenate(times)
        )


@cache
def _get_version() -> str:
    return version("cmsl")
