"""The default score, and the block and order of each column."""

import json

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import cmsl
from cmsl import load
from cmsl.data import score_selection
from tests.data.support import get_load_error, load_dataset, write_file
from tests.support import invoke_cli

ROWS = 600
SCALE = ["nie", "selten", "manchmal", "oft", "immer"]
PATH_EDGES = tuple((f"q{v}", f"q{v + 1}") for v in range(5))


def generate_latent_path(seed=0, rows=ROWS):
    """Return six standard normal columns that form a path. The fourth is reversed."""
    rng = np.random.default_rng(seed)
    columns = [rng.normal(size=rows)]
    for _ in PATH_EDGES:
        columns.append(0.6 * columns[-1] + 0.8 * rng.normal(size=rows))
    return pd.DataFrame({f"q{v}": -column if v == 3 else column for v, column in enumerate(columns)})


def generate_ratings(seed=0):
    return generate_latent_path(seed).apply(lambda column: 1 + np.digitize(column, [-1.2, -0.4, 0.4, 1.2]))


def generate_codes():
    """Return a path of four-level columns, each of which mostly copies a permutation of the previous one."""
    rng = np.random.default_rng(0)
    columns = [rng.integers(4, size=ROWS)]
    for _ in PATH_EDGES:
        copied = np.array([2, 0, 3, 1])[columns[-1]]
        columns.append(np.where(rng.random(ROWS) < 0.6, copied, rng.integers(4, size=ROWS)))
    return pd.DataFrame({f"q{v}": column for v, column in enumerate(columns)})


def to_words(ratings):
    return ratings.map(lambda level: SCALE[level - 1])


@pytest.mark.parametrize(
    ("frame", "score_name"),
    [
        (generate_latent_path(), "rank-bic"),
        (generate_ratings(), "rank-bic"),
        (to_words(generate_ratings()), "rank-bic"),
        (np.exp(1 + generate_latent_path()).astype(int), "rank-bic"),
        (generate_codes(), "bdeu"),
        (generate_codes().map("ACGT".__getitem__), "bdeu"),
    ],
    ids=["measurements", "ratings", "words", "counts", "codes", "shared nominal labels"],
)
def test_default_score_recovers_path(frame, score_name):
    result = cmsl.solve(frame)
    assert (result.score_name, result.status, result.edges) == (score_name, "optimal", PATH_EDGES)


def test_nominal_binary_and_declared_columns_keep_bdeu(tmp_path):
    ratings = generate_ratings()
    with_arities = ratings.to_csv(index=False).replace("\n", "\n" + ",".join("6" * 6) + "\n", 1)
    for source, options in [
        (ratings > 3, {}),
        (ratings.astype("category"), {}),
        (ratings, {"categorical": "*"}),
        (write_file(tmp_path, with_arities), {"arities": True}),
        (generate_latent_path(), {"bins": 3}),
    ]:
        assert load(source, **options).score.name == "bdeu"


def test_hyperparameters_select_conjugate_scores():
    ratings, values = generate_ratings(), generate_latent_path()
    mixed = ratings.assign(q0=values["q0"])
    instances = [load(ratings, ess=1), load(values, alpha_mu=1), load(mixed, alpha_w=9), load(load(mixed), ess=2)]
    assert [instance.score.name for instance in instances] == ["bdeu", "bge", "cg-bge", "cg-bge"]
    assert "does not apply" in get_load_error(ratings, score="rank-bic", ess=1)


def test_changed_score_of_instance_matches_direct_load():
    words = to_words(generate_ratings()).assign(q0=generate_ratings()["q0"])
    expected, actual = load(words), load(load(words, score="bdeu"), score="rank-bic")
    assert (actual.options, actual.description) == (expected.options, expected.description)


def test_shared_labels_are_ordered_like_their_numbers():
    instance = load(to_words(generate_ratings()))
    assert set(instance.score.data.levels) in ({tuple(SCALE)}, {tuple(SCALE[::-1])})
    assert "'selten' < 'manchmal'" in instance.description or "'manchmal' < 'selten'" in instance.description
    assert cmsl.verify(instance, PATH_EDGES) == pytest.approx(cmsl.verify(load(generate_ratings()), PATH_EDGES))


def test_declared_orders_are_kept(tmp_path):
    ratings = generate_ratings()[["q0"]].assign(coin=np.arange(ROWS) % 2)
    frame = ratings.assign(q0=pd.Categorical.from_codes(ratings["q0"] - 1, SCALE, ordered=True))
    frame.to_parquet(tmp_path / "table.parquet", row_group_size=100)
    labels = {"q0": dict(enumerate(SCALE, 1))}
    for measure in ("ordinal", "nominal"):
        path = tmp_path / f"{measure}.sav"
        pyreadstat.write_sav(ratings, path, variable_value_labels=labels, variable_measure={"q0": measure})
    for source in (frame, tmp_path / "table.parquet", tmp_path / "ordinal.sav"):
        instance = load(source)
        assert (instance.score.name, instance.score.data.levels[0]) == ("rank-bic", tuple(SCALE))
    assert load(tmp_path / "nominal.sav").score.name == load(frame, categorical="q0").score.name == "bdeu"


