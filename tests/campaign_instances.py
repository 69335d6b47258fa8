"""The campaign's instances: small, seeded, and rich in edge cases."""

from dataclasses import replace

import networkx as nx
import numpy as np

import cmsl
from cmsl.data.generators import generate
from cmsl.model.conditional_gaussian.completion import replay_em_iterations
from cmsl.scores.rank import RankBIC
from cmsl.scores.stored import StoredScore
from cmsl.structures import sets
from cmsl.structures.dataset import Dataset
from cmsl.structures.graphs import triangulate
from tests.mixed_tables import generate_mixed_dataset, mask_values
from tests.support import create_block_dataset, list_pairs, make_names

SIZE_WEIGHTS = {1: 1, 2: 3, 3: 8, 4: 22, 5: 26, 6: 18, 7: 10, 8: 6, 9: 4, 10: 2}
LARGE_SIZES = [14] * 4 + [15] * 3 + [16] * 2 + [17]
LARGE_INTERVAL = 199


def generate_instance(seed):
    """Return the instance that `seed` determines."""
    rng = np.random.default_rng(seed)
    n = choose_item(rng, [n for n, weight in SIZE_WEIGHTS.items() for _ in range(weight)])
    if seed % LARGE_INTERVAL == LARGE_INTERVAL - 1:
        n = choose_item(rng, LARGE_SIZES)
    generators = (
        [generate_stored] * 5
        + [generate_categorical] * 4
        + [generate_gaussian, generate_callback]
        + [generate_mixed, generate_rank] * 2
    )
    instance, scale = choose_item(rng, generators)(rng, n)
    if rng.random() < 0.2:
        instance = replace(instance, edge_penalty=scale * choose_item(rng, [0.5, 1.0, 7.3, -0.5, -2.0]))
    return add_constraints(rng, instance)


def choose_item(rng, choices):
    return choices[rng.integers(len(choices))]


def generate_stored(rng, n):
    """Return an instance on `n` variables and the scale of its score differences, as each generator does."""
    scores = generate(
        choose_item(rng, ["random", "tied", "parity"]), n, seed=int(rng.integers(2**32))
    ).instance.score.scores
    scale = choose_item(rng, [1.0, 10.0 ** int(rng.integers(-9, 9)), 10.0 ** rng.uniform(-9, 8)])
    mutation = rng.integers(8)
    if mutation == 0:  # near ties
        scores = scores + rng.normal(0, 10.0 ** rng.uniform(-9, -3), len(scores))
    elif mutation == 1:  # every magnitude in one table
        scores, scale = np.sign(scores) * 10.0 ** rng.uniform(-9, 9, len(scores)), 1.0
    elif mutation == 2:  # nearly all scores equal
        scores = scores * (rng.random(len(scores)) < 0.15)
    scores = np.clip(scores * scale, -1e9, 1e9)
    if rng.random() < 0.25:  # large terms that every graph shares, as in real scores
        scores = scores - 10.0 ** rng.uniform(0, 8) * np.bitwise_count(np.arange(2**n))
    scores[0] = 0
    return cmsl.Instance(make_names(n), StoredScore(n, n, scores)), scale


def generate_callback(rng, n):
    stored_instance, scale = generate_stored(rng, n)
    return cmsl.load(
        make_names(n), score=lambda group: stored_instance.score.scores[sum(1 << int(name[1:]) for name in group)]
    ), scale


def generate_categorical(rng, n):
    row_count = choose_item(rng, [1, 2, 5, 20, 50, 200, 1000])
    shape = {"rows": row_count, "density": choose_item(rng, ["sparse", "dense"]), "levels": choose_item(rng, [2, 3, 6])}
    dataset = generate(
        choose_item(rng, ["chordal", "bayes"]), n, seed=int(rng.integers(2**32)), **shape
    ).instance.score.data
    codes, levels = np.array(dataset.columns), list(dataset.levels)
    for _ in range(choose_item(rng, [0, 0, 1, 2, n])):
        target, source, other = rng.integers(n, size=3)
        mutation = rng.integers(4)
        if mutation == 0:  # constant, perhaps with a level that never occurs
            codes[target], levels[target] = 0, choose_item(rng, [("a",), ("a",), ("a", "b")])
        elif mutation == 1:
            codes[target], levels[target] = (codes[source] + codes[other]) % 2, ("a", "b")
        else:
            codes[target], levels[target] = codes[source], levels[source]
    weights = rng.integers(1, choose_item(rng, [1, 1, 1, 10, 10**6]), row_count, endpoint=True)
    priors = [{}, {"ess": 10.0 ** rng.uniform(-9, 6)}, {"ess": 10.0}]
    scoring = choose_item(rng, priors + [{"score": score} for score in ("bic", "aic", "loglik")])
    dataset = impute_randomly(rng, Dataset.from_codes(dataset.names, levels, codes, weights))
    return cmsl.load(dataset, **scoring), 1.0


