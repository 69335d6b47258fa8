"""The inputs of a solve other than its instance and its settings."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from cmsl.runtime.jit.clock import read_work_clock
from cmsl.runtime.progress import Progress
from cmsl.search.proof import Proof
from cmsl.search.warm_start import WarmStartCache
from cmsl.structures.dataset import NamedEdge

if TYPE_CHECKING:
    from cmsl.scores.supersets.distributed import ScanPool


@dataclass(frozen=True)
class SolveContext:
    """The defaults describe a plain solve that starts now."""

    on_progress: Callable[[Progress], None] | None = None
    start_time: float = field(default_factory=read_work_clock)
    """On the work clock. The time limit counts from here."""
    wall_start_time: float = field(default_factory=time.perf_counter)
    read_time: float = 0.0
    """The seconds that loading the instance took."""
    hint: Sequence[NamedEdge] = ()
    """A feasible graph to start from."""
    proof: Proof | None = None
    """Set if a certificate is requested. Code that reports a bound or a family then logs its witness here."""
    needs_bound: bool = True
    """Whether an unproven result gets the upper bound of its score. Unset if only its graph is used."""
    warm_start_cache: WarmStartCache | None = None
    """Set if related solves follow. It affects speed only; no bound depends on it."""
    scan_pool: ScanPool | None = None
    """Set if the scans of parent sets run on a Dask cluster."""

    @property
    def elapsed_time(self) -> float:
        """The wall-clock seconds since the start, including compilation."""
        return time.perf_counter() - self.wall_start_time
