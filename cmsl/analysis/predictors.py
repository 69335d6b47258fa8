"""The scikit-learn classifier and imputer. They learn by a brief search, and claim no proof."""

import math
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from typing import Any, Self

import numpy as np
import pyarrow as pa

from cmsl.analysis.estimator import ChordalEstimator, Columns, count_rows, take_rows
from cmsl.data.frames import get_named_columns
from cmsl.data.load import load, read_columns
from cmsl.data.options import ALL_COLUMNS, Options
from cmsl.data.ordering import are_unordered_codes
from cmsl.data.type_inference import MAX_RATING_VALUES, is_fractional
from cmsl.errors import CmslError, InputError
from cmsl.instance import Instance
from cmsl.model.fitting import fit_graph
from cmsl.model.outputs import convert_to_numpy
from cmsl.scores.rank import RankBIC
from cmsl.scores.registry import get_mixed_score_name
from cmsl.solving.api import split_keywords
from cmsl.solving.structural_em import create_quick_backend

# isort: split
# `cmsl.analysis.estimator` has already raised an error that names the extra, if these are missing.
from sklearn import get_config
from sklearn.base import ClassifierMixin, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

_SEARCH_TIME_PER_PAIR = 2e-4
_MAX_SEARCH_TIME = 0.15
_HOLDOUT_STRIDE = 4
_MIN_ROWS_FOR_HOLDOUT = 40
_MAX_TRAINING_ROWS = 20_000
_MIN_ROWS_PER_ORDERED_VARIABLE = 5


class _Predictor(ChordalEstimator):
    def _read_columns(self, X: Any, reset: bool = False) -> Columns:
        if not reset:
            check_is_fitted(self)
        named = get_named_columns(X := self._validate_input(X))
        self._check_features(X, reset)
        if reset:
            self._names = [str(name) for name, _ in named]
        if len(set(self._names)) != len(named):
            raise InputError(f"X has {len(named):,} columns for {len(set(self._names)):,} different names")
        return dict(zip(self._names, (values for _, values in named), strict=True))

    def _get_load_options(self) -> dict[str, Any]:
        keywords: Any = self._get_solve_keywords()
        return split_keywords(keywords)[1]

    def _fit_instance(self, instance: Instance) -> None:
        load_options = self._get_load_options()
        settings = {key: value for key, value in self._get_solve_keywords().items() if key not in load_options}
        defaults = {"backend": create_quick_backend(_SEARCH_TIME_PER_PAIR, _MAX_SEARCH_TIME)}
        # Without `observed_dataset`, the fit does not run EM a second time.
        completed = replace(self._solve_instance(instance, defaults | settings), observed_dataset=None)
        self.model_ = fit_graph(completed, self.result_.edges, self._get_smoothing(instance))


def _assign_types(columns: Columns, load_options: dict[str, Any], integer_type: str) -> dict[str, Any]:
    """Return `load_options` with a type for each numeric column that has none, so that no column is excluded.

    A column of few integers gets `integer_type`, and any other is continuous.
    """
    options = Options.from_keywords(load_options)
    if options.bins or options.get_column_type(ALL_COLUMNS) or options.score_column_types not in (None, "mixed"):
        return load_options
    types: dict[str, Any] = {"categorical": options.categorical or [], "continuous": options.continuous or []}
    types["ordinal"] = dict(options.ordinal or {})
    for name, column in read_columns(columns, missing=options.missing).items():
        is_typed = options.get_column_type(name) or name in (options.weights, options.sampling_weights)
        if not is_typed and column.declared is None and column.numbers is not None:
            is_continuous = column.has_more_values_than(MAX_RATING_VALUES) or is_fractional(column)
            if (column_type := "continuous" if is_continuous else integer_type) == "ordinal":
                types[column_type][name] = None
            else:
                types[column_type].append(name)
    return load_options | {column_type: names or None for column_type, names in types.items()}


