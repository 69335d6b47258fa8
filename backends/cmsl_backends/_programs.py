"""Run an external solver program for a backend."""

import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from cmsl.errors import CmslError, SearchInterrupted
from cmsl.runtime.interrupts import INTERRUPT_SIGNALS
from cmsl.search.state import Search

_SHUTDOWN_TIMEOUT = 0.3  # within the time that the runner waits for a stopped backend


def get_unavailable_reason(name: str) -> str | None:
    """Return an error message if the program `name` is not on PATH, and None otherwise."""
    return None if shutil.which(name) else f"there is no program named {name} on PATH"


def run_program(name: str, arguments: Sequence[str], write_input: Callable[[Path], None], search: Search) -> str:
    """Run the program `name` in a temporary directory that `write_input` has filled, and return its output.

    When the budget expires, it gets one SIGINT, and is killed after `_SHUTDOWN_TIMEOUT` seconds.
    """
    kill_time = None

    def stop_process() -> None:
        nonlocal kill_time
        if kill_time is None:
            kill_time = time.perf_counter() + _SHUTDOWN_TIMEOUT
            process.send_signal(signal.SIGINT)
        elif time.perf_counter() > kill_time:
            process.kill()

    with tempfile.TemporaryDirectory(prefix="cmsl-") as directory:
        write_input(Path(directory))
        search.budget.check()
        search.progress.report(f"running {name}")
        with (
            subprocess.Popen(
                [Path(shutil.which(name) or name).absolute(), *arguments],
                cwd=directory,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
            ) as process,
            search.budget.on_stop(stop_process),
        ):
            output = process.communicate()[0]
    if -process.returncode in INTERRUPT_SIGNALS:  # a signal to the process group can reach the child first
        raise SearchInterrupted
    if process.returncode:
        search.budget.check()
        raise build_program_error(f"{name} failed with status {process.returncode}", output)
    return output


def build_program_error(message: str, output: str) -> CmslError:
    """Return an error with `message` and the end of `output`."""
    return CmslError(f"{message}: {output.strip()[-200:]!r}")
