"""One worker's path from the root of the search tree to its current node.

The node at level k has k assigned variables. For the other variables it lists *choices*, whose parents are all
assigned, and *pending* choices, which have an unassigned parent and which only the tight bound reads.
"""

from typing import NamedTuple

import numpy as np

from cmsl_backends.bnb.problem import Problem

CHOICE = np.dtype(
    [
        ("gain", np.float64),
        ("bound", np.float64),  # on every graph below the choice; -inf once it is tried or transferred
        ("parents", np.int32),
        ("vertex", np.int16),
        ("depth", np.int16),
    ],
    align=True,
)


class SearchPath(NamedTuple):
    """The nodes from the root down. Sets are bit masks, and v is an assigned variable except in `pending_starts`."""

    assigned: np.ndarray  # [level]: the assigned variables
    value: np.ndarray  # [level]: the value of the partial graph
    parents: np.ndarray  # [v]
    ancestors: np.ndarray  # [v]: v and its ancestors
    choice_starts: np.ndarray  # level k has choices[choice_starts[k] : choice_starts[k + 1]]
    choices: np.ndarray
    pending_starts: np.ndarray  # at level k, v has pending[pending_starts[k, v] : pending_starts[k, v + 1]]
    pending: np.ndarray  # indices of the problem's candidates
    coparents: np.ndarray  # [v]: the union of the parent sets that contain v, over the choices of the newest node
    superset_gains: np.ndarray  # scratch space for superset pruning


def _compute_capacities(problem: Problem) -> tuple[int, int, int]:
    """Return the maximum numbers of choices and pending choices on a path, and of subsets of a parent set."""
    candidate_counts = np.sort(np.diff(problem.candidate_starts))[::-1]
    subset_count = 2 ** (problem.max_size - 1)
    levels = range(problem.n)
    choice_count = sum((problem.n - k) * min(2**k, k * subset_count + 1) for k in levels)
    return choice_count, sum(int(candidate_counts[: problem.n - k].sum()) for k in levels), subset_count


def get_path_bytes(problem: Problem) -> int:
    """Return the size of the arrays that dominate a path for `problem`."""
    choice_count, pending_count, subset_count = _compute_capacities(problem)
    return CHOICE.itemsize * choice_count + 4 * pending_count + 8 * subset_count


def create_path(problem: Problem) -> SearchPath:
    """Return a path for `problem` that contains only the root, with no untried choice."""
    n, (choice_count, pending_count, subset_count) = problem.n, _compute_capacities(problem)
    return SearchPath(
        assigned=np.zeros(n + 1, np.int64),
        value=np.zeros(n + 1),
        parents=np.zeros(n, np.int64),
        ancestors=np.zeros(n, np.int64),
        choice_starts=np.zeros(n + 2, np.int64),
        choices=np.empty(choice_count, CHOICE),
        pending_starts=np.zeros((n + 1, n + 1), np.int64),
        pending=np.empty(pending_count, np.int32),
        coparents=np.zeros(n, np.int64),
        superset_gains=np.empty(subset_count),
    )


def initialize_root(problem: Problem, path: SearchPath) -> None:
    """Add a root choice for each variable. Under the preferred order, label 0 is a source in every graph."""
    for v in range(problem.n):
        can_be_first = problem.label[v] == 0 or not problem.options.preferred_order
        path.choices[v] = 0.0, problem.completion_bounds[1 << v] if can_be_first else -np.inf, 0, v, 0
    path.choice_starts[1] = problem.n
    path.pending_starts[0] = problem.candidate_starts
    path.pending[: len(problem.candidate_gains)] = np.arange(len(problem.candidate_gains), dtype=np.int32)


def get_choice_bounds(path: SearchPath, level: int) -> np.ndarray:
    """Return a view of the bounds of the choices at all levels up to `level`."""
    return path.choices["bound"][: path.choice_starts[level + 1]]


def transfer_choices(donor: SearchPath, receiver: SearchPath, level: int) -> None:
    """Move the untried choices of the levels up to `level` from `donor` to `receiver`."""
    lengths = {"choices": donor.choice_starts[level + 1], "pending": donor.pending_starts[level, -1]}
    for name, source, target in zip(SearchPath._fields, donor, receiver, strict=True):
        target[: lengths.get(name)] = source[: lengths.get(name)]
    get_choice_bounds(donor, level)[:] = -np.inf
