from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import cmsl
from cmsl.errors import SearchInterrupted
from cmsl.runtime.budget import Budget
from cmsl.search import pairs
from cmsl.search.objective import Objective
from cmsl.search.state import Search
from cmsl.structures import sets
from cmsl.structures.graphs import find_best_forest
from tests.support import create_random_instance


@pytest.fixture(autouse=True)
def use_blocks(monkeypatch):
    monkeypatch.setattr(pairs, "_MAX_SINGLE_BLOCK_VARIABLES", 0)
    monkeypatch.setattr(pairs, "_MIN_BLOCK_COUNT", 4)


@pytest.mark.parametrize("threads", [1, 3])
def test_cached_gains_equal_values_of_pairs(threads):
    instance = create_random_instance(0, 13, "data")
    objective = Objective(replace(instance, forbidden=(instance.names[3:5],)), Budget(threads))
    for v in range(13):
        expected = [objective.values(sets.pack([{u, v}]))[0] if u != v else -np.inf for u in range(13)]
        assert objective.pairs.get_row(v).tolist() == expected


def test_interrupted_scoring_gives_best_forest_of_first_variables(monkeypatch):
    instance = create_random_instance(0, 12, "data")
    expected = cmsl.solve(replace(instance.select(range(6)), max_clique_size=2))
    search, score_pairs = Search(Objective(instance, Budget(1))), pairs.PairValues.score_pairs

    def stop_after_first_block(self, first, second, budget):
        if first.min() >= 6:
            budget.deadline.stop()
        return score_pairs(self, first, second, budget)

    monkeypatch.setattr(pairs.PairValues, "score_pairs", stop_after_first_block)
    with pytest.raises(SearchInterrupted):
        search.offer_forest(partial(find_best_forest, np.arange(12)))
    assert sorted(search.best.edges) == sorted(instance.get_edge_indices(expected.edges)) != []
    with pytest.raises(SearchInterrupted):
        search.prove_best_forest()
