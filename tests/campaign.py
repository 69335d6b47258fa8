"""Differential testing of all backends: python -m tests.campaign --count N --start S

Each seed determines one instance and one selection of variants, so any range of seeds can be split, resumed or
repeated. A run fails if it claims a false optimum, gives a bound below a verified score, raises, or is exact
and ends with no proof. Failures are shrunk and saved; once fixed, move them to tests/regressions/.
"""

import argparse
import faulthandler
import os
import re
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np

import cmsl
from cmsl import checker
from cmsl.comparison.crosscheck import Fault, find_faults
from cmsl.comparison.job import try_solve
from cmsl.comparison.shrink import shrink_instance
from cmsl.data.snapshot import save_snapshot
from cmsl.runtime.budget import Budget
from cmsl.search.objective import Objective
from cmsl.search.state import Search
from cmsl.solving.mixed_reduction import add_auxiliary_vertex
from cmsl.solving.presolve import PRESOLVE_LEVELS
from cmsl.solving.registry import list_backend_names, load_backend
from cmsl.solving.settings import Settings
from cmsl.verifier import get_tolerance
from tests.campaign_instances import LARGE_SIZES, generate_instance

REFERENCE = "dp+none"
# The largest n that each backend solves quickly, and the probability that it runs at each presolve level.
BACKEND_LIMITS = {
    "auto": (10, 0.12),
    "bnb": (8, 0.2),
    "brute": (5, 0.12),
    "cpsat": (6, 0.04),
    "dp": (10, 0.15),
    "junctor": (9, 0.02),
    "local": (10, 0.02),
    "lp": (8, 0.12),
    "maxsat": (5, 0.1),
    "asp": (5, 0.1),
    "smt": (5, 0.1),
    "sparse_dp": (10, 0.15),
}
DEFAULT_LIMITS = (5, 0.05)
# The probabilities for the instances of 14 to 17 variables. Those runs need no proof, but their claims must hold.
LARGE_PROBABILITIES = {"auto": 0.5, "bnb": 0.15, "dp": 0.25, "lp": 0.25, "sparse_dp": 0.25}
LARGE_TIME_LIMIT = 1.5
TIMEOUT = 60.0  # seconds after which a run counts as having no proof
_CERTIFICATE_INTERVAL = 3
EARLY_STOP_PROBABILITY = 0.03  # such runs stop within milliseconds, to test the bounds of unfinished searches


@cache
def get_available_backends():
    """Return the backends that can run on this installation, by name."""
    return {name: backend for name in list_backend_names() if not (backend := load_backend(name)).missing()}


def choose_runs(seed, n, only=None):
    """Return the settings of each variant that `seed` runs on `n` variables; with `only`, all of that backend."""
    runs = {REFERENCE: Settings("dp", "none", TIMEOUT, threads=1)}
    for name, backend in get_available_backends().items():
        # On small instances the cuts of an encoding usually close the gap before its solver starts.
        options = {"cuts": False} if "cuts" in backend.options and seed % 2 else {}
        rng = np.random.default_rng([seed, *name.encode()])  # independent of the other installed backends
        max_n, probability = BACKEND_LIMITS.get(name, DEFAULT_LIMITS)
        for level in PRESOLVE_LEVELS:
            run_draw, thread_draw, stop_draw, time_draw = rng.random(4)
            time_limit = float(time_draw) / 100 if stop_draw < EARLY_STOP_PROBABILITY else TIMEOUT
            if n >= min(LARGE_SIZES) and name in LARGE_PROBABILITIES:
                max_n, probability, time_limit = n, LARGE_PROBABILITIES[name], min(time_limit, LARGE_TIME_LIMIT)
            if n <= max_n and (name == only if only else run_draw < probability):
                settings = Settings(name, level, time_limit, threads=1 + int(thread_draw < 0.1), seed=seed % 2**31)
                label = f"{name}+{level}" + ":cuts=false" * bool(options)
                runs.setdefault(label, replace(settings, backend_options=options))
    return runs


def run_and_check(instance, runs):
    """Solve `instance` with the settings of each of `runs`, and return the result rows and their faults."""
    rows = [replace(try_solve(instance, settings), variant=label) for label, settings in runs.items()]
    faults = find_faults(rows)
    best = max((row for row in rows if row.score is not None), key=lambda row: row.score, default=None)
    for row in rows:
        has_full_timeout = runs[row.variant].time_limit == TIMEOUT
        if row.score is None:
            if row.status != "invalid" and (has_full_timeout or "stopped before any graph" not in row.message):
                faults.append(Fault(row.variant, None, f"{row.status}: {row.message}"))
        elif row.upper_bound is not None and row.upper_bound < best.score - get_tolerance(best.score) / 10:
            faults.append(Fault(row.variant, best.variant, f"its bound {row.upper_bound!r} is below {best.score!r}"))
        elif row.status != "optimal" and has_full_timeout and should_be_proven(instance, runs[row.variant], row):
            faults.append(Fault(row.variant, None, f"no proof: {row.status} with the gap {row.gap}"))
    return rows, faults


