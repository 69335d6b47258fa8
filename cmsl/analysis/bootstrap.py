"""Bootstrap edge frequencies: how often each edge is in the best graph of a resampled dataset."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

import cloudpickle
import numpy as np

from cmsl.comparison.crosscheck import verify_row
from cmsl.comparison.isolation.pool import RunPool
from cmsl.comparison.job import Job
from cmsl.comparison.subsets import select_rows
from cmsl.errors import CmslError, InputError, Unsupported, format_option
from cmsl.instance import Instance
from cmsl.model.losses import Bootstrap
from cmsl.runtime.progress import Progress
from cmsl.search.state import log
from cmsl.solving.settings import Settings

_MAX_REPLICATES = 100_000


def validate_bootstrap(instance: Instance, replicate_count: int, scheduler: str | None) -> None:
    """Raise a `CmslError` unless `replicate_count` replicates of `instance` can run with `scheduler`."""
    if not 0 <= replicate_count <= _MAX_REPLICATES:
        raise InputError(
            f"{format_option('bootstrap')} must be between 0 and {_MAX_REPLICATES:,}, got {replicate_count}"
        )
    if scheduler and not replicate_count:
        raise InputError(
            f"{format_option('scheduler')} runs bootstrap replicates, so it requires {format_option('bootstrap')}"
        )
    if replicate_count and instance.score.data is None:
        raise InputError(f"{format_option('bootstrap')} resamples the rows of a table, and this instance has none")
    if replicate_count and not hasattr(os, "fork"):
        raise Unsupported(f"{format_option('bootstrap')} needs a system with fork, such as Linux or macOS")


def resample_instance(instance: Instance, seed: int, replicate: int) -> Instance:
    """Return `instance` with its samples redrawn with replacement, seeded by `seed` and `replicate`."""
    dataset = instance.score.data
    assert dataset is not None
    rng = np.random.default_rng([seed, replicate])
    if dataset.draw_count > 1:  # a survey samples rows, and each keeps its weight
        rows = np.flatnonzero(dataset.weights)
        return select_rows(instance, rng.choice(rows, len(rows)))
    weights = rng.multinomial(dataset.sample_count, dataset.weights / dataset.weights.sum())
    return instance.with_dataset(replace(dataset, weights=weights).take(weights > 0))


def run_bootstrap(
    instance: Instance,
    settings: Settings,
    replicate_count: int,
    pool: RunPool,
    deadline: float,
    on_progress: Callable[[Progress], None] | None,
) -> tuple[Bootstrap, str | None]:
    """Return the edge frequencies among the finished replicates, and the reason that the others stopped.

    Each replicate is a complete single-threaded solve under `settings`. `deadline`, on the clock of `pool`, only
    limits how many finish: a truncated search has an arbitrary graph, which is never counted.
    """
    edge_counts: Counter[tuple[str, str]] = Counter()
    status_counts, last_error = Counter[str](), ""

    def generate_jobs() -> Iterator[tuple[Instance, Job]]:
        for replicate in range(replicate_count):
            resampled = resample_instance(instance, settings.seed, replicate)
            yield resampled, Job("replicate", replace(settings, threads=1), cloudpickle.dumps(resampled), None)

    try:
        for resampled, row in pool.run_jobs(generate_jobs(), deadline):
            row = verify_row(resampled, row)
            if row.status in ("optimal", "feasible"):  # the backend terminated normally, with or without a proof
                edge_counts, status_counts = (  # one assignment, so that an interruption cannot count half a replicate
                    edge_counts + Counter((first, second) for first, second in row.edges or ()),
                    status_counts + Counter([row.status]),
                )
            elif row.status == "timeout":
                status_counts["timeout"] += 1
            else:
                last_error = row.message
                status_counts["failed"] += 1
            if on_progress:
                ended_count = status_counts.total()
                on_progress(Progress(f"replicate {ended_count}", ended_count / replicate_count, None, None))
        stopped = "time limit" if status_counts.total() < replicate_count or status_counts["timeout"] else None
    except KeyboardInterrupt:
        stopped = "interrupted"
    except CmslError as error:  # a lost scheduler must not discard the finished replicates
        stopped = str(error)
    finished_count = status_counts["optimal"] + status_counts["feasible"]
    if status_counts["failed"] and not finished_count and not stopped:
        stopped = f"no resampled table could be solved: {last_error}"
    elif status_counts["failed"]:
        log.info(f"{status_counts['failed']:,} resampled tables are left out: {last_error}")
    sorted_counts = sorted(edge_counts.items(), key=lambda item: (-item[1], item[0]))
    frequencies = {edge: count / finished_count for edge, count in sorted_counts}
    return Bootstrap(finished_count, status_counts["optimal"], frequencies, replicate_count), stopped
