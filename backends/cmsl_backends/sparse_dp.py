"""The dynamic program on the states that survive the Bayesian-network bound."""

from cmsl.methods import sparse_dp
from cmsl.methods.bayes.bound import MAX_VARIABLES
from cmsl.methods.planning.executor import StageExecutor
from cmsl.search.backend import Backend
from cmsl.search.state import Search


def solve(search: Search) -> None:
    executor = StageExecutor(search)
    executor.run_initial_search()
    sparse_dp.solve(search, executor.local)


BACKEND = Backend(
    solve,
    summary="dynamic program on the states that survive the Bayesian-network bound; for large cliques",
    limits="memory: 0.2 GB at 23 variables, 3.4 GB at 27, and 60 bytes for each state",
    max_variables=MAX_VARIABLES,
)
