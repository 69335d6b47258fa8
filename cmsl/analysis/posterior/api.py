"""Compute a posterior: solve for the best graph, choose the exact sum or MCMC, and assemble the result."""

import math
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import TYPE_CHECKING, NamedTuple, Unpack

import numpy as np

from cmsl.analysis.evidence import PairEvidence
from cmsl.analysis.posterior import exact
from cmsl.analysis.posterior.result import EdgeProbability, NamedEdges, Posterior
from cmsl.analysis.posterior.states import estimate_memory
from cmsl.data.keywords import Source
from cmsl.data.load import load
from cmsl.errors import CmslError, InputError, InsufficientMemoryError, format_option
from cmsl.instance import Instance
from cmsl.runtime.budget import Budget
from cmsl.runtime.interrupts import run_to_completion
from cmsl.runtime.jit.clock import read_work_clock
from cmsl.scores.incomplete import create_missing_value_error
from cmsl.search.context import SolveContext
from cmsl.search.state import Search, suppress_info_logs
from cmsl.solving.api import SolveKeywords, split_keywords
from cmsl.solving.mixed_reduction import get_auxiliary_edges, remove_auxiliary_edges
from cmsl.solving.pipeline import Pipeline
from cmsl.solving.runner import solve_instance, supervise_pipeline
from cmsl.solving.settings import Settings
from cmsl.structures.graphs import Edge
from cmsl.structures.solution import Solution
from cmsl.verifier import get_tolerance, verify

if TYPE_CHECKING:
    from cmsl.analysis.posterior.chains import Sampler

_METHODS = ("auto", "exact", "mcmc")
_DEFAULT_TIME_LIMIT = 55
_SOLVE_TIME_FRACTION = 0.12
_MAX_EXACT_TIME_FRACTION = 0.6
_MAX_UNSCREENED_TIME = 0.5
_MIN_SCREENED_COST_FRACTION = 0.1  # the best case that is assumed before screening
_MAX_DROPPED_MASS = 1e-11
_EXACT_ERROR = 1e-9  # covers the dropped mass, and rounding in the exact sum
_MAX_VARIABLES_FOR_ALL_PAIRS = 300
_MAX_SAMPLES = 1_000_000


class _Estimate(NamedTuple):
    """The fields of a `Posterior` that depend on the method."""

    method: str
    edge_probabilities: tuple[EdgeProbability, ...]
    best_probability: float
    counters: dict[str, float]
    log_evidence: float | None = None
    graphs: tuple[NamedEdges, ...] = ()
    stopped: str | None = None


def posterior(
    source: Source, *, method: str = "auto", samples: int = 0, **keywords: Unpack[SolveKeywords]
) -> Posterior:
    """Return the probability of each edge, under a prior that is uniform on the allowed graphs.

    `keywords` are those of `cmsl.solve`; `edge_penalty` tilts the prior. `method` is "exact", "mcmc", or by default
    "exact" if that fits the memory and the time limit. `samples` selects "mcmc" and returns that number of graphs.

    >>> result = posterior("example:zoo", columns=["hair", "milk", "fins"])
    >>> result.method, round(result.probability("hair", "milk"), 3)
    ('exact', 1.0)
    """
    settings, load_options = split_keywords(keywords)
    context = SolveContext(keywords.get("progress"))
    return compute_posterior(load(source, **load_options), settings, method, samples, context)


