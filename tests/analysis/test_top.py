import json
import threading
from collections import Counter
from functools import partial

import numpy as np
import pytest

import cmsl
from cmsl.methods.lattice.enumeration import enumerate_graphs
from cmsl.runtime import deadline
from cmsl.solving import best_graphs
from cmsl_backends.brute import enumerate_chordal_graphs
from tests.analysis.enumerated import INSTANCES, score_all_graphs
from tests.support import SCORE_KINDS, create_random_instance, create_search, invoke_cli


@pytest.mark.parametrize("count", [1, 12, 900])
@pytest.mark.parametrize("name", INSTANCES)
def test_top_graphs_match_enumeration(name, count):
    graphs, result = score_all_graphs(INSTANCES[name]), cmsl.solve(INSTANCES[name], top=count)
    assert result.top_proven and result.top[0] == (result.score, result.edges)
    assert [graph.score for graph in result.top] == pytest.approx(sorted(graphs.values())[::-1][:count], abs=1e-6)
    assert len({graph.edges for graph in result.top} & graphs.keys()) == len(result.top)


@pytest.mark.parametrize("seed", range(12))
def test_bound_prunes_no_graph_above_cutoff_for_any_dual_values(seed):
    search = create_search(create_random_instance(seed, 6, SCORE_KINDS[seed % 3], 3 + seed % 4))
    values = sorted(value for _, value in enumerate_chordal_graphs(6, search.dense_values().tolist()))
    family, rng = search.family(), np.random.default_rng(seed)
    noise = rng.normal(size=(len(family), 8)) * (family.sizes > 0)[:, None] * 0.2 * (seed % 4)
    dual_values = family.values[:, None] / 8 + noise - noise.mean(axis=1, keepdims=True)
    cutoff = np.full(1, values[-60] - 1e-7)
    actual = [value for value, _ in enumerate_graphs(family, dual_values, np.arange(8) % 6, [], cutoff, search.budget)]
    assert sorted(actual) == pytest.approx([value for value in values if value >= cutoff[0]])


@pytest.mark.parametrize("stop", ["time limit", "interrupted"])
@pytest.mark.parametrize("verified_count", [1, 30])
def test_stop_returns_verified_graphs(monkeypatch, stop, verified_count):
    instance, verified, stop_due, returned = INSTANCES["mixed"], [], threading.Event(), threading.Event()

    def verify_until_stop(instance, edges):
        if len(verified) == verified_count:
            stop_due.set()
            returned.wait(60)  # a step that polls no stop flag must not delay the result
        verified.append(edges)
        return cmsl.verify(instance, edges)

    def stop_when_due(_):
        if stop_due.is_set() and stop == "interrupted":
            raise KeyboardInterrupt
        if stop_due.is_set():
            monkeypatch.setattr(deadline, "read_work_clock", lambda: float("inf"))

    monkeypatch.setattr(best_graphs, "create_caching_verifier", lambda instance: partial(verify_until_stop, instance))
    try:
        result = cmsl.solve(instance, top=100, progress=stop_when_due)
    finally:
        returned.set()
    assert (result.stopped, result.top_proven, len(result.top)) == (stop, False, verified_count)
    assert all(score == score_all_graphs(instance)[edges] for score, edges in result.top)


def test_verification_scores_each_set_once():
    instance, calls = create_random_instance(1, 5), Counter()

    class CountingScore(type(instance.score)):
        def score_set(self, members):
            calls[members] += 1
            return super().score_set(members)

    result = cmsl.solve(cmsl.Instance(instance.names, CountingScore(5, 5, instance.score.scores)), top=500)
    assert len(result.top) == 500 and max(calls.values()) <= 2  # the solve verifies its own graph


def test_cli_prints_and_saves_top_graphs(tmp_path):
    process = invoke_cli("solve", "example:zoo", "--max-clique-size", 3, "--top", 20, "-o", tmp_path / "r.json")
    saved = cmsl.Result.load(tmp_path / "r.json")
    assert "The best graphs (proven)" in process.stdout and len({graph.edges for graph in saved.top}) == 20
    assert json.loads(saved.to_json()) == json.loads((tmp_path / "r.json").read_text())
    with pytest.raises(cmsl.InputError, match="between 1 and"):
        cmsl.solve("example:zoo", top=0)
