"""Seeded instances: data sampled from random networks, and raw score tables."""

import csv
import json
import math
import os
from dataclasses import dataclass
from pathlib import Path
from string import ascii_lowercase

import numpy as np

from cmsl.data.migrations import build_header
from cmsl.data.score_files import write_scores
from cmsl.errors import InputError, format_option
from cmsl.instance import Instance
from cmsl.runtime.files import replace_atomically, write_text
from cmsl.runtime.memory import require_memory
from cmsl.scores.categorical import BDeu
from cmsl.scores.stored import StoredScore
from cmsl.structures import sets
from cmsl.structures.dataset import Dataset, NamedEdge
from cmsl.structures.graphs import get_clique_edges

NETWORKS = ("chordal", "bayes")
SCORE_TABLE_KINDS = ("random", "tied", "parity")
MAX_VARIABLES = 1000
MAX_VALUES = 10**8
MAX_SETS = 2**24
MAX_LEVELS = 10
TRUTH_SUFFIX = ".truth.json"
_PARENT_COUNTS = {"sparse": (1, 2), "dense": (3, 5)}
_CONCENTRATION = 0.5  # of the Dirichlet that draws conditional distributions; below 1 gives strong dependence
_BLOCK_SIZE = 1 << 16


@dataclass(frozen=True)
class Generated:
    """An instance, and for sampled data the network that it came from."""

    instance: Instance
    edges: tuple[NamedEdge, ...] | None = None
    """The true undirected graph. For a Bayesian network that is the moral graph, which may not be chordal."""
    arcs: tuple[NamedEdge, ...] | None = None
    """The (parent, child) pairs along which the data was sampled."""

    def save(self, path: str | os.PathLike[str]) -> list[Path]:
        """Write a .csv with the true graph beside it, or a .score file, and return the paths written."""
        path, score = Path(path), self.instance.score
        suffix = ".score" if isinstance(score, StoredScore) else ".csv"
        if path.suffix != suffix:
            raise InputError(f"this kind of instance is written as a {suffix} file, not as {path}")
        if isinstance(score, StoredScore):
            write_scores(path, self.instance.names, score.max_size, score.scores, "junctor")
            return [path]
        assert score.data is not None
        truth = build_header("cmsl-truth") | {"variables": self.instance.names}
        truth_path = path.with_suffix(TRUTH_SUFFIX)
        with replace_atomically(path) as temporary_path:  # the data file is replaced only after its graph is written
            _write_rows(score.data, temporary_path)
            write_text(truth_path, json.dumps(truth | {"edges": self.edges, "arcs": self.arcs}) + "\n")
        return [path, truth_path]


