import numpy as np
import pytest

import cmsl
from cmsl.structures import sets
from cmsl.structures.graphs import find_perfect_ordering
from cmsl_backends import _flows, _relaxation
from cmsl_backends._choice_costs import ChoiceCosts
from cmsl_backends.brute import enumerate_chordal_graphs
from tests.support import SCORE_KINDS, create_random_instance, create_search, list_pairs


@pytest.mark.parametrize("seed", range(9))
def test_min_costs_are_valid_for_any_potentials(monkeypatch, seed):
    search = create_search(create_random_instance(seed, 5, SCORE_KINDS[seed % 3]), window=1e4)
    choices, rng, bounds = ChoiceCosts.build(search), np.random.default_rng(seed), []
    compute_min_costs, network = _flows._compute_min_costs, _flows._build_network(choices)

    def record_min_costs(*arguments):
        bounds.append(compute_min_costs(*arguments))
        return bounds[-1]

    monkeypatch.setattr(_flows, "_compute_min_costs", record_min_costs)
    monkeypatch.setattr(_flows, "_SHRINK_THRESHOLD", 0)
    monkeypatch.setattr(_flows, "_STALL_LIMIT", 300)
    _flows.screen_by_flows(search, choices, 0)
    record_min_costs(choices, network, rng.normal(0, choices.cost.mean(), (len(choices.family), 8)))
    best_bounds, rank = np.max(bounds, axis=0), np.argsort(choices.order).tolist()
    indices = {pair: i for i, pair in enumerate(zip(choices.vertex.tolist(), choices.lower.tolist(), strict=True))}
    for graph, _ in enumerate_chordal_graphs(5, search.dense_values().tolist()):
        edges = [(rank[u], rank[v]) for u, v in list_pairs(range(5)) if graph[u] >> v & 1]
        ordering = find_perfect_ordering(5, edges)
        lower_sets = choices.family.find_indices(
            sets.pack([choices.order[list(parents)].tolist() for _, parents in ordering])
        )
        taken = [indices[choices.order[v], lower] for (v, _), lower in zip(ordering, lower_sets, strict=True)]
        assert choices.cost[taken].sum() >= best_bounds[taken].max()


@pytest.mark.parametrize("backend", ["cpsat", "maxsat"])
@pytest.mark.parametrize("seed", range(9))
def test_optimum_is_proven_after_truncated_flows_and_cuts(monkeypatch, backend, seed):
    monkeypatch.setattr(_relaxation, "MAX_LP_CHOICES", 60)
    monkeypatch.setattr(_relaxation, "_MAX_ROUNDS", 2 + seed // 3)
    monkeypatch.setattr(_flows, "_STALL_LIMIT", 1)
    instance = create_random_instance(seed, 6, SCORE_KINDS[seed % 3])
    result = cmsl.solve(instance, backend=backend, presolve="none")
    assert result.status == "optimal"
    assert result.score == pytest.approx(cmsl.solve(instance, backend="dp").score)
