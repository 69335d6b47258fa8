"""One call from data to a verified result."""

import os
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import fields, replace
from typing import Any, Unpack

from cmsl.data.keywords import LoadKeywords, Source
from cmsl.data.load import load
from cmsl.errors import InputError, format_option
from cmsl.runtime.files import check_writable
from cmsl.runtime.jit.clock import read_work_clock
from cmsl.runtime.pool import open_dask_pool
from cmsl.runtime.progress import Progress
from cmsl.scores.supersets.distributed import ScanRunner
from cmsl.search.backend import Backend
from cmsl.search.context import SolveContext
from cmsl.search.proof import Proof
from cmsl.search.state import log
from cmsl.solving.best_graphs import solve_top
from cmsl.solving.certificates import solve_certified, write_certificate
from cmsl.solving.result import Result
from cmsl.solving.runner import solve_instance
from cmsl.solving.settings import Settings


class SolveKeywords(LoadKeywords, total=False):
    """The keywords of `cmsl.load`, and how to solve. docs/backends.md has the details."""

    backend: str | Backend
    """The solver; "auto" by default."""
    presolve: str | None
    """One of "none", "bounds", "clusters" and "lp"; by default the backend's choice."""
    time_limit: float | None
    """Seconds, after which the best graph so far is returned."""
    threads: int | None
    """By default, every core."""
    seed: int
    """The same input and seed give the same graph; 0 by default."""
    backend_options: Mapping[str, Any] | None
    """Values for the backend's options."""
    progress: Callable[[Progress], None] | None
    """Called about ten times a second."""


def split_keywords(keywords: SolveKeywords) -> tuple[Settings, dict[str, Any]]:
    """Split `keywords` into the settings of a solve and the keywords of `load`."""
    load_keywords = {name: value for name, value in keywords.items() if name != "progress"}
    values: dict[str, Any] = {entry.name: load_keywords.pop(entry.name, None) for entry in fields(Settings)}
    return Settings(**{name: value for name, value in values.items() if value is not None}), load_keywords


def solve(
    source: Source,
    *,
    top: int | None = None,
    certificate: str | os.PathLike[str] | None = None,
    scheduler: str | None = None,
    **keywords: Unpack[SolveKeywords],
) -> Result:
    """Find the best chordal graph for a path, a DataFrame, an array or an `Instance`.

    The keywords are those of `cmsl.load`, such as `ess` and `max_clique_size`, and `backend`, `presolve`,
    `time_limit`, `threads`, `seed`, `backend_options` and `progress`; `SolveKeywords` explains each.
    The time limit and Ctrl-C both return the best graph so far. `top` is a number of best graphs to list.
    `certificate` is a file for the proof of the bound, which `result.check_certificate` checks.
    `scheduler` is the address of a Dask cluster, which then runs the scans of parent sets.

    >>> result = solve("example:zoo", columns=["hair", "milk", "eggs"], max_clique_size=2)
    >>> result.status, result.edges
    ('optimal', (('hair', 'milk'), ('milk', 'eggs')))
    """
    settings, load_keywords = split_keywords(keywords)
    context = SolveContext(keywords.get("progress"), proof=None if certificate is None else Proof())
    if certificate is not None:
        check_writable(certificate)
    result = load_and_solve(source, load_keywords, settings, context, top, scheduler)
    if certificate is not None and context.proof:
        if result.stopped and result.upper_bound is None:
            log.info(note := f"The run stopped before it had a bound, so nothing was written to {certificate}.")
            return replace(result, notes=[*result.notes, note])
        write_certificate(certificate, result, context.proof)
    return result


def load_and_solve(
    source: Source,
    load_keywords: Mapping[str, Any],
    settings: Settings,
    context: SolveContext,
    top: int | None,
    scheduler: str | None,
) -> Result:
    """Load `source`, and find its best graph, or its `top` best ones. `context.proof` receives any witnesses."""
    if context.proof and top is not None:
        raise InputError(
            f"{format_option('certificate')} covers the best graph alone; give {format_option('top')} in another run"
        )
    with open_dask_pool(scheduler, ScanRunner) if scheduler else nullcontext() as scan_pool:
        start_time = read_work_clock()
        instance = load(source, **load_keywords)
        context = replace(context, read_time=read_work_clock() - start_time, scan_pool=scan_pool)
        if context.proof:
            return solve_certified(instance, settings, context)
        if top is not None:
            return solve_top(instance, settings, top, context)
        return solve_instance(instance, settings, context)
