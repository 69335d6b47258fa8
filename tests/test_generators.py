import json
import re
import shlex
from pathlib import Path

import networkx as nx
import numpy as np
import pytest

import cmsl
from cmsl.data.generators import NETWORKS, SCORE_TABLE_KINDS, generate
from tests.support import invoke_cli

INSTANCES = Path(__file__).parent.parent / "instances"


def generate_file(directory, name, kind, **options):
    path = directory / f"{name}.{'csv' if kind in NETWORKS else 'score'}"
    generate(kind, 7, **options).save(path)
    return path


@pytest.mark.parametrize("kind", NETWORKS + SCORE_TABLE_KINDS)
def test_saved_file_is_deterministic_and_matches_instance(tmp_path, kind):
    first, repeated, other = (
        generate_file(tmp_path, name, kind, seed=seed) for name, seed in zip("abc", (1, 1, 2), strict=True)
    )
    assert first.read_bytes() == repeated.read_bytes() != other.read_bytes()
    from_file, in_memory = cmsl.solve(first), cmsl.solve(generate(kind, 7, seed=1).instance)
    assert (from_file.variables, from_file.score) == (in_memory.variables, pytest.approx(in_memory.score))


@pytest.mark.parametrize("seed", range(5))
def test_true_graph_structure(seed):
    sparse, dense = (generate("chordal", 20, seed=seed, rows=1, density=density) for density in ("sparse", "dense"))
    assert nx.is_chordal(nx.Graph(sparse.edges)) and nx.is_chordal(nx.Graph(dense.edges))
    assert len(dense.edges) > 1.5 * len(sparse.edges) and len(dense.edges) == len(dense.arcs)
    limited = generate("chordal", 20, seed=seed, rows=1, density="dense", max_clique_size=3)
    assert max(map(len, nx.find_cliques(nx.Graph(limited.edges)))) == 3

    bayes = generate("bayes", 20, seed=seed, rows=1)
    network = nx.DiGraph(bayes.arcs)
    assert nx.is_directed_acyclic_graph(network) and len(bayes.edges) > len(bayes.arcs)
    assert nx.utils.edges_equal(nx.moral_graph(network).edges, bayes.edges)


def test_large_sample_recovers_true_graph():
    generated = generate("chordal", 8, rows=100_000, seed=3)
    assert cmsl.solve(generated.instance).edges == generated.edges


def test_parity_and_tied_score_tables():
    parity = generate("parity", 8).instance
    assert not cmsl.solve(parity, max_clique_size=2).edges and cmsl.solve(parity).score > 0
    assert set(np.unique(generate("tied", 8).instance.score.scores)) == {-1, 0, 1}


def test_cli_writes_verifiable_true_graph(tmp_path):
    assert invoke_cli("generate", "chordal", "-n", 6, "--rows", 100, "-o", tmp_path / "a.csv").returncode == 0
    assert len((tmp_path / "a.csv").read_text().splitlines()) == 101
    verified = invoke_cli("verify", tmp_path / "a.csv", tmp_path / "a.truth.json", "--json")
    assert json.loads(verified.stdout)["valid"]


def test_bundled_instances_are_reproducible(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for command in re.findall(r"`cmsl (generate [^`]+)`", (INSTANCES / "README.md").read_text()):
        assert invoke_cli(*shlex.split(command)).returncode == 0
    contents = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert len(contents) >= 5 and contents == {name: (INSTANCES / name).read_bytes() for name in contents}


@pytest.mark.parametrize(
    "invalid_arguments",
    [
        {"kind": "magic"},
        {"variables": 0},
        {"rows": 0},
        {"rows": 10**9},
        {"density": "full"},
        {"levels": 1},
        {"seed": -1},
        {"max_clique_size": 0},
        {"kind": "tied", "rows": 5},
        {"kind": "random", "variables": 900},
    ],
    ids=str,
)
def test_invalid_arguments_are_rejected(invalid_arguments):
    with pytest.raises(cmsl.InputError):
        generate(**{"kind": "bayes", "variables": 5, **invalid_arguments})


def test_wrong_suffix_is_rejected(tmp_path):
    with pytest.raises(cmsl.InputError, match=r"\.score"):
        generate("random", 3).save(tmp_path / "a.csv")
