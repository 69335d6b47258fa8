import json
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import cmsl
from cmsl.comparison.crosscheck import find_faults, verify_row
from cmsl.comparison.driver import compare
from cmsl.comparison.isolation import pool
from cmsl.comparison.isolation.launcher import Launcher
from cmsl.comparison.row import Row
from cmsl.comparison.shrink import shrink_instance
from cmsl.data.generators import generate
from cmsl.data.snapshot import read_snapshot, save_snapshot
from cmsl.structures.dataset import Dataset
from tests.analysis.enumerated import add_sampling_weights, build_ranked_instance
from tests.comparison.faulty_backends import FORGES_SCORE, NOT_CHORDAL, simulate_compilation
from tests.support import create_random_instance, invoke_cli


@pytest.mark.usefixtures("shared_fork_server")
def test_unsound_backend_is_detected_shrunk_and_saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    generate("parity", 6).save(tmp_path / "parity.score")
    process = invoke_cli("compare", "parity.score", "--backends", "dp,unsound")
    assert process.returncode == 3 and "DISAGREEMENT on parity.score" in process.stdout
    assert "unsound: its optimum" in process.stdout and "(minimal)" in process.stdout

    (snapshot_path,) = (tmp_path / "cmsl-failures").iterdir()
    assert read_snapshot(snapshot_path).n <= 5
    rerun = invoke_cli(*shlex.split(process.stdout.split("Repeat it with: cmsl ")[1]), "--json", "--shrink-time", 0)
    assert rerun.returncode == 3
    assert json.loads(rerun.stdout)["disagreements"][0]["faults"][0]["culprit"] == "unsound"


@pytest.mark.usefixtures("shared_fork_server")
def test_non_chordal_graph_and_forged_score_are_invalid(tmp_path):
    backends = {"cycle": NOT_CHORDAL, "forger": FORGES_SCORE}
    comparison = compare(create_random_instance(0, 7, "data"), backends, failures=tmp_path, jobs=2)
    assert [row.status for row in comparison.rows] == ["invalid", "invalid"]
    (disagreement,) = comparison.disagreements
    assert "not chordal" in disagreement.faults[0].message and "its graph scores" in disagreement.faults[1].message
    assert (
        disagreement.minimal and read_snapshot(disagreement.path).n == 4 and not disagreement.shrunk.score.scores.any()
    )


@pytest.mark.usefixtures("shared_fork_server")
def test_shrink_time_excludes_compilation(tmp_path, monkeypatch):
    cache = tmp_path / "cache"
    monkeypatch.setattr(pool, "read_work_clock", lambda: 0.4 * cache.exists())  # only compilation advances it

    def compile_and_fail(search):
        if search.n == 3 and not cache.exists():  # a size that only shrinking reaches
            simulate_compilation(0.4)
            cache.touch()
        NOT_CHORDAL.solve(search)

    backends = {"cycle": cmsl.Backend(compile_and_fail, "a cycle")}
    instance = create_random_instance(0, 4, max_clique_size=2)
    (disagreement,) = compare(instance, backends, shrink_time=0.3).disagreements
    assert disagreement.minimal and cache.exists()


@pytest.mark.usefixtures("shared_fork_server")
def test_pool_failure_during_shrinking_keeps_disagreement(monkeypatch):
    def raise_pool_error(*_):
        raise cmsl.CmslError("the pool failed")

    comparison = compare(
        create_random_instance(0, 5),
        {"cycle": NOT_CHORDAL},
        on_row=lambda *_: monkeypatch.setattr(Launcher, "run_job", raise_pool_error),
    )
    (disagreement,) = comparison.disagreements
    assert (comparison.stopped, len(comparison.rows), disagreement.minimal) == ("the pool failed", 1, False)


def test_find_faults_checks_bounds_of_unfinished_runs():
    best = Row("feasible", score=10.0, variant="best")
    low, high = (Row("timeout", score=1.0, upper_bound=bound, variant="stopped") for bound in (9.99999, 10.0))
    assert [fault[:2] for fault in find_faults([best, low, Row("crash")])] == [("stopped", "best")]
    assert find_faults([best, high]) == []


