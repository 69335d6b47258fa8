"""`cmsl.compare`: every variant on every instance, each checked against all the others."""

import hashlib
import json
import logging
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any, Unpack

import cloudpickle

from cmsl.comparison.cases import Case, Sources, read_cases
from cmsl.comparison.crosscheck import Disagreement, Fault, find_faults, verify_row
from cmsl.comparison.fingerprint import compute_fingerprint
from cmsl.comparison.isolation.pool import RunPool, open_pool
from cmsl.comparison.job import Job
from cmsl.comparison.outcome import Comparison
from cmsl.comparison.row import Row
from cmsl.comparison.run_log import RunLog, open_run_log
from cmsl.comparison.shrink import shrink_instance
from cmsl.comparison.variants import Variants, parse_variants
from cmsl.data.keywords import LoadKeywords
from cmsl.data.snapshot import save_snapshot
from cmsl.errors import CmslError, InputError, Unsupported, format_option
from cmsl.instance import Instance
from cmsl.scores.rank import RankBIC
from cmsl.solving.settings import MAX_THREADS, Settings

log = logging.getLogger("cmsl")
OnRow = Callable[[Row, int, int], None]


def compare(
    sources: Sources,
    backends: Variants | None = None,
    *,
    time_limit: float = 60.0,
    memory_limit: float | None = None,
    threads: int = 1,
    seed: int = 0,
    first: int | Iterable[int] | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
    output: str | os.PathLike[str] | None = None,
    failures: str | os.PathLike[str] | None = None,
    shrink_time: float = 120.0,
    on_row: OnRow | None = None,
    **options: Unpack[LoadKeywords],
) -> Comparison:
    """Run each backend on each source in a process of its own, and check all claims against each other.

    Ctrl-C returns the rows so far. docs/compare.md has the details.

    Args:
        sources: Anything that `cmsl.load` takes, a directory, or what `cmsl.generate` returns; a list of those;
            or names mapped to sources.
        backends: Variants such as "bnb+bounds", or labels mapped to variants or `Backend`s. By default,
            every exact backend that is available.
        time_limit: The limit of each run, in seconds.
        memory_limit: The limit of each run, in bytes. By default, 90% of the free memory divided by `jobs`.
        threads: The thread count of each run.
        seed: The seed of each run.
        first: Take the first n variables of each source, for each n here.
        jobs: The number of concurrent runs on this machine.
        scheduler: The address of a Dask cluster that executes the runs instead.
        output: The path of a log to which each row is appended. Runs that are already in it are skipped.
        failures: A directory for the shrunk instances of disagreements.
        shrink_time: The time limit for shrinking all disagreements, in seconds.
        on_row: Called with each new row, the number of finished runs, and the total.
        options: The keywords of `cmsl.load`, for every source.

    >>> comparison = compare("example:zoo", ["dp", "brute"], first=5)
    >>> comparison.agreed, [row.status for row in comparison.rows]
    (True, ['optimal', 'optimal'])
    """
    if not hasattr(os, "fork"):
        raise Unsupported("compare needs a system with fork, such as Linux or macOS")
    if not time_limit > 0:
        raise InputError(f"{format_option('time_limit')} must be above 0 seconds, not {time_limit}")
    if memory_limit is not None and not 1e7 <= memory_limit <= 1e15:
        raise InputError(
            f"{format_option('memory_limit')} must be between 10 MB and 1,000 TB, not {memory_limit:g} bytes"
        )
    if not 1 <= jobs <= MAX_THREADS:
        raise InputError(f"{format_option('jobs')} must be between 1 and {MAX_THREADS}, not {jobs}")
    if jobs > 1 and scheduler:
        raise InputError(
            f"{format_option('jobs')} must be 1 with {format_option('scheduler')}: each worker thread takes one run"
        )
    if not shrink_time >= 0:
        raise InputError(f"{format_option('shrink_time')} must be 0 seconds or more, not {shrink_time}")
    run_limit = None if time_limit == math.inf else float(time_limit)
    variants = {
        label: replace(settings, time_limit=run_limit, threads=threads, seed=seed)
        for label, settings in parse_variants(backends).items()
    }
    cases = read_cases(sources, first, options)
    with open_pool(scheduler, jobs) as pool, open_run_log(output) as run_log:
        driver = _Driver(variants, int(memory_limit) if memory_limit else None, pool, run_log, on_row)
        driver.run_cases(cases)
        disagreements = driver.find_disagreements(cases, shrink_time)
    if failures:
        disagreements = [_save_disagreement(entry, Path(failures), seed) for entry in disagreements]
    return Comparison([row for case in cases for row in driver.get_rows(case)], disagreements, driver.stopped)


