"""Each score and each kind of prior knowledge, against independent implementations."""

from itertools import combinations

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from cmsl import InputError, load, solve
from cmsl.runtime.budget import Budget
from cmsl.structures import sets
from tests.markers import requires_pgmpy
from tests.support import create_random_dataset

LABELS = pd.DataFrame(
    np.transpose(create_random_dataset(np.random.default_rng(0), 4, 60, 4).columns), columns=list("abcd")
).astype(str)
NUMBERS = pd.DataFrame(np.random.default_rng(0).normal(5, 2, (60, 4)).cumsum(axis=1), columns=list("abcd"))
REFERENCES = {
    "bdeu": (LABELS, {"ess": 2.5}, "BDeu", {"equivalent_sample_size": 2.5}),
    "bic": (LABELS, {}, "BIC", {}),
    "aic": (LABELS, {}, "AIC", {}),
    "loglik": (LABELS, {}, "LogLikelihood", {}),
    "gaussian-bic": (NUMBERS, {}, "BICGauss", {}),
}


def build_reference(name):
    from pgmpy import structure_score

    frame, _, class_name, arguments = REFERENCES[name]
    return getattr(structure_score, class_name)(frame, **arguments)


def sum_local_scores(reference, names):
    """Return the score of the set `names`, by the chain rule."""
    return sum(reference.local_score(name, tuple(names[:index])) for index, name in enumerate(names))


@requires_pgmpy
@pytest.mark.parametrize("name", REFERENCES)
def test_scores_match_pgmpy(name):
    frame, options, *_ = REFERENCES[name]
    score, reference = load(frame, score=name, **options).score, build_reference(name)
    batch = sets.unrank_range(4, 4, 0, 16)
    expected = pytest.approx(
        [sum_local_scores(reference, ["abcd"[v] for v in members]) for members in sets.unpack(batch)], abs=1e-8
    )
    assert list(map(score.score_set, sets.unpack(batch))) == expected
    assert score.score_batch(batch, Budget()).values == expected
    assert score.compute_score_table(4, Budget()).values == expected


@requires_pgmpy
@pytest.mark.parametrize(
    "knowledge",
    [
        {"edge_penalty": 4},
        {"edge_penalty": -9, "forbid": [("a", "b")]},
        {"require": [("a", "d")], "forbid": [("b", "c")]},
        {"require": [("a", "b"), ("b", "c"), ("c", "d"), ("a", "d")]},
    ],
)
@pytest.mark.parametrize("name", ["bic", "gaussian-bic"])
def test_prior_knowledge_matches_enumeration(name, knowledge):
    frame, *_ = REFERENCES[name]
    reference, pairs, scores = build_reference(name), list(combinations("abcd", 2)), []
    for edges in (set(subset) for count in range(7) for subset in combinations(pairs, count)):
        graph = nx.empty_graph("abcd")
        graph.add_edges_from(edges)
        if (
            nx.is_chordal(graph)
            and edges >= set(knowledge.get("require", []))
            and edges.isdisjoint(knowledge.get("forbid", []))
        ):
            total = -knowledge.get("edge_penalty", 0) * len(edges)
            while graph:
                v = next(v for v in graph if all(graph.has_edge(*pair) for pair in combinations(graph[v], 2)))
                total += reference.local_score(v, tuple(sorted(graph[v])))
                graph.remove_node(v)
            scores.append(total)
    result = solve(frame, score=name, backend="dp", **knowledge)
    assert (result.status, result.score) == ("optimal", pytest.approx(max(scores), abs=1e-7))


def test_infeasible_constraints_are_named_in_error():
    with pytest.raises(InputError, match="forbidden edges 'a'-'c', 'b'-'d'"):
        solve(LABELS, require=["a,b", "b,c", "c,d", "a,d"], forbid=["a,c", "b,d"], backend="dp")
