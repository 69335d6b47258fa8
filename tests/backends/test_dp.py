from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cmsl
from cmsl.methods import dp
from cmsl.solving.presolve import run_presolve
from cmsl_backends.brute import enumerate_chordal_graphs
from tests.support import SCORE_KINDS, create_random_instance, create_search


def test_brute_enumerates_all_chordal_graphs():
    counts = [len({graph for graph, _ in enumerate_chordal_graphs(n, [0.0] * 2**n)}) for n in range(1, 7)]
    assert counts == [1, 2, 8, 61, 822, 18154]


@given(st.integers(0, 10**6), st.integers(1, 6), st.sampled_from(SCORE_KINDS), st.sampled_from([None, 1, 2, 3, 4]))
def test_dp_matches_brute(seed, n, kind, max_size):
    instance = create_random_instance(seed, n, kind, max_size)
    result = cmsl.solve(instance, backend="dp")
    assert (result.status, result.score) == ("optimal", pytest.approx(cmsl.solve(instance, backend="brute").score))


def compute_reference_optimum(values, n):
    """Evaluate the recurrence directly, with no blocks, vectors or overwriting."""
    bits = [1 << v for v in range(n)]

    @cache
    def compute_entry(complete, attached):
        if not attached:
            return 0.0
        candidates = [compute_entry(complete ^ bit, attached) for bit in bits if complete & bit]
        for bit in bits:
            if attached & bit and (gain := values[complete | bit] - values[complete]) > -np.inf:
                candidates.append(gain + compute_entry(complete | bit, attached ^ bit))
        part = attached
        while part := (part - 1) & attached & (attached - 1):
            candidates.append(compute_entry(complete, part) + compute_entry(complete, attached ^ part))
        return max(candidates)

    return compute_entry(0, 2**n - 1)


@pytest.mark.parametrize(
    ("n", "kind", "max_size"), [(8, "tied", None), (9, "random", None), (11, "random", 3), (11, "tied", 2)]
)
def test_dp_matches_reference_recurrence_on_many_blocks(n, kind, max_size):
    search = create_search(create_random_instance(n, n, kind, max_size, forbidden=[("x1", "x5")]), threads=2)
    dp.solve(search)
    assert search.best.value == pytest.approx(search.upper_bound)
    assert search.best.value == pytest.approx(compute_reference_optimum(search.dense_values().tolist(), n))


def test_dp_graph_is_independent_of_thread_count():
    instance = create_random_instance(0, 14, "tied")
    assert len({cmsl.solve(instance, backend="dp", threads=threads).edges for threads in (1, 2, 5)}) == 1


@pytest.mark.parametrize(("max_size", "presolve"), [(None, "none"), (3, "none"), (None, "bounds")])
def test_memory_estimate_matches_table_size(max_size, presolve):
    search = create_search(create_random_instance(0, 13, "data", max_size))
    run_presolve(presolve, search)
    estimated_bytes = dp.estimate_memory(search) - 24 * 2**13
    dp.solve(search)
    assert search.counters["table_bytes"] == pytest.approx(estimated_bytes, abs=256)
