"""The heuristic alone. It gives no bound, and scores only the sets in the neighbourhoods that it visits."""

from cmsl.errors import InputError
from cmsl.methods.local import LocalSearch
from cmsl.methods.planning.planner import HEURISTIC_TIMEOUT
from cmsl.methods.recombination import note_if_improving, run_until_deadline
from cmsl.search.backend import Backend
from cmsl.search.state import Search


def solve(search: Search) -> None:
    if not (effort := search.options["effort"]) >= 0:
        raise InputError(f"option effort of backend local takes a number of 0 or more, not {effort!r}")
    if search.objective.max_size == 2:  # every search starts from the best forest
        return
    search.budget.deadline.set_default_timeout(HEURISTIC_TIMEOUT)
    local = LocalSearch(search)
    with note_if_improving(local):
        run_until_deadline(local, search.budget.deadline.time_limit or HEURISTIC_TIMEOUT, effort)


BACKEND = Backend(
    solve,
    summary="annealing, exact regions and the LP on merged cliques, scoring sets on demand",
    limits="proves nothing; ends when it stops improving, or after a minute if there is no time limit",
    exact=False,
    options={"effort": 1.0},
)
