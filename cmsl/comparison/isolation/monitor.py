"""Fork a process for one run, and enforce hard limits on time and memory.

The run also knows both limits, so a well-behaved backend stops by itself with a graph and a bound. The
monitor handles a backend that hangs, allocates without checking its budget, or crashes.
"""

import mmap
import os
import pickle
import resource
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from pathlib import Path

import numpy as np
import psutil

from cmsl.comparison.job import Job, build_failure_row, read_compile_time, try_solve
from cmsl.comparison.row import Row
from cmsl.runtime.machine import format_bytes

GRACE_PERIOD = 3.0
"""The seconds past its time limit that a run may take to stop and be verified."""
_POLL_INTERVAL = 0.05
_NON_RESIDENT_BYTES = 100_000_000  # mapped but never resident: thread stacks and allocator reserves
_STACK_BYTES = 10_000_000
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def fork_process(target: Callable[[], object]) -> int:
    """Call `target` in a child process, which never returns to the caller's code, and return its PID."""
    if pid := os.fork():
        return pid
    try:
        target()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def run_monitored(job: Job, timeout: float, owner: Connection) -> Row:
    """Run `job` until it ends, exceeds `timeout` or its memory limit, or `owner` closes; then kill its children."""
    compile_time = np.frombuffer(mmap.mmap(-1, 8))  # seconds, written by the run and read by the monitor
    with tempfile.TemporaryDirectory(prefix="cmsl-", ignore_cleanup_errors=True) as directory_name:
        directory, (read_end, write_end), start_time = Path(directory_name), os.pipe(), time.perf_counter()

        def run_child() -> None:
            owner.close()
            initial_time = read_compile_time()
            threading.Thread(target=_update_compile_time, args=(compile_time, initial_time), daemon=True).start()
            _isolate_process(job, directory)
            row = try_solve(pickle.loads(job.instance), job.settings)
            compile_time.fill(read_compile_time() - initial_time)
            (directory / "row").write_bytes(pickle.dumps(row))

        pid, peak_bytes, timeout_row = fork_process(run_child), 0, None
        os.close(write_end)
        with suppress(OSError):
            os.setpgid(pid, pid)  # the run does so too; whichever comes first, the group can be killed
        while timeout_row is None and not wait([read_end, owner], _POLL_INTERVAL) and not _has_exited(pid):
            peak_bytes = max(peak_bytes, _measure_resident_bytes(pid))
            if job.memory_limit and peak_bytes > job.memory_limit:
                break
            if time.perf_counter() - start_time - compile_time.item() > timeout:
                timeout_row = Row("timeout", "killed: it did not stop at the time limit")
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
        _, status, usage = os.wait4(pid, 0)
        os.close(read_end)
        peak_bytes = max(peak_bytes, usage.ru_maxrss * _RSS_UNIT)
        row = timeout_row or _read_row(directory, os.waitstatus_to_exitcode(status))
        if job.memory_limit and peak_bytes > job.memory_limit and row.status != "invalid":
            row = Row("memout", f"it exceeded the memory limit of {format_bytes(job.memory_limit)}")
        run_time = time.perf_counter() - start_time - compile_time.item() if row.seconds is None else row.seconds
        return replace(row, peak_memory=peak_bytes, seconds=run_time, compile_seconds=max(0.0, compile_time.item()))


def _update_compile_time(compile_time: np.ndarray, initial_time: float) -> None:
    """Keep `compile_time` current in every phase of a run: unpickling and verification can compile too."""
    while True:
        compile_time.fill(read_compile_time() - initial_time)
        time.sleep(_POLL_INTERVAL)


def _isolate_process(job: Job, directory: Path) -> None:
    """Start a process group, send temporary files and stderr to `directory`, and apply the job's memory limit."""
    os.setpgid(0, 0)
    tempfile.tempdir = os.environ["TMPDIR"] = str(directory)
    os.dup2(os.open(directory / "errors", os.O_WRONLY | os.O_CREAT), 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    usage = psutil.Process().memory_info()
    if job.memory_limit and hasattr(usage, "data"):
        overhead = _NON_RESIDENT_BYTES + _STACK_BYTES * (job.settings.threads or 1)
        data_limit = usage.data + int(max(0, job.memory_limit - usage.rss)) + overhead
        soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_DATA)
        if soft_limit == resource.RLIM_INFINITY or data_limit < soft_limit:
            resource.setrlimit(resource.RLIMIT_DATA, (data_limit, hard_limit))


def _has_exited(pid: int) -> bool:
    """Return whether `pid` is a zombie. Its pipe is no evidence, since a process that it forked can keep that open."""
    return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def _measure_resident_bytes(pid: int) -> int:
    total, process = 0, psutil.Process(pid)
    for member in (process, *process.children(recursive=True)):
        with suppress(psutil.Error):
            total += member.memory_info().rss
    return total


def _read_row(directory: Path, code: int) -> Row:
    """Return the row that the run wrote, or a failure row with its exit `code` and last line on stderr."""
    if code == 0 and (directory / "row").exists():
        return pickle.loads((directory / "row").read_bytes())
    cause = f"killed by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exit status {code}"
    last_lines: list[str] = []
    with suppress(OSError), open(directory / "errors", "rb") as errors:
        errors.seek(max(0, errors.seek(0, os.SEEK_END) - 300))
        last_lines = errors.read().decode(errors="replace").strip().splitlines()[-1:]
    return build_failure_row(": ".join([cause, *last_lines]))
