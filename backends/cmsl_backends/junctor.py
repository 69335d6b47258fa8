"""Run Junctor (Kangas, Koivisto and Niinimäki, 2014), if a binary of that name is on PATH.

Junctor prints its optimum to six decimals, and traces the graph back with a tolerance of 1e-6 at each
step. It therefore gets the values times a power of two, which is exact and makes both errors negligible.
"""

import math
import re
from pathlib import Path

import numpy as np

from cmsl.data.score_files import write_scores
from cmsl.errors import Unsupported
from cmsl.search.backend import Backend
from cmsl.search.state import Search
from cmsl.structures import sets
from cmsl_backends._programs import build_program_error, get_unavailable_reason, run_program

_SCALE = 2.0**30
_PRINTED_PRECISION = 1e-6
_MAX_ENTRIES = 2**32 - 1  # it counts the entries of each of its three tables in 32 bits
_TOTAL = re.compile(r"Total score of an optimal network:\s+(-?\d+\.\d+)")


def solve(search: Search) -> None:
    n = search.n
    max_size = search.objective.max_size if search.screened_family is None else search.screened_family.max_size
    entry_count = sum(math.comb(n, size) * 2 ** (n - size) for size in range(max_size + 1))
    # Three tables with one index each, and its own copy of the scores; the indices and the copy are by bit mask.
    search.budget.require(24 * entry_count + 32 * 2**n, f"backend junctor on {n} variables")
    if entry_count > _MAX_ENTRIES:
        raise Unsupported(f"Junctor cannot index its tables for {n} variables with cliques of {max_size}")

    def write_input(directory: Path) -> None:
        names = tuple(map(str, range(n)))
        write_scores(directory / "values.score", names, max_size, _scale_values(search, max_size), "junctor")

    output = run_program("junctor", ["values.score", "-sm"], write_input, search)  # solution and matrix
    total, matrix = _TOTAL.search(output), re.findall(rf"^[01]{{{n}}}$", output, re.MULTILINE)
    if total is None or len(matrix) != n:
        raise build_program_error("Junctor printed no solution", output)
    search.offer((u, v) for v in range(n) for u in range(v) if matrix[v][u] == "1")
    # The slack covers the rounding of its sums, which it evaluates in a different order.
    search.bound((float(total[1]) + _PRINTED_PRECISION) / _SCALE + search.slack)


def _scale_values(search: Search, max_size: int) -> np.ndarray:
    """Return the table of values up to `max_size`, with a finite penalty for -inf, which Junctor cannot subtract.

    An infeasible set is penalised for each member, so an infeasible clique loses at least one penalty against its
    separator. No clique gains more than twice the largest value, so the graph scores below the empty graph.
    """
    values = search.objective.compute_table(max_size)
    is_feasible = np.isfinite(values)
    penalty = 1 + 4 * search.n * float(np.abs(values[is_feasible]).max())
    if not math.isfinite(penalty * search.n**2 * _SCALE):
        raise Unsupported("the scores are too large for Junctor")
    if not is_feasible.all():
        sizes = (sets.unrank_range(search.n, max_size, 0, len(values)) != sets.PAD).sum(axis=1)
        values = np.where(is_feasible, values, -penalty * sizes)
    return values * _SCALE


BACKEND = Backend(
    solve,
    summary="runs the Junctor program, for comparison",
    limits="one thread; memory: 3.1 GB at 17 variables, 28 GB at 19",
    max_variables=30,
    missing=lambda: get_unavailable_reason("junctor"),
)
