"""Run GOBNILP (Bartlett and Cussens) with no immoralities, if a binary of that name is on PATH.

It gets every parent set in the family. Infeasible sets are omitted, and nothing is pruned as it would be for a Bayesian
network, which could lose the best chordal graph. Each variable's local scores are shifted so that the best is -1, since
its authors test it on log-probabilities.

SCIP works in floating point, and its dual bound holds up to an absolute tolerance for each variable. The scores are
multiplied by a power of two that puts the sum of those within half of `search.slack`, and `search.slack` is added to
the bound. SCIP's status "optimal" is never trusted: only the bound can close the gap.
"""

import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cmsl.errors import Unsupported
from cmsl.search.backend import Backend
from cmsl.search.state import Search
from cmsl.structures import sets
from cmsl_backends._programs import build_program_error, get_unavailable_reason, run_program

_DUAL_TOLERANCE = 1e-7  # SCIP's default
_MAX_SCORE = 1e8  # past this, float64 is coarser than that tolerance
_SCIP_INFINITY = 1e20
_PRINTED_PRECISION = 1e-14
_BYTES_PER_PARENT = 2000  # its reader alone takes 1,024 for each name
_SETTINGS = f"""gobnilp/decomposable = TRUE
numerics/dualfeastol = {_DUAL_TOLERANCE}
limits/gap = 0
limits/absgap = 0
"""
_STATUS = re.compile(r"^SCIP Status +: .*\[(.*)\]", re.MULTILINE)
_DUAL_BOUND = re.compile(r"^Dual Bound +: ([-+]\d\.\d+e[-+]\d+)$", re.MULTILINE)
_PARENTS = re.compile(r"^(\d+)<-([\d,]*) ", re.MULTILINE)


def solve(search: Search) -> None:
    n, family = search.n, search.family()
    search.budget.require(_BYTES_PER_PARENT * int((family.sizes**2).sum()), "backend gobnilp")
    vertex, lower, upper = family.list_parent_choices()
    gains, best_gains = family.values[upper] - family.values[lower], np.zeros(n)
    np.maximum.at(best_gains, vertex, gains)
    scale = 2.0 ** math.ceil(math.log2(2 * n * _DUAL_TOLERANCE / search.slack))
    scores = (gains - best_gains[vertex]) * scale - 1
    if not scores.min() >= -_MAX_SCORE:
        raise Unsupported("the scores span too many digits for GOBNILP's tolerances")

    def write_input(directory: Path) -> None:
        (directory / "gobnilp.set").write_text(_SETTINGS)
        with (directory / "scores.jkl").open("w") as file:
            file.writelines(_format_local_scores(search, vertex, family.members[lower], scores))

    output = run_program("gobnilp", ["-g=gobnilp.set", "-f=jkl", "scores.jkl"], write_input, search)
    status, bound, network = _STATUS.search(output), _DUAL_BOUND.search(output), _PARENTS.findall(output)
    is_solved = status and status[1] == "optimal solution found" and len(network) == n
    if not (status and ((is_solved and bound) or status[1] == "user interrupt")):
        raise build_program_error("GOBNILP printed no solution", output)
    search.offer((int(u), int(v)) for v, parents in network for u in parents.split(",") if u)
    if bound and abs(total := float(bound[1])) < _SCIP_INFINITY:
        total += abs(total) * _PRINTED_PRECISION
        search.bound((total + n) / scale + math.fsum(best_gains) + search.slack)


def _format_local_scores(search: Search, vertex: np.ndarray, parents: np.ndarray, scores: np.ndarray) -> Iterator[str]:
    """Yield the lines of a .jkl file. GOBNILP's rounding heuristic needs each variable's best parent sets first."""
    yield f"{search.n}\n"
    for child in range(search.n):
        search.budget.check()
        indices = np.flatnonzero(vertex == child)
        indices = indices[np.argsort(-scores[indices], kind="stable")]
        yield f"{child} {len(indices)}\n"
        for score, members in zip(scores[indices].tolist(), sets.unpack(parents[indices]), strict=True):
            yield " ".join(map(str, [score, len(members), *sorted(members)])) + "\n"


BACKEND = Backend(
    solve,
    summary="runs the GOBNILP program, for comparison",
    limits="one thread; about 30,000 candidate cliques",
    missing=lambda: get_unavailable_reason("gobnilp"),
)
