"""A local Dask cluster, started with Dask's own commands."""

import subprocess
import sys
from contextlib import contextmanager

from distributed import Client

from tests.comparison.faulty_backends import wait_until


@contextmanager
def start_dask_cluster(directory, worker_count):
    """Yield the processes of the scheduler and of `worker_count` one-thread workers, and a client."""
    scheduler_file = directory / "scheduler.json"
    options = ["--host", "127.0.0.1", "--scheduler-file", scheduler_file]
    options += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker_role = ["worker", "--nthreads", "1", "--no-nanny", "--local-directory", directory]
    processes = [
        subprocess.Popen([sys.executable, "-m", "dask", *role, *options], stderr=subprocess.DEVNULL)
        for role in (["scheduler", "--port", "0"], *[worker_role] * worker_count)
    ]
    try:
        # The client gives a partly written file only 0.1 s.
        wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().rstrip().endswith("\n}"))
        with Client(scheduler_file=scheduler_file, set_as_default=False) as client:
            client.wait_for_workers(worker_count, timeout=120)
            yield processes, client
    finally:
        for process in processes:
            process.kill()
            process.wait()
