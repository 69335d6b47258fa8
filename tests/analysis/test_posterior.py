import json
import math
import signal
import threading

import numpy as np
import pytest
from scipy.special import logsumexp

import cmsl
from cmsl.analysis.posterior import api, chains
from cmsl.analysis.posterior.diagnostics import ChainSummary, estimate_edges
from cmsl.analysis.posterior.exact import sum_graphs
from cmsl.errors import InsufficientMemoryError
from cmsl.runtime.budget import Budget
from cmsl.runtime.cost_model import CostModel
from cmsl.runtime.progress import ProgressTracker
from cmsl.scores.registry import build_score
from cmsl.structures.dataset import Dataset, Variable
from tests.analysis.enumerated import INSTANCES, build_autoworkers_dataset, scale_scores, score_all_graphs
from tests.model.cases import SPECIAL_CHARACTER_NAMES, extract_svg_text, fit_discrete_model
from tests.support import add_parity, create_random_dataset, create_random_instance, invoke_cli, list_pairs

CHORDAL_GRAPH_COUNTS = [  # OEIS A058862
    *(1, 2, 8, 61, 822, 18154, 617675, 30888596, 2192816760, 215488096587, 28791414081916),
    5165908492061926,
]


@pytest.fixture(autouse=True)
def shorten_chains(monkeypatch):
    monkeypatch.setattr(chains, "_TARGET_ERROR", 0.01)
    monkeypatch.setattr(chains, "_ROUND_WORK", 3_000_000)
    monkeypatch.setattr(chains, "_WARM_UP_WORK", 5e5)


def check_samples_against_exact(sampled, exact):
    for entry in sampled.edge_probabilities:
        assert abs(entry.probability - exact.probability(*entry.edge)) <= 5 * entry.error + 0.001


def check_against_enumeration(instance, tolerance=1e-9):
    graphs, result = score_all_graphs(instance), cmsl.posterior(instance, method="exact")
    log_total = logsumexp(list(graphs.values()))
    assert result.log_evidence == pytest.approx(log_total, rel=1e-12, abs=tolerance)
    assert result.best_probability == pytest.approx(math.exp(max(graphs.values()) - log_total), abs=tolerance)
    for pair in list_pairs(instance.names):
        expected = sum(math.exp(score - log_total) for edges, score in graphs.items() if pair in edges)
        assert result.probability(*pair) == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("name", INSTANCES)
def test_exact_sum_matches_enumeration(name):
    check_against_enumeration(INSTANCES[name])


@pytest.mark.parametrize("factor", [1e2, 1e5, 1e7])
def test_exact_sum_does_not_overflow(factor):
    check_against_enumeration(scale_scores(create_random_instance(1, 5, "tied"), factor), 1e-6)


def build_collinear_instance(score_name, kinds, cell_shift=0):
    """Return 100,000 samples in which y is x plus 3e-6 noise, and plus `cell_shift` in one cell of the last column."""
    rng, row_count = np.random.default_rng(0), 2000
    x, noise = rng.normal(size=(2, row_count))
    others = [rng.integers(2, size=row_count) if kind == "d" else rng.normal(size=row_count) for kind in kinds]
    variables = [Variable(f"z{v}", ("a", "b") if kind == "d" else None) for v, kind in enumerate(kinds)]
    cells = x, x + 3e-6 * noise + cell_shift * others[-1], *others
    dataset = Dataset((Variable("x"), Variable("y"), *variables), cells, np.full(row_count, 50))
    return cmsl.Instance(dataset.names, build_score(dataset, score_name))


@pytest.mark.parametrize(
    "layout",
    [
        ("cg-bic", "cd"),
        ("cg-bic", "cd", 1),
        ("cg-bic", "dd", 1),
        ("cg-bge", "dd", 1),
        ("gaussian-bic", "cc"),
        ("bge", "cc"),
    ],
    ids=str,
)
def test_exact_sum_and_proof_hold_for_nearly_collinear_columns(layout):
    instance = build_collinear_instance(*layout)
    check_against_enumeration(instance, 1e-4)  # the definition itself rounds a score by about 1e-5
    result, best_score = cmsl.solve(instance), max(score_all_graphs(instance).values())
    assert result.status == "optimal" and result.upper_bound >= best_score
    assert result.score == pytest.approx(best_score, abs=1e-6, rel=0)


def test_mcmc_matches_exact_sum_for_nearly_collinear_columns():
    instance = build_collinear_instance("cg-bic", "cd")
    check_samples_against_exact(cmsl.posterior(instance, method="mcmc"), cmsl.posterior(instance))


