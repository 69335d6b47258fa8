"""The scores of datasets, by name. Importing each module of this package registers its `DataScore` classes."""

from importlib import import_module
from pkgutil import iter_modules
from typing import Any

import numpy as np

import cmsl.scores
from cmsl.errors import InputError, format_missing_value_hint, format_option
from cmsl.scores.base import SCORES, ColumnTypes, SetScore
from cmsl.scores.incomplete import IncompleteScore, impute_at_random
from cmsl.structures.dataset import Dataset

for _module in iter_modules(cmsl.scores.__path__, "cmsl.scores."):
    import_module(_module.name)

_CONJUGATE_SCORES = {"categorical": "bdeu", "continuous": "bge", "mixed": "cg-bge"}


def build_score(dataset: Dataset, score: str | None = None, **hyperparameters: float) -> SetScore:
    """Return the score named `score` on `dataset`, or else the conjugate score for its column types."""
    types = _get_column_types(len(dataset.continuous), len(dataset.variables))
    name = score or _CONJUGATE_SCORES[types]
    score_class = SCORES[name]
    for keyword in hyperparameters:
        if keyword not in score_class.hyperparameters:
            raise InputError(f"{format_option(keyword)} does not apply to the score {name}")
    if score_class.column_types not in (types, "mixed"):
        hint = " or ".join(format_option("score", other) for other in get_score_names(types))
        raise InputError(f"the score {name} does not apply to a table that was read as {types}; give {hint}")
    if score_class.accepts_missing_values or not dataset.incomplete_mask.any():
        return score_class(dataset, **hyperparameters)
    if dataset.draw_count > 1:
        raise InputError(
            f"the score {name} cannot take missing values together with {format_option('sampling_weights')}; "
            f"{format_missing_value_hint()}, or {format_option('score', 'rank-bic')}"
        )
    return IncompleteScore(dataset, score_class(impute_at_random(dataset, np.random.default_rng(0)), **hyperparameters))


def get_conjugate_score_name(continuous_count: int, variable_count: int) -> str:
    """Return the marginal likelihood for `variable_count` variables, of which `continuous_count` are continuous."""
    return _CONJUGATE_SCORES[_get_column_types(continuous_count, variable_count)]


def _get_column_types(continuous_count: int, variable_count: int) -> ColumnTypes:
    return "categorical" if not continuous_count else "mixed" if continuous_count < variable_count else "continuous"


def get_score_keywords(score: SetScore) -> dict[str, Any]:
    """Return the keywords of `build_score` that reproduce `score`."""
    return {"score": score.name} | {name: getattr(score, name) for name in SCORES[score.name].hyperparameters}


def get_score_names(column_types: ColumnTypes) -> list[str]:
    """Return the names of the scores that declare `column_types`."""
    return [name for name, score in SCORES.items() if score.column_types == column_types]


def get_mixed_score_name(name: str) -> str:
    """Return the score for mixed data that fits the same model as the score `name`, or else the conjugate one."""
    score = SCORES[name]
    for other in (score, *SCORES.values()):
        if (other.column_types, other.model_family, other.has_prior) == ("mixed", score.model_family, score.has_prior):
            return other.name
    return _CONJUGATE_SCORES["mixed"]
