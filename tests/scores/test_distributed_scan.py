import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import cmsl
from cmsl.errors import SearchInterrupted
from cmsl.runtime.budget import Budget
from cmsl.runtime.pool import open_local_pool
from cmsl.runtime.progress import ProgressTracker
from cmsl.scores.registry import build_score
from cmsl.scores.supersets.distributed import DistributedScan, ScanRunner
from cmsl.scores.supersets.thresholds import ScanRequest, build_constant_threshold
from tests.comparison.faulty_backends import wait_until
from tests.dask_cluster import start_dask_cluster
from tests.support import add_parity, create_random_dataset, invoke_cli

SCAN = build_score(create_random_dataset(np.random.default_rng(0), 10, 300), "bic").build_parent_set_scan(Budget(1))
REQUEST = ScanRequest(build_constant_threshold(np.full(10, -400.0)), np.zeros(10), 9, 0, np.inf, False)


@pytest.fixture
def pool():
    with open_local_pool(2, ScanRunner) as pool:
        yield pool


def scan_on_pool(pool, request=REQUEST, budget=None):
    notes = []
    scan = DistributedScan(SCAN, pool, ProgressTracker(), notes.append)
    return scan.scan_choices(request, budget or Budget(2)), notes


def assert_is_complete(result):
    expected = SCAN.scan_choices(REQUEST, Budget(1))
    assert np.array_equal(result.excess, expected.excess) and np.array_equal(result.members, expected.members)
    assert result.deterministic_time.sum() == pytest.approx(expected.deterministic_time.sum())


@pytest.mark.parametrize("fault", [None, "dead workers", "lost scheduler"])
def test_parts_without_result_are_scanned_locally(pool, fault):
    futures = []

    def collect_output(future):
        futures.append(future)
        if fault == "lost scheduler" and len(futures) == 5:
            raise cmsl.CmslError("lost")
        return None if fault == "dead workers" and len(futures) == 2 else future.result()

    result, notes = scan_on_pool(replace(pool, collect_output=collect_output))
    assert_is_complete(result)
    assert len(notes) == bool(fault)


def test_worker_with_another_version_scans_no_part(pool):
    result, notes = scan_on_pool(replace(pool, submit_job=lambda job: pool.submit_job(job._replace(version="0"))))
    assert_is_complete(result)
    assert "the client has 0" in notes[0]


@pytest.mark.parametrize("fraction", [0.001, 0.5, 0.99])
def test_scan_past_work_limit_is_never_complete(pool, fraction):
    work_limit = fraction * SCAN.scan_choices(REQUEST, Budget(1)).deterministic_time.sum()
    assert scan_on_pool(pool, REQUEST._replace(work_limit=work_limit))[0].deterministic_time.sum() == np.inf


@pytest.mark.parametrize("is_sample", [False, True])
def test_slots_beyond_local_threads_shorten_deterministic_time(pool, is_sample):
    local_time = SCAN.scan_choices(REQUEST._replace(is_sample=is_sample), Budget(1)).deterministic_time.sum()
    result, _ = scan_on_pool(pool, REQUEST._replace(is_sample=is_sample, work_limit=0.6 * local_time), Budget(1))
    assert result.deterministic_time.sum() == pytest.approx(local_time / 2)


def test_interrupted_part_has_no_result():
    (runner := ScanRunner(1)).close()
    with open_local_pool(1, lambda _: runner) as pool, pytest.raises(SearchInterrupted):
        scan_on_pool(pool)


def test_solve_on_cluster_survives_killed_worker(tmp_path):
    """Only a scan finds the parity. One worker is suspended, and is killed once it holds parts."""
    rng, path = np.random.default_rng(0), tmp_path / "parity.csv"
    dataset = add_parity(rng, create_random_dataset(rng, 33, 700, 7), np.arange(0, 30, 5))
    np.savetxt(path, np.repeat(np.transpose(dataset.columns), dataset.weights, axis=0), "%d", ",")
    arguments = "solve", path, "--no-header", "--score", "bic", "--json"
    expected = json.loads(invoke_cli(*arguments).stdout)
    with start_dask_cluster(tmp_path, 2) as (_, client), ThreadPoolExecutor(1) as threads:
        address, pid = client.run(os.getpid).popitem()
        os.kill(pid, signal.SIGSTOP)

        def kill_busy_worker():
            wait_until(lambda: client.processing()[address])
            os.kill(pid, signal.SIGKILL)

        killer = threads.submit(kill_busy_worker)
        result = json.loads(invoke_cli(*arguments, "--scheduler", client.scheduler.address).stdout)
        killer.result()
    assert result["status"] == "optimal" and not result["notes"]
    assert [result[key] for key in ("edges", "score", "upper_bound")] == [
        expected[key] for key in ("edges", "score", "upper_bound")
    ]
