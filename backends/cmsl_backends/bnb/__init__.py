"""Branch and bound over ordered decomposable DAGs (Rantanen 2017, section 3).

A node is a DAG without immoralities on a subset of the variables, and a branch assigns a complete parent set to one
more variable. The module of each pruning rule starts with its soundness argument.
"""

from contextlib import suppress

from cmsl.errors import InsufficientMemoryError
from cmsl.methods.bayes.bound import MAX_VARIABLES
from cmsl.search.backend import Backend
from cmsl.search.state import Search
from cmsl_backends.bnb import decomposition
from cmsl_backends.bnb.deepening import search_with_decomposition, search_with_deepening
from cmsl_backends.bnb.parallel_search import ParallelSearch
from cmsl_backends.bnb.problem import BnbOptions, build_problem


def solve(search: Search) -> None:
    problem = build_problem(search, BnbOptions.from_mapping(search.options))
    search.progress.report("branch and bound")
    options = problem.options
    if options.decomposition and options.memory and options.bayes_bound and problem.n <= decomposition.MAX_VARIABLES:
        with suppress(InsufficientMemoryError):
            return search_with_decomposition(search, problem)
    if options.deepening and options.bayes_bound:
        return search_with_deepening(search, problem)
    return ParallelSearch(search, problem, search.best.value).run()


BACKEND = Backend(
    solve,
    summary="branch and bound over decomposable DAGs; fast when the best graph is sparse",
    limits="memory: 16 bytes for every set of variables, 4.3 GB at 28",
    max_variables=MAX_VARIABLES,
    presolve="bounds",
    options=BnbOptions()._asdict(),
)
