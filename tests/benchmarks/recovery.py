"""False and missed edges on planted graphs, beside the graphical lasso. It needs `Rscript` with the package qgraph."""

import subprocess
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.stats import nbinom, norm

import cmsl
from tests.benchmarks.measure import print_heading, print_row

_COLUMN_COUNT, _TABLE_COUNT = 12, 10
_LASSO_SCRIPT = """
for (path in commandArgs(TRUE)) {
  rows <- read.csv(path)
  correlations <- qgraph::cor_auto(rows, forcePD = TRUE, verbose = FALSE)
  for (threshold in c(FALSE, TRUE))
    cat(+(qgraph::EBICglasso(correlations, nrow(rows), threshold = threshold, verbose = FALSE) != 0), "\\n")
}
"""


def draw_chordal_graph(rng):
    cliques = [(0,)]
    for v in range(1, _COLUMN_COUNT):
        cliques.append((*rng.permutation(cliques[rng.integers(len(cliques))])[: rng.integers(1, 3)], v))
    return {tuple(sorted(pair)) for clique in cliques for pair in combinations(clique, 2)}


def build_grid(_):
    return {(v, v + step) for step in (1, 4) for v in range(_COLUMN_COUNT - step) if step == 4 or v % 4 < 3}


def draw_dense_graph(rng):
    return {pair for pair in combinations(range(_COLUMN_COUNT), 2) if rng.random() < 0.5}


def to_ratings(values, rng):
    return np.digitize(values, np.linspace(-1.3, 1.3, 4) + rng.uniform(-0.6, 0.6))


def to_counts(values, rng):
    return nbinom(2, rng.uniform(0.2, 0.6)).ppf(norm.cdf(values)).astype(int)


MARGINS = {
    "normal": lambda values, rng: values,
    "skewed": lambda values, rng: np.exp(values),
    "ratings": to_ratings,
    "counts": to_counts,
    "two thirds zero": lambda values, rng: np.maximum(0, values - 0.43),
    "rare outcomes": lambda values, rng: (values > 1.75).astype(int) if rng.random() < 0.5 else values,
    "ratings, 30% missing": lambda values, rng: np.where(
        rng.random(len(values)) < 0.3, np.nan, to_ratings(values, rng)
    ),
}
GRAPHS = {"chordal": draw_chordal_graph, "grid": build_grid, "dense": draw_dense_graph}
SETTINGS = [
    *((margin, "chordal", 1000) for margin in MARGINS),
    ("ratings", "chordal", 200),
    ("ratings", "chordal", 20_000),
    ("normal", "grid", 1000),
    ("normal", "dense", 1000),
]


def generate_table(margin, graph, row_count, rng):
    """Return a table whose latent normal columns have the planted graph, and the graph's edges."""
    edges, precision = GRAPHS[graph](rng), np.zeros((_COLUMN_COUNT, _COLUMN_COUNT))
    for u, v in sorted(edges):
        precision[u, v] = precision[v, u] = rng.uniform(0.6, 1) * rng.choice([-1, 1], p=[0.75, 0.25])
    covariance = np.linalg.inv(precision + (0.4 - np.linalg.eigvalsh(precision)[0]) * np.eye(_COLUMN_COUNT))
    latent = rng.multivariate_normal(np.zeros(_COLUMN_COUNT), covariance, row_count) / np.sqrt(np.diag(covariance))
    return pd.DataFrame({f"v{v}": MARGINS[margin](values, rng) for v, values in enumerate(latent.T)}), edges


def solve_edges(path, **options):
    return {(int(u[1:]), int(v[1:])) for u, v in cmsl.solve(path, **options).edges}


def run_lasso(paths):
    """Return the edges for each of `paths` with qgraph's defaults, and then those with its threshold."""
    output = subprocess.run(["Rscript", "-e", _LASSO_SCRIPT, *paths], capture_output=True, text=True, check=True).stdout
    matrices = np.loadtxt(output.splitlines()).reshape(-1, _COLUMN_COUNT, _COLUMN_COUNT)
    graphs = [set(map(tuple, np.argwhere(np.triu(matrix, 1)))) for matrix in matrices]
    return graphs[::2], graphs[1::2]


def benchmark_recovery(directory):
    methods = "`rank-bic`", "`cg-bge`", "Lasso", "Lasso, thresholded"
    print_heading("Recovery", "Columns", "Graph", "Rows", "Edges", *methods)
    paths = [directory / f"planted{seed}.csv" for seed in range(_TABLE_COUNT)]
    for margin, graph, row_count in SETTINGS:
        planted = []
        for seed, path in enumerate(paths):
            frame, edges = generate_table(margin, graph, row_count, np.random.default_rng(seed))
            frame.to_csv(path, index=False)
            planted.append(edges)
        solved = ([solve_edges(path, score=score) for path in paths] for score in (None, "cg-bge"))
        cells = []
        for graphs in (*solved, *run_lasso(paths)):
            errors = [(len(found - edges), len(edges - found)) for found, edges in zip(graphs, planted, strict=True)]
            cells.append("+{:.1f} −{:.1f}".format(*np.mean(errors, axis=0)))
        print_row(margin, graph, f"{row_count:,}", f"{np.mean(list(map(len, planted))):.0f}", *cells)