def test_error_covers_rounding_with_large_weight():
    codes, weights = np.random.default_rng(0).integers(2, size=(4, 5)), np.array([2 * 10**9, 1, 1, 2, 1])
    instance = cmsl.load(Dataset.from_codes(tuple("abcd"), [("0", "1")] * 4, codes, weights))
    graphs = score_all_graphs(instance)
    log_total = logsumexp(list(graphs.values()))
    for entry in cmsl.posterior(instance).edge_probabilities:
        expected = sum(math.exp(score - log_total) for edges, score in graphs.items() if entry.edge in edges)
        assert abs(entry.probability - expected) <= entry.error < 1e-3


def test_exact_sum_with_required_edge_and_high_arity_columns():
    rng, levels = np.random.default_rng(0), [("0", "1")] * 2 + [tuple(map(str, range(60_000)))] * 3
    codes = np.array([rng.integers(len(column), size=30) for column in levels])
    dataset = Dataset.from_codes(tuple("abcde"), levels, codes, np.ones(30, int))
    check_against_enumeration(cmsl.load(dataset, score="bic", require=[("a", "c")]), 1e-4)


def test_interrupt_returns_samples_despite_second_interrupt(monkeypatch):
    monkeypatch.setattr(chains, "_TARGET_ERROR", 0)
    has_samples, estimate_errors, verify = threading.Event(), chains.estimate_edges, api.verify

    def record_estimate(summaries):
        has_samples.set()
        return estimate_errors(summaries)

    def interrupt_sampling(_):
        if has_samples.is_set():
            raise KeyboardInterrupt

    def interrupt_verification(*arguments):
        signal.raise_signal(signal.SIGINT)
        return verify(*arguments)

    monkeypatch.setattr(chains, "_ROUNDS_PER_CHECK", 1)
    monkeypatch.setattr(chains, "estimate_edges", record_estimate)
    monkeypatch.setattr(api, "verify", interrupt_verification)
    result = cmsl.posterior(INSTANCES["mixed"], samples=20, progress=interrupt_sampling)
    assert result.stopped == "interrupted" and len(result.graphs) == 20
    assert set(result.graphs) <= score_all_graphs(INSTANCES["mixed"]).keys()


def test_sampling_reserves_output_time(monkeypatch):
    monkeypatch.setattr(chains, "COSTS", CostModel(output_graph_time=100))
    result = cmsl.posterior(INSTANCES["random"], samples=20)
    assert result.stopped == "time limit" and len(result.graphs) == 20


def test_sampling_continues_until_it_has_the_requested_graphs(monkeypatch):
    monkeypatch.setattr(chains, "_TARGET_ERROR", 1)
    monkeypatch.setattr(chains, "_ROUNDS_PER_CHECK", 1)
    result = cmsl.posterior(INSTANCES["random"], samples=20_000)
    assert (len(result.graphs), result.stopped) == (20_000, None)


def test_chains_are_aperiodic_if_all_graphs_tie(monkeypatch):
    monkeypatch.setattr(chains, "_TARGET_ERROR", 1)
    result = cmsl.posterior({"a": list("xxx"), "b": list("yyy")}, method="mcmc")
    assert result.chains_agree and result.probability("a", "b") == pytest.approx(0.5, abs=0.02)


def test_exact_sum_includes_constant_column():
    check_against_enumeration(cmsl.load({"a": list("xxyyx"), "b": list("uuvvv"), "c": list("kkkkk")}))


def test_zero_scores_count_labelled_chordal_graphs():
    counts = [math.exp(sum_graphs(np.zeros(2**n), [], Budget(), ProgressTracker())[0]) for n in range(1, 13)]
    assert counts == pytest.approx(CHORDAL_GRAPH_COUNTS, rel=1e-12)


def test_autoworkers_probabilities_match_reference():
    result, best = cmsl.posterior(build_autoworkers_dataset()), cmsl.solve(build_autoworkers_dataset(), top=5)
    probabilities = [math.exp(graph.score - result.log_evidence) for graph in best.top]
    assert probabilities == pytest.approx([0.2489, 0.1040, 0.1014, 0.0598, 0.0512], abs=6e-5)


def test_screening_saves_memory_and_preserves_probabilities(monkeypatch):
    instance = cmsl.load(create_random_dataset(np.random.default_rng(0), 11, 3000), require=[("x0", "x7")])
    unscreened = cmsl.posterior(instance, threads=1)
    monkeypatch.setattr(api, "_MAX_UNSCREENED_TIME", 0)
    screened = cmsl.posterior(instance, threads=3)
    assert screened.counters["table_bytes"] < unscreened.counters["table_bytes"]
    assert screened.matrix() == pytest.approx(unscreened.matrix(), abs=1e-10)
    assert screened.log_evidence == pytest.approx(unscreened.log_evidence, abs=1e-9)


def build_multimodal_instance():
    """Return an instance with many rows and a parity, whose modes are not connected by single-edge moves."""
    rng = np.random.default_rng(5)
    dataset = add_parity(rng, create_random_dataset(rng, 9, 4000, 2), [0, 2, 4, 6])
    return cmsl.load({name: dataset.columns[v] for v, name in enumerate(dataset.names)} | {"twin": dataset.columns[2]})


