from dataclasses import replace

import numpy as np
import pytest

import cmsl
from cmsl import Instance
from cmsl.runtime.budget import Budget
from cmsl.scores.categorical import BIC, BDeu
from cmsl.structures import sets
from cmsl.structures.dataset import Dataset
from tests.support import compute_best_values_by_set, create_random_dataset, create_search, make_names

SCORES = {
    "bdeu": BDeu,
    "tiny prior": lambda table: BDeu(table, 1e-6),
    "large prior": lambda table: BDeu(table, 500),
    "bic": BIC,
}


@pytest.mark.parametrize("create_score", SCORES.values(), ids=SCORES)
@pytest.mark.parametrize(
    ("n", "max_size", "row_count", "max_weight"),
    [(1, 1, 1, 1), (10, 10, 150, 1), (9, 9, 60, 9000), (17, 3, 80, 3), (13, 4, 700, 1)],
)
def test_batch_and_table_kernels_match_definition(create_score, n, max_size, row_count, max_weight):
    rng = np.random.default_rng(n)
    table = create_random_dataset(rng, n, row_count, max_levels=4)
    score = create_score(
        replace(table, weights=rng.integers(max_weight > 1, max_weight + 1, row_count) + (max_weight == 1))
    )
    batch = sets.unrank_range(n, max_size, 0, sets.count_sets(n, max_size))
    expected = pytest.approx([score.score_set(members) for members in sets.unpack(batch)], rel=1e-12, abs=1e-9)
    assert score.score_batch(batch, Budget(2)).values.tolist() == expected
    assert score.compute_score_table(max_size, Budget(1)).values.tolist() == expected
    assert score.compute_score_table(max_size, Budget(3)).values.tolist() == expected


def test_batch_scores_table_with_over_2_to_the_64_cells():
    codes = np.random.default_rng(0).integers(0, 2, (70, 40)).astype(np.uint16)
    score = BDeu(Dataset.from_codes(make_names(70), (tuple("abc"),) * 70, np.tile(codes, 2), np.ones(80, np.int64)))
    all_variables = tuple(range(70))
    assert score.score_batch(sets.pack([all_variables]), Budget(1)).values[0] == pytest.approx(
        score.score_set(all_variables), rel=1e-12
    )


@pytest.mark.parametrize("create_score", SCORES.values(), ids=SCORES)
@pytest.mark.parametrize("edge_penalty", [0, 2, -40])
def test_table_above_keeps_sets_of_graphs_that_reach_cutoff(create_score, edge_penalty):
    instance = Instance(
        make_names(5),
        create_score(create_random_dataset(np.random.default_rng(3), 5, 30, 5)),
        edge_penalty=edge_penalty,
    )
    best_values = compute_best_values_by_set(create_search(instance))
    for cutoff in np.unique(best_values):
        assert np.isfinite(create_search(instance).objective.compute_pruned_table(cutoff)[best_values >= cutoff]).all()


def test_table_above_prunes_most_sets():
    score = BIC(create_random_dataset(np.random.default_rng(3), 14, 100, 4))
    assert np.isinf(create_search(Instance(make_names(14), score)).objective.compute_pruned_table(0.0)).mean() > 0.5


@pytest.mark.parametrize("create_score", SCORES.values(), ids=SCORES)
def test_large_row_weight_widens_optimality_gap(create_score):
    table = create_random_dataset(np.random.default_rng(0), 5, 13)
    result = cmsl.solve(Instance(make_names(5), create_score(replace(table, weights=np.array([2 * 10**9] + [1] * 12)))))
    assert 1e-5 < result.gap < 1e-3


def test_score_table_is_independent_of_thread_count():
    score = BDeu(create_random_dataset(np.random.default_rng(1), 14, 3000, max_levels=9))
    assert len({score.compute_score_table(14, Budget(threads)).values.tobytes() for threads in (1, 2, 3, 8, 8, 8)}) == 1
