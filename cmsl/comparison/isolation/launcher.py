"""Start isolated runs on this machine."""

import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from cmsl.comparison.job import Job
from cmsl.comparison.row import Row
from cmsl.runtime import machine

_MEMORY_FRACTION = 0.9
_MAX_ATTEMPTS = 2  # a fork server that the system killed is restarted, so that at most one run is affected


class Launcher:
    """Keeps a fork server for each variant. `run_job` is thread-safe; `close` kills all running jobs.

    A job with no memory limit gets `_MEMORY_FRACTION` of the memory that is free now, divided by `slot_count`.
    """

    def __init__(self, slot_count: int) -> None:
        self._default_memory_limit = int(_MEMORY_FRACTION * machine.get_free_memory() / slot_count)
        self._control_sockets: dict[str, socket.socket] = {}
        self._start_locks: dict[str, threading.Lock] = {}
        self._processes: list[subprocess.Popen[bytes]] = []
        self._sockets: set[socket.socket] = set()
        self._lock = threading.Lock()
        self._is_closed = False

    def run_job(self, job: Job) -> tuple[Row, float]:
        """Return the row of `job`, and the seconds by which the warm-up and compilation delayed it."""
        job = replace(job, memory_limit=job.memory_limit or self._default_memory_limit)
        for _ in range(_MAX_ATTEMPTS):
            with suppress(EOFError, ConnectionError):
                row, delay = self._request_row(job)
                return replace(row, settings={"memory_limit": job.memory_limit}), delay
        return Row("crash", "the fork server of this variant died"), 0.0

    def close(self) -> None:
        """Stop the fork servers and their runs."""
        with self._lock:
            self._is_closed = True
            for endpoint in self._sockets:
                with suppress(OSError):
                    endpoint.shutdown(socket.SHUT_RDWR)  # unlike `close`, this wakes a thread that is reading
                endpoint.close()
        for process in self._processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.5)
            process.kill()
            process.wait()

    def _request_row(self, job: Job) -> tuple[Row, float]:
        start_time = time.perf_counter()
        with self._start_locks.setdefault(job.variant, threading.Lock()):
            control = self._control_sockets.pop(job.variant, None) or self._start_fork_server(job)
            with self._open_channel() as (local_socket, remote_socket):
                socket.send_fds(control, [b"!"], [remote_socket.fileno()])
            self._control_sockets[job.variant] = control
        warm_up_time = time.perf_counter() - start_time
        try:
            row, delay = _send_job(local_socket, job)
            return row, warm_up_time + delay
        finally:
            with self._lock:
                self._sockets.discard(local_socket)
                local_socket.close()

    def _start_fork_server(self, job: Job) -> socket.socket:
        # It needs this process's `sys.path`, and no extra BLAS threads, which count against the memory limit.
        environment = {"OPENBLAS_NUM_THREADS": str(job.settings.threads or 1), **os.environ}
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        with self._open_channel() as (local_socket, remote_socket):
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "cmsl.comparison.isolation.fork_server", str(remote_socket.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=environment,
                pass_fds=[remote_socket.fileno()],
                start_new_session=True,  # Ctrl-C reaches it through `close`
            )
            self._processes.append(process)
        _send_job(local_socket, replace(job, instance=b""))
        return local_socket

    @contextmanager
    def _open_channel(self) -> Iterator[tuple[socket.socket, socket.socket]]:
        """Yield a socket pair: one that `close` shuts down, and one to pass to another process within the block."""
        with self._lock:
            if self._is_closed:
                raise EOFError
            local_socket, remote_socket = socket.socketpair()
            self._sockets.add(local_socket)
            with remote_socket:
                yield local_socket, remote_socket


def _send_job(endpoint: socket.socket, job: Job) -> Any:
    with Connection(os.dup(endpoint.fileno())) as connection:
        connection.send_bytes(cloudpickle.dumps(job))
        return connection.recv()
