"""The default backend: `cmsl.methods.planning` chooses the methods, and chooses again after each one."""

from cmsl.methods.planning.executor import StageExecutor
from cmsl.search.backend import Backend
from cmsl.search.state import Search


def solve(search: Search) -> None:
    StageExecutor(search).run_plan()


BACKEND = Backend(
    solve,
    summary="chooses among local search, screening, the lattice LP, dp and sparse_dp",
    limits="always answers; where a proof is out of reach it says so, and ends in about a minute",
)
