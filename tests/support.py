"""Instances and helpers that many tests share."""

import io
import logging
import subprocess
import sys
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from itertools import combinations
from unittest.mock import patch

import numpy as np

from cmsl import Instance, Search, errors
from cmsl.cli import run_command
from cmsl.runtime.budget import Budget
from cmsl.scores.categorical import BDeu
from cmsl.scores.rank import RankBIC
from cmsl.scores.stored import StoredScore
from cmsl.search.objective import Objective
from cmsl.structures import sets
from cmsl.structures.dataset import MISSING_CODE, Dataset, Variable
from cmsl_backends.brute import enumerate_chordal_graphs

SCORE_KINDS = ("random", "tied", "data", "rank")


def make_names(n):
    return tuple(f"x{v}" for v in range(n))


def create_random_dataset(rng, n, rows, max_levels=3):
    """Return a dataset whose columns depend on up to two earlier ones, with noise."""
    arities = rng.integers(2, max_levels + 1, n)
    codes = np.zeros((n, rows), np.uint16)
    for v in range(n):
        signal = codes[rng.permutation(v)[: rng.integers(3)]].sum(axis=0)
        codes[v] = np.where(rng.random(rows) < 0.25, rng.integers(arities[v], size=rows), signal % arities[v])
    levels = tuple(tuple(map(str, range(arity))) for arity in arities)
    return Dataset.from_codes(make_names(n), levels, codes, np.ones(rows, np.int64))


def create_block_dataset(rng, n, rows, missing_fraction=0.0, max_levels=8):
    """Return dependent columns with every block type, ties, and `missing_fraction` of the values missing."""
    signals, variables, columns = rng.normal(size=(n, rows)), [], []
    for v, name in enumerate(make_names(n)):
        signals[v] += signals[rng.permutation(v)[: rng.integers(3)]].sum(axis=0)
        block, is_missing = ("linear", "quadratic", "indicator")[rng.integers(3)], rng.random(rows) < missing_fraction
        if block == "indicator":
            arity = rng.integers(2, max_levels + 1)
            codes = rng.permutation(arity)[np.argsort(np.argsort(signals[v])) * arity // rows]
            variables.append(Variable(name, tuple(map(str, range(arity)))))
            columns.append(np.where(is_missing, MISSING_CODE, codes))
        else:
            variables.append(Variable(name, block=block))
            columns.append(np.where(is_missing, np.nan, signals[v].round(rng.choice([0, 6]))))
    return Dataset(tuple(variables), tuple(columns), np.ones(rows, np.int64))


def add_parity(rng, dataset, group):
    """Replace the columns of `group` by random bits with an even sum, so that each proper subset is independent."""
    codes, levels, group = np.array(dataset.columns), list(dataset.levels), list(group)
    codes[group] = rng.integers(2, size=codes[group].shape)
    codes[group[0]] = codes[group[1:]].sum(axis=0) % 2
    for v in group:
        levels[v] = ("0", "1")
    return Dataset.from_codes(dataset.names, levels, codes, dataset.weights)


def get_codes(dataset):
    return np.array(dataset.columns)


def create_random_instance(seed, n, kind="random", max_clique_size=None, **constraints):
    """Return a seeded instance with real-valued, heavily tied, BDeu or rank-bic scores."""
    rng = np.random.default_rng(seed)
    if kind == "data":
        score = BDeu(create_random_dataset(rng, n, int(rng.integers(20, 300))))
    elif kind == "rank":
        score = RankBIC(create_block_dataset(rng, n, int(rng.integers(200, 2000)), rng.choice([0, 0.15])))
    else:
        size = min(max_clique_size or n, n)
        count = sets.count_sets(n, size)
        values = rng.normal(0, 10, count) if kind == "random" else rng.integers(-1, 2, count).astype(float)
        values[0] = 0
        score = StoredScore(n, size, values)
    return Instance(make_names(n), score, max_clique_size, **constraints)


def create_search(instance, threads=1, window=0.0, **options):
    return Search(Objective(instance, Budget(threads)), options=options, window=window)


def list_pairs(variables):
    return list(combinations(variables, 2))


def invoke_cli(*arguments):
    """Run a command in this process, and return what `run_cli` would."""
    streams = [io.TextIOWrapper(io.BytesIO(), "utf-8") for _ in range(2)]
    logger = logging.getLogger("cmsl")
    with (
        redirect_stdout(streams[0]),
        redirect_stderr(streams[1]),
        patch.object(errors, "_flags", False),
        patch.object(logger, "handlers", list(logger.handlers)),
        ExitStack() as cleanup,
    ):
        cleanup.callback(logger.setLevel, logger.level)
        status = run_command(list(map(str, arguments)))
    return subprocess.CompletedProcess(arguments, status, *(stream.detach().getvalue().decode() for stream in streams))


def run_cli(*arguments, **keywords):
    """Run a command in a subprocess."""
    command = [sys.executable, "-m", "cmsl.cli", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **keywords)


def list_masks(n, max_size):
    return [mask for mask in range(2**n) if mask.bit_count() <= max_size]


def is_complete(graph, mask):
    return all(mask & ~graph[v] == 1 << v for v in range(len(graph)) if mask >> v & 1)


def compute_best_values_by_set(search):
    """Return, for each mask, the best value of a graph in which that set is complete. Call it before screening."""
    best = np.full(2**search.n, -np.inf)
    for graph, value in enumerate_chordal_graphs(search.n, search.dense_values().tolist()):
        for mask in range(len(best)):
            if value > best[mask] and is_complete(graph, mask):
                best[mask] = value
    return best
