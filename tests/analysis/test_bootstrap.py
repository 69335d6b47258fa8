import os
import pickle
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

import cmsl
from cmsl.analysis import edge_losses
from cmsl.analysis.bootstrap import resample_instance
from cmsl.comparison.isolation.pool import RunPool
from cmsl.comparison.job import try_solve
from cmsl.methods import dp
from cmsl.model.losses import Bootstrap, EdgeSensitivity
from cmsl.runtime.pool import Pool
from tests.analysis.enumerated import INSTANCES, add_sampling_weights, build_ranked_instance
from tests.comparison.conftest import open_shared_pool  # noqa: F401
from tests.comparison.faulty_backends import run_until_deadline, simulate_compilation
from tests.support import create_random_instance


@pytest.fixture
def in_process_pool(monkeypatch):
    """Solve the replicates on a thread, for the tests that do not depend on child processes."""

    def run_job(job):
        return try_solve(pickle.loads(job.instance), job.settings), 0.0

    with ThreadPoolExecutor(1) as executor:
        pool = RunPool(Pool(lambda job: executor.submit(run_job, job), lambda: 1))
        monkeypatch.setattr(edge_losses, "open_pool", lambda *_: nullcontext(pool))
        yield


@pytest.fixture
def shared_pool(open_shared_pool, monkeypatch):  # noqa: F811
    """Fork the replicates from one fork server, which has already warmed up."""
    monkeypatch.setattr(edge_losses, "open_pool", open_shared_pool)


@pytest.mark.parametrize(("name", "is_in_process"), [("weighted", True), ("ranked", True), ("mixed", False)])
def test_frequencies_match_solves_of_resampled_datasets(name, is_in_process, tmp_path, request):
    if is_in_process:
        request.getfixturevalue("in_process_pool")
    instance = INSTANCES[name]
    result = cmsl.edges(instance, absent=0, bootstrap=6, seed=3)
    replicates = [resample_instance(instance, 3, replicate) for replicate in range(6)]
    assert {resampled.score.data.sample_count for resampled in replicates} == {instance.score.data.sample_count}
    counts = Counter(edge for resampled in replicates for edge in cmsl.solve(resampled).edges)
    bootstrap = result.firmness.bootstrap
    assert (bootstrap.replicates, bootstrap.proven) == (6, 6)
    assert bootstrap.frequencies == {edge: count / 6 for edge, count in counts.items()} and min(counts.values()) < 6
    result.save(tmp_path / "r.json")
    assert cmsl.Result.load(tmp_path / "r.json").firmness == result.firmness
    assert "6 resampled tables" in str(result)


def test_replicates_of_a_survey_resample_rows_and_keep_the_blocks():
    instance = build_ranked_instance(row_count=400)
    survey = add_sampling_weights(instance.score.data)
    replicates = [resample_instance(instance.with_dataset(survey), 0, index).score.data for index in range(20)]
    weight_of_value = dict(zip(survey.columns[1], survey.weights, strict=True))
    for dataset in replicates:
        expected = np.array([weight_of_value[value] for value in dataset.columns[1]])
        assert len(expected) == 400 and dataset.sample_count == round(expected.sum() ** 2 / (expected @ expected))
        assert dataset.weights == pytest.approx(expected * dataset.weights.sum() / expected.sum(), abs=1)
        assert [item.block_type for item in dataset.variables] == [item.block_type for item in survey.variables]
    assert np.mean([len(set(dataset.columns[1])) for dataset in replicates]) == pytest.approx(0.632 * 400, rel=0.03)


INSTANCE = create_random_instance(1, 6, "data")


def build_backend(before_replicate, exact=True):
    """Return `dp`, preceded by `before_replicate` in each replicate. The pool's warm-up has 5 variables."""
    parent_pid = os.getpid()

    def solve(search):
        if os.getpid() != parent_pid and search.n == 6:
            before_replicate(search)
        dp.solve(search)

    return cmsl.Backend(solve, "dp with a hook", exact=exact)


def compute_frequencies(replicate_count, **settings):
    replicates = (resample_instance(INSTANCE, 0, replicate) for replicate in range(replicate_count))
    counts = Counter(edge for resampled in replicates for edge in cmsl.solve(resampled, **settings).edges)
    return {edge: count / replicate_count for edge, count in counts.items()}


