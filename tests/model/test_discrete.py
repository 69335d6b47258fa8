from dataclasses import replace

import numpy as np
import pytest

from cmsl import InputError, Instance, Unsupported, verify
from cmsl.model.fitting import fit_graph
from cmsl.scores.categorical import BDeu, LogLikelihood
from cmsl.structures.dataset import Dataset
from tests.model.cases import compute_joint, enumerate_rows, fit_discrete_model
from tests.support import create_random_instance, get_codes, list_pairs, make_names


def build_binary_instance(codes, weights=None):
    codes = np.array(codes, np.uint16)
    weights = np.array(weights or [1] * codes.shape[1], np.int64)
    dataset = Dataset.from_codes(make_names(len(codes)), (("0", "1"),) * len(codes), codes, weights)
    return Instance(dataset.names, BDeu(dataset))


@pytest.mark.parametrize("smoothing", [2.5, 0.0])
@pytest.mark.parametrize("seed", range(15))
def test_likelihoods_and_queries_match_full_joint(seed, smoothing):
    instance, model = fit_discrete_model(seed, smoothing=smoothing, rows=15)
    dataset, rng = instance.score.data, np.random.default_rng(seed)
    joint = compute_joint(dataset, model.solution, smoothing)
    logs = model.distribution.compute_log_likelihoods(get_codes(enumerate_rows(dataset)))
    assert np.exp(logs) == pytest.approx(joint.ravel())
    for _ in range(10):
        order, (target_count, evidence_count) = rng.permutation(6).tolist(), rng.integers([1, 0], 4)
        targets, evidence = order[:target_count], order[target_count : target_count + evidence_count]
        values = [rng.integers(dataset.arities[v]) for v in evidence]
        expected = np.einsum(joint, range(6), evidence + targets)[tuple(values)]
        given = {dataset.names[v]: dataset.levels[v][value] for v, value in zip(evidence, values, strict=True)}
        if expected.sum() == 0:
            with pytest.raises(InputError, match="impossible"):
                model.query([dataset.names[v] for v in targets], given)
            continue
        answer = model.query([dataset.names[v] for v in targets], given)
        assert answer.probabilities == pytest.approx(expected / expected.sum())
        assert answer.log_evidence == pytest.approx(np.log(expected.sum()), abs=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_row_likelihood_equals_bdeu_increment(seed):
    instance, model = fit_discrete_model(seed)
    dataset = instance.score.data
    row = replace(dataset, columns=get_codes(enumerate_rows(dataset))[:, [7 * seed]], weights=np.ones(1, np.int64))
    extended = replace(
        dataset, columns=np.hstack([dataset.columns, row.columns]), weights=np.append(dataset.weights, 1)
    )
    gain = verify(Instance(dataset.names, BDeu(extended, 2.5)), model.edges) - verify(instance, model.edges)
    assert model.distribution.compute_log_likelihoods(get_codes(row)) == pytest.approx([gain])


def test_likelihood_score_fits_maximum_likelihood_parameters():
    bayesian, model = fit_discrete_model(1)
    dataset = bayesian.score.data
    instance = Instance(dataset.names, LogLikelihood(dataset))
    total = fit_graph(instance, model.edges).distribution.compute_log_likelihoods(get_codes(dataset)) @ dataset.weights
    assert total == pytest.approx(verify(instance, model.edges))


@pytest.mark.parametrize(("seed", "smoothing"), [(0, 30.0), (1, 0.0), (2, 0.0)])
def test_samples_follow_joint(seed, smoothing):
    instance, model = fit_discrete_model(seed, n=5, smoothing=smoothing, rows=12)
    joint, count = compute_joint(instance.score.data, model.solution, smoothing), 40_000
    sample = model.sample(count, seed=seed)
    counts = np.zeros(joint.shape)
    np.add.at(counts, tuple(list(map(model.levels[name].index, sample[name])) for name in sample), 1)
    assert not counts[joint == 0].any()
    assert (np.abs(counts - count * joint) <= 5 * np.sqrt(count * joint) + 1).all()
    assert (model.sample(count, seed=seed)["x0"] == sample["x0"]).all()
    assert len(model.sample(0)["x0"]) == 0


def test_query_does_not_underflow():
    instance = build_binary_instance([[0, 1]] * 601, [1000, 1000])
    model = fit_graph(instance, [("x0", name) for name in instance.names[1:]])
    answer = model.query("x0", {name: int(v < 300) for v, name in enumerate(instance.names[1:])})
    assert answer.probabilities == pytest.approx([0.5, 0.5])
    assert answer.log_evidence < -2000


def test_oversized_clique_or_query_raises_unsupported():
    instance = build_binary_instance([[0, 1, 0, 1]] * 45)
    with pytest.raises(Unsupported, match=r"35,184,372,088,832 cells.*max_clique_size"):
        fit_graph(instance, list_pairs(instance.names))
    with pytest.raises(Unsupported, match="fewer variables"):
        fit_graph(instance, []).query(instance.names)


@pytest.mark.parametrize(
    ("target", "given", "message"),
    [
        ("x9", {}, "no variable 'x9'; it has 'x0', 'x1'"),
        ("x0", {"X1": "a b"}, "no variable 'X1'"),
        ("x0", {"x1": "high"}, "'x1' has no level 'high'; it has '=low', 'a b'"),
        ("x0", {"x0": "a b"}, "both a target and given"),
        (["x0", "x0"], {}, "different targets"),
        ([], {}, "one or more"),
    ],
)
def test_invalid_query_raises_input_error(target, given, message):
    with pytest.raises(InputError, match=message):
        fit_discrete_model(0)[1].query(target, given)


def test_answer_is_indexed_by_levels():
    answer = fit_discrete_model(0)[1].query(["x3", "x1"])
    assert answer["a b", "=low"] == answer.probabilities[1, 0] == answer.to_dict()["probabilities"]["a b"]["=low"]


def test_fit_rejects_instance_without_data():
    with pytest.raises(InputError, match="only scores"):
        fit_graph(create_random_instance(0, 3), [])
