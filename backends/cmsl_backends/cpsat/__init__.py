"""GOBNILP's integer program with clutter inequalities, on OR-Tools. See docs/encodings.md."""

from cmsl.search.backend import Backend
from cmsl.search.state import Search


def solve(search: Search) -> None:
    from cmsl_backends._relaxation import solve_relaxation

    choices, relaxation = solve_relaxation(search)
    if not search.is_proven:
        from cmsl_backends.cpsat.branching import run_cpsat  # CP-SAT imports pandas, which is slow

        run_cpsat(search, choices, relaxation)


BACKEND = Backend(
    solve,
    summary="GOBNILP's integer program with cutting planes (OR-Tools)",
    limits="about 30,000 candidate cliques",
    presolve="bounds",
    options={"cuts": True},
)
