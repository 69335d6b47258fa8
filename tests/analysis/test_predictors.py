import numpy as np
import pandas
import polars
import pytest
from sklearn.model_selection import KFold, cross_val_score
from sklearn.utils.estimator_checks import check_estimator

import cmsl
from cmsl.analysis import predictors
from cmsl.scores.registry import SCORES

CLINIC = pandas.read_csv(cmsl.example("clinic")).dropna(subset="smoker")


# The check of `sample_weight` has 30 columns and 15 rows, whose optimum takes long to prove without a clique limit.
@pytest.mark.parametrize("estimator", [cmsl.ChordalMarkovNetwork(2), cmsl.ChordalClassifier(), cmsl.ChordalImputer()])
def test_estimator_passes_check_estimator(estimator):
    assert check_estimator(estimator, on_skip=None)


@pytest.mark.parametrize("score", SCORES)
def test_cross_validation_is_finite_with_unseen_values(score):
    rng = np.random.default_rng(0)
    labels = {name: rng.choice(list("abc"), 60).astype(object) for name in "uv"}
    labels["u"][0], labels["w"] = "rare", np.where(np.arange(60) == 1, "a", labels["v"])
    numbers = {"x": rng.normal(size=60), "y": rng.normal(size=60), "flat": 0.5 + (np.arange(60) == 2)}
    rows = pandas.DataFrame(
        {"categorical": labels, "continuous": numbers}.get(SCORES[score].column_types, labels | numbers)
    )
    keywords = {"cv": KFold(3), "error_score": "raise"}
    assert np.isfinite(cross_val_score(cmsl.ChordalMarkovNetwork(2, score_name=score), rows, **keywords)).all()
    classifier = cmsl.ChordalClassifier(2, score_name=score)
    losses = cross_val_score(classifier, rows, np.arange(60) % 2, scoring="neg_log_loss", **keywords)
    assert (losses > -2).all()
    imputer = cmsl.ChordalImputer(2, score_name=score).fit(rows[20:])
    assert not pandas.isna(imputer.transform(rows.mask(rng.random(rows.shape) < 0.2))).any()


@pytest.mark.filterwarnings("error::UserWarning")
def test_classifier_matches_model_predict():
    features = CLINIC.drop(columns="smoker")
    classifier = cmsl.ChordalClassifier().fit(features, CLINIC.smoker)
    expected = classifier.model_.predict(features, "smoker")["P(smoker=1)"]
    assert classifier.predict_proba(features)[:, 1] == pytest.approx(expected)
    assert classifier.classes_.tolist() == ["no", "yes"] and classifier.score(features, CLINIC.smoker) > 0.7
    with pytest.raises(ValueError, match="feature names"):
        classifier.predict(features.iloc[:, ::-1])


def test_classifier_selects_integer_type_by_holdout_loss():
    rng = np.random.default_rng(0)
    rows = rng.integers(6, size=(300, 8))
    assert cmsl.ChordalClassifier().fit(rows, rows[:, 0] % 2).model_.kind == "discrete"
    assert cmsl.ChordalClassifier().fit(rows, rows.sum(axis=1) > 20).model_.kind == "rank"


@pytest.mark.parametrize("frame", [CLINIC, polars.read_csv(cmsl.example("clinic"))])
def test_imputer_changes_only_missing_values(frame):
    before = pandas.DataFrame(np.array(frame.to_numpy(), object), columns=list(frame.columns))
    imputer = cmsl.ChordalImputer().set_output(transform="pandas")
    after = imputer.fit_transform(frame).reset_index(drop=True)
    assert ((after == before) | before.isna()).all(axis=None) and not after.isna().any(axis=None)
    assert after.weight.tolist() == imputer.model_.impute(frame)["weight"].tolist()


def test_imputer_decodes_bins_and_subsamples_rows(monkeypatch):
    monkeypatch.setattr(predictors, "_MAX_TRAINING_ROWS", 200)
    expected = np.random.default_rng(0).normal(size=400) + 100 * (codes := np.arange(400) % 2)
    rows = np.column_stack([expected, 7.0 * codes])
    rows[:10, 0] = rows[10:20, 1] = np.nan
    imputer = cmsl.ChordalImputer(bins=2)
    assert imputer.fit_transform(rows) == pytest.approx(np.column_stack([expected, 7 * codes]), abs=4)
    assert imputer.result_.read.startswith("200 rows")


def test_imputer_keeps_types_and_observed_values():
    numbers = np.random.default_rng(0).permutation(60)
    frame = pandas.DataFrame(
        {
            "big": pandas.array(2**60 + 1 + numbers * 2**20, "Int64"),
            "day": pandas.to_datetime(numbers % 3, unit="D").as_unit("ns"),
            "wait": pandas.to_timedelta(numbers, unit="s").as_unit("ms"),
            "label": pandas.Categorical.from_codes(numbers % 2, ["y", "x"]),
            "flag": pandas.array(numbers > 20, "boolean"),
            "count": numbers,
        }
    ).mask(np.eye(60, 6, dtype=bool) & (np.arange(6) < 5))
    imputer = cmsl.ChordalImputer().fit(frame)
    assert (imputer.transform(frame)[5:] == frame[5:].astype(object)).all(axis=None)
    imputed = imputer.set_output(transform="pandas").transform(frame)
    assert imputed[5:].equals(frame[5:]) and imputed.notna().all(axis=None)
    imputed = imputer.set_output(transform="polars").transform(rows := polars.from_pandas(frame))
    assert imputed[5:].equals(rows[5:]) and imputed.schema == rows.schema and imputed.drop_nulls().height == 60


def test_sample_weight_with_path_is_rejected():
    with pytest.raises(cmsl.InputError, match="needs a frame or an array"):
        cmsl.ChordalMarkovNetwork().fit(cmsl.example("zoo"), sample_weight=np.ones(101))


def test_fractional_sample_weight_changes_class_prior():
    rows, labels = np.random.default_rng(0).normal(size=(400, 1)), np.arange(400) % 2
    classifier = cmsl.ChordalClassifier().fit(rows, labels, sample_weight=0.5 + labels)
    assert np.exp(classifier.predict_log_proba([[np.nan]])) == pytest.approx(np.array([[0.25, 0.75]]), abs=0.01)
