"""Edge losses and probabilities under `rank-bic`, with two fifths of the cells missing."""

import numpy as np
import pytest

import cmsl
from cmsl.analysis.bootstrap import resample_instance
from tests.support import list_pairs, make_names

VARIABLE_COUNT, ROW_COUNT = 7, 500
NAMES = make_names(VARIABLE_COUNT)


def generate_network(rng):
    """Return Gaussian columns from a random chordal graph, and its edges."""
    columns, cliques, edges = rng.normal(size=(VARIABLE_COUNT, ROW_COUNT)), [[0]], set()
    for v in range(1, VARIABLE_COUNT):
        parents = rng.permutation(cliques[rng.integers(v)])[: rng.integers(1, 3)]
        columns[v] += rng.uniform(0.1, 0.9, len(parents)) * rng.choice([-1, 1], len(parents)) @ columns[parents]
        columns[v] /= columns[v].std()
        cliques.append([*parents, v])
        edges |= {(NAMES[u], NAMES[v]) for u in parents}
    return columns, edges


def generate_mask(rng, pattern):
    """In the planned pattern, 6% of the rows have both of two groups of columns, and the others have one."""
    if pattern == "planned":
        groups = rng.permutation([0, 1, 1, 1, 2, 2, 2])[:, None]
        return (groups > 0) & (groups != rng.integers(1, 3, ROW_COUNT)) & (rng.random(ROW_COUNT) > 0.06)
    rates = [0.4] * 7 if pattern == "uniform" else [0, 0, 0, 0.4, 0.7, 0.8, 0.9]
    return rng.random((VARIABLE_COUNT, ROW_COUNT)) < rng.permutation(rates)[:, None]


def load_columns(columns, mask):
    return cmsl.load(dict(zip(NAMES, np.where(mask, np.nan, columns), strict=False)), score="rank-bic")


def generate_instance(seed, pattern):
    columns, edges = generate_network(rng := np.random.default_rng(seed))
    return load_columns(columns, generate_mask(rng, pattern)), edges


@pytest.mark.parametrize("pattern", ["uniform", "uneven", "planned"])
def test_losses_and_probabilities_are_calibrated(pattern):
    pairs, confident_edges = [], []
    for seed in range(25):
        instance, edges = generate_instance(seed, pattern)
        entries = cmsl.posterior(instance, backend="dp").edge_probabilities
        pairs += [(entry.probability, entry.edge in edges) for entry in entries]
        losses = cmsl.edges(instance, absent=0, backend="dp").firmness.present
        confident_edges += [entry.edge in edges for entry in losses if entry.loss > 3]
    probabilities, is_true = np.transpose(pairs)
    assert len(confident_edges) > 60 and np.mean(confident_edges) > 0.97
    assert (probabilities > 0.9).sum() > 60 and is_true[probabilities > 0.9].mean() > 0.96
    assert is_true[probabilities < 0.002].sum() <= 2


@pytest.mark.parametrize("seed", range(3))
def test_nearest_absent_edges_have_the_smallest_tempered_losses(seed):
    instance, _ = generate_instance(seed, "uneven")
    joint, exhaustive = (cmsl.edges(instance, absent=count, backend="dp") for count in (4, 21))
    assert joint.firmness.absent_proven and joint.firmness.absent == exhaustive.firmness.absent[:4]
    for entries, keyword in ((joint.firmness.present, "forbid"), (exhaustive.firmness.absent, "require")):
        for entry in entries:
            decrease = joint.score - cmsl.solve(instance, backend="dp", **{keyword: [entry.edge]}).score
            assert entry.at_least == entry.loss == pytest.approx(entry.evidence_fraction * decrease)


def test_few_shared_rows_do_not_rule_out_an_edge():
    """Columns 0 and 1 share 10 of 1,000 rows, and the uncorrected penalty gives their edge a probability of 0.03."""
    rows = np.arange(1000)
    mask = np.array([rows >= 505, rows < 495, rows < 0, rows < 0])
    instance = load_columns(np.random.default_rng(0).normal(size=(4, 1000)), mask)
    assert 0.1 < cmsl.posterior(instance).probability("x0", "x1") < 0.5


def test_tempered_figures_are_marked_and_stored(tmp_path):
    instance, _ = generate_instance(0, "planned")
    for result, marker in ((cmsl.edges(instance), "tempered by"), (cmsl.posterior(instance), "untempered")):
        result.save(tmp_path / "result.json")
        assert marker in str(result) and type(result).load(tmp_path / "result.json") == result


def test_columns_that_are_never_observed_together_get_no_evidence():
    """The data follow the cycle 0 - 1 - 2 - 3, which needs a chord, and columns 0 and 2 share no row."""
    rng, cycle = np.random.default_rng(0), np.roll(np.eye(4), 1, 0)
    columns = rng.multivariate_normal(np.zeros(4), np.linalg.inv(np.eye(4) - 0.48 * (cycle + cycle.T)), 2000).T
    instance = load_columns(columns, np.array([[0], [2], [1], [2]]) == np.arange(2000) % 2)
    result, pair = cmsl.edges(instance), ("x0", "x2")
    assert set(result.edges) >= {("x0", "x1"), ("x1", "x2"), ("x2", "x3"), ("x0", "x3")} and pair not in result.edges
    assert {entry.edge for entry in (*result.firmness.present, *result.firmness.absent)} == {
        *list_pairs(instance.names)
    } - {pair}
    assert cmsl.posterior(instance).probability(*pair) < 1e-9
    assert pair not in cmsl.solve(instance, forbid=[("x1", "x3")]).edges
    assert pair not in cmsl.solve(resample_instance(instance, 0, 0)).edges
