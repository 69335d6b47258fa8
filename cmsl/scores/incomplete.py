"""The score of a dataset with missing values, which is undefined until they are imputed."""

from dataclasses import replace

import numpy as np

from cmsl.errors import InputError, format_missing_value_hint, format_option
from cmsl.scores.base import SetScore
from cmsl.structures.dataset import Dataset


class IncompleteScore(SetScore):
    """`placeholder_score` is the same score on a random imputation of `data`."""

    data: Dataset

    def __init__(self, data: Dataset, placeholder_score: SetScore) -> None:
        self.name, self.n, self.max_size = placeholder_score.name, placeholder_score.n, placeholder_score.max_size
        self.data, self.placeholder_score, self.discrete = data, placeholder_score, placeholder_score.discrete
        self._copy_hyperparameters(placeholder_score)

    def score_set(self, members: tuple[int, ...]) -> float:
        raise create_missing_value_error("so its sets have scores only once a solve has completed it")

    def find_constant_variables(self) -> set[int]:
        return self.placeholder_score.find_constant_variables()

    def select(self, variables: list[int]) -> SetScore:
        data, placeholder_score = self.data.select(variables), self.placeholder_score.select(variables)
        return IncompleteScore(data, placeholder_score) if data.incomplete_mask.any() else placeholder_score


def create_missing_value_error(consequence: str) -> InputError:
    """Return the error of a task that a score with imputed values cannot serve."""
    hint = f"{format_missing_value_hint()}, or {format_option('score', 'rank-bic')}, which needs no imputation"
    return InputError(f"the table has missing values, {consequence}; {hint}")


def impute_at_random(data: Dataset, rng: np.random.Generator) -> Dataset:
    """Return `data` with each missing value copied from a random sample that has one, column by column."""
    data.check_sample_count()
    columns = []
    for v, values in enumerate(data.columns):
        if (is_missing := data.get_missing_mask(v)).any():
            cumulative_weights = np.cumsum(data.weights * ~is_missing)
            if not cumulative_weights[-1]:
                name = data.names[v]
                raise InputError(f"column {name!r} has only missing cells; give {format_option('exclude', [name])}")
            values = values.copy()
            donors = rng.integers(cumulative_weights[-1], size=is_missing.sum())
            values[is_missing] = values[np.searchsorted(cumulative_weights, donors, "right")]
        columns.append(values)
    return replace(data, columns=tuple(columns))