@pytest.mark.parametrize("instance", [*INSTANCES.values(), build_multimodal_instance()], ids=[*INSTANCES, "dense"])
def test_mcmc_matches_exact_sum_within_errors(instance):
    exact, sampled = cmsl.posterior(instance), cmsl.posterior(instance, samples=30)
    assert (sampled.method, sampled.log_evidence, sampled.chains_agree) == ("mcmc", None, True)
    assert len(sampled.edge_probabilities) == len(exact.edge_probabilities)
    check_samples_against_exact(sampled, exact)
    assert sampled.best_probability == pytest.approx(exact.best_probability, abs=0.05)
    assert len(sampled.graphs) == 30
    assert all(cmsl.verify(instance, edges) <= exact.score + 1e-6 for edges in set(sampled.graphs))


def test_long_chains_match_exact_sum(monkeypatch):
    """At this length, an error of 5% in the log acceptance ratio of single-edge moves fails the test."""
    monkeypatch.setattr(chains, "_ROUND_WORK", 20_000_000)
    instance = INSTANCES["random"]
    check_samples_against_exact(cmsl.posterior(instance, method="mcmc"), cmsl.posterior(instance))


def test_disagreeing_chains_mark_edges_disputed():
    summaries = [ChainSummary(np.zeros(0, int), 0) for _ in range(8)]
    for chain, summary in enumerate(summaries):
        for _ in range(20):
            summary.add_trace(np.array([2, 3 + chain % 2, 0, 3 + chain % 2, 0] * 50))
    result = estimate_edges(summaries)
    assert result.disputed.tolist() == [False, True, True] and result.errors[0] < 0.001 < 0.15 < result.errors[1]


@pytest.mark.parametrize("shortage", ["time", "memory"])
def test_auto_falls_back_to_mcmc(monkeypatch, shortage):
    """The estimate before screening admits the exact sum, and the shortage shows only afterwards."""

    def raise_memory_error(*_):
        raise InsufficientMemoryError("no memory")

    if shortage == "time":
        monkeypatch.setattr(api.exact, "estimate_time", lambda row_counts: 100)
    else:
        monkeypatch.setattr(api.exact, "prune_negligible_sets", raise_memory_error)
    assert cmsl.posterior(INSTANCES["random"]).method == "mcmc"


def test_unsupported_requests_raise_errors():
    with pytest.raises(cmsl.Unsupported, match=r"exact posterior of 28 variables needs .* GB.*mcmc"):
        cmsl.posterior(create_random_instance(0, 28, "data"), method="exact")
    with pytest.raises(cmsl.Unsupported, match=r"mcmc'$"):  # no clique limit helps
        cmsl.posterior(create_random_instance(0, 31, "data"), method="exact")
    with pytest.raises(cmsl.InputError, match=r"missing values.*rank-bic"):
        cmsl.posterior("example:clinic", score="cg-bge")
    with pytest.raises(cmsl.InputError, match="draws no graphs"):
        cmsl.posterior(INSTANCES["two"], method="exact", samples=3)
    with pytest.raises(cmsl.CmslError, match="time_limit"):
        cmsl.posterior(create_random_instance(0, 30, "data"), time_limit=0)


def test_plots_escape_names(tmp_path):
    result = cmsl.posterior(fit_discrete_model(0, names=SPECIAL_CHARACTER_NAMES)[0])
    result.plot(tmp_path / "net.svg")
    assert {*SPECIAL_CHARACTER_NAMES, "probability"} <= set(extract_svg_text((tmp_path / "net.svg").read_bytes()))
    result = cmsl.posterior(fit_discrete_model(0, names=SPECIAL_CHARACTER_NAMES[:7])[0])
    result.heat_map(tmp_path / "map.pdf")
    assert b"Type3" not in (tmp_path / "map.pdf").read_bytes()


def test_cli_output_loads_and_plots(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = ["-o", "p.json", "--graphs", "g.jsonl", "--samples", 12, "--heat-map", "map.png"]
    process = invoke_cli("posterior", "example:zoo", "--columns", "hair,milk,eggs,fins", "--json", *files)
    record, saved = json.loads(process.stdout), cmsl.Posterior.load(tmp_path / "p.json")
    assert (record["method"], record["log_evidence"], record["format_version"]) == ("mcmc", None, 2)
    assert json.loads(saved.to_json()) == record and "hair -- milk" in str(saved)
    assert len([json.loads(line)["edges"] for line in (tmp_path / "g.jsonl").read_text().splitlines()]) == 12
    assert invoke_cli("plot", "p.json").returncode == 0 and (tmp_path / "map.png").exists()
