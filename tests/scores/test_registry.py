from unittest.mock import patch

import pytest

import cmsl
from cmsl.scores.base import DataScore
from cmsl.scores.registry import SCORES, get_mixed_score_name, get_score_keywords, get_score_names
from tests.support import invoke_cli

COLUMNS = {"a": list("xxyyxyxy"), "b": list("xxyyxyxy"), "c": list("xyxyxyyx")}


@pytest.fixture
def toy_class():
    with patch.dict(SCORES):

        class Agreement(DataScore):
            """Each pair scores the number of rows in which it agrees, minus `ess`."""

            name = "agreement"
            column_types = "categorical"
            hyperparameters = ("ess",)

            def __init__(self, data, ess=7.0):
                super().__init__(data)
                self.ess = ess

            def score_set(self, members):
                values = self.data.columns
                return sum((values[u] == values[v]).sum() - self.ess for u in members for v in members if u < v)

        yield Agreement


def test_new_score_is_solved_saved_and_verified(toy_class, tmp_path):
    data_path, result_path = tmp_path / "rows.csv", tmp_path / "result.json"
    data_path.write_text("\n".join(map(",".join, [COLUMNS, *zip(*COLUMNS.values(), strict=True)])))
    result = cmsl.solve(data_path, score="agreement", ess=6.5)
    assert (result.status, result.edges, result.score) == ("optimal", (("a", "b"),), 1.5)
    result.save(result_path)
    assert cmsl.verify(cmsl.Result.load(result_path).instance_for(data_path), result.edges) == 1.5
    assert invoke_cli("verify", data_path, result_path).returncode == 0


def test_fit_requires_declared_model_family(toy_class):
    result = cmsl.solve(COLUMNS, score="agreement")
    with pytest.raises(cmsl.InputError, match="the score agreement declares no model family"):
        result.fit()
    assert result.strengths == ()
    toy_class.model_family = "conditional-gaussian"
    assert len(cmsl.solve(COLUMNS, score="agreement").strengths) == 1
    assert result.fit().query("a", {"b": "x"})["x"] == 1


def test_wrappers_forward_name_and_hyperparameters(toy_class):
    for columns in (COLUMNS, COLUMNS | {"a": [None, *"xyyxyxy"]}):
        selection = cmsl.load(columns, score="agreement", ess=2).select([2, 0]).score
        assert get_score_keywords(selection) == {"score": "agreement", "ess": 2}


def test_declarations_are_enforced(toy_class):
    with pytest.raises(cmsl.InputError, match="alpha_mu does not apply to the score agreement"):
        cmsl.load(COLUMNS, score="agreement", alpha_mu=2)
    toy_class.accepts_missing_values = True
    assert isinstance(cmsl.load(COLUMNS | {"a": [None, *"xyyxyxy"]}, score="agreement").score, toy_class)
    with pytest.raises(TypeError, match="'bdeu' is already used"):
        type("Duplicate", (DataScore,), {"name": "bdeu"})


def test_score_names_follow_from_declarations():
    assert get_score_names("continuous") == ["bge", "gaussian-bic"]
    assert list(map(get_mixed_score_name, ["bdeu", "bge", "cg-bge"])) == ["cg-bge"] * 3
    assert list(map(get_mixed_score_name, ["aic", "gaussian-bic", "cg-bic"])) == ["cg-bic"] * 3
