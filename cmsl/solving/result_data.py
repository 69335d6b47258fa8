"""The fields of a result. `Result` adds the methods that format, save, fit and check it."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cmsl.instance import Instance
from cmsl.model.conditional_gaussian.completion import Edges
from cmsl.model.losses import EdgeSensitivity
from cmsl.model.network import GraphMixin
from cmsl.model.strengths import Strength
from cmsl.solving.completion import Completion
from cmsl.structures.solution import Names, Solution


class RankedGraph(NamedTuple):
    score: float
    edges: Edges


@dataclass(frozen=True, repr=False)
class ResultData(GraphMixin):
    status: str
    score: float
    upper_bound: float | None
    solution: Solution
    backend: str
    presolve: str
    score_name: str
    max_clique_size: int | None
    """The clique limit that the status and the bound refer to."""
    proven_clique_size: int | None
    """For a feasible result: no graph with cliques up to this size is better."""
    stopped: str | None
    """"time limit" or "interrupted", if the run was stopped."""
    seconds: dict[str, float]
    improvements: list[list[float]]
    """[elapsed time, score] for each successive best graph."""
    counters: dict[str, float]
    notes: list[str]
    options: dict[str, Any]
    """The options of `cmsl.load` that built the instance."""
    instance: Instance | None = field(default=None, repr=False, compare=False)
    """None in a result that was read from a file."""
    firmness: EdgeSensitivity | None = None
    """Set by `cmsl.edges`."""
    read: str = ""
    """A one-line summary of the input."""
    continuous: Names = ()
    completion: Completion | None = None
    top: tuple[RankedGraph, ...] = ()
    """The best graphs in order, if `top` was requested."""
    top_proven: bool = False
    """Whether it is proven that no graph that is not in `top` beats one that is."""
    stored_strengths: tuple[Strength, ...] = field(default=(), compare=False)

    @property
    def gap(self) -> float | None:
        return None if self.upper_bound is None else self.upper_bound - self.score