@dataclass
class _Driver:
    variants: dict[str, Settings]
    memory_limit: int | None
    pool: RunPool
    run_log: RunLog
    on_row: OnRow | None
    rows: dict[tuple[Case, str], Row] = field(default_factory=dict)
    stopped: str | None = None
    """"interrupted" or an error message, once either has ended the runs."""
    version: str = field(default_factory=lambda: metadata.version("cmsl"))

    def get_rows(self, case: Case) -> list[Row]:
        return [self.rows[case, label] for label in self.variants if (case, label) in self.rows]

    def run_cases(self, cases: list[Case]) -> None:
        """Record a row for each of `cases` and each variant. An interruption or error sets `stopped` instead."""
        runs = [(case, label) for case in cases for label in self.variants]
        try:
            for case, label in runs:
                # An unsupported run is cheap to retry, and its backend may be installed by now.
                if (row := self.run_log.rows.get(self._compute_key(case, label))) and row.status != "unsupported":
                    row = verify_row(case.select_instance(), row)
                    self.rows[case, label] = replace(row, distance=case.compute_distance(row.edges))
            if self.rows:
                log.info(f"Resuming: {len(self.rows)} of {len(runs)} runs are in the log.")
            self._report_other_scores(cases)
            for case, label in runs:
                if case.error:
                    self._record_row(case, label, Row("unsupported", case.error), len(runs))
            for (case, label), row in self.pool.run_jobs(self._generate_missing_jobs(cases)):
                self._record_row(case, label, verify_row(case.select_instance(), row), len(runs))
        except KeyboardInterrupt:
            self.stopped = "interrupted"
        except (OSError, CmslError) as error:  # a full disk or a lost cluster must not lose the rows so far
            self.stopped = str(error)

    def _report_other_scores(self, cases: list[Case]) -> None:
        """Log a note if rows without a recorded score, from before `rank-bic` was a default, meet rows under it."""
        names = {case.name for case in cases if case.full_instance and case.full_instance.score.name == RankBIC.name}
        rows = (row for row in self.run_log.rows.values() if row.instance in names and row.score is not None)
        if count := sum("score" not in row.settings.get("options", ()) for row in rows):
            log.info(
                f"{count} runs in the log used bdeu, bge or cg-bge, the default of an earlier release. They are kept, "
                f"but not compared with the runs under {RankBIC.name}; {format_option('score')} selects their score."
            )

    def _generate_missing_jobs(self, cases: list[Case]) -> Iterator[tuple[tuple[Case, str], Job]]:
        for case in cases:
            if labels := [label for label in self.variants if (case, label) not in self.rows]:
                for label, job in self._build_jobs(case.select_instance(), labels):
                    yield (case, label), job

    def _build_jobs(self, instance: Instance, labels: list[str]) -> list[tuple[str, Job]]:
        payload = cloudpickle.dumps(instance)
        return [(label, Job(label, self.variants[label], payload, self.memory_limit)) for label in labels]

    def _serialize_settings(self, label: str) -> dict[str, Any]:
        settings = self.variants[label]
        return vars(settings) | {"backend": settings.backend_name, "memory_limit": self.memory_limit}

    def _compute_key(self, case: Case, label: str) -> str:
        backend = self.variants[label].backend
        backend_hash = None if isinstance(backend, str) else compute_fingerprint(backend, f"backend {label}")
        request = [case.name, case.digest, case.n, label, self._serialize_settings(label), backend_hash, self.version]
        return hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()[:32]

    def _record_row(self, case: Case, label: str, row: Row, run_count: int) -> None:
        options = {"options": dict(case.full_instance.options) if case.full_instance else {}}
        row = replace(row, instance=case.name, n=case.n, variant=label, key=self._compute_key(case, label))
        settings = self._serialize_settings(label) | row.settings | options
        self.rows[case, label] = row = replace(row, settings=settings, distance=case.compute_distance(row.edges))
        logged_row = self.run_log.rows.get(row.key)
        if logged_row is None or logged_row.status != row.status:
            self.run_log.append_row(row)
        if self.on_row:
            self.on_row(row, len(self.rows), run_count)

    def find_disagreements(self, cases: list[Case], time_limit: float) -> list[Disagreement]:
        """Return the `cases` with a false claim, shrunk in order of size within `time_limit` seconds in total."""
        disagreements, deadline = [], self.pool.read_clock() + time_limit
        for case in sorted(cases, key=lambda case: case.n):
            if faults := find_faults(self.get_rows(case)):
                if (remaining_time := max(0.0, deadline - self._read_clock())) > 0:
                    log.info(f"{faults[0].culprit} made a false claim on {case.name}; shrinking the instance.")
                is_failing = partial(self._reproduces_fault, faults[0])
                shrunk, is_minimal = shrink_instance(
                    case.select_instance(), is_failing, remaining_time, self._read_clock
                )
                is_minimal = is_minimal and not self.stopped
                deadline = deadline if is_minimal else -math.inf  # the time limit expired, or Ctrl-C was pressed
                disagreements.append(Disagreement(case.name, case.n, faults, shrunk, is_minimal))
        return disagreements

    def _read_clock(self) -> float:
        """Return the pool's clock, or infinity once the runs have stopped, so that every deadline has expired."""
        return math.inf if self.stopped else self.pool.read_clock()

    def _reproduces_fault(self, fault: Fault, instance: Instance) -> bool:
        jobs = self._build_jobs(instance, fault.variants)
        try:
            rows = [verify_row(instance, replace(row, variant=label)) for label, row in self.pool.run_jobs(jobs)]
        except (OSError, CmslError) as error:  # a lost cluster must not lose the disagreement
            self.stopped = str(error)
            return False
        return any(new_fault.culprit == fault.culprit for new_fault in find_faults(rows))


def _save_disagreement(entry: Disagreement, directory: Path, seed: int) -> Disagreement:
    stem = re.sub(r"[^\w-]+", "_", f"{Path(entry.instance).stem[:60]}-{entry.faults[0].culprit[:40]}")
    note = "; ".join(f"{fault.culprit}: {fault.message}" for fault in entry.faults)
    try:
        return replace(entry, path=save_snapshot(entry.shrunk, directory, stem, f"Before shrinking: {note}", seed))
    except (OSError, CmslError) as error:
        log.warning(f"The instance from {entry.instance} could not be saved: {error}")
        return entry