class ChordalClassifier(ClassifierMixin, _Predictor):
    """A network in which the class is joined to every feature. Features may be labels, and may be missing.

    `ChordalEstimator` explains the arguments. In `model_`, the class is the variable `target_`, whose levels
    are indices into `classes_`.

    >>> rows = [["red", 1.0], ["red", 1.2], ["blue", 3.1], ["blue", None]] * 5
    >>> ChordalClassifier().fit(rows, ["small", "small", "big", "big"] * 5).predict([[None, 2.9]]).tolist()
    ['big']
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        name, y = getattr(y, "name", None), validate_data(self, y=y)
        check_classification_targets(y)
        columns = self._read_columns(X, reset=True)
        self.target_ = name if isinstance(name, str) and name else "y"
        while self.target_ in columns:
            self.target_ += "_"
        self.classes_, codes = np.unique(y, return_inverse=True)
        columns[self.target_] = pa.DictionaryArray.from_arrays(codes, np.arange(len(self.classes_)))
        columns, load_options = self._add_weights(columns, self._get_load_options(), sample_weight)
        options = Options.from_keywords(load_options)
        if options.score_column_types == "continuous":  # the class is categorical
            load_options["score"] = get_mixed_score_name(load_options["score"])
        if options.columns:
            load_options["columns"] = [*options.columns, self.target_]
        # Small integers may be categorical or continuous. Select the type that predicts held-out rows better.
        candidates = [
            _assign_types(columns, load_options, column_type) for column_type in ("categorical", "continuous")
        ]
        if candidates[0] != candidates[1] and count_rows(columns) >= _MIN_ROWS_FOR_HOLDOUT:
            candidates.sort(key=lambda candidate: self._compute_holdout_loss(columns, candidate))
        self._fit_with_target(columns, candidates[0])
        return self

    def _fit_with_target(self, columns: Columns, load_options: dict[str, Any]) -> None:
        """Fit with an edge from the class to every feature. The score would drop weak features, which add up."""
        instance = load(columns, **load_options)
        target_edges = {(name, self.target_) for name in instance.names[:-1]}.difference(instance.forbidden)
        self._fit_instance(replace(instance, required=(*instance.required, *target_edges)))

    def _compute_holdout_loss(self, columns: Columns, load_options: dict[str, Any]) -> float:
        """Return the Brier score on held-out rows, for a model of the other rows."""
        codes = columns[self.target_].indices.to_numpy()
        order = np.lexsort((np.random.default_rng(0).random(len(codes)), codes))
        holdout = order[::_HOLDOUT_STRIDE]
        try:
            self._fit_with_target(take_rows(columns, np.setdiff1d(order, holdout)), load_options)
            probabilities = self._predict_columns(take_rows(columns, holdout))
        except CmslError:  # such as a likelihood with no maximum
            return math.inf
        return float(np.sum((probabilities - np.eye(len(self.classes_))[codes[holdout]]) ** 2))

    def _predict_columns(self, columns: Columns) -> np.ndarray:
        columns = columns | {self.target_: np.full(count_rows(columns), np.nan)}
        values = self.model_.encode_rows(columns, skip_unknown=True).values
        return self.model_.distribution.predict_probabilities(values, len(values) - 1)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return a column for each of `classes_`. Missing values and unknown labels are marginalised."""
        return self._predict_columns(self._read_columns(X))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the logarithms of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        indices = self.predict_proba(X).argmax(axis=1)  # before `classes_`, so that NotFittedError is raised
        return self.classes_[indices]


