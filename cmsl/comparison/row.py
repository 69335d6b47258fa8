"""The record of one run. The field names are the keys of the run log."""

from dataclasses import dataclass, field
from typing import Any

from cmsl.verifier import get_tolerance

STATUSES = ("optimal", "feasible", "timeout", "memout", "crash", "unsupported", "invalid")
type BestScores = dict[tuple[str, int], float]


@dataclass(frozen=True)
class Row:
    """One variant on one instance. Times are in seconds, and exclude kernel compilation."""

    status: str
    """One of `STATUSES`. "feasible" ended within the limits without a proof; "invalid" made a false claim."""
    message: str = ""
    score: float | None = None
    upper_bound: float | None = None
    edges: list[list[str]] | None = None
    seconds: float | None = None
    time_to_best: float | None = None
    compile_seconds: float = 0.0
    peak_memory: int | None = None
    """Resident bytes of the run and the processes that it started."""
    counters: dict[str, float] = field(default_factory=dict)
    instance: str = ""
    n: int = 0
    variant: str = ""
    key: str = ""
    """A hash of the instance and all settings. A row is reused only for the same key."""
    settings: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    machine: dict[str, Any] = field(default_factory=dict)
    improvements: list[list[float]] = field(default_factory=list)
    """[seconds, score] for each better graph."""
    distance: int | None = None
    """The number of pairs on which the graph differs from the one that generated the data, if that is known."""

    @property
    def gap(self) -> float | None:
        return None if self.score is None or self.upper_bound is None else self.upper_bound - self.score

    @property
    def time_to_proof(self) -> float | None:
        return self.seconds if self.status == "optimal" else None

    def compute_shortfall(self, best_scores: BestScores, score: float | None = None) -> float | None:
        """Return the best score of its instance minus `score` (default: the row's), or 0 within the tolerance."""
        score = self.score if score is None else score
        if score is None or self.status == "invalid":
            return None
        shortfall = best_scores[self.instance, self.n] - score
        return shortfall if shortfall > get_tolerance(score) else 0.0


def find_best_scores(rows: list[Row]) -> BestScores:
    """Return the highest verified score in `rows` for each instance and n."""
    valid = [(row.score, row.instance, row.n) for row in rows if row.score is not None and row.status != "invalid"]
    return {(instance, n): score for score, instance, n in sorted(valid)}
