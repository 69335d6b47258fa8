"""A process that imports and warms up one variant, and then forks for each of its runs.

A run thus costs milliseconds to start, has its kernels loaded, and is not charged for the memory of any
other backend's libraries. It ends when its socket closes. Each run has a monitor process and a socket of
its own, so the limits hold, and the run is cleaned up, even if the requesting process is killed.

The fork server of `multiprocessing` would give all variants one parent, so each run would import and load its own
libraries, and small runs would report up to 12 times their true time.
"""

import gc
import math
import os
import pickle
import platform
import signal
import socket
import sys
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import metadata
from multiprocessing.connection import Connection
from typing import Any

import psutil

from cmsl.comparison.isolation.monitor import GRACE_PERIOD, fork_process, run_monitored
from cmsl.comparison.job import Job, try_solve
from cmsl.data.generators import generate
from cmsl.errors import enable_flag_syntax
from cmsl.runtime import machine
from cmsl.solving.registry import ENTRY_POINT_GROUP
from cmsl.solving.settings import Settings

_WARM_UP_TIMEOUT = 5.0
_PACKAGES = ("cmsl", "numba", "numpy", "ortools", "python-sat", "clingo", "z3-solver")
_MAX_COMPILE_TIME = 0.5  # seconds; a run is repeated if it compiles for longer, and for over 5% of its time
_COMPILER_BYTES = 1e9  # added to the memory limit of a run whose only purpose is to fill the kernel cache


def serve_jobs(control: Connection) -> None:
    """Receive a job from `control` to warm up with, and then one socket for each run."""
    first_job: Job = control.recv()
    if first_job.formats_flags:
        enable_flag_syntax()
    _run_warm_up(first_job, control)
    environment = {"versions": _get_versions(first_job.settings), "machine": _describe_machine()}
    gc.freeze()  # a collection in a run would otherwise copy every page that it inherited
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # monitors are not waited for
    control.send("ready")
    with socket.socket(fileno=os.dup(control.fileno())) as requests:
        control.close()
        while descriptors := socket.recv_fds(requests, 1, 1)[1]:
            with Connection(descriptors[0]) as owner:
                fork_process(partial(_handle_request, owner, requests, environment))


def _run_warm_up(job: Job, control: Connection) -> None:
    """Solve two small instances in this process, each only after it has succeeded in a disposable child process."""
    settings = replace(job.settings, time_limit=None)
    for kind in ("chordal", "random"):
        instance = generate(kind, 6).instance.select(list(range(5)))
        trial = replace(_add_compiler_memory(job), settings=settings, instance=pickle.dumps(instance))
        if run_monitored(trial, _WARM_UP_TIMEOUT, control).status in ("crash", "timeout", "memout"):
            return
        try_solve(pickle.loads(trial.instance), settings)


def _add_compiler_memory(job: Job) -> Job:
    return replace(job, memory_limit=job.memory_limit and job.memory_limit + _COMPILER_BYTES)


def _handle_request(owner: Connection, requests: socket.socket, environment: dict[str, Any]) -> None:
    requests.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    job: Job = owner.recv()
    timeout = min(job.timeout, (job.settings.time_limit or math.inf) + GRACE_PERIOD)
    request_time = start_time = time.perf_counter()
    row = run_monitored(job, timeout, owner)
    # Kernels that the warm-up missed distort the run's time and memory, so it is repeated from the cache.
    if row.status == "memout" and row.compile_seconds > _MAX_COMPILE_TIME:
        run_monitored(_add_compiler_memory(job), timeout, owner)  # the first run died before caching
        should_repeat = True
    else:  # a job with a `timeout` is run for its graph, not for its measurements
        is_distorted = row.compile_seconds > max(_MAX_COMPILE_TIME, (row.seconds or 0) / 20)
        should_repeat = is_distorted and job.timeout == math.inf
    if should_repeat:
        start_time = time.perf_counter()
        row = run_monitored(job, timeout, owner)
    owner.send((replace(row, **environment), start_time - request_time + row.compile_seconds))


def _get_versions(settings: Settings) -> dict[str, str]:
    versions = {"python": platform.python_version()}
    plug_ins = metadata.entry_points(group=ENTRY_POINT_GROUP, name=settings.backend_name)
    for package in (*_PACKAGES, *(entry.dist.name for entry in plug_ins if entry.dist)):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def _describe_machine() -> dict[str, Any]:
    from llvmlite.binding import get_host_cpu_name

    return {
        "host": platform.node(),
        "system": platform.platform(),
        "cpu": get_host_cpu_name(),
        "cores": machine.get_core_count(),
        "memory": psutil.virtual_memory().total,
    }


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):  # the launcher closed the socket
        serve_jobs(Connection(int(sys.argv[1])))
