"""Compare the core-guided search with exhaustive enumeration on random formulas."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest

from cmsl.runtime.budget import Budget
from cmsl_backends.maxsat.cores import CoreSearch

VARIABLE_COUNT = 10


def compute_cost(formula, model):
    return sum(weight for literal, weight in formula.soft.items() if literal not in model)


@pytest.mark.parametrize("max_weight", [1, 5, 10**15])
def test_core_search_finds_optimum_with_valid_bounds(max_weight):
    for seed in range(15):
        rng = np.random.default_rng(seed)
        check_search(
            SimpleNamespace(
                variable_count=VARIABLE_COUNT,
                hard=[(1 + rng.permutation(VARIABLE_COUNT)[: rng.integers(2, 5)]).tolist() for _ in range(40)],
                soft={-v: int(rng.integers(1, max_weight + 1)) for v in range(1, VARIABLE_COUNT + 1)},
            )
        )


def check_search(formula):
    models = map(set, product(*((v, -v) for v in range(1, VARIABLE_COUNT + 1))))
    min_cost = min(compute_cost(formula, m) for m in models if not any(map(m.isdisjoint, formula.hard)))
    costs, bounds, cutoff = [], [], sum(formula.soft.values())

    def record_model(model):
        costs.append(compute_cost(formula, model))
        return cutoff

    formula.constant_cost, formula.cores, formula.compute_cost = 0, [], lambda model: compute_cost(formula, model)
    CoreSearch(formula, cutoff, Budget()).run(record_model, bounds.append)
    assert min(costs) == max(bounds) == min_cost
