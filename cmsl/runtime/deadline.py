"""When a run must stop: at its time limit, or on request."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from cmsl.errors import SearchInterrupted
from cmsl.runtime.jit.clock import read_work_clock

_POLL_INTERVAL = 0.02


class Deadline:
    """Expires `time_limit` seconds after `start_time` (on the work clock; by default now), or at `stop`.

    Python code calls `check` between steps. Kernels poll `stop_flag`, which only `stop` sets.
    """

    def __init__(self, time_limit: float | None = None, start_time: float | None = None) -> None:
        self.time_limit = time_limit
        self.stop_flag = np.zeros(1, np.int64)
        start_time = read_work_clock() if start_time is None else start_time
        self._end_time = math.inf if time_limit is None else start_time + time_limit
        self._is_suspended = False

    @property
    def remaining(self) -> float:
        """The seconds until the time limit; infinite if there is none."""
        return max(0.0, self._end_time - read_work_clock())

    @property
    def is_expired(self) -> bool:
        return bool(self.stop_flag[0]) or not (self._is_suspended or self.remaining)

    def set_default_timeout(self, timeout: float) -> None:
        """Expire `timeout` seconds from now, unless there is an explicit `time_limit`."""
        if self.time_limit is None:
            self._end_time = read_work_clock() + timeout

    def stop(self) -> None:
        self.stop_flag[0] = 1

    def check(self) -> None:
        """Raise `SearchInterrupted` if the deadline has expired. Call it after any kernel that may have ended early."""
        if self.is_expired:
            raise SearchInterrupted

    @contextmanager
    def suspend_time_limit(self) -> Iterator[None]:
        """Let the block run past the time limit. `stop` still ends it."""
        self._is_suspended = True
        try:
            yield
        finally:
            self._is_suspended = False

    @contextmanager
    def on_stop(self, interrupt: Callable[[], object]) -> Iterator[None]:
        """Call `interrupt` repeatedly from another thread if the deadline expires during the block."""
        finished = threading.Event()

        def poll_deadline() -> None:
            while not finished.wait(_POLL_INTERVAL):
                if self.is_expired:
                    interrupt()

        watcher = threading.Thread(target=poll_deadline, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            finished.set()
            watcher.join()
