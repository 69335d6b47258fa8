"""A score that a Python function computes."""

from collections.abc import Callable, Sequence

from cmsl.errors import InputError
from cmsl.runtime.cost_model import COSTS
from cmsl.scores.base import SetScore, get_max_score_magnitude


class FunctionScore(SetScore):
    """`function` takes a non-empty frozenset of variable names, and returns a finite log score."""

    name = "function"
    estimated_time_per_set = COSTS.function_set_time

    def __init__(self, names: Sequence[str], function: Callable[[frozenset[str]], float]) -> None:
        self.n = self.max_size = len(names)
        self._names, self._function = tuple(names), function

    def score_set(self, members: tuple[int, ...]) -> float:
        if not members:
            return 0.0
        names = [self._names[v] for v in members]
        score = float(self._function(frozenset(names)))
        if not abs(score) <= get_max_score_magnitude(self.n):
            raise InputError(
                f"the score function returned {score} for {names}; "
                f"scores must be finite, and within ±{get_max_score_magnitude(self.n):g}"
            )
        return score
