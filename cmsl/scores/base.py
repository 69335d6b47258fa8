"""The interface of all scores, and the declarations of those that are computed from a dataset."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from cmsl.runtime.budget import Budget
from cmsl.runtime.cost_model import COSTS
from cmsl.runtime.jit.callback import Callback
from cmsl.scores.score_requests import ScoreRequestBuffer
from cmsl.scores.supersets.thresholds import ParentSetScan
from cmsl.structures import sets
from cmsl.structures.dataset import Dataset

type ColumnTypes = Literal["categorical", "continuous", "mixed"]

SCORES: dict[str, type[DataScore]] = {}
"""Every `DataScore` subclass that sets `name`. Import it from `cmsl.scores.registry`, which loads them all."""
_SETS_PER_BLOCK = 1 << 15


def get_max_score_magnitude(n: int) -> float:
    """Return the maximum magnitude of a score or edge weight for `n` variables.

    Solvers sum about n² of them, and would treat a sum that overflows as an infeasible set.
    """
    return 10.0 ** (305 - 2 * len(str(n)))


class Scores(NamedTuple):
    """The scores of several sets. Bounds are widened by the rounding error of `largest_term`."""

    values: np.ndarray
    largest_term: float = 0.0
    """The magnitude of the largest term in `values`, if `SetScore.magnitude` does not cover it."""


class BoundRequest(NamedTuple):
    """The graphs that an upper bound must cover, and the deterministic time that it may take."""

    max_edge_count: int
    edge_penalty: float
    """Not negative. The bound may be on the score minus this amount for each edge."""
    max_time: float


class SetScore(ABC):
    """A log score s(A) on the sets of variables 0 to n - 1, with s(∅) = 0. Larger is better.

    `score_set` is the definition, in plain Python, and the only method that the verifier calls. The solvers call
    `score_batch` and `compute_score_table`, which subclasses optimise. Those two may return -inf for a set that
    cannot be a clique, and must then do so for its supersets too.

    A score is immutable. Derived data is a `cached_property`, which copies and pickles omit.
    """

    name: str
    n: int
    max_size: int
    """The size of the largest sets that have a score."""
    data: Dataset | None = None
    discrete: frozenset[int] = frozenset()
    """The categorical variables, in a score that allows only strongly decomposable graphs: no path through the
    other variables may join two of these that are not adjacent."""
    has_checkable_scan = False
    """Whether the certificate checker implements the superset bound of `build_parent_set_scan`."""
    estimated_time_per_set: float = COSTS.stored_set_time
    magnitude: float = 0.0
    """The magnitude of the largest terms that cancel in a graph's score. Bounds are widened by their rounding error.

    A score that cannot know it in advance reports it in `Scores.largest_term`.
    """

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if not isinstance(getattr(type(self), k, None), cached_property)}

    def _copy_hyperparameters(self, score: SetScore) -> None:
        """Forward those of the wrapped `score`. The other declarations are looked up by `name`."""
        names = SCORES[score.name].hyperparameters if score.name in SCORES else ()
        vars(self).update({name: getattr(score, name) for name in names if hasattr(score, name)})

    @abstractmethod
    def score_set(self, members: tuple[int, ...]) -> float:
        """Return s(A), where `members` lists A in ascending order."""

    def score_batch(self, batch: np.ndarray, budget: Budget) -> Scores:
        """Return the score of each set in `batch` (see `cmsl.structures.sets`)."""
        scores = np.empty(len(batch))
        for start in range(0, len(batch), _SETS_PER_BLOCK):
            for row, members in enumerate(sets.unpack(batch[start : start + _SETS_PER_BLOCK]), start):
                budget.check()
                scores[row] = self.score_set(members)
        return Scores(scores, float(np.abs(scores[scores != -np.inf]).max(initial=0)))

    def count_candidates(self, max_size: int) -> int:
        """Return an upper bound on the number of feasible sets of up to `max_size` variables, for planning."""
        return sets.count_sets(self.n, max_size)

    def estimate_table_time(self, max_size: int) -> float:
        """Estimate the time of `compute_score_table` on two cores, for planning."""
        return self.estimated_time_per_set * sets.count_sets(self.n, max_size)

    def compute_pruned_table(self, cutoff: float, budget: Budget) -> Scores:
        """Return the scores of all 2^n sets. A set may get -inf if every graph that contains it is below `cutoff`."""
        return self.compute_score_table(self.n, budget)

    def compute_score_table(self, max_size: int, budget: Budget) -> Scores:
        """Return a new array with the scores of all sets of at most `max_size` variables, in colex order."""
        scores, largest_term = np.empty(sets.count_sets(self.n, max_size)), 0.0
        for start in range(0, len(scores), _SETS_PER_BLOCK):
            stop = min(start + _SETS_PER_BLOCK, len(scores))
            block = self.score_batch(sets.unrank_range(self.n, max_size, start, stop), budget)
            scores[start:stop], largest_term = block.values, max(largest_term, block.largest_term)
            budget.check()
        return Scores(scores, largest_term)

    def build_score_callback(self, requests: ScoreRequestBuffer) -> Callback | None:
        """Return compiled code that evaluates `requests`, less accurately than `score_batch`. It may yield NaN."""
        return None

    def build_parent_set_scan(self, budget: Budget) -> ParentSetScan | None:
        """Return a scan of all parent set choices that prunes by a superset bound, or None if there is no bound."""
        return None

    def compute_upper_bound(self, request: BoundRequest) -> float:
        """Return an upper bound on the score of every allowed graph, without a search; infinite if none is known."""
        return np.inf

    def find_constant_variables(self) -> set[int]:
        """Return the variables v for which s(A + v) = s(A) for every A."""
        return set()

    def check_clique_limit(self, max_size: int) -> None:  # noqa: B027
        """Raise `InputError` if the score is evidently unbounded on cliques of up to `max_size` variables."""

    def select(self, variables: list[int]) -> SetScore:
        """Return the same score on `variables`, renumbered in the order given."""
        return _Selection(self, variables)


class DataScore(SetScore):
    """A score of a dataset. A subclass that sets `name` is registered under it (see docs/scores.md)."""

    data: Dataset
    column_types: ClassVar[ColumnTypes]
    """The datasets that it accepts. A "mixed" score accepts all three types."""
    hyperparameters: ClassVar[tuple[str, ...]] = ()
    """The constructor's keywords after the dataset. Each is also an attribute, and an option of `cmsl.load`."""
    model_family: ClassVar[str | None] = None
    """The key in `cmsl.model.registry.MODEL_FAMILIES` of the model that it fits, or None if it fits none."""
    has_prior: ClassVar[bool] = False
    """Whether its model is a posterior mean, rather than a maximum likelihood estimate."""
    accepts_missing_values: ClassVar[bool] = False
    """Whether it is defined on incomplete data. If not, a solve imputes the missing values by structural EM."""
    validates_on_load: ClassVar[bool] = False
    """Whether `cmsl.load` calls `check_clique_limit`. A solve always does."""

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            if SCORES.get(cls.name, cls).__module__ != cls.__module__:
                raise TypeError(f"the score name {cls.name!r} is already used in {SCORES[cls.name].__module__}")
            SCORES[cls.name] = cls

    def __init__(self, data: Dataset) -> None:
        data.check_sample_count()
        self.data = data
        self.n = self.max_size = len(data.names)


class _Selection(SetScore):
    def __init__(self, score: SetScore, variables: list[int]) -> None:
        self.name, self.n, self.max_size = score.name, len(variables), min(score.max_size, len(variables))
        self.magnitude, self.estimated_time_per_set = score.magnitude, score.estimated_time_per_set
        self._score, self.data = score, score.data and score.data.select(variables)
        self.discrete = frozenset(v for v, original in enumerate(variables) if original in score.discrete)
        self._original_index = np.array([*variables, sets.PAD], np.int32)
        self._copy_hyperparameters(score)

    def score_set(self, members: tuple[int, ...]) -> float:
        return self._score.score_set(tuple(sorted(self._original_index[list(members)].tolist())))

    def score_batch(self, batch: np.ndarray, budget: Budget) -> Scores:
        return self._score.score_batch(-np.sort(-self._original_index[batch], axis=1), budget)

    def find_constant_variables(self) -> set[int]:
        constants = self._score.find_constant_variables()
        return {v for v in range(self.n) if self._original_index[v] in constants}
