"""Small models whose whole joint distribution can be enumerated."""

from dataclasses import replace
from itertools import combinations, pairwise, product
from xml.etree import ElementTree

import numpy as np

from cmsl import Instance, load
from cmsl.model.fitting import fit_graph
from cmsl.scores.categorical import BDeu
from cmsl.structures.dataset import Dataset
from cmsl.structures.graphs import triangulate
from cmsl.structures.solution import Solution
from tests.support import create_random_dataset

SPECIAL_CHARACTER_NAMES = (
    'say "hi"',
    "<b>bold</b>",
    "$x_1$",
    "back\\slash\\",
    "\\N &amp; \\l",
    "a`+system('id')+`b",
    "=SUM(A1)",
    "Возраст 年齢",
    "a=b, c;d",
    "if",
)


def generate_chordal_edges(rng, names):
    """Return the edges of a chordal graph, often disconnected."""
    pairs = [pair for pair in combinations(range(len(names)), 2) if rng.random() < 0.35]
    return [(names[u], names[v]) for u, v in triangulate(len(names), pairs)]


def fit_discrete_model(seed, n=6, ess=2.5, smoothing=None, names=None, rows=60):
    rng = np.random.default_rng(seed)
    dataset = create_random_dataset(rng, len(names) if names else n, rows)
    levels = tuple(("=low", "a b", '"高"')[:arity] for arity in dataset.arities)
    dataset = Dataset.from_codes(names or dataset.names, levels, dataset.columns, rng.integers(1, 4, rows))
    instance = Instance(dataset.names, BDeu(dataset, ess))
    return instance, fit_graph(instance, generate_chordal_edges(rng, dataset.names), smoothing)


def compute_joint(dataset, graph, smoothing):
    """Return the clique marginals over the separator marginals, computed from the full contingency table."""
    full = np.full(dataset.arities, smoothing / np.prod(dataset.arities))
    np.add.at(full, dataset.columns, dataset.weights)
    full /= full.sum()

    def compute_marginal(names):
        return full.sum(tuple(v for v, name in enumerate(dataset.names) if name not in names), keepdims=True)

    joint = np.ones(dataset.arities)
    for clique, separator in zip(graph.cliques, graph.separators, strict=True):
        joint = joint * compute_marginal(clique) / np.maximum(compute_marginal(separator), 1e-300)
    return joint


def enumerate_rows(dataset):
    codes = np.array(list(product(*map(range, dataset.arities))), np.uint16).T
    return replace(dataset, columns=codes, weights=np.ones(codes.shape[1], np.int64))


def build_path_graph(names):
    return Solution.from_edges(names, pairwise(names))


def extract_svg_text(svg):
    return [text.text for text in ElementTree.fromstring(svg).iterfind(".//{*}text")]


def fit_gaussian_model(seed, n=6, **options):
    """Return rows of correlated columns in very different units, their instance, and a model."""
    rng = np.random.default_rng(seed)
    rows = (rng.normal(size=(40, n)) @ rng.normal(size=(n, n)) + 3) * 10.0 ** rng.integers(-3, 4, n)
    instance = load(rows, **{"score": "bge"} | options)
    return rows, instance, fit_graph(instance, generate_chordal_edges(rng, instance.names))
