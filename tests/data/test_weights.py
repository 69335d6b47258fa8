"""Sampling weights, and frequency weights that look like them."""

import numpy as np
import pandas as pd
import pytest

import cmsl
from tests.data.support import get_load_error, load_dataset

RNG, ROWS = np.random.default_rng(0), 1000
SURVEY = pd.DataFrame({f"q{v}": RNG.integers(1, 6, ROWS) for v in range(6)} | {"w": 5000 * RNG.lognormal(0, 0.7, ROWS)})


@pytest.mark.parametrize("score", ["rank-bic", "bdeu", "bic", "bge"])
def test_independent_columns_get_no_edge(score):
    result = cmsl.solve(SURVEY, sampling_weights="w", score=score)
    assert result.status == "optimal" and len(result.edges) <= 1


def test_weights_sum_to_effective_sample_size_on_any_scale():
    weights, dataset = SURVEY["w"].to_numpy(), load_dataset(SURVEY, sampling_weights="w")
    assert dataset.sample_count == round(weights.sum() ** 2 / (weights @ weights))
    expected = weights * dataset.sample_count / weights.sum()
    assert dataset.weights / dataset.draw_count == pytest.approx(expected, abs=1e-3)
    assert (
        load_dataset(SURVEY.assign(w=weights * 2.0**-40), sampling_weights="w").weights.tolist()
        == dataset.weights.tolist()
    )
    equal = load_dataset(SURVEY.assign(w=0.3), sampling_weights="w")
    assert (set(equal.weights), equal.draw_count) == ({1}, 1)


def test_weights_undo_selection_bias():
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=(2, 8000))
    probabilities = np.where(x * y > 0, 0.6, 0.2)
    sample = pd.DataFrame({"x": x, "y": y, "w": 1 / probabilities})[rng.random(8000) < probabilities]
    assert cmsl.solve(sample, exclude="w").edges and not cmsl.solve(sample, sampling_weights="w").edges


def test_nominal_table_with_missing_values_uses_rank_score():
    frame = (SURVEY > 3).astype(float).mask(RNG.random(SURVEY.shape) < 0.1).assign(w=SURVEY["w"])
    assert cmsl.load(frame, sampling_weights="w").score.name == "rank-bic"
    assert "score='rank-bic'" in get_load_error(frame, sampling_weights="w", score="bdeu")


def test_survey_weights_are_not_taken_for_counts():
    rounded = SURVEY.round()
    for frame in (SURVEY, rounded, rounded[["q0", "q1", "w"]]):
        assert "sampling_weights='w'" in get_load_error(frame, weights="w")
    assert load_dataset(rounded, weights="w", frequency_weights=True).sample_count == rounded["w"].sum()
    cells = SURVEY.groupby(["q0", "q1", "q2"]).size().reset_index(name="n").assign(n=lambda frame: 5 * frame["n"])
    assert load_dataset(cells.reset_index(), weights="n", columns=["q0", "q1"]).sample_count == 5 * ROWS


@pytest.mark.parametrize(
    ("weights", "options", "expected_message"),
    [
        (-1.5, {"sampling_weights": "w"}, "row 1 of column 'w' is '-1.5'"),
        (np.nan, {"sampling_weights": "w"}, "numbers >= 0"),
        *((weight, {"weights": "w"}, "column 'w'") for weight in (-1, 0.5, None, "many")),
        (2**31, {"weights": "w"}, "2,147,483,647 samples"),
        (0.0, {"sampling_weights": "w"}, "no rows"),
        (1, {"sampling_weights": "w", "weights": "q0"}, "not both"),
        (1, {"frequency_weights": True}, "does not apply"),
    ],
)
def test_invalid_weights_are_rejected(weights, options, expected_message):
    assert expected_message in get_load_error(SURVEY.assign(w=weights), **options)
