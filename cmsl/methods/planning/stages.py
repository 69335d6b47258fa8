"""The stages that the planner chooses from, and how a stage can end. All times are deterministic."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple


@dataclass(frozen=True)
class Forest:
    """Prove the best forest, which is the optimum if cliques contain at most two variables."""


@dataclass(frozen=True)
class DynamicProgramming:
    """Run the dynamic program on the current candidate family."""


@dataclass(frozen=True)
class SparseDP:
    """Run the dynamic program on the surviving states, or fail with a bound if it needs more than `time_limit`."""

    time_limit: float
    """Not counting the tables of all 2^n sets."""


@dataclass(frozen=True)
class InitialSearch:
    """Find an incumbent by a local search that ends after `stall_time` for each pair of variables."""

    stall_time: float
    scores_all_sets: bool = False
    """Whether to compute the table of all sets first, which is faster than scoring on demand if they are few."""
    default_timeout: float | None = None


@dataclass(frozen=True)
class ClusterScreening:
    """Screen the graphs with cliques of up to `max_size` by the cluster bound, or fail within the limits."""

    max_size: int
    time_limit: float
    max_set_count: float
    min_search_time: float = 0.0
    """For a local search beforehand."""
    relaxed_bound_time: float = 0.0
    """For a relaxed bound from the same multipliers, if the screening fails."""


@dataclass(frozen=True)
class BNScreening:
    """Screen by the Bayesian-network bound on all 2^n sets."""


@dataclass(frozen=True)
class LatticeRounds:
    """Run the lattice LP until it halves the family, stalls, or has used `time_limit`.

    It fails in the last case, unless it has closed most of the gap.
    """

    time_limit: float


@dataclass(frozen=True)
class Branching:
    """Close the gap of the stalled lattice LP by branching on edges."""

    default_timeout: float | None = None


@dataclass(frozen=True)
class Fallback:
    """Tell the user that no proof is expected, and stop within `timeout` wall-clock seconds."""

    timeout: float


@dataclass(frozen=True)
class RelaxedBound:
    """Compute the lowest cluster bound that `time_limit` allows, however many sets it leaves."""

    time_limit: float


@dataclass(frozen=True)
class HeuristicSearch:
    """Run the local search with recombination for `time_limit`, or until it stalls."""

    time_limit: float


@dataclass(frozen=True)
class ReservedSearch:
    """Run the search of the backend `local` for `timeout` wall-clock seconds, or until it stalls."""

    timeout: float


@dataclass(frozen=True)
class CliqueSizeProof:
    """Prove that no graph with cliques of up to `max_size` beats the incumbent."""

    max_size: int
    screening: ClusterScreening | None = None
    may_list_all_sets: bool = True


@dataclass(frozen=True)
class FinalSearch:
    """Run the local search with recombination until it stalls or the deadline expires."""


type Stage = (
    Forest
    | DynamicProgramming
    | SparseDP
    | InitialSearch
    | ClusterScreening
    | BNScreening
    | LatticeRounds
    | Branching
    | Fallback
    | RelaxedBound
    | HeuristicSearch
    | ReservedSearch
    | CliqueSizeProof
    | FinalSearch
)


class Outcome(Enum):
    SUCCEEDED = auto()
    FAILED = auto()
    STALLED = auto()
    OUT_OF_MEMORY = auto()


class FinishedStage(NamedTuple):
    stage: Stage
    outcome: Outcome = Outcome.SUCCEEDED
