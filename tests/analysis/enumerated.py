"""Small instances of every type, and all of their graphs with the verifier's scores."""

from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np

import cmsl
from cmsl.analysis.cached_score import CachedScore
from cmsl.data.weights import scale_sampling_weights
from cmsl.scores.registry import build_score
from cmsl.scores.stored import StoredScore
from cmsl.structures.dataset import Dataset
from cmsl_backends.brute import enumerate_chordal_graphs
from tests.mixed_tables import generate_mixed_dataset, mask_values
from tests.support import create_random_instance, list_pairs, make_names

CYCLE = (("x0", "x1"), ("x1", "x2"), ("x2", "x3"), ("x0", "x3"))


def scale_scores(instance, factor):
    return cmsl.Instance(instance.names, StoredScore(instance.n, instance.n, instance.score.scores * factor))


def build_mixed_instance(column_types, row_count=25, **options):
    return cmsl.Instance(
        make_names(len(column_types)), build_score(generate_mixed_dataset(3, column_types, row_count)), **options
    )


def build_autoworkers_dataset():
    """Return the data of Reiniš et al. (1981) from Edwards and Havránek (1985). Smoking varies fastest."""
    counts = (
        "44 40 112 67 129 145 12 23 35 12 80 33 109 67 7 9 23 32 70 66 50 80 7 13 24 25 73 57 51 63 7 16 "
        "5 7 21 9 9 17 1 4 4 3 11 8 14 17 5 2 7 3 14 14 9 16 2 3 4 0 13 11 5 14 4 4 "
    )
    codes = np.arange(64) >> np.arange(6)[:, None] & 1
    factors = ("smoke", "mental", "phys", "systol", "protein", "family")
    return Dataset.from_codes(factors, [("y", "n")] * 6, codes, np.array(counts.split(), int))


def build_ranked_instance(missing_fraction=0.0, row_count=40, **options):
    """Return `rank-bic` with a block of each type. The columns lack different fractions of their values."""
    dataset, rng = generate_mixed_dataset(3, "dcdcd", row_count), np.random.default_rng(0)
    mask = rng.random((5, row_count)) < missing_fraction * np.linspace(0, 2, 5)[:, None]
    blocks = dict(zip(dataset.names, ["indicator", "quadratic", "linear", "linear", "indicator"], strict=True))
    return cmsl.load(mask_values(dataset, mask), score="rank-bic", blocks=blocks, **options)


def add_sampling_weights(dataset):
    weights, draw_count = scale_sampling_weights(np.random.default_rng(0).lognormal(size=len(dataset.weights)))
    return replace(dataset, weights=weights, draw_count=draw_count)


INSTANCES = {
    "one": create_random_instance(0, 1),
    "two": create_random_instance(0, 2, "data"),
    "random": scale_scores(create_random_instance(1, 5), 0.1),
    "tied": create_random_instance(2, 5, "tied"),
    "no edges": create_random_instance(2, 4, "data", 1),
    "forests": create_random_instance(3, 5, "data", 2, edge_penalty=0.7),
    "constrained": create_random_instance(4, 5, "tied", 3, required=CYCLE, forbidden=[("x1", "x4")]),
    "weighted": create_random_instance(5, 5, "data", edge_weights={("x0", "x4"): 2.0}, required=[("x1", "x3")]),
    "gaussian": build_mixed_instance("ccccc"),
    "mixed": build_mixed_instance("dcdcd", edge_penalty=-0.5),
    "mixed and limited": build_mixed_instance("ddcdc", max_clique_size=3),
    "ranked": build_ranked_instance(max_clique_size=3),
    "survey": cmsl.load(add_sampling_weights(generate_mixed_dataset(3, "dddd", 80)), score="bdeu"),
}


@cache
def score_all_graphs(instance):
    cached_instance, scores = cmsl.load(instance), {}
    object.__setattr__(cached_instance, "score", CachedScore(instance.score))
    for rows, _ in enumerate_chordal_graphs(instance.n, [0.0] * 2**instance.n):
        edges = [(u, v) for u, v in list_pairs(range(instance.n)) if rows[u] >> v & 1]
        named_edges = tuple((instance.names[u], instance.names[v]) for u, v in edges)
        with suppress(cmsl.VerificationError):
            scores[named_edges] = cmsl.verify(cached_instance, named_edges)
    return scores
