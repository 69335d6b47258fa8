"""Execute isolated runs on a pool, under a deadline that excludes their warm-up and compilation."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from cmsl.comparison.isolation.launcher import Launcher
from cmsl.comparison.job import Job
from cmsl.comparison.row import Row
from cmsl.runtime.jit.clock import read_work_clock
from cmsl.runtime.pool import Pool, open_dask_pool, open_local_pool


@dataclass
class RunPool:
    pool: Pool[Job, tuple[Row, float]]
    """Its output is a row, and the seconds by which the warm-up and compilation delayed it."""
    excluded_time: float = 0.0

    def read_clock(self) -> float:
        """Return `read_work_clock()` minus the warm-up and compilation of the runs that have ended."""
        return read_work_clock() - self.excluded_time

    def run_jobs[Tag](self, jobs: Iterable[tuple[Tag, Job]], deadline: float = math.inf) -> Iterator[tuple[Tag, Row]]:
        """Yield the tag and the row of each of `jobs` exactly once, in order of completion.

        At `deadline`, on `read_clock`, no further job starts, and the running ones end as "timeout" rows.
        Each run enforces that itself, since only its own process knows whether it is compiling.
        """
        timed_jobs = (
            ((tag, self.excluded_time), replace(job, timeout=deadline - self.read_clock())) for tag, job in jobs
        )
        # A job's `timeout` counts from its start, so a queued job would outlast the deadline.
        outputs = self.pool.run_jobs(timed_jobs, lambda: self.read_clock() >= deadline, may_queue=deadline == math.inf)
        for (tag, excluded_at_submission), output in outputs:
            row, delay = output or (Row("crash", "every Dask worker that tried this run died"), 0.0)
            # The delays of consecutive runs add up, and those of concurrent runs overlap.
            self.excluded_time = max(self.excluded_time, excluded_at_submission + delay)
            yield tag, row


@contextmanager
def open_pool(scheduler: str | None, local_slot_count: int) -> Iterator[RunPool]:
    """Open a pool on the Dask cluster at `scheduler`, or else a local one with `local_slot_count` slots."""
    with open_dask_pool(scheduler, Launcher) if scheduler else open_local_pool(local_slot_count, Launcher) as pool:
        yield RunPool(pool)
