import numpy as np
import pytest

from cmsl.methods import dp
from cmsl.methods.bayes import bound as bayes
from cmsl.methods.bayes import screening
from cmsl.methods.bayes.bound import BayesBound, UndominatedParentSets
from cmsl.methods.bayes.simplicial_bound import compute_subgraph_bounds
from cmsl.methods.local import LocalSearch
from tests.support import SCORE_KINDS, compute_best_values_by_set, create_random_instance, create_search


def compute_reference_completions(values, n):
    completion = np.zeros(2**n)
    for added_mask in range(2**n - 2, -1, -1):
        parents = [mask for mask in range(added_mask + 1) if not mask & ~added_mask and values[mask] > -np.inf]
        completion[added_mask] = max(
            max(values[mask | 1 << v] - values[mask] for mask in parents) + completion[added_mask | 1 << v]
            for v in range(n)
            if not added_mask >> v & 1
        )
    return completion


@pytest.mark.parametrize("chunk_bits", [4, 5, 12])
@pytest.mark.parametrize(
    ("n", "kind", "max_size"),
    [(1, "data", None), (2, "random", None), (3, "tied", None), (7, "tied", 3), (8, "random", None), (8, "data", 4)],
)
def test_bn_bound_matches_reference_recurrence(monkeypatch, chunk_bits, n, kind, max_size):
    monkeypatch.setattr(bayes, "_CHUNK_BITS", chunk_bits)
    search = create_search(create_random_instance(n, n, kind, max_size), threads=2)
    values = search.dense_values()
    bound = BayesBound.build(UndominatedParentSets.from_values(values, search.budget), search.budget, search.progress)
    assert bound.completion == pytest.approx(compute_reference_completions(values.tolist(), n))
    masks = [(1 << v, sum(1 << u for u in parents)) for v, parents in bound.build_network()]
    assert sum(values[child_bit | parents] - values[parents] for child_bit, parents in masks) == pytest.approx(
        bound.completion[0]
    )


@pytest.mark.parametrize("max_cached_variables", [0, 25])
@pytest.mark.parametrize("seed", range(24))
def test_bn_screening_keeps_sets_of_graphs_that_reach_threshold(monkeypatch, seed, max_cached_variables):
    monkeypatch.setattr(screening, "_MAX_CACHED_VARIABLES", max_cached_variables)
    instance = create_random_instance(seed, 5, SCORE_KINDS[seed % 3], [None, 3][seed % 2])
    oracle, search = create_search(instance), create_search(instance, window=[0.0, 5.0][seed % 4 > 1])
    best, values = compute_best_values_by_set(oracle), oracle.dense_values()
    screening.screen_by_bn_bound(search, LocalSearch(search))
    assert best[0] - 1e-9 <= search.upper_bound < np.inf
    if search.is_proven:
        assert search.best.value == pytest.approx(best[0])
    else:
        assert set(np.flatnonzero(best >= search.threshold - 1e-9)) <= set(search.screened_family.masks)
        assert search.screened_family.values == pytest.approx(values[search.screened_family.masks])


@pytest.mark.parametrize("chunk_bits", [4, 12])
@pytest.mark.parametrize(
    ("n", "kind", "max_size"), [(1, "data", None), (2, "random", None), (7, "tied", 3), (7, "random", None)]
)
def test_subgraph_bounds_match_recurrence_and_exceed_optima(monkeypatch, chunk_bits, n, kind, max_size):
    monkeypatch.setattr(bayes, "_CHUNK_BITS", chunk_bits)
    search = create_search(create_random_instance(n, n, kind, max_size), threads=2)
    values, expected = search.dense_values(), np.zeros(2**n)
    parents = UndominatedParentSets.from_values(values, search.budget)
    bounds = compute_subgraph_bounds(parents, search.budget, search.progress)
    for mask in range(1, 2**n):
        subsets = np.flatnonzero(np.arange(2**n) & ~mask == 0)
        feasible, bits = subsets[values[subsets] > -np.inf], [1 << v for v in range(n) if mask >> v & 1]
        terms = [expected[mask ^ bit] + (values[feasible | bit] - values[feasible]).max() for bit in bits]
        expected[mask] = sorted([0, *terms])[-2]
        program = dp.DynamicProgram(
            values[subsets], dp.build_padded_order(np.zeros(len(bits))), search.budget, search.progress
        )
        assert bounds[mask] >= program.optimum - 1e-9
    assert bounds == pytest.approx(expected)