@pytest.mark.parametrize("exact", [True, False])
def test_time_limit_reduces_replicate_count_without_truncation(exact, shared_pool):
    backend = build_backend(lambda search: time.sleep(0.2), exact)
    result = cmsl.edges(INSTANCE, absent=0, backend=backend, bootstrap=1000, time_limit=4, threads=1)
    count = result.firmness.bootstrap.replicates
    assert 0 < count <= 20 and result.firmness.stopped == "time limit"
    assert result.firmness.bootstrap == Bootstrap(count, count * exact, compute_frequencies(count), 1000)
    assert f"{count} of 1,000 replicates finished" in str(result)


@pytest.mark.parametrize("default_limit", [False, True])
def test_no_frequencies_without_finished_replicates(tmp_path, default_limit, shared_pool):
    def time_out(search):
        search.budget.deadline.set_default_timeout(0.05)
        run_until_deadline(search)

    time_limit = None if default_limit else 1
    result = cmsl.edges(INSTANCE, absent=0, backend=build_backend(time_out), bootstrap=3, time_limit=time_limit)
    assert (result.firmness.bootstrap, result.firmness.stopped) == (Bootstrap(0, 0, {}, 3), "time limit")
    assert "0 of 3 replicates finished" in str(result) and "%" not in str(result.firmness)
    result.save(tmp_path / "result.json")
    assert cmsl.Result.load(tmp_path / "result.json").firmness == result.firmness


@pytest.mark.parametrize(("phase", "count"), [("re-solve 1", 0), ("replicate 2", 2)])
def test_interrupt_keeps_only_finished_replicates(phase, count, in_process_pool):
    def interrupt(progress):
        if progress.phase == phase:
            raise KeyboardInterrupt

    sensitivity = cmsl.edges(INSTANCE, absent=0, bootstrap=50, threads=1, progress=interrupt).firmness
    assert sensitivity.bootstrap == Bootstrap(count, count, compute_frequencies(count), 50)
    assert sensitivity.stopped == "interrupted"


def test_failed_replicates_preserve_edge_losses(shared_pool):
    sensitivity = cmsl.edges(INSTANCE, absent=0, backend=build_backend(lambda _: 1 / 0), bootstrap=2).firmness
    assert "ZeroDivisionError" in sensitivity.stopped and sensitivity.bootstrap == Bootstrap(0, 0, {}, 2)
    assert {entry.status for entry in sensitivity.present} == {"optimal"}


def test_replicates_use_local_search_after_unproven_solve(monkeypatch, in_process_pool):
    run = edge_losses.solve_instance
    monkeypatch.setattr(
        edge_losses,
        "solve_instance",
        lambda *arguments, **keywords: replace(run(*arguments, **keywords), status="feasible"),
    )
    bootstrap = cmsl.edges(INSTANCE, absent=0, bootstrap=2).firmness.bootstrap
    assert bootstrap == Bootstrap(2, 0, compute_frequencies(2, backend="local"), 2)


@pytest.mark.parametrize("variable_count", [5, 6], ids=["in the warm-up", "in a replicate"])
def test_child_compile_time_is_excluded_from_time_limit(tmp_path, variable_count, request):
    if variable_count == 6:
        request.getfixturevalue("shared_pool")
    cache, parent_pid = tmp_path / "cache", os.getpid()

    def compile_and_solve(search):
        if os.getpid() != parent_pid and search.n == variable_count and not cache.exists():
            simulate_compilation(5.5)
            cache.touch()
        dp.solve(search)

    backend = cmsl.Backend(compile_and_solve, "dp with a cold cache")
    sensitivity = cmsl.edges(INSTANCE, absent=0, backend=backend, bootstrap=3, time_limit=5, threads=1).firmness
    assert (sensitivity.bootstrap.replicates, sensitivity.stopped, cache.exists()) == (3, None, True)


def test_record_without_requested_count_round_trips():
    bootstrap = {"replicates": 4, "proven": 3, "frequencies": [{"edge": ("a", "b"), "frequency": 0.75}]}
    record = EdgeSensitivity((), (), True, None, 0).to_record() | {"bootstrap": bootstrap}
    sensitivity = EdgeSensitivity.from_record(record)
    assert sensitivity.to_record() == record and "75%" in str(sensitivity) and "finished" not in str(sensitivity)


def test_edges_rejects_missing_values():
    with pytest.raises(cmsl.InputError, match=r"missing values.*rank-bic"):
        cmsl.edges({"a": ["x", "y", None, "x"] * 9, "b": ["x", "y", "y", "x"] * 9}, bootstrap=2)


def test_bootstrap_rejects_instance_without_rows():
    with pytest.raises(cmsl.InputError, match="has none"):
        cmsl.edges(INSTANCES["tied"], bootstrap=5)
