"""The read-only data that all workers share: the options, the bounds and the candidate parent set choices."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from cmsl.errors import InputError
from cmsl.methods.bayes.bound import BayesBound, UndominatedParentSets
from cmsl.search.state import Search

_MAX_SETS_PER_VARIABLE = 300  # with more candidate sets, the tight bound costs more time than it saves


class BnbOptions(NamedTuple):
    """The backend's options. None of them changes the optimum."""

    ordered_depths: bool = True
    preferred_order: bool = True
    superset_pruning: bool = True
    last_vertex: bool = True
    bayes_bound: bool = True
    tight_bound: bool = True
    tight_depth: int = 10
    skip_rules: bool = True
    memory: bool = True
    relabel: bool = True
    deepening: bool = True
    decomposition: bool = True

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any]) -> BnbOptions:
        """Return the options in `values`, or raise `InputError` for a value of the wrong type or range."""
        for name, default in cls._field_defaults.items():
            if type(value := values.get(name, default)) is not type(default) or not 0 <= value < 2**31:
                expected = "true or false" if isinstance(default, bool) else "an integer from 0 to 2^31 - 1"
                raise InputError(f"option {name} of backend bnb takes {expected}, not {value!r}")
        return cls(**{name: values[name] for name in cls._fields if name in values})


class Problem(NamedTuple):
    """The input of the kernels. Sets are bit masks, and the choice (v, P) gains value(P + v) − value(P)."""

    n: int
    max_size: int  # of a complete set
    options: BnbOptions
    values: np.ndarray  # [mask]: -inf for an infeasible set
    completion_bounds: (
        np.ndarray
    )  # [mask]: an upper bound on the gain after assigning the set; inf without `bayes_bound`
    label: np.ndarray  # [v]: the position in the order that the symmetry rules prefer
    larger_labels: np.ndarray  # [v]: the variables with a larger label
    candidate_starts: np.ndarray  # for the tight bound: v has the candidates from [v] up to [v + 1], by decreasing gain
    candidate_parents: np.ndarray
    candidate_gains: np.ndarray
    parent_sets: UndominatedParentSets


def build_problem(search: Search, options: BnbOptions) -> Problem:
    """Build the bound tables on the candidate family of `search`, and report the root bound to it."""
    n, budget, values = search.n, search.budget, search.dense_values()
    parent_sets = UndominatedParentSets.from_values(values, budget)
    completion_bounds = BayesBound.build(parent_sets, budget, search.progress).completion
    root_bounds = completion_bounds[1 << np.arange(n)]
    search.bound(root_bounds.min())  # any variable can come first
    if not options.bayes_bound:
        completion_bounds.fill(np.inf)

    # The first variable is always a source, so the one with the lowest bound as a source prunes most.
    label = np.argsort(np.argsort(root_bounds, kind="stable")) if options.relabel else np.arange(n)
    larger_labels = (label > label[:, None]) @ (1 << np.arange(n))

    screened, objective = search.screened_family, search.objective
    max_size = objective.max_size if screened is None else screened.max_size
    set_count = objective.set_count if screened is None else len(screened)
    if options.skip_rules and set_count > _MAX_SETS_PER_VARIABLE * n:
        options = options._replace(tight_bound=False)
    masks = search.family().masks if options.tight_bound else np.zeros(0, np.int64)
    candidates = _list_candidates(search, values, masks)
    return Problem(n, max_size, options, values, completion_bounds, label, larger_labels, *candidates, parent_sets)


def _list_candidates(
    search: Search, values: np.ndarray, masks: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the starts, parent sets and gains of the choices (v, P) with P nonempty and P + v in `masks`."""
    search.budget.require(24 * int(np.bitwise_count(masks).sum()), "listing the parent sets for backend bnb")
    parents, gains = [], []
    for v in range(search.n):
        search.budget.check()
        containing = masks[(masks >> v & 1 == 1) & (masks != 1 << v)]
        gain = values[containing] - values[containing ^ 1 << v]
        order = np.argsort(-gain, kind="stable")
        parents.append((containing[order] ^ 1 << v).astype(np.int32))
        gains.append(gain[order])
    return np.cumsum([0, *map(len, gains)]), np.concatenate(parents), np.concatenate(gains)