def impute_randomly(rng, dataset):
    """Occasionally return `dataset` with values removed and imputed by EM, which gives rows the weight 1/2."""
    if rng.random() < 0.85 or not 5 <= len(dataset.weights) <= dataset.sample_count <= 2000:
        return dataset
    missing_mask = rng.random((len(dataset.columns), len(dataset.weights))) < 0.2
    missing_mask[:, 0] = False
    return replay_em_iterations(mask_values(dataset, missing_mask), 0, [])


def generate_gaussian(rng, n):
    """Only BGe gets duplicate columns and few rows, which the Gaussian BIC rejects."""
    score = choose_item(rng, ["bge", "gaussian-bic"])
    row_count = choose_item(rng, [1, 2, 5, 100] if score == "bge" else [n + 5, 100])
    mixing = np.eye(n) + np.tril(rng.normal(size=(n, n)) * (rng.random((n, n)) < 0.4), -1)
    values = mixing @ rng.normal(size=(n, row_count))
    if rng.random() < 0.3:
        values[rng.integers(n)] = values[rng.integers(n)] if score == "bge" and rng.random() < 0.6 else 3.0
    values *= 10.0 ** rng.integers(-6, 7, (n, 1))
    return cmsl.load(Dataset.from_values(make_names(n), values, np.ones(row_count, np.int64)), score=score), 1.0


def generate_mixed(rng, n):
    """Only cg-bge gets few rows, and columns that are constant within a cell, which cg-bic rejects."""
    score = choose_item(rng, ["cg-bge", "cg-bge", "cg-bic"])
    kinds = [choose_item(rng, "dc") if score == "cg-bge" or v < 4 else "c" for v in range(n)]
    row_count = choose_item(rng, [1, 5, 30, 200]) if score == "cg-bge" else 200
    dataset = generate_mixed_dataset(int(rng.integers(2**32)), kinds, row_count)
    cells = list(dataset.columns)
    if dataset.continuous and rng.random() < 0.3:
        cells[choose_item(rng, dataset.continuous)] = 0.1 * cells[rng.integers(n)] * (score == "cg-bge")
    weights = rng.integers(1, choose_item(rng, [1, 1, 10, 10**4]), row_count, endpoint=True)
    dataset = impute_randomly(rng, replace(dataset, columns=tuple(cells), weights=weights))
    return cmsl.load(dataset, score=score), 1.0


def generate_rank(rng, n):
    """Blocks have up to 39 dimensions. Few rows or many missing values make some of them constant."""
    row_count, missing_fraction = choose_item(rng, [1, 5, 30, 200, 200]), choose_item(rng, [0, 0, 0.1, 0.5])
    dataset = create_block_dataset(rng, n, row_count, missing_fraction, choose_item(rng, [3, 8, 40]))
    sources = [int(rng.integers(n)) if rng.random() < 0.15 else v for v in range(n)]  # duplicate columns
    variables = tuple(replace(dataset.variables[u], name=name) for u, name in zip(sources, dataset.names, strict=True))
    weights = rng.integers(1, choose_item(rng, [1, 1, 10, 10**4]), row_count, endpoint=True)
    score = RankBIC(Dataset(variables, tuple(dataset.columns[u] for u in sources), weights))
    return cmsl.Instance(dataset.names, score), 1.0


def make_strongly_decomposable(graph, discrete):
    """Return a strongly decomposable supergraph of `graph`, by eliminating the continuous variables first."""
    graph, remaining = graph.copy(), set(graph)
    for v in sorted(graph, key=discrete.__contains__):
        remaining.remove(v)
        graph.add_edges_from(list_pairs(remaining.intersection(graph[v])))
    return graph


def add_constraints(rng, instance):
    """Return `instance` with random constraints, which are satisfiable because they come from a chordal graph."""
    n, pairs = instance.n, list_pairs(range(instance.n))
    required = [pair for pair in pairs if rng.random() < 2 / n] if rng.random() < 0.2 else []
    order = rng.permutation(n).tolist()  # so that the witness is not the solver's initial triangulation
    chords = triangulate(n, [(order[u], order[v]) for u, v in required])
    witness = nx.Graph((order.index(u), order.index(v)) for u, v in chords)
    if required and instance.needs_strong_decomposability:
        witness = make_strongly_decomposable(witness, instance.score.discrete)
    forbid_probability = choose_item(rng, [0, 0, 0, 0, 0.2, 0.7])
    forbidden = [pair for pair in pairs if rng.random() < forbid_probability and not witness.has_edge(*pair)]
    limit = None
    if rng.random() < 0.35:
        min_clique_size = max(map(len, nx.find_cliques(witness)), default=1)
        limit = max(min_clique_size, choose_item(rng, [1, 2, 2, 3, 3, 3, 4, 4, 5]))
        if isinstance(instance.score, StoredScore) and rng.random() < 0.5:  # a score file limited to this size
            limit = min(limit, n)
            scores = instance.score.score_batch(sets.unrank_range(n, limit, 0, sets.count_sets(n, limit)), None).values
            instance = replace(instance, score=StoredScore(n, limit, scores))

    def to_named_edges(edges):
        return [(f"x{u}", f"x{v}") for u, v in edges]

    return replace(
        instance, max_clique_size=limit, required=to_named_edges(required), forbidden=to_named_edges(forbidden)
    )
