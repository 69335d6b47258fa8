"""Multiple imputation, and the types and digits of imputed tables."""

import io
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import cmsl
from cmsl.model.fitting import fit_graph
from tests.support import invoke_cli


@pytest.mark.parametrize("score", ["rank-bic", "bge", "cg-bge", "bdeu"])
def test_draws_have_uncertainty_of_parameters(score):
    """The mean of very many imputed values varies between draws like the posterior of the mean of 100 observed ones."""
    rng = np.random.default_rng(0)
    columns = rng.integers(2, size=(2, 200)) if score == "bdeu" else rng.normal(size=(2, 200))
    rows = pd.DataFrame({"x": np.where(np.arange(200) < 100, columns[0], np.nan), "y": columns[1]})
    if score == "cg-bge":
        rows["y"] = rows.y > 0
    model = fit_graph(cmsl.load(rows, score=score), [])
    draws = pd.DataFrame(model.impute(pd.concat([rows[100:]] * 20), draws=40, seed=0)).query("`.imp` > 0")
    assert draws.groupby(".imp").x.mean().std() == pytest.approx(rows.x.std() / 10, rel=0.35)


def test_draws_keep_dependence_that_graph_omits():
    x, noise = np.random.default_rng(0).normal(size=(2, 2000))
    rows = pd.DataFrame({"x": x, "y": np.where(np.arange(2000) % 2, 0.3 * x + noise, np.nan)})
    draws = pd.DataFrame(fit_graph(cmsl.load(rows), []).impute(rows, draws=10, seed=0))[2000:]
    assert draws.x.corr(draws.y) == pytest.approx(rows.x.corr(rows.y), abs=0.03)


def test_draws_have_long_layout_of_mice(tmp_path):
    cmsl.solve("example:clinic").fit().save(model := tmp_path / "model.json")
    text = invoke_cli("impute", model, "example:clinic", "--draws", 2).stdout
    assert text == invoke_cli("impute", model, "example:clinic", "--draws", 2, "--seed", 0).stdout
    assert "\n0,2,P002,male,46,176,NA,yes,no,placebo,130\n" in text
    draws, rows = pd.read_csv(io.StringIO(text), index_col=[".imp", ".id"]), pd.read_csv(cmsl.example("clinic"))
    rows.index += 1
    assert draws.loc[0].equals(rows) and not draws.loc[1].equals(draws.loc[2])
    assert draws.loc[2].notna().all(axis=None) and draws.loc[2].where(rows.notna()).equals(rows)
    assert "1 or more" in invoke_cli("impute", model, "example:clinic", "--draws", 0).stderr


def test_bins_return_as_numbers_within_them(tmp_path):
    x = np.random.default_rng(0).lognormal(3, 1, 300).round()
    rows = pd.DataFrame({"x": x, "is_high": x > np.median(x)})
    cmsl.solve(rows, bins=2).fit(smoothing=0).save(tmp_path / "model.json")
    model = cmsl.Model.load(tmp_path / "model.json")
    samples = pd.DataFrame(model.sample(2000, 0))
    assert samples.x.dtype == np.int64 and samples.x.between(x.min(), x.max()).all() and samples.x.nunique() > 50
    assert np.isfinite(model.log_likelihood(samples)).all()
    assert model.sample(2, given={"x": 7})["x"].tolist() == [7, 7]
    imputed = model.impute({"x": [None, None, 3.25], "is_high": [False, True, False]})["x"]
    assert imputed == pytest.approx([*np.quantile(x, [0.25, 0.75]), 3.25], rel=0.1)


def test_csv_keeps_rows_and_digits_and_parquet_keeps_text(tmp_path):
    lines = [f"{10**17 + 2 * i + 1},{i}.50,{('+ve', '-ve')[i % 2]}" for i in range(30)]
    (table := tmp_path / "rows.csv").write_text("\n".join(["big,x,test", *lines, "1,44,+ve", ",,", ""]))
    cmsl.solve(table, continuous=["big", "x"]).fit().save(model := tmp_path / "model.json")
    _, *imputed, last = invoke_cli("impute", model, table).stdout.splitlines()
    assert imputed == [line.replace(",+", ",'+").replace(",-", ",'-") for line in (*lines, "1,44,+ve")]
    assert all(last.split(",")) and invoke_cli("predict", model, table, "--target", "x").stdout.count("\n") == 33
    for arguments in (["impute", model, table], ["predict", model, table, "--target", "test"], ["sample", model]):
        invoke_cli(*arguments, "-o", tmp_path / f"{arguments[0]}.parquet")
        assert set(parquet.read_table(tmp_path / f"{arguments[0]}.parquet")["test"].to_pylist()) <= {"+ve", "-ve"}
    assert parquet.read_table(tmp_path / "impute.parquet")["big"][0].as_py() == 10**17 + 1


def test_parquet_keeps_types_and_observed_values(tmp_path):
    numbers = np.random.default_rng(0).permutation(60)
    days = pd.to_datetime(numbers % 3, unit="D", utc=True)
    columns = {
        "big": pa.array(2**60 + 1 + numbers * 2**20),
        "single": pa.array(numbers / 7, pa.float32()),
        "money": pa.array([Decimal(int(x)) / 4 for x in numbers], pa.decimal128(6, 2)),
        "rating": pa.array(numbers % 5, pa.int8()),
        "flag": pa.array(numbers > 20),
        "day": pa.array(days),
        "label": pa.array(np.array([" a", "b "])[numbers % 2]).dictionary_encode(),
    }
    rows = pa.table(
        {name: c.take(pa.array(range(60), mask=np.arange(60) == v)) for v, (name, c) in enumerate(columns.items())}
    )
    parquet.write_table(rows, table := tmp_path / "rows.parquet")
    cmsl.solve(table, continuous=["big"]).fit().save(model := tmp_path / "model.json")
    invoke_cli("impute", model, table, "-o", tmp_path / "imputed.parquet")
    imputed = parquet.read_table(tmp_path / "imputed.parquet")
    assert imputed.schema == rows.schema and not any(column.null_count for column in imputed.columns)
    assert imputed[len(columns) :].equals(rows[len(columns) :])
