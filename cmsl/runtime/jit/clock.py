"""The work clock, which is paused while kernels compile or load.

Every deadline and phase time uses it, so the state of the kernel cache does not change an answer.
"""

import logging
import time
from typing import Any

from numba.core import event

log = logging.getLogger("cmsl")


class _CompileTimer(event.Listener):
    """Each method reads the clock first, since a call lets another thread run between a test and its update."""

    depth = 0
    start_time = 0.0
    elapsed_time = 0.0

    def on_start(self, _: Any) -> None:
        now = time.perf_counter()
        if not self.depth:
            self.start_time = now
        self.depth += 1

    def on_end(self, _: Any) -> None:
        now = time.perf_counter()
        if self.depth == 1:
            self.elapsed_time += now - self.start_time
        self.depth -= 1


class _CompileNotifier(event.Listener):
    has_logged = False

    def on_start(self, compile_event: Any) -> None:
        module = compile_event.data["dispatcher"].py_func.__module__
        if not self.has_logged and module.startswith("cmsl") and not module.startswith("cmsl.checker"):  # no cache
            self.has_logged = True
            log.info("Compiling kernels for this machine; later runs load them from the cache.")

    def on_end(self, _: Any) -> None:
        """Only the start is logged."""


_timer = _CompileTimer()
event.register("numba:compiler_lock", _timer)
event.register("numba:compile", _CompileNotifier())


def read_work_clock() -> float:
    """Return `time.perf_counter()` minus the time that Numba has spent compiling and loading kernels."""
    return (_timer.start_time if _timer.depth else time.perf_counter()) - _timer.elapsed_time


def is_compiling() -> bool:
    """Return whether the work clock is paused."""
    return _timer.depth > 0
