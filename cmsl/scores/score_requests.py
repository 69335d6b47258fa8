"""The buffer through which a kernel requests the scores of a few sets without leaving compiled code."""

from typing import NamedTuple

import numpy as np

REQUEST_COUNT, WORK = range(2)


class ScoreRequestBuffer(NamedTuple):
    """The first `counters[REQUEST_COUNT]` rows of `sets` are requests: members in any order, and then padding.

    The score callback fills `results`, and adds a deterministic estimate of its time in nanoseconds to
    `counters[WORK]`. A set is fastest to score if it shares a prefix with the previous one.
    """

    sets: np.ndarray
    results: np.ndarray
    counters: np.ndarray

    @classmethod
    def build(cls, capacity: int, max_size: int) -> ScoreRequestBuffer:
        """Allocate a buffer for `capacity` sets of at most `max_size` members."""
        return cls(np.zeros((capacity, max_size), np.int32), np.zeros(capacity), np.zeros(2, np.int64))