def test_ordinal_states_order(tmp_path):
    frame = to_words(generate_ratings())[["q0"]].assign(q1=generate_codes()["q1"])
    frame.to_csv(path := tmp_path / "table.csv", index=False)
    output = invoke_cli("solve", path, "--json", "--ordinal", "q0=" + ",".join(SCALE).upper(), "--ordinal", "q1").stdout
    options = json.loads(output)["options"]
    assert (options["blocks"], load_dataset(path, **options).levels[0]) == (
        dict.fromkeys(frame, "linear"),
        tuple(SCALE),
    )
    assert "indicator" not in load(generate_codes(), ordinal="*").options["blocks"].values()
    assert "do not show their order" in get_load_error(frame, ordinal="q0")
    assert "does not list 'immer'" in get_load_error(frame, ordinal={"q0": SCALE[:-1]})
    assert "distinct labels" in get_load_error(frame, ordinal={"q0": SCALE * 2})
    assert "both name 'q1'" in get_load_error(frame, ordinal="q1", categorical="q1")


@pytest.mark.parametrize(
    ("effect", "block"),
    [
        (np.arange(15) / 7, "linear"),
        (np.arange(15) > 7, "linear"),
        ((np.arange(15) - 7) ** 2 / 25, "quadratic"),
        (np.arange(15) * 7 % 4, "indicator"),
    ],
)
def test_block_follows_effect_and_not_name(effect, block):
    rng = np.random.default_rng(0)
    values = rng.integers(15, size=ROWS)
    frame = pd.DataFrame({"days_in_state": values, "income": effect[values] + rng.normal(size=ROWS)})
    instance = load(frame)
    assert instance.options["blocks"] == {"days_in_state": block, "income": "linear"}
    assert ("days_in_state" in instance.continuous) == (block != "indicator")
    assert ("'days_in_state'" in instance.description.partition(";")[2]) == (block != "linear")
    assert load(frame, continuous="days_in_state").options["blocks"]["days_in_state"] != "indicator"


def test_count_among_codes_is_ordered():
    codes = generate_codes()
    visits = np.random.default_rng(0).poisson(2 + 3 * (codes["q0"] % 2))
    assert load(codes.assign(visits=visits)).continuous == ("visits",)


def test_saved_result_verifies_without_choosing_again(tmp_path, monkeypatch):
    frame = to_words(generate_ratings()).assign(region=generate_codes()["q0"] * 4 + generate_codes()["q3"])
    frame = frame.assign(income=np.sin(2 * frame["region"]) + generate_latent_path()["q0"])
    frame.mask(np.random.default_rng(0).random(frame.shape) < 0.1).to_csv(path := tmp_path / "table.csv", index=False)
    result = cmsl.solve(path)
    assert (result.status, result.options["blocks"]["region"]) == ("optimal", "indicator")
    assert "estimated the correlations" in str(result)
    result.save(tmp_path / "result.json")
    for name in ("infer_label_orders", "choose_block_types", "are_unordered_codes"):
        monkeypatch.setattr(score_selection, name, pytest.fail)
    report = json.loads(invoke_cli("verify", "--json", path, tmp_path / "result.json").stdout)
    assert report["score"] == result.score and "read" not in report["unchecked"]


@pytest.mark.parametrize("seed", range(3))
def test_graph_ignores_monotone_transform_and_wild_value(seed):
    frame = np.exp(generate_latent_path(seed))
    expected = cmsl.solve(frame)
    assert cmsl.solve(frame.assign(q2=np.log(frame["q2"]))).score == pytest.approx(expected.score)
    frame.loc[7, "q2"] *= 1e6
    assert len(set(cmsl.solve(frame).edges) ^ set(expected.edges)) <= 1


def test_measurement_drives_independent_categories():
    rng = np.random.default_rng(0)
    age = rng.normal(size=2000)
    outcomes = {f"y{v}": age + rng.logistic(size=2000) > 0 for v in range(6)}
    assert cmsl.solve({"age": age} | outcomes).edges == tuple(("age", name) for name in outcomes)


def test_columns_that_are_never_observed_together_get_no_edge():
    frame = generate_latent_path()[["q0", "q1", "q2"]]
    frame.loc[: ROWS // 2, "q0"] = frame.loc[ROWS // 2 :, "q2"] = np.nan
    result = cmsl.solve(frame)
    assert result.edges == PATH_EDGES[:2] and "no evidence on 'q0 -- q2'" in result.read


def test_unobserved_pairs_do_not_set_sample_count():
    frame = generate_latent_path()
    frame = frame.mask(np.not_equal.outer(np.arange(ROWS) % 3, np.arange(6) // 2))
    assert load(frame).score.sample_count == pytest.approx(ROWS / 3)
    assert cmsl.solve(frame).edges == PATH_EDGES[::2]