def generate(
    kind: str,
    variables: int,
    *,
    seed: int = 0,
    rows: int | None = None,
    density: str | None = None,
    levels: int | None = None,
    max_clique_size: int | None = None,
) -> Generated:
    """Generate an instance. The same arguments give the same instance.

    Args:
        kind: "chordal" or "bayes" for data sampled from such a network; "random", "tied" or "parity" for a
            table of scores.
        variables: The number of variables, up to 1,000.
        seed: The random seed.
        rows: The number of rows of data; 1,000 by default.
        density: "sparse" (the default) gives each variable 1 or 2 parents, and "dense" 3 to 5.
        levels: The maximum number of levels of a variable, at least 2; 3 by default.
        max_clique_size: Bounds a network's families, or the sets that a table scores.

    >>> generated = generate("chordal", 4, rows=200, max_clique_size=2)
    >>> generated.instance.names, len(generated.edges)
    (('x0', 'x1', 'x2', 'x3'), 3)
    """
    if kind not in NETWORKS + SCORE_TABLE_KINDS:
        raise InputError(f"there is no kind {kind!r}; choose from {', '.join(NETWORKS + SCORE_TABLE_KINDS)}")
    _check_range("variables", variables, 1, MAX_VARIABLES)
    _check_range("seed", seed, 0, 2**63 - 1)
    if max_clique_size is not None:
        _check_range("max_clique_size", max_clique_size, 1, MAX_VARIABLES)
    rng, max_size = np.random.default_rng(seed), min(max_clique_size or variables, variables)
    names = tuple(f"x{v}" for v in range(variables))
    if kind in SCORE_TABLE_KINDS:
        if (rows, density, levels) != (None, None, None):
            keywords = f"{format_option('rows')}, {format_option('density')} and {format_option('levels')}"
            raise InputError(f"{keywords} describe data, and {kind} is a score table")
        score = StoredScore(variables, max_size, _draw_score_table(rng, kind, variables, max_size))
        return Generated(Instance(tuple(map(str, range(variables))), score))

    rows, levels = 1000 if rows is None else rows, 3 if levels is None else levels
    _check_range("rows", rows, 1, MAX_VALUES // variables)
    _check_range("levels", levels, 2, MAX_LEVELS)
    if (density := density or "sparse") not in _PARENT_COUNTS:
        raise InputError(f"{format_option('density')} is sparse or dense, not {density!r}")
    parents = _draw_parents(rng, variables, density, max_size, is_moral=kind == "chordal")

    def to_named_edges(pairs: list[tuple[int, int]]) -> tuple[NamedEdge, ...]:
        return tuple((names[u], names[v]) for u, v in pairs)

    return Generated(
        Instance(names, BDeu(_sample_dataset(rng, names, parents, rows, levels))),
        edges=to_named_edges(get_clique_edges([v, *parent_set] for v, parent_set in parents.items())),
        arcs=to_named_edges(sorted((u, v) for v, parent_set in parents.items() for u in parent_set)),
    )


def _check_range(keyword: str, value: int, minimum: int, maximum: int) -> None:
    if not minimum <= value <= maximum:
        raise InputError(f"{format_option(keyword)} must be between {minimum} and {maximum:,}, not {value}")


def _draw_parents(
    rng: np.random.Generator, n: int, density: str, max_size: int, is_moral: bool
) -> dict[int, list[int]]:
    """Return each variable's parents, in a random topological order that is independent of the column order.

    If `is_moral`, they are drawn from one earlier variable's family, so they are complete and the skeleton is chordal.
    """
    order = rng.permutation(n).tolist()
    parents: dict[int, list[int]] = {order[0]: []}
    for placed_count, v in enumerate(order[1:], start=1):
        candidates = order[:placed_count]
        if is_moral:
            # A dense graph favours large families: only those can supply many parents.
            anchors = rng.integers(placed_count, size=3 if density == "dense" else 1)
            candidates = max(([order[i], *parents[order[i]]] for i in anchors), key=len)
        parent_count = min(int(rng.integers(*_PARENT_COUNTS[density], endpoint=True)), len(candidates), max_size - 1)
        parents[v] = [candidates[i] for i in rng.choice(len(candidates), parent_count, replace=False)]
    return parents


def _sample_dataset(
    rng: np.random.Generator, names: tuple[str, ...], parents: dict[int, list[int]], row_count: int, max_arity: int
) -> Dataset:
    """Sample each variable given its `parents`. Only observed levels are kept, as when reading the file."""
    codes = np.zeros((len(names), row_count), np.uint16)
    labels: dict[int, tuple[str, ...]] = {}
    for v, parent_set in parents.items():
        context, context_count = np.zeros(row_count, np.int64), 1
        for u in parent_set:
            context, context_count = context * len(labels[u]) + codes[u], context_count * len(labels[u])
        arity = rng.integers(2, max_arity, endpoint=True)
        cumulative = rng.dirichlet(np.full(arity, _CONCENTRATION), context_count).cumsum(axis=1)
        uniform, drawn_levels = rng.random(row_count), np.zeros(row_count, np.uint8)
        for level in range(arity - 1):
            drawn_levels += uniform > cumulative[context, level]
        is_observed = np.bincount(drawn_levels) > 0
        codes[v] = (is_observed.cumsum() - 1)[drawn_levels]
        labels[v] = tuple(ascii_lowercase[level] for level in np.flatnonzero(is_observed))
    return Dataset.from_codes(names, tuple(labels[v] for v in sorted(labels)), codes, np.ones(row_count, np.int64))


def _write_rows(dataset: Dataset, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(dataset.names)
        for start in range(0, len(dataset.weights), _BLOCK_SIZE):
            block = zip(dataset.levels, (codes[start : start + _BLOCK_SIZE] for codes in dataset.columns), strict=True)
            writer.writerows(zip(*(np.array(labels)[codes].tolist() for labels, codes in block), strict=True))


def _draw_score_table(rng: np.random.Generator, kind: str, n: int, max_size: int) -> np.ndarray:
    if 2**max_size > MAX_SETS or (count := sets.count_sets(n, max_size)) > MAX_SETS:
        hint = f"lower {format_option('variables')} or {format_option('max_clique_size')}"
        raise InputError(f"a score table has at most {MAX_SETS:,} scores; {hint}")
    require_memory(32 * count, "the score table")
    if kind == "random":
        scores = rng.normal(0, 10, count)
    elif kind == "tied":
        scores = rng.integers(-1, 2, count).astype(float)
    else:
        scores = _draw_parity_scores(rng, n, max_size, count)
    scores[0] = 0
    return scores.round(6)


def _draw_parity_scores(rng: np.random.Generator, n: int, max_size: int, count: int) -> np.ndarray:
    """Each edge costs 1, and each of `n` overlapping groups of 3 to 5 variables is rewarded only if it is complete.

    Variables related by an exclusive or behave like this: no proper subset of a group shows any dependence.
    """
    sizes = rng.integers(3, 5, n, endpoint=True).clip(max=max_size)
    groups = [rng.permutation(n)[:size] for size in sizes]
    rewards = [math.comb(size, 2) * rng.uniform(1.1, 2) for size in sizes]
    scores = np.empty(count)
    for start in range(0, count, _BLOCK_SIZE):
        batch = sets.unrank_range(n, max_size, start, min(start + _BLOCK_SIZE, count))
        contains = np.zeros((n + 1, len(batch)), bool)  # the last row absorbs the padding index
        contains[batch.T, np.arange(len(batch))] = True
        size = (batch != sets.PAD).sum(axis=1)
        total_reward = sum(reward * contains[group].all(axis=0) for group, reward in zip(groups, rewards, strict=True))
        scores[start : start + _BLOCK_SIZE] = total_reward - size * (size - 1) / 2
    return scores
