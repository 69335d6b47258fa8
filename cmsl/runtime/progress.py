"""The progress of a run, for display. No decision or bound depends on it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from cmsl.runtime.jit.clock import read_work_clock


class Progress(NamedTuple):
    """What a `progress` callback receives. `fraction` is the completed part of `phase`, if that is known."""

    phase: str
    fraction: float | None
    score: float | None
    upper_bound: float | None


@dataclass
class ProgressTracker:
    """Written by the solver's thread, and read by the supervising thread."""

    phase: str = "starting"
    fraction: float | None = None
    scoring_time: float = 0.0
    _scoring_end_time: float = -math.inf

    def report(self, phase: str, fraction: float | None = None) -> None:
        self.phase, self.fraction = phase, fraction

    @contextmanager
    def time_scoring(self) -> Iterator[None]:
        """Add the block's elapsed time to `scoring_time`, except what another thread has added already."""
        start_time = read_work_clock()
        try:
            yield
        finally:
            start_time, self._scoring_end_time = max(start_time, self._scoring_end_time), read_work_clock()
            self.scoring_time += self._scoring_end_time - start_time
