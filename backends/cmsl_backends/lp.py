"""The lattice LP, run until its bound meets the incumbent, with branching on edges where it leaves a gap."""

from cmsl.methods.lattice.branching import branch_and_bound
from cmsl.methods.planning.executor import StageExecutor
from cmsl.search.backend import Backend
from cmsl.search.state import Search


def solve(search: Search) -> None:
    executor = StageExecutor(search)
    executor.run_initial_search()
    executor.lp_solver.run()
    if not search.is_proven:
        branch_and_bound(executor.lp_solver)


BACKEND = Backend(
    solve,
    summary="lattice LP with safe screening, and branching on edges where it leaves a gap",
    limits="memory: 70 bytes for each candidate clique, and below the top size 8 more for each variable",
    presolve="lp",
)
