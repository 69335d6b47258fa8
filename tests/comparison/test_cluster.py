import json
import logging
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
from distributed import Client, LocalCluster

import cmsl
from cmsl.comparison.driver import compare
from cmsl.methods import dp
from cmsl.runtime import pool
from tests.comparison.faulty_backends import wait_until
from tests.dask_cluster import start_dask_cluster
from tests.support import create_random_instance


def build_worker_killing_backend(marker, workers):
    """Return a backend whose first run on 7 variables kills its ancestor among the PIDs `workers`."""

    def solve(search):
        if search.n == 7:
            with suppress(FileExistsError):
                marker.symlink_to(str(os.getpid()))  # atomic, so only one of two concurrent runs goes on
                for ancestor in psutil.Process().parents():
                    if ancestor.pid in workers:
                        ancestor.kill()
                time.sleep(600)
        dp.solve(search)

    return cmsl.Backend(solve, "dp that kills one worker")


@pytest.fixture(scope="class")
def cluster(tmp_path_factory):
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=tmp_path_factory.mktemp("dask"),
    ) as cluster:
        yield cluster


class TestTwoWorkers:
    def test_bootstrap_matches_local_bootstrap(self, cluster):
        instance = create_random_instance(1, 6, "data")
        remote = cmsl.edges(instance, absent=0, bootstrap=4, scheduler=cluster.scheduler_address)
        assert remote.firmness.bootstrap == cmsl.edges(instance, absent=0, bootstrap=4).firmness.bootstrap

    def test_killed_worker_loses_and_duplicates_no_row(self, cluster, tmp_path):
        log, marker = tmp_path / "log.jsonl", tmp_path / "marker"
        sources = {f"case {seed}": create_random_instance(seed, 8, "data") for seed in range(3)}
        workers = [nanny.pid for nanny in cluster.workers.values()]
        backends = {"kills": build_worker_killing_backend(marker, workers)}
        comparison = compare(sources, backends, first=range(5, 9), scheduler=cluster.scheduler_address, output=log)
        wait_until(lambda: sum(map(psutil.pid_exists, workers)) == 1)

        logged = [(row["instance"], row["n"]) for row in map(json.loads, log.read_text().splitlines())]
        assert sorted(logged) == [(name, n) for name in sources for n in range(5, 9)]
        for row in comparison.rows:
            expected = cmsl.solve(sources[row.instance].select(list(range(row.n))), backend="dp")
            assert (row.status, row.score) == ("optimal", expected.score)
        assert len(comparison.rows) == 12
        wait_until(lambda: not psutil.pid_exists(int(marker.readlink().name)))
        cluster.wait_for_workers(2, timeout=120)  # closing the cluster would race with the worker's restart


@pytest.fixture
def scheduler(tmp_path):
    """Yield the process and the address of a scheduler that has one worker."""
    with start_dask_cluster(tmp_path, 1) as (processes, client):
        yield processes[0], client.scheduler.address


def run_until_scheduler_is_lost(scheduler, signal_number, *arguments):
    """Return the JSON output of a command whose scheduler gets `signal_number` after some runs have finished."""
    scheduler_process, address = scheduler
    command = [sys.executable, "-m", "cmsl.cli", *map(str, arguments), "--scheduler", address, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            with Client(address, set_as_default=False) as client:
                wait_until(lambda: client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) >= 4)
            scheduler_process.send_signal(signal_number)
            output, errors = process.communicate(timeout=120)
        finally:
            process.kill()
    assert f"error: the connection to the Dask scheduler at {address} was lost" in errors.splitlines()
    assert process.returncode == 1
    return json.loads(output)


def test_pool_drops_dask_logs_only_while_open(scheduler, caplog):
    logger = logging.getLogger("distributed.client")
    with pool.open_dask_pool(scheduler[1], lambda _: None):
        logger.warning("inside")
        logger.error("inside")
    logger.warning("outside")
    assert "inside" not in caplog.messages and "outside" in caplog.messages


def test_compare_keeps_rows_if_scheduler_is_killed(scheduler, tmp_path):
    (directory := tmp_path / "instances").mkdir()
    for seed in range(100):
        cmsl.generate("random", 6, seed=seed).save(directory / f"{seed}.score")
    arguments = "compare", directory, "--backends", "dp", "--first", "2-6"
    record = run_until_scheduler_is_lost(scheduler, signal.SIGKILL, *arguments)
    assert 2 <= len(record["rows"]) < 500 and {row["status"] for row in record["rows"]} == {"optimal"}


def test_bootstrap_keeps_replicates_if_scheduler_shuts_down(scheduler):
    arguments = "edges", "example:zoo", "--columns", "hair,milk,eggs", "--bootstrap", 100_000
    firmness = run_until_scheduler_is_lost(scheduler, signal.SIGTERM, *arguments)["firmness"]
    assert 2 <= firmness["bootstrap"]["replicates"] < firmness["bootstrap"]["requested"] == 100_000
    assert {entry["status"] for entry in firmness["present"]} == {"optimal"}


def test_compare_stops_if_scheduler_is_unresponsive(scheduler, monkeypatch):
    process, address = scheduler

    def suspend_scheduler(*_):
        monkeypatch.setattr(pool, "_RESPONSE_TIMEOUT", 0.5)
        process.send_signal(signal.SIGSTOP)

    instance = create_random_instance(0, 6)
    comparison = compare(instance, "dp", first=range(1, 7), scheduler=address, on_row=suspend_scheduler)
    assert "was lost" in comparison.stopped and 1 <= len(comparison.rows) < 6


@pytest.mark.parametrize("is_listening", [False, True])
def test_unreachable_scheduler_is_reported_before_any_solve(monkeypatch, is_listening):
    monkeypatch.setattr(pool, "_CONNECT_TIMEOUT", 0.2)
    backend = cmsl.Backend(lambda search: pytest.fail("the solve began"), "must not run")
    with socket.socket() as endpoint:
        endpoint.bind(("127.0.0.1", 0))
        if is_listening:
            endpoint.listen()
        address = f"tcp://127.0.0.1:{endpoint.getsockname()[1]}"
        with pytest.raises(cmsl.InputError, match="cannot reach a Dask scheduler") as error:
            cmsl.edges(create_random_instance(0, 4, "data"), backend=backend, bootstrap=2, scheduler=address)
    assert "\n" not in str(error.value)


def test_missing_dask_error_names_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(cmsl.Unsupported, match=r"\[cluster\]"):
        compare(create_random_instance(0, 3), "dp", scheduler="unused")
