"""Weighted MaxSAT over an elimination order, in the line of Corander et al. (2013). See docs/encodings.md."""

from cmsl.search.backend import Backend
from cmsl.search.state import Search
from cmsl_backends.maxsat.formula import Formula


def solve(search: Search) -> None:
    from cmsl_backends._relaxation import select_surviving_choices
    from cmsl_backends.maxsat.cores import CoreSearch

    choices, cuts = select_surviving_choices(search)
    if search.is_proven:
        return
    search.progress.report("writing clauses")
    formula = Formula(choices, search.budget, cuts)
    search.counters.update(steps=len(choices), clauses=len(formula.hard))
    search.progress.report("extracting cores")
    core_search = CoreSearch(formula, choices.get_cutoff(search), search.budget)

    def submit_model(model: list[int]) -> int:
        search.offer(formula.decode_graph(model))
        return choices.get_cutoff(search)

    def report_bound(min_cost: int) -> None:
        choices.report_bound(search, min_cost)
        search.counters["cores"] = core_search.core_count

    core_search.run(submit_model, report_bound)


BACKEND = Backend(
    solve,
    summary="core-guided MaxSAT over an elimination order (python-sat)",
    limits="about 30,000 candidate cliques; a few hundred without cuts",
    presolve="bounds",
    options={"cuts": True},
)