def find_certificate_faults(instance, best_score):
    """Check that a certificate is accepted for its result, and rejected for a bound below `best_score`."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "proof")
        try:
            cmsl.solve(instance, certificate=path, threads=1, time_limit=TIMEOUT).check_certificate(path)
        except cmsl.CmslError as error:
            is_uncertifiable = "too large to add" in str(error) or "no bound to certify" in str(error)
            return [] if is_uncertifiable else [Fault("certificate", None, str(error))]
        try:
            checker.check_certificate(
                instance, path, best_score - 3 * get_tolerance(best_score), get_tolerance(best_score)
            )
        except cmsl.VerificationError:
            return []
    return [Fault("certificate", None, f"it shows that no graph scores {best_score!r}")]


def should_be_proven(instance, settings, row):
    """Return whether `row` should be optimal. If scores of 1e9 nearly cancel, float64 cannot close the gap."""
    if not settings.resolve_backend_for(instance).exact:
        return False
    search = Search(Objective(add_auxiliary_vertex(instance), Budget(1)))
    search.objective.compute_table()
    rounding = search.rounding_error * (1 + 100 * len(search.objective.required))
    return (
        row.gap is None or row.gap > get_tolerance(row.score) + 4 * rounding or rounding < get_tolerance(row.score) / 8
    )


@dataclass
class Statistics:
    """The totals of a campaign. The counters are by variant."""

    instance_count: int = 0
    runs: Counter = field(default_factory=Counter)
    proofs: Counter = field(default_factory=Counter)
    elapsed_times: Counter = field(default_factory=Counter)
    failures: list = field(default_factory=list)

    def __str__(self):
        lines = [f"{'variant':28}{'runs':>9}{'proofs':>9}{'failures':>9}{'ms a run':>9}"]
        failed = Counter(fault.culprit for _, fault in self.failures)
        for label, count in sorted(self.runs.items()):
            mean_time = 1000 * self.elapsed_times[label] / count
            lines.append(f"{label:28}{count:9}{self.proofs[label]:9}{failed[label]:9}{mean_time:9.1f}")
        totals = f"{self.instance_count} instances, {self.runs.total()} runs, {len(self.failures)} failures"
        return "\n".join([*lines, f"{totals}, {time.process_time():.0f} s of CPU"])


def run_seed(seed, statistics, only=None, directory=None, shrink_time_limit=0.0):
    """Run the variants of `seed`, update `statistics`, and save a shrunk failing instance in `directory`."""
    instance = generate_instance(seed)
    runs = choose_runs(seed, add_auxiliary_vertex(instance).n, only)
    rows, faults = run_and_check(instance, runs)
    statistics.instance_count += 1
    certified = seed % _CERTIFICATE_INTERVAL == 0 and instance.n < min(LARGE_SIZES)
    if certified and not (faults or only) and rows[0].score is not None:
        statistics.runs["certificate"] += 1
        faults = find_certificate_faults(instance, rows[0].score)
        statistics.proofs["certificate"] += not faults
    for row in rows:
        statistics.runs[row.variant] += 1
        statistics.proofs[row.variant] += row.status == "optimal"
        statistics.elapsed_times[row.variant] += row.seconds or 0
    for fault in {fault.culprit: fault for fault in reversed(faults)}.values():
        statistics.failures.append((seed, fault))
        print(f"seed {seed}, n = {instance.n}, {instance.score.name}, {fault.culprit}: {fault.message}", flush=True)
    if faults and directory and faults[0].culprit in runs:
        fault = faults[0]
        involved = {label: runs[label] for label in fault.variants}

        def has_same_fault(candidate):
            return any(other[:2] == fault[:2] for other in run_and_check(candidate, involved)[1])

        shrunk, _ = shrink_instance(instance, has_same_fault, shrink_time_limit)
        note = f"Campaign seed {seed}, before shrinking: {fault.culprit}: {fault.message}"
        path = save_snapshot(shrunk, directory, re.sub(r"\W", "-", fault.culprit), note, runs[fault.culprit].seed)
        print(f"  saved with n = {shrunk.n}: {path}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000, help="the number of seeds, over all shards")
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--shards", type=int, default=1, help="the number of processes that share the range")
    parser.add_argument("--shard", type=int, default=0, help="take the seeds with this remainder")
    parser.add_argument(
        "--only", choices=get_available_backends(), help="run this backend on every instance within its size limit"
    )
    parser.add_argument(
        "--failures", type=Path, default=Path("build/campaign"), help="the directory for failing instances"
    )
    parser.add_argument(
        "--shrink-time", type=float, default=20, help="the time limit for shrinking each failure, in seconds"
    )
    options = parser.parse_args()
    if not 0 <= options.shard < options.shards:
        parser.error("--shard must be at least 0 and below --shards")
    faulthandler.enable()
    statistics, stop = Statistics(), options.start + options.count
    for seed in range(options.start + (options.shard - options.start) % options.shards, stop, options.shards):
        resume_arguments = f"--start {seed} --count {stop - seed}"
        if statistics.instance_count % 1000 == 0:
            print(
                f"{statistics.instance_count} done, {len(statistics.failures)} failures; to resume: {resume_arguments}",
                flush=True,
            )
        run_seed(seed, statistics, options.only, options.failures, options.shrink_time)
        for thread in threading.enumerate():
            if thread.name == "cmsl-solve" and (thread.join(TIMEOUT) or thread.is_alive()):
                print(f"{statistics}\nA run of seed {seed} never stopped. To resume: {resume_arguments}", flush=True)
                os._exit(1)  # the thread would slow down the remaining seeds, and cannot be joined
    print(statistics)
    return 1 if statistics.failures else 0


if __name__ == "__main__":
    # A solve turns Ctrl-C into an early result, which would count as a missing proof and go on.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(main())
