import pickle

import numpy as np
import pandas
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV

from cmsl import ChordalMarkovNetwork, example
from tests.model.cases import fit_gaussian_model


def generate_parity_rows():
    """Return rows whose third column is the parity of the first two, which only a clique of three detects."""
    rows = np.random.default_rng(0).integers(2, size=(150, 4))
    rows[:, 2] = rows[:, 0] ^ rows[:, 1]
    return rows


def test_grid_search_selects_clique_size_despite_unseen_level():
    rows = generate_parity_rows()
    rows[0, 3] = 7
    grid = {"max_clique_size": [2, 3], "ess": [1, 300]}
    search = GridSearchCV(ChordalMarkovNetwork(), grid, cv=3, error_score="raise").fit(rows)
    assert search.best_params_ == {"max_clique_size": 3, "ess": 1}
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()
    sample = search.best_estimator_.sample(200, random_state=0)
    assert sample.dtype == rows.dtype
    assert np.mean(sample[:, 2] == sample[:, 0] ^ sample[:, 1]) > 0.95


@pytest.mark.parametrize("rows", [pandas.read_csv(example("zoo")).iloc[:, -6:], fit_gaussian_model(0)[0]])
def test_estimator_scores_samples_and_pickles(rows):
    estimator = clone(ChordalMarkovNetwork(3)).fit(rows)
    assert estimator.score(rows) == pytest.approx(estimator.model_.log_likelihood(rows).mean())
    sample = estimator.sample(4, random_state=1)
    assert sample.shape == (4, estimator.n_features_in_)
    copy = pickle.loads(pickle.dumps(estimator))
    assert copy.score_samples(copy.sample(4, random_state=1)) == pytest.approx(estimator.score_samples(sample))


def test_misuse_raises_scikit_learn_errors():
    with pytest.raises(NotFittedError):
        ChordalMarkovNetwork().score(generate_parity_rows())
    with pytest.warns(ConvergenceWarning):
        estimator = ChordalMarkovNetwork(time_limit=0).fit(generate_parity_rows())
    with pytest.raises(ValueError, match="8 features"):
        estimator.score(np.tile(generate_parity_rows(), 2))


def test_booleans_and_integers_are_same_levels():
    rows = generate_parity_rows()
    for fitted, scored in ((rows == 1, rows), (rows, rows == 1), (rows == 1, rows * 1.0)):
        estimator = ChordalMarkovNetwork().fit(fitted)
        assert estimator.score(scored) == estimator.score(fitted) < 0


def test_unknown_label_never_increases_score():
    estimator = ChordalMarkovNetwork().fit(rows := generate_parity_rows())
    assert estimator.score_samples(np.full((1, 4), 9)) < estimator.score_samples(rows).min()
    variants = np.array([[1, 1, third, 0] for third in (0, 1, 9)])
    assert estimator.score_samples(variants).argmin() == 2


@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
def test_estimator_fits_mixed_rows_with_missing_values():
    rows = np.column_stack([generate_parity_rows()[:, 0], np.random.default_rng(0).normal(size=150)])
    rows[::7, 0] = rows[1::7, 1] = np.nan
    sample = ChordalMarkovNetwork().fit(rows).sample(30, random_state=0)
    assert (sample.dtype, set(sample[:, 0]), len(set(sample[:, 1]))) == (float, {0, 1}, 30)
