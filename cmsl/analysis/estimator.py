"""The scikit-learn density estimator, and the base class of all estimators. It needs the `sklearn` extra."""

import os
import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pyarrow as pa

from cmsl.data.frames import get_named_columns
from cmsl.errors import InputError
from cmsl.instance import Instance
from cmsl.model.rows import EncodedRows, read_weights
from cmsl.runtime.extras import import_extra
from cmsl.scores.registry import SCORES
from cmsl.solving.api import solve
from cmsl.structures.dataset import MISSING_LABEL

import_extra("sklearn", "sklearn")

from sklearn.base import BaseEstimator, DensityMixin  # noqa: E402
from sklearn.exceptions import ConvergenceWarning  # noqa: E402
from sklearn.utils.validation import check_array, check_is_fitted, check_random_state, validate_data  # noqa: E402

Columns = dict[str, Any]


class ChordalEstimator(BaseEstimator):
    """`score_name` is the `score` of `cmsl.solve`, and `options` holds any other keywords of it.

    In `fit`, a `sample_weight` of whole numbers counts repeated rows, and any other is a survey's sampling weight.
    After `fit`, `result_` is the `Result` and `model_` the `Model`.
    """

    def __init__(
        self,
        max_clique_size: int | None = None,
        ess: float | None = None,
        *,
        score_name: str | None = None,
        bins: int | None = None,
        edge_penalty: float | None = None,
        smoothing: float | None = None,
        time_limit: float | None = None,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.max_clique_size, self.ess, self.score_name, self.bins = max_clique_size, ess, score_name, bins
        self.edge_penalty, self.smoothing, self.time_limit = edge_penalty, smoothing, time_limit
        self.options = options

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.string = tags.input_tags.allow_nan = True
        return tags

    def _get_solve_keywords(self) -> dict[str, Any]:
        keywords = {key: getattr(self, key) for key in ("max_clique_size", "ess", "bins", "edge_penalty")}
        return keywords | {"score": self.score_name, "time_limit": self.time_limit, **(self.options or {})}

    def _validate_input(self, X: Any) -> Any:
        """Return `X` validated. A frame is unchanged, since an array would lose its column types."""
        if hasattr(X, "columns") or (isinstance(X, Mapping | str | os.PathLike) and not hasattr(X, "shape")):
            return X
        if isinstance(X, list | tuple) and np.asarray(X).dtype.kind == "U":
            X = np.array(X, object)  # so that numbers are not converted to strings
        return check_array(X, dtype=None, ensure_all_finite=False, estimator=self, input_name="X")

    def _check_features(self, X: Any, reset: bool) -> None:
        """Record the number and names of the columns of `X` if `reset`, and else compare them with the record."""
        if isinstance(X, Mapping):  # scikit-learn would index it like a list of rows
            X = pa.table({str(name): [] for name in X})
        validate_data(self, X, reset=reset, skip_check_array=True)

    def _add_weights(
        self, columns: Columns, options: dict[str, Any], sample_weight: Any
    ) -> tuple[Columns, dict[str, Any]]:
        """Return `columns` with `sample_weight` added and no rows of weight 0, and `options` that name it."""
        if sample_weight is None:
            return columns, options
        weights, name = (
            check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight"),
            "sample_weight",
        )
        if weights.shape != (row_count := count_rows(columns),):
            raise InputError(f"sample_weight has the shape {weights.shape}, and X has {row_count:,} rows")
        if weights.min() < 0 or not weights.any():
            raise InputError("sample_weight must be >= 0, and not all weights may be zero")
        while name in columns:
            name += "_"
        added = {"sampling_weights": name} if (weights % 1).any() else {"weights": name, "frequency_weights": True}
        return take_rows(columns | {name: weights}, np.flatnonzero(weights)), options | added

    def _get_smoothing(self, instance: Instance) -> float | None:
        """Return `smoothing`, or 1 where maximum likelihood would give probability 0 to unseen rows."""
        has_prior = instance.score.name not in SCORES or SCORES[instance.score.name].has_prior
        needs_smoothing = not has_prior and len(instance.continuous) < instance.n
        return 1.0 if self.smoothing is None and needs_smoothing else self.smoothing

    def _solve_instance(self, source: Any, keywords: Mapping[str, Any]) -> Instance:
        """Set `result_`, and return the instance that was solved."""
        if (result := solve(source, **keywords)).stopped == "interrupted":
            raise KeyboardInterrupt  # a hyperparameter search must stop too
        self.result_ = result
        return result.load_instance(None)


def take_rows(columns: Columns, rows: np.ndarray) -> Columns:
    return {
        name: values.take(rows) if hasattr(values, "take") else np.array(values, object)[rows]
        for name, values in columns.items()
    }


def count_rows(columns: Columns) -> int:
    return len(next(iter(columns.values())))


class ChordalMarkovNetwork(DensityMixin, ChordalEstimator):
    """The best chordal graph for a dataset, with its parameters. `ChordalEstimator` explains the arguments."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        source = X = self._validate_input(X)
        self._check_features(X, reset=True)
        keywords = self._get_solve_keywords()
        if sample_weight is not None:
            if isinstance(X, str | os.PathLike):
                raise InputError("sample_weight needs a frame or an array; for a file, name its weights in options")
            columns = {str(name): values for name, values in get_named_columns(X)}
            source, keywords = self._add_weights(columns, keywords, sample_weight)
        instance, result = self._solve_instance(source, keywords), self.result_
        if not (result.completion.proven if result.completion else result.status == "optimal"):
            warnings.warn("the graph is not proven optimal; see result_", ConvergenceWarning, stacklevel=2)
        self.model_ = result.fit(smoothing=self._get_smoothing(instance))
        self._numeric_type = X.dtype if isinstance(X, np.ndarray) and X.dtype.kind in "iuf" else None
        return self

    def score_samples(self, X: Any) -> np.ndarray:
        """Return each row's log-likelihood. An unknown label counts as less likely than any level."""
        return self._score_rows(X)[0]

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the mean log-likelihood."""
        logs, rows = self._score_rows(X)
        weights = read_weights(rows, self.model_.options)
        weights = weights if sample_weight is None else weights * np.asarray(sample_weight)
        return float(np.average(logs[weights > 0], weights=weights[weights > 0]))

    def _score_rows(self, X: Any) -> tuple[np.ndarray, EncodedRows]:
        check_is_fitted(self)
        if isinstance(X := self._validate_input(X), np.ndarray) and X.shape[1] != len(self.model_.variables):
            self._check_features(X, reset=False)
        rows = self.model_.encode_rows(X, skip_unknown=True)
        penalty = np.log1p(counts.sample_count) if (counts := self.model_.training_counts) else 0.0
        return self.model_.distribution.compute_penalised_log_likelihoods(rows.values, rows.is_unknown, penalty), rows

    def sample(self, n_samples: int = 1, random_state: Any = None) -> np.ndarray:
        """Return rows with a column for each of `model_.variables`. Levels are labels, unless they were numbers."""
        check_is_fitted(self)
        seed = int(check_random_state(random_state).randint(2**31 - 1))
        rows = np.column_stack(list(self.model_.sample(n_samples, seed).values()))
        if self._numeric_type is None:
            return rows
        numbers = np.where(rows == MISSING_LABEL, "nan", rows).astype(float) if rows.dtype == object else rows
        return numbers.astype(
            self._numeric_type if np.issubdtype(self._numeric_type, np.integer) and not (numbers % 1).any() else float
        )