def compute_posterior(
    instance: Instance, settings: Settings, method: str, sample_count: int, context: SolveContext
) -> Posterior:
    """Return the posterior of `instance`. After a stop, MCMC returns the estimate from the samples so far."""
    _validate_request(instance, method, sample_count)
    budget = settings.create_budget(context.start_time)
    if method != "exact":
        budget.deadline.set_default_timeout(_DEFAULT_TIME_LIMIT)
    n = instance.n + instance.needs_strong_decomposability
    max_size = instance.clique_limit + instance.needs_strong_decomposability
    row_counts = exact.count_all_rows(n, max_size) if n <= exact.MAX_VARIABLES else None
    if sample_count or not _should_sum_exactly(method, n, row_counts, budget, _MIN_SCREENED_COST_FRACTION):
        method = "mcmc"
    solve_time = _SOLVE_TIME_FRACTION * min(budget.remaining, 10 * _DEFAULT_TIME_LIMIT)
    with suppress_info_logs():
        best = solve_instance(
            instance, replace(settings, time_limit=read_work_clock() - context.start_time + solve_time), context
        )
    if best.stopped == "interrupted":
        raise KeyboardInterrupt
    # Constant columns are retained: their edges change no score, but they do change the number of graphs.
    pipeline = Pipeline(instance, budget, settings.seed, context=replace(context, hint=best.edges))
    # The worker thread replaces this once it has, or is about to have, something to report.
    get_estimate: Callable[[], _Estimate | None] | None = None

    def run_method(search: Search) -> None:
        nonlocal get_estimate
        search = pipeline.enforce_required_edges(search)
        try:
            estimate = None if method == "mcmc" else _sum_exactly(search, instance, method)
        except InsufficientMemoryError:  # from screening or scoring, which the cost estimate omits
            if method == "exact":
                raise
            estimate = None
        if estimate is None and instance.clique_limit == 1:  # only the empty graph is allowed
            estimate = _Estimate("mcmc", _list_probabilities(instance, {}, 0.0), 1.0, {}, graphs=((),) * sample_count)
        if estimate is not None:
            get_estimate = lambda: estimate  # noqa: E731
            return
        from cmsl.analysis.posterior.chains import Sampler

        sampler = Sampler(search, sample_count)
        get_estimate = partial(_estimate_from_samples, search, instance, sampler)
        sampler.sample_graphs()

    def build_posterior() -> Posterior:
        if not (get_estimate and (estimate := get_estimate())):
            if stopped == "interrupted":
                raise KeyboardInterrupt
            hint = f"give a longer {format_option('time_limit')}" + f", or {format_option('method', 'mcmc')}" * (
                method != "mcmc"
            )
            raise CmslError(f"the time limit was reached before any probability was computed; {hint}")
        if stopped and estimate.method == "mcmc":
            estimate = estimate._replace(stopped=stopped)
        assert pipeline.search is not None
        edges = [
            (instance.names[u], instance.names[v])
            for u, v in remove_auxiliary_edges(instance, pipeline.search.best.edges)
        ]
        score = verify(instance, edges)
        return Posterior(
            solution=Solution.from_edges(instance.names, edges),
            score=score,
            status=best.status if score <= best.score + get_tolerance(score) else "feasible",
            score_name=best.score_name,
            max_clique_size=best.max_clique_size,
            seconds=context.elapsed_time,
            options=best.options,
            read=best.read,
            continuous=best.continuous,
            **estimate._asdict(),
        )

    stopped = supervise_pipeline(pipeline, run_method)
    return run_to_completion(build_posterior)


def _validate_request(instance: Instance, method: str, sample_count: int) -> None:
    if method not in _METHODS:
        raise InputError(f"{format_option('method')} must be one of {', '.join(_METHODS)}, got {method!r}")
    if not 0 <= sample_count <= _MAX_SAMPLES:
        raise InputError(f"{format_option('samples')} must be between 0 and {_MAX_SAMPLES:,}, got {sample_count}")
    if sample_count and method == "exact":
        raise InputError(f"the exact method draws no graphs; give {format_option('method', 'mcmc')}")
    if instance.incomplete_dataset:
        raise create_missing_value_error("and imputing them would overstate the evidence for edges")
    instance.score.check_clique_limit(instance.clique_limit)


def _should_sum_exactly(
    method: str, n: int, row_counts: np.ndarray | None, budget: Budget, cost_fraction: float = 1.0
) -> bool:
    """Return whether `method` selects the exact sum: "auto" does if `cost_fraction` of its memory and time fit.

    `row_counts` is None if `n` is too large for it. For "exact", raise `InsufficientMemoryError` if it does not fit.
    """
    required_bytes = math.inf if row_counts is None else estimate_memory(row_counts)
    fits_memory = budget.fits(cost_fraction * required_bytes)
    if method == "auto" and row_counts is not None and fits_memory:
        return cost_fraction * exact.estimate_time(row_counts) <= _MAX_EXACT_TIME_FRACTION * budget.remaining
    if method == "exact" and not fits_memory:
        hint = f"give {format_option('method', 'mcmc')}"
        if row_counts is not None:
            hint += f", or lower {format_option('max_clique_size')}"
        budget.require(required_bytes, f"the exact posterior of {n:,} variables", hint)
    return method == "exact"