class ChordalImputer(OneToOneFeatureMixin, TransformerMixin, _Predictor):
    """Imputes each missing value from the other values in its row, as `Model.impute` does.

    `ChordalEstimator` explains the arguments. It learns from at most 20,000 rows, sampled at random.

    >>> rows = [["red", "hot"], ["red", "hot"], ["blue", "cold"], ["blue", "cold"], ["blue", None]]
    >>> ChordalImputer().fit_transform(rows)[-1].tolist()
    ['blue', 'cold']
    """

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        columns, load_options = self._add_weights(
            self._read_columns(X, reset=True), self._get_load_options(), sample_weight
        )
        if (count := count_rows(columns)) > _MAX_TRAINING_ROWS:
            columns = take_rows(columns, np.sort(np.random.default_rng(0).choice(count, _MAX_TRAINING_ROWS, False)))
        instance = load(columns, **_assign_types(columns, load_options, "ordinal"))
        dataset = instance.score.data
        assert dataset is not None
        ratings = [v for v, variable in enumerate(dataset.variables) if variable.is_ordered]
        if ratings and not dataset.continuous and are_unordered_codes(dataset, ratings):
            instance = load(columns, **_assign_types(columns, load_options, "categorical"))
        ordered = instance.continuous
        if instance.score.name == RankBIC.name:
            ordered = tuple(variable.name for variable in dataset.variables if variable.block_type != "indicator")
        has_enough_rows = dataset.sample_count >= _MIN_ROWS_PER_ORDERED_VARIABLE * len(ordered)
        if load_options["edge_penalty"] is None and has_enough_rows:
            # The scores penalise a correlation by about (ln N) / 2, which suits structure learning. Prediction
            # also benefits from weaker ones, so an edge weight cancels most of that penalty.
            weight = (math.log(dataset.sample_count) - 1) / 2
            instance = replace(instance, edge_weights=dict.fromkeys(combinations(ordered, 2), weight))
        self._fit_instance(instance)
        return self

    def transform(self, X: Any) -> Any:
        """Return an array of numbers, or else of objects. After `set_output`, a frame's columns keep their types."""
        columns = self._read_columns(X)
        encoded = self.model_.encode_rows(columns, skip_unknown=True)
        masks = dict(zip(encoded.headers, np.isnan(encoded.values) & ~encoded.is_unknown, strict=True))
        imputed = self.model_.impute_encoded(encoded, keeps_text=True)
        changed = {name: imputed[name] for name, mask in masks.items() if mask.any()}
        output = getattr(self, "_sklearn_output_config", {}).get("transform", get_config()["transform_output"])
        if output == "polars" and hasattr(X, "with_columns"):
            return X.with_columns(_to_polars(values, X[name]) for name, values in changed.items())
        arrays = {name: convert_to_numpy(values) for name, values in changed.items()}
        for name, array in arrays.items():
            if (original := _to_array(columns[name])).dtype == object:  # Arrow has one type for each column
                arrays[name] = np.where(masks[name], array, original)
        if output == "pandas" and hasattr(X, "iloc"):
            frame = X.copy()
            for name, array in arrays.items():
                frame.isetitem(self._names.index(name), _to_pandas(array, columns[name]))
            return frame
        table = [arrays[name] if name in arrays else _to_array(values) for name, values in columns.items()]
        if all(a.dtype.kind == "f" or (a.dtype.kind in "iu" and (abs(a) < 2**53).all()) for a in table):
            return np.array(table, float).T
        # `astype` would convert times in nanoseconds to integers.
        return np.array([np.fromiter(a, object) if a.dtype.kind in "mM" else a.astype(object) for a in table]).T


def _to_array(values: Any) -> np.ndarray:
    return convert_to_numpy(values.combine_chunks()) if isinstance(values, pa.ChunkedArray) else np.asarray(values)


def _to_pandas(array: np.ndarray, original: Any) -> Any:
    """Return `array` as a series like `original`, in its type if that holds all the values."""
    series = type(original)(array, index=original.index)
    with suppress(TypeError, ValueError):
        if ((converted := series.astype(original.dtype)) == series).all():
            return converted
    return series


def _to_polars(values: pa.Array, original: Any) -> Any:
    """Return `values` as a series like `original`. Arrow has no equivalent of some of its types."""
    series = type(original)(original.name, values)
    return series if pa.types.is_floating(values.type) else series.cast(original.dtype)
