"""Converted models must give the same query results in pgmpy and pyAgrum as in cmsl."""

import sys
from types import SimpleNamespace

import numpy as np
import pyagrum
import pytest

from cmsl import Instance, Unsupported
from cmsl.model.export import converters
from cmsl.model.fitting import fit_graph
from cmsl.scores.categorical import BDeu
from cmsl.structures.dataset import Dataset
from tests.markers import requires_pgmpy
from tests.model.cases import SPECIAL_CHARACTER_NAMES, build_path_graph, fit_discrete_model

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def build_degenerate_model():
    """Return a model with two components that have equal tables, and a variable with one level."""
    codes = np.array([[0, 1, 1], [0, 1, 0], [0, 1, 1], [0, 1, 0], [0, 0, 0]], np.uint16)
    dataset = Dataset.from_codes(tuple("abcde"), (("1", "0"),) * 4 + (("only",),), codes, np.ones(3, np.int64))
    return fit_graph(Instance(dataset.names, BDeu(dataset)), ["ab", "cd"])


MODELS = [fit_discrete_model(0, names=SPECIAL_CHARACTER_NAMES)[1], fit_discrete_model(3)[1], build_degenerate_model()]


def generate_queries(model):
    for v, target in enumerate(model.variables):
        others = (model.variables[v - 1], model.variables[v - 3])
        yield target, {name: model.levels[name][-1] for name in others}


@requires_pgmpy
@pytest.mark.parametrize("model", MODELS)
def test_pgmpy_queries_match(model):
    from pgmpy.inference import VariableElimination

    network = model.to_pgmpy()
    assert network.check_model()
    for target, given in generate_queries(model):
        factor = VariableElimination(network).query([target], given)
        assert tuple(factor.state_names[target]) == model.levels[target]
        assert factor.values == pytest.approx(model.query(target, given).probabilities)


@pytest.mark.parametrize("model", MODELS)
def test_pyagrum_queries_match(model):
    field = model.to_pyagrum()
    for target, given in generate_queries(model):
        inference = pyagrum.ShaferShenoyMRFInference(field)
        inference.setEvidence(given)
        assert field.variable(target).labels() == model.levels[target]
        assert inference.posterior(target).toarray() == pytest.approx(model.query(target, given).probabilities)


@pytest.mark.parametrize(
    ("python_version", "pgmpy_versions", "expected_message"),
    [
        ((3, 15), [], r"does not support Python 3\.15 or newer; use Python 3\.14$"),
        ((3, 15), ["1.0.0"], r"needs pgmpy 1\.1 or newer"),
        ((3, 15), ["1.2.0"], "this needs pgmpy, which"),  # a later release passes the version check
        ((3, 14), [], r'pip install "\.\[interop\]"'),
    ],
)
def test_to_pgmpy_reports_why_unavailable(monkeypatch, python_version, pgmpy_versions, expected_message):
    distributions = [SimpleNamespace(version=version) for version in pgmpy_versions]
    monkeypatch.setattr(converters, "sys", SimpleNamespace(version_info=python_version))
    monkeypatch.setattr(converters, "metadata", SimpleNamespace(distributions=lambda name: distributions))
    monkeypatch.setitem(sys.modules, "pgmpy.models", None)
    with pytest.raises(Unsupported, match=expected_message):
        MODELS[0].to_pgmpy()


@requires_pgmpy
def test_uai_distribution_matches_in_pgmpy():
    from pgmpy.inference import VariableElimination
    from pgmpy.readwrite import UAIReader

    instance, _ = fit_discrete_model(2, n=5, rows=8)
    model = fit_graph(instance, [*build_path_graph(instance.names).edges, ("x0", "x2")], smoothing=1e-7)
    network = UAIReader(string=model.to_text("uai")).get_model()
    factor = VariableElimination(network).query([f"var_{v}" for v in range(5)])
    assert factor.values == pytest.approx(model.query(model.variables).probabilities, rel=1e-9, abs=0)