def _sum_exactly(search: Search, instance: Instance, method: str) -> _Estimate | None:
    """Screen the sets and run the exact sum, or return None if the remaining sets are too costly for "auto"."""
    n, objective = search.n, search.objective
    if exact.estimate_time(exact.count_all_rows(n, objective.max_size)) > _MAX_UNSCREENED_TIME:
        from cmsl.methods.bayes.screening import screen_by_bn_bound
        from cmsl.methods.local import LocalSearch

        # There are under 2^pairs graphs, so those below this window have less than `_MAX_DROPPED_MASS` in total.
        search = search.copy_with_window(math.comb(n, 2) * math.log(2) - math.log(_MAX_DROPPED_MASS))
        screen_by_bn_bound(search, LocalSearch(search))
    values = exact.prune_negligible_sets(search.dense_values(), search.best.value)
    row_counts = exact.count_feasible_rows(values)
    if not _should_sum_exactly(method, n, row_counts, search.budget):
        return None
    search.report_allocation(table_bytes := estimate_memory(row_counts), "The exact posterior")
    log_total, matrix = exact.sum_graphs(values, objective.required, search.budget, search.progress)
    entries = {pair: (float(matrix[pair]), _EXACT_ERROR, False) for pair in combinations(range(instance.n), 2)}
    probabilities = _list_probabilities(instance, entries, search.rounding_error)
    # Both terms come from the solver's values, so their common rounding error cancels.
    best_probability = math.exp(min(0.0, search.best.value - log_total))
    log_evidence = float(log_total + objective.offset)
    return _Estimate("exact", probabilities, best_probability, {"table_bytes": table_bytes}, log_evidence)


def _estimate_from_samples(search: Search, instance: Instance, sampler: Sampler) -> _Estimate | None:
    if (result := sampler.summarise_samples()) is None:
        return None
    rows = zip(*(column.tolist() for column in result.estimates), strict=True)
    entries = {divmod(code - 1, search.n): (p, error, disputed) for code, p, error, disputed in rows}
    for auxiliary_edge in get_auxiliary_edges(instance):
        del entries[auxiliary_edge]
    if disputed_count := int(result.estimates.disputed.sum()):
        search.add_note(
            f"The chains disagree on {disputed_count:,} edges; a longer {format_option('time_limit')} may help."
        )
    named_edges = {search.n * u + v + 1: (instance.names[u], instance.names[v]) for u, v in entries}
    # Auxiliary edges have no name, so the filter drops them.
    graphs = tuple(tuple(filter(None, map(named_edges.get, codes.tolist()))) for codes in result.graphs)
    probabilities = _list_probabilities(instance, entries, search.rounding_error)
    stopped = "time limit" if sampler.timed_out else None
    return _Estimate("mcmc", probabilities, result.best_probability, result.counters, graphs=graphs, stopped=stopped)


def _list_probabilities(
    instance: Instance, entries: dict[Edge, tuple[float, float, bool]], rounding_error: float
) -> tuple[EdgeProbability, ...]:
    """Name, temper and sort `entries`, with errors that cover a change of `rounding_error` in every graph's score."""
    # That changes an edge's odds by a factor of at most exp(2 rounding_error), and so its probability p by at most
    # p (1 − p) times `odds_change`. Where p has been rounded to 0 or 1, p (1 − p) is below ε.
    odds_change = math.expm1(min(2 * rounding_error, 700))
    pairs = combinations(range(instance.n), 2) if instance.n <= _MAX_VARIABLES_FOR_ALL_PAIRS else ()
    entries = {
        pair: (p, min(1.0, error + max(p * (1 - p), sys.float_info.epsilon) * odds_change), disputed)
        for pair, (p, error, disputed) in (dict.fromkeys(pairs, (0.0, 0.0, False)) | entries).items()
    }
    entries |= dict.fromkeys(entries.keys() & instance.get_edge_indices(instance.forbidden), (0.0, 0.0, False))
    entries |= dict.fromkeys(instance.get_edge_indices(instance.required), (1.0, 0.0, False))
    named = (EdgeProbability((instance.names[u], instance.names[v]), *values) for (u, v), values in entries.items())
    if evidence := PairEvidence.from_instance(instance):
        named = (entry.with_tempering(evidence.temper_probability(entry.edge, entry.probability)) for entry in named)
    return tuple(sorted(named, key=lambda entry: -round(entry.probability, 10)))
