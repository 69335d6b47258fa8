import numpy as np
import pandas
import pytest

from cmsl import InputError, load, solve
from cmsl.model.base import Model
from cmsl.model.fitting import fit_graph
from cmsl.model.rows import read_weights
from tests.model.cases import fit_discrete_model


def fit_and_reload(columns, tmp_path, **options):
    """Return a model with one edge, after a round trip through a file."""
    instance = load(columns, **options)
    fit_graph(instance, [instance.names[:2]]).save(tmp_path / "model.json")
    return Model.load(tmp_path / "model.json")


def test_columns_match_by_name_and_arrays_by_position():
    model = fit_discrete_model(0)[1]
    frame = pandas.DataFrame(model.sample(20, seed=0))
    logs = model.log_likelihood(frame)
    assert model.log_likelihood(frame.iloc[:, ::-1].assign(extra=1)) == pytest.approx(logs)
    assert model.log_likelihood(frame.to_numpy()) == pytest.approx(logs)
    with pytest.raises(InputError, match="no column 'x2'"):
        model.log_likelihood(frame.drop(columns="x2"))


@pytest.mark.parametrize("seed", range(3))
def test_missing_values_are_marginalised(seed):
    model = fit_discrete_model(seed)[1]
    frame = pandas.DataFrame(model.sample(60, seed=0))
    frame = frame.mask(np.random.default_rng(seed).random(frame.shape) < [0.3, 0, 0, 0.5, 0, 1])
    expected = [model.query("x5", row.dropna().to_dict()).log_evidence for _, row in frame.iterrows()]
    assert model.log_likelihood(frame) == pytest.approx(expected)
    assert model.log_likelihood([[None] * 6]) == [0]


def test_unknown_level_is_rejected_or_marginalised(tmp_path):
    model = fit_and_reload({"a": list("xyxy"), "b": list("uvuu")}, tmp_path)
    rows = {"a": ["x", "z"], "b": ["u", "u"]}
    with pytest.raises(InputError, match="row 2: 'a' has no level 'z'"):
        model.log_likelihood(rows)
    assert np.exp(model.log_likelihood(rows, skip_unknown=True)) == pytest.approx([2.25 / 5, 3.5 / 5])


def test_new_rows_and_evidence_are_encoded_like_training_rows(tmp_path):
    columns = {"age": np.arange(40) + 0.5, "ok": ["Yes", "yes", "no", "-9"] * 10, "n": [1, 2] * 20}
    model = fit_and_reload(columns, tmp_path, bins=2, similar_labels="merge", missing="-9", missing_as="level")
    by_value, by_level = {"age": 99, "ok": "YES", "n": 1.0}, {"age": ">20", "ok": "Yes", "n": "1"}
    assert model.query("n", {"age": "99", "ok": -9}).given == {"age": ">20", "ok": "?"}
    assert model.query("ok", {"n": 1.0}).given == {"n": "1"}
    one, other = (model.log_likelihood(pandas.DataFrame([row])) for row in (by_value, by_level))
    assert one == other == pytest.approx(np.log((10 + 1 / 6) / 41 * 0.5))


def test_contingency_table_keeps_weights(tmp_path):
    table = {"a": list("xxyy"), "b": list("uvuv"), "count": [5, 0, 2, 3]}
    model = fit_and_reload(table, tmp_path, weights="count", score="bic")
    logs, weights = model.log_likelihood(table), read_weights(model.encode_rows(table), model.options)
    assert (np.exp(logs), weights.tolist()) == (pytest.approx([0.5, 0, 0.2, 0.3]), [5, 0, 2, 3])
    rows = {"a": ["x"], "b": [None], "count": [None]}  # predictions do not use the weights
    assert model.predict(rows, "b")["b"].tolist() == model.impute(rows)["b"].tolist() == ["u"]


def test_array_follows_column_order_of_training_frame():
    rows = np.random.default_rng(0).normal(size=(50, 3)).cumsum(1) * [1, 5, 20]
    frame = pandas.DataFrame(rows)[[2, 0, 1]]
    model = fit_graph(load(frame), [("0", "1")])
    logs = model.log_likelihood(frame)
    assert model.log_likelihood(frame.to_numpy()) == pytest.approx(logs)
    with pytest.raises(InputError, match="6 columns"):
        model.log_likelihood(np.tile(rows, 2))
    selected = fit_graph(load(rows, columns=[2, 0, 1]), [("0", "1")])
    assert selected.log_likelihood(rows) == pytest.approx(logs)


def test_query_accepts_frame_row_and_ignores_missing_values(tmp_path):
    frame = pandas.DataFrame({"a": list("xyxy") * 5, "b": [1, 2, 2, 2] * 5, "c": np.arange(20) / 7})
    model = fit_and_reload(frame, tmp_path)
    expected = model.query("a", {"b": 1}).probabilities
    assert model.query("a", frame.assign(id=5, c=np.nan).iloc[0]).probabilities == pytest.approx(expected)
    for missing in (None, np.nan, pandas.NA, "NA", ""):
        assert model.query("a", {"b": missing, "c": missing}).given == {}


def test_date_matches_level_in_any_representation(tmp_path):
    days = pandas.to_datetime(["2020-01-01", "2020-01-02"] * 5)
    model = fit_and_reload(pandas.DataFrame({"day": days, "b": list("uv") * 5}), tmp_path)
    for day in (days[1], "2020-01-02", np.datetime64("2020-01-02T00:00:00.000"), days[1].date()):
        assert model.query("b", {"day": day})["v"] > 0.9


def test_columns_are_encoded_and_filled_alike_in_threads(monkeypatch):
    model = solve({"a": list("xyxy"), "b": list("uvuv")}).fit()
    rows = {"note": [1, 2], "b": ["u", None], "a": [None, "y"]}
    monkeypatch.setattr("cmsl.model.threads._MIN_PARALLEL_ROWS", 0)
    imputed = [(name, column.tolist()) for name, column in model.impute(rows).items()]
    assert imputed == [("note", [1, 2]), ("b", ["u", "v"]), ("a", ["x", "y"])]
    with pytest.raises(InputError, match="row 2: 'a' has no level 'z'"):
        model.impute({"b": ["w", "u"], "a": ["x", "z"]})


def test_invalid_count_seed_or_index_is_input_error():
    model = solve({"coin": list("hhht")}).fit()
    for arguments in ((1e3,), (1, 0.5), (1, np.random.default_rng(0))):
        with pytest.raises(InputError, match="must be an integer"):
            model.sample(*arguments)
    with pytest.raises(InputError, match="one level for each"):
        model.query("coin")["h", "t"]
