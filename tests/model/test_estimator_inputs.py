import numpy as np
import pandas as pd
import pytest

import cmsl

ROWS = pd.DataFrame({"x": np.random.default_rng(0).normal(size=30), "y": np.arange(30) / 2, "constant": 1.5})


@pytest.mark.parametrize("score_name", ["rank-bic", "bge"])
def test_new_value_of_constant_has_fixed_penalty(score_name):
    estimator = cmsl.ChordalMarkovNetwork(score_name=score_name).fit(ROWS)
    logs = estimator.score_samples(ROWS.iloc[[0, 0, 0]].assign(constant=[1.5, 2.5, 2500]))
    assert logs[0] - logs[1:] == pytest.approx([np.log(len(ROWS) + 1)] * 2)


def test_estimators_fit_dictionary_of_columns():
    columns = ROWS.to_dict("list")
    assert cmsl.ChordalMarkovNetwork().fit(columns).model_.variables == tuple(ROWS)
    imputer = cmsl.ChordalImputer().fit(columns)
    assert (imputer.transform(columns) == ROWS).all(axis=None)
    with pytest.raises(ValueError, match="same order"):
        imputer.transform(dict(reversed(columns.items())))
