import numpy as np
import pytest

import cmsl
from cmsl.model.family import ModelFamily
from cmsl.model.registry import MODEL_FAMILIES
from cmsl.scores.gaussian import BGe
from cmsl.structures.dataset import Variable


class Origin(ModelFamily):
    """A point mass at 0, with only the methods that the test calls."""

    kinds = ("origin",)
    kind = "origin"

    def __init__(self, graph):
        self.graph, self.variables = graph, tuple(map(Variable, graph.variables))

    @classmethod
    def fit(cls, instance, graph, smoothing):
        return cls(graph), ()

    @classmethod
    def from_record(cls, record, graph):
        return cls(graph)

    def to_record(self):
        return {}

    def predict_statistics(self, values, target):
        return dict.fromkeys(["mean", "median"], np.zeros(values.shape[1]))

    def build_sampler(self, evidence):
        return lambda count, rng: np.zeros((len(evidence), count))


def test_model_uses_family_that_score_declares(monkeypatch, tmp_path):
    monkeypatch.setattr(Origin, "__abstractmethods__", frozenset())
    monkeypatch.setitem(MODEL_FAMILIES, "origin", Origin)
    monkeypatch.setattr(BGe, "model_family", "origin")
    cmsl.solve({"x": [0.5, 1.5, 0.1], "y": [2.5, 0.2, 1.1]}, score="bge").fit().save(tmp_path / "model.json")
    model = cmsl.Model.load(tmp_path / "model.json")
    assert model.kind == "origin" and model.sample(2)["x"].tolist() == [0, 0]
    assert list(model.predict({"x": [1.5]}, "y")) == ["y", "median(y)"]
    with pytest.raises(cmsl.Unsupported, match="cannot be exported"):
        model.to_text("uai")