def test_optimum_without_bound_is_invalid():
    instance = create_random_instance(0, 3)
    row = Row("optimal", score=cmsl.verify(instance, []), edges=[])
    assert verify_row(instance, row).status == "invalid"
    assert verify_row(instance, replace(row, upper_bound=row.score)).status == "optimal"


def test_shrink_keeps_only_what_failure_needs():
    instance = create_random_instance(
        0, 9, required=[("x0", "x1")], forbidden=[("x2", "x5"), ("x2", "x7")], edge_penalty=1
    )

    def is_failing(candidate):
        return ("x2", "x7") in candidate.forbidden and candidate.score.score_set((0,)) != 0

    shrunk, minimal = shrink_instance(instance, is_failing)
    assert minimal and (shrunk.names, shrunk.required, shrunk.edge_penalty) == (("x2", "x7"), (), 0)
    assert np.count_nonzero(shrunk.score.scores) == 1 and shrunk.score.scores[1].is_integer()
    assert shrink_instance(instance, is_failing, time_limit=0) == (instance, False)


def test_shrink_drops_rows_if_failure_needs_data():
    def is_failing(candidate):
        return candidate.score.data is not None and len(set(candidate.score.data.columns[0])) > 1

    assert np.shape(shrink_instance(create_random_instance(0, 5, "data"), is_failing)[0].score.data.columns) == (1, 2)


@pytest.mark.parametrize("min_row_count", [10, 40])
def test_snapshot_reproduces_shrunk_rank_score(tmp_path, min_row_count):
    def is_failing(candidate):
        data = candidate.score.data
        return data is not None and {"x1", "x3"} <= set(data.names) and len(data.weights) >= min_row_count

    instance = cmsl.load(add_sampling_weights(build_ranked_instance(0.3).score.data))
    shrunk = shrink_instance(instance, is_failing)[0]
    data = shrunk.score.data
    assert np.shape(data.columns) == (2, min_row_count) and data.weights.sum() == data.sample_count * data.draw_count
    assert read_snapshot(save_snapshot(shrunk, tmp_path, "a", "")).score.score_set((0, 1)) == shrunk.score.score_set(
        (0, 1)
    )


@pytest.mark.parametrize(
    "scoring",
    [
        {},
        {"ess": 5},
        {"score": "bic"},
        {"score": "bge", "alpha_w": 20},
        {"score": "gaussian-bic"},
        {"score": len},
    ],
    ids=["stored", "bdeu", "bic", "bge", "gaussian-bic", "function"],
)
def test_snapshot_round_trip_keeps_optimum(tmp_path, scoring):
    source = create_random_instance(1, 6, "data" if scoring else "random")
    if scoring.get("score") in ("bge", "gaussian-bic"):
        values = np.random.default_rng(0).normal(size=(6, 50)).cumsum(axis=0)
        source = Dataset.from_values(source.names, values, np.ones(50, np.int64))
    constraints = {"require": [("x0", "x4")], "forbid": [("x1", "x2")], "edge_penalty": 0.3}
    full_instance = cmsl.load(source, max_clique_size=3, **constraints, **scoring)
    full_instance = replace(full_instance, edge_weights={("x2", "x4"): 40.0})
    for instance in (full_instance, full_instance.select([4, 2, 1, 0])):
        expected = cmsl.solve(instance)
        actual = cmsl.solve(read_snapshot(save_snapshot(instance, tmp_path, "a", "")))
        assert (actual.score, actual.edges) == (pytest.approx(expected.score, rel=1e-12), expected.edges)


@pytest.mark.parametrize(
    "corruption",
    [{"format_version": 2}, {"weights": [1]}, {"levels": [["0"], ["0"]]}, {"score": "k2"}, {"codes": None}],
)
def test_corrupt_snapshot_is_rejected(tmp_path, corruption):
    path = save_snapshot(create_random_instance(1, 2, "data"), tmp_path, "a", "")
    Path(path).write_text(json.dumps(json.loads(path.read_text()) | corruption))
    with pytest.raises(cmsl.InputError):
        read_snapshot(path)
