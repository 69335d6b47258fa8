"""Shrink a failing instance by greedy delta debugging (Zeller and Hildebrandt, 2002)."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cmsl.comparison.subsets import select_rows, select_variables
from cmsl.data.snapshot import to_stored_instance
from cmsl.errors import CmslError, SearchInterrupted
from cmsl.instance import Instance
from cmsl.runtime.jit.clock import read_work_clock
from cmsl.scores.stored import StoredScore


def shrink_instance(
    instance: Instance,
    is_failing: Callable[[Instance], bool],
    time_limit: float = math.inf,
    clock: Callable[[], float] = read_work_clock,
) -> tuple[Instance, bool]:
    """Return a reduction of `instance` for which `is_failing` holds, and whether no single change reduces it more.

    It drops variables, constraints and rows, lowers the clique limit, and zeroes and rounds stored scores.
    After `time_limit` seconds on `clock`, or on Ctrl-C, it returns the smallest failing instance so far.
    """
    deadline = clock() + time_limit
    shrinker = _Shrinker(instance, is_failing, lambda: clock() >= deadline)
    try:
        previous = None
        while shrinker.instance is not previous:
            previous = shrinker.instance
            shrinker.drop_variables()
            shrinker.drop_constraints()
            shrinker.drop_rows()
            shrinker.simplify_scores()
    except SearchInterrupted, KeyboardInterrupt:
        return shrinker.instance, False
    return shrinker.instance, True


@dataclass
class _Shrinker:
    instance: Instance
    is_failing: Callable[[Instance], bool]
    is_expired: Callable[[], bool]

    def _try_change(self, change: Callable[..., Instance], *arguments: Any, **keywords: Any) -> bool:
        """Apply `change` to the instance if the result still fails, and return whether it was applied."""
        if self.is_expired():
            raise SearchInterrupted
        try:
            smaller = change(self.instance, *arguments, **keywords)
        except CmslError:  # the result is not a valid instance
            return False
        if self.is_failing(smaller):
            self.instance = smaller
        return self.instance is smaller

    def drop_variables(self) -> None:
        for block in _iterate_blocks(lambda: self.instance.n):
            if len(indices := np.delete(np.arange(self.instance.n), block)):
                self._try_change(select_variables, indices.tolist())

    def drop_constraints(self) -> None:
        for kind in ("required", "forbidden"):
            for edge in getattr(self.instance, kind):
                other_edges = tuple(other for other in getattr(self.instance, kind) if other != edge)
                self._try_change(replace, **{kind: other_edges})
        if self.instance.edge_penalty:
            self._try_change(replace, edge_penalty=0.0)
        while self.instance.clique_limit > 1:
            if not self._try_change(replace, max_clique_size=self.instance.clique_limit - 1):
                break

    def drop_rows(self) -> None:
        """Replace the data by stored scores if the instance then still fails, and otherwise delete rows."""
        if not isinstance(self.instance.score, StoredScore):
            self._try_change(to_stored_instance)
        for block in _iterate_blocks(lambda: len(data.weights) if (data := self.instance.score.data) else 0):
            self._try_change(_delete_rows, block)

    def simplify_scores(self) -> None:
        if not isinstance(self.instance.score, StoredScore):
            return
        for simplify in (np.zeros_like, np.round, lambda scores: scores.round(2)):
            for block in _iterate_blocks(lambda: len(_get_scores(self.instance))):
                scores = _get_scores(self.instance).copy()
                scores[block] = simplify(scores[block])
                if not np.array_equal(scores, _get_scores(self.instance)):
                    self._try_change(_replace_scores, scores)


def _iterate_blocks(get_length: Callable[[], int]) -> Iterator[slice]:
    """Yield halves, quarters, down to single items, each size last to first, so a deletion shifts no pending block."""
    size = get_length()
    while size > 1:
        size = (size + 1) // 2
        for start in reversed(range(0, get_length(), size)):
            yield slice(start, start + size)


def _get_scores(instance: Instance) -> np.ndarray:
    assert isinstance(instance.score, StoredScore)
    return instance.score.scores


def _replace_scores(instance: Instance, scores: np.ndarray) -> Instance:
    return replace(instance, score=StoredScore(instance.n, instance.score.max_size, scores))


def _delete_rows(instance: Instance, block: slice) -> Instance:
    data = instance.score.data
    assert data is not None
    return select_rows(instance, np.delete(np.arange(len(data.weights)), block))
